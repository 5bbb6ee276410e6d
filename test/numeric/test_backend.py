"""atlas.backend, and outputs whose shapes depend on the data as Python sees them."""

import numpy as np
import pytest
from onnx import helper

import atlas
import atlas.backend
from harness import build, ints, normal

pytestmark = [pytest.mark.backends("cpu", "cuda"), pytest.mark.usefixtures("model_cache")]


def test_it_follows_shapes_and_the_values_that_decide_them(backend):
    model = build(
        "(float[n,6] x, int64[2] shape, int64[1] axes) => (float[] y) { t = Reshape(x, shape) y = ReduceSum(t, axes) }"
    )
    prepared = atlas.backend.prepare(model, backend.device.upper())
    for rows, shape, axis in ((2, (3, 4), 0), (2, (3, 4), 1), (100, (-1, 5), 1), (2, (3, 4), 0)):
        x = normal(rows, 6)
        outputs = prepared.run([x, ints(*shape), ints(axis)])
        np.testing.assert_allclose(outputs["y"], x.reshape(shape).sum(axis, keepdims=True), atol=1e-5)


def test_an_input_may_replace_its_default(backend):
    model = build("(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=np.float32([1, 2]))
    prepared, x = atlas.backend.prepare(model, backend.device.upper()), np.float32([10, 20])
    assert prepared.run(x)[0].tolist() == [11, 22]
    assert prepared.run({"x": x, "w": x})[0].tolist() == [20, 40]


def test_one_node(backend):
    (found,) = atlas.backend.run_node(
        helper.make_node("NonZero", ["x"], ["y"]), [ints(0, 7, 0, 1)], backend.device.upper()
    )
    assert found.tolist() == [[1, 3]]
    assert atlas.backend.supports_device(backend.device.upper())


def test_wrong_use():
    model = build("(float[2] x) => (float[2] y) { y = Neg(x) }")
    assert not atlas.backend.supports_device("TPU")
    with pytest.raises(atlas.Error, match="1 inputs, not 2"):
        atlas.backend.run_model(model, [normal(2), normal(2)])
    with pytest.raises(atlas.Error, match=r"\[3\], but the model takes \[2\]"):
        atlas.backend.run_model(model, [normal(3)])
