"""Depthwise convolutions: in tiles, with the sums over their pixels, in row chains, and of integers."""

import numpy as np
import pytest

from harness import build, draw_inputs, normal
from test_contractions import Problems, schedules_of, signs
from test_quantized import codes

with_async_copies = pytest.mark.backends("stand_in_sm_90", "cuda", "sm_80")


def add_sum(problems, images, channels, size, window, reduction="ReduceSum", **attributes):
    """A depthwise convolution, and also the reduction of each of its channels."""
    problems.conv(images, channels, size, channels, window, group=channels, **attributes)
    axes = f"axes{len(problems.constants)}"
    problems.constants[axes] = np.arange(1, len(size) + 1)
    problems.output(problems.node(f"{reduction}({problems.outputs[-1].split()[-1]}, {axes})"))
    return problems


@with_async_copies
@pytest.mark.parametrize("element", ["float16", "bfloat16", "float"])
def test_tiles(backend, element):
    problems = Problems(element).conv(2, 24, (19, 13), 24, (3, 3), group=24, pads=[1] * 4)
    problems.conv(1, 40, (23, 29), 40, (4, 3), channels_last="x", group=40, strides=[2, 3], pads=[2, 1, 0, 3])
    problems.conv(3, 16, (131,), 16, (5,), group=16, pads=[12, 0], dilations=[3])
    summary = problems.check(backend, "tiled_depthwise", ["--checked"])
    assert summary["kernels"] == 3


@with_async_copies
@pytest.mark.parametrize("parts", [1, 10])
def test_sums_over_tiles(backend, parts):
    """Patches overhang both edges, and each block takes several tiles."""
    problems = add_sum(Problems("float"), 2, 64, (23, 19), (3, 3), pads=[1] * 4)
    schedule = f"tiled_depthwise:patch_height=3,patch_width=4,tile_channels=64,parts={parts}"
    assert problems.check(backend, schedule, repeats=100)["kernels"] == 1


@with_async_copies
def test_sums_of_a_dynamic_batch(backend):
    problems = add_sum(Problems(), "n", 16, (9, 7), (5, 5), pads=[2] * 4, strides=[2, 1])
    summary = problems.check(backend, "tiled_depthwise", ["--dim", "n=1:4"], sizes=[{"n": 1}, {"n": 3}])
    assert summary["kernels"] == 1


@with_async_copies
def test_other_reductions_stay_apart(backend):
    problems = add_sum(Problems(), 2, 16, (9, 7), (3, 3), "ReduceMax")
    assert problems.check(backend, "tiled_depthwise")["kernels"] == 2


@with_async_copies
def test_an_infinity_reaches_only_its_windows(backend):
    problems = Problems().conv(1, 16, (11, 13), 16, (3, 3), group=16, pads=[1] * 4)
    problems.constants["t1"][:] = 1
    artifact = backend.compile(problems.model(), "--schedule tiled_depthwise")
    x = signs(1, 11, 13, 16).astype(np.float16)
    x[0, 0, 0, 3] = x[0, 6, 12, 9] = np.inf
    artifact.check([x], tolerance=0)


@pytest.mark.backends("stand_in_sm_90", "cuda", "portable")
@pytest.mark.parametrize(("stride", "cluster"), [(1, 1), (2, 2)])
def test_row_chain_starts_with_a_depthwise_convolution(backend, stride, cluster):
    if cluster > 1 and backend.name == "portable":
        pytest.skip("clusters need sm_90")
    model = build(
        f"""(float16[2,7,5,104] x) => (float16[2,?,?,24] y) {{
            t = Transpose<perm=[0,3,1,2]>(x)
            d = Conv<group=104, pads=[1,1,1,1], strides=[{stride},1]>(t, f, b) r = Relu(d)
            p = Conv(r, w) y = Transpose<perm=[0,2,3,1]>(p) }}""",
        f=normal(104, 1, 3, 3, dtype=np.float16),
        b=normal(104, dtype=np.float16),
        w=normal(24, 104, 1, 1, dtype=np.float16),
    )
    artifact = backend.compile(model, f"--checked --schedule row_chain:rows=4,cluster={cluster},replicated_kib=8")
    [schedule] = schedules_of(artifact)
    assert {"row_chain", f"cluster={cluster}"} <= schedule
    artifact.check(draw_inputs(model))


@pytest.mark.backends("stand_in", "cuda")
def test_integers(backend):
    model = build(
        "(int8[2,24,9,11] x) => (int32[2,24,9,11] y) { y = ConvInteger<group=24, pads=[1,1,1,1]>(x, w) }",
        w=codes(np.int8, 24, 1, 3, 3),
    )
    artifact = backend.compile(model)
    assert any("depthwise" in schedule for schedule in schedules_of(artifact))
    artifact.check([codes(np.int8, 2, 24, 9, 11)], oracle="onnx")


@pytest.mark.backends("stand_in", "cuda")
@pytest.mark.parametrize(
    ("shape", "filters", "attributes"),
    [([2, 6, 9, 11], (6, 1, 3, 3), "pads=[1,1,1,1], strides=[2,1]"), ([3, 6, 37], (12, 1, 4), "pads=[3,0]")],
)
def test_channels_first_needs_no_transposed_copy(backend, shape, filters, attributes):
    nodes = f"c = Conv<group=6, {attributes}>(x, w, b) y = Relu(c)"
    artifact = backend.check(f"(float{shape} x) => (float[] y) {{ {nodes} }}", w=normal(*filters), b=normal(filters[0]))
    assert artifact.summary["kernels"] == 1
