"""Extents that a node needs to be equal, though they differ as expressions: checked by the run, or refused."""

import numpy as np
import pytest

from harness import ToolError, assert_refused, build, draw_inputs, floats, ints, normal

pytestmark = pytest.mark.backends("cpu", "cuda")

NUMBERS = {"zero": ints(0), "one": ints(1), "minus": ints(-1)}


# The inputs' dimensions.


@pytest.mark.parametrize(("declared", "inputs"), [("int32[b,t]", "m, "), ("float[b,1,s,t]", ", m")])
def test_attention_mask_covers_the_past_and_the_new(backend, declared, inputs):
    model = build(
        f"""({declared} m, float[b,s,8] q, float[b,2,p,4] past) => (float[] y, float[] keys, float[] values) {{
          y, keys, values = com.microsoft.MultiHeadAttention<num_heads=2>(q, q, q, , {inputs}, past, past) }}"""
    )
    artifact = backend.compile(model)
    for s, p in ((2, 3), (1, 6)):
        artifact.check(draw_inputs(model, b=2, s=s, p=p, t=p + s))
    with pytest.raises(ToolError, match=r"node 'y' needs it to equal p \+ s, which is 5"):
        artifact.run(draw_inputs(model, b=2, s=2, p=3, t=4))


def test_extents_after_an_inferred_one_pair_from_the_end(backend):
    text = """(float[a,b] x, float[c,d] z) => (float[] y) {
      s = Shape<start=1>(z) t = Concat<axis=0>(minus, s) r = Reshape(x, t) y = Add(r, z) }"""
    backend.compile(build(text, **NUMBERS)).check([normal(2, 5), normal(2, 5)])


@pytest.mark.parametrize(
    "nodes",
    [
        'y = Resize<mode="linear", antialias=1>(x, "", "", to)',
        'y = Resize<keep_aspect_ratio_policy="not_larger">(x, "", "", to)',
        "y = Squeeze(x)",
    ],
)
def test_what_needs_a_fixed_size_says_which(tmp_path, nodes):
    model = build(f"(float[3,h] x) => (float[] y) {{ {nodes} }}", to=ints(3, 4), **NUMBERS)
    assert "equals" not in assert_refused(tmp_path, model, "--dim h=N", flags="--dim h=1:20")


def test_squeezed_formula_is_checked(backend):
    """As a text recogniser pools away the height of its image."""
    text = "(float[1,2,h] x) => (float[] y) { p = MaxPool<kernel_shape=[4], strides=[4]>(x) y = Squeeze(p, minus) }"
    artifact = backend.compile(build(text, **NUMBERS), "--dim h=4:16")
    artifact.check([normal(1, 2, 7)])
    with pytest.raises(ToolError, match="the extent 8 on axis 2, but node 'y' needs at most 7"):
        artifact.run([normal(1, 2, 8)])


def test_squeeze_as_pytorch_exports_it(backend, tmp_path):
    model = build(
        """(float[n,3] x) => (float[] y) {
          s = Shape<end=1>(x) c = Equal(s, one)
          y = If(c) <then_branch = a () => (float[3] p) { p = Squeeze(x, zero) },
                     else_branch = b () => (float[n,3] q) { q = Identity(x) }> }""",
        **NUMBERS,
    )
    backend.compile(model, "--dim n=2:").check([normal(2, 3)])
    backend.compile(model, "--dim n=1").check([normal(1, 3)])
    assert_refused(tmp_path, model, "rank", "--dim n=N", flags="--dim n=1:8")


def test_squeeze_in_a_branch_binds_only_that_branch(backend):
    model = build(
        """(bool c, float[n,3] x) => (float[3] y) {
          y = If(c) <then_branch = a () => (float[3] p) { p = Squeeze(x, zero) },
                     else_branch = b () => (float[3] q) { q = ReduceSum<keepdims=0>(x, zero) }> }""",
        **NUMBERS,
    )
    artifact = backend.compile(model)
    artifact.check(draw_inputs(model, [True], n=1))
    artifact.check(draw_inputs(model, [False], n=5))
    with pytest.raises(ToolError, match="node 'p'"):
        artifact.run(draw_inputs(model, [True], n=5))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Range(half, f, unit)",
        "step = Div(unit, f) y = Range(half, unit, step)",
        "g = Mul(f, most) k = Cast<to=7>(g) s = Reshape(k, one) y = Expand(half, s)",
    ],
)
def test_lengths_computed_in_floats(backend, nodes):
    reals = {"half": np.float32(0.5), "unit": np.float32(1), "most": np.float32(0.7)}
    text = f"(float[n] x) => (float[] y) {{ c = Size(x) f = Cast<to=1>(c) {nodes} }}"
    artifact = backend.compile(build(text, **reals, **NUMBERS))
    for n in (1, 4, 10, 25):
        artifact.check([normal(n)])


# Sizes from data.

MASKED = (
    "(bool[5] p, bool[5] q, float[5,2] x) => (float[] y) {{ a = Compress<axis=0>(x, p) b = Compress<axis=0>(x, q) {} }}"
)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Add(a, b)",
        "y = Add(a, w)",
        "y = Concat<axis=1>(a, b)",
        "t = Transpose(a) y = MatMul(t, b)",
        "s = Shape(b) y = Reshape(a, s)",
        "y = Reshape(a, rows)",
        "y, z = Split<axis=0>(a)",
        "n = NonZero(p) i = Transpose(n) y = ScatterND(x, i, w)",
        "i = Cast<to=7>(a) j = Mul(i, zero) y = ScatterElements(x, j, b)",
    ],
)
def test_sizes_from_data_are_checked_by_the_run(backend, nodes):
    model = build(MASKED.format(nodes), 17, w=normal(2, 2), rows=ints(-1, 4), **NUMBERS)
    artifact = backend.compile(model)
    artifact.check(draw_inputs(model, [[1, 0, 0, 1, 0], [0, 1, 1, 0, 0]]))
    with pytest.raises(ToolError, match="node 'y'"):
        artifact.run(draw_inputs(model, [[1, 1, 0, 1, 0], [0, 1, 1, 0, 0]]))


def test_a_size_from_data_is_printed_as_its_flag_spells_it(tmp_path):
    assert_refused(tmp_path, build(MASKED.format("y = Concat<axis=1>(a, w)"), w=normal(9, 2)), "[data.a.count, 2]")


def test_window_is_clamped(backend):
    model = build("(int64[1] a, float[9] x) => (float[] y) { b = Add(a, n) y = Slice(x, a, b) }", n=ints(4))
    artifact = backend.compile(model)
    for start in (5, 7, 12, -4, -11):
        artifact.check(draw_inputs(model, [[start]]))


CHUNKS = """(float[n] x) => (float[] y) {{
  y = Loop(three, ""{initial}) <body = b (int64 i, bool c{variable}) => (bool c, float[] out) {{
    start = Mul(i, width) end = Add(start, width) chunk = Slice(x, start, end) {nodes} }}> }}"""


def test_last_chunk_may_be_short(backend):
    nodes = "sum = ReduceSum(chunk) out = Add(total, sum)"
    text = CHUNKS.format(initial=", none", variable=", float[1] total", nodes=nodes)
    backend.compile(build(text, three=np.int64(3), width=ints(4), none=floats(0))).check([normal(10)])


def test_chunks_that_are_stacked_must_fit(backend):
    text = CHUNKS.format(initial="", variable="", nodes="out = Neg(chunk)")
    artifact = backend.compile(build(text, three=np.int64(3), width=ints(4)))
    artifact.check([normal(12)])
    with pytest.raises(ToolError, match=r"'chunk'.* 2.* 4"):
        artifact.run([normal(10)])


@pytest.mark.parametrize("operands", ["a, b", "b, a"])
def test_a_count_of_at_most_one_broadcasts_on_either_side(backend, operands):
    backend.check(
        f"""(float[1] p, float[5] q) => (float[?] y) {{
            s = Greater(p, zero) t = Greater(q, zero) a = Compress(p, s) b = Compress(q, t) y = Add({operands}) }}""",
        given=[[1], [1, 2, -1, 3, 4]],
        zero=np.float32(0),
    )


@pytest.mark.parametrize("name", ["None", "-1", "*"])
def test_a_placeholder_names_no_dimension(backend, name):
    model = build("(float[a,b,3] x, float[c,2] z) => (float[] y, float[] w) { y = Relu(x) w = Neg(z) }")
    inputs = draw_inputs(model, a=2, b=5, c=4)
    for value in model.graph.input:
        for extent in value.type.tensor_type.shape.dim[:-1]:
            extent.dim_param = name
    backend.compile(model).check(inputs)


def test_a_placeholder_that_a_flag_names_is_one_dimension(backend):
    model = build("(float[None,None] x) => (float[] y) { y = Relu(x) }")
    artifact = backend.compile(model, "--dim None=1:600")
    artifact.check([normal(600, 600)])
    with pytest.raises(ToolError, match="'None' is already 2"):
        artifact.run([normal(2, 5)])
