"""Sizes that a model computes: in floats that round, from Resize's scales, and with Reshape's zeros."""

import itertools

import numpy as np
import onnxruntime
import pytest

from harness import ToolError, build, call, draw_inputs, floats, ints, normal, random

pytestmark = [pytest.mark.backends("cpu", "stand_in", "cuda"), pytest.mark.sampled(8)]

f32 = np.float32
SAME_TIES = pytest.mark.skipif(
    tuple(map(int, onnxruntime.__version__.split(".")[:2])) > (1, 26),
    reason="this ONNX Runtime picks the other of two pixels that are equally near",
)


def reads_a_size(artifact):
    """Whether a run has to wait for a size that the compiler could not express."""
    source = artifact.path.with_suffix(".onnx")
    return "read_size" in call("atlas-compile", source, "--emit=mlir", "--stop-after=import", *artifact.flags).stdout


def counting_model(*formulas):
    """An output of as many ones as each formula gives for `f`, the input's length. A formula is a list of steps."""
    nodes, constants = ["s = Shape(x) f = Cast<to=1>(s)"], {"zero": ints(0), "ones": np.ones(4000, f32)}
    for i, steps in enumerate(formulas):
        value = "f"
        for j, (operator, *operand) in enumerate(steps):
            constants |= {f"c{i}_{j}": f32(number) for number in operand}
            nodes.append(f"v{i}_{j} = {operator}({value}{f', c{i}_{j}' * len(operand)})")
            value = f"v{i}_{j}"
        nodes.append(f"n{i} = Cast<to=7>({value}) y{i} = Slice(ones, zero, n{i})")
    outputs = ", ".join(f"float[] y{i}" for i in range(len(formulas)))
    return build(f"(float[n] x) => ({outputs}) {{ {' '.join(nodes)} }}", **constants)


@pytest.mark.parametrize(
    ("steps", "length"),
    [
        ([("Div", 100), ("Mul", 60)], 105),
        ([("Div", 41), ("Mul", 41)], 1),
        ([("Div", 7), ("Mul", 49), ("Ceil",)], 9),
        ([("Mul", 0.59)], 100),
        ([("Div", 3), ("Add", 2**23), ("Sub", 2**23)], 5),
    ],
)
def test_sizes_round_as_the_models_floats_do(backend, steps, length):
    for dimension in (f"n={length}", "n=1:200"):
        backend.compile(counting_model(steps), f"--dim {dimension}").check([normal(length)])


def test_sizes_that_rounding_cannot_change_stay_expressions(backend):
    model = counting_model(
        [("Mul", 0.75)],
        [("Div", 7), ("Ceil",), ("Mul", 7)],
        [("Sub", 3), ("Div", 5), ("Add", 1), ("Floor",)],
        [("Div", 3), ("Mul", 2), ("Add", 0.5), ("Max", 4)],
    )
    artifact = backend.compile(model, "--dim n=1:3000")
    assert not reads_a_size(artifact)
    for length in (1, 14, 18, 2997):
        artifact.check([normal(length)])


@pytest.mark.backends("cpu")
def test_random_formulas(backend):
    def step():
        operator = random.choice(["Div", "Div", "Mul", "Mul", "Add", "Sub", "Max", "Floor", "Ceil"])
        return (operator,) if operator in ("Floor", "Ceil") else (operator, random.choice([0.5, 1.5, 2, 3, 5, 7, 15]))

    model = counting_model(*([("Div", random.choice([3, 7, 10, 15])), step(), step(), step()] for _ in range(40)))
    artifact = backend.compile(model, "--dim n=1:120")
    artifact.backend.in_process = True
    for length in range(1, 121):
        artifact.check([normal(length)])


@pytest.mark.parametrize("bounds", [(0.1, 0.4, 0.1), (0.3, 1.3, 0.25), (0.7, 1.7, 0.5), (1.7, 0.7, -0.5)])
def test_the_length_of_a_float_range(backend, bounds):
    """As ONNX's reference has it. ONNX Runtime 1.30 agrees, and 1.26 does not."""
    start, limit, delta = map(f32, bounds)
    text = "() => (float[] y) { y = Range(start, limit, delta) }"
    backend.check(text, oracle="onnx", start=start, limit=limit, delta=delta)
    text = "(float[1,1] x) => (float[] y) { e = ReduceMax<keepdims=0>(x) y = Range(start, e, delta) }"
    backend.check(text, oracle="onnx", given=[[[limit]]], start=start, delta=delta)


# Resize.


@pytest.mark.parametrize("scale", [0.59, 0.7, 1.3, 1 / 3, 2**0.5])
@pytest.mark.parametrize("mode", ["linear", pytest.param("nearest", marks=SAME_TIES)])
def test_resize_by_a_rounded_scale(backend, mode, scale):
    text = f'(float[1,1,2,w] x) => (float[] y) {{ y = Resize<mode="{mode}">(x, "", s) }}'
    model = build(text, s=floats(1, 1, 1, scale))
    backend.compile(model, "--dim w=100").check(draw_inputs(model, w=100), tolerance=1e-4)
    artifact = backend.compile(model, "--dim w=3:400")
    assert reads_a_size(artifact) == (scale in (0.59, 1.3))
    for width in (10, 90, 100, 300, 399):
        artifact.check(draw_inputs(model, w=width), tolerance=1e-3)


@SAME_TIES
@pytest.mark.parametrize("transformation", ["asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"])
def test_nearest_neighbours_by_a_rounded_scale(backend, transformation):
    cases = list(itertools.product(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"], [0.3, 0.6, 1.1, 1.8]))
    nodes = [
        f'y{i} = Resize<nearest_mode="{rounding}", coordinate_transformation_mode="{transformation}">(x, "", s{i})'
        for i, (rounding, _) in enumerate(cases)
    ]
    text = f"(float[2,97] x) => ({', '.join(f'float[] y{i}' for i in range(len(cases)))}) {{ {' '.join(nodes)} }}"
    backend.check(text, tolerance=0, **{f"s{i}": floats(1, scale) for i, (_, scale) in enumerate(cases)})


def test_upsample_by_a_rounded_scale(backend):
    backend.check("(float[1,1,2,90] x) => (float[] y) { y = Upsample(x, s) }", opset=9, s=floats(1, 1, 1, 1.3))


# Reshape.


@pytest.mark.parametrize(
    ("source", "entries", "attributes"),
    [
        ("3,n", "n, rest", ""),
        ("3,n", "rest, n", ""),
        ("2,3,n", "n, rest, three", ""),
        ("2,n,n", "n, n, two", ""),
        ("3,n", "n, three", "<allowzero=1>"),
    ],
)
def test_a_size_of_zero_copies_the_inputs_extent(backend, source, entries, attributes):
    text = f"""(float[{source}] x) => (float[] y) {{
      n = Shape<start=-1>(x) e = Concat<axis=0>({entries}) y = Reshape{attributes}(x, e) }}"""
    model = build(text, rest=ints(-1), two=ints(2), three=ints(3))
    artifact = backend.compile(model, "--dim n=0:5")
    for n in (4, 1) if entries == "rest, n" else (4, 1, 0):
        artifact.check(draw_inputs(model, n=n))


@pytest.mark.parametrize("last", [4, -1])
def test_a_zero_from_data_copies_the_inputs_extent(backend, last):
    text = """(float[3,4] x, int64[1,1] given) => (float[] y) {
      n = Reshape(given, one) e = Concat<axis=0>(n, last) y = Reshape(x, e) }"""
    model = build(text, one=ints(1), last=ints(last))
    artifact = backend.compile(model)
    for size in (0, 3, 6)[: 2 if last == 4 else 3]:
        artifact.check(draw_inputs(model, [normal(3, 4), [[size]]]))


def test_a_copied_extent_that_a_later_node_cannot_take_fails_the_run(backend):
    text = """(float[3,n] x) => (float[] y) {
      n = Shape<start=1>(x) e = Concat<axis=0>(n, rest) r = Reshape(x, e) y = MatMul(r, w) }"""
    model = build(text, rest=ints(-1), w=normal(3, 2))
    artifact = backend.compile(model, "--precision fp32 --dim n=0:5")
    artifact.check(draw_inputs(model, n=2))
    with pytest.raises(ToolError, match="node 'y' needs at least 1"):
        artifact.run(draw_inputs(model, n=0))


# Integers.


def test_negative_sizes(backend):
    """Div rounds toward zero, Mod takes the divisor's sign or the dividend's, and a narrow cast wraps."""
    text = """(float[n] x) => (int64[] sizes, float[] forward, float[] backward) {
      n = Shape(x) d = Sub(n, five) q = Div(d, three) m = Mod(d, three) r = Mod<fmod=1>(d, three) o = Mod(n, minus)
      big = Mul(n, fifty) small = Cast<to=3>(big) w = Cast<to=7>(small) sizes = Concat<axis=0>(q, m, r, o, w)
      forward = Slice(x, r, w) backward = Slice(x, d, o, zero, minus) }"""
    model = build(text, five=ints(5), three=ints(3), minus=ints(-3), fifty=ints(50), zero=ints(0))
    artifact = backend.compile(model, "--dim n=1:12")
    for n in (1, 2, 3, 4, 6, 7, 12):
        artifact.check(draw_inputs(model, n=n))


def test_the_largest_of_several_shapes(backend):
    """As torchvision's detectors pad their images, by way of floats."""
    text = """(float[3,a] x, float[3,b] z) => (float[] y) {
      s = Shape(x) t = Shape(z) both = Concat<axis=0>(s, t) rows = Reshape(both, square) f = Cast<to=1>(rows)
      m = ReduceMax<keepdims=0>(f, zero) most = Cast<to=7>(m) after = Sub(most, s) pads = Concat<axis=0>(before, after)
      p = Pad(x, pads) y = MatMul(w, p) }"""
    model = build(text, square=ints(2, 2), zero=ints(0), before=ints(0, 0), w=normal(2, 3))
    artifact = backend.compile(model, "--precision fp32 --dim a=1:9 --dim b=1:9")
    assert not reads_a_size(artifact)
    for a, b in ((2, 7), (7, 2)):
        artifact.check(draw_inputs(model, a=a, b=b))


@pytest.mark.parametrize("padding", ["p = Mod(d, four)", "p = Identity(d)"], ids=["if_needed", "always"])
def test_padding_to_a_multiple(backend, padding):
    """The padded axis is split into windows, joined again, and cropped."""
    text = f"""(float[b,n] x) => (float[] frames, float[] y) {{
      batch = Shape<end=1>(x) n = Shape<start=1>(x) r = Mod(n, four) d = Sub(four, r) {padding}
      pads = Concat<axis=0>(zeros, p) padded = Pad(x, pads) frames = Reshape(padded, rows) mixed = MatMul(frames, w)
      shape = Shape(padded) joined = Reshape(mixed, shape) cropped = Slice(joined, zero, n, one) y = Add(cropped, x) }}"""
    numbers = {"four": ints(4), "zeros": ints(0, 0, 0), "zero": ints(0), "one": ints(1), "rows": ints(-1, 4)}
    model = build(text, w=normal(4, 4), **numbers)
    artifact = backend.compile(model, "--precision fp32 --dim b=1:3 --dim n=1:20")
    for n in (1, 4, 10, 19):
        artifact.check(draw_inputs(model, b=2, n=n))


@pytest.mark.parametrize(
    "attributes", ['mode="linear"', 'mode="nearest"', 'mode="cubic"', 'mode="cubic", exclude_outside=1']
)
@pytest.mark.parametrize("height", [1, 5])
def test_a_crop_by_an_inputs_box(backend, attributes, height):
    text = f"""(float[8] box, float[1,2,8,9] x) => (float[] y) {{
      y = Resize<{attributes}, coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0>(
        x, box, "", size) }}"""
    model = build(text, size=ints(1, 2, height, 4))
    artifact = backend.compile(model)
    for box in ([0, 0, 0.11, 0.2, 1, 1, 0.7, 0.9], [0, 0, 0.93, -0.3, 1, 1, 0.02, 1.2]):
        artifact.check(draw_inputs(model, [box]))
