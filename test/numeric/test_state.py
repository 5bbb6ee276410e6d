"""State: outputs that are tied to inputs stay on the device, and a key-value cache grows in place."""

import numpy as np
import onnx
import pytest

import atlas
from harness import TOLERANCES, assert_close, assert_refused, build, floats, ints, normal, reference, succeed

pytestmark = pytest.mark.usefixtures("model_cache")
on_both = pytest.mark.backends("cpu", "cuda")

SUM = """(float[n] total, float[n] x) => (float[n] next, float[n] before) {
    next = Add(total, x) before = Neg(total) }"""
ATTENTION = """(float[batch,2,past,64] past_k, float[batch,2,past,64] past_v, float[batch,seq,128] x)
    => (float[] y, float[] present_k, float[] present_v) {
    a = MatMul(x, wq) b = Reshape(a, heads) q = Transpose<perm=[0,2,1,3]>(b)
    c = MatMul(x, wk) d = Reshape(c, heads) k = Transpose<perm=[0,2,1,3]>(d)
    e = MatMul(x, wv) f = Reshape(e, heads) v = Transpose<perm=[0,2,1,3]>(f)
    present_k = Concat<axis=2>(past_k, k) present_v = Concat<axis=2>(past_v, v)
    t = Transpose<perm=[0,1,3,2]>(present_k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, present_v) }"""
LOG = "(float[past,W] log, float[n,W] x) => (float[] more, float[] y) { more = Concat<axis=0>(log, x) y = Neg(more) }"


def attention():
    return build(ATTENTION, heads=ints(0, 0, 2, 64), **{w: normal(128, 128, scale=0.04) for w in ("wq", "wk", "wv")})


def accumulator(device):
    return atlas.Session(build(SUM), device, dims={"n": (1, 8)}, state={"total": "next"})


def add(session, *values):
    return (-session.run(None, {"x": floats(*values)})[0]).tolist()


@on_both
def test_an_output_becomes_the_next_input(backend):
    session = accumulator(backend.device)
    assert [[tensor.name for tensor in side] for side in (session.get_inputs(), session.get_outputs())] == [
        ["x"],
        ["before"],
    ]
    assert [add(session, 1, 2) for _ in range(4)] == [[0, 0], [1, 2], [2, 4], [3, 6]]
    assert session.get_state()["total"].tolist() == [4, 8]
    other = session.fork()
    assert (add(other, 5), add(session, 0, 0), add(other, 0)) == ([0], [4, 8], [5])
    session.reset_state()
    assert (add(session, 1, 2, 3), add(session, 0, 0, 0)) == ([0, 0, 0], [1, 2, 3])


@on_both
def test_a_refused_run_changes_nothing(backend):
    session = accumulator(backend.device)
    add(session, 1, 2)
    with pytest.raises(atlas.Error, match="dimension 'n' is 3 in the inputs, but 2 in the state"):
        add(session, 1, 2, 3)
    with pytest.raises(atlas.Error, match="'total' is state"):
        session.run(None, {"x": floats(1, 2), "total": floats(1, 2)})
    assert add(session, 0, 0) == [1, 2]


@on_both
def test_the_state_can_be_set(backend):
    session, total = accumulator(backend.device), floats(10, 20, 30)
    add(session, 1, 2)
    total.flags.writeable = False
    session.set_state({"total": total})
    assert (add(session, 1, 1, 1), add(session, 0, 0, 0)) == ([10, 20, 30], [11, 21, 31])
    session.reset_state()
    assert add(session, 1) == [0]


@on_both
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_saved_cache_resumes_a_conversation(backend, precision):
    dims = {"batch": (1, 2), "seq": (1, 8), "past": (0, 32)}
    session = atlas.Session(attention(), backend.device, precision=precision, dims=dims, state={"past_*": "present_*"})
    session.run(None, {"x": normal(2, 5, 128)})
    saved, step = session.get_state(), {"x": normal(2, 3, 128)}
    expected = session.run(None, step)[0]
    for resumed in (session, session.fork()):
        resumed.set_state(saved)
        np.testing.assert_array_equal(resumed.run(None, step)[0], expected)
    session.set_state({name: cache[:, :, :5] for name, cache in session.get_state().items()})
    session.set_state({"past_v": 2 * saved["past_v"]})
    np.testing.assert_equal(session.get_state(), {"past_k": saved["past_k"], "past_v": 2 * saved["past_v"]})


@on_both
def test_a_refused_state_changes_nothing(backend):
    dims = {"batch": (1, 2), "seq": (1, 8), "past": (0, 32)}
    session = atlas.Session(attention(), backend.device, precision="fp32", dims=dims, state={"past_*": "present_*"})
    session.run(None, {"x": normal(2, 5, 128)})
    before, k = session.get_state(), normal(2, 2, 7, 64)
    for v, message in (
        ({"x": k}, "no state 'x'; it has: past_k, past_v"),
        ({"past_v": k.astype(np.float64)}, "'past_v': it is float64, but the model takes float32"),
        ({"past_v": k[0]}, r"'past_v' has the shape \[2, 7, 64\]"),
        ({"past_v": k[..., :8]}, r"'past_v' has the shape \[2, 2, 7, 8\]"),
        ({}, r"'past_v' has the shape \[2, 2, 5, 64\].* 'past' is already 7"),
        ({"past_k": normal(2, 2, 33, 64)}, "'past' is 33, but the model was compiled for 0 to 32"),
    ):
        with pytest.raises(atlas.Error, match=message):
            session.set_state({"past_k": k} | v)
        np.testing.assert_equal(session.get_state(), before)


def test_a_state_that_does_not_fit_in_memory_changes_nothing():
    session = atlas.Session(build(SUM), "cpu", dims={"n": (1, 1 << 22)}, state={"total": "next"})
    add(session, 1, 2)
    atlas.set_memory_limit("cpu", 1 << 20)
    try:
        with pytest.raises(atlas.Error, match="cannot set the state") as raised:
            session.set_state({"total": normal(1 << 22)})
    finally:
        atlas.set_memory_limit("cpu", None)
    assert (raised.value.code, add(session, 0, 0)) == ("out_of_memory", [1, 2])


def test_timing_and_profiling_change_nothing(backend):
    artifact = backend.compile(build(SUM), "--dim n=4 --state total=next")
    np.save(x := backend.folder / "x.npy", floats(1, 2, 3, 4))
    flags = ["--device", backend.device, "--input", x, "--output-dir", backend.folder]
    succeed(backend.runner, artifact.path, *flags, "--bench", "--profile")
    assert np.load(backend.folder / "output_0.npy").tolist() == [0, 0, 0, 0]


@on_both
def test_states_may_read_each_other(backend):
    text = """(int64[1] a, int64[1] b, int64[1] x) => (int64[1] new_a, int64[1] new_b, int64[1] y) {
        new_a = Identity(b) s = Add(a, b) new_b = Add(s, x) y = Identity(new_b) }"""
    session = atlas.Session(build(text), backend.device, state={"a": "new_a", "b": "new_b"})
    assert [session.run(None, {"x": ints(step == 0)})[0].item() for step in range(7)] == [1, 1, 2, 3, 5, 8, 13]


@on_both
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_cache_grows_in_place(backend, precision):
    model, dims = attention(), {"batch": (1, 2), "seq": (1, 256), "past": (0, 600)}
    session = atlas.Session(model, backend.device, precision=precision, dims=dims, state={"past_*": "present_*"})
    # The second script outgrows the cache's first buffer.
    for batch, script in ((1, [5, 1, 1, 3]), (2, [256, 1, 256, 1, 70])):
        session.reset_state()
        cache = [normal(batch, 2, 0, 64)] * 2
        for seq in script:
            x = normal(batch, seq, 128)
            y, *cache = reference(model, [*cache, x])
            assert_close(session.run(None, {"x": x})[0], y, TOLERANCES[precision])
        for stored, expected in zip(session.get_state().values(), cache, strict=True):
            assert stored.dtype == np.dtype(precision.replace("fp", "float"))
            assert_close(stored, expected, TOLERANCES[precision])


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_a_step_copies_none_of_the_cache(tmp_path, target):
    onnx.save(attention(), path := tmp_path / "model.onnx")
    flags = ["--target", target, "--precision", "fp16", "--state", "past_*=present_*", "--emit", "plan"]
    written = [line for line in succeed("atlas-compile", path, *flags).splitlines() if "writes" in line]
    assert written
    assert [line for line in written if "past" in line.partition(" to ")[0]] == []
    places = {line.partition(" to ")[2] for line in written if "workspace" not in line}
    assert places == {"output 0", "state 'past_k'", "state 'past_v'"}


@on_both
@pytest.mark.parametrize("width", [4, 3])  # Rows of 12 bytes cannot be appended in place.
def test_a_full_cache_is_an_error_until_it_is_reset(backend, width):
    model, x = build(LOG.replace("W", str(width))), normal(7, width)
    session = atlas.Session(model, backend.device, dims={"past": (0, 4), "n": (0, 4)}, state={"log": "more"})
    for _ in range(2):
        for begin, end in ((0, 0), (0, 3), (3, 4), (4, 4), (4, 7)):
            np.testing.assert_array_equal(session.run(None, {"x": x[begin:end]})[0], -x[:end])
        with pytest.raises(atlas.Error, match=r"must be reset: dimension 'past' is 7, but .* 0 to 4"):
            session.run(None, {"x": x[:1]})
        np.testing.assert_array_equal(session.get_state()["log"], x)
        session.reset_state()


@on_both
def test_outputs_follow_the_state_when_the_inputs_do_not_change(backend):
    session = atlas.Session(
        build(LOG.replace("W", "4")), backend.device, dims={"past": (0, 4), "n": 1}, state={"log": "more"}
    )
    feed = {"x": normal(1, 4)}
    for _ in range(2):
        assert [len(session.run(None, feed)[0]) for _ in range(3)] == [1, 2, 3]
        session.reset_state()


@on_both
def test_an_initial_value_is_restored(backend, tmp_path):
    (path := tmp_path / "double.mlir").write_text("""
        func.func @main(%s: tensor<2xf32> {atlas.name = "s", atlas.initial = dense<[1.0, 3.0]> : tensor<2xf32>})
            -> (tensor<2xf32> {atlas.replaces = 0 : i64}, tensor<2xf32>) {
          %d = atlas.binary add %s, %s : tensor<2xf32>
          return %d, %d : tensor<2xf32>, tensor<2xf32>
        }""")
    session = atlas.Session(path, backend.device)
    for _ in range(2):
        assert session.get_state()["s"].tolist() == [1, 3]
        assert [session.run(None, {})[0].tolist() for _ in range(2)] == [[2, 6], [4, 12]]
        session.reset_state()


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        ("--state sum=next", ["'sum'", "no such input", "total, x"], 1),
        ("--state total=last", ["'last'", "no such output", "next, before"], 1),
        ("--state total=next --state x=next", ["'next' is tied twice"], 1),
        ("--state total=next --state total=before", ["'total' is tied twice"], 1),
        ("--state 't*=next'", ["as many *"], 2),
    ],
)
def test_refusals(tmp_path, flags, words, status):
    assert_refused(tmp_path, build(SUM), *words, flags=flags, status=status)


def test_an_output_must_fit_its_input(tmp_path):
    model = build(LOG.replace("W", "4"))
    assert_refused(
        tmp_path,
        model,
        "'more'",
        "[5, 4]",
        "cannot become the input 'log'",
        flags="--state log=more --dim past=2 --dim n=3",
    )


@on_both
def test_state_goes_through_control_flow(backend):
    text = "(float[past,4] log, float[1,4] x) => (float[] more, int64[] y) { more = Concat<axis=0>(log, x) y = NonZero(more) }"
    session = atlas.Session(build(text), backend.device, dims={"past": (0, 5)}, state={"log": "more"})
    assert [session.run(None, {"x": [[1, 1, 0, 0]]})[0].shape for _ in range(3)] == [(2, 2), (2, 4), (2, 6)]


@on_both
def test_a_cache_may_be_an_output_too(backend):
    text = """(float[past,4] log, float[1,4] x) => (float[] seen, float[] more) {
        more = Concat<axis=0>(log, x) seen = Identity(more) }"""
    session, x = atlas.Session(build(text), backend.device, dims={"past": (0, 5)}, state={"log": "more"}), normal(3, 4)
    for end in (1, 2, 3):
        np.testing.assert_array_equal(session.run(None, {"x": x[end - 1 : end]})[0], x[:end])
