"""One artifact serves a range of sizes, and the exporters' shape arithmetic folds to expressions."""

import json
import re

import numpy as np
import onnx
import pytest

import atlas
from harness import ToolError, assert_refused, build, call, draw_inputs, floats, ints, normal, succeed

pytestmark = pytest.mark.sampled(3)

NUMBERS = {"zero": ints(0), "one": ints(1), "two": ints(2), "three": ints(3), "minus": ints(-1), "end": ints(2**63 - 1)}


def check_sizes(backend, text, sizes, **constants):
    """Compiles once, with bounds that just hold `sizes`: a list of values for each dimension."""
    model = build(text, **NUMBERS, **constants)
    bounds = " ".join(f"--dim {name}={min(values)}:{max(values)}" for name, values in sizes.items())
    artifact = backend.compile(model, f"--precision fp32 {bounds}")
    for values in zip(*sizes.values(), strict=True):
        artifact.check(draw_inputs(model, **dict(zip(sizes, values))))
    return artifact


def test_heads_are_split_by_shape_arithmetic(backend):
    text = """(float[batch,seq,12] x) => (float[batch,3,seq,4] y) {
        s = Shape(x) b = Gather(s, zero) n = Slice(s, one, two) to = Concat<axis=0>(b, n, three, minus)
        r = Reshape(x, to) t = Transpose<perm=[0,2,1,3]>(r) y = Softmax(t) }"""
    check_sizes(backend, text, {"batch": [1, 3, 2], "seq": [5, 1, 33]})


def test_positions_and_a_causal_mask(backend):
    text = """(float[seq,8] x) => (float[seq,8] y) {
        n = Shape<end=1>(x) p = Slice(table, zero, n) e = Add(x, p)
        length = Squeeze(n) r = Range(origin, length, step) column = Unsqueeze(r, one) seen = LessOrEqual(r, column)
        t = Transpose(e) s = MatMul(e, t) m = Where(seen, s, never) w = Softmax(m) y = MatMul(w, e) }"""
    constants = {"table": normal(64, 8), "origin": np.int64(0), "step": np.int64(1), "never": np.float32(-np.inf)}
    check_sizes(backend, text, {"seq": [1, 7, 40]}, **constants)


def test_expand_as_pytorch_exports_it(backend):
    text = """(float[n,1] x) => (float[n,n] y) {
        n = Shape<end=1>(x) s = Concat<axis=0>(minus, n) rank = Shape(s) ones = ConstantOfShape<value=int64[1] {1}>(rank)
        open = Mul(ones, minus) same = Equal(s, open) to = Where(same, ones, s) y = Expand(x, to) }"""
    check_sizes(backend, text, {"n": [1, 6]})


def test_cache_that_may_be_empty(backend):
    model = build(
        """(float[past,4] cache, float[1,4] x, float["past + 1",1] mask) => (float[] y, float[] last) {
        all = Concat<axis=0>(cache, x) y = Mul(all, mask) last = Gather(y, minus) }""",
        **NUMBERS,
    )
    artifact = backend.compile(model, "--precision fp32 --dim past=0:9")
    for past in (0, 1, 9):
        artifact.check([normal(past, 4), normal(1, 4), normal(past + 1, 1)])


@pytest.mark.backends("cpu", "cuda")
def test_slices_clamp_at_run_time(backend):
    text = """(float[n] x) => (float[] head, float[] tail, float[] reversed, float[] odd, float[] half) {
        head = Slice(x, zero, three) tail = Slice(x, back, end) reversed = Slice(x, minus, lowest, zero, minus)
        odd = Slice(x, one, end, zero, two) s = Shape(x) h = Div(s, two) half = Slice(x, h, s) }"""
    check_sizes(backend, text, {"n": [1, 2, 3, 8]}, back=ints(-4), lowest=ints(-(2**63)))


@pytest.mark.backends("cpu", "cuda")
def test_images_of_any_size(backend):
    text = """(float[1,2,h,w] x) => (float[] y, float[] z) {
        c = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, filter) p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(c)
        s = Shape(x) u = Resize<mode="linear">(p, "", "", s) y = Add(x, u)
        m = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x) z = Resize(m, "", scales) }"""
    check_sizes(
        backend, text, {"h": [4, 9, 16], "w": [13, 4, 16]}, filter=normal(2, 2, 3, 3), scales=floats(1, 1, 2, 1.5)
    )


@pytest.mark.backends("cpu", "cuda")
def test_sizes_computed_in_floats(backend):
    text = """(float[n] x) => (float[] y) {
        s = Shape(x) f = Cast<to=1>(s) g = Mul(f, factor) h = Floor(g) k = Cast<to=7>(h) head = Slice(x, zero, k)
        root = Sqrt(f) y = Div(head, root) }"""
    check_sizes(backend, text, {"n": [2, 7, 12]}, factor=np.float32(0.75))


@pytest.mark.backends("cpu")
def test_a_dimension_that_no_flag_bounds_is_open(backend):
    artifact = backend.compile(build("(float[batch,length] x) => (float[] y) { y = Relu(x) }"))
    assert call("atlas-compile", artifact.path.with_suffix(".onnx"), "--check", "--quiet").stderr == ""
    artifact.check([normal(33, 513)])


DENSE = """(float[batch,seq,64] x) => (float[batch,seq,64] y) {
    h = MatMul(x, w) n = LayerNormalization(h, gain) t = Transpose<perm=[0,2,1]>(n) s = MatMul(n, t) p = Softmax(s) y = MatMul(p, n) }"""


def dense():
    return build(DENSE, w=normal(64, 64), gain=normal(64, scale=0.2))


@pytest.mark.backends("cpu", "cuda", "sm_80")
def test_each_size_class_is_right_up_to_its_limits(backend):
    model = dense()
    artifact = backend.compile(model, "--precision fp16 --dim batch=0:16 --dim seq=1:128")
    classes = artifact.summary["size_classes"]
    assert classes[0] == {"batch": 1, "seq": 32}
    for limits in [*classes, {}]:
        batch, seq = limits.get("batch", 16), limits.get("seq", 128)
        for sizes in {(batch, seq), (min(batch + 1, 16), seq), (batch, min(seq + 1, 128))}:
            artifact.check([normal(*sizes, 64)])
    artifact.check([normal(0, 5, 64)])


def test_a_run_takes_the_smallest_plan_that_holds_it(backend):
    model = build("(float[n,256] x) => (float[n,256] y) { y = MatMul(x, w) }", w=normal(256, 256))
    artifact = backend.compile(model, "--precision fp32 --dim n=1:512 --size-class n=1")
    assert artifact.summary["size_classes"] == [{"n": 1}]

    def kernel(n):
        artifact.check([normal(n, 256)])
        flags = ["--device", backend.device, "--dim", f"n={n}", "--profile", "--json"]
        return json.loads(succeed(backend.runner, artifact.path, *flags))["profile"][0]["name"]

    assert kernel(1) != kernel(2) == kernel(3)


def test_small_sizes_keep_their_tensor_cores_and_share_kernels(tmp_path):
    onnx.save(dense(), path := tmp_path / "model.onnx")
    flags = ["--target", "sm_90", "--precision", "fp16", "--emit", "plan", "--dim=batch=1:32", "--dim=seq=1:512"]
    plans = succeed("atlas-compile", path, *flags).split("\nsm_90 for ")
    assert [plan.partition(":")[0] for plan in plans[-2:]] == ["batch <= 1", "batch <= 1, seq <= 128"]
    assert all(re.search(r"schedule +attention_(wg)?mma", plan) for plan in plans)
    launches = re.findall(r"(\w+)  grid", "".join(plans))
    assert len(set(launches)) < len(launches)
    assert "sm_90 for" not in succeed("atlas-compile", path, *flags, "--size-class", "none")


def test_size_classes_are_checked(tmp_path):
    assert_refused(tmp_path, dense(), "'rows'", "no dimension", flags="--size-class rows=4")
    assert_refused(tmp_path, dense(), "'batch' to 33", "1 to 32", flags="--dim batch=1:32 --size-class batch=33")
    assert_refused(tmp_path, dense(), "batch=1,seq=128", flags="--size-class batch", status=2)


@pytest.mark.backends("cpu")
def test_strided_extents_agree_however_they_are_spelled(backend):
    text = """(float[1,1,h] x) => (float[] y) {
        a = MaxPool<kernel_shape=[1], strides=[2]>(x) b = MaxPool<kernel_shape=[1], strides=[2]>(a)
        c = MaxPool<kernel_shape=[1], strides=[4]>(x) y = Add(b, c) }"""
    check_sizes(backend, text, {"h": [1, 4, 5, 14]})


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(("name", "flags"), [("total", ""), ('"past + 1"', ""), ("total", "--dim total=past+seq")])
def test_a_mask_covers_the_past_and_the_new(backend, name, flags):
    text = f"(float[past] cache, float[seq] x, float[{name}] mask) => (float[] y) {{ all = Concat<axis=0>(cache, x) y = Mul(all, mask) }}"
    artifact = backend.compile(build(text), f"--precision fp32 {flags}")
    for past, seq in ((0, 3), (7, 1)):
        artifact.check([normal(past), normal(seq), normal(past + seq)])


POSITIONS = {"table": normal(77, 4), "origin": np.int64(0), "step": np.int64(1), **NUMBERS}
GATHERS = {
    "Gather": "y = Gather(table, r)",
    "GatherND": "i = Unsqueeze(r, one) y = GatherND(table, i)",
    "GatherElements": "i = Unsqueeze(r, one) y = GatherElements(table, i)",
}


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("gather", GATHERS)
def test_a_range_ends_with_a_table_that_is_gathered_from(backend, gather):
    text = f"(float[1,seq] x) => (float[] y) {{ s = Shape(x) n = Gather(s, step) p = Range(origin, n, step) r = Add(p, two) {GATHERS[gather]} }}"
    artifact = backend.compile(build(text, **POSITIONS))
    artifact.check([normal(1, 75)])
    with pytest.raises(ToolError, match="the extent 76 on axis 1, but node 'y' needs at most 75"):
        artifact.run([normal(1, 76)])


@pytest.mark.backends("cpu", "cuda")
def test_positions_past_their_table_are_refused_at_run_time(backend):
    model = build(
        """(float[past] cache, float[seq] x) => (float[] y) {
        a = Shape(cache) b = Shape(x) c = Add(a, b) first = Squeeze(a) last = Squeeze(c)
        r = Range(first, last, step) y = Gather(table, r) }""",
        **POSITIONS,
    )
    artifact = backend.compile(model, "--dim past=0:100 --dim seq=0:100")
    for past, seq in ((70, 7), (0, 77), (0, 0), (90, 0)):
        artifact.check([normal(past), normal(seq)])
    message = "the extent 70 on axis 0 and .* 8 on axis 0, but node 'y' would read 78 positions of an axis of 77"
    with pytest.raises(ToolError, match=message):
        artifact.run([normal(70), normal(8)])


def test_positions_that_never_fit_are_refused(tmp_path):
    text = (
        "(float[seq] x) => (float[] y) { s = Shape(x) n = Squeeze(s) r = Range(origin, n, step) y = Gather(table, r) }"
    )
    assert_refused(tmp_path, build(text, **POSITIONS), "index seq - 1 is out of range", flags="--dim seq=78:90")


def test_formulas_are_checked(tmp_path):
    model = build("(float[a] x, float[b] z) => (float[] y) { y = Concat<axis=0>(x, z) }")
    assert_refused(tmp_path, model, "defined by itself", flags="--dim a=b+1 --dim b=2*a")
    assert_refused(tmp_path, model, "'c'", "no such dimension", flags="--dim a=c")
    assert_refused(tmp_path, model, "past+seq", flags="--dim a=b+", status=2)


@pytest.mark.parametrize("element", ["float", "float16"])
def test_sums_of_no_terms_read_nothing(backend, element):
    model = build(
        f"""({element}[40,k] a, {element}[k,40] b, {element}[1,k] c, {element}[8,k] d)
            => ({element}[40,40] y, {element}[1,8] z) {{ y = MatMul(a, b) z = Gemm<transB=1>(c, d) }}"""
    )
    artifact = backend.compile(model, "--dim k=0:512")
    artifact.check(draw_inputs(model, k=0), [np.zeros((40, 40)), np.zeros((1, 8))])


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.usefixtures("model_cache")
def test_a_divisor_is_used_and_checked(backend, tmp_path):
    (path := tmp_path / "halves.mlir").write_text("""
        !whole = tensor<?xf32, #atlas.sizes<"n[8:64:8]">>
        !pairs = tensor<?x2xf32, #atlas.sizes<"floordiv(n[8:64:8], 2), 2">>
        !half = tensor<?xf32, #atlas.sizes<"floordiv(n[8:64:8], 2)">>
        func.func @main(%x: !whole {atlas.name = "x"}) -> !half {
          %pairs = atlas.reshape %x : (!whole) -> !pairs
          %y = atlas.reduce max %pairs [1] : (!pairs) -> !half
          return %y : !half
        }""")
    session = atlas.Session(path, backend.device)
    for x in (normal(8), normal(40), normal(64)):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x.reshape(-1, 2).max(1))
    with pytest.raises(atlas.Error, match="dimension 'n' is 12, but the model was compiled for multiples of 8"):
        session.run(None, {"x": normal(12)})
