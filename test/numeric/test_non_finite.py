"""An infinity or a NaN reaches just the results that depend on it: no rewrite multiplies it by a zero of its own."""

import numpy as np
import pytest

from harness import Artifact, build, draw_inputs, floats, ints, normal, random, reference, succeed

pytestmark = pytest.mark.sampled(4)


def poisoned(x, count=6):
    """With a few NaNs and infinities, at random."""
    x.flat[random.choice(x.size, count, replace=False)] = np.resize([np.nan, np.inf, -np.inf], count)
    return x


def spell(numbers):
    return ",".join(map(str, numbers))


@pytest.mark.parametrize("flags", ["", "--precision fp16"], ids=["tf32", "fp16"])
@pytest.mark.parametrize(
    ("image", "window", "strides"),
    [
        ((3, 96, 97), (7, 7), (2, 2)),
        ((3, 200, 201), (3, 3), (2, 2)),
        ((3, 110, 101), (3, 3), (1, 1)),
        ((3, 181, 180), (7, 7), (4, 4)),
        ((3, 111, 110), (6, 6), (2, 2)),
        ((1, 260, 260), (10, 6), (4, 4)),
        ((5, 120, 110), (3, 5), (2, 3)),
        ((3, 12, 41, 40), (3, 7, 7), (1, 2, 2)),
        ((2, 31, 41, 40), (3, 5, 3), (2, 2, 2)),
        ((1, 16000), (400,), (160,)),
    ],
)
def test_stems(backend, image, window, strides, flags):
    image = (2, *image) if len(image) > 2 else (8, *image)
    pads = [taps // 2 for taps in window] * 2
    text = f"(float[{spell(image)}] x) => (float[] y) {{ y = Conv<strides=[{spell(strides)}], pads=[{spell(pads)}]>(x, w) }}"
    backend.check(text, flags=flags, given=[poisoned(normal(*image), 12)], w=normal(64, image[1], *window))


@pytest.mark.parametrize("columns", [7, 49, 300, 20000])
@pytest.mark.parametrize("result", ["Div(e, s)", "Add(m, s)", "Max(e, s)", "Identity(e)"])
def test_a_rows_maximum(backend, result, columns):
    """A softmax's may pass over a NaN, as its sum does not."""
    nodes = f"m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = {result} z = Neg(s)"
    x = normal(6, columns)
    x[range(5), [0, -1, columns // 2, 1, 2]] = [np.nan, np.nan, np.nan, np.inf, -np.inf]
    with np.errstate(invalid="ignore"):
        m = x.max(1, keepdims=True)
        s = (e := np.exp(x - m)).sum(1, keepdims=True)
    y = {"Div": e / s, "Add": m + s, "Max": np.maximum(e, s), "Ide": e}[result[:3]]
    model = build(f"(float[6,{columns}] x) => (float[] y, float[] z) {{ {nodes} }}", last=ints(1))
    for actual, expected in zip(backend.compile(model).run([x]), (y, -s), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_a_stem_of_dynamic_size(backend):
    text = "(float[n,3,h,w] x) => (float[] y) { y = Conv<strides=[2,2], pads=[3,3,3,3]>(x, f) }"
    model = build(text, f=normal(64, 3, 7, 7))
    artifact = backend.compile(model, "--precision fp16 --dim n=1:2 --dim h=1:128 --dim w=1:128 --size-class none")
    for n, h, w in ((1, 1, 2), (2, 33, 20), (1, 64, 65)):
        artifact.check([poisoned(draw_inputs(model, n=n, h=h, w=w)[0], 3)])


@pytest.mark.parametrize(
    ("node", "shape", "weights"),
    [
        ("Conv<group=32, pads=[1,1,1,1]>(x, w)", (2, 128, 9, 9), (128, 4, 3, 3)),
        ("Conv<group=24, pads=[1,1,1,1], strides=[2,2]>(x, w)", (1, 24, 15, 15), (24, 1, 3, 3)),
        ("Conv<pads=[1,1,1,1]>(x, w)", (1, 32, 20, 20), (32, 32, 3, 3)),
        ("Conv<dilations=[2,3]>(x, w)", (1, 5, 20, 20), (8, 5, 3, 3)),
        ("ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)", (1, 16, 9, 9), (16, 8, 4, 4)),
        ("ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)", (1, 16, 9, 9), (16, 8, 3, 3)),
        ("MatMul(x, w)", (1024, 515), (515, 258)),
        ("MatMul(w, x)", (35, 130), (70, 35)),
    ],
)
@pytest.mark.parametrize("flags", ["", "--precision fp16"], ids=["tf32", "fp16"])
def test_products(backend, node, shape, weights, flags):
    text = f"(float[{spell(shape)}] x) => (float[] y) {{ y = {node} }}"
    backend.check(text, flags=flags, given=[poisoned(normal(*shape))], w=normal(*weights))


@pytest.mark.parametrize("outputs", [8, 24])
def test_joined_groups(backend, outputs):
    """Only tensor cores get such a filter from the passes, so the graph is written in the dialect."""
    text = "(float[2,8,9] x) => (float[] y) { t = Conv<group=4, pads=[1,1]>(x, w) y = Transpose<perm=[0,2,1]>(t) }"
    x, w = poisoned(normal(2, 8, 9)), normal(outputs, 2, 3)
    joined = np.einsum("gbokc,bd->gbokdc", w.swapaxes(1, 2).reshape(2, 2, -1, 3, 2), np.eye(2, dtype=w.dtype))
    pixels, weights, result = "tensor<2x9x8xf32>", f"tensor<{outputs}x3x4xf32>", f"tensor<2x9x{outputs}xf32>"
    source = backend.folder / "joined.mlir"
    source.write_text(f"""func.func @f(%x: {pixels}, %w: {weights}) -> {result} {{
      %y = atlas.conv %x, %w {{strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 1>,
        groups = 2, blocks = 2}} : ({pixels}, {weights}) -> {result}
      return %y : {result} }}""")
    model, path, flags = build(text, w=w), source.with_suffix(".atlas"), ["--precision", "fp32"]
    succeed("atlas-compile", source, "--target", backend.target, "-o", path, *flags)
    inputs = [x.swapaxes(1, 2).copy(), joined.reshape(outputs, 3, 4)]
    Artifact(backend, model, path, flags, {}).check(inputs, reference(model, [x]))


@pytest.mark.parametrize(
    "node",
    [
        "CumSum(x, axis)",
        "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
        "Trilu(x)",
        'Resize(x, "", scales)',
    ],
)
def test_other_operators(backend, node):
    text = f"(float[1,2,9,70] x) => (float[] y) {{ y = {node} }}"
    backend.check(text, given=[poisoned(normal(1, 2, 9, 70))], axis=np.int64(3), scales=floats(1, 1, 2, 0.5))


def test_an_antialiased_window_ends_where_its_weights_do(backend):
    text = '(float[1,1,1,50] x) => (float[] y) { y = Resize<mode="linear", antialias=1>(x, "", "", sizes) }'
    x = normal(1, 1, 1, 50)
    x[..., [9, 20, 31]] = np.nan
    backend.check(text, given=[x], sizes=ints(1, 1, 1, 23))
