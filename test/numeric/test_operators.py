"""Operators, on the attributes and sizes that ONNX's own tests leave out, and in 16-bit floats.

These test the importer's decompositions, so the CPU and one GPU back end are enough.
"""

import numpy as np
import pytest

from harness import BFLOAT16, build, draw_inputs, floats, ints, normal, random

pytestmark = pytest.mark.sampled(12)

pytestmark = pytest.mark.backends("cpu", "cuda")

f32 = np.float32
SPECIAL = floats(-np.inf, -1e30, -100, -1, -1e-20, 0, 1e-20, 0.5, 1, 100, 1e30, np.inf, np.nan)


def tensor(*shape, element="float"):
    return f"{element}[{','.join(map(str, shape))}]"


def check_node(backend, node, *shapes, element="float", result=None, **options):
    """Checks `y = node`, whose inputs are named a, b, c..."""
    inputs = ", ".join(f"{tensor(*shape, element=element)} {name}" for shape, name in zip(shapes, "abcdef"))
    return backend.check(f"({inputs}) => ({result or element}[] y) {{ y = {node} }}", **options)


# Elementwise operators.

ACTIVATIONS = [
    "Relu", "Sigmoid", "Tanh", "Gelu", 'Gelu<approximate="tanh">', "LeakyRelu<alpha=0.3>", "Elu<alpha=0.7>", "Selu",
    "Celu<alpha=2.0>", "HardSigmoid", "HardSwish", "Softplus", "Softsign", "Mish", "ThresholdedRelu<alpha=0.4>",
    "Shrink<bias=0.2>", "Erf", "Sign",
]  # fmt: skip


@pytest.mark.parametrize("element", ["float", "float16"])
def test_activations(backend, element):
    names = [name for name in ACTIVATIONS if element == "float" or not name.startswith("Celu")]
    outputs = ", ".join(f"{element}[301] y{i}" for i in range(len(names)))
    nodes = " ".join(f"y{i} = {name}(x)" for i, name in enumerate(names))
    backend.check(f"({element}[301] x) => ({outputs}) {{ {nodes} }}", given=[np.linspace(-12, 12, 301)])


@pytest.mark.parametrize(
    ("node", "formula"),
    [
        ("Relu(a)", lambda x: np.maximum(x, 0)),
        ("Softplus(a)", lambda x: np.logaddexp(x, 0)),
        ("Sigmoid(a)", lambda x: 1 / (1 + np.exp(-x))),
        ("Tanh(a)", np.tanh),
        ("Elu(a)", lambda x: np.where(x > 0, x, np.expm1(x))),
        ("Sign(a)", np.sign),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_special_values(backend, node, formula):
    with np.errstate(all="ignore"):
        expected = formula(SPECIAL.astype(np.float64))
    (actual,) = check_node(backend, node, SPECIAL.shape, given=[SPECIAL], expect=[expected]).run([SPECIAL])
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-30)


def test_integer_power_is_exact(backend):
    base, exponent = ints(3, -3, 7, 2, 0, 0, -1, 1, 5, -1), ints(39, 39, 22, 62, 0, 64, 101, -5, -1, -3)
    expected = ints(3**39, -(3**39), 7**22, 2**62, 1, 0, -1, 1, 0, -1)
    check_node(backend, "Pow(a, b)", [10], [10], element="int64", given=[base, exponent], expect=[expected])


@pytest.mark.parametrize("exponent", [0, 1, 2, 5, 8, 9, -1, -2, 0.5])
def test_constant_exponent(backend, exponent):
    check_node(backend, "Pow(a, e)", [7], given=[np.linspace(0.1, 3, 7)], e=np.full((2, 1), exponent, f32))


def test_large_odd_exponent_keeps_the_sign(backend):
    x = floats(-1, -2, -0.5, 1, 3)
    check_node(backend, "Pow(a, e)", [5], given=[x], e=np.int64(2**24 + 1))
    text = "(float[5] x, int64[5] e) => (float[5] y) { y = Pow(x, e) }"
    backend.check(text, given=[x, [-(2**40) - 1, 3, -2, 2**40 + 1, 0]], expect=[floats(-1, -8, 4, 1, 1)])


def test_clip_bounds_by_opset(backend):
    check_node(backend, "Clip<min=-0.5>(a)", [50], opset=10)
    check_node(backend, 'Clip(a, "", high)', [50], high=f32(0.25))


# Indexing.


def test_random_slices(backend):
    nodes, outputs, constants, expected = [], [], {"axes": ints(1, 0)}, []
    x = normal(7, 9)
    for i in range(24):
        starts, ends, steps = random.randint(-7, 12, 2), random.randint(-12, 12, 2), random.choice([-3, -1, 1, 2, 5], 2)
        constants |= {f"s{i}": starts, f"e{i}": ends, f"t{i}": steps}
        nodes.append(f"y{i} = Slice(x, s{i}, e{i}, axes, t{i})")
        outputs.append(f"float[] y{i}")
        expected.append(x[starts[1] : ends[1] : steps[1], starts[0] : ends[0] : steps[0]])
    backend.check(
        f"(float[7,9] x) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}", given=[x], expect=expected, **constants
    )


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("pads", [(2, 0, 1, 3), (0, 9, 8, 11)])
def test_pad(backend, mode, pads):
    x = normal(3, 4)
    expected = np.pad(x, list(zip(pads[:2], pads[2:])), mode)
    check_node(backend, f'Pad<mode="{mode}">(a, p)', x.shape, given=[x], expect=[expected], p=ints(*pads))


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_negative_padding_crops(backend, mode):
    check_node(backend, f'Pad<mode="{mode}">(a, p)', [5, 6], p=ints(-1, 2, 1, -3))


def test_gather_one_constant_index(backend):
    check_node(backend, "Gather<axis=1>(a, i)", [3, 5, 2], i=np.int64(-2))
    check_node(backend, "Gather<axis=-1>(a, i)", [3, 5], i=np.full((1, 1), 3, np.int32))


def test_gather_elements_with_fewer_indices(backend):
    text = "(float[4,5,6] x, int32[3,7,2] i) => (float[3,7,2] y) { y = GatherElements<axis=1>(x, i) }"
    backend.check(text, given=[normal(4, 5, 6), random.randint(-5, 5, (3, 7, 2))])


def test_gather_nd_with_batches(backend):
    text = "(float[2,4,5,3] x, int64[2,6,2] i) => (float[2,6,3] y) { y = GatherND<batch_dims=1>(x, i) }"
    backend.check(text, given=[normal(2, 4, 5, 3), random.randint(-4, 4, (2, 6, 2))])


@pytest.mark.parametrize("opset", [9, 11])
def test_one_hot_counts_negative_indices_from_the_end(backend, opset):
    text = "(int64[4] i) => (float[4,4] y) { y = OneHot(i, depth, values) }"
    backend.check(text, opset=opset, given=[[-1, 2, 7, -5]], depth=np.int64(4), values=floats(0, 1))


# Reductions and normalisations.


@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare"])
@pytest.mark.parametrize("axes", [(0, 2), (1,)])
def test_reductions(backend, kind, axes):
    check_node(backend, f"Reduce{kind}<keepdims=0>(a, axes)", [3, 37, 5], axes=ints(*axes))


def test_the_mean_of_no_integers_is_no_division_by_zero(backend):
    model = build("(int32[2,n] x) => (int32[] y) { y = ReduceMean(x, axes) }", axes=ints(1))
    backend.compile(model, "--dim n=0:4").check([np.zeros((2, 0), np.int32)], expect=[np.zeros((2, 1), np.int32)])


def test_fp16_sums_do_not_overflow_on_the_way(backend):
    x = np.full((2, 5000), 300, np.float16)
    check_node(backend, "ReduceMean(a, axes)", x.shape, element="float16", given=[x], axes=ints(1))
    check_node(backend, "ReduceL2(a, axes)", x.shape, element="float16", given=[x], axes=ints(1))


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("element", ["float16", "int32"])
def test_argmax_ties(backend, last, element):
    node = f"ArgMax<axis=1, select_last_index={last}>(a)"
    check_node(backend, node, [6, 300, 2], element=element, result="int64", given=[random.randint(9, size=(6, 300, 2))])


@pytest.mark.parametrize("length", [1, 32, 33, 1500])
@pytest.mark.parametrize("attributes", ["", "<exclusive=1, reverse=1>"])
def test_cumsum(backend, length, attributes):
    check_node(backend, f"CumSum{attributes}(a, axis)", [2, length], element="int64", axis=np.int64(1))


@pytest.mark.parametrize("element", ["float", "float16"])
@pytest.mark.parametrize(
    "node",
    [
        "InstanceNormalization(a, g, h)",
        "GroupNormalization<num_groups=2>(a, g, h)",
        "BatchNormalization(a, g, h, h, g)",
        "LayerNormalization(a, g, h)",
        "LRN<size=3, alpha=0.5>(a)",
        "LogSoftmax<axis=1>(a)",
        "Softmax<axis=2>(a)",
        "LpNormalization<axis=1>(a)",
    ],
)
def test_normalizations(backend, element, node):
    dtype = np.float16 if element == "float16" else f32
    weights = {"g": random.uniform(0.5, 2, 6).astype(dtype), "h": normal(6, dtype=dtype)}
    check_node(backend, node, [2, 6, 5, 6], element=element, opset=21, **weights)


def test_bfloat16_block(backend):
    text = "(bfloat16[9,40] x) => (bfloat16[9,24] y) { n = LayerNormalization(x, g) t = MatMul(n, w) u = Gelu(t) y = Softmax(u) }"
    backend.check(text, g=normal(40, dtype=BFLOAT16), w=normal(40, 24, scale=0.1, dtype=BFLOAT16))


# Products.


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [([5], [5]), ([5], [2, 5, 3]), ([2, 4, 5], [5]), ([4, 5], [3, 5, 2]), ([2, 1, 4, 5], [3, 5, 6]), ([4, 0], [0, 3])],
)
def test_matmul_broadcasts(backend, lhs, rhs):
    check_node(backend, "MatMul(a, b)", lhs, rhs, oracle="onnx")


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [[2, 3, 4, 5], [2, 3, 6, 5]]),
        ("...ij,...jk", [[2, 1, 3, 4], [5, 4, 2]]),
        ("ij,jk,kl->li", [[2, 3], [3, 4], [4, 5]]),
        ("iji->j", [[3, 4, 3]]),
        ("i,j", [[3], [4]]),
        ("ab,cb->", [[3, 4], [5, 4]]),
        ("bA", [[2, 3]]),
    ],
)
def test_einsum(backend, equation, shapes):
    inputs = [normal(*shape) for shape in shapes]
    node = f'Einsum<equation="{equation}">({", ".join("abc"[: len(shapes)])})'
    check_node(backend, node, *shapes, given=inputs, expect=[np.einsum(equation, *inputs)])


# Windows.


@pytest.mark.parametrize(
    ("attributes", "data", "weight"),
    [
        ("strides=[2], dilations=[3], pads=[4,1]", [2, 3, 20], [4, 3, 3]),
        ("group=3, pads=[0,2,1,0], strides=[1,2]", [1, 6, 7, 8], [9, 2, 2, 3]),
        ('auto_pad="SAME_UPPER", strides=[2,3]', [1, 2, 8, 8], [3, 2, 3, 4]),
        ('auto_pad="SAME_LOWER", strides=[2,3]', [1, 2, 8, 8], [3, 2, 3, 4]),
        ("pads=[1,0,1,0,1,1]", [1, 2, 4, 5, 3], [3, 2, 2, 3, 2]),
    ],
)
def test_conv(backend, attributes, data, weight):
    check_node(backend, f"Conv<{attributes}>(a, w, bias)", data, w=normal(*weight), bias=normal(weight[0]))


@pytest.mark.parametrize(
    "attributes",
    [
        "strides=[2,3], pads=[1,0,2,4]",
        "strides=[2,2], output_padding=[1,0], dilations=[2,1]",
        "group=2, strides=[3,1]",
        "strides=[2,2], output_shape=[8,9]",
        'strides=[4,4], auto_pad="SAME_UPPER"',
    ],
)
def test_conv_transpose(backend, attributes):
    check_node(backend, f"ConvTranspose<{attributes}>(a, w)", [2, 4, 4, 5], w=normal(4, 3, 3, 2))


@pytest.mark.parametrize("operator", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,", "LpPool<p=3,"])
@pytest.mark.parametrize(
    "attributes",
    ["strides=[2,3], pads=[1,0,2,1]", "dilations=[2,1], pads=[2,1,2,1]", 'strides=[2,2], auto_pad="SAME_LOWER"'],
)
def test_pools(backend, operator, attributes):
    check_node(backend, f"{operator} kernel_shape=[3,2], {attributes}>(a)", [2, 3, 8, 9])


# Resizing.

TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize(
    "mode",
    [
        'mode="linear"',
        'mode="cubic"',
        'mode="cubic", exclude_outside=1',
        'mode="linear", antialias=1',
        'nearest_mode="floor"',
        'nearest_mode="ceil"',
        'nearest_mode="round_prefer_floor"',
        'nearest_mode="round_prefer_ceil"',
    ],
)
def test_resize(backend, transformation, mode):
    node = f'Resize<{mode}, coordinate_transformation_mode="{transformation}">(a, "", "", s)'
    check_node(backend, node, [1, 2, 5, 12], oracle="onnx", s=ints(1, 2, 20, 3))


def test_nearest_by_a_third_is_not_misled_by_rounding(backend):
    x = np.arange(300, dtype=f32)
    node = 'Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(a, "", s)'
    check_node(backend, node, x.shape, given=[x], expect=[x[::3]], tolerance=0, s=floats(1 / 3))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_early_opsets(backend, mode):
    check_node(backend, f'Upsample<mode="{mode}", scales=[1.0,1.0,2.0,3.0]>(a)', [1, 2, 3, 4], opset=7)
    check_node(backend, f'Resize<mode="{mode}">(a, s)', [1, 2, 6, 4], opset=10, s=floats(1, 1, 0.6, 1.5))


@pytest.mark.parametrize("scale", [0.6, 0.75, 1.5])
def test_nearest_of_a_dimension_in_opset_10(backend, scale):
    model = build("(float[1,1,2,w] x) => (float[] y) { y = Resize(x, s) }", 10, s=floats(1, 1, 1, scale))
    artifact = backend.compile(model)
    for width in (7, 8):
        artifact.check(draw_inputs(model, w=width))


@pytest.mark.parametrize("opset", [13, 18, 19])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_corners_of_a_length_that_is_not_whole(backend, mode, opset):
    node = f'Resize<mode="{mode}", coordinate_transformation_mode="align_corners">(a, "", s)'
    check_node(backend, node, [1, 1, 5, 7], opset=opset, s=floats(1, 1, 1.5, 0.6))


def test_scale_that_keeps_the_shape_still_resamples(backend):
    check_node(backend, 'Resize<mode="linear">(a, "", s)', [1, 1, 5, 5], oracle="onnx", s=floats(1, 1, 1.1, 1.1))


# Sampling.


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample(backend, mode, padding, aligned):
    node = f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>(a, b)'
    check_node(backend, node, [2, 3, 5, 4], [2, 6, 7, 2])


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize(("padding", "expected"), [("border", [8, 8, 1, 1]), ("zeros", [0, 0, 0, 0])])
def test_grid_far_outside(backend, mode, padding, expected):
    grid = np.stack([floats(1e8, np.inf, -1e30, -np.inf), np.zeros(4)], -1)
    given = [np.reshape([1, 2, 4, 8], (1, 1, 1, 4)), grid[None, None]]
    node = f'GridSample<mode="{mode}", padding_mode="{padding}">(a, b)'
    check_node(backend, node, [1, 1, 1, 4], [1, 1, 4, 2], given=given, expect=[floats(*expected).reshape(1, 1, 1, 4)])


@pytest.mark.parametrize("aligned", [0, 1])
def test_affine_grid_of_any_size(backend, aligned):
    model = build(
        f"(float[n,2,3] t, float[n,1,h,w] x) => (float[] y) {{ s = Shape(x) y = AffineGrid<align_corners={aligned}>(t, s) }}"
    )
    artifact = backend.compile(model)
    for n, h, w in ((1, 2, 5), (3, 4, 3)):
        artifact.check(draw_inputs(model, n=n, h=h, w=w))


def test_unpooling_to_an_odd_size(backend):
    text = """(float[2,2,5,7] x) => (float[2,2,5,7] y) {
        p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) s = Shape(x)
        y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i, s) }"""
    backend.check(text)


@pytest.mark.parametrize("width", [4, 5])
def test_given_indices_count_through_the_output_shape(backend, width):
    text = """(float[1,1,1,2] x, int64[1,1,1,2] i) => (float[] y) {
        y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(x, i, s) }"""
    backend.check(text, given=[[[[[1, 2]]]], [[[[0, 7]]]]], s=ints(1, 1, 2, width))


@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_indices(backend, order):
    text = f"(float[2,3,7,6] x) => (float[] y, int64[] i) {{ y, i = MaxPool<kernel_shape=[3,2], strides=[2,1], pads=[1,1,1,0], storage_order={order}>(x) }}"
    backend.check(text, given=[random.randint(4, size=(2, 3, 7, 6))])


# Recurrent networks.


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "gates"),
    [("RNN<clip=0.8,", 1), ("GRU<", 3), ("GRU<linear_before_reset=1,", 3), ("LSTM<", 4), ("LSTM<input_forget=1,", 4)],
)
def test_recurrent(backend, direction, operator, gates):
    count, hidden = 2 if direction == "bidirectional" else 1, 5
    shapes = {"w": [gates * hidden, 6], "r": [gates * hidden, hidden], "b": [2 * gates * hidden], "h": [4, hidden]}
    if gates == 4:
        shapes |= {"c": [4, hidden], "p": [3 * hidden]}
    inputs = "x, w, r, b, lengths, h" + (", c, p" if gates == 4 else "")
    text = f"""(float[4,4,6] x, int32[4] lengths) => (float[] y, float[] last) {{
        y, last = {operator} hidden_size={hidden}, direction="{direction}">({inputs}) }}"""
    weights = {name: normal(count, *shape, scale=0.5) for name, shape in shapes.items()}
    backend.check(text, given=[normal(4, 4, 6), [4, 1, 0, 3]], **weights)


@pytest.mark.backends("cpu")
def test_average_of_a_window_in_the_padding(backend):
    text = "(float[1,1,2] x) => (float[] y) { y = AveragePool<kernel_shape=[2], dilations=[3], pads=[1,1]>(x) }"
    backend.check(text, expect=[np.zeros((1, 1, 1), np.float32)])
