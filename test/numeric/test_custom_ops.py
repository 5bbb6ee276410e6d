"""Ops made of the user's own source."""

import numpy as np
import onnx
import pytest

import atlas
from atlas import CustomOp, ops
from graphs import assert_near, compile_for, evaluate, trace
from harness import build, normal

SOFT_CLIP = CustomOp(
    "com.example.soft_clip",
    "T, T -> T",
    "__device__ T soft_clip(T x, T limit) { return gain * limit * tanh(x / limit); }",
    cpu="same",
    attributes={"gain": np.float32(1)},
)

# Each row backward, by way of shared memory and of scratch memory; and the row's first `count` elements' sum.
REVERSE = CustomOp(
    "com.example.reverse",
    "T[*rows, n] -> T[*rows, n], float32[*rows]",
    """
    extern "C" __global__ void __launch_bounds__(64) reverse(const T *__restrict__ x, T *y, float *sums, T *copy, int rows, int n) {
      T *row = (T *)sharedMemory();
      for (int i = threadIdx.x; i < n; i += blockDim.x)
        row[i] = copy[blockIdx.x * n + i] = x[blockIdx.x * n + i];
      __syncthreads();
      for (int i = threadIdx.x; i < n; i += blockDim.x)
        y[blockIdx.x * n + i] = row[n - 1 - i];
      float sum = 0;
      for (int i = 0; i < count; ++i)
        sum += convert<float>(copy[blockIdx.x * n + i]);
      if (threadIdx.x == 0)
        sums[blockIdx.x] = sum;
    }""",
    """
    #include <algorithm>
    void reverse(const T *x, T *y, float *sums, T *copy, int rows, int n) {
      for (int row = 0; row < rows; ++row, x += n, y += n) {
        std::reverse_copy(x, x + n, y);
        sums[row] = 0;
        for (int i = 0; i < count; ++i)
          sums[row] += convert<float>(x[i]);
      }
    }""",
    attributes={"count": int},
    grid="rows",
    threads=64,
    shared_bytes="n * 4",
    scratch="T[rows * n]",
)


def soft_clip(x, limit, gain=1.0):
    return gain * limit * np.tanh(x.astype(np.float64) / limit)


def test_elementwise_op_fuses(backend):
    x, w, limits = normal(40, 24), normal(24, 16), normal(16) ** 2 + 1
    graph = trace(lambda x, limits: SOFT_CLIP(SOFT_CLIP(x @ w, limits) * 3, limits, gain=0.5) + 1, x, limits)
    compiled = compile_for(backend, graph)
    assert compiled.summary["kernels"] == 1
    assert_near(compiled(x, limits), [soft_clip(soft_clip(x @ w, limits) * 3, limits, 0.5) + 1])


@pytest.mark.backends("cpu", "cuda")
def test_elementwise_op_on_attention_scores(backend):
    q, k, v = (normal(2, 128, 64, scale=0.5, dtype=np.float16) for _ in range(3))
    graph = trace(lambda q, k, v: ops.softmax(SOFT_CLIP(q @ k.mT, 2)) @ v, q, k, v)
    compiled = compile_for(backend, graph, "tf32")
    weights = np.exp(soft_clip(q.astype(np.float64) @ k.swapaxes(1, 2), 2))
    assert compiled.summary["kernels"] == 1
    assert_near(compiled(q, k, v), [weights / weights.sum(-1, keepdims=True) @ v], 2e-3)


def test_kernel_between_other_ops(backend):
    """Its operands are computed, viewed and constant, its size is dynamic, and one of its results is unused."""
    graph, table = atlas.GraphBuilder(), normal(1, 1, 6)
    x = graph.input("x", (graph.dim("batch", 1, 9), graph.dim("n", 3, 100), 6))
    backward, sums = REVERSE((x * 2).mT, count=3)
    graph.output("y", REVERSE(backward.reshape(-1, x.shape[1]), count=1)[0] + 1)
    graph.output("sums", sums * REVERSE(graph.constant(table), count=2)[0][0])
    compiled = compile_for(backend, graph)
    assert compiled.summary["workspace_bytes"] == compiled.summary["workspace_lower_bound_bytes"]
    for x in normal(9, 100, 6), normal(2, 3, 6):
        expected = 2 * x.swapaxes(1, 2).reshape(-1, x.shape[1]) + 1, 2 * x[:, :3].sum(1) * table[0, :, ::-1]
        assert_near(compiled(x), expected)


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_kernel_keeps_its_types_under_any_precision(backend, precision):
    x = np.arange(24, dtype=np.float16).reshape(3, 8)
    y, sums = evaluate(backend, lambda x: REVERSE(x + 1, count=2), x, precision=precision)
    assert np.array_equal(y, x[:, ::-1] + 1) and np.array_equal(sums, x[:, :2].sum(1) + 2)


@pytest.mark.backends("cpu", "cuda")
def test_kernel_writes_a_reshaped_output_in_place(backend):
    x = normal(4, 6)
    compiled = compile_for(backend, trace(lambda x: REVERSE(x, count=1)[0].reshape(-1), x))
    assert compiled.summary["kernels"] == 1 and np.array_equal(compiled(x)[0], x[:, ::-1].ravel())


@pytest.mark.backends("cpu", "cuda")
def test_kernel_is_replayed(backend):
    session = compile_for(backend, trace(lambda x: REVERSE(ops.relu(x), count=1)[0] * 2, normal(500, 300))).session()
    for x in (normal(500, 300) for _ in range(20)):
        assert np.array_equal(session.run(None, {"x0": x})[0], 2 * np.maximum(x, 0)[:, ::-1])


@pytest.mark.backends("cpu", "cuda")
def test_kernel_updates_a_state(backend):
    graph, start = atlas.GraphBuilder(), normal(70, 300)
    state = graph.state("s", initial=start)
    backward, firsts = REVERSE(state, count=1)
    graph.update(state, backward)
    graph.output("firsts", firsts)
    session = compile_for(backend, graph).session()
    for column in 0, -1, 0, -1:
        assert np.array_equal(session.run(None, {})[0], start[:, column])


@pytest.mark.backends("cpu", "cuda")
def test_kernel_before_a_size_that_comes_from_data(backend):
    def graph(x):
        backward, sums = REVERSE(x, count=1)
        return backward[(sums > 0).op("NonZero")[0]], sums

    x = normal(9, 4)
    assert_near(evaluate(backend, graph, x), [x[x[:, 0] > 0, ::-1], x[:, 0]])


def onnx_model():
    model = build(
        """(float[4,5] x) => (float[4,5] y, float[4] s) {
          t, s = com.example.reverse<count = 2>(x)
          y = com.example.soft_clip<gain = 0.25>(t, limit)
        }""",
        limit=np.float32(2),
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.example", 1))
    return model


@pytest.mark.backends("cpu", "cuda")
def test_ops_stand_for_onnx_nodes(backend, tmp_path):
    (path := tmp_path / "reverse.cu").write_text(REVERSE.definition)
    x = normal(4, 5)
    compiled = compile_for(backend, onnx_model(), custom_ops=[path, SOFT_CLIP])
    assert_near(compiled(x), [soft_clip(x[:, ::-1], 2, 0.25), x[:, :2].sum(1)])
    with pytest.raises(atlas.Error, match=r"unsupported operators: com\.example\.soft_clip"):
        compile_for(backend, onnx_model(), custom_ops=[CustomOp.load(path)])


def test_cache_sees_a_change_of_source(model_cache):
    x = normal(3)
    model = build("(float[3] x) => (float[3] y) { y = scale(x) }")
    for factor in 2, 3:
        op = CustomOp("scale", "T -> T", f"__device__ T scale(T x) {{ return x * {factor}; }}", "same")
        assert_near(atlas.Session(model, "cpu", custom_ops=[op]).run(None, {"x": x}), [x * factor])


@pytest.mark.parametrize(
    ("target", "sources", "message"),
    [
        ("cpu_native", ("",), "'f' has no CPU version"),
        ("cpu_native", ("", "\nfloat f(float x) { return y; }"), r"f:\d+:.*\by\b"),
        ("cpu_native", ("", "int n; float f(float x) { return x + ++n; }"), "writable data"),
        ("sm_80", ("\n\n__device__ float f(float x) { return y; }",), r'f\(3\).*"y" is undefined'),
    ],
)
def test_source_that_does_not_compile(tmp_path, target, sources, message):
    graph = trace(CustomOp("f", "float32 -> float32", *sources), normal(4))
    with pytest.raises(atlas.Error, match=rf"(?s)graphs\.py:\d+.*{message}"):
        atlas.compile(graph, tmp_path / "graph.atlas", target=target)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("signature", "options", "message"),
    [
        ("T[n] -> T[n]", {"grid": 1}, r"float32\[4, 6\] does not fit T\[n\]"),
        ("T[n, n] -> T[n]", {"grid": 1}, "does not fit"),
        ("int32 -> int32", {}, "does not fit"),
        ("T, T -> T", {}, "takes 2 inputs, not 1"),
        ("T[m, n] -> T[k]", {"grid": 1}, "'k' is neither an input's extent nor an int attribute"),
        ("T[m, n] -> T[m - n]", {"grid": 1}, "negative extent"),
        ("T[m, n] -> U[m]", {"grid": 1}, "'U' is not a supported type"),
        ("T[m, n] -> T[m]", {}, "needs a line '// atlas.grid"),
        ("T[m, n] -> T[m]", {"grid": "m +"}, r"'m \+' is not a size"),
        ("T[m, n] -> T[m]", {"grid": (1, 70000)}, "outside CUDA's limits"),
        ("T[m, n] -> T[m]", {"grid": 1, "threads": 2048}, "from 1 to 1024 threads"),
        ("T[m, n] -> T", {"grid": 1}, "'T' needs a shape"),
        ("T[m, n", {}, "needs outputs"),
        ("T -> T", {"grid": 1}, "an elementwise op has no grid"),
        ("T -> bool", {}, "takes and gives floats, i32 or i64"),
        ("T -> T", {"attributes": {"k": int}}, "attribute 'k' is missing"),
    ],
)
def test_mistakes(signature, options, message):
    with pytest.raises(atlas.Error, match=message):
        trace(CustomOp("f", signature, "", **options), normal(4, 6))
