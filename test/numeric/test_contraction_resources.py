"""The contraction kernels must compile for every generation, and keep to their registers. This needs no GPU."""

import json

import numpy as np
import onnx
import pytest

from harness import build, normal, succeed
from test_contractions import Problems


def assert_no_spills(source, *flags):
    summary = json.loads(succeed("atlas-compile", source, *flags, "--json", "-o", source.with_suffix(".atlas")))
    assert summary["cubins"]
    assert [kernel for kernel in summary["cubins"] if kernel["spill_bytes"] or kernel["serialized_wgmma"]] == []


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
    assert_no_spills(source, "--target", target, "--precision", precision)


@pytest.mark.parametrize("activation", ["Gelu(s)", 'Gelu<approximate="tanh">(s)'])
def test_the_largest_tiles_have_room_for_an_activation(tmp_path, activation):
    """Each thread holds 192 sums, which leaves about 16 registers."""
    text = f"""(float16[4096,768] x, float16[3072,768] w) => (float16[] y) {{
        p = Gemm<transB=1>(x, w) s = Add(p, bias) y = {activation} }}"""
    onnx.save(build(text, bias=normal(3072, dtype=np.float16)), source := tmp_path / "model.onnx")
    assert_no_spills(source, "--target", "sm_90", "--schedule", "wgmma:ping_pong=1,tile_m=128,tile_n=192")
