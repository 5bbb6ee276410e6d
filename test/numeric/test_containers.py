"""Sequences, optionals and ranks from data among a model's inputs and outputs, beside ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import atlas
import atlas.onnxruntime
from harness import TOLERANCES, ToolError, assert_close, assert_refused, build, floats, ints, normal

pytestmark = [pytest.mark.usefixtures("model_cache"), pytest.mark.backends("cpu", "cuda")]

LAYER = """(seq(float[?,2]) rows, float[2] shift) => (seq(float[?,3]) mapped, float[?,2] all, int64 count) {
    mapped = SequenceMap(rows, shift) <body = f (float[?,2] a, float[2] b) => (float[?,3] c) { s = Add(a, b) c = MatMul(s, w) }>
    first = Unsqueeze(shift, zero) more = SequenceInsert(rows, first, start) all = ConcatFromSequence<axis=0>(more)
    count = SequenceLength(rows) }"""
OPTIONALS = """(optional(float[?]) x, optional(seq(float[?])) s, bool keeps) => (optional(float[?]) y, optional(seq(float[?])) t) {
    has = OptionalHasElement(x)
    y = If(has) <then_branch = a () => (optional(float[?]) p) { e = OptionalGetElement(x) n = Neg(e) p = Optional(n) },
                 else_branch = b () => (optional(float[?]) q) { q = Optional<type=float[?]>() }>
    t = If(keeps) <then_branch = c () => (optional(seq(float[?])) u) { u = Identity(s) },
                   else_branch = d () => (optional(seq(float[?])) v) { v = Optional<type=seq(float[?])>() }> }"""
FOUND = """(float[4] s, float[4,2] x) => (float[] y, float[4] z) {
    m = Greater(s, limit) n = NonZero(m) i = Squeeze(n) y = Gather(x, i) z = Neg(s) }"""


def layer():
    return build(LAYER, w=normal(2, 3), zero=ints(0), start=np.int64(0))


def assert_same(actual, expected):
    if expected is None or isinstance(expected, list):
        assert type(actual) is type(expected)
        for member, wanted in zip(actual or (), expected or (), strict=True):
            assert_same(member, wanted)
    else:
        assert_close(actual, expected, TOLERANCES["fp32"])


def check(backend, model, *feeds):
    session = atlas.Session(model, backend.device, precision="fp32")
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    for feed in feeds:
        assert_same(session.run(None, feed), theirs.run(None, feed))
    return session


def test_one_artifact_takes_any_list(backend):
    lists = [[normal(3, 2), normal(0, 2), normal(1, 2)], [normal(5, 2)], []]
    session = check(backend, layer(), *({"rows": rows, "shift": normal(2)} for rows in lists))
    assert session.specializations == []
    assert [(x.name, x.type) for x in session.get_inputs()] == [
        ("rows", "seq(tensor(float))"),
        ("shift", "tensor(float)"),
    ]
    assert [y.name for y in session.get_outputs()] == ["mapped", "all", "count"]
    count, mapped = session.run(["count", "mapped"], {"rows": ([[1, 2]], [[3, 4], [5, 6]]), "shift": [0, 0]})
    assert (count, [member.shape for member in mapped]) == (2, [(1, 3), (2, 3)])


def test_a_sum_over_a_list_that_may_be_empty(backend):
    """Then it is a scalar, so the session compiles for the list's length."""
    text = """(seq(float[?,3]) s) => (float[] y) { n = SequenceLength(s)
        y = Loop(n, "", zero) <body = b (int64 i, bool c, float[] t) => (bool c, float[] u) {
            x = SequenceAt(s, i) r = ReduceSum(x, first) u = Add(t, r) }> }"""
    check(backend, build(text, zero=np.float32(0), first=ints(0)), {"s": []}, {"s": [normal(2, 3), normal(1, 3)]})


def test_a_session_finds_the_members_rank(backend):
    model = build("(seq(int64[]) s) => (int64[] y) { y = ConcatFromSequence<axis=-1>(s) }")
    lists = [[ints(1, 2), ints(3)], [ints(4), ints(), ints(5, 6)], [np.int64([[1], [2]]), np.int64([[3, 4], [5, 6]])]]
    assert len(check(backend, model, *({"s": s} for s in lists)).specializations) == 2


def test_members_of_different_ranks_pass_through(backend):
    model = build("(seq(float[]) s, float[2,3] x) => (seq(float[]) t) { t = SequenceInsert(s, x) }")
    check(backend, model, {"s": [normal(), normal(2, 1, 2), normal(4)], "x": normal(2, 3)})


def test_optionals(backend):
    feeds = [
        {"x": normal(3), "s": [normal(2), normal(1)], "keeps": np.array(True)},
        {"x": None, "s": [normal(2)], "keeps": np.array(False)},
        {"x": normal(0), "s": None, "keeps": np.array(True)},
    ]
    session = check(backend, build(OPTIONALS), *feeds)
    assert session.run(None, {"s": [], "keeps": True}) == [None, []]


def test_the_element_of_an_empty_optional(backend):
    session = check(
        backend, build("(optional(float[2]) x) => (float[2] y) { y = OptionalGetElement(x) }"), {"x": normal(2)}
    )
    with pytest.raises(atlas.Error, match=r"node 'y'.*empty"):
        session.run(None, {})
    with pytest.raises(atlas.Error, match=r"'x'.*the extent 2 on axis 0"):
        session.run(None, {"x": normal(3)})


def test_a_lists_declared_extents_are_no_promise(backend):
    """PyTorch declares those of its example's first member."""
    model = build("(seq(float[2,3]) s) => (float[] y) { y = ConcatFromSequence<axis=0>(s) }")
    check(backend, model, {"s": [normal(2, 3), normal(5, 3)]}, {"s": [normal(1, 4)]})


def test_data_decides_an_outputs_rank(backend):
    model, x = build(FOUND, limit=np.float32(0)), normal(4, 2)
    scores = [floats(1, -1, 2, 3), floats(-1, -1, 2, -3), floats(-1, -1, -1, -1)]
    session = check(backend, model, *({"s": s, "x": x} for s in scores))
    with pytest.raises(atlas.Error, match="'y' is not a tensor of one rank"):
        session.run(None, {"s": scores[0], "x": x}, out={"y": x.copy()})
    assert backend.compile(model).run_tool([scores[1], x])[0].tolist() == x[2].tolist()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (None, "'rows' is a NoneType, but the model takes a list"),
        (np.zeros((1, 1, 2), np.float32), "'rows' is a ndarray, but the model takes a list"),
        ([np.zeros((1, 2))], "'rows': it is float64"),
        ([np.zeros((1, 1, 2), np.float32)], "'rows' has a tensor of rank 3"),
        ([np.zeros((2, 3), np.float32)], "node 's'"),
    ],
)
def test_bad_lists(backend, rows, message):
    session = atlas.Session(layer(), backend.device, precision="fp32")
    with pytest.raises(atlas.Error, match=message):
        session.run(None, {"rows": rows, "shift": normal(2)})
    with pytest.raises(atlas.Error, match="missing: 'rows'"):
        session.run(None, {"shift": normal(2)})


def test_an_artifact_checks_its_table_of_shapes(backend):
    artifact = backend.compile(build("(seq(float[?]) s) => (float[?] y) { y = ConcatFromSequence<axis=0>(s) }"))
    assert artifact.run_tool([floats(1, 2, 3), np.int64([[2], [1]])])[0].tolist() == [1, 2, 3]
    for shapes, message in (([[2], [9]], "do not add up"), ([[-2], [1]], "negative")):
        with pytest.raises(ToolError, match=message):
            artifact.run_tool([floats(1, 2, 3), np.int64(shapes)])


def test_a_companions_name_is_reserved(tmp_path):
    model = build('(float[2] x) => (float[2] y, float[2] "y#rank") { y = Neg(x) "y#rank" = Abs(x) }')
    assert_refused(tmp_path, model, "'y#rank' is reserved")


@pytest.mark.parametrize("name", ["layer", "optionals"])
def test_in_place_of_onnxruntime(name):
    model, feed = {
        "layer": (layer(), {"rows": [normal(3, 2), normal(1, 2)], "shift": normal(2)}),
        "optionals": (build(OPTIONALS), {"s": [normal(2)], "keeps": np.array(True)}),
    }[name]
    ours, theirs = (
        module.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        for module in (atlas.onnxruntime, onnxruntime)
    )
    assert_same(ours.run(None, feed), theirs.run(None, feed))
    described = [
        [(value.name, value.type, value.shape) for value in (*each.get_inputs(), *each.get_outputs())]
        for each in (ours, theirs)
    ]
    assert described[0] == described[1]
