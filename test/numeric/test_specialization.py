"""Sessions compile again for the feeds that no one artifact takes, and only for those."""

import concurrent.futures
import os

import numpy as np
import onnx
import onnxruntime
import pytest

import atlas
import atlas.onnxruntime
from harness import assert_close, build, floats, ints, normal

pytestmark = pytest.mark.usefixtures("model_cache")
on_both = pytest.mark.backends("cpu", "cuda")

SUM = build("(float[n,3] x, int64[1] axes) => (float[?,?] y) { y = ReduceSum(x, axes) }")
ADD = build("(float[n,3] a, float[n,3] b) => (float[?,3] y) { y = Add(a, b) }")
UNRANKED = build("(float[] x) => (float[] y) { y = Relu(x) }")


@pytest.fixture
def calls(monkeypatch):
    """Grows with each run of the compiler, by "check" or "compile"."""
    found, run = [], atlas._compiler.Job.run

    def note(job, output):
        found.append("check" if "--check" in job.flags else "compile")
        return run(job, output)

    monkeypatch.setattr(atlas._compiler.Job, "run", note)
    return found


def load(model, device="cpu", **options):
    return atlas.Session(model, device, precision="fp32", **options)


def check(session, model, **feed):
    reference = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    for found, expected in zip(session.run(None, feed), reference.run(None, feed), strict=True):
        assert_close(found, expected, 1e-4)


# What is specialised on


@on_both
def test_a_value_that_decides_an_axis(backend):
    session = load(SUM, backend.device)
    for rows, axis in ((2, 0), (2, 1), (7, 0), (7, 0)):
        check(session, SUM, x=normal(rows, 3), axes=ints(axis))
    assert session.specializations == ["--bind=axes=FILE"] * 2


@on_both
def test_an_empty_batch(backend):
    model = build("(float[n,m,3] x) => (float[n,m,2] y, float[m,3] z) { y = MatMul(x, w) z = ReduceSum<keepdims=0>(x, k) }", w=normal(3, 2), k=ints(0))  # fmt: skip
    session = load(model, backend.device)
    for shape in ((0, 4), (2, 4), (0, 9)):
        check(session, model, x=normal(*shape, 3))
    assert session.specializations == ["--dim=n=0"]


def test_axes_that_share_a_name_and_differ():
    model = build("(float[n,3] a, float[n,3] b) => (float[?,3] y) { y = Concat<axis=0>(a, b) }")
    session = load(model)
    for first, second in ((2, 2), (2, 5), (7, 1)):
        check(session, model, a=normal(first, 3), b=normal(second, 3))
    assert session.specializations == ["--dim=a_0=1: --dim=b_0=1:"]


def test_an_extent_of_one_that_broadcasts_against_its_own_name():
    session = load(ADD)
    for first, second in ((4, 1), (1, 3), (5, 1)):
        check(session, ADD, a=normal(first, 3), b=normal(second, 3))


@pytest.mark.parametrize("name", ["n + 1", "3"])
def test_an_extent_that_is_not_what_its_name_says(name):
    model = build("(float[n] a, float[m] b) => (float[?] y) { y = Concat<axis=0>(a, b) }")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = name
    check(load(model), model, a=normal(2), b=normal(5))


def test_an_extent_of_one_that_changes_a_rank():
    model = build("(float[n,m] x) => (float[] y) { y = Squeeze(x) }")
    session = load(model)
    for shape in ((2, 3), (1, 3), (4, 1), (1, 1)):
        check(session, model, x=normal(*shape))


def test_an_input_of_unknown_rank():
    session = load(UNRANKED)
    for shape in ((2, 3), (), (9, 1)):
        check(session, UNRANKED, x=normal(*shape))
    assert session.specializations == ["--shape=x=", "--shape=x=?x?"]


def test_a_scalar_input_takes_any_shape_unless_it_was_fixed():
    model, x = build("(float x) => (float[] y) { y = Relu(x) }"), normal(2, 3)
    check(load(model), model, x=x)
    with pytest.raises(atlas.Error, match=r"takes \[\]"):
        load(model, shapes={"x": ()}).run(None, {"x": x})


def test_an_override_is_an_input_and_not_a_constant():
    model = build("(float[2] x, float[k] w) => (float[?] y) { y = Concat<axis=0>(x, w) }", w=floats(1, 2))
    session = load(model)
    for size in (2, 2, 5):
        check(session, model, x=normal(2), w=normal(size))
    check(session, model, x=normal(2))
    assert session.specializations == ["--shape=w=?"]


def test_an_override_whose_value_is_needed():
    model = build("(float[2,3] x, int64[1] axes) => (float[?,?] y) { y = ReduceSum(x, axes) }", axes=ints(0))
    check(load(model), model, x=normal(2, 3), axes=ints(1))


def test_a_needed_value_may_be_a_list():
    assert load(SUM).run(None, {"x": [[1, 2, 3]], "axes": [1]})[0].tolist() == [[6]]


# Errors


def test_a_model_that_no_flag_mends_fails_at_once():
    model = build("(float[n,3] x, float[n,4] z) => (float[n,3] y) { y = Add(x, z) }")
    with pytest.raises(atlas.Error, match="Add") as failure:
        load(model)
    assert "--dim" not in str(failure.value)
    with pytest.raises(atlas.Error, match="unsupported operators: Nope"):
        load(build("(float[] x) => (float[] y) { y = Nope(x) }"))


def test_specialising_can_be_turned_off():
    with pytest.raises(atlas.Error, match="--bind axes=FILE"):
        load(SUM, specialize=False)
    with pytest.raises(atlas.Error, match="'n' is 0"):
        load(ADD, specialize=False).run(None, {"a": normal(0, 3), "b": normal(0, 3)})


@pytest.mark.parametrize(
    ("options", "rows", "reason"),
    [
        ({"dims": {"n": (1, 4)}}, (5, 5), "'n' is 5"),
        ({"dims": {"n": (1, None)}}, (0, 0), "'n' is 0"),
        ({"flags": ["--dim", "n=1:4"]}, (3, 1), "'n' is already 3"),
        ({"shapes": {"a": (3, None)}}, (3, 1), r"takes \[3, 3\]"),
    ],
)
def test_a_bound_stays_a_bound(calls, options, rows, reason):
    session = load(ADD, **options)
    with pytest.raises(atlas.Error, match=reason):
        session.run(None, {"a": normal(rows[0], 3), "b": normal(rows[1], 3)})
    assert calls == ["compile"]


@pytest.mark.parametrize(
    ("feed", "reason"),
    [
        ({"x": normal(2, 3)}, "missing: 'axes'"),
        ({"x": normal(2, 3), "axes": ints(0), "z": 1}, "no input 'z'"),
        ({"x": normal(2, 4), "axes": ints(0)}, r"\[2, 4\], but the model takes \[n, 3\]"),
        ({"x": normal(9, 3), "axes": ints(0)}, "'n' is 9, but the model was compiled for 1 to 8"),
        ({"x": normal(2, 3), "axes": floats(0)}, "'axes': it is float32, but the model takes int64"),
    ],
)
def test_a_wrong_feed_is_refused_with_no_artifact_to_ask(calls, feed, reason):
    session = load(SUM, dims={"n": (1, 8)})
    with pytest.raises(atlas.Error, match=reason):
        session.run(None, feed)
    assert calls == ["compile"]


def test_sizes_that_the_model_cannot_take_get_the_general_error_and_no_compile(calls):
    session = load(ADD)
    for _ in range(3):
        with pytest.raises(atlas.Error, match="'n' is already 4"):
            session.run(None, {"a": normal(4, 3), "b": normal(5, 3)})
    assert calls == ["compile", "check"]


def test_a_guard_of_the_models_own_is_looked_into_once(calls):
    session = load(build("(float[b,n] x) => (float[?,?,4] y) { y = Reshape(x, s) }", s=ints(0, -1, 4)))
    for size in (5, 6, 7, 13, 14):
        with pytest.raises(atlas.Error, match=f"input 'x' has the extent {size}"):
            session.run(None, {"x": normal(1, size)})
    assert calls == ["compile", "check"]


def test_bad_data_compiles_nothing(calls):
    session = load(build("(float[n] x, int64[m] i) => (float[m] y) { y = Gather(x, i) }"))
    with pytest.raises(atlas.Error, match="node 'y'"):
        session.run(None, {"x": normal(1), "i": ints(3)})
    assert calls == ["compile"]


def test_a_bad_value_is_refused_once(calls):
    session = load(SUM)
    counts = []
    for _ in range(2):
        with pytest.raises(atlas.Error, match="axis 5 is out of range") as failure:
            session.run(None, {"x": normal(2, 3), "axes": ints(5)})
        assert failure.value.code == "invalid_argument"
        counts.append(len(calls))
    assert counts[0] == counts[1]


# Keeping artifacts


def test_another_session_finds_the_refusal_and_the_artifact_on_disk(calls):
    for _ in range(2):
        check(load(SUM), SUM, x=normal(2, 3), axes=ints(0))
    assert calls == ["compile"] * 2


def test_threads_share_one_compile(calls):
    session = load(SUM)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: check(session, SUM, x=normal(rows, 3), axes=ints(0)), range(1, 9)))
    assert calls == ["compile"] * 2


def test_copies_of_the_weights_are_limited(monkeypatch):
    monkeypatch.setattr(atlas._specializer, "_MAX_WEIGHT_BYTES", 1)
    session = load(UNRANKED)
    for rank in (1, 2, 1, 3):
        check(session, UNRANKED, x=normal(*[2] * rank))
    assert session.specializations == ["--shape=x=?", "--shape=x=?x?x?"]


def test_it_never_compiles_another_model_than_it_was_made_from(tmp_path):
    path, other = tmp_path / "model.onnx", build("(float[] x) => (float[] y) { y = Neg(x) }")
    onnx.save(UNRANKED, path)
    session = load(path)
    onnx.save(other, tmp_path / "other.onnx")
    os.replace(tmp_path / "other.onnx", path)
    check(session, UNRANKED, x=normal(4))

    session = load(path)
    onnx.save(UNRANKED, path)
    with pytest.raises(atlas.Error, match=r"model\.onnx has changed"):
        session.run(None, {"x": normal(4)})


# The rest of a session, with no general artifact


def test_it_describes_itself_and_runs_in_every_way():
    session = load(SUM, dims={"n": (2, None)})
    assert [(value.name, value.shape, value.dtype) for value in (*session.get_inputs(), *session.get_outputs())] == [
        ("x", ["n", 3], "float32"),
        ("axes", [1], "int64"),
        ("y", ["y_0", "y_1"], "float32"),
    ]
    assert (session.device, session.dims, session.get_state()) == ("cpu", {"n": (2, None)}, {})
    feed, y = {"x": np.ones((2, 3), np.float32), "axes": ints(0)}, np.empty((1, 3), np.float32)
    assert session.fork().run(["y"], feed, out={"y": y})[0] is y
    assert y.tolist() == [[2, 2, 2]]
    assert session.benchmark(feed) > 0
    session.check()
    with pytest.raises(atlas.Error, match=r"(?s)a batcher needs one artifact.*--bind axes=FILE"):
        atlas.Batcher(session)


@on_both
@pytest.mark.parametrize("shape", ["[n]", "[]"], ids=["with a general artifact", "without"])
def test_the_state_follows_the_runs(backend, shape):
    text = f"""(float{shape} x, float total) => (float y, float next) {{
      s = ReduceSum<keepdims=0>(x) t = Add(total, s) next = Add(t, one) y = Identity(next) }}"""
    session = load(build(text, one=np.float32(1)), backend.device, state={"total": "next"})
    assert [value.name for value in session.get_inputs()] == ["x"]

    def totals(session, *sizes):
        return [session.run(None, {"x": np.ones(size, np.float32)})[0].item() for size in sizes]

    session.set_state({"total": np.float32(10)})
    assert totals(session, 2, 0, 3, 0) == [13, 14, 18, 19]
    assert totals(session.fork(), 0, 1) == [1, 3]
    assert session.get_state() == {"total": 19}
    session.reset_state()
    assert totals(session, 1, 0) == [2, 3]


@on_both
def test_onnx_runtimes_interface(backend):
    provider = f"{backend.device.upper()}ExecutionProvider"
    session = atlas.onnxruntime.InferenceSession(SUM.SerializeToString(), providers=[provider])
    assert [(value.name, value.shape) for value in session.get_outputs()] == [("y", [None, None])]
    binding = session.io_binding()
    for name, array in (("x", np.ones((2, 3), np.float32)), ("axes", ints(1))):
        binding.bind_ortvalue_input(name, atlas.onnxruntime.OrtValue.ortvalue_from_numpy(array, backend.device))
    binding.bind_output("y", backend.device)
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [[3], [3]]


def test_one_element_is_no_scalar_where_the_rank_is_unknown():
    session = atlas.onnxruntime.InferenceSession(UNRANKED.SerializeToString(), providers=["CPUExecutionProvider"])
    assert session.run(None, {"x": normal(1, 1)})[0].shape == (1, 1)
