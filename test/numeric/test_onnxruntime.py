"""atlas.onnxruntime, beside ONNX Runtime itself: most tests do one thing with both, and compare what comes of it."""

import json
import pickle
import queue
import threading
import warnings

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as real
import pytest

import atlas
import atlas.onnxruntime as ours
from harness import build, floats, ints, normal

pytestmark = pytest.mark.filterwarnings("ignore::atlas.ModelWarning")
on_gpu = pytest.mark.backends("cuda")

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = np.arange(6, dtype=np.float32).reshape(3, 2)
FEED = {"x": X, "k": ints(1, -2)}
MIXED = build(
    """(float[n,2] x, float[2] w, int64[?] k) => (float[?,?] y, float[m,2] z, int64[?] q, float[a] u) {
    y = Add(x, w) z = Neg(y) q = Neg(k) u = Neg(w) }""",
    w=floats(1, 2),
).SerializeToString()
NEG = build("(float[n,2] x) => (float[n,2] y, float[n,2] z) { y = Neg(x) z = Abs(x) }").SerializeToString()
NONZERO = build("(float[3,2] x) => (int64[2,?] y) { y = NonZero(x) }").SerializeToString()
COUNT = build("""(int64 n, float[2] x) => (float[2] y) { y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] v)
    => (bool d, float[2] u) { d = Identity(c) u = Cos(v) }> }""").SerializeToString()
NOISE = build("(float[64] x) => (float[64] y) { y = RandomUniformLike(x) }").SerializeToString()


@pytest.fixture(autouse=True, scope="module")
def shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ATLAS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def on_cpu(ort, model, options=None):
    return ort.InferenceSession(model, options, providers=[CPU])


def plain(value):
    """Something that == compares exactly, types and shapes included."""
    if isinstance(value, np.ndarray):
        return "array", value.dtype, value.shape, value.tolist()
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    if type(value).__name__ == "NodeArg":
        return repr(value) if type(value) is ours.NodeArg else str(value), value.name, value.type, value.shape
    return value


def assert_same(action):
    assert plain(action(ours)) == plain(action(real))


def assert_refused_alike(action, reason):
    with pytest.raises(Exception) as expected:
        action(real)
    with pytest.raises(Exception, match=reason) as found:
        action(ours)
    assert found.type.__name__ == expected.type.__name__
    if str(expected.value).startswith("[ONNXRuntimeError]"):
        assert str(found.value).split(" : ")[:3] == str(expected.value).split(" : ")[:3]
        assert found.type is getattr(ours.capi.onnxruntime_pybind11_state, expected.type.__name__)


def signature(session):
    return [session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()]


# Loading, and metadata


@pytest.mark.parametrize(
    "text",
    [
        "(float[3,2] x) => (float[a,b] y) { y = Neg(x) }",
        "(float[3,2] x) => (float[1,2] y) { y = Neg(x) }",
        "(float[-1,2] x) => (float[-1,2] y) { y = Neg(x) }",
        "(double x, bool[?] unused) => (double y) { y = Neg(x) }",
        "(float16[n,2] x) => (float16[] y, float16[] z, uint8[] w) { y = Neg(x) z = Concat<axis=0>(x, x) w = Cast<to=2>(x) }",
        "(float[n,2] x) => (int64[] y) { y = NonZero(x) }",
    ],
)
def test_inputs_and_outputs_are_described_alike(text):
    assert_same(lambda ort: signature(on_cpu(ort, build(text).SerializeToString())))


@pytest.mark.parametrize("ir_version", [3, 10])
def test_initializers_are_overridable_from_ir_version_4(ir_version):
    model = onnx.load_from_string(MIXED)
    model.ir_version = ir_version
    assert_same(lambda ort: signature(on_cpu(ort, model.SerializeToString())))


@pytest.mark.parametrize("version", [None, -3, 7])
def test_metadata(version):
    model = onnx.load_from_string(NEG)
    model.producer_name, model.domain, model.doc_string, model.graph.doc_string = "maker", "org.x", "héllo", "inner"
    if version is not None:
        model.model_version = version
    onnx.helper.set_model_props(model, {"character": "你\n好" * 100, "empty": ""})
    fields = [name for name in dir(real.ModelMetadata) if not name.startswith("_")]
    assert_same(lambda ort: [getattr(on_cpu(ort, model.SerializeToString()).get_modelmeta(), name) for name in fields])


def test_paths_with_external_data(tmp_path):
    model = build("(float[3,2] x) => (float[3,2] y) { y = Mul(x, w) }", w=X)
    onnx.save(model, path := tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    for source in (path, str(path)):
        assert_same(lambda ort, source=source: on_cpu(ort, source).run(None, {"x": X}))


def test_an_artifact_is_a_model_too(tmp_path):
    atlas.compile(NEG, path := tmp_path / "model.atlas", target="cpu", dims={"n": (1, 4)})
    session = on_cpu(ours, path)
    assert plain([signature(session), session.run(None, {"x": X})]) == plain(
        [signature(on_cpu(real, NEG)), [-X, X]],
    )


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("absent.onnx", "doesn't exist"),
        (".", "not an ONNX file"),
        (b"junk", "not an ONNX file"),
        (NEG[:-9], "not an ONNX file"),
        (b"", "no graph"),
        (bytearray(NEG), "a path or bytes"),
        (build("(float[2] x) => (float[2] y) { y = Nope(x) }").SerializeToString(), "Nope"),
    ],
    ids=["absent", "folder", "junk", "truncated", "empty", "bytearray", "operator"],
)
def test_bad_models_are_refused_alike(source, reason):
    assert_refused_alike(lambda ort: on_cpu(ort, source), reason)


def test_exceptions():
    theirs = {
        name
        for name, value in vars(real.capi.onnxruntime_pybind11_state).items()
        if isinstance(value, type) and issubclass(value, Exception)
    }
    assert all(issubclass(getattr(ours.capi._pybind_state, name), atlas.Error) for name in theirs)
    with pytest.raises(atlas.Error) as raised:
        on_cpu(ours, "absent.onnx")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.code) == (raised.type, str(raised.value), "io_error")


# Runs


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        (None, {}),
        ([], {}),
        (("q", "y", "q"), {}),
        (None, {"x": np.asfortranarray(X)}),
        (None, {"x": [[1, 2], [True, 0.1]]}),
        (None, {"x": [np.ones(2), X[0]]}),
        (None, {"k": [1.7, -2.2]}),
        (None, {"w": None, "stray": None}),
        (None, {"w": floats(5, 6)}),
    ],
)
def test_runs_agree(names, changes):
    assert_same(lambda ort: on_cpu(ort, MIXED).run(names, FEED | changes))


def test_an_override_lasts_for_one_run():
    def action(ort):
        session, w = on_cpu(ort, MIXED), floats(5, 6)
        results = [session.run(["u"], FEED | {"w": w}), session.run(["u"], FEED)]
        w += 2
        return [*results, session.run(["u"], FEED | {"w": w})]

    assert_same(action)


def test_a_scalar_may_be_fed_as_one_element():
    assert_same(lambda ort: on_cpu(ort, COUNT).run(None, {"n": ints(0), "x": X[0]}))


@pytest.mark.parametrize(
    ("names", "feed", "reason"),
    [
        ("y", FEED, "must be a list"),
        (["nope"], FEED, "no output 'nope'"),
        (None, {"x": X}, r"\['k'\]"),
        (None, FEED | {"nope": X}, "no input 'nope'"),
        (None, FEED | {"x": X.astype(np.float64)}, "'x': it is float64"),
        (None, FEED | {"x": X[0]}, r"'x' has the shape \[2\]"),
        (None, FEED | {"x": X.T}, r"'x' has the shape \[2, 3\]"),
        (None, FEED | {"x": [[1, 2], [3]]}, "'x' is a list"),
        (None, FEED | {"x": ((1, 2),)}, "'x' is a tuple"),
        (None, FEED | {"k": [2**70]}, "'k' is a list"),
        (None, FEED | {"k": np.array(["a"])}, "'k': it is str"),
        (None, FEED | {"k": 3}, "'k' is a int"),
        (None, FEED | {"w": X}, "'w'"),
        (None, FEED | {"w": ints(1, 2)}, "'w'"),
    ],
)
def test_bad_runs_are_refused_alike(names, feed, reason):
    assert_refused_alike(lambda ort: on_cpu(ort, MIXED).run(names, feed), reason)


def test_bad_data_is_refused_alike():
    model = build("(float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }").SerializeToString()
    assert_refused_alike(lambda ort: on_cpu(ort, model).run(None, {"x": X[0], "i": [5]}), "out of range")


def run_async(session, feed, options=None):
    answers = queue.Queue()
    session.run_async(None, feed, lambda *answer: answers.put(answer), "mine", options)
    return answers


def test_run_async():
    def action(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 2
        session = on_cpu(ort, NEG, options)
        outputs, data, message = run_async(session, {"x": X[0]}).get(timeout=60)
        return run_async(session, {"x": X}).get(timeout=60), outputs, data, "x" in message

    assert_same(action)


def test_terminate_refuses_a_run():
    def action(ort):
        options = ort.RunOptions()
        options.terminate = True
        on_cpu(ort, NEG).run(None, {"x": X}, options)

    assert_refused_alike(action, "terminate flag")


@pytest.mark.parametrize("on_main_thread", [True, False])
def test_terminate_ends_a_run_in_flight(on_main_thread):
    session, options, endless = on_cpu(ours, COUNT), ours.RunOptions(), {"n": np.array(2**60), "x": X[0]}
    threading.Timer(0.3, setattr, (options, "terminate", True)).start()
    if on_main_thread:
        with pytest.raises(ours.capi.onnxruntime_pybind11_state.Fail, match="terminate flag"):
            session.run(None, endless, options)
    else:
        assert "terminate flag" in run_async(session, endless, options).get(timeout=60)[2]
    # A run that outlasts the period of the check, and has no options, no longer looks at those.
    assert session.run(None, endless | {"n": np.array(1_000_000)})[0] == pytest.approx(0.739085)


def test_random_numbers_are_fresh_unless_seeded(monkeypatch):
    def draw():
        session = on_cpu(ours, NOISE)
        return [session.run(None, {"x": normal(64)})[0].tobytes() for _ in range(2)]

    monkeypatch.setattr(ours._process.defaults, "seed", None)
    assert len({*draw(), *draw()}) == 4
    ours.set_seed(5)
    assert draw() == draw()


# Options and providers


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(kind):
    theirs, options = getattr(real, kind)(), getattr(ours, kind)()
    for name in dir(theirs):
        if not name.startswith("_") and not callable(value := getattr(theirs, name)):
            assert getattr(options, name) == getattr(value, "value", value), name


@pytest.mark.parametrize("kind", ["ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel"])
def test_enums(kind):
    assert_same(lambda ort: {name: int(value) for name, value in getattr(ort, kind).__members__.items()})


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (lambda ort: setattr(ort.SessionOptions(), "threads", 1), "no option 'threads'"),
        (lambda ort: setattr(ort.SessionOptions(), "intra_op_num_threads", "2"), "integer"),
        (lambda ort: ort.SessionOptions().get_session_config_entry("a"), "no entry 'a'"),
        (lambda ort: ort.InferenceSession(NEG, 3), "sess_options"),
        (lambda ort: on_cpu(ort, NEG).run(None, {"x": X}, 3), "run_options"),
        (lambda ort: ort.InferenceSession(NEG, providers=[3], enable_fallback=0), "a provider must be"),
        (lambda ort: ort.InferenceSession(NEG, None, [CPU], [{}, {}], enable_fallback=0), "a dict for each"),
    ],
)
def test_bad_options_are_refused_alike(action, reason):
    assert_refused_alike(action, reason)


@pytest.mark.parametrize(("by", "key"), [("name", "n"), ("denotation", "data_batch")])
def test_free_dimension_overrides(by, key):
    model = onnx.load_from_string(NEG)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"

    def session(ort):
        options = ort.SessionOptions()
        getattr(options, f"add_free_dimension_override_by_{by}")(key, 100)
        options.add_free_dimension_override_by_name("absent", 1)
        return on_cpu(ort, model.SerializeToString(), options)

    x = normal(100, 2)
    assert_same(lambda ort: [signature(session(ort)), session(ort).run(None, {"x": x})])
    assert_refused_alike(lambda ort: session(ort).run(None, {"x": X}), r"takes \[100, 2\]")


@pytest.mark.filterwarnings("ignore:Specified provider", "ignore:Duplicate provider")
@pytest.mark.parametrize(
    "arguments",
    [
        ([(CPU, {"arena_extend_strategy": "kSameAsRequested"})], None),
        ([CPU], [{}]),
        ([CPU, CPU], None),
        (["OpenVINOExecutionProvider", CPU], None),
        (["Unheard"], None),
        (CPU, None),
    ],
)
def test_providers_that_end_on_the_cpu(arguments):
    def action(ort):
        session = ort.InferenceSession(NEG, None, *arguments)
        before = session.get_providers(), session.get_provider_options()
        session.set_providers([CPU])
        return before, session.get_providers(), session.run(None, {"x": X})

    assert_same(action)


def test_a_fall_back_is_reported_unless_the_log_is_quiet():
    absent = [(CUDA, {"device_id": 999})]
    with pytest.warns(atlas.ModelWarning, match="not available|running on the CPU"):
        assert ours.InferenceSession(NONZERO, providers=absent).get_providers() == [CPU]
    options = ours.SessionOptions(log_severity_level=3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ours.InferenceSession(NEG, options, absent)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(atlas.Error, match="would run on the CPU"):
        ours.InferenceSession(NEG, options, absent)


def test_threads_reach_the_runtime():
    with pytest.raises(atlas.Error, match="1024"):
        on_cpu(ours, NEG, ours.SessionOptions(intra_op_num_threads=2000))


def test_atlas_options():
    session = ours.InferenceSession(NEG, providers=[CPU], dims={"n": (0, 100), "absent": 1})
    assert [session.run(None, {"x": normal(n, 2)})[0].shape for n in (0, 100)] == [(0, 2), (100, 2)]


def test_profiling_writes_a_trace(tmp_path):
    session = on_cpu(ours, NEG, ours.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p")))
    session.run(None, {"x": X})
    with open(session.end_profiling()) as file:
        assert any(event["ph"] == "X" for event in json.load(file)["traceEvents"])
    assert session.end_profiling() == ""


def test_what_cannot_be_honoured_says_so(tmp_path):
    with pytest.raises(ours.capi.onnxruntime_pybind11_state.NotImplemented, match="CustomOp"):
        ours.SessionOptions().register_custom_ops_library("ops.so")
    with pytest.warns(atlas.ModelWarning, match="is not written"):
        on_cpu(ours, NONZERO, ours.SessionOptions(optimized_model_filepath=str(tmp_path / "out.onnx")))


# Values and bindings


def describe(value):
    queries = "device_name shape data_type element_type tensor_size_in_bytes has_value is_tensor is_tensor_sequence"
    return [getattr(value, query)() for query in queries.split()]


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_values_share_their_arrays(dtype):
    def action(ort):
        array = X.astype(dtype)
        value = ort.OrtValue.ortvalue_from_numpy(array)
        value.update_inplace(np.ones_like(array))
        borrowed = ort.OrtValue.from_dlpack(value)
        made = ort.OrtValue.ortvalue_from_shape_and_type([2, 0], array.dtype.type)
        addresses = {array.ctypes.data, value.data_ptr(), borrowed.data_ptr(), value.numpy().ctypes.data}
        return describe(value), describe(borrowed), describe(made), array, np.asarray(borrowed), len(addresses)

    assert_same(action)


def test_values_of_bfloat16():
    array = X.astype(ml_dtypes.bfloat16)
    bits, number = array.view(np.uint16), onnx.TensorProto.BFLOAT16
    assert_same(lambda ort: describe(ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, number)))
    value = ours.OrtValue.from_dlpack(ours.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, number))
    assert plain(value.numpy()) == plain(array)


def test_a_borrowed_tensor_outlives_its_names():
    array = np.from_dlpack(ours.OrtValue.from_dlpack(np.full(1 << 20, 3.0)))
    np.zeros(1 << 20).fill(1)
    assert (array == 3).all()


def test_runs_with_values():
    def action(ort):
        session, feed = on_cpu(ort, NEG), {"x": ort.OrtValue.ortvalue_from_numpy(X.T.copy().T)}
        values = session.run_with_ort_values(["z", "y"], feed)
        return session.run(None, feed), [(describe(value), value.numpy()) for value in values]

    assert_same(action)


def test_bindings_read_and_write_the_callers_memory():
    def action(ort):
        session, x, z = on_cpu(ort, NEG), -X, np.zeros_like(X)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
        binding.bind_output("y")
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        first = binding.copy_outputs_to_cpu()
        x *= 2
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return first, z, [value.numpy().copy() for value in binding.get_outputs()]

    assert_same(action)


@pytest.mark.parametrize(
    ("model", "target"), [(NONZERO, lambda x: np.zeros((2, 5), np.int64)), (NEG, lambda x: x)], ids=["data", "input"]
)
def test_outputs_that_a_run_cannot_write_itself(model, target):
    def action(ort):
        session, x = on_cpu(ort, model), X.copy()
        binding, y = session.io_binding(), target(x)
        binding.bind_cpu_input("x", x)
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
        session.run_with_iobinding(binding)
        return y

    assert_same(action)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda binding, make: binding.clear_binding_outputs(), "no output is bound"),
        (lambda binding, make: binding.clear_binding_inputs(), "missing: 'x'"),
        (lambda binding, make: binding.bind_cpu_input("q", X), "no input 'q'"),
        (lambda binding, make: binding.bind_cpu_input("x", ints(1)), "it is int64"),
        (lambda binding, make: binding.bind_output("q"), "no output 'q'"),
        (lambda binding, make: binding.bind_output("y", buffer_ptr=X.ctypes.data), "needs an element_type"),
        (lambda binding, make: binding.bind_ortvalue_output("y", make([1, 2], np.float32)), r"its array \[1, 2\]"),
        (lambda binding, make: binding.bind_ortvalue_output("y", make([3, 2], np.int32)), "it is int32"),
        (lambda binding, make: make([2], np.float32).update_inplace(X), r"float32\[3, 2\] to float32\[2\]"),
    ],
)
def test_bad_bindings_are_refused_alike(change, reason):
    def action(ort):
        session = on_cpu(ort, NEG)
        binding = session.io_binding()
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        change(binding, ort.OrtValue.ortvalue_from_shape_and_type)
        session.run_with_iobinding(binding)

    assert_refused_alike(action, reason)


# On a GPU


@on_gpu
def test_the_gpu_is_the_default(backend):
    session = ours.InferenceSession(MIXED)
    assert (ours.get_device(), session.get_providers()) == ("GPU", [CUDA, CPU])
    assert plain(session.run(None, FEED)) == plain(on_cpu(real, MIXED).run(None, FEED))
    session.set_providers([CPU])
    assert session.get_providers() == [CPU]


@on_gpu
def test_use_tf32_chooses_the_precision(backend):
    if not atlas.devices()[0].tf32:
        pytest.skip("this card has no TF32")
    a, b = normal(512, 512), normal(512, 512)
    model = build("(float[512,512] a, float[512,512] b) => (float[512,512] y) { y = MatMul(a, b) }").SerializeToString()

    def error(use_tf32):
        session = ours.InferenceSession(model, providers=[(CUDA, {"use_tf32": use_tf32})])
        return np.abs(session.run(None, {"a": a, "b": b})[0] - a.astype(np.float64) @ b).max()

    assert error(0) < 1e-3 < error(1)


@on_gpu
def test_values_stay_on_the_gpu_between_runs(backend):
    session = ours.InferenceSession(NEG, providers=[CUDA])
    x, z = ours.OrtValue.ortvalue_from_numpy(X, "cuda"), ours.OrtValue.ortvalue_from_shape_and_type([3, 2], 1, "cuda")
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", "cuda")
    binding.bind_ortvalue_output("z", z)
    binding.synchronize_inputs()
    for expected in (-X, X, -X):
        session.run_with_iobinding(binding)
        y = binding.get_outputs()[0]
        assert plain([y.device_name(), y.numpy(), z.numpy()]) == plain(["cuda", expected, X])
        binding.bind_ortvalue_input("x", ours.OrtValue.from_dlpack(y))
    x.update_inplace(2 * X)
    for each in (session, on_cpu(ours, NEG)):
        assert plain(each.run(["y"], {"x": x})) == plain([-2 * X])


@on_gpu
def test_an_output_on_the_gpu_may_be_sized_by_data(backend):
    session = ours.InferenceSession(NONZERO, providers=[CUDA])
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    assert plain(binding.copy_outputs_to_cpu()) == plain([np.array(np.nonzero(X))])


@on_gpu
def test_pytorch_tensors_and_streams(backend):
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream()
    session = ours.InferenceSession(NEG, providers=[(CUDA, {"user_compute_stream": stream.cuda_stream})])
    binding, x = session.io_binding(), torch.zeros(3, 2, device="cuda")
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        x += 1
    session.run_with_iobinding(binding)
    assert torch.equal(torch.from_dlpack(binding.get_outputs()[0]), -x)
