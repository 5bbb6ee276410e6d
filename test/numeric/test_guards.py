"""What a model needs of its sizes is checked in each run. Each size gives ONNX Runtime's answer, or fails where that does."""

import itertools
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_errors

import atlas
import harness
from harness import ToolError, assert_close, build, call, draw_inputs, floats, ints, normal, reference

pytestmark = pytest.mark.backends("cpu", "cuda")

NUMBERS = {"zero": ints(0), "one": ints(1), "two": ints(2), "four": ints(4), "minus": ints(-1)}
ORT_ERRORS = (onnxruntime_errors.Fail, onnxruntime_errors.InvalidArgument, onnxruntime_errors.RuntimeException)


def imported(folder, model, *flags, phase="import"):
    """The model's IR. Nothing is guessed, so nothing is warned of."""
    onnx.save(model, source := folder / "model.onnx")
    result = call("atlas-compile", source, "--target", "sm_90", "--emit", "mlir", "--stop-after", phase, *flags)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def failure_of(artifact, *shapes):
    with pytest.raises(ToolError) as error:
        artifact.run([normal(*shape) for shape in shapes])
    return str(error.value)


def pyramid(levels, down, join):
    """Halves an image `levels` times, and on the way back joins each level to the one below it.

    Strided convolutions round up, and start with one more halving that nothing joins, as a detector's do.
    """
    halve = {
        "pool": "MaxPool<kernel_shape=[2,2], strides=[2,2]>({})",
        "conv": "Conv<strides=[2,2], pads=[1,1,1,1]>({}, k3)",
    }
    nodes = [f"d{i + 1} = {halve[down].format(f'd{i}')}" for i in range(levels)]
    nodes.append(f"u{levels} = Neg(d{levels})")
    for i in reversed(range(levels)):
        nodes.append(f'r{i} = Resize<mode="nearest">(u{i + 1}, "", twice)')
        if join == "Add":
            nodes.append(f"[skip{i}] u{i} = Add(r{i}, d{i})")
        else:
            nodes.append(f"[skip{i}] c{i} = Concat<axis=1>(r{i}, d{i}) u{i} = Conv(c{i}, k1)")
    stem = halve[down].format("image") if down == "conv" else "Relu(image)"
    text = f"(float[1,2,h,w] image) => (float[] y) {{ d0 = {stem} {' '.join(nodes)} y = Identity(u0) }}"
    return build(text, twice=floats(1, 1, 2, 2), k3=normal(2, 2, 3, 3, scale=0.3), k1=normal(2, 4, 1, 1))


def graph(text, opset=20, **constants):
    return lambda: build(text, opset, **NUMBERS, **{name: make() for name, make in constants.items()})


def weight(*shape):
    return lambda: normal(*shape)


def constant(*values, dtype=np.int64):
    return lambda: np.array(values, dtype)


# A model, and the sizes to try for each of its dimensions.
SMALL = range(1, 7)
MODELS = {
    "u_net": (lambda: pyramid(2, "pool", "Concat"), {"h": range(4, 14), "w": range(4, 14)}),
    "yolo": (lambda: pyramid(2, "conv", "Concat"), {"h": range(1, 18), "w": [7, 8, 12, 15]}),
    "fpn": (lambda: pyramid(2, "conv", "Add"), {"h": range(5, 18), "w": [7, 8, 10, 16]}),
    "transposed_skip": (
        graph(
            """(float[1,2,h,w] x) => (float[] y) { p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
               u = ConvTranspose<strides=[2,2]>(p, k) y = Concat<axis=1>(u, x) }""",
            k=weight(2, 2, 2, 2),
        ),
        {"h": range(2, 9), "w": range(2, 9)},
    ),
    "frames": (graph("(float[b,n] x) => (float[] y) { y = Reshape(x, s) }", s=constant(0, -1, 4)), {"b": [1, 2], "n": range(1, 17)}),
    "frames_across_rows": (graph("(float[b,n] x) => (float[] y) { y = Reshape(x, s) }", s=constant(-1, 4)), {"b": SMALL, "n": SMALL}),
    "frames_of_a_batch": (
        graph("""(float[f,4] x, float[b,3] c) => (float[] y) { s = Shape<end=1>(c) e = Concat<axis=0>(s, minus, four) y = Reshape(x, e) }"""),
        {"f": SMALL, "b": SMALL},
    ),
    "reshape_to_another": (graph("(float[a,b] x, float[c,d] z) => (float[] y) { s = Shape(z) y = Reshape(x, s) }"), dict.fromkeys("abcd", (1, 2, 4))),
    "reshape_to_numbers": (graph("(float[a,b] x) => (float[] y) { y = Reshape(x, s) }", s=constant(3, 2)), {"a": SMALL, "b": SMALL}),
    "space_to_depth": (graph("(float[1,2,h,w] x) => (float[] y) { y = SpaceToDepth<blocksize=3>(x) }"), {"h": range(2, 8), "w": range(2, 8)}),
    "padded_to_a_multiple": (
        graph(
            """(float[n] x) => (float[] y) { l = Shape(x) r = Mod(l, four) d = Sub(four, r) p = Mod(d, four)
               pads = Concat<axis=0>(zero, p) q = Pad(x, pads) y = Reshape(q, s) }""",
            s=constant(-1, 4),
        ),
        {"n": range(1, 12)},
    ),
    "split_evenly": (graph("(float[n,2] x) => (float[] a, float[] b, float[] c) { a, b, c = Split(x) }", 13), {"n": range(1, 10)}),
    "split_by_sizes": (graph("(float[n,2] x) => (float[] a, float[] b) { a, b = Split(x, s) }", s=constant(1, 3)), {"n": SMALL}),
    "squeeze": (graph("(float[n,m] x) => (float[] y) { y = Squeeze(x, zero) }"), {"n": [1, 2], "m": [1, 3]}),
    "window": (graph("(float[1,1,n] x) => (float[] y) { y = Conv<strides=[3]>(x, k) }", k=weight(2, 1, 700)), {"n": [10, 690, 700, 703, 1280]}),
    "channels": (graph("(float[1,c,5] x) => (float[] y) { y = Conv(x, k) }", k=weight(2, 3, 2)), {"c": SMALL}),
    "table": (
        graph("(float[2,n] x) => (float[] y) { s = Shape<start=1>(x) p = Slice(t, zero, s) y = Add(x, p) }", t=weight(5)),
        {"n": range(1, 9)},
    ),
    "add": (graph("(float[n,3] a, float[m,3] b) => (float[] y) { y = Add(a, b) }"), {"n": SMALL, "m": SMALL}),
    "add_on_both_axes": (graph("(float[a,b] x, float[c,d] z) => (float[] y) { t = Mul(x, z) y = Sub(t, x) }"), dict.fromkeys("abcd", (1, 2, 3))),
    "add_to_weights": (graph("(float[n,4] x) => (float[] y) { y = Add(x, k) }", k=weight(5, 4)), {"n": SMALL}),
    "where": (graph("(bool[a] c, float[b] x, float[d] z) => (float[] y) { y = Where(c, x, z) }"), dict.fromkeys("abd", (1, 2, 3))),
    "expand": (graph("(float[n,2] x, float[m,1] z) => (float[] y) { s = Shape(z) y = Expand(x, s) }"), {"n": [1, 2, 3], "m": [1, 2, 3]}),
    "matmul": (graph("(float[a,2,k] x, float[b,j,3] z) => (float[] y) { y = MatMul(x, z) }"), dict.fromkeys("abkj", (1, 2, 3))),
    "einsum": (
        graph('(float[a,3] x, float[b,3] z) => (float[] y) { y = Einsum<equation="ij,ij->i">(x, z) }'),
        {"a": [1, 2, 3], "b": [1, 2, 3]},
    ),
    "broadcast_then_concat": (
        graph("(float[a,2] x, float[b,2] z, float[c,2] v) => (float[] y) { t = Add(x, z) y = Concat<axis=1>(t, v) }"),
        dict.fromkeys("abc", (1, 2, 3)),
    ),
    "only_one_branch_needs_it": (
        graph(
            """(float[n,4] x) => (float[] y) { s = Shape<end=1>(x) c = Greater(s, four)
               y = If(c) <then_branch = a () => (float[] p) { p = Concat<axis=1>(x, k) }, else_branch = b () => (float[] q) { q = Neg(x) }> }""",
            k=weight(7, 4),
        ),
        {"n": range(1, 10)},
    ),
    "loop_body_needs_it": (
        graph(
            """(float[n] x, float[m] z) => (float[] y) { count = Size(z) trips = Sub(count, unit)
               y = Loop(trips, "", x) <body = b (int64 i, bool c, float[n] v) => (bool c, float[n] w) {
                 r = Reshape(v, s) t = Transpose(r) l = Shape(v) w = Reshape(t, l) }> }""",
            s=constant(2, -1),
            unit=lambda: np.int64(1),
        ),
        {"n": SMALL, "m": [1, 2, 3]},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_each_size_matches_onnxruntime_or_fails_where_it_does(backend, name):
    make, choices = MODELS[name]
    model = make()
    session = atlas.Session(backend.compile(model).path, backend.device)
    names = [declared.name for declared in session.get_inputs()]
    combinations = list(itertools.product(*choices.values()))
    matches = 0
    for pick in harness.random.permutation(len(combinations))[:100]:
        sizes = dict(zip(choices, combinations[pick], strict=True))
        inputs = draw_inputs(model, **sizes)
        try:
            expected = reference(model, inputs)
        except ORT_ERRORS:
            with pytest.raises(atlas.Error, match=r"input '\w+' has the .*, but node '\w+' "):
                session.run(None, dict(zip(names, inputs, strict=True)))
            continue
        for found, wanted in zip(session.run(None, dict(zip(names, inputs, strict=True))), expected, strict=True):
            assert_close(found, wanted, 1e-4, str(sizes))
        matches += 1
    assert matches > 0


@pytest.mark.backends("stand_in")
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("u_net", {"h": 8, "w": 12}),
        ("yolo", {"h": 15, "w": 7}),
        ("add_on_both_axes", {"a": 1, "b": 3, "c": 2, "d": 1}),
        ("matmul", {"a": 3, "b": 1, "k": 2, "j": 2}),
    ],
)
def test_gpu_kernels_stay_within_guarded_extents(backend, name, sizes):
    model = MODELS[name][0]()
    backend.compile(model, "--precision fp32 --size-class none").check(draw_inputs(model, **sizes))


def test_a_pool_may_overhang_a_small_input(backend):
    """ONNX Runtime gives one window there. A session compiles for such a size."""
    model = build("(float[1,1,h,6] x) => (float[] y) { y = AveragePool<kernel_shape=[7,7], strides=[2,2]>(x) }")
    session = atlas.Session(model, backend.device, cache=False)
    for h in (9, 6):
        x = normal(1, 1, h, 6)
        assert_close(session.run(None, {"x": x})[0], reference(model, [x])[0], 1e-4)


def test_an_empty_part_of_a_concatenation_has_any_shape(backend):
    model = build("(float[2,3] a, float[n,m] b) => (float[] y) { y = Concat<axis=0>(a, b) }")
    backend.compile(model, "--shape b=0x5").check([normal(2, 3), normal(0, 5)])


# Messages


@pytest.mark.backends("cpu")
def test_a_failure_names_the_input_the_node_and_the_nearest_sizes(backend):
    artifact = backend.compile(pyramid(5, "pool", "Concat"))
    message = failure_of(artifact, (1, 2, 500, 64))
    assert re.search(r"input 'image' has the height 500, but node 'skip\d' needs a multiple of 32\n", message)
    assert message.endswith("note: pad or resize it to 480 or 512\n")
    assert "has the width 20" in (message := failure_of(artifact, (1, 2, 64, 20)))
    assert message.endswith("note: pad or resize it to 32\n")


@pytest.mark.backends("cpu")
def test_the_nearest_sizes_pass_every_guard(backend):
    """Strides that round up take a few sizes below each multiple too."""
    message = failure_of(backend.compile(pyramid(2, "conv", "Concat")), (1, 2, 19, 8))
    assert "has the height 19, but node 'skip" in message
    assert "pad or resize it to 16 or 23" in message


@pytest.mark.backends("cpu")
def test_only_what_onnx_would_run_advises_another_compile(backend):
    artifact = backend.compile(pyramid(1, "conv", "Add"))
    assert "note: compile the model with --dim h=1 for this size" in failure_of(artifact, (1, 2, 1, 4))


@pytest.mark.backends("cpu")
def test_a_guard_waits_for_its_sizes_from_data(backend):
    text = """(bool[6] m, float[6] x, float[n] z) => (float[] y) {
      p = Compress(x, m) a = Unsqueeze(p, zero) b = Unsqueeze(z, zero) y = Concat<axis=0>(a, b) }"""
    artifact = backend.compile(model := build(text, **NUMBERS))
    artifact.check(draw_inputs(model, [[1, 0, 1, 0, 0, 1]], n=3))
    message = "has the extent 3 on axis 0 and dimension 'data.p.count' is 2, but node 'y' needs the extents 2 and 3"
    with pytest.raises(ToolError, match=message):
        artifact.run(draw_inputs(model, [[1, 0, 1, 0, 0, 0]], n=3))


# What guards cost


def test_a_guard_that_every_run_meets_narrows_its_dimension(tmp_path):
    text = imported(tmp_path, pyramid(3, "pool", "Concat"))
    assert "h[8:" in text
    assert text.count("atlas.slice") == 1, "only the image is spelled anew"


def test_a_guard_adds_no_segment_and_no_wait(tmp_path):
    text = imported(tmp_path, pyramid(2, "conv", "Concat"), phase="simplify")
    assert "atlas.guards" in text
    assert "atlas.segment" not in text


def test_a_branch_narrows_nothing(tmp_path):
    text = imported(tmp_path, MODELS["only_one_branch_needs_it"][0]())
    assert "atlas.guards" not in text[: text.index("atlas.if")]
    assert re.search(r"atlas.yield.*atlas.guards", text)


ATTENTION = """(float[?,?,16] x, float[?,?] mask) => (float[] y) {
  q = MatMul(x, w) k = Transpose<perm=[0,2,1]>(x) s = MatMul(q, k) m = Unsqueeze(mask, one) t = Add(s, m)
  p = Softmax(t) y = MatMul(p, x) }"""


def test_attention_is_recognised_whatever_its_inputs_call_their_dimensions(backend, tmp_path):
    model = build(ATTENTION, w=normal(16, 16, scale=0.2), **NUMBERS)
    assert "atlas.attention" in imported(tmp_path, model, phase="simplify")
    artifact = backend.compile(model)
    artifact.check([normal(2, 5, 16), normal(2, 5)])
    message = failure_of(artifact, (2, 5, 16), (2, 4))
    assert "input 'mask' has the extent 4 on axis 1, but node 't' needs it to equal x_1, which is 5" in message
    assert "compile" not in message
    assert "--dim mask_0=1 --dim x_0=2 for this size" in failure_of(artifact, (2, 5, 16), (1, 5))


def test_attention_is_recognised_in_a_branch(backend, tmp_path):
    """As in a merged decoder. No dimension is narrowed there, so the keys, the values and the mask differ as expressions."""
    text = """(bool c, float[?,?,16] x, float[?,?,16] keys, float[?,?,16] values, float[?,?] mask) => (float[] y) {
      y = If(c) <else_branch = b () => (float[] n) { n = Neg(x) }, then_branch = a () => (float[] o) {
        k = Concat<axis=1>(keys, x) v = Concat<axis=1>(values, x) t = Transpose<perm=[0,2,1]>(k) s = MatMul(x, t)
        r = Mul(s, scale) m = Unsqueeze(mask, one) u = Add(m, r) p = Softmax(u) o = MatMul(p, v) }> }"""
    model = build(text, scale=np.float32(0.25), **NUMBERS)
    assert "atlas.attention" in imported(tmp_path, model, phase="simplify")
    artifact = backend.compile(model)
    artifact.check([np.array(True), normal(2, 3, 16), normal(2, 4, 16), normal(2, 4, 16), normal(2, 7)])
    artifact.check([np.array(False), normal(2, 3, 16), normal(1, 1, 16), normal(3, 2, 16), normal(1, 1)])


def test_many_guards_take_few_imports(tmp_path):
    """Each of these inputs has a name of its own for the one length."""
    count = 300
    inputs = ", ".join(f"float[1,n{i}] x{i}" for i in range(count))
    model = build(f"({inputs}) => (float[] y) {{ y = Concat<axis=0>({', '.join(f'x{i}' for i in range(count))}) }}")
    assert set(re.findall(r"\bn\d+(?=\[)", imported(tmp_path, model))) == {"n0"}


@pytest.mark.backends("cpu")
def test_guards_that_no_size_meets_fail_each_run(backend):
    """No one proof rules out every size here, though one does for each remainder."""
    text = """(float[1,2,h,w] x) => (float[] y) {
      p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) r = Resize(p, "", scales) y = Concat<axis=1>(r, x) }"""
    artifact = backend.compile(build(text, scales=floats(1, 1, 5, 5)))
    assert "but node 'y' needs" in failure_of(artifact, (1, 2, 8, 8))


def test_counts_of_one_broadcast(backend):
    text = """(float[5] a, float[5] b) => (float[?] y) {
      s = Greater(a, t) u = Greater(b, t) p = Compress(a, s) q = Compress(b, u) y = Add(p, q) }"""
    artifact = backend.compile(build(text, t=np.float32(0)))

    def positive(count):
        return np.float32([i + 1 if i < count else -1 for i in range(5)])

    for a, b in ((3, 1), (1, 4), (2, 2), (0, 1), (1, 0), (0, 0)):
        artifact.check([positive(a), positive(b)])
    for a, b in ((3, 2), (0, 2)):
        with pytest.raises(ToolError, match="node 'y' cannot broadcast"):
            artifact.run([positive(a), positive(b)])


# Arithmetic on open dimensions


ARITHMETIC = {
    "floats": "f = Cast<to=1>(n) g = Div(f, seven) c = Ceil(g) k = Cast<to=7>(c) y = Slice(x, zero, k)",
    "int32": "i = Cast<to=6>(n) j = Mul(i, i) l = Cast<to=7>(j) k = Div(l, n) y = Reshape(x, k)",
    "largest_end": "y = Slice(x, one, largest)",
    "int32_end": "y = Slice(x, one, largest32)",
    "vast_end": "t = Slice(x, zero, billion) y = Add(t, x)",
    "reversed": "y = Slice(x, minus, least, zero, minus)",
    "square_to_the_end": "e = Concat<axis=0>(n, n) t = Expand(x, e) r = Reshape(t, minus) y = Slice(r, n, largest)",
    "range": "a = Squeeze(n) b = Add(a, a) r = Range(a, b, step) y = Cast<to=1>(r)",
    "greatest_of_shapes": """t = Concat<axis=0>(n, four) f = Cast<to=1>(t) m = ReduceMax(f) k = Cast<to=7>(m)
        d = Sub(k, n) p = Concat<axis=0>(zero, d) y = Pad(x, p)""",
    "rounded_scale": 'y = Resize<mode="nearest">(x, "", third)',
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_on_an_open_dimension_takes_no_wait(backend, tmp_path, name):
    model = build(
        f"(float[n] x) => (float[] y) {{ n = Shape(x) {ARITHMETIC[name]} }}",
        **NUMBERS,
        seven=np.float32(7),
        third=floats(4 / 3),
        step=np.int64(1),
        largest=ints(2**63 - 1),
        least=ints(-(2**63)),
        largest32=ints(2**31 - 1),
        billion=ints(10**9),
    )
    text = imported(tmp_path, model)
    assert "read_size" not in text
    assert not re.search(r"\d{9}", re.sub(r"atlas.guards = .*|atlas.constant.*", "", text))
    artifact = backend.compile(model)
    for n in (3, 21, 700):
        artifact.check([normal(n)])


@pytest.mark.backends("cpu")
def test_a_length_that_floats_would_round_is_guarded(backend):
    text = "(bool[n] x) => (int64[1] y) { n = Shape(x) f = Cast<to=1>(n) y = Cast<to=7>(f) }"
    artifact = backend.compile(build(text))
    artifact.check([np.zeros(2**24, bool)])
    with pytest.raises(ToolError, match=r"up to 16777216, not 16777217\n.*\n.*--dim n=16777217 for this size"):
        artifact.run([np.zeros(2**24 + 1, bool)])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_by_inputs(backend, mode):
    to_size = f's = Concat<axis=0>(lead, size) y = Resize<mode="{mode}">(x, "", "", s)'
    artifact = backend.compile(
        build(f"(float[1,2,h,4] x, int64[2] size) => (float[] y) {{ {to_size} }}", lead=ints(1, 2))
    )
    for size in ((9, 6), (2, 1), (600, 4)):
        artifact.check([normal(1, 2, 5, 4), ints(*size)])

    by_scale = f'y = Resize<mode="{mode}">(x, "", scales)'
    artifact = backend.compile(build(f"(float[1,2,h,4] x, float[4] scales) => (float[] y) {{ {by_scale} }}"))
    for scales in ((2, 2), (0.59, 1), (1.7, 0.5)):
        artifact.check([normal(1, 2, 10, 4), floats(1, 1, *scales)])
    with pytest.raises(ToolError, match="positive"):
        artifact.run([normal(1, 2, 10, 4), floats(1, 1, -1, 1)])


def test_resize_by_scales_from_an_open_size(backend):
    text = """(float[1,2,h,w] x) => (float[] y) { s = Shape(x) f = Cast<to=1>(s) r = Div(want, f)
      y = Resize<mode="linear", coordinate_transformation_mode="asymmetric">(x, "", r) }"""
    artifact = backend.compile(build(text, want=floats(1, 2, 16, 16)))
    for h, w in ((8, 4), (16, 7), (41, 47)):
        artifact.check([normal(1, 2, h, w)])


def test_crop_by_inputs(backend):
    text = """(float[1,1,8,8] x, float[8] box, int64[2] size) => (float[] y) { s = Concat<axis=0>(one, one, size)
      y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, box, "", s) }"""
    artifact = backend.compile(build(text, **NUMBERS))
    for size in ((4, 4), (1, 11)):
        artifact.check([normal(1, 1, 8, 8), floats(0, 0, 0.1, 0.2, 1, 1, 0.7, 0.9), ints(*size)])


@pytest.mark.backends("cpu")
def test_a_pool_keeps_its_only_window_where_its_input_may_be_empty(backend):
    text = """(float[1,1,n] x) => (float[?,?,?] most, float[?,?,?] mean) { rest = Slice(x, one, end, two)
        most = MaxPool<kernel_shape=[2], strides=[2]>(rest) mean = AveragePool<kernel_shape=[3], strides=[3]>(rest) }"""
    artifact = backend.compile(build(text, one=ints(1), two=ints(2), end=ints(2**63 - 1)))
    for n in (2, 3, 4, 9):
        artifact.check([normal(1, 1, n)])


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("mode", ["floor", "ceil"])
def test_nearest_pixels_are_those_of_a_scale_in_floats(backend, mode, precision):
    text = f"""(float[n] x, float[m] like) => (float[?] y) {{
        size = Shape(like)
        y = Resize<nearest_mode="{mode}", coordinate_transformation_mode="asymmetric">(x, "", "", size) }}"""
    session = atlas.Session(backend.compile(model := build(text), f"--precision {precision}").path, backend.device)
    oracle = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    for n, m in itertools.product(range(1, 48), repeat=2):
        feed = {"x": np.arange(n, dtype=np.float32), "like": np.zeros(m, np.float32)}
        np.testing.assert_array_equal(session.run(None, feed), oracle.run(None, feed), err_msg=f"{n} to {m}")


@pytest.mark.backends("cpu")
def test_a_tie_between_nearest_pixels_is_exact(backend):
    """Output 9 of 19 lies halfway between inputs 6 and 7 of 14."""
    artifact = backend.compile(build('(float[n] x) => (float[19] y) { y = Resize(x, "", "", size) }', size=ints(19)))
    assert artifact.run([np.arange(14, dtype=np.float32)])[0][9] == 6


@pytest.mark.backends("cpu")
def test_a_mask_of_one_from_a_branch_broadcasts_over_attentions_scores(backend):
    text = """(float[q,2] x, float[k,2] v, float[k] mask, bool masks) => (float[?,?] y) {
        keys = Transpose(v) scores = MatMul(x, keys)
        bias = If(masks) <then_branch = a () => (float[?] p) { p = Neg(mask) },
                          else_branch = b () => (float[?] r) { r = Constant<value=float[1] {0}>() }>
        biased = Add(scores, bias) weights = Softmax(biased) y = MatMul(weights, v) }"""
    artifact = backend.compile(build(text))
    for masks in (True, False):
        artifact.check([normal(2, 2), normal(3, 2), normal(3), np.array(masks)])
