"""Parameters: weights that are replaced with no compile, all of a swap or none."""

import json
import os
import struct
import threading

import numpy as np
import onnx
import pytest

import atlas
from harness import (
    TOLERANCES,
    assert_close,
    build,
    call,
    compile_confined,
    floats,
    ints,
    normal,
    reference,
    succeed,
    tolerance_for,
)

pytestmark = pytest.mark.usefixtures("model_cache")
on_both = pytest.mark.backends("cpu", "cuda")

DENSE = "(float[n,8] x) => (float[n,4] y) { t = MatMul(x, w) y = Add(t, b) }"
NORMED = """(float[2,16,9,9] x) => (float[2,32,9,9] y) {
    c = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(c, scale, shift, mean, variance) y = Relu(n) }"""


def normed_weights():
    norm = {
        "scale": 1 + normal(32, scale=0.1),
        "shift": normal(32),
        "mean": normal(32),
        "variance": 1 + normal(32) ** 2,
    }
    return {"w": normal(32, 16, 3, 3, scale=0.1)} | norm


def matrices(names, *shape):
    return {name: normal(*shape, scale=0.1) for name in names.split()}


# Each has work that is done on its weights ahead of the runs.
GRAPHS = {
    "folded_norm": (NORMED, normed_weights),
    "merged_matmuls": (
        """(float[2,40,64] x) => (float[2,40,64] y) { q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
            t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v) }""",
        lambda: matrices("wq wk wv", 64, 64),
    ),
    "row_chain": (
        "(float[3,64] x) => (float[3,64] y) { a = MatMul(x, w1) b = Relu(a) c = MatMul(b, w2) d = Tanh(c) y = MatMul(d, w3) }",
        lambda: matrices("w1 w2 w3", 64, 64),
    ),
    "transposed_convolution": (
        "(float[1,16,6,6] x) => (float[] y) { u = ConvTranspose<strides=[2,2]>(x, w) y = Conv<group=16>(u, d) }",
        lambda: matrices("w", 16, 16, 4, 4) | matrices("d", 16, 1, 3, 3),
    ),
    "recurrence": (
        "(float[6,2,16] x) => (float[] y) { y = GRU<hidden_size=16>(x, w, r) }",
        lambda: matrices("w r", 1, 48, 16),
    ),
    "returned": (
        "(float[4] x) => (float[4] y, float[4] z) { y = Mul(x, w) z = Identity(w) }",
        lambda: matrices("w", 4),
    ),
    "in_a_branch": (
        """(float[4,8] x) => (float[4,8] y) { s = ReduceSum<keepdims=0>(x) c = Cast<to=9>(s)
            y = If(c) <then_branch = a () => (float[4,8] p) { t = Transpose(w) p = MatMul(x, t) },
                       else_branch = b () => (float[4,8] q) { q = Neg(x) }> }""",
        lambda: matrices("w", 8, 8),
    ),
}


def safetensors_header(entries):
    text = json.dumps(entries).encode()
    return struct.pack("<Q", len(text)) + text


def save_safetensors(path, arrays):
    header, offset = {}, 0
    for name, array in arrays.items():
        kind = {"float32": "F32", "float16": "F16"}[array.dtype.name]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [offset, offset := offset + array.nbytes]}
    path.write_bytes(safetensors_header(header) + b"".join(array.tobytes() for array in arrays.values()))
    return path


def dense_session(device, **options):
    weights = {"w": normal(8, 4), "b": normal(4)}
    return atlas.Session(build(DENSE, **weights), device, **{"parameters": "*", "precision": "fp32"} | options), weights


def assert_dense(runner, weights):
    x = normal(3, 8)
    assert_close(runner.run(None, {"x": x})[0], x @ weights["w"] + weights["b"], TOLERANCES["fp32"])


@pytest.mark.backends("cpu", "stand_in_sm_90", "cuda", "sm_80", "portable")
@pytest.mark.parametrize("name", GRAPHS)
def test_prepared_weights_follow_a_swap(backend, name, tmp_path):
    text, draw = GRAPHS[name]
    model, others = build(text, **draw()), draw()
    artifact = backend.compile(model, ["--parameter", "*"])
    assert sorted(artifact.summary["parameters"]) == sorted(others)
    x = [normal(*(extent.dim_value for extent in model.graph.input[0].type.tensor_type.shape.dim))]
    artifact.check(x)
    swapped = artifact.run(x, "--weights", save_safetensors(tmp_path / "others.safetensors", others))
    for actual, wanted in zip(swapped, reference(build(text, **others), x), strict=True):
        assert_close(actual, wanted, tolerance_for(model, []))


@pytest.mark.parametrize("target", ["cpu_native", "sm_90"])
@pytest.mark.parametrize("name", sorted(GRAPHS.keys() - {"in_a_branch"}))
def test_parameters_cost_no_launch(name, target, tmp_path):
    text, draw = GRAPHS[name]
    onnx.save(build(text, **draw()), path := tmp_path / "model.onnx")
    fixed, replaceable = (
        succeed("atlas-compile", path, "--target", target, "--emit", "plan", *flags).count("\n     schedule")
        for flags in ([], ["--parameter=*"])
    )
    assert replaceable == fixed > 0


@on_both
def test_a_swap_may_name_some_and_compiles_nothing(backend, model_cache):
    session, weights = dense_session(backend.device)
    assert [(x.name, tuple(x.shape)) for x in session.get_parameters()] == [("w", (8, 4)), ("b", (4,))]
    sharers, compiled = [session, session.fork(), atlas.Batcher(session)], set(model_cache.iterdir())
    for change in ({"b": normal(4)}, {"w": normal(4, 8).T}, {}):
        session.set_weights(change)
        weights |= {name: array.copy() for name, array in change.items()}
        for array in change.values():
            array[...] = 0  # The session has its own copy.
        for runner in sharers:
            assert_dense(runner, weights)
    assert set(model_cache.iterdir()) == compiled


@on_both
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"ww": np.zeros((8, 4), np.float32)}, "no parameter 'ww'; the nearest name is 'w'"),
        ({"w": np.zeros((4, 8), np.float32)}, r"'w'.*\[4, ?8\], but the model takes \[8, ?4\]"),
        ({"w": np.zeros((8, 4), np.float16)}, "'w'.*float16.*float32"),
    ],
)
@pytest.mark.parametrize("from_file", [False, True])
def test_a_refused_swap_changes_nothing(backend, bad, message, from_file, tmp_path):
    session, weights = dense_session(backend.device)
    swap = {"b": normal(4)} | bad
    with pytest.raises(atlas.Error, match=message.partition(";")[0] if from_file else message):
        session.set_weights(save_safetensors(tmp_path / "bad.safetensors", swap) if from_file else swap)
    assert_dense(session, weights)


@on_both
def test_values_that_a_rewrite_cannot_take_are_refused(backend):
    weights, x = normed_weights(), normal(2, 16, 9, 9)
    session = atlas.Session(build(NORMED, **weights), backend.device, parameters="*", precision="fp16")
    with pytest.raises(atlas.Error, match=r"'scale'.*out of the range"):
        session.set_weights({"scale": np.full(32, 1e9, np.float32), "shift": normal(32)})
    assert_close(session.run(None, {"x": x})[0], reference(build(NORMED, **weights), [x])[0], TOLERANCES["fp16"])


@on_both
def test_other_threads_never_see_a_mixture(backend):
    """The two weights cancel only if they are from one swap."""
    text = "(float[64,256] x) => (float[64,256] y) { a = MatMul(x, up) r = Abs(a) y = MatMul(r, down) }"

    def weights(factor):
        return {"up": np.eye(256, dtype=np.float32) * factor, "down": np.eye(256, dtype=np.float32) / factor}

    session = atlas.Session(build(text, **weights(1)), backend.device, parameters="*", threads=1)
    seen, is_over = [], threading.Event()

    def serve():
        while not is_over.is_set():
            seen.append(np.unique(session.run(None, {"x": np.ones((64, 256), np.float32)})[0]).tolist())

    threads = [threading.Thread(target=serve) for _ in range(3)]
    for thread in threads:
        thread.start()
    swaps = 0
    try:
        while (swaps < 100 or len(seen) < 100) and all(thread.is_alive() for thread in threads):
            session.set_weights(weights(2 ** ((swaps := swaps + 1) % 5)))
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
    assert len(seen) >= 100 and all(values == [1] for values in seen)


def test_a_pattern_passes_over_what_decides_shapes():
    text = "(float[1,2,4,4] x) => (float[] y) { m = Mul(x, gain) r = Resize(m, , scales) y = Reshape(r, shape) }"
    model = build(text, gain=normal(2, 1, 1), scales=floats(1, 1, 2, 2), shape=ints(2, -1))
    assert [x.name for x in atlas.Session(model, "cpu", parameters="*").get_parameters()] == ["gain"]
    for pattern, message in (("sc*", "only tensors that stay constants"), ("bias", "matches no initializer")):
        with pytest.raises(atlas.Error, match=message):
            atlas.Session(model, "cpu", parameters=pattern)


def test_a_model_without_parameters_says_how_to_get_them():
    session, weights = dense_session("cpu", parameters=None)
    with pytest.raises(atlas.Error, match=r"compile it with parameters="):
        session.set_weights(weights)


def test_specialisations_get_the_swaps():
    text = "(float[2,4] x, int64[1] axis) => (float[] y) { m = Mul(x, w) y = ReduceSum<keepdims=0>(m, axis) }"
    session, x = atlas.Session(build(text, w=normal(4)), "cpu", parameters="*"), normal(2, 4)
    session.run(None, {"x": x, "axis": ints(0)})
    for axis in (1, 0, 1):
        session.set_weights({"w": (w := normal(4))})
        assert_close(session.run(None, {"x": x, "axis": ints(axis)})[0], (x * w).sum(axis), TOLERANCES["fp32"])


def test_a_graphs_parameters():
    g = atlas.GraphBuilder()
    g.output("y", g.input("x", (3, 8)) @ g.parameter("w", shape=(8, 4)) + g.parameter("b", b := normal(4)))
    session = atlas.Session(g, "cpu")
    with pytest.raises(atlas.Error, match="'w' has no value"):
        session.run(None, {"x": normal(3, 8)})
    session.set_weights({"w": (w := normal(8, 4))})
    assert_dense(session, {"w": w, "b": b})
    assert [x.name for x in atlas.Session(g, "cpu", parameters="w").get_parameters()] == ["w"]
    for options, message in (({"freeze": True}, "'w' has no value"), ({"parameters": ["w", "c*"]}, "matches none")):
        with pytest.raises(atlas.Error, match=message):
            atlas.Session(g, "cpu", **options)


def test_weights_beside_the_artifact(tmp_path):
    weights = {"w": normal(8, 4), "b": normal(4)}
    (folder := tmp_path / "first").mkdir()
    onnx.save(build(DENSE, **weights), source := tmp_path / "model.onnx")
    flags = ["--target=cpu_native", "--parameter=*", "-o", folder / "model.atlas"]
    succeed("atlas-compile", source, *flags, "--save-weights", folder / "model.safetensors")
    assert weights["w"].tobytes() not in (folder / "model.atlas").read_bytes()
    folder = folder.rename(tmp_path / "moved")
    assert_dense(atlas.Session(folder / "model.atlas", "cpu"), weights)

    save_safetensors(folder / "model.safetensors", weights := {"w": normal(8, 4), "b": normal(4)})
    assert_dense(atlas.Session(folder / "model.atlas", "cpu"), weights)
    assert_dense(atlas.Session(source, "cpu", parameters="*", weights=folder / "model.safetensors"), weights)
    save_safetensors(folder / "model.safetensors", {"w": weights["w"]})
    with pytest.raises(atlas.Error, match="'b': the file lacks it"):
        atlas.Session(folder / "model.atlas", "cpu")


def test_a_file_of_weights_cannot_change_a_constant_unseen(tmp_path):
    weights = {"w": normal(8, 4), "b": normal(4)}
    onnx.save(build(DENSE, **weights), source := tmp_path / "model.onnx")
    flags = [source, "--target=cpu_native", "--parameter=w", "-o", tmp_path / "model.atlas"]
    succeed("atlas-compile", *flags, "--save-weights", file := tmp_path / "model.safetensors")
    save_safetensors(file, weights | {"b": normal(4)})
    assert "has 'b', which is no parameter" in call("atlas-compile", *flags, "--weights", file).stderr
    with pytest.raises(atlas.Error, match="no parameter 'b'"):
        atlas.Session(tmp_path / "model.atlas", "cpu")


def test_a_failed_compile_saves_no_weights(tmp_path):
    onnx.save(build(DENSE, w=normal(8, 4), b=normal(4)), source := tmp_path / "model.onnx")
    flags = ["--target=cpu_native", "--parameter=*", "--schedule=unknown", "-o", tmp_path / "model.atlas"]
    assert call("atlas-compile", source, *flags, "--save-weights", tmp_path / "model.safetensors").returncode == 1
    assert list(tmp_path.iterdir()) == [source]


def test_weights_that_are_larger_than_memory(tmp_path):
    """6 GB of them, in files with holes, under a limit of 4 GB."""
    names, side = [f"w{i}" for i in range(24)], 8192
    layers = " ".join(f"x{i + 1} = MatMul(x{i}, {name})" for i, name in enumerate(names))
    model, header, size = build(f"(float[1,{side}] x0) => (float[] x24) {{ {layers} }}"), {}, 4 * side * side
    for i, name in enumerate(names):
        weight = model.graph.initializer.add(name=name, dims=[side, side], data_type=1, data_location=1)
        for key, value in {"location": "weights.bin", "offset": i * size, "length": size}.items():
            weight.external_data.add(key=key, value=str(value))
        header[name] = {"dtype": "F32", "shape": [side, side], "data_offsets": [i * size, (i + 1) * size]}
    for file, start in (("weights.bin", b""), ("model.safetensors", safetensors_header(header))):
        (tmp_path / file).write_bytes(start)
        os.truncate(tmp_path / file, len(start) + len(names) * size)
    flags = ["--target=cpu_native", "--parameter=*", "--weights", tmp_path / "model.safetensors"]
    status, messages, _, peak_bytes = compile_confined(tmp_path, model, *flags)
    assert (status, messages) == (0, "") and peak_bytes < size
    assert (tmp_path / "model.atlas").stat().st_size < 1 << 20


def test_saving_weights_replaces_no_input(tmp_path):
    onnx.save(build(DENSE, w=normal(8, 4), b=normal(4)), source := tmp_path / "model.onnx")
    before = source.read_bytes()
    result = call("atlas-compile", source, "--parameter=*", "--save-weights", source, "-o", tmp_path / "model.atlas")
    assert "would replace" in result.stderr and source.read_bytes() == before
