"""Operators that read an image at positions that are data, with enough channels to share each point's taps."""

import numpy as np
import pytest

from harness import build, draw_inputs, floats, normal, random

pytestmark = pytest.mark.sampled(3)


def regions(count, side):
    """Two corners each. Some regions are far larger than others, and some leave the image."""
    corners = random.uniform(-2, side, (count, 2))
    return np.float32(np.concatenate([corners, corners + side * random.rand(count, 2) ** 3], 1))


@pytest.mark.parametrize(
    ("mode", "padding", "element", "image"),
    [
        ("linear", "zeros", "float", [5, 4]),
        ("linear", "reflection", "float16", [5, 4]),
        ("linear", "border", "float", [3, 5, 4]),
        ("nearest", "zeros", "float", [5, 4]),
        ("cubic", "zeros", "float", [5, 4]),
    ],
)
def test_grid_sample(backend, mode, padding, element, image):
    grid = [2, *(extent + 2 for extent in image), len(image)]
    backend.check(f"""({element}{[2, 19, *image]} x, {element}{grid} grid) => ({element}[] y) {{
      y = GridSample<mode="{mode}", padding_mode="{padding}">(x, grid) }}""")


@pytest.mark.parametrize("channels", [1, 8])
def test_padding_ignores_the_pixels_that_stand_in_for_it(backend, channels):
    x = np.full((1, channels, 3, 3), np.nan, np.float32)
    x[..., 0, 1:] = 6, 2
    text = f"(float[1,{channels},3,3] x, float[1,1,2,2] grid) => (float[] y) {{ y = GridSample(x, grid) }}"
    expected = np.broadcast_to(floats(2, 0), (1, channels, 1, 2))
    backend.check(text, given=[x, [[[[1 / 3, -1], [5, 5]]]]], expect=[expected])


@pytest.mark.parametrize("attributes", ["sampling_ratio=0", "sampling_ratio=2", 'mode="max"'])
def test_roi_align(backend, attributes):
    model = build(f"""(float[2,24,h,20] x, float[n,4] r, int64[n] b) => (float[] y) {{
      y = RoiAlign<output_height=3, output_width=2, {attributes}>(x, r, b) }}""")
    artifact = backend.compile(model)
    for height, count in ((16, 30), (3, 1)):
        artifact.check([normal(2, 24, height, 20), regions(count, 16), random.randint(2, size=count)])


def test_max_roi_pool(backend):
    model = build("(float[2,83,h,w] x, float[n,5] r) => (float[] y) { y = MaxRoiPool<pooled_shape=[3,2]>(x, r) }")
    artifact = backend.compile(model)
    for height, width, count in ((16, 20, 30), (1, 2, 3)):
        images = np.float32(random.randint(2, size=(count, 1)))
        artifact.check([normal(2, 83, height, width), np.concatenate([images, regions(count, 16)], 1)])


@pytest.mark.backends("cpu", "cuda")
def test_only_a_bins_own_pixels_are_read(backend):
    """One region is the whole image. If every bin took as many taps as its bins, that would be 10^10 of them."""
    text = "(float[1,32,300,400] x, float[3000,5] r) => (float[] y) { y = MaxRoiPool<pooled_shape=[1,1]>(x, r) }"
    r = np.pad(regions(3000, 9), ((0, 0), (1, 0)))
    r[7] = 0, 0, 0, 399, 299
    artifact = backend.check(text, given=[normal(1, 32, 300, 400), r], tolerance=0)
    assert artifact.summary["workspace_bytes"] < 40 << 20


def test_crop_and_resize(backend):
    text = """(float[2,12,6,7] x, float[3,4] r) => (float[] y) {
      y = com.microsoft.CropAndResize<extrapolation_value=9.0>(x, r, images, size) }"""
    r = [[0, 0, 1, 1], [0.9, 0.13, 0.21, 0.77], [-0.3, 0.4, 0.8, 1.3]]
    backend.check(text, given=[normal(2, 12, 6, 7), r], images=np.int32([1, 0, 1]), size=np.int32([3, 4]))


@pytest.mark.parametrize("groups", [1, 3])
def test_deformable_conv(backend, groups):
    model = build(
        f"""(float[n,18,6,5] x, float[n,24,3,5] offsets, float[n,12,3,5] mask) => (float[] y) {{
          y = DeformConv<group={groups}, offset_group=2, strides=[2,1], pads=[1,0,1,1]>(x, w, offsets, b, mask) }}""",
        opset=22,
        w=normal(6, 18 // groups, 3, 2),
        b=normal(6),
    )
    backend.compile(model).check(draw_inputs(model, n=2))
