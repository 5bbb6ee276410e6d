"""If, Loop and Scan, and sizes that are computed from data."""

import numpy as np
import pytest

import atlas
from harness import STAND_IN, ToolError, assert_refused, build, draw_inputs, floats, ints, normal

pytestmark = pytest.mark.sampled(3)


def check_each(backend, model, feeds, flags="--precision fp32"):
    """One artifact serves every path through the model."""
    artifact = backend.compile(model, flags)
    for given in feeds:
        artifact.check(draw_inputs(model, given))
    return artifact


def test_branches_of_different_shapes(backend):
    model = build(
        """(bool c, float[4,3] x) => (float[?,3] y, int64[2] s) {
          h = Relu(x)
          t = If(c) <then_branch = a () => (float[8,3] p) { p = Concat<axis=0>(h, x) },
                     else_branch = b () => (float[2,3] q) { q = MatMul(w, h) }>
          y = Softmax<axis=0>(t)
          s = Shape(t)
        }""",
        w=normal(2, 4),
    )
    check_each(backend, model, [[True], [False]])


def test_nested_branches_yield_inputs_and_constants(backend):
    model = build(
        """(bool c, bool d, float[3] x) => (float[3] y, float[3] z) {
          y, z = If(c) <
            then_branch = a () => (float[3] p, float[3] q) { p = Identity(x) q = Identity(x) },
            else_branch = b () => (float[3] r, float[3] s) {
              r = Identity(w)
              s = If(d) <then_branch = e () => (float[3] u) { u = Neg(x) },
                         else_branch = f () => (float[3] v) { v = Mul(x, w) }> }>
        }""",
        w=normal(3),
    )
    check_each(backend, model, [[True, True], [False, True], [False, False]])


def test_branch_not_taken_does_not_run(backend):
    text = """(bool c, int64[1] i, float[4] x) => (float[1] y) {
      y = If(c) <then_branch = a () => (float[1] p) { p = Gather(x, i) },
                 else_branch = b () => (float[1] q) { q = ReduceSum(x) }> }"""
    backend.check(text, given=[False, [99]], flags="--precision fp32 --checked")


def test_loop_swaps_its_variables(backend):
    model = build(
        """(int64 n, int64 a, int64 b) => (int64 x, int64 y, int64[?] all) {
          x, y, all = Loop(n, "", a, b) <body = step (int64 i, bool go, int64 p, int64 q)
              => (bool more, int64 r, int64 s, int64 t) {
            more = Identity(go) r = Identity(q) s = Add(p, q) t = Mul(p, i) }>
        }"""
    )
    check_each(backend, model, [[10, 0, 1], [1, 3, 4], [40, 1, 1]])


COLLATZ = """(int64 start) => (int64 last, int64[?] path) {
  first = Greater(start, one)
  ["collatz"] last, path = Loop("", first, start) <body = step (int64 i, bool go, int64 n) => (bool more, int64 m, int64 seen) {
    odd = Mod(n, two) isOdd = Equal(odd, one) half = Div(n, two) triple = Mul(n, three) up = Add(triple, one)
    m = Where(isOdd, up, half) more = Greater(m, one) seen = Identity(m) }>
}"""


def test_while_loop(backend):
    model = build(COLLATZ, one=np.int64(1), two=np.int64(2), three=np.int64(3))
    artifact = check_each(backend, model, [[27], [6]], "--dim data.collatz.count=0:111")
    artifact.check([np.int64(1)], expect=[np.int64(1), ints()])
    with pytest.raises(ToolError, match=r"data\.collatz\.count.* 0 to 111"):
        artifact.run([np.int64(97)])


def test_sizes_from_data_have_no_bounds(backend):
    model = build(
        """(int64[1,2] n) => (int64[?] counted, int64[?] grown, int64[?] stacked) {
          total = ReduceSum<keepdims=0>(n) most = ReduceMax<keepdims=0>(n) counted = Range(zero, total, one)
          grown, stacked = Loop(most, "", none) <body = b (int64 i, bool c, int64[] v) => (bool go, int64[] w, int64 j) {
            go = Identity(c) j = Neg(i) more = Expand(i, three) w = Concat<axis=0>(v, more) }> }""",
        zero=np.int64(0),
        one=np.int64(1),
        none=ints(),
        three=ints(3),
    )
    artifact = backend.compile(model)
    for n in (0, 2, 600 if backend.runner != STAND_IN else 3):
        steps = np.arange(n)
        artifact.check([np.int64([[n, n]])], [np.arange(2 * n), steps.repeat(3), -steps])


def test_a_variable_grows_and_then_shrinks(backend):
    model = build(
        """(int64[4] lengths, float[2] x) => (float[] y) {
          y = Loop(four, "", x) <body = b (int64 i, bool c, float[] v) => (bool go, float[] w) { go = Identity(c)
            first = Equal(i, zero) twice = Concat<axis=0>(v, v) n = Gather(lengths, i) end = Unsqueeze(n, start)
            w = Slice(twice, start, end) }> }""",
        four=np.int64(4),
        zero=np.int64(0),
        start=ints(0),
    )
    check_each(backend, model, [[[4, 8, 1, 2]], [[3, 6, 12, 0]]])


def test_slices_whose_shape_is_data_are_stacked_if_they_agree(backend):
    model = build("""(int64 trips, int64[3,4] x) => (int64[] y) {
      y = Loop(trips, "") <body = b (int64 i, bool c) => (bool c, int64[] w) { row = Gather(x, i) w = NonZero(row) }> }""")
    rows = [[1, 0, 1, 0], [0, 0, 1, 1], [0, 1, 0, 0]]
    artifact = check_each(backend, model, [[1, rows], [2, rows]])
    with pytest.raises(ToolError, match="differ in the extent"):
        artifact.run(draw_inputs(model, [3, rows]))


def test_variables_that_grow(backend):
    """As a decoding loop's tokens and mask do."""
    model = build(
        """(int64 n, float[2,4] x, float[2,1] m) => (float[?,4] y) {
          y, unused = Loop(n, "", x, m) <body = step (int64 i, bool go, float[?,4] seen, float[?,1] mask)
              => (bool more, float[?,4] longer, float[?,1] wider) {
            more = Identity(go)
            weighted = Mul(seen, mask)
            mean = ReduceMean(weighted, zero)
            next = MatMul(mean, w)
            longer = Concat<axis=0>(seen, next)
            wider = Concat<axis=0>(mask, one) }>
        }""",
        zero=ints(0),
        one=floats([1]),
        w=normal(4, 4),
    )
    check_each(backend, model, [[0], [1], [7]])


def test_nested_loops_slice_by_their_counters(backend):
    text = """(float[3,5] x) => (float[3,1] y) {
      y = Loop(three, "") <body = outer (int64 i, bool go) => (bool more, float[1] total) {
        more = Identity(go)
        row = Gather(x, i)
        count = Add(i, three)
        total = Loop(count, "", none) <body = inner (int64 j, bool on, float[1] sum) => (bool again, float[1] next) {
          again = Identity(on)
          start = Unsqueeze(j, zero) end = Add(start, one) item = Slice(row, start, end) next = Add(sum, item) }> }>
    }"""
    backend.check(text, three=np.int64(3), zero=ints(0), one=ints(1), none=floats(0))


@pytest.mark.parametrize("attributes", ["", "scan_input_directions=[1,0], scan_output_directions=[1],"])
def test_scan_over_a_dimension(backend, attributes):
    model = build(
        f"""(float[4] h, float[n,4] x, float[4,n] z) => (float[4] last, float[4,n] all) {{
          last, all = Scan(h, x, z) <{attributes} num_scan_inputs=2, scan_input_axes=[0,-1], scan_output_axes=[1],
            body = step (float[4] s, float[4] a, float[4] b) => (float[4] t, float[4] u) {{
              m = MatMul(s, w) p = Add(m, a) t = Tanh(p) u = Mul(t, b) }}>
        }}""",
        w=normal(4, 4),
    )
    artifact = backend.compile(model, "--precision fp32 --dim n=1:40")
    for n in (1, 23):
        artifact.check(draw_inputs(model, n=n))


@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_recurrence_over_a_dimension(backend, operator, gates):
    model = build(
        f"""(float[n,2,3] x, int32[2] lengths) => (float[n,2,2,5] y, float[2,2,5] h) {{
          y, h = {operator}<hidden_size=5, direction="bidirectional">(x, w, r, b, lengths) }}""",
        w=normal(2, gates * 5, 3),
        r=normal(2, gates * 5, 5, scale=0.4),
        b=normal(2, gates * 10),
    )
    artifact = backend.compile(model, "--precision fp32 --dim n=1:2000")
    for n in (1, 30):
        artifact.check([normal(n, 2, 3), np.int32([n, max(n - 7, 1)])])


def test_recurrent_activations_take_their_parameters_in_turn(backend):
    text = """(float[3,2,3] x) => (float[3,1,2,5] y) { y = LSTM<hidden_size=5, activation_alpha=[0.3, 0.7, 0.1],
      activation_beta=[0.4, 1.5], activations=["HardSigmoid", "ScaledTanh", "LeakyRelu"]>(x, w, r) }"""
    backend.check(text, w=normal(1, 20, 3), r=normal(1, 20, 5))


def test_shape_computed_from_data(backend):
    """As a speech model expands by the durations that it predicts."""
    model = build(
        """(int64[1,40] durations) => (float[?,2] y) {
          total = ReduceSum<keepdims=0>(durations)
          steps = Range(zero, total, one)
          list = Unsqueeze(total, first)
          shape = Concat<axis=0>(list, two)
          ones = ConstantOfShape<value=float[1] {2}>(shape)
          real = Cast<to=1>(steps) column = Unsqueeze(real, last) y = Mul(column, ones)
        }""",
        zero=np.int64(0),
        one=np.int64(1),
        first=ints(0),
        last=ints(1),
        two=ints(2),
    )
    check_each(backend, model, [[], [np.zeros((1, 40))]])


def test_slice_by_data(backend):
    model = build(
        "(int64[1] a, int64[1] b, float[9,2] x) => (float[?,2] y) { y = Slice(x, a, b, z, s) }", z=ints(0), s=ints(-2)
    )
    check_each(backend, model, [[[7], [1]], [[-1], [-99]], [[2], [5]]])


@pytest.mark.parametrize("limit", ["ten", '""'])
def test_loop_with_no_condition_heeds_its_body(backend, limit):
    text = f"""(float x) => (float y) {{
      y = Loop({limit}, "", x) <body = b (int64 i, bool c, float v) => (bool more, float w) {{
        w = Add(v, v) more = Less(i, two) }}> }}"""
    backend.check(text, given=[1], expect=[np.float32(8)], ten=np.int64(10), two=np.int64(2))


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("condition", ["Identity(c)", "Constant<value=bool {1}>()"])
def test_condition_that_always_holds_is_not_read(backend, condition):
    """Were it read, the number of stacked outputs would be a dimension."""
    text = f"""(float[2] x) => (float[65,2] y) {{
      all = Loop(too_many_to_unroll, "") <body = b (int64 i, bool c) => (bool more, float[2] v) {{ more = {condition} v = Neg(x) }}>
      y = Squeeze(all) }}"""
    artifact = backend.check(text, too_many_to_unroll=np.int64(65))
    assert atlas.Session(artifact.path, "cpu").get_outputs()[0].shape == [65, 2]


@pytest.mark.parametrize(
    ("nodes", "word"),
    [
        ('y = Loop("", "", x) <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] v) {}>', "never end"),
        (
            'y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] v) => (bool c, float[] w) { w = Unsqueeze(v, z) }>',
            "rank",
        ),
        ('y = Loop(n, "", x) <body = b (int64 i) => (bool c, float[2] v) {}>', "1 inputs"),
    ],
)
def test_bad_loop(tmp_path, nodes, word):
    assert_refused(tmp_path, build(f"(float[2] x) => (float[] y) {{ {nodes} }}", n=np.int64(65), z=ints(0)), word)


@pytest.mark.backends("cpu", "cuda")
def test_loop_variables_wait_for_a_slow_last_kernel(backend):
    """Kernels use programmatic dependent launch, but the copy of what they yield must wait."""
    backend.check(
        """(float[8,16384] x) => (float[8,16384] y) {
          y = Loop(trips, "", x) <body = b (int64 i, bool c, float[8,16384] v) => (bool d, float[8,16384] next) {
            d = Identity(c)   p = Softmax<axis=0>(v)   s = Sin(p)   next = LogSoftmax<axis=1>(s) }>
        }""",
        trips=np.int64(2),
    )
