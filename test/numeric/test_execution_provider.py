"""The plugin execution provider, inside the installed ONNX Runtime. What ran where is read from that one's profile."""

import concurrent.futures
import json
import os
import re
import stat
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import atlas
from harness import TOLERANCES, assert_close, ints, normal

PROVIDER = "AtlasExecutionProvider"
VERSION = int(onnxruntime.__version__.split(".")[1])

pytestmark = pytest.mark.backends("cpu", "cuda")
on_the_cpu = pytest.mark.backends("cpu")


@pytest.fixture(scope="module", autouse=True)
def plugin():
    onnxruntime.register_execution_provider_library(PROVIDER, atlas.execution_provider_library())
    yield
    onnxruntime.unregister_execution_provider_library(PROVIDER)


def build(text, **constants):
    opsets = '"": 20, "ai.onnx.ml": 3, "com.microsoft": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> g {text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    return model


def open_session(source, config=(), profile_prefix=None, **provider_options):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 1
    if profile_prefix:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_prefix)
    for key, value in dict(config).items():
        options.add_session_config_entry(key, value)
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]
    options.add_provider_for_devices(devices, provider_options)
    return onnxruntime.InferenceSession(source, options, enable_fallback=0)


class Subject:
    """A session with the plugin, and one without."""

    def __init__(self, model, folder, capture, config=(), **options):
        source = str(model) if isinstance(model, Path) else model.SerializeToString()
        self.capture, self.logged = capture, ""
        self.session = open_session(source, config, folder / "profile", **options)
        self.peer = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])

    def check(self, tolerance=TOLERANCES["fp32"], **feed):
        for actual, expected in zip(self.session.run(None, feed), self.peer.run(None, feed), strict=True):
            if isinstance(expected, list):
                assert all(np.allclose(*pair) for pair in zip(actual, expected, strict=True))
            else:
                assert actual.dtype == expected.dtype
                assert_close(actual, expected, tolerance)

    def log(self):
        self.logged += self.capture.readouterr().err
        return self.logged

    def compiles(self):
        """The inputs of each compile so far."""
        return re.findall(r"\] compiling .* for (?:cpu|cuda:0): (.*?)(?:\x1b|$)", self.log(), re.MULTILINE)

    def kernels(self, falls_back=False):
        """The operator of each node that has run, sorted, with ATLAS for a partition."""
        assert ("ATLAS can't run" in self.log()) == falls_back
        events = json.loads(Path(self.session.end_profiling()).read_text())
        nodes = {event["name"]: event["args"] for event in events if event["name"].endswith("_kernel_time")}
        return sorted("ATLAS" if node["provider"] == PROVIDER else node["op_name"] for node in nodes.values())


@pytest.fixture
def subject(backend, tmp_path, capfd, model_cache):
    def make(model, config=(), **options):
        return Subject(model, tmp_path, capfd, config, **{"device": backend.device, "precision": "fp32"} | options)

    return make


def classifier():
    """From texts, by way of counts of their words, to a network."""
    return build(
        """(string[n] text) => (float[n,4] scores, int64[n] label) {
            words, lengths = StringSplit(text)
            counts = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0, ngram_counts=[0],
                                     ngram_indexes=[0,1,2,3,4], pool_strings=["a", "good", "bad", "film", "book"]>(words)
            first = Gemm(counts, w1, b1)
            hidden = Relu(first)
            logits = MatMul(hidden, w2)
            scores = Softmax(logits)
            label = ArgMax<axis=1, keepdims=0>(scores)
        }""",
        w1=normal(5, 96),
        b1=normal(96),
        w2=normal(96, 4, scale=0.2),
    )


def texts(count):
    return np.array((["a good film", "a bad bad book", "good"] * count)[:count], object)


def dense(**weights):
    return build("(float[n,40] x) => (float[n,30] y) { t = MatMul(x, w) y = Tanh(t) }", **weights)


# What is taken


def test_a_network_after_string_operators(subject, backend):
    tested = subject(classifier())
    for count in (1, 3, 700):
        tested.check(text=texts(count))
    assert tested.kernels() == ["ATLAS", "StringSplit", "TfIdfVectorizer"]
    assert "node 'counts': TfIdfVectorizer: 'words' holds strings" in tested.log()
    assert len(tested.compiles()) == 1
    assert re.search(rf" for {backend.device}(:0)?: counts\[", tested.log())


def test_networks_around_operators_of_ai_onnx_ml(subject):
    model = build(
        """(string[n] colour, float[n,6] x) => (float[n,6] y) {
            id = ai.onnx.ml.LabelEncoder<keys_strings=["red", "green"], values_int64s=[1, 2], default_int64=0>(colour)
            embedded = Gather(table, id)
            sum = Add(embedded, x)
            unit = ai.onnx.ml.Normalizer<norm="L2">(sum)
            beside = Exp(x)
            product = MatMul(unit, w)
            y = Mul(product, beside)
        }""",
        table=normal(3, 6),
        w=normal(6, 6),
    )
    tested = subject(model)
    tested.check(colour=np.array(["green", "blue", "red"], object), x=normal(3, 6))
    assert tested.kernels() == ["ATLAS", "ATLAS", "LabelEncoder", "Normalizer"]
    assert "x[n,6]" in tested.compiles()[1], "Exp belongs with its only reader"


def test_every_type_crosses_the_boundary_both_ways(subject):
    types = ["bool", "float16", "float", "double", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
    numbers = {name: getattr(onnx.TensorProto, name.upper()) for name in types}
    model = build(
        f"(string[n] text) => ({', '.join(f'{name}[2,n] y_{name}' for name in types)}) {{"
        + " ".join(f"x_{name} = Cast<to={number}>(text)" for name, number in numbers.items())
        + " ".join(f" y_{name} = Expand(x_{name}, rows)" for name in types)
        + "}",
        rows=ints(2, 1),
    )
    tested = subject(model)
    tested.check(text=np.array(["1", "0", "100"], object))
    assert tested.kernels() == ["ATLAS", *["Cast"] * len(types)]


def test_operators_of_com_microsoft_and_weights_of_4_bits(subject):
    model = build(
        """(float[n,64] x) => (float[n,32] y) {
            a = com.microsoft.BiasGelu(x, bias)
            b = com.microsoft.MatMulNBits<K=64, N=64, bits=4, block_size=32>(a, packed, scales)
            w = DequantizeLinear(nibbles, step)
            y = MatMul(b, w)
        }""",
        bias=normal(64),
        packed=np.arange(64 * 32).reshape(64, 2, 16).astype(np.uint8),
        scales=normal(128),
        step=np.float32(0.1),
    )
    model.opset_import[0].version = 21
    codes = bytes(range(256)) * 4
    model.graph.initializer.append(helper.make_tensor("nibbles", onnx.TensorProto.INT4, [64, 32], codes, raw=True))
    tested = subject(model)
    tested.check(x=normal(3, 64), tolerance=TOLERANCES["tf32"])  # ONNX Runtime rounds the input of its 4-bit product.
    assert tested.kernels() == ["ATLAS"]


@on_the_cpu
def test_a_function_of_the_model(subject):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20, "mine": 1]>
        g (float[n] x) => (float[n] y) { a = Neg(x) b = mine.Square(a) y = Exp(b) }
        <domain: "mine", opset_import: ["": 20]> Square (v) => (w) { w = Mul(v, v) }""")
    tested = subject(model)
    tested.check(x=normal(5))
    assert tested.kernels() == ["ATLAS"]
    assert "ATLAS leaves" not in tested.log()


@on_the_cpu
def test_external_weights(subject, tmp_path):
    onnx.save(dense(w=normal(40, 30)), tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    tested = subject(tmp_path / "model.onnx")
    (tmp_path / "weights.bin").unlink()
    tested.check(x=normal(2, 40))
    tested.check(x=normal(0, 40))
    assert tested.kernels() == ["ATLAS"]


@on_the_cpu
def test_a_weight_that_the_caller_overrides(subject):
    tested = subject(build("(float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }", w=normal(3)))
    tested.check(x=normal(3))
    tested.check(x=normal(3), w=normal(3))
    assert tested.kernels() == ["ATLAS"]


# Control flow


def test_branches_and_a_loop_that_capture_outer_values(subject):
    model = build(
        """(bool c, int64 trips, float[n,40] x) => (float[n,40] y) {
            a = Tanh(x)
            b = If(c) <then_branch = t () => (float[n,40] r) { r = MatMul(a, w) },
                       else_branch = e () => (float[n,40] s) <float[1] own = {3}> { p = Mul(x, own) s = Add(p, a) }>
            y = Loop(trips, "", b) <body = l (int64 i, bool go, float[n,40] v) => (bool on, float[n,40] next) {
                on = Identity(go) q = MatMul(v, w) next = Add(q, a) }>
        }""",
        w=normal(40, 40, scale=0.1),
    )
    tested = subject(model)
    for condition, trips, rows in ((True, 2, 3), (False, 0, 50)):
        tested.check(c=np.array(condition), trips=np.array(trips), x=normal(rows, 40))
    assert tested.kernels() == ["ATLAS"]
    assert len(tested.compiles()) == 1


@on_the_cpu
def test_an_input_that_only_the_branches_read(subject):
    model = build("""(bool c, float[n] x) => (float[n] y) {
        y = If(c) <then_branch = t () => (float[n] r) { r = Exp(x) }, else_branch = e () => (float[n] s) { s = Neg(x) }>
    }""")
    tested = subject(model)
    for condition in (True, False):
        tested.check(c=np.array(condition), x=normal(4))
    expected = ["ATLAS"] if VERSION >= 27 else ["ATLAS", "ATLAS", "If"] if VERSION >= 25 else ["Exp", "If", "Neg"]
    assert tested.kernels() == expected


@on_the_cpu
@pytest.mark.skipif(VERSION < 25, reason="ONNX Runtime fuses in subgraphs from 1.25")
def test_a_network_in_a_branch_that_has_strings(subject):
    model = build("""(bool c, string[n] text, float[n] x) => (float[n] y) {
        y = If(c) <then_branch = t () => (float[n] r) { p = Cast<to=1>(text) q = Add(p, x) r = Exp(q) },
                   else_branch = e () => (float[n] s) { s = Neg(x) }>
    }""")
    tested = subject(model)
    tested.check(c=np.array(True), text=np.array(["0.5", "2"], object), x=normal(2))
    assert tested.kernels() == ["ATLAS", "Cast", "If"]


@on_the_cpu
@pytest.mark.skipif(VERSION < 25, reason="ONNX Runtime fuses in subgraphs from 1.25")
def test_the_decoder_inside_a_beam_search(subject):
    model = build(
        """(int32[b,s] prompt) => (int32[] sequences) {
            sequences = com.microsoft.BeamSearch<eos_token_id=0, pad_token_id=0, decoder = d (
                int32[b,s] input_ids, int32[b,s] position_ids, int32[b,s] attention_mask, float[2,b,1,p,8] past_0
            ) => (float[b,s,20] logits, float[2,b,1,t,8] present_0) {
                embedded = Gather(table, input_ids)
                head = Unsqueeze(embedded, first_and_third)
                pair = Concat<axis=0>(head, head)
                present_0 = Concat<axis=3>(past_0, pair)
                context = ReduceSum<keepdims=0>(present_0, first_and_fourth)
                hidden = Add(embedded, context)
                logits = MatMul(hidden, w)
            }>(prompt, max_length, min_length, beams, returned, penalty, penalty)
        }""",
        penalty=np.float32([1]),
        **{name: np.int32([n]) for name, n in {"max_length": 9, "min_length": 9, "beams": 3, "returned": 2}.items()},
    )
    own = {"table": normal(20, 8), "w": normal(8, 20), "first_and_third": ints(0, 2), "first_and_fourth": ints(0, 3)}
    model.graph.node[0].attribute[-1].g.initializer.extend(numpy_helper.from_array(v, k) for k, v in own.items())
    tested = subject(model)
    tested.check(prompt=np.int32([[3, 5, 7], [2, 4, 6]]))
    assert tested.kernels() == ["ATLAS", "BeamSearch"]


@on_the_cpu
def test_sequences_stay_on_one_side(subject):
    model = build(
        """(float[4,3] x) => (float[3,4] y, seq(float[1,3]) rows) {
            parts = SplitToSequence<keepdims=0>(x)
            y = ConcatFromSequence<axis=1, new_axis=1>(parts)
            e = Exp(x)
            rows = SplitToSequence(e)
        }"""
    )
    tested = subject(model)
    tested.check(x=normal(4, 3))
    assert tested.kernels() == ["ATLAS", "SplitToSequence"]


# Sizes


def test_an_output_whose_size_comes_from_data(subject):
    tested = subject(build("(float[n] x) => (int64[1,k] y) { r = Relu(x) y = NonZero(r) }"))
    for x in (normal(9), -np.ones(4, np.float32), normal(3000)):
        tested.check(x=x)
    assert tested.kernels() == ["ATLAS"]
    assert len(tested.compiles()) == 1


def test_an_output_whose_rank_comes_from_data(subject):
    model = build(
        """(bool c, float[n,3] x) => (float[] y) {
            a = Exp(x)
            y = If(c) <then_branch = t () => (float[n,3] r) { r = Neg(a) },
                       else_branch = e () => (float[n] s) { s = ReduceSum<keepdims=0>(a, last) }>
        }""",
        last=ints(1),
    )
    tested = subject(model)
    for condition, rows in ((True, 2), (False, 5), (True, 1), (False, 1)):
        tested.check(c=np.array(condition), x=normal(rows, 3))
    assert tested.kernels() == ["ATLAS"]


@on_the_cpu
def test_random_numbers_are_fresh_in_every_run_and_session(subject):
    model = build("(float[n] x) => (float[n] y) { r = RandomUniformLike(x) y = Add(x, r) }")
    sessions = [subject(model), subject(model)]
    draws = [tested.session.run(None, {"x": np.zeros(8, np.float32)})[0] for tested in sessions * 2]
    assert len({values.tobytes() for values in draws}) == 4
    assert sessions[1].kernels() == ["ATLAS"]


@on_the_cpu
def test_it_specialises_on_a_value_and_keeps_the_result(subject):
    tested = subject(build("(float[n,3,4] x, int64[1] axes) => (float[a,b] y) { y = ReduceSum<keepdims=0>(x, axes) }"))
    for rows, axis in ((2, 1), (5, 2), (7, 1)):
        tested.check(x=normal(rows, 3, 4), axes=ints(axis))
    assert tested.compiles() == ["x[n,3,4], axes[1] frozen"] * 2
    assert tested.kernels() == ["ATLAS"]


@on_the_cpu
def test_it_specialises_on_ranks(subject):
    tested = subject(build("(float[] x) => (float[] y) { y = Softmax(x) }"))
    for shape in ((3,), (2, 5), (4, 9)):
        tested.check(x=normal(*shape))
    assert [inputs for inputs in tested.compiles() if "?" in inputs] == ["x[?]", "x[?,?]"]
    assert tested.kernels() == ["ATLAS"]


@on_the_cpu
def test_sizes_that_belie_their_names(subject):
    tested = subject(build("(float[n] a, float[n] b) => (float[] y, float[] z) { y = Neg(a) z = Exp(b) }"))
    for sizes in ((3, 3), (2, 5), (7, 4), (0, 4), (2, 5)):
        tested.check(a=normal(sizes[0]), b=normal(sizes[1]))
    assert len(tested.compiles()) == 3
    assert tested.kernels() == ["ATLAS"]


@on_the_cpu
def test_an_extent_of_one_broadcasts(subject):
    tested = subject(build("(float[n] a, float[m] b) => (float[] y) { y = Add(a, b) }"))
    for sizes in ((3, 3), (1, 5), (1, 6), (4, 1)):
        tested.check(a=normal(sizes[0]), b=normal(sizes[1]))
    assert tested.kernels() == ["ATLAS"]


# Refusals and errors

# The compiler takes 16 axes at most.
TOO_MANY_AXES = ints(*range(1, 17))


@on_the_cpu
def test_a_refused_node_is_left_and_reported(subject):
    model = build(
        "(float[n] x) => (float[n] y) { a = Exp(x) [tall] b = Unsqueeze(a, axes) c = Squeeze(b, axes) y = Sqrt(c) }",
        axes=TOO_MANY_AXES,
    )
    tested = subject(model)
    tested.check(x=normal(3))
    assert tested.kernels() == ["ATLAS", "ATLAS", "Squeeze", "Unsqueeze"]
    assert re.search(r"\[W:.*ATLAS leaves 2 nodes to ONNX Runtime:\n  node 'tall': Unsqueeze: .*16", tested.log())


@on_the_cpu
def test_a_model_of_which_every_node_is_refused(subject):
    inputs, outputs = (", ".join(f"float[{shape}] {v}{i}" for i in range(12)) for v, shape in (("x", 2), ("y", "")))
    nodes = " ".join(f"y{i} = Unsqueeze(x{i}, axes)" for i in range(12))
    tested = subject(build(f"({inputs}) => ({outputs}) {{ {nodes} }}", axes=TOO_MANY_AXES))
    tested.check(**{f"x{i}": normal(2) for i in range(12)})
    assert tested.kernels() == ["Unsqueeze"] * 12
    assert "ATLAS leaves 12 nodes" in tested.log()
    assert len(re.findall(r"node 'y\d+': Unsqueeze", tested.log())) == 12
    assert tested.log().count("ATLAS refused 8 other nodes of this operator") == 4


def refused_in_some_runs():
    text = "(float[n,40] x, int64[k] axes) => (float[] y) { t = MatMul(x, w) [tall] y = Unsqueeze(t, axes) }"
    return build(text, w=normal(40, 30))


@on_the_cpu
def test_a_refusal_in_a_run_is_run_by_onnx_runtime_and_reported(subject):
    tested = subject(refused_in_some_runs())
    tested.check(x=normal(2, 40), axes=ints(0))
    assert "[W:" not in tested.log()
    for _ in range(2):
        tested.check(x=normal(2, 40), axes=TOO_MANY_AXES)
    assert len(re.findall(r"\[W:.*ATLAS can't run the 2 nodes .*node 'tall'", tested.log())) == 1
    assert tested.kernels(falls_back=True) == ["ATLAS"]


@on_the_cpu
def test_the_session_may_forbid_that(subject):
    tested = subject(refused_in_some_runs(), {"session.disable_cpu_ep_fallback": "1"})
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*node 'tall'"):
        tested.check(x=normal(2, 40), axes=TOO_MANY_AXES)


def test_bad_data_names_the_node_and_the_session_goes_on(subject):
    tested = subject(build("(int64[n] ids) => (float[n,8] y) { [embed] y = Gather(table, ids) }", table=normal(5, 8)))
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*node 'embed': an index is out of range"):
        tested.session.run(None, {"ids": ints(1, 5)})
    tested.check(ids=ints(1, 4))
    assert len(tested.compiles()) == 1


@on_the_cpu
def test_sizes_that_the_model_cannot_take_cost_no_compile(subject):
    tested = subject(build("(float[n] a, float[m] b) => (float[] y) { [sum] y = Add(a, b) }"))
    with pytest.raises(Exception, match=r"(?s)INVALID_ARGUMENT.*'sum'"):
        tested.session.run(None, {"a": normal(3), "b": normal(4)})
    tested.check(a=normal(2), b=normal(2))
    assert len(tested.compiles()) == 1
    assert tested.kernels() == ["ATLAS"]


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("devise", "cpu", "unknown option 'devise'"),
        ("device", "tpu", "'tpu'"),
        ("device", "cuda:99", "cuda|CUDA"),
        ("precision", "half", "'half' is not one of tf32"),
        ("threads", "-1", "'threads' must be a number"),
    ],
)
def test_bad_options(option, value, message):
    with pytest.raises(Exception, match=message):
        open_session(dense(w=normal(40, 30)).SerializeToString(), **{option: value})


# Runs


def test_concurrent_runs(subject):
    tested = subject(dense(w=normal(40, 30)), threads="1")
    inputs = [normal(i % 9, 40) for i in range(200)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda x: tested.check(x=x), inputs))
    assert tested.compiles() == ["x[n,40]", "x[0,40]"]


def test_an_output_that_is_bound_to_an_input(subject):
    session = subject(build("(float[30,30] x) => (float[30,30] y) { y = Transpose(x) }")).session
    x = normal(30, 30)
    value = onnxruntime.OrtValue.ortvalue_from_numpy(x.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(value.numpy(), x.T)

    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(normal(29, 30)))
    with pytest.raises(Exception, match=r"29|shape"):
        session.run_with_iobinding(binding)


@pytest.mark.backends("cuda")
def test_the_gpu_is_the_default_and_does_the_work(subject):
    tested = subject(dense(w=normal(40, 30)), device="auto", precision="fp16")
    tested.check(x=normal(64, 40), tolerance=TOLERANCES["fp16"])
    assert " for cuda:0: " in tested.log()
    with pytest.raises(AssertionError):
        tested.check(x=normal(64, 40), tolerance=1e-6)


# The cache


@on_the_cpu
def test_the_cache(subject, tmp_path):
    model, x, folder = dense(w=normal(40, 30)), normal(2, 40), tmp_path / "my cache"

    def compiles(model, **options):
        tested = subject(model, **{"cache_dir": str(folder)} | options)
        tested.check(x=x)
        return len(tested.compiles())

    assert [compiles(model), compiles(model)] == [1, 0]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert [compiles(model), compiles(model)] == [1, 0]
    assert compiles(dense(w=normal(40, 30))) == 1
    assert compiles(model, precision="tf32") == 1
    assert compiles(model, cache_dir="none") == 1
    assert compiles(model, cache_dir=os.devnull) == 1
    assert not (tmp_path / "cache").exists()
