"""Graphs that the passes rewrite: the results must stay the same."""

import numpy as np
import pytest

from harness import build, draw_inputs, ints, normal, random

on_cpu = pytest.mark.backends("cpu")


@on_cpu
@pytest.mark.parametrize(("start", "end", "step"), [(11, 12, 1), (0, 1, 1), (3, 7, 1), (1, 12, 4), (9, 2, -3)], ids=str)
def test_slice_of_a_causal_block(backend, start, end, step):
    backend.check(
        """(float[2,12,16] x) => (float[] y) {
            split = Reshape(x, heads)
            q = Transpose<perm=[0,2,1,3]>(split)
            k = Transpose<perm=[0,2,3,1]>(split)
            scores = MatMul(q, k)
            masked = Add(scores, mask)
            weights = Softmax(masked)
            attended = MatMul(weights, q)
            joined = Transpose<perm=[0,2,1,3]>(attended)
            rows = Reshape(joined, flat)
            projected = MatMul(rows, w)
            back = Reshape(projected, tokens)
            sum = Add(back, x)
            normed = LayerNormalization(sum, scale)
            y = Slice(normed, start, end, axis, step)
        }""",
        heads=ints(2, 12, 2, 8),
        flat=ints(24, 16),
        tokens=ints(2, 12, 16),
        mask=np.triu(np.full((12, 12), -np.inf, np.float32), 1),
        w=normal(16, 16),
        scale=normal(16),
        start=ints(start),
        end=ints(end),
        axis=ints(1),
        step=ints(step),
    )


@on_cpu
@pytest.mark.parametrize(("axis", "start", "end"), [(0, 1, 2), (1, 1, 3), (1, 0, 4), (1, 4, 8)])
def test_slice_of_a_reshape(backend, axis, start, end):
    backend.check(
        "(float[6,4] x) => (float[] y) { e = Exp(x) r = Reshape(e, shape) y = Slice(r, start, end, axis) }",
        shape=ints(3, 8),
        start=ints(start),
        end=ints(end),
        axis=ints(axis),
    )


@on_cpu
@pytest.mark.parametrize("shape", [(2, 6, 20), (12, 20), (2, 2, 3, 20), (2, 6, 1, 10, 2), (2, 120), (240, 1)], ids=str)
def test_reshape_of_a_transpose(backend, shape):
    backend.check(
        "(float[2,4,5,6] x) => (float[] y) { t = Transpose<perm=[0,3,1,2]>(x) r = Reshape(t, shape) y = Softmax(r) }",
        shape=ints(*shape),
    )


@pytest.mark.backends("cpu", "cuda", "sm_80")
@pytest.mark.parametrize("first", [255, 192])
def test_last_rows_of_padded_causal_attention(backend, first):
    backend.check(
        """(bool[1,1,1,256] real, float16[1,2,256,64] q, float16[1,2,64,256] k, float16[1,2,256,64] v)
            => (float16[] y) {
            products = MatMul(q, k)
            scores = Mul(products, scale)
            seen = And(real, causal)
            mask = Where(seen, zero, lowest)
            masked = Add(scores, mask)
            weights = Softmax(masked)
            all = MatMul(weights, v)
            y = Slice(all, first, end, axis)
        }""",
        flags="",
        given=[np.arange(256).reshape(1, 1, 1, 256) >= 5],
        scale=np.float16(0.125),
        causal=np.tri(256, dtype=bool),
        zero=np.float16(0),
        lowest=np.finfo(np.float16).min,
        first=ints(first),
        end=ints(256),
        axis=ints(2),
    )


def group_norm(shape, groups, spelling):
    """Of a channels-last image, by the operator or as PyTorch exports it."""
    channels = shape[-1]
    nodes = {
        "operator": f"n = GroupNormalization<num_groups={groups}>(t, scale, bias)",
        "exported": """g = Reshape(t, grouped) i = InstanceNormalization(g, ones, zeros) s = Shape(t)
            r = Reshape(i, s) column = Unsqueeze(scale, axes) n = Mul(r, column)""",
    }[spelling]
    return build(
        f"""(float[{",".join(map(str, shape))}] x) => (float[] y) {{
            t = Transpose<perm=[0,3,1,2]>(x) {nodes} a = Relu(n) y = Transpose<perm=[0,2,3,1]>(a) }}""",
        opset=21,
        scale=normal(channels),
        bias=normal(channels),
        ones=np.ones(groups, np.float32),
        zeros=np.zeros(groups, np.float32),
        grouped=ints(0, groups, -1),
        axes=ints(1, 2),
    )


@pytest.mark.sampled(4)
@pytest.mark.parametrize("spelling", ["operator", "exported"])
@pytest.mark.parametrize(
    ("shape", "groups"),
    [((2, 5, 7, 12), 3), ((1, 6, 1, 8), 8), ((2, 4, 4, 6), 1), ((1, 131, 127, 64), 32), ((3, 67, 67, 80), 8)],
    ids=str,
)
def test_group_norm(backend, shape, groups, spelling):
    model = group_norm(shape, groups, spelling)
    backend.compile(model).check([normal(*shape) + 3])


@pytest.mark.parametrize("spelling", ["operator", "exported"])
def test_group_norm_of_any_size(backend, spelling):
    model = group_norm(("n", "h", "w", 16), 4, spelling)
    artifact = backend.compile(model, "--precision fp32 --dim n=1:4 --dim h=1:200 --dim w=1:200 --size-class none")
    for n, h, w in ((1, 1, 1), (3, 37, 5)):
        artifact.check(draw_inputs(model, n=n, h=h, w=w))


@on_cpu
@pytest.mark.parametrize(("channels", "groups"), [(6, 1), (4, 4), (1, 1)])
def test_batch_norm_after_a_convolution(backend, channels, groups):
    """The last scale is along the width, which has as many elements as there are channels."""
    backend.check(
        f"""(float[2,4,5,{channels}] x) => (float[] y) {{
            c = Conv<group={groups}, pads=[1,1,1,1]>(x, w, b)
            n = BatchNormalization(c, scale, shift, mean, variance)
            half = Mul(factor, n)
            y = Mul(half, scale)
        }}""",
        w=normal(channels, 4 // groups, 3, 3),
        variance=normal(channels) ** 2 + 1,
        factor=np.float32(-0.5),
        **{name: normal(channels) for name in ("b", "scale", "shift", "mean")},
    )


def test_a_batch_norm_that_cancels_is_not_folded_into_narrow_weights(backend):
    weights = np.float16(1 + normal(8, 8, 1, 1, scale=0.01))
    backend.check(
        "(float16[1,8,6,6] x) => (float16[] y) { c = Conv(x, w) y = BatchNormalization(c, one, zero, mean, variance) }",
        flags="",
        given=[100 + normal(1, 8, 6, 6)],
        w=weights,
        one=np.ones(8, np.float16),
        zero=np.zeros(8, np.float16),
        mean=np.float16(100 * np.float32(weights).sum((1, 2, 3))),
        variance=np.full(8, 7, np.float16),
    )


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_products_operand_is_not_rounded_for_its_other_readers(backend, precision):
    text = """(float[64,16] p) => (float[64,16] y, float[64,16] d) {
      q = MatMul(p, w) x = Add(q, offset) y = MatMul(x, w) m = ReduceMean(x, axes) d = Sub(x, m) }"""
    backend.check(text, flags=f"--precision {precision}", w=normal(16, 16) / 4, offset=np.float32(300), axes=ints(0))


def test_a_models_own_fp32_is_not_approximated(backend):
    text = """(float16[64] x) => (float16[64] y) {
      wide = Cast<to=1>(x) t = Tanh(wide) d = Sub(one, t) y = Cast<to=10>(d) }"""
    backend.check(text, flags="", given=[np.linspace(3.5, 4.5, 64)], one=np.float32(1))


@pytest.mark.backends("stand_in", "stand_in_sm_90", "cuda")
@pytest.mark.parametrize(("images", "gate"), [(3, "Sigmoid"), (1, "HardSigmoid")])
def test_gates_of_squeeze_and_excitation(backend, images, gate):
    backend.check(
        f"""(float[{images},17,19,24] pixels, float[{images},24,1,1] z) => (float[] y) {{
            x = Transpose<perm=[0,3,1,2]>(pixels) g = {gate}(z) gated = Mul(g, x) c = Conv(gated, w, b) y = Relu(c)
        }}""",
        flags="--precision fp16",
        w=normal(16, 24, 1, 1),
        b=normal(16),
    )


@pytest.mark.backends("stand_in", "stand_in_sm_90", "cuda")
def test_product_whose_batch_is_samples_and_heads(backend):
    backend.check(
        """(float16[2,40,3,16] x) => (float16[] y) {
            t = Transpose<perm=[0,2,1,3]>(x) q = Reshape(t, merged) k = Tile(w, twice) y = MatMul(q, k)
        }""",
        flags="",
        merged=ints(6, 40, 16),
        twice=ints(2, 1, 1),
        w=normal(3, 16, 24, dtype=np.float16),
    )


@pytest.mark.sampled(4)
@pytest.mark.parametrize("drawn", [(1, 9, 8), (4, 9, 1), (1, 9, 1), (1, 1, 8)], ids=str)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather_elements_by_expanded_indices(backend, drawn, axis):
    text = f"(float[4,9,8] x, int64{list(drawn)} i) => (float[] y) {{ e = Expand(i, s) y = GatherElements<axis={axis}>(x, e) }}"
    backend.check(text, given=[normal(4, 9, 8), random.randint(-4, 4, drawn)], tolerance=0, s=ints(4, 9, 8))


@pytest.mark.backends("stand_in", "cuda")
def test_variance_in_the_means_pass(backend):
    """The rows lie far from 0, or start each part with an outlier, or are uniform, or hold an infinity."""
    x = normal(4, 65536)
    x[0] += 1000
    x[1, ::4096] = 3000
    x[2], x[3, 5] = 7, np.inf
    artifact = backend.check(
        "(float16[4,65536] x) => (float16[] y) { y = LayerNormalization(x, scale) }",
        flags="",
        given=[x],
        expect=[normalized(np.float16(x).astype(np.float64))],
        tolerance=2e-3,
        scale=np.ones(65536, np.float16),
    )
    assert artifact.summary["kernels"] == 3


def normalized(x):
    with np.errstate(invalid="ignore"):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)


@pytest.mark.backends("cpu", "stand_in", "cuda")
def test_like_reductions_share_a_launch(backend):
    text = """(float[9,9000] x) => (float[] low, float[] high, float[] spread) {
        low = ReduceMin(x, axis) high = ReduceMax(x, axis) d = Sub(x, low) spread = ReduceL2(d, axis) }"""
    assert backend.check(text, axis=ints(1)).summary["kernels"] == 1
