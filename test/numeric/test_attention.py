"""Attention and other chained contractions: each must be right, and on a GPU be one kernel."""

import json
import re

import numpy as np
import onnx
import pytest

import harness
from harness import TOLERANCES, assert_close, build, draw_inputs, floats, ints, normal

ON_GPU = pytest.mark.backends("cuda", "sm_80", "portable")
TYPES = {"fp16": ("float16", np.float16), "bf16": ("float", np.float32)}
TYPES |= dict.fromkeys(("tf32", "fp32"), ("float", np.float32))


def attention(batch, rows, keys, depth, width, precision="fp16", mask=None, guard=False, transposed=""):
    """softmax(q k^T / sqrt(depth) + mask) v. `transposed` names the operands that are stored as features by tokens.

    `mask` is an array, or the diagonal of a causal mask that the model computes.
    """
    kind, dtype = TYPES[precision]
    inputs, nodes = [], []
    for name, tokens, features in (("q", rows, depth), ("k", keys, depth), ("v", keys, width)):
        shape = (features, tokens) if name in transposed else (tokens, features)
        inputs.append(f"{kind}[{batch},{shape[0]},{shape[1]}] {name}")
        flips = (name in transposed) != (name == "k")
        nodes.append(f"{name}t = Transpose<perm=[0,2,1]>({name})" if flips else f"{name}t = Identity({name})")
    nodes.append("s = MatMul(qt, kt) t = Mul(s, scale)")
    constants = {"scale": dtype(depth**-0.5), "zero": dtype(0)}
    if mask is None:
        nodes.append("m = Identity(t)")
    elif isinstance(mask, int):
        nodes.append("i = Range(first, last, one) j = Range(start, keys, one) c = Unsqueeze(i, axis)")
        nodes.append("hidden = Greater(j, c) m = Where(hidden, never, t)")
        bounds = {"first": mask, "last": mask + rows, "start": 0, "keys": keys, "one": 1}
        constants |= {name: np.int64(value) for name, value in bounds.items()}
        constants |= {"axis": ints(1), "never": dtype(-np.inf)}
    else:
        nodes.append("m = Add(t, mask)")
        constants["mask"] = mask.astype(dtype)
    nodes.append("p = Softmax(m)")
    nodes.append("n = IsNaN(p) w = Where(n, zero, p)" if guard else "w = Identity(p)")
    outputs = f"{kind}[{batch},{rows},{width}] y"
    return build(f"({', '.join(inputs)}) => ({outputs}) {{ {' '.join(nodes)} y = MatMul(w, vt) }}", **constants)


def causal(rows, keys, diagonal, fill=-np.inf):
    return np.where(np.tri(rows, keys, diagonal, dtype=bool), 0, fill)


def check(backend, model, precision, flags="", kernels=1, given=(), **dimensions):
    artifact = backend.compile(model, f"--precision {precision} {flags}")
    artifact.check(draw_inputs(model, given, **dimensions))
    # Rounding an fp32 model's inputs may take launches of its own.
    if backend.name != "cpu" and precision != "bf16":
        assert artifact.summary["kernels"] == kernels
    return artifact


@pytest.mark.parametrize("precision", TYPES)
def test_precisions(backend, precision):
    check(backend, attention(2, 70, 133, 40, 24, precision), precision)


@pytest.mark.parametrize(
    "shape", [(1, 1, 2, 2, 1), (3, 5, 3, 7, 9), (1, 4, 300, 64, 64), (1, 18, 20, 256, 136)], ids=str
)
def test_extreme_shapes(backend, shape):
    check(backend, attention(*shape), "fp16")


@pytest.mark.parametrize("transposed", ["q", "k", "qkv"])
def test_operand_layouts(backend, transposed):
    check(backend, attention(2, 72, 88, 24, 40, transposed=transposed), "fp16")


@pytest.mark.parametrize("diagonal", [0, 70, -20])
@pytest.mark.parametrize("guard", [False, True])
def test_causal(backend, diagonal, guard):
    """Under a negative diagonal the first rows see nothing: they are NaN, or zero with the guard."""
    check(backend, attention(3, 90, 160, 16, 16, mask=causal(90, 160, diagonal), guard=guard), "fp16")


@pytest.mark.parametrize("precision", ["tf32", "fp32"])
@pytest.mark.parametrize("diagonal", [0, -20])
def test_finite_mask_is_not_infinite(backend, precision, diagonal):
    """The rows that such a mask hides altogether give the mean of all the values."""
    mask = causal(40, 70, diagonal, np.finfo(np.float32).min)
    check(backend, attention(1, 40, 70, 8, 8, precision, mask), precision)


@pytest.mark.parametrize("shape", [(33, 77), (1, 77), (2, 33, 77), (33, 1)], ids=str)
def test_bias(backend, shape):
    check(backend, attention(2, 33, 77, 16, 8, mask=normal(*shape, scale=3)), "fp16")


@pytest.mark.backends("cuda")
@pytest.mark.parametrize(("keys", "depth", "splits"), [(256, 64, 1), (334, 128, 1), (600, 64, 4)])
def test_bias_is_read_a_tile_ahead(backend, keys, depth, splits):
    """The last split of 600 keys has none of them."""
    model = attention(2, 150, keys, depth, depth, mask=normal(150, keys, scale=3))
    artifact = check(backend, model, "fp16", f"--schedule attention_wgmma:rows=128,overlap=1,split_kv={splits}")
    [chosen] = artifact.schedules()
    assert backend.target != "sm_90" or ("overlap=1" in chosen and "rows=128" in chosen)


def test_growing_maximum(backend):
    """Each tile of keys outweighs all those before it, by more than f16 could hold."""
    keys = np.linspace(-40, 40, 512)[None, :, None] + normal(1, 512, 16, scale=0.1)
    queries = np.repeat(floats(1, -1, 0, 0.1), 8)[None, :, None] * np.ones(16)
    check(backend, attention(1, 32, 512, 16, 16), "fp16", given=[queries, keys])


@pytest.mark.parametrize("guard", [False, True])
def test_undefined_rows_stay_apart(backend, guard):
    queries = normal(1, 24, 8)
    queries[0, 3, 1], queries[0, 17, 0] = np.nan, np.inf
    check(backend, attention(1, 24, 80, 8, 8, guard=guard), "fp16", given=[queries])


def test_packed_heads_with_padding_mask(backend):
    """Heads are views of one projection, and go back into one row. The mask is an input, and lengths vary."""
    model = build(
        """(float16[b,n,3,2,16] x, bool[b,n] m) => (float16[b,n,32] y) {
            t = Transpose<perm=[2,0,3,1,4]>(x) q = Gather(t, i0) k = Gather(t, i1) v = Gather(t, i2)
            kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt) d = Div(s, four)
            e = Unsqueeze(m, axes) h = Where(e, d, never) p = Softmax(h) o = MatMul(p, v)
            r = Transpose<perm=[0,2,1,3]>(o) y = Reshape(r, shape) }""",
        **{f"i{i}": np.int64(i) for i in range(3)},
        four=np.float16(4),
        never=np.float16(-np.inf),
        axes=ints(1, 2),
        shape=ints(0, 0, 32),
    )
    artifact = check(backend, model, "fp16", "--dim b=1:4 --dim n=1:300", b=2, n=67)
    artifact.check(draw_inputs(model, b=1, n=1))
    artifact.check(draw_inputs(model, b=1, n=130))


def test_causal_ranges_with_dynamic_lengths(backend):
    model = build(
        """(float16[2,m,16] q, float16[2,16,n] k, float16[2,n,16] v) => (float16[2,m,16] y) {
            qs = Shape(q) vs = Shape(v) rows = Gather(qs, one) keys = Gather(vs, one) past = Sub(keys, rows)
            i = Range(past, keys, one) j = Range(zero, keys, one) column = Unsqueeze(i, axis) hidden = Greater(j, column)
            s = MatMul(q, k) t = Where(hidden, never, s) p = Softmax(t) y = MatMul(p, v) }""",
        zero=np.int64(0),
        one=np.int64(1),
        axis=ints(1),
        never=np.float16(-np.inf),
    )
    artifact = check(backend, model, "fp16", "--dim m=1:200 --dim n=1:400", m=70, n=141)
    artifact.check(draw_inputs(model, m=1, n=9))


@pytest.mark.parametrize(
    ("precision", "fill", "causal"),
    [
        ("fp16", -65504, True),
        ("fp16", -np.inf, True),
        ("tf32", np.finfo(np.float32).min, True),
        ("fp16", -65504, False),
    ],
)
def test_padded_batch(backend, precision, fill, causal):
    """As transformers exports it. Under a finite fill, a row that sees only padding weighs the later keys too."""
    kind, dtype = TYPES[precision]
    model = build(
        f"""({kind}[4,2,m,16] q, {kind}[4,2,16,n] k, {kind}[4,2,n,16] v, bool[4,n] real) => ({kind}[4,2,m,16] y) {{
            qs = Shape(q) vs = Shape(v) rows = Gather(qs, two) keys = Gather(vs, two) past = Sub(keys, rows)
            i = Range(past, keys, one) j = Range(zero, keys, one) column = Unsqueeze(i, axis)
            seen = {"LessOrEqual(j, column)" if causal else "GreaterOrEqual(column, past)"}
            wide = Unsqueeze(real, axes) kept = And(seen, wide) bias = Where(kept, nothing, fill)
            s = MatMul(q, k) t = Add(s, bias) p = Softmax(t) u = IsNaN(p) w = Where(u, nothing, p) y = MatMul(w, v) }}""",
        **{name: np.int64(value) for value, name in enumerate(("zero", "one", "two"))},
        axis=ints(1),
        axes=ints(1, 2),
        nothing=dtype(0),
        fill=dtype(fill),
    )
    artifact = backend.compile(model, f"--precision {precision} --dim m=1:300 --dim n=1:300")
    assert artifact.summary["kernels"] == 1 or backend.name == "cpu"
    for rows, keys in ((150, 171), (1, 140)):
        position = np.arange(keys)
        real = np.stack([position >= 0, position < 70, position >= 100, position % 50 != 0])
        *operands, _ = draw_inputs(model, m=rows, n=keys)
        artifact.check([operands[0] * dtype(0.25), *operands[1:], real])


# Ways to make the scores `t` from the products `s`, a causal mask (`seen`, or `future` as a bias) and padding (`real`).
PADDING = "ones = CastLike(real, s) gaps = Sub(unit, ones) padding = Mul(gaps, fill)"
JOINED_MASKS = {
    "sum": PADDING + " bias = Add(future, padding) t = Add(s, bias)",
    "minimum": PADDING + " bias = Min(future, padding) t = Add(s, bias)",
    "two_sums": PADDING + " u = Add(s, future) t = Add(u, padding)",
    "choice_then_sum": PADDING + " u = Where(seen, s, fill) t = Add(u, padding)",
    "sum_then_choice": "kept = Cast<to=9>(real) u = Add(s, future) t = Where(kept, u, fill)",
    "masked_fill": "gaps = Equal(real, zero) bias = Where(gaps, fill, future) t = Add(s, bias)",
    "sum_is_zero": """ones = CastLike(real, s) both = Add(future, ones) gaps = Equal(both, nothing)
        bias = Where(gaps, fill, future) t = Add(s, bias)""",
    "product": """ones = CastLike(real, s) lower = CastLike(seen, s) both = Mul(lower, ones) gaps = Sub(unit, both)
        bias = Mul(gaps, fill) t = Add(s, bias)""",
}


def joined_masks(form, fill):
    return build(
        f"""(float[4,2,m,16] q, float[4,2,16,n] k, float[4,2,n,16] v, int64[4,1,1,n] real) => (float[4,2,m,16] y) {{
            qs = Shape(q) vs = Shape(v) rows = Gather(qs, two) keys = Gather(vs, two) past = Sub(keys, rows)
            i = Range(past, keys, one) j = Range(zero, keys, one) column = Unsqueeze(i, axis)
            seen = LessOrEqual(j, column) future = Where(seen, nothing, fill)
            s = MatMul(q, k) {JOINED_MASKS[form]} p = Softmax(t) y = MatMul(p, v) }}""",
        **{name: np.int64(value) for value, name in enumerate(("zero", "one", "two"))},
        axis=ints(1),
        nothing=np.float32(0),
        unit=np.float32(1),
        fill=np.float32(fill),
    )


@pytest.mark.backends("stand_in_sm_80", "cuda")
@pytest.mark.parametrize("form", JOINED_MASKS)
def test_joined_masks(backend, form):
    """With padding on the left, or nothing else, a row sees only fills, and the later keys may outweigh those."""
    model = joined_masks(form, np.finfo(np.float32).min)
    artifact = backend.compile(model, "--precision tf32 --dim m=1:300 --dim n=1:300")
    position = np.arange(171)
    real = np.stack([position >= 0, position < 70, position >= 100, position < 0]).astype(np.int64)
    *operands, _ = draw_inputs(model, m=150, n=171)
    artifact.check([operands[0] / 4, *operands[1:], real[:, None, None]])


@pytest.mark.parametrize("form", JOINED_MASKS)
@pytest.mark.parametrize(("fill", "skips"), [(np.finfo(np.float32).min, True), (-100, False)])
def test_joined_masks_keep_their_diagonal(tmp_path, form, fill, skips):
    """Scores can outweigh a small fill."""
    onnx.save(joined_masks(form, fill), tmp_path / "model.onnx")
    listing = harness.succeed("atlas-compile", tmp_path / "model.onnx", "--target", "sm_90", "--emit", "mlir")
    assert ("mask_diagonal" in listing) == skips


@pytest.mark.parametrize("rows", [2, 20])
def test_grouped_queries(backend, rows):
    """With few rows, the heads of a group are computed together."""
    model = build(
        f"""(float16[2,6,{rows},16] q, float16[2,2,1,50,16] k, float16[2,2,1,50,16] v, float16[6,{rows},50] bias)
            => (float16[2,6,{rows},16] y) {{
            ke = Expand(k, wide) kr = Reshape(ke, heads) ve = Expand(v, wide) vr = Reshape(ve, heads)
            kt = Transpose<perm=[0,1,3,2]>(kr) s = MatMul(q, kt) t = Mul(s, scale) a = Add(t, bias)
            p = Softmax(a) y = MatMul(p, vr) }}""",
        wide=ints(2, 2, 3, 50, 16),
        heads=ints(2, 6, 50, 16),
        scale=np.float16(0.25),
    )
    check(backend, model, "fp16")


def test_decoding_step(backend):
    """The cache is joined to the new token, and the query rotated, as they are read."""
    model = build(
        """(float16[2,4,32] q, float16[2,255,32] pk, float16[2,1,32] k, float16[2,255,32] pv, float16[2,1,32] v)
           => (float16[2,4,32] y) {
            a, b = Split<axis=2, num_outputs=2>(q) n = Neg(b) r = Concat<axis=2>(n, a)
            qc = Mul(q, cos) rs = Mul(r, sin) rotated = Add(qc, rs)
            keys = Concat<axis=1>(pk, k) values = Concat<axis=1>(pv, v) kt = Transpose<perm=[0,2,1]>(keys)
            s = MatMul(rotated, kt) p = Softmax(s) y = MatMul(p, values) }""",
        cos=normal(32, scale=0.2, dtype=np.float16),
        sin=normal(32, scale=0.2, dtype=np.float16),
    )
    check(backend, model, "fp16")


def test_capped_scores_and_epilogue(backend):
    model = build(
        """(float16[40,16] q, float16[16,90] k, float16[90,16] v, float16[40,16] r) => (float16[16,40] y) {
            s = MatMul(q, k) d = Div(s, cap) t = Tanh(d) c = Mul(t, cap) p = Softmax(c) o = MatMul(p, v)
            a = Add(o, r) y = Transpose(a) }""",
        cap=np.float16(3),
    )
    check(backend, model, "fp16")


def test_weights_that_are_an_output_are_kept(backend):
    backend.check(
        """(float[9,8] q, float[8,11] k, float[11,8] v) => (float[9,8] y, float[9,11] p) {
            s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }"""
    )


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_gaussian_kernel(backend, precision):
    kind, dtype = TYPES[precision]
    model = build(
        f"""({kind}[150,16] x, {kind}[150,8] v) => ({kind}[150,8] y) {{
            square = Mul(x, x) column = ReduceSum(square, axis) row = Transpose(column) norms = Add(column, row)
            xt = Transpose(x) dot = MatMul(x, xt) twice = Mul(dot, two) d = Sub(norms, twice) c = Max(d, zero)
            e = Mul(c, rate) w = Exp(e) y = MatMul(w, v) }}""",
        axis=ints(1),
        two=dtype(2),
        zero=dtype(0),
        rate=dtype(-1 / 32),
    )
    check(backend, model, precision, kernels=2)


@pytest.mark.parametrize("rate", [-0.25, 0.05])
def test_factors_pass_through_a_magnitude(backend, rate):
    model = build(
        """(float16[150,16] x, float16[16,140] k, float16[140] b, float16[140,8] v) => (float16[150,8] y) {
            dot = MatMul(x, k) d = Sub(b, dot) a = Abs(d) e = Mul(a, rate) w = Exp(e) y = MatMul(w, v) }""",
        rate=np.float16(rate),
    )
    check(backend, model, "fp16")


def test_angles_from_an_outer_product_stay_exact(backend):
    backend.check(
        "(float[256,1] p) => (float[256,32] y) { a = MatMul(p, f) c = Cos(a) y = MatMul(c, w) }",
        flags="--precision fp16",
        given=[np.linspace(0, 8000, 256)[:, None]],
        f=np.float32(1e4 ** -np.linspace(0, 1, 128)[None]),
        w=normal(128, 32),
    )


def test_points_are_not_rounded_before_their_distances(backend):
    backend.check(
        """(float[64,1,3] x, float[1,64,3] z, float[64,8] v) => (float[64,8] y) {
            d = Sub(x, z) s = Mul(d, d) r = ReduceSum<keepdims=0>(s, axis) n = Neg(r) e = Exp(n) y = MatMul(e, v) }""",
        flags="--precision fp16",
        given=[1000 + normal(64, 1, 3), 1000 + normal(1, 64, 3)],
        axis=ints(2),
    )


def test_a_scale_keeps_its_operand_in_range(backend):
    backend.check(
        """(float[8,16] q, float[16,24] k, float[24,8] v) => (float[8,8] y) {
            a = Mul(q, small) s = MatMul(a, k) p = Softmax(s) y = MatMul(p, v) }""",
        flags="--precision fp16",
        given=[normal(8, 16, scale=5e4), normal(16, 24, scale=0.1)],
        small=np.float32(1e-4),
    )


def random_features(points, features):
    return build(
        f"""(float16[{points},16] x, float16[{points},8] v) => (float16[{points},8] y) {{
            p = MatMul(x, w) a = Add(p, b) c = Cos(a) f = Mul(c, norm)
            ft = Transpose(f) u = MatMul(ft, v) y = MatMul(f, u) }}""",
        w=normal(16, features, scale=0.25, dtype=np.float16),
        b=normal(features, scale=3, dtype=np.float16),
        norm=np.float16(0.125),
    )


def test_random_features(backend):
    """Two products share the features, one of them transposed, and each computes them again."""
    check(backend, random_features(200, 72), "fp16", kernels=2)


@ON_GPU
def test_long_sum_is_repeatable(backend):
    model = random_features(30001, 200)
    artifact = check(backend, model, "fp16", kernels=2)
    artifact.check_repeatable(draw_inputs(model))


@pytest.mark.backends("cuda")
@pytest.mark.parametrize(
    ("batch", "schedule"),
    [
        (70, "wgmma:overlap=1,persistent=1,rows=128,ping_pong=1"),
        (140, "wgmma:keys=64,persistent=1,blocks_per_sm=3,rows=64"),
        (2, "wgmma:cluster=1,split_kv=3"),
        (2, "wgmma:rows=192,split_kv=2,cluster=0"),
        (2, "mma:cluster=1,key_warps=2,split_kv=3"),
        (2, "mma:key_warps=4,split_kv=2,cluster=0"),
        (2, "mma:key_warps=4,split_kv=1"),
        (2, "simt:rows=64"),
    ],
)
def test_schedules(backend, batch, schedule):
    """Each way to share out the work, on sizes that divide no tile."""
    model = attention(batch, 201, 333, 40, 24, mask=causal(201, 333, 100))
    artifact = check(backend, model, "fp16", f"--schedule attention_{schedule}")
    [chosen] = artifact.schedules()
    if backend.target == "sm_90":
        family, settings = schedule.split(":")
        assert chosen.startswith(f"attention_{family}:")
        assert all(setting in chosen for setting in settings.split(",") if setting != "cluster=0")


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_89", "sm_90", "sm_120"])
@pytest.mark.parametrize(("precision", "depth"), [("fp16", 128), ("tf32", 64)])
def test_kernels_keep_to_their_registers(tmp_path, target, precision, depth):
    model = attention(64, 300, 300, depth, depth, precision, causal(300, 300, 0))
    artifact = harness.Backend(target, target, "cuda", tmp_path).compile(model, f"--precision {precision}")
    assert [schedule.startswith("attention_") for schedule in artifact.schedules()] == [True]


def test_blocks_share_short_lines_among_many_rows(tmp_path):
    """TMA is slow over heads of 40 features, so each tile that it loads should serve several groups."""
    artifact = harness.Backend("sm_90", "sm_90", "cuda", tmp_path).compile(attention(32, 4096, 4096, 40, 40), "")
    assert re.search("rows=(192|256)", artifact.schedules()[0])


def test_folded_ranges_make_a_causal_mask(tmp_path):
    model = attention(2, 1000, 3000, 64, 64, mask=50)
    summary = harness.Backend("sm_90", "sm_90", "cuda", tmp_path).compile(model, "").summary
    assert (summary["kernels"], summary["workspace_bytes"]) == (1, 0)


def causal_operator(tokens):
    inputs = ", ".join(f"float16[1,2,{tokens},64] {name}" for name in "qkv")
    return build(f"({inputs}) => (float16[] y) {{ y = Attention<is_causal=1>(q, k, v) }}", 23)


@pytest.mark.parametrize(("tokens", "flags"), [(100, ()), (4096, ()), ("n", ("--dim", "n=1:4096"))])
def test_the_standard_operator_reads_no_causal_mask(tmp_path, tokens, flags):
    """Only a small mask folds to a constant."""
    onnx.save(causal_operator(tokens), tmp_path / "model.onnx")
    listing = harness.succeed("atlas-compile", tmp_path / "model.onnx", "--target", "sm_90", "--emit", "mlir", *flags)
    assert "diagonal" in listing and "atlas.select" not in listing


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(("rows", "keys", "diagonal"), [(40, 40, 0), (30, 70, 50), (50, 20, -7)])
def test_profile_leaves_out_hidden_scores(backend, rows, keys, diagonal):
    artifact = backend.compile(attention(3, rows, keys, 16, 8, "fp32", mask=diagonal))
    report = json.loads(harness.succeed("atlas-run", artifact.path, "--device", "cpu", "--profile", "--json"))
    assert sum(kernel["flops"] for kernel in report["profile"]) == 3 * np.tri(rows, keys, diagonal).sum() * 2 * (16 + 8)


def test_the_standard_operator_at_any_length(backend):
    model = causal_operator("n")
    artifact = backend.compile(model, "--dim n=1:150")
    for n in (1, 70, 150):
        artifact.check(draw_inputs(model, n=n))


@pytest.mark.backends("cuda", "sm_80")
@pytest.mark.parametrize("seed", range(24))
def test_random_shapes(backend, seed):
    random = harness.random
    random.seed(seed)
    rows, keys = (int(2 ** random.uniform(1, limit)) for limit in (10, 12))
    batch = int(2 ** random.uniform(0, np.log2(min(400, 8e6 / rows / keys))))
    step = random.choice([1, 8, 8, 8])
    depth, width = (step * int(2 ** random.uniform(1, np.log2(256 / step))) for _ in range(2))
    mask = (None, causal(rows, keys, random.randint(-3, keys)), normal(rows, keys), normal(keys))[random.randint(4)]
    precision = str(random.choice(["fp16", "fp16", "fp16", "bf16", "tf32"]))
    transposed = "".join(name for name in "qkv" if random.rand() < 0.2)
    model = attention(batch, rows, keys, depth, width, precision, mask, random.rand() < 0.5, transposed)
    check(backend, model, precision).check_repeatable(draw_inputs(model))


@pytest.mark.backends("cuda", "sm_80")
@pytest.mark.parametrize("seed", range(18))
def test_huge_random_shapes(backend, seed):
    """Up to 2^33 scores, from many batches, rows or keys. The reference takes a sample of the rows, in float64."""
    random = harness.random
    random.seed(seed)
    powers = (  # of two, between which the batches, the rows and the keys are drawn
        ((1, 4), (12, 14), (13, 15)),
        ((6, 7), (10, 11), (10, 11)),
        ((16, 16.2), (1, 2.5), (1, 2.5)),
        ((0, 1.3), (17, 18), (6, 10)),
        ((0, 1.3), (2, 8), (17, 18.5)),
        ((0, 1), (15.5, 16.5), (15.5, 16.5)),
    )[seed % 6]
    batch, rows, keys = (int(2 ** random.uniform(*power)) for power in powers)
    depth, width = (int(random.choice([random.randint(8, 64), 8 * random.randint(2, 12), 64, 128])) for _ in range(2))
    if seed < 6:  # As most models have them, which TMA can reach.
        depth = width = int(random.choice([64, 128]))
    mask = (None, int(random.randint(keys // 2)), normal(keys))[(seed + seed // 6) % 3]
    precision = "fp16" if seed < 12 else str(random.choice(["fp16", "bf16", "tf32"]))
    model = attention(batch, rows, keys, depth, width, precision, mask)
    artifact = backend.compile(model, f"--precision {precision}")
    assert any(schedule.startswith("attention_") for schedule in artifact.schedules())
    assert artifact.summary["workspace_bytes"] < 1 << 27
    q, k, v = inputs = draw_inputs(model)
    [y] = artifact.run(inputs)
    assert np.isfinite(y).all()

    for b in {0, batch - 1, *random.randint(batch, size=4)}:
        picked = np.array([0, rows - 1, *random.randint(rows, size=30)])
        scores = q[b, picked].astype(np.float64) @ k[b].T.astype(np.float64) * depth**-0.5
        if isinstance(mask, int):
            scores[np.arange(keys) > picked[:, None] + mask] = -np.inf
        elif mask is not None:
            scores += mask.astype(q.dtype)
        weights = np.exp(scores - scores.max(1, keepdims=True))
        expected = weights @ v[b].astype(np.float64) / weights.sum(1, keepdims=True)
        for actual, wanted in zip(y[b, picked], expected):
            assert_close(actual, wanted, TOLERANCES[precision], f"batch {b}")
    artifact.check_repeatable(inputs)
