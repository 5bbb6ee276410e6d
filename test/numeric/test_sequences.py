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
        with pytest.raises(ToolError, match="node 'y'"):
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


LOOP = 't = Loop(k, "", s) <body = f (int64 i, bool go, seq(float[]) p) => (bool on, seq(float[]) q) {{ on = Identity(go) {} }}>'
BRANCH = "t = If(c) <then_branch = f () => (seq(float[]) p) {{ p = Identity(s) }}, else_branch = g () => ({}) {{ {} }}>"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Identity(s)", "the output 'y' is a sequence"),
        ("y = Relu(s)", "cannot be of float sequences"),
        ("y = Shape(s)", "cannot be of float sequences"),
        ("y = SequenceAt(a, zero)", "cannot be of float"),
        ("y = SequenceAt(s, two)", "the position 2 is outside a sequence of 2"),
        ("t = SequenceErase(s, two) y = SequenceLength(t)", "past the end"),
        ("t = SequenceInsert(s, a, k) y = SequenceLength(t)", "--bind k="),
        ("t = SequenceInsert(s, k) y = SequenceLength(t)", "a sequence of float cannot hold int64"),
        ("y = SequenceAt(s, k)", "must have one shape here, but have [2] and [3]"),
        ("t = SequenceEmpty() y = ConcatFromSequence<axis=0>(t)", "its sequence is empty"),
        ("t = SplitToSequence(a, zero) y = SequenceLength(t)", "a size of 0"),
        (LOOP.format("q = SequenceErase(p)") + " y = SequenceLength(t)", "can only append"),
        (LOOP.format("q = SequenceConstruct(a)") + " y = SequenceLength(t)", "can only append"),
        (BRANCH.format("seq(float[]) q", "q = SequenceErase(s)") + " y = SequenceLength(t)", "sequences alike"),
        (BRANCH.format("float[] q", "q = Neg(a)") + " y = SequenceLength(t)", "sequences alike"),
    ],
)
def test_refusals(tmp_path, nodes, message):
    text = f"(float[2] a, float[3] b, int64 k, bool c) => (float[] y) {{ s = SequenceConstruct(a, b) {nodes} }}"
    assert_refused(tmp_path, listing(text), message)


def test_an_input_cannot_be_a_sequence(tmp_path):
    assert_refused(tmp_path, build("(seq(float[2]) s) => (int64 y) { y = SequenceLength(s) }"), "'s'", "tensor")


def test_the_limit_on_separate_tensors(tmp_path):
    text = f"(float[2] a) => (int64 y) {{ s = SequenceConstruct({', '.join(['a'] * 4097)}) y = SequenceLength(s) }}"
    assert_refused(tmp_path, build(text), "limit of 4096")
