"""Sorts, scatters and outputs whose size depends on the data."""

import numpy as np
import pytest

from harness import build, floats, ints, normal, random

pytestmark = pytest.mark.sampled(6)

TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "int8": np.int8, "uint32": np.uint32}


@pytest.mark.parametrize(
    ("element", "length", "k"), [("float", 700, 700), ("float16", 20000, 5), ("double", 300, 77), ("uint32", 129, 33)]
)
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_stable(backend, element, length, k, largest):
    x = random.randint(-60, 60, (length, 3)).astype(TYPES[element])
    order = np.argsort(-x.astype(np.float64) if largest else x, axis=0, kind="stable")[:k]
    text = f"({element}[{length},3] x) => ({element}[] y, int64[] i) {{ y, i = TopK<axis=0, largest={largest}>(x, k) }}"
    backend.check(text, given=[x], expect=[np.take_along_axis(x, order, 0), order], tolerance=0, k=ints(k))


def test_top_k_orders_special_values(backend):
    x = floats(0.0, np.nan, -np.inf, -0.0, np.inf, 0.0, -1e-40)
    order = ints(1, 4, 0, 3, 5, 6, 2)
    text = "(float[7] x) => (float[7] y, int64[7] i) { y, i = TopK(x, k) }"
    backend.check(text, given=[x], expect=[x[order], order], k=ints(7))


def test_top_k_of_a_dimension_with_k_as_data(backend):
    model = build("(float[2,n] x, int64[1] k) => (float[2,?] y, int64[2,?] i) { y, i = TopK(x, k) }")
    artifact = backend.compile(model, "--dim n=1:400")
    for n, k in ((1, 1), (130, 9), (400, 400), (257, 0)):
        artifact.check([normal(2, n), ints(k)])


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
def test_scatter_nd_with_collisions(backend, reduction):
    data, updates = normal(5, 7, 3), 1 + normal(300, 3, scale=0.1)
    indices = np.stack([random.randint(-5, 3, 300), random.randint(3, size=300)], 1)
    expected = data.copy()
    combine = {"none": lambda _, new: new, "add": np.add, "mul": np.multiply, "max": np.maximum}[reduction]
    for index, update in zip(map(tuple, indices), updates):
        expected[index] = combine(expected[index], update)
    text = f'(float[5,7,3] x, int64[300,2] i, float[300,3] u) => (float[] y) {{ y = ScatterND<reduction="{reduction}">(x, i, u) }}'
    backend.check(text, given=[data, indices, updates], expect=[expected])


def test_scatter_elements_with_fewer_indices(backend):
    text = '(int32[4,6,5] x, int32[3,9,2] i, int32[3,9,2] u) => (int32[] y) { y = ScatterElements<axis=1, reduction="add">(x, i, u) }'
    backend.check(text, given=[random.randint(9, size=(4, 6, 5)), random.randint(-6, 6, (3, 9, 2))])


def test_mask_indexes_two_tensors_alike(backend):
    model = build(
        """(float[n,50] x) => (int64[2,?] i, float[?] y) {
          m = Greater(x, limit) e = Exp(x)
          i = NonZero(m) a = Transpose(i) p = GatherND(x, a)
          j = NonZero(m) b = Transpose(j) q = GatherND(e, b)
          y = Mul(p, q)
        }""",
        limit=np.float32(0.5),
    )
    artifact = backend.compile(model, "--precision fp32 --dim n=1:64")
    for x in (normal(64, 50), np.zeros((3, 50), np.float32), np.ones((2, 50), np.float32)):
        artifact.check([x])


def test_compress_feeds_a_product(backend):
    text = "(float[70,8] x, bool[60] m) => (float[?,5] y) { t = Compress<axis=0>(x, m) y = MatMul(t, w) }"
    backend.check(text, w=normal(8, 5))


@pytest.mark.parametrize("attributes", ["sorted=1", "sorted=0", "sorted=1, axis=0", "sorted=0, axis=0"])
def test_unique(backend, attributes):
    text = (
        f"(int64[150,3] x) => (int64[] y, int64[] i, int64[] r, int64[] c) {{ y, i, r, c = Unique<{attributes}>(x) }}"
    )
    backend.check(text, given=[random.randint(-2, 2, (150, 3))])


@pytest.mark.parametrize("centres", [0, 1])
def test_non_max_suppression(backend, centres):
    model = build(
        f"""(float[2,200,4] boxes, float[2,3,200] scores, float least) => (int64[?,3] y) {{
          y = NonMaxSuppression<center_point_box={centres}>(boxes, scores, most, overlap, least) }}""",
        most=ints(12),
        overlap=floats(0.3),
    )
    artifact = backend.compile(model)
    for least in (0.0, 0.97, 2.0):
        artifact.check([np.float32(random.rand(2, 200, 4)), np.float32(random.rand(2, 3, 200)), np.float32(least)])


@pytest.mark.parametrize(
    "attributes", ["sampling_ratio=0", 'sampling_ratio=2, coordinate_transformation_mode="output_half_pixel"']
)
def test_roi_align(backend, attributes):
    regions = floats([0, 0, 19, 15], [3.3, 2.1, 4.0, 9.7], [-6, -5, 44, 40], [7, 7, 7, 7])
    text = f"""(float[2,3,16,20] x, float[4,4] r, int64[4] b) => (float[4,3,3,2] y) {{
      y = RoiAlign<output_height=3, output_width=2, spatial_scale=0.75, {attributes}>(x, r, b) }}"""
    backend.check(text, given=[normal(2, 3, 16, 20), regions, [1, 0, 1, 0]])


def test_max_roi_pool(backend):
    regions = floats([1, 0, 0, 19, 15], [0, 3.3, 2.1, 4.0, 9.7], [1, -6, -5, 64, 40])
    text = "(float[2,3,16,20] x, float[3,5] r) => (float[] y) { y = MaxRoiPool<pooled_shape=[3,2], spatial_scale=0.5>(x, r) }"
    backend.check(text, given=[normal(2, 3, 16, 20), regions])


@pytest.mark.long
@pytest.mark.backends("cpu", "cuda")
def test_sort_of_a_million(backend):
    x = normal(1, 1 << 20)
    order = np.argsort(-x, kind="stable")
    text = f"(float[1,{x.size}] x) => (float[] y, int64[] i) {{ y, i = TopK(x, k) }}"
    backend.check(text, given=[x], expect=[x[:, order[0]], order], tolerance=0, k=ints(x.size))
