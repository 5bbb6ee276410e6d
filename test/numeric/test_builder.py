"""GraphBuilder, from Python."""

import inspect
import itertools
import json
import re
import struct

import numpy as np
import pytest

import atlas
import formulas
from atlas import _install, library, ops
from graphs import assert_near, compile_for, evaluate, trace
from harness import normal, random, succeed

pytestmark = pytest.mark.backends("cpu", "cuda")
WEIGHT = np.arange(30, dtype=np.float64).reshape(6, 5) / 10

# Each is applied to arrays, and to tensors. x is [3, 4, 6], y is [4, 1], and i and j are integers of [7].
EXPRESSIONS = """
x + y; 2 - x * y; 1 / (y * y + 1); x**2 - 2**y; -abs(x); x % y; x // y; WEIGHT.T[0] * x
x @ WEIGHT; WEIGHT.T @ x.mT; x[0, 0] @ x.mT; x.T; x.transpose(1, 0, 2); x.reshape(-1, 8); x.reshape((6, 12))
x.sum(); x.mean(1); x.max((0, -1), keepdims=True); x.min(axis=-1); x.prod(0); x.sum(()); x.argmax(1)
x[1]; x[-1, ::-1]; x[..., None, 1:5:2]; x[:, -9:2, None]; x[:, 3:0:-2]; x[:, i % 4]; x[..., [0, 5, 5]]; x[1, ..., 2]
x > y; (x <= 0) & (y >= 0); (x < 1) | ~(y == y); (i != j) ^ (i > 0); i // j; i % j; i & 6; 5 ^ i; 7 - i * j; x.astype("int32")
+x; x.argmax(); x.argmax(keepdims=True); x.reshape(np.array([8, 9])); x[[]]; x[abs(j[:1] - 1).astype("uint8")]
"""


def test_operators_mean_what_numpys_do(backend):
    arrays = normal(3, 4, 6), normal(4, 1), random.randint(-20, 20, 7), np.array([3, -3, 5, -7, 1, 2, -1])
    lines = [part.strip() for line in EXPRESSIONS.strip().splitlines() for part in line.split(";")]

    def everything(x, y, i, j):
        return [eval(line, {"np": np, "WEIGHT": WEIGHT, "x": x, "y": y, "i": i, "j": j}) for line in lines]

    for line, actual, expected in zip(lines, evaluate(backend, everything, *arrays), everything(*arrays), strict=True):
        assert (actual.shape, actual.dtype.kind) == (expected.shape, expected.dtype.kind), line
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, err_msg=line)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "float32"])
def test_division_at_the_ends_of_a_type(backend, dtype):
    if dtype == "float32":
        a = b = np.array([0, 0.1, -0.1, 1, -7.5, np.inf, -np.inf], dtype)
    else:
        a = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 7, -3, -2]).astype(dtype)
        b = a[a != 0]
    quotients, remainders = evaluate(backend, lambda a, b: (a // b, a % b), a[:, None], b)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(quotients, a[:, None] // b)
        np.testing.assert_array_equal(remainders, a[:, None] % b)


def test_bfloat16_constants_round_as_the_compiler_does(backend):
    x = np.concatenate([normal(99), [1 + 2.0**-8, 1 + 3 * 2.0**-8, np.nan, -np.inf, 3.4e38]], dtype=np.float32)

    def graph(given):
        state = given.graph.state("s", initial=x, dtype="bfloat16")
        given.graph.update(state, state)
        weight = given.graph.constant(x, "bfloat16", "w")
        return [each.astype("float32") for each in (given.astype("bfloat16"), weight, state)]

    rounded, weight, state = evaluate(backend, graph, x)
    np.testing.assert_array_equal([weight, state], [rounded, rounded])


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("extent", [0, 1, 2, 3])
def test_every_slice_of_a_short_axis(backend, extent):
    bounds, x = [None, -(10**30), *range(-extent - 2, extent + 2), 10**30], np.arange(1, extent + 1)
    keys = [slice(*key) for key in itertools.product(bounds, bounds, [None, np.int64(2), -1, -2, -(10**30)])]
    # Slices of a constant are folded, and so need no kernel each.
    graph = atlas.GraphBuilder()
    parts = [graph.constant(x)[key] for key in keys]
    assert [part.shape for part in parts] == [x[key].shape for key in keys]
    graph.output("y", ops.concatenate(parts))
    assert np.array_equal(compile_for(backend, graph)()[0], np.concatenate([x[key] for key in keys]))


@pytest.mark.backends("cpu")
def test_slices_of_a_dynamic_axis(backend):
    def slices(x):
        n = x.shape[0]
        return x[-3::-1], x[2:-4:-2], x[:1:-1], x[-2:], x[1:-1:2], x[n // 2 :: -1], x[n - 3 :], x[: 2 - n : -1]

    graph = atlas.GraphBuilder()
    for i, part in enumerate(slices(graph.input("x", (graph.dim("n", 0, 6),), "int64"))):
        graph.output(f"y{i}", part)
    compiled = compile_for(backend, graph)
    for x in map(np.arange, range(7)):
        assert [part.tolist() for part in compiled(x)] == [part.tolist() for part in slices(x)]


def test_functions(backend):
    x, scale, filters = normal(2, 3, 8), normal(8), normal(5, 3, 1)

    def graph(x):
        yield from (ops.where(x > 0, ops.sqrt(x), -1), ops.where(x > 0, 0, 1.5), ops.clip(x, -0.5, scale))
        yield from (ops.stack([x, x * 2], -1), ops.pad(x, [(0, 1), (2, 0), (0, 0)], 7), ops.softmax(x))
        yield from (ops.einsum("abc,c->ba", x, scale), ops.layer_norm(x, scale), ops.conv(x, filters, stride=2))
        yield from (
            x.op("CumSum", axis=1),
            x.graph.apply("Split", x, axis=2, split=[3, 5], outputs=2)[1],
            ops.pad(ops.clip(x, high=0), 1),
        )

    expected = [
        *(np.where(x > 0, np.sqrt(abs(x)), -1), (x <= 0) * 1.5, np.clip(x, -0.5, scale)),
        *(np.stack([x, x * 2], -1), np.pad(x, [(0, 1), (2, 0), (0, 0)], constant_values=7), formulas.softmax(x)),
        *((x @ scale).T, (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale),
        *(filters[..., 0] @ x[..., ::2], x.cumsum(1), x[..., 3:], np.pad(np.minimum(x, 0), 1)),
    ]
    assert_near(evaluate(backend, graph, x), expected)


def test_dimensions(backend):
    graph = atlas.GraphBuilder()
    batch, length = graph.dim("batch", 1, 8), graph.dim("length", 2, 64)
    x, longer = graph.input("x", ("batch", length, 4)), graph.input("longer", (length + 1,))
    assert x.reshape(-1, 2).shape == (2 * length * batch, 2) and (length + 3) - length == 3
    assert repr(x[:, 1:]) == "<atlas.Tensor float32[batch, length - 1, 4]>"
    graph.output("y", (x.sum(2) * longer[1:] / length + graph.arange(length).astype("float32"))[:, : length // 2])
    graph.output("last", x[:, -1])
    compiled = compile_for(backend, graph)
    for shape in (1, 2, 4), (8, 63, 4):
        x, longer = normal(*shape), normal(shape[1] + 1)
        y = (x.sum(2) * longer[1:] / shape[1] + np.arange(shape[1]))[:, : shape[1] // 2]
        assert_near(compiled(x, longer), [y, x[:, -1]])


def test_a_size_that_comes_from_data(backend):
    x = normal(20)
    found, largest = evaluate(backend, lambda x: ((x > 0).op("NonZero"), x.graph.apply("TopK", x, K=[3])[0]), x)
    assert np.array_equal(found, np.nonzero(x > 0)) and np.array_equal(largest, -np.sort(-x)[:3])


def test_state(backend):
    graph = atlas.GraphBuilder()
    x = graph.input("x", (1, 3))
    total, scale = graph.state("total", (1, 3)), graph.state("scale", initial=[1.0, 2.0, 3.0])
    history = graph.state("history", (graph.dim("seen", 0, 8), 3))
    graph.update(total, total + x * scale)
    graph.update(scale, scale * 2)
    graph.update(history, longer := ops.concatenate([history, x]))
    graph.output("before", total)
    graph.output("peak", longer.max(0))
    session = compile_for(backend, graph).session()
    rows = normal(4, 1, 3)
    for _ in range(2):
        results = [session.run(None, {"x": row}) for row in rows]
        assert_near(results[-1], [sum(rows[i] * [1, 2, 3] * 2**i for i in range(3)), rows.max((0, 1))])
        session.reset_state()


def safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def test_weights_from_files(backend, tmp_path):
    matrix, vector, bias = normal(8, 5), normal(5, dtype=np.float16), normal(5)
    header = {"__metadata__": {"format": "pt"}, "odd": entry("F8_E4M3", [1], 0, 1), "w": entry("F32", [8, 5], 1, 161)}
    header |= {"v": entry("F16", [5], 161, 171), "two": entry("BF16", [], 171, 173)}
    (tmp_path / "a.safetensors").write_bytes(
        safetensors(header, b"?" + matrix.tobytes() + vector.tobytes() + b"\0\x40")
    )
    (tmp_path / "arrays").mkdir()
    np.save(tmp_path / "arrays" / "bias.npy", bias)

    def function(x):
        graph = x.graph
        graph.load_weights(tmp_path / "a.safetensors")
        graph.load_weights(tmp_path / "arrays", prefix="folder.")
        graph.load_weights(tmp_path / "arrays" / "bias.npy")
        with pytest.raises(atlas.Error, match="'odd' is of F8_E4M3, which is not supported"):
            graph.weight("odd")
        with pytest.raises(atlas.Error, match=r"no weight 'folder\.bia'; the nearest name is 'folder\.bias'"):
            graph.weight("folder.bia")
        w, v, two, first, second = (
            graph.weight(name).astype("float32") for name in ("w", "v", "two", "bias", "folder.bias")
        )
        return x @ w * v * two + first + second

    x = normal(3, 8)
    assert_near(evaluate(backend, function, x), [x @ matrix * vector * 2 + 2 * bias])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"abc", "truncated"),
        (struct.pack("<Q", 1 << 63) + b"{}", "truncated"),
        (safetensors(b"{nope"), "not JSON"),
        (safetensors(b"[" * 100_000), "not JSON"),
        (safetensors([]), "no JSON object"),
        (safetensors({"w": {"dtype": "F32"}}), "'w': its entry is malformed"),
        (safetensors({"w": entry("F32", [2], 0, 8)}, b"1234"), "outside the file"),
        (safetensors({"w": entry("F32", [2], 0, 4)}, b"1234"), "its shape takes 8 bytes, not 4"),
        (safetensors({"w": entry("F32", [-1, -1], 0, 4)}, b"1234"), "its entry is malformed"),
        (safetensors({"w": entry("F32", [1 << 62, 4], 0, 0)}), "its shape is too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_weights(tmp_path, contents, message):
    (path := tmp_path / "bad.safetensors").write_bytes(contents)
    with pytest.raises(atlas.Error, match=rf"bad\.safetensors.*{message}"):
        atlas.GraphBuilder().load_weights(path)


@pytest.mark.parametrize("suffix", [".mlir", ".mlirbc"])
def test_saved_graph(tmp_path, suffix):
    x, weight = normal(2, 9), normal(9, 9)
    graph = trace(lambda x: x @ weight, x)
    assert "atlas.matmul" in str(graph) and len(str(graph)) < 1000
    graph.save(path := tmp_path / f"graph{suffix}")
    assert "test_builder.py:" in succeed("atlas-compile", path, "--target", "cpu_native", "--emit", "plan")
    assert_near(atlas.Session(path, "cpu", cache=False).run(None, {"x0": x}), [x @ weight])


MISTAKES = {
    r"Add: cannot broadcast \[n, 6\] with \[n, 5\]": lambda g, x: x + x[:, :5],
    r"matmul: cannot multiply \[n, 6\] by \[n, 6\]": lambda g, x: x @ x,
    r"Reshape: cannot reshape \[n, 6\] to \[5, 7\]": lambda g, x: x.reshape(5, 7),
    "share a type": lambda g, x: x * x.astype("float16"),
    "axis 2 is out of range": lambda g, x: x.sum(2),
    "0.5 is no int32": lambda g, x: x.astype("int32") * 0.5,
    "300 is out of the range of uint8": lambda g, x: x.astype("uint8") + 300,
    "/ takes floats": lambda g, x: x.astype("int32") / 2,
    "index 1 is out of range for axis 0": lambda g, x: x[1],
    "mean takes floats": lambda g, x: x.astype("int32").mean(),
    "indices must be integers, not bool": lambda g, x: x[x > 0],
    "cannot make a constant of None": lambda g, x: x + None,
    "a pair of widths for each of 2 axes": lambda g, x: ops.pad(x, [(1, 1)] * 3),
    "too many indices": lambda g, x: x[0, 0, 0],
    "no value until the graph runs": lambda g, x: 1 if x > 0 else 0,
    "Sofmax: this is no ONNX operator": lambda g, x: x.op("Sofmax"),
    "no option 'axes'; it has axis, input": lambda g, x: x.op("Softmax", axes=1),
    "another graph": lambda g, x: x + atlas.GraphBuilder().input("x", ()),
    "an input or a state called 'x' already": lambda g, x: g.input("x", ()),
    "no dimension 'm'": lambda g, x: g.input("y", ("m",)),
    "'n' is from 1 to 4 already": lambda g, x: g.dim("n", 1, 5),
    "negative extent": lambda g, x: g.input("y", (-1,)),
    "'complex64' is not a supported type": lambda g, x: g.input("y", (), "complex64"),
    "is not a size": lambda g, x: x.shape[0] // 0,
    "must be a state": lambda g, x: g.update(x, x),
    r"'s' is float32\[6\], but its next value is float32\[n\]": lambda g, x: g.update(g.state("s", (6,)), x.sum(1)),
    "initial value must be a constant": lambda g, x: g.state("s", initial=x[0]),
    "'s' is never updated": lambda g, x: (g.state("s", ()), g.output("y", x), g.to_bytecode()),
    "'m' must be, by itself, an extent": lambda g, x: (g.output("y", x * g.dim("m", 1, 2)), g.to_bytecode()),
    "the graph has no output": lambda g, x: g.to_bytecode(),
    "no prime factor over 13, but is 34": lambda g, x: ops.fft(x[..., None], 1, 34),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_its_line(message):
    graph = atlas.GraphBuilder()
    x = graph.input("x", (graph.dim("n", 1, 4), 6))
    line = inspect.getsourcelines(MISTAKES[message])[1]
    with pytest.raises(atlas.Error, match=rf"^test_builder\.py:{line}: .*{message}"):
        MISTAKES[message](graph, x)
    assert (x + 1).shape == x.shape


FUNCTIONS = [
    function
    for module in (ops, library)
    for name, function in vars(module).items()
    if inspect.isfunction(function) and function.__module__ == module.__name__ and not name.startswith("_")
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_function_of_arrays_alone_is_a_mistake(function):
    parameters = inspect.signature(function).parameters.values()
    arguments = {each.name: np.ones((2, 2), np.float32) for each in parameters if each.default is each.empty}
    arguments.pop("options", None)
    with pytest.raises(atlas.Error, match=r"^test_builder\.py:\d+: \w+: an operand must be a tensor of a graph"):
        function(*arguments.values()) if "operands" in arguments else function(**arguments)


def test_the_compiler_loads_beside_the_libstdcxx_of_gcc_12():
    """NumPy or PyTorch may have loaded the system's already."""
    versions = re.findall(rb"\0GLIBCXX_3\.4\.(\d+)(?=\0)", _install.compiler_library().read_bytes())
    assert max(map(int, versions)) <= 30


def test_an_array_operand_loses_nothing():
    graph = atlas.GraphBuilder()
    with pytest.raises(atlas.Error, match="values that int8 cannot"):
        graph.input("small", (4,), "int8").like(np.array([300]))
    graph = atlas.GraphBuilder()
    graph.output("y", graph.input("x", (1,), "float64") * [0.1])
    assert atlas.Session(graph, "cpu", cache=False).run(None, {"x": np.ones(1)})[0][0] == 0.1
