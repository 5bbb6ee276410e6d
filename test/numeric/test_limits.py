"""Models at the limits that docs/onnx.md states, and past them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from harness import build, compile_confined, ints, normal, succeed


def calls(depth, fan_out):
    """Functions that each call the next, `fan_out` times."""
    model = build("(float[2] x) => (float[2] y) { y = local.f0(x) }")
    model.opset_import.add(domain="local", version=1)
    for level in range(depth):
        callee = (f"f{level + 1}", "local") if level + 1 < depth else ("Identity", "")
        nodes = [helper.make_node(callee[0], [f"v{i}"], [f"v{i + 1}"], domain=callee[1]) for i in range(fan_out)]
        model.functions.append(helper.make_function("local", f"f{level}", ["v0"], [f"v{fan_out}"], nodes, []))
    return model


def branches(depth):
    text = "y0 = Neg(x)"
    for i in range(depth):
        text = f"""y{i + 1} = If(c) <then_branch = a () => (float[2] y{i}) {{ {text} }},
                                     else_branch = b () => (float[2] z{i}) {{ z{i} = Abs(x) }}>"""
    return build(f"(bool c, float[2] x) => (float[2] y{depth}) {{ {text} }}")


def deep_branches(depth):
    """Deeper than protobuf will copy, so it is built in place."""
    model = build("(bool c) => (bool y) {}")
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If", input=["c"], output=["y"]).attribute.add(name="then_branch").g
    return model


def doubling(operator, count):
    nodes = " ".join(f"x{i + 1} = {operator}(x{i}, x{i})" for i in range(count))
    return build(f"(float[2] x0) => (float[] x{count}) {{ {nodes} }}")


def claimed_weight(*shape):
    model = build("(float[1] x) => (float[] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=shape)
    return model


def tangled_extent(count):
    nodes = " ".join(f"t{i} = Slice(x{i}, a, b) x{i + 1} = Concat<axis=0>(t{i}, x{i})" for i in range(count))
    return build(f"(float[n] x0) => (float[] x{count}) {{ {nodes} }}", a=ints(-300), b=ints(400))


PAST_LIMITS = {
    "formula": (lambda: tangled_extent(40), "limit of 1000 terms"),
    "nested_functions": (lambda: calls(70, 1), "64 deep"),
    "nested_branches": (lambda: deep_branches(90), "nested"),
    "expanded_functions": (lambda: calls(40, 2), "nodes"),
    "rank": (lambda: build("(float[1] x) => (float[] y) { y = Reshape(x, s) }", s=ints(*[1] * 17)), "limit is 16"),
    "elements": (lambda: doubling("Concat<axis=0>", 60), "2^48"),
    "weight": (lambda: claimed_weight(1 << 40), "holds 0 bytes"),
}


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_past_a_limit(tmp_path, name):
    make, word = PAST_LIMITS[name]
    status, messages, seconds, _ = compile_confined(tmp_path, make())
    assert (status, word in messages) == (1, True), messages
    assert seconds < 5


def test_vast_constants_are_not_folded(tmp_path):
    text = "(float x) => (float[] y) { a = ConstantOfShape(s) r = Range(zero, n, one) b = Add(a, r) c = Mul(b, x) y = ReduceMax(c) }"
    model = build(text, s=ints(1 << 18, 1 << 18), zero=np.float32(0), one=np.float32(1), n=np.float32(1 << 18))
    assert compile_confined(tmp_path, model)[:2] == (0, "")


@pytest.mark.backends("cpu", "cuda")
def test_deep_branches_run(backend):
    artifact, x = backend.compile(branches(24)), normal(2)
    artifact.check([np.bool_(True), x], [-x])


def test_names_never_reach_the_source_as_code(tmp_path):
    hostile = '*/ #error "x"\n#error y\\'
    model = build("(float[n,4] x) => (float[n,4] y) { t = Mul(x, w) y = Softmax(t) }", w=normal(4))
    model.graph.name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = hostile
    model.graph.initializer[0].name = model.graph.node[0].input[1] = hostile
    for node in model.graph.node:
        node.name = hostile
    onnx.save(model, tmp_path / "model.onnx")
    source = succeed("atlas-compile", tmp_path / "model.onnx", "--target", "sm_80", "--checked", "--emit", "cuda")
    assert [piece for piece in ("#error", "*/", "\\\n") if piece in source] == []
    succeed("atlas-compile", tmp_path / "model.onnx", "--target", "sm_80", "-o", tmp_path / "model.atlas")


# Large tensors.


@pytest.mark.backends("cpu", "cuda")
def test_grids_past_65535(backend):
    text = """(float[70000,2,4] x, float[70000,4,2] z) => (float[] y, float[] t, float[] c) {
      m = MatMul(x, z) y = Softmax(m) t = Transpose<perm=[2,1,0]>(x) c = Conv(x, w) }"""
    backend.check(text, w=normal(3, 2, 2))


@pytest.mark.long
@pytest.mark.backends("cpu", "cuda")
def test_more_than_two_to_the_31_elements(backend):
    """The large tensor is stored, and then read by a gather, a reduction and a transpose."""
    rows, columns = 33_000, 66_000
    text = f"""(uint8[{rows},1] a, uint8[{columns}] b) => (uint8[] all, uint8[] picked, uint8[] peaks, uint8[] corner) {{
      all = Add(a, b)
      flat = Reshape(all, everything) picked = Gather(flat, places)
      peaks = ReduceMax<keepdims=0>(all, last)
      turned = Transpose(all) corner = Slice(turned, starts, ends)
    }}"""
    places = ints(0, 2**31 - 1, 2**31 + 12345, rows * columns - 1)
    model = build(
        text, everything=ints(-1), places=places, last=ints(1), starts=ints(-70, -50), ends=ints(columns, rows)
    )
    a, b = np.uint8(np.arange(rows)[:, None] % 149), np.uint8(np.arange(columns) % 101)
    backend.in_process = True
    whole, picked, peaks, corner = backend.compile(model).run([a, b])
    np.testing.assert_array_equal(whole[::-997], a[::-997] + b)
    np.testing.assert_array_equal(picked, a[places // columns, 0] + b[places % columns])
    np.testing.assert_array_equal(peaks, a[:, 0] + 100)
    np.testing.assert_array_equal(corner, (a[-50:] + b[-70:]).T)


@pytest.mark.long
@pytest.mark.backends("cpu", "cuda")
def test_external_data_past_two_gigabytes(backend, tmp_path):
    """One weight is larger than that, and another lies beyond it."""
    rows, columns = 550_000, 1024
    model = build("(int64[3] ids) => (float[3,1024] y) { e = Gather(table, ids) y = Add(e, bias) }")
    data = np.memmap(tmp_path / "weights.bin", np.float32, "w+", shape=(rows + 1, columns))
    ids = ints(1, 530_000, rows - 1)
    data[[*ids, rows]] = normal(4, columns)
    data.flush()
    for name, shape, offset in (("table", [rows, columns], 0), ("bias", [columns], rows * columns * 4)):
        weight = model.graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=shape)
        weight.data_location = TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="weights.bin")
        weight.external_data.add(key="offset", value=str(offset))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    artifact = backend.compile(tmp_path / "model.onnx")
    artifact.check([ids], [data[ids] + data[rows]])
    artifact.path.unlink()
