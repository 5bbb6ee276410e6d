"""The ways that a model can be stored and specialised: external data, functions, --shape and --bind."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper

from harness import build, ints, normal, reference

pytestmark = pytest.mark.backends("cpu")

DENSE = "(float[3,40] x) => (float[3,5] y) { y = MatMul(x, w) }"


def move_weight_out(model, location, path, offset=0):
    weight = model.graph.initializer[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(offset) + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    weight.external_data.add(key="offset", value=str(offset))


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("offset", [0, 3, 4096])
def test_external_data(backend, tmp_path, offset):
    x, w = normal(3, 40), normal(40, 5)
    model = build(DENSE, w=w)
    move_weight_out(model, "data/weights.bin", tmp_path / "data" / "weights.bin", offset)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    backend.compile(tmp_path / "model.onnx").check([x], [x @ w])


def test_external_data_from_a_file_that_the_caller_names(backend, tmp_path):
    x, w = normal(3, 40), normal(40, 5)
    model = build(DENSE, w=w)
    move_weight_out(model, "absent.bin", tmp_path / "elsewhere.bin", offset=8)
    backend.compile(model, f"--external-data {tmp_path / 'elsewhere.bin'}").check([x], [x @ w])


@pytest.mark.backends("cpu", "cuda")
def test_hugging_face_cache_layout(backend, tmp_path):
    x, w = normal(3, 40), normal(40, 5)
    model = build(DENSE, w=w)
    move_weight_out(model, "model.onnx_data", tmp_path / "blobs" / "a1")
    (tmp_path / "blobs" / "b2").write_bytes(model.SerializeToString())
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx_data").symlink_to("../../blobs/a1")
    (snapshot / "model.onnx").symlink_to("../../blobs/b2")
    backend.compile(snapshot / "model.onnx").check([x], [x @ w])


@pytest.mark.parametrize(
    "name", ["BOOL", "INT8", "UINT16", "INT32", "UINT32", "INT64", "UINT64", "FLOAT16", "BFLOAT16", "DOUBLE"]
)
def test_weights_in_typed_fields(backend, name):
    data_type = TensorProto.DataType.Value(name)
    values = np.arange(-10, 10).astype(helper.tensor_dtype_to_np_dtype(data_type))
    model = build(f"() => ({name.lower()}[20] y) {{ y = Identity(w) }}")
    model.graph.initializer.append(helper.make_tensor("w", data_type, [20], values))
    assert not model.graph.initializer[0].raw_data
    backend.compile(model).check([], [values], tolerance=0)


def test_local_functions(backend):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20, "local": 1]>
        g (float[2,3] x) => (float[2,3] y) { t = local.Outer<slope=0.5>(x) y = local.Inner(t) }
        <domain: "local", opset_import: ["": 20, "local": 1]>
        Outer<slope>(x) => (y) { t = local.Inner<alpha: float=@slope>(x) y = Add(t, x) }
        <domain: "local", opset_import: ["": 20]>
        Inner<alpha: float=0.25>(x) => (y) { y = LeakyRelu<alpha: float=@alpha>(x) }""")
    x = normal(2, 3)
    backend.compile(model).check([x], [np.where(x < 0, 1.5 * 0.25, 2) * x])


def test_known_condition_picks_a_branch(backend):
    text = """(float[4,1] x) => (float[4] y) {
        n = Shape<start=1>(x) c = Equal(n, one)
        y = If(c) <then_branch = t () => (float[4] s) { s = Squeeze(x, one) }, else_branch = e () => (float[4,1] p) { p = Identity(x) }> }"""
    backend.check(text, one=ints(1))


def test_shape_flag(backend):
    model = build("(float[n,?] x, float[n] z) => (float[] y) { t = Transpose(x) y = Add(t, z) }")
    backend.compile(model, "--precision fp32 --shape x=2x5").check([normal(2, 5), normal(2)])


@pytest.mark.parametrize("suffix", [".npy", ".pb"])
def test_bind(backend, tmp_path, suffix):
    model = build("(int64[2] s, float[6] x) => (float[] y) { y = Reshape(x, s) }")
    shape, x, path = ints(3, 2), normal(6), tmp_path / f"s{suffix}"
    np.save(path, shape) if suffix == ".npy" else onnx.save_tensor(numpy_helper.from_array(shape), path)
    backend.compile(model, ["--bind", f"s={path}"]).check([x], reference(model, [shape, x]))


def test_bind_replaces_a_default(backend, tmp_path):
    model = build("(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=normal(2))
    x, w = normal(2), normal(2)
    np.save(tmp_path / "w.npy", w)
    backend.compile(model, ["--bind", f"w={tmp_path / 'w.npy'}"]).check([x], [x + w])


def test_long_chain(backend):
    count = 3000
    nodes = " ".join(f"s{i + 1} = Identity(s{i}) x{i + 1} = Neg(x{i})" for i in range(count))
    backend.check(f"(float[6] x0) => (float[2,3] y) {{ {nodes} y = Reshape(x{count}, s{count}) }}", s0=ints(2, 3))
