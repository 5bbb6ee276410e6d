"""An artifact for several targets holds each weight once, and gives each the bits that it would have alone."""

import numpy as np
import pytest

from harness import Backend, build, draw_inputs, normal

MODELS = {
    "panels": lambda: build("(float[300,520] x) => (float[] y) { y = MatMul(x, w) }", w=normal(520, 1024)),
    "padded panels": lambda: build("(float16[600,771] x) => (float16[] y) { y = MatMul(x, w) }", w=normal(771, 1001, dtype=np.float16)),
    "a batch of matrices": lambda: build("(float[3,9,400] x) => (float[] y) { y = MatMul(x, w) }", w=normal(3, 400, 410)),
    "a convolution": lambda: build("(float[1,200,6,6] x) => (float[] y) { y = Conv(x, w) }", w=normal(250, 200, 3, 3)),
    "narrow groups": lambda: build("(float[1,2048,8,8] x) => (float[] y) { y = Conv<group=128>(x, w) }", w=normal(2048, 16, 3, 3)),
    "summed products": lambda: build(
        "(float[256,512] a, float[256,256] b) => (float[] y) { s = MatMul(a, v) t = MatMul(b, w) y = Add(s, t) }",
        v=normal(512, 700),
        w=normal(256, 700),
    ),
    "a gated unit": lambda: build(
        "(float[256,512] x) => (float[] y) { g = MatMul(x, v) u = MatMul(x, w) a = Relu(g) y = Mul(a, u) }",
        v=normal(512, 704),
        w=normal(512, 704),
    ),
    "a row chain": lambda: build(
        "(float[8,784] x) => (float[] y) { a = MatMul(x, u) b = Relu(a) c = MatMul(b, v) d = Relu(c) y = MatMul(d, w) }",
        u=normal(784, 256),
        v=normal(256, 130),
        w=normal(130, 10),
    ),
}  # fmt: skip


def data_bytes(artifact):
    """The header's size of the section that holds the weights."""
    return int.from_bytes(artifact.path.read_bytes()[32:40], "little")


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("name", MODELS)
def test_each_weight_is_stored_once(backend, name):
    model = MODELS[name]()
    targets = ",".join(dict.fromkeys(["sm_90", "sm_75", "portable", "cpu_native", backend.target]))
    shared = Backend(backend.name, targets, backend.device, backend.fresh_folder()).compile(model, "")
    assert data_bytes(shared) < 1.05 * sum(len(weight.raw_data) for weight in model.graph.initializer)
    inputs = draw_inputs(model)
    np.testing.assert_array_equal(shared.run(inputs), backend.compile(model, "").run(inputs))
