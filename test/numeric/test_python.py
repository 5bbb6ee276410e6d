"""atlas.Session: its inputs, its errors, its threads and its cache."""

import gc
import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import atlas
from harness import BFLOAT16, assert_close, build, normal, succeed

pytestmark = pytest.mark.usefixtures("model_cache")
on_both = pytest.mark.backends("cpu", "cuda")

PAIR = "(float[n,3] a, float[n,3] b) => (float[n,3] sum, float[n,3] product) { sum = Add(a, b) product = Mul(a, b) }"
SCALE = "(float[4] x) => (float[4] y) { y = Mul(x, w) }"


def pair(device="cpu"):
    return atlas.Session(build(PAIR), device, dims={"n": (0, 8)})


def check_pair(session, a, b):
    total, product = session.run(None, {"a": a, "b": b})
    np.testing.assert_array_equal(total, np.float32(a) + np.float32(b))
    np.testing.assert_array_equal(product, np.float32(a) * np.float32(b))


class Foreign:
    """A tensor of some library that has DLPack, and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@on_both
def test_a_run_owes_nothing_to_a_like_one_before_it(backend):
    session, ones = pair(backend.device), np.ones((2, 3), np.float32)
    frozen = normal(2, 3)
    frozen.flags.writeable = False
    first = session.run(None, {"a": ones, "b": ones})
    for a in (normal(2, 3), normal(3, 2).T, normal(2, 6)[:, ::2], frozen, normal(2, 3).astype(">f4"), normal(5, 3)):
        check_pair(session, ones, ones)
        check_pair(session, a, normal(*a.shape))
    np.testing.assert_array_equal(first[0], 2 * ones)
    check_pair(session, ones, ones)
    for wrong in ({"a": ones}, {"a": ones, "c": ones}, {"a": ones, "b": ones.view(np.int32)}):
        with pytest.raises(atlas.Error):
            session.run(None, wrong)


def test_threads_are_as_many_as_asked_for():
    before = len(os.listdir("/proc/self/task"))
    session = atlas.Session(build(PAIR), "cpu", dims={"n": (0, 8)}, threads=23)
    check_pair(session, normal(2, 3), normal(2, 3))
    assert len(os.listdir("/proc/self/task")) >= before + 20
    with pytest.raises(atlas.Error, match="threads must be"):
        atlas.Session(build(PAIR), "cpu", threads=-1)


@on_both
def test_runs_as_onnx_runtime_does(backend):
    session = pair(backend.device)
    assert session.device.startswith(backend.device)
    assert [(i.name, i.shape, i.type) for i in session.get_inputs()] == [(n, ["n", 3], "tensor(float)") for n in "ab"]
    assert [output.name for output in session.get_outputs()] == ["sum", "product"]
    assert session.dims == {"n": (0, 8)}
    for n in (2, 0, 8, 1):
        check_pair(session, normal(n, 3), normal(n, 3))
    a, b = normal(2, 3), normal(2, 3)
    np.testing.assert_array_equal(session.run(["product"], {"b": b, "a": a}), [a * b])


@on_both
def test_takes_any_layout(backend):
    session, a = pair(backend.device), normal(4, 3)
    misaligned = np.frombuffer(b"." + a.tobytes(), np.float32, offset=1).reshape(4, 3)
    for b in (np.asfortranarray(a), normal(8, 3)[::-2], a.astype(">f4"), np.broadcast_to(a[0], (4, 3)), misaligned):
        check_pair(session, a, b)
    check_pair(session, a, a.tolist())
    np.testing.assert_array_equal(session.run(["sum"], {"a": Foreign(a), "b": Foreign(a)}), [2 * a])


@on_both
def test_scalars_and_every_width(backend):
    text = "(bool p, int64 i, bfloat16[2] h) => (int64 j, bfloat16[2] g) { k = Neg(i) j = Where(p, k, i) g = Neg(h) }"
    session, h = atlas.Session(build(text), backend.device), np.array([1.5, -2], BFLOAT16)
    j, g = session.run(None, {"p": True, "i": np.int64(2**40), "h": h})
    assert (j.shape, j.dtype, j, g.dtype, g.tolist()) == ((), np.int64, -(2**40), BFLOAT16, [-1.5, 2])
    with pytest.raises(atlas.Error, match="input 'i': its values don't fit int64"):
        session.run(None, {"p": True, "i": 1.5, "h": h})


@on_both
def test_writes_into_given_arrays(backend):
    session, a, room = pair(backend.device), normal(2, 3), np.zeros((2, 3), np.float32)
    total, product = session.run(None, {"a": a, "b": a}, out={"sum": room})
    assert total is room
    np.testing.assert_array_equal([room, product], [a + a, a * a])
    for wrong, message in ((room.T, "contiguous"), (normal(3, 3), r"shape \[2, 3\]"), (a, "overlap"), ([], "list")):
        with pytest.raises(atlas.Error, match=message):
            session.run(None, {"a": a, "b": a}, out={"sum": wrong})


@on_both
@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy has DLPack 1 from 2.1")
def test_a_read_only_dlpack_tensor_is_an_input_and_no_output(backend):
    session, a, frozen = pair(backend.device), normal(2, 3), normal(2, 3)
    before, frozen.flags.writeable = frozen.copy(), False
    np.testing.assert_array_equal(session.run(None, {"a": a, "b": Foreign(frozen)})[0], a + before)
    with pytest.raises(atlas.Error, match="output 'sum': it is read-only"):
        session.run(None, {"a": a, "b": a}, out={"sum": Foreign(frozen)})
    np.testing.assert_array_equal(frozen, before)


def test_a_library_from_before_dlpack_1_still_serves():
    a, room = normal(2, 3), np.zeros((2, 3), np.float32)
    old = Foreign(room)
    old.__dlpack__ = lambda stream=None: room.__dlpack__()
    pair().run(None, {"a": a, "b": a}, out={"sum": old})
    np.testing.assert_array_equal(room, a + a)


def test_a_copy_is_no_output():
    a, room = normal(2, 3), np.zeros((2, 3), np.float32)

    def export_a_copy(copy=None, **options):
        if copy is False:
            raise BufferError("it can only be copied")
        return room.copy().__dlpack__()

    copier = Foreign(room)
    copier.__dlpack__ = export_a_copy
    np.testing.assert_array_equal(pair().run(["sum"], {"a": a, "b": copier}), [a])
    with pytest.raises(atlas.Error, match="output 'sum': it can only be copied"):
        pair().run(None, {"a": a, "b": a}, out={"sum": copier})


def test_the_cpu_computes_16_bit_floats_in_fp32_unless_told():
    text = "(float16[1,64] x) => (float16[1,64] y) { large = MatMul(x, up) y = MatMul(large, down) }"
    model = build(text, up=np.float16(np.eye(64) * 1024), down=np.float16(np.eye(64) / 1024))
    feed = {"x": np.full((1, 64), 100, np.float16)}
    assert (atlas.Session(model, "cpu").run(None, feed)[0] == 100).all()
    assert not np.isfinite(atlas.Session(model, "cpu", precision="tf32").run(None, feed)[0]).any()


def test_bfloat16_is_not_any_16_bits():
    session = atlas.Session(build("(bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"), "cpu")
    bits, room = np.zeros(2, np.uint16), np.zeros(2, BFLOAT16)
    for wrong in (bits, Foreign(bits)):
        with pytest.raises(atlas.Error, match="input 'x': it is uint16, but the model takes bfloat16"):
            session.run(None, {"x": wrong})
    session.run(None, {"x": [1.5, -2]}, out={"y": room})
    assert room.tolist() == [-1.5, 2]


@on_both
def test_bad_inputs_are_named_and_do_no_harm(backend):
    session, a = pair(backend.device), normal(2, 3)
    for feed, message in (
        ({"a": normal(9, 3), "b": normal(9, 3)}, "dimension 'n' is 9, but the model was compiled for 0 to 8"),
        ({"a": a, "b": normal(3, 3)}, "input 'b' .* 'n' is already 2"),
        ({"a": a, "b": normal(2, 4)}, r"input 'b' has the shape \[2, 4\]"),
        ({"a": a, "b": a[0]}, r"input 'b' has the shape \[3\]"),
        ({"a": a, "b": np.float64(a)}, "input 'b': it is float64, but the model takes float32"),
        ({"a": a, "b": Foreign(np.int32(a))}, "input 'b': it is int32"),
        ({"a": a, "b": Foreign(normal(3, 2).T)}, "input 'b': it must be contiguous"),
        ({"a": a, "b": None}, "input 'b': it is a NoneType"),
        ({"a": a, "b": [[1], [2, 3]]}, "input 'b'"),
        ({"a": a}, "missing: 'b'"),
        ({"a": a, "b": a, "c": a}, "no input 'c'; it has: a, b"),
        ([a, a], "must be a dict"),
    ):
        with pytest.raises(atlas.Error, match=message) as caught:
            session.run(None, feed)
        assert caught.value.code == "invalid_argument"
        check_pair(session, a, a)
    with pytest.raises(atlas.Error, match="no output 'total'; it has: sum, product"):
        session.run(["total"], {"a": a, "b": a})


def test_takes_a_model_in_any_form(tmp_path):
    model, x = build(SCALE, w=normal(4)), normal(4)
    onnx.save(model, tmp_path / "model.onnx")
    summary = atlas.compile(model, artifact := tmp_path / "model.atlas", target="cpu")
    assert summary["kernels"] == 1
    forms = (model, model.SerializeToString(), str(tmp_path / "model.onnx"), artifact, artifact.read_bytes())
    results = [atlas.Session(form, "cpu").run(None, {"x": x})[0] for form in forms]
    np.testing.assert_array_equal(results, [x * onnx.numpy_helper.to_array(model.graph.initializer[0])] * len(forms))
    with pytest.raises(atlas.Error, match=r"'precision' .* already compiled"):
        atlas.Session(artifact, "cpu", precision="fp16")


def test_options_reach_the_compiler():
    b = normal(2, 3)
    session = atlas.Session(build(PAIR), "cpu", shapes={"a": (2, 3)}, bind={"b": b}, checked=True)
    assert [(i.name, i.shape) for i in session.get_inputs()] == [("a", [2, 3])]
    np.testing.assert_array_equal(session.run(["sum"], {"a": b}), [2 * b])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (b"not a model", {}, "not an ONNX model"),
        ("absent.onnx", {}, "absent.onnx"),
        ("absent.atlas", {}, "absent.atlas"),
        (7, {}, "must be a path"),
        (build(PAIR), {"precision": "fp8"}, "'fp8' is not one of"),
        (build(PAIR), {"dims": {"m": 4}}, "no such dimension"),
        (build(PAIR), {"dims": {"n": 1.5}}, "'n' must be made of integers"),
        (build(PAIR), {"dimensions": {}}, "unknown option 'dimensions'"),
        (build(PAIR), {"device": "gpu"}, "unknown device 'gpu'"),
        (build(PAIR), {"device": "cuda:99"}, "GPU|driver"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(model, options, message):
    with pytest.raises(atlas.Error, match=message):
        atlas.Session(model, **{"device": "cpu", **options})


def test_auto_says_when_it_falls_back(recwarn):
    session = atlas.Session(build(SCALE, w=normal(4)))
    assert [str(w.message)[:18] for w in recwarn] == (["running on the CPU"] if session.device == "cpu" else [])


@on_both
def test_threads_share_a_session(backend):
    session = pair(backend.device)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda a: check_pair(session, a, -a / 3), [normal(1 + i % 8, 3) for i in range(400)]))


def test_a_run_releases_the_gil():
    session = atlas.Session(build("(float[1024,1024] x) => (float[1024,1024] y) { y = MatMul(x, x) }"), "cpu")
    feed, ticks, done = {"x": normal(1024, 1024)}, [], threading.Event()
    session.run(None, feed)
    run = atlas._program.Program.run.__code__

    def tick():
        while not done.wait(0.0005):
            frame = sys._current_frames()[threading.main_thread().ident]
            ticks.append(frame.f_code)

    interval, thread = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(100)  # The other thread now runs only where this one lets go.
    try:
        thread.start()
        deadline = time.monotonic() + 20
        while run not in ticks and time.monotonic() < deadline:
            session.run(None, feed)
    finally:
        sys.setswitchinterval(interval)
        done.set()
        thread.join()
    assert run in ticks


def test_tensors_and_sessions_are_let_go():
    session, a = pair(), normal(2, 3)
    before = sys.getrefcount(a)
    session.run(None, {"a": Foreign(a), "b": a})
    gc.collect()
    assert sys.getrefcount(a) == before

    model = weakref.ref(session._general.model)
    del session
    assert model() is None


def compilations(monkeypatch):
    """A list that grows with each run of the compiler."""
    runs, run = [], atlas._compiler.Job.run
    monkeypatch.setattr(atlas._compiler.Job, "run", lambda *arguments: runs.append(1) or run(*arguments))
    return runs


def test_the_cache_follows_the_contents(tmp_path, monkeypatch):
    runs, path, x = compilations(monkeypatch), tmp_path / "model.onnx", normal(4)

    def check(weight, compiled, **options):
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(build(SCALE, w=weight), path, save_as_external_data=True, location="weights", size_threshold=0)
        before = len(runs)
        assert_close(atlas.Session(path, "cpu", **options).run(None, {"x": x})[0], x * weight, 0)
        assert len(runs) - before == compiled

    first, second = normal(4), normal(4)
    check(first, compiled=True)
    check(first, compiled=False)
    check(second, compiled=True)  # Only the external file differs.
    check(first, compiled=False)
    check(first, compiled=True, precision="tf32")
    check(first, compiled=True, cache=False)


def test_a_cached_model_repeats_its_warnings(monkeypatch, tmp_path):
    onnx.save(build(SCALE, w=normal(4)), source := tmp_path / "model.onnx")
    fused = succeed("atlas-compile", source, "--target", "cpu", "--emit", "mlir", "--stop-after", "fuse")
    (tmp_path / "fused.mlir").write_text(fused)
    runs = compilations(monkeypatch)
    for _ in range(2):
        with pytest.warns(atlas.ModelWarning, match="fused already"):
            atlas.Session(tmp_path / "fused.mlir", "cpu", precision="fp16")
    assert len(runs) == 1


def test_a_damaged_or_unusable_cache_only_costs_time(model_cache, tmp_path):
    a = normal(2, 3)
    pair()
    (entry,) = model_cache.glob("*.atlas")
    entry.write_bytes(entry.read_bytes()[:-9])
    check_pair(pair(), a, a)
    (tmp_path / "file").touch()
    check_pair(atlas.Session(build(PAIR), "cpu", dims={"n": 2}, cache=tmp_path / "file" / "cache"), a, a)


def test_the_cache_keeps_to_its_limit(model_cache, monkeypatch):
    monkeypatch.setenv("ATLAS_MODEL_CACHE_MIB", "1")
    text = "(float[100000] x) => (float[100000] y) { y = Mul(x, w) }"
    sessions = [atlas.Session(build(text, w=np.arange(100_000, dtype=np.float32) + i), "cpu") for i in range(3)]
    assert sorted(path.suffix for path in model_cache.iterdir()) == [".atlas", ".atlas", ".log", ".log"]
    assert [session.run(None, {"x": np.ones(100_000, np.float32)})[0][0] for session in sessions] == [0, 1, 2]
