"""The contraction kernels must compile for every generation, and keep to their registers. This needs no GPU."""

import json

import onnx
import pytest

from harness import succeed
from test_contractions import Problems


def spread(element):
    """Large and small tiles, a long k, odd sizes, a few rows, and three kinds of convolution."""
    problems = Problems(element).matmul(4096, 2304, 768, weights=False, residual=True)
    problems.matmul(100, 136, 4096, weights=False).matmul(333, 77, 45, flip="a").matmul(3, 512, 1024)
    problems.conv(8, 64, (60, 56), 256, (3, 3), channels_last="x", pads=[1] * 4)
    return problems.conv(8, 96, (28, 28), 96, (7, 7), group=96, pads=[3] * 4)


@pytest.mark.parametrize(
    ("target", "element", "precision"),
    [
        ("sm_90", "float16", "tf32"),
        ("sm_90", "float", "tf32"),
        ("sm_90", "float", "fp32"),
        ("sm_75", "float16", "tf32"),
        ("sm_89", "bfloat16", "tf32"),
        ("sm_120", "float", "tf32"),
    ],
)
def test_nothing_spills(tmp_path, target, element, precision):
    onnx.save(spread(element).model(), source := tmp_path / "model.onnx")
    flags = ["--target", target, "--precision", precision, "--json", "-o", tmp_path / "model.atlas"]
    kernels = json.loads(succeed("atlas-compile", source, *flags))["cubins"]
    assert len(kernels) >= 4
    assert [kernel for kernel in kernels if kernel["spill_bytes"] or kernel["serialized_wgmma"]] == []
