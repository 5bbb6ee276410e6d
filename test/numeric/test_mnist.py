"""The trained classifier of examples/mnist, against float64 and ONNX Runtime."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from harness import random, reference, succeed

EXAMPLE = Path(__file__).parents[2] / "examples" / "mnist"


def probabilities_in_float64(model, images):
    weights = {t.name: numpy_helper.to_array(t).astype(np.float64) for t in model.graph.initializer}
    hidden = np.maximum(images @ weights["w1"] + weights["b1"], 0)
    hidden = np.maximum(hidden @ weights["w2"] + weights["b2"], 0)
    powers = np.exp(hidden @ weights["w3"] + weights["b3"])
    return powers / powers.sum(1, keepdims=True)


def draw_images(batch):
    """The committed digits, each moved by up to two pixels, so that some are close calls."""
    digits = np.load(EXAMPLE / "digits.npz")["pixels"].reshape(-1, 28, 28)
    moved = [np.roll(digits[i % len(digits)], tuple(random.randint(-2, 3, 2)), (0, 1)) for i in range(batch)]
    return np.reshape(moved, (batch, 784)).astype(np.float32) / 255


def check_batch(artifact, batch):
    images = draw_images(batch)
    (actual,) = artifact.run([images])
    error = np.abs(actual - probabilities_in_float64(artifact.model, images))
    assert error.max() <= 3e-6
    assert error.mean() < 1e-6
    np.testing.assert_array_equal(actual.argmax(1), reference(artifact.model, [images])[0].argmax(1))


@pytest.mark.parametrize("batch", [1, 16, 64, 256, 1024])
def test_strict_fp32_matches_float64(backend, batch):
    check_batch(backend.compile(EXAMPLE / "model.onnx", f"--precision fp32 --dim batch={batch}"), batch)


def test_one_artifact_serves_every_batch(backend):
    artifact = backend.compile(EXAMPLE / "model.onnx", "--precision fp32 --dim batch=1:256")
    for batch in (1, 37, 256):
        check_batch(artifact, batch)


def digits_right_in_float64():
    digits = np.load(EXAMPLE / "digits.npz")
    predictions = probabilities_in_float64(onnx.load(EXAMPLE / "model.onnx"), digits["pixels"] / 255).argmax(1)
    return np.sum(predictions == digits["labels"])


def test_model_is_trained():
    assert digits_right_in_float64() > 0.9 * 64


def test_demo():
    output = succeed(sys.executable, EXAMPLE / "demo.py")
    assert "__global__" in output
    assert f"{digits_right_in_float64()} of 64 held-out digits are right" in output
    assert re.search(r"64 digits in [\d.]+ us", output)
