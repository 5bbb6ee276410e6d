"""ONNX's sequences, which the importer takes apart into tensors."""

import numpy as np
import pytest

from harness import ToolError, assert_refused, build, draw_inputs, ints, normal

pytestmark = pytest.mark.sampled(3)

POSITIONS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "last": np.int64(-1), "back": np.int64(-2)}


def listing(text, **constants):
    return build(text, **{name: value for name, value in POSITIONS.items() if name in text}, **constants)


def check(backend, text, *sizes, flags="", given=(), **constants):
    """One artifact, at each of the `sizes` of the dimension n."""
    model = listing(text, **constants)
    artifact = backend.compile(model, f"--precision fp32 {flags}")
    for n in sizes or [None]:
        artifact.check(draw_inputs(model, given, n=n))
    return artifact


def test_members_of_different_shapes(backend):
    text = """(float[2,3] a, float[4,3] b, float[5] c) => (float[] x, float[] y, float[] z, int64 count) {
        s = SequenceConstruct(a, b) t = SequenceInsert(s, c, one) u = SequenceInsert(t, a, back)
        v = SequenceErase(u, two) w = SequenceErase(t)
        x = ConcatFromSequence<axis=0>(v) y = SequenceAt(w, last) z = SequenceAt(u, one) count = SequenceLength(u) }"""
    check(backend, text)


@pytest.mark.parametrize(
    ("split", "sizes"),
    [
        ("<axis=1>(x)", None),
        ("<axis=-2, keepdims=0>(x)", None),
        ("<axis=1>(x, sizes)", np.int64(2)),
        ("<axis=1>(x, sizes)", np.int32(3)),
        ("<axis=1>(x, sizes)", ints(1, 0, 4, 2)),
    ],
)
def test_splitting(backend, split, sizes):
    text = f"""(float[2,7,3] x) => (float[] y, float[] z, float[] all, int64 count) {{
        s = SplitToSequence{split} y = SequenceAt(s, one) z = SequenceAt(s, last)
        t = SequenceErase(s, zero) all = ConcatFromSequence<axis=1>(t) count = SequenceLength(s) }}"""
    check(backend, text, **({} if sizes is None else {"sizes": sizes}))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("stacks", [0, 1])
def test_a_dimension_as_the_length(backend, axis, stacks):
    text = f"""(float[n,2,3] x, float[2,3] a) => (float[] y, float[] z, int64 count) {{
        s = SplitToSequence<keepdims=0>(x) t = SequenceInsert(s, a, one) u = SequenceErase(t, zero)
        y = ConcatFromSequence<axis={axis}, new_axis={stacks}>(u) z = SequenceAt(u, last) count = SequenceLength(t) }}"""
    check(backend, text, 1, 2, 9, flags="--dim n=1:9")


def test_a_last_part_that_may_be_short(backend):
    text = """(float[n,2] x) => (float[] y, int64 count) {
        s = SplitToSequence(x, three) y = ConcatFromSequence<axis=0>(s) count = SequenceLength(s) }"""
    check(backend, text, 1, 3, 4, 8, 9, flags="--dim n=1:9", three=np.int64(3))


def test_an_empty_tensor_has_no_parts(backend):
    text = "(float[n,2] x) => (int64 count) { s = SplitToSequence(x, two) count = SequenceLength(s) }"
    check(backend, text, 0, 1, 2, 3, flags="--dim n=0:3")


@pytest.mark.parametrize("split", ["x", "x, two"])
def test_edits_at_both_ends_of_a_dynamic_length(backend, split):
    text = f"""(float[n,2] x, float[1,2] a) => (float[] y, int64 count) {{
        s = SplitToSequence({split}) t = SequenceInsert(s, a, one) u = SequenceErase(t, back)
        v = SequenceInsert(u, a, one) w = SequenceErase(v) y = ConcatFromSequence<axis=0>(w) count = SequenceLength(w) }}"""
    check(backend, text, 3, 4, 7, flags="--dim n=3:7")


@pytest.mark.parametrize("position", ["one", "back"])
def test_a_member_that_a_loop_never_appended(backend, position):
    model = listing(f"""(int64 trips, float[3] x) => (float[] y) {{
        s = SequenceEmpty()
        t = Loop(trips, "", s) <body = step (int64 i, bool go, seq(float[]) p) => (bool more, seq(float[]) q) {{
            more = Identity(go) f = Cast<to=1>(i) m = Add(x, f) q = SequenceInsert(p, m) }}>
        y = SequenceAt(t, {position}) }}""")
    artifact = backend.compile(model, "--precision fp32")
    for trips in (0, 1):
        with pytest.raises(ToolError, match="position"):
            artifact.run(draw_inputs(model, [trips]))
    for trips in (2, 5):
        artifact.check(draw_inputs(model, [trips]))


def test_a_position_that_is_data(backend):
    model = build(
        "(int64 i, float[3] a, float[3] b) => (float[3] y) { s = SequenceConstruct(a, b) y = SequenceAt(s, i) }"
    )
    artifact = backend.compile(model, "--precision fp32")
    for position in (0, 1, -1, -2):
        artifact.check(draw_inputs(model, [position]))


def test_sequences_cost_no_kernels(backend):
    text = """(float[4,6] x) => (float[4,3] y) {
        s = SplitToSequence<axis=1>(x, three) a = SequenceAt(s, zero) b = SequenceAt(s, one) y = Mul(a, b) }"""
    assert check(backend, text, three=np.int64(3)).summary["kernels"] == 1


def test_branches_give_sequences(backend):
    model = listing(
        """(bool c, float[2] a, float[3] b) => (float[] y) {
        s = SequenceConstruct(a)
        t = If(c) <then_branch = f () => (seq(float[]) p) { p = SequenceInsert(s, b) },
                   else_branch = g () => (seq(float[]) q) { m = Neg(a) q = SequenceInsert(s, m, zero) }>
        y = ConcatFromSequence<axis=0>(t) }"""
    )
    artifact = backend.compile(model, "--precision fp32")
    for condition in (True, False):
        artifact.check(draw_inputs(model, [condition]))


APPENDING = """(int64 trips, float[3] x) => (float[] y, float[3] total, int64[] steps, int64 count) {
    s = SequenceConstruct(x)
    t, total, steps = Loop(trips, "", s, x) <body = step (int64 i, bool go, seq(float[]) list, float[3] v)
            => (bool more, seq(float[]) longer, float[3] w, int64 j) {
        more = Identity(go) w = Add(v, x) m = Neg(v) j = Identity(i)
        half = SequenceInsert(list, w) longer = SequenceInsert(half, m) }>
    y = ConcatFromSequence<axis=0, new_axis=1>(t) count = SequenceLength(t) }"""


def test_a_loop_appends(backend):
    model = build(APPENDING)
    artifact = backend.compile(model, "--precision fp32")
    for trips in (1, 5, 0):
        artifact.check(draw_inputs(model, [trips]))


def test_nested_loops_append_to_one_sequence(backend):
    text = """(float[n,2] x) => (float[] y) {
        rows = SplitToSequence<keepdims=0>(x) count = SequenceLength(rows) none = SequenceEmpty()
        t = Loop(count, "", none) <body = outer (int64 i, bool go, seq(float[]) a) => (bool more, seq(float[]) b) {
            more = Identity(go) row = SequenceAt(rows, i)
            b = Loop(two, "", a) <body = inner (int64 j, bool on, seq(float[]) c) => (bool again, seq(float[]) d) {
                again = Identity(on) f = Cast<to=1>(j) sum = Add(row, f) d = SequenceInsert(c, sum) }> }>
        y = ConcatFromSequence<axis=0>(t) }"""
    check(backend, text, 1, 6, flags="--dim n=1:6")


def test_a_loop_appends_while_a_variable_grows(backend):
    """Such a body is imported more than once."""
    text = """(float[1] x) => (float[] y, float[] all) {
        none = SequenceEmpty()
        all, t = Loop(four, "", x, none) <body = step (int64 i, bool go, float[] v, seq(float[]) a)
                => (bool more, float[] w, seq(float[]) b) {
            more = Identity(go) sum = ReduceSum(v) w = Concat<axis=0>(v, sum) b = SequenceInsert(a, sum) }>
        y = ConcatFromSequence<axis=0>(t) }"""
    check(backend, text, four=np.int64(4))


def test_mapping(backend):
    text = """(float[n,4] x, float[4] shift) => (float[] y, float[] z) {
        s = SplitToSequence(x)
        t, u = SequenceMap(s, shift) <body = each (float[1,4] a, float[4] b) => (float[1,4] c, float[1,2] d) {
            c = Add(a, b) d = MatMul(c, w) }>
        y = ConcatFromSequence<axis=0>(t) z = ConcatFromSequence<axis=1>(u) }"""
    check(backend, text, 1, 5, flags="--dim n=1:5", w=normal(4, 2))


def test_functions_pass_sequences(backend):
    text = """(float[3,2] x) => (float[] y) { s = local.rows(x) y = local.ends(s) }
        <domain: "local", opset_import: ["": 20]> rows (x) => (s) { t = SplitToSequence(x) s = Identity(t) }
        <domain: "local", opset_import: ["": 20]> ends (s) => (y) { t = SequenceErase(s) y = ConcatFromSequence<axis=1>(t) }"""
    model = build(text)
    model.opset_import.add(domain="local", version=1)
    backend.compile(model, "--precision fp32").check(draw_inputs(model))


def looping(nodes, start="SequenceEmpty()", after="y = ConcatFromSequence<axis=0>(t)", outputs="float[] y"):
    """`nodes` make the sequence q from p. They have a `part` of x, of as many rows as `counts` gives the iteration."""
    text = f"""(int64 trips, int64[5] counts, float[4,2] x) => ({outputs}) {{ s = {start}
        t = Loop(trips, "", s) <body = f (int64 i, bool go, seq(float[]) p) => (bool on, seq(float[]) q) {{
            on = Identity(go) n = Gather(counts, i) end = Unsqueeze(n, first) rows = Slice(x, first, end)
            shift = Cast<to=1>(i) part = Add(rows, shift) {nodes} }}>
        {after} }}"""
    return listing(text, first=ints(0))


def check_trips(backend, model, *trips):
    artifact = backend.compile(model)
    for count in trips:
        artifact.check(draw_inputs(model, [count, [2, 0, 4, 1, 3]]))
    return artifact


def test_a_loop_appends_members_of_different_shapes(backend):
    after = """y = ConcatFromSequence<axis=0>(t) z = SequenceAt(t, last) w = SequenceAt(t, zero)
        count = SequenceLength(t)"""
    outputs = "float[] y, float[] z, float[] w, int64 count"
    artifact = check_trips(backend, looping("q = SequenceInsert(p, part)", after=after, outputs=outputs), 1, 2, 5)
    with pytest.raises(ToolError, match="position"):
        artifact.run([np.int64(0), ints(1, 1, 1, 1, 1), normal(4, 2)])


def test_ragged_members_are_joined_along_an_inner_axis(backend):
    nodes = "wide = Unsqueeze(part, first) m = Concat<axis=0>(wide, wide, wide) q = SequenceInsert(p, m)"
    check_trips(backend, looping(nodes, after="y = ConcatFromSequence<axis=-2>(t)"), 1, 5)


@pytest.mark.parametrize("join", ["axis=1", "axis=1, new_axis=1"])
def test_the_run_checks_that_ragged_members_fit_together(backend, join):
    model = looping("q = SequenceInsert(p, part)", after=f"y = ConcatFromSequence<{join}>(t)")
    artifact = backend.compile(model)
    artifact.check(draw_inputs(model, [3, [2] * 5]))
    with pytest.raises(ToolError, match="differ in the extent of axis 0"):
        artifact.run(draw_inputs(model, [3, [2, 2, 1, 2, 2]]))


@pytest.mark.parametrize(
    "nodes",
    [
        "before = SequenceAt(p, last) m = Concat<axis=0>(before, part) q = SequenceInsert(p, m)",
        "count = SequenceLength(p) middle = Div(count, two) q = SequenceInsert(p, part, middle)",
        "longer = SequenceInsert(p, part) q = SequenceErase(longer, zero)",
        "all = ConcatFromSequence<axis=0>(p) q = SequenceConstruct(part, all)",
        """many = Greater(n, one) q = If(many) <then_branch = a () => (seq(float[]) u) { u = SequenceInsert(p, part) },
             else_branch = b () => (seq(float[]) v) { v = Identity(p) }>""",
    ],
    ids=["read", "insert", "queue", "replace", "filter"],
)
def test_a_loop_does_more_than_append(backend, nodes):
    check_trips(backend, looping(nodes, start="SequenceConstruct(x, x)"), 0, 1, 5)


def test_nested_loops_append_ragged_members(backend):
    nodes = """q = Loop(n, "", p) <body = g (int64 j, bool more, seq(float[]) a) => (bool again, seq(float[]) b) {
        again = Identity(more) b = SequenceInsert(a, part) }>"""
    check_trips(backend, looping(nodes), 1, 5)


def test_edits_at_positions_that_are_data(backend):
    model = build("""(int64 i, int32 j, float[2] a, float[3] b, float[1] c) => (float[] y, float[] z) {
        s = SequenceConstruct(a, b) t = SequenceInsert(s, c, i) u = SequenceErase(t, j)
        y = ConcatFromSequence<axis=0>(u) z = SequenceAt(t, j) }""")
    artifact = backend.compile(model)
    for positions in ([0, 1], [2, 0], [-1, -1], [-2, 2]):
        artifact.check(draw_inputs(model, positions))
    for positions in ([3, 0], [0, -4]):
        with pytest.raises(ToolError, match="position"):
            artifact.run(draw_inputs(model, positions))


def test_branches_give_sequences_of_different_lengths(backend):
    model = listing("""(bool c, float[2,2] a, float[3,2] b) => (float[] y, int64 count) { s = SequenceConstruct(a)
        t = If(c) <then_branch = f () => (seq(float[]) p) { p = SequenceInsert(s, b) },
                   else_branch = g () => (seq(float[]) q) { q = SequenceEmpty() }>
        u = SequenceInsert(t, a) y = ConcatFromSequence<axis=0>(u) count = SequenceLength(t) }""")
    artifact = backend.compile(model)
    for condition in (True, False):
        artifact.check(draw_inputs(model, [condition]))


@pytest.mark.parametrize(
    ("declared", "feeds"), [("int64[k]", ([3, 0, 4], [7], [1, 2, 3, 1])), ("int64", (1, 3, 9))], ids=["list", "scalar"]
)
def test_splitting_by_data_and_mapping_the_parts(backend, declared, feeds):
    model = listing(f"""({declared} sizes, float[2,7,3] x) => (float[] y, float[] z) {{
        s = SplitToSequence<axis=1>(x, sizes)
        t = SequenceMap(s) <body = each (float[] a) => (float[] b) {{ b = Softmax<axis=1>(a) }}>
        y = ConcatFromSequence<axis=1>(t) z = SequenceAt(s, last) }}""")
    artifact = backend.compile(model)
    for sizes in feeds:
        artifact.check(draw_inputs(model, [sizes]))


def test_mapping_members_of_different_ranks(backend):
    text = """(float[2,3] a, float[4] b) => (float[] y, float[] z) { s = SequenceConstruct(a, b)
        t = SequenceMap(s) <body = each (float[] u) => (float[] v) { v = Softmax<axis=-1>(u) }>
        y = SequenceAt(t, zero) z = SequenceAt(t, one) }"""
    model = listing(text)
    backend.compile(model).check(draw_inputs(model), oracle="onnx")


BRANCH = "t = If(c) <then_branch = f () => (seq(float[]) p) {{ p = Identity(s) }}, else_branch = g () => ({}) {{ {} }}>"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Identity(s)", "the output 'y' is of seq(tensor(float)), but is declared with another type"),
        ("y = Relu(s)", "cannot be of seq(tensor(float))"),
        ("y = Shape(s)", "cannot be of seq(tensor(float))"),
        ("y = SequenceAt(a, zero)", "cannot be of float"),
        ("y = SequenceAt(s, two)", "the position 2 is outside a sequence of 2"),
        ("t = SequenceErase(s, two) y = SequenceLength(t)", "the position 2 is outside a sequence of 2"),
        ("t = SequenceInsert(s, k) y = SequenceLength(t)", "a sequence of float cannot hold int64"),
        ("t = SequenceEmpty() y = ConcatFromSequence<axis=0>(t)", "its sequence is empty"),
        ("t = SplitToSequence(a, zero) y = SequenceLength(t)", "a size of 0"),
        (BRANCH.format("float[] q", "q = Neg(a)") + " y = SequenceLength(t)", "different types"),
    ],
)
def test_refusals(tmp_path, nodes, message):
    text = f"(float[2] a, float[3] b, int64 k, bool c) => (float[] y) {{ s = SequenceConstruct(a, b) {nodes} }}"
    assert_refused(tmp_path, listing(text), message)


def test_the_limit_on_separate_tensors(tmp_path):
    text = f"(float[2] a) => (int64 y) {{ s = SequenceConstruct({', '.join(['a'] * 4097)}) y = SequenceLength(s) }}"
    assert_refused(tmp_path, build(text), "limit of 4096")
