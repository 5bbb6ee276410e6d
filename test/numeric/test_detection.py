"""The stages of torchvision's detectors, as its exporter writes them, with open image sizes."""

import numpy as np
import pytest

from harness import build, floats, ints, normal, random

pytestmark = pytest.mark.backends("cpu", "cuda")


def test_proposals_from_a_resized_image(backend):
    """The shorter side becomes 24, by arithmetic in floats. The best 300 places are split off, and suppressed."""
    model = build(
        """(float[1,2,h,w] x) => (float[?,4] boxes, float[?] scores) {
          sides = Shape<start=2>(x) real = Cast<to=1>(sides) least = ReduceMin(real) scale = Div(side, least)
          scaled = Mul(real, scale) whole = Cast<to=7>(scaled) size = Concat<axis=0>(lead, whole)
          image = Resize<mode="linear">(x, "", "", size) head = Conv<pads=[1,1,1,1]>(image, filter)
          grid = Shape<start=2>(head) places = ReduceProd(grid) shape = Concat<axis=0>(five, places)
          table = Reshape(head, shape) rows = Transpose(table) corners, logits = Split<axis=1>(rows, parts)
          flat = Squeeze(logits, one) both = Concat<axis=0>(most, places) k = ReduceMin(both)
          best, order = TopK(flat, k) likely = Greater(best, limit) found = NonZero(likely) kept = Squeeze(found, zero)
          picked = Gather(order, kept) b = Gather(corners, picked) s = Gather(best, kept)
          b3 = Unsqueeze(b, zero) s3 = Unsqueeze(s, first_two) triples = NonMaxSuppression(b3, s3, most, overlap)
          last = Gather<axis=1>(triples, two) boxes = Gather(b, last) scores = Gather(s, last)
        }""",
        side=floats(24),
        lead=ints(1, 2),
        filter=normal(5, 2, 3, 3),
        five=ints(5),
        parts=ints(4, 1),
        zero=ints(0),
        one=ints(1),
        two=np.int64(2),
        first_two=ints(0, 1),
        most=ints(300),
        limit=floats(0.5),
        overlap=floats(0.5),
    )
    artifact = backend.compile(model)
    for x in (normal(1, 2, 24, 24), normal(1, 2, 48, 98), normal(1, 2, 192, 96), np.zeros((1, 2, 5, 9), np.float32)):
        artifact.check([x])
    assert len(artifact.run([normal(1, 2, 24, 24)])[0]) > 20


def test_regions_go_to_the_levels_of_a_pyramid(backend):
    level = """m{0} = Equal(levels, l{0}) p{0} = NonZero(m{0}) i{0} = Squeeze(p{0}, zero)
      r{0} = Gather(regions, i{0}) b{0} = Gather(images, i{0})
      a{0} = RoiAlign<output_height=2, output_width=2, sampling_ratio=2, spatial_scale={1}>(x{0}, r{0}, b{0})
      c{0} = Reshape(i{0}, column) s{0} = Shape(a{0}) e{0} = Expand(c{0}, s{0}) {3} = ScatterElements({2}, e{0}, a{0})"""
    model = build(
        f"""(float[1,3,h,w] x0, float[n,4] regions, int64[n] levels) => (float[n,3,2,2] y) {{
          x1 = MaxPool<kernel_shape=[1,1], strides=[2,2]>(x0) images = Sub(levels, levels)
          count = Shape(levels) shape = Concat<axis=0>(count, bins) empty = ConstantOfShape(shape)
          {level.format(0, 1.0, "empty", "half")} {level.format(1, 0.5, "half", "y")}
        }}""",
        l0=ints(0),
        l1=ints(1),
        zero=ints(0),
        column=ints(-1, 1, 1, 1),
        bins=ints(3, 2, 2),
    )
    artifact = backend.compile(model)
    for (h, w), levels in (((9, 14), random.randint(2, size=40)), ((20, 7), ints(1, 1, 1)), ((3, 3), ints(0))):
        regions = np.sort(random.rand(len(levels), 2, 2) * [w, h], axis=1).reshape(-1, 4)
        artifact.check([normal(1, 3, h, w), np.float32(regions), levels])
