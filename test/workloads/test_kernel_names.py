"""Kernels are named for what they compute. plans.txt has the names of whole models' kernels."""

import re

import numpy as np
import onnx
import pytest

import pins

IMAGE, ROWS, TOKENS = "float16[8,64,28,28] x", "float16[4096,256] x", "float16[8,1024,64] x"
WEIGHTS = {"w": (256, 256), "b": (256,), "f": (64, 64, 3, 3), "d": (64, 1, 3, 3), "c": (64,), "up": (64, 256), "down": (256, 64), "angles": (1024, 64)}  # fmt: skip
NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "six": 6, "epsilon": 1e-3}
CONSTANTS = {name: np.float16(value) for name, value in NUMBERS.items()} | {"last": np.array([-1])}
RMS_NORM = "s = Mul(x, x) m = ReduceMean(s, last) v = Add(m, epsilon) r = Sqrt(v) n = Div(x, r)"

CASES = {
    "matmul_bias_gelu": (ROWS, "p = Gemm(x, w, b) y = Gelu(p)"),
    "matmul_bias_residual_relu": (ROWS, "p = Gemm(x, w, b) s = Add(p, x) y = Relu(s)"),
    "matmul_leaky_relu": (ROWS, "p = MatMul(x, w) y = LeakyRelu(p)"),
    "conv3x3_bias_silu": (IMAGE, "p = Conv(x, f, c) s = Sigmoid(p) y = Mul(p, s)"),
    "depthwise3x3_relu6": (IMAGE, "p = Conv<group = 64>(x, d) y = Clip(p, zero, six)"),
    "avg_pool": (IMAGE, "y = AveragePool<kernel_shape = [2, 2]>(x)"),
    "layer_norm": (ROWS, "y = LayerNormalization(x, b, b)"),
    "rms_norm": (ROWS, f"{RMS_NORM} y = Mul(n, b)"),
    "rms_norm_matmul": ("float16[1,256] x, float16[4096,256] u", f"{RMS_NORM} y = Gemm<transB = 1>(n, u)"),
    "softmax": (ROWS, "y = Softmax(x)"),
    "log_softmax": (ROWS, "y = LogSoftmax(x)"),
    "gelu": (ROWS, "h = Mul(x, half) s = Mul(x, x) u = Mul(s, x) k = Mul(u, epsilon) a = Add(x, k) m = Mul(a, six) t = Tanh(m) o = Add(t, one) y = Mul(h, o)"),
    "hard_swish": (ROWS, "y = HardSwish(x)"),
    "rope": (TOKENS, "l, h = Split<axis = 2, num_outputs = 2>(x) n = Neg(h) t = Concat<axis = 2>(n, l) p = Mul(x, angles) q = Mul(t, angles) y = Add(p, q)"),
    "attention": (TOKENS, "k = Transpose<perm = [0, 2, 1]>(x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x)"),
    "matmul_gelu_matmul": ("float16[65536,64] x", "h = MatMul(x, up) g = Gelu(h) y = MatMul(g, down)"),
    "matmul_x2_relu_softmax": ("float16[1,256] x", "h = MatMul(x, w) r = Relu(h) l = MatMul(r, down) y = Softmax(l)"),
    "transpose": (ROWS, "y = Transpose(x)"),
    # Only what looks like an idiom in full gets its name.
    "sigmoid_mul": (f"{ROWS}, float16[4096,256] z", "s = Sigmoid(z) y = Mul(x, s)"),
    "elementwise": (ROWS, "a = Add(x, b) m = Mul(a, x) s = Sub(m, x) q = Div(s, a) y = Max(q, m)"),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_name(tmp_path, name):
    inputs, nodes = CASES[name]
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> g ({inputs}) => (float16[] y) {{ {nodes} }}'
    )
    random = np.random.default_rng(0)
    arrays = CONSTANTS | {key: random.normal(size=shape).astype(np.float16) for key, shape in WEIGHTS.items()}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(array), key) for key, array in arrays.items())
    for node in model.graph.node:
        node.name = "users_text"
    onnx.save(model, tmp_path / "model.onnx")
    names = re.findall(r"^(\w+)_\d+\($", pins.emit(tmp_path / "model.onnx", "cuda"), re.MULTILINE)
    assert names[-1] == name
