"""Running totals, sorts, scatters and transforms along axes that have no bound, or a huge one."""

import numpy as np
import pytest

from harness import ToolError, build, floats, ints, normal, random

pytestmark = pytest.mark.sampled(6)

OPEN = "--precision fp32 --dim n=0:"


@pytest.mark.parametrize("attributes", ["exclusive=0", "exclusive=1, reverse=1"])
def test_cum_sum(backend, attributes):
    model = build(f"(int64[2,n,3] x) => (int64[2,n,3] y) {{ y = CumSum<{attributes}>(x, axis) }}", axis=np.int64(1))
    artifact = backend.compile(model, OPEN)
    for n in (0, 1, 31, 33, 700):
        artifact.check([random.randint(-9, 9, (2, n, 3))])


@pytest.mark.backends("cpu", "cuda")
def test_long_running_totals(backend):
    model = build("(float[n] x) => (float[n] y, float[n] z) { y = CumSum(x, a) z = CumProd(x, a) }", 26, a=np.int64(0))
    artifact = backend.compile(model, OPEN)
    for n in (1 << 14, 50_001, 3_000_000):
        x = np.float32(random.choice([-1, 1], n))
        artifact.check([x], expect=[x.cumsum(), x.cumprod()], tolerance=0)


@pytest.mark.parametrize("bound", ["", "4000000000"])
def test_non_zero(backend, bound):
    artifact = backend.compile(build("(bool[3,n] x) => (int64[2,?] y) { y = NonZero(x) }"), OPEN + bound)
    for n, share in ((0, 1), (1, 1), (50, 0), (6000, 0.3)):
        artifact.check([random.rand(3, n) < share])


@pytest.mark.parametrize("bound", ["", "4000000000"])
def test_top_k(backend, bound):
    model = build("(float[2,n] x, int64[1] k) => (float[2,?] y, int64[2,?] i) { y, i = TopK(x, k) }")
    artifact = backend.compile(model, OPEN + bound)
    for n, k in ((0, 0), (1, 1), (128, 128), (129, 9), (700, 700), (1100, 300), (257, 0)):
        x = np.float32(random.randint(50, size=(2, n)))
        order = np.argsort(-x, kind="stable")[:, :k]
        artifact.check([x, ints(k)], expect=[np.take_along_axis(x, order, 1), order], tolerance=0)


@pytest.mark.backends("cpu", "cuda")
def test_few_of_many(backend):
    model = build("(double[n] x) => (double[5] y, int64[5] i) { y, i = TopK(x, k) }", k=ints(5))
    artifact = backend.compile(model, OPEN)
    for n in (5, 300_000):
        artifact.check([normal(n, dtype=np.float64)])
    with pytest.raises(ToolError, match="needs at least 5"):
        artifact.run([np.zeros(4)])


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_scatter_of_expanded_indices(backend, reduction):
    model = build(f"""(float[2,9,3] x, int64[2,n,1] i, float[2,n,3] u) => (float[2,9,3] y) {{
      s = Shape(u) e = Expand(i, s) y = ScatterElements<axis=1, reduction="{reduction}">(x, e, u) }}""")
    artifact = backend.compile(model, OPEN)
    for n in (0, 1, 9, 600):
        artifact.check([normal(2, 9, 3), random.randint(-9, 2, (2, n, 1)) // 4, normal(2, n, 3)])


@pytest.mark.parametrize("step", [1, -1])
def test_scatter_where_a_mask_is_true(backend, step):
    model = build(
        """(float[n,2] x, bool[n] m) => (float[n,2] y) {
          p = NonZero(m) t = Transpose(p) i = Slice(t, start, end, zero, step)
          rows = GatherND(x, t) u = Neg(rows) y = ScatterND(x, i, u) }""",
        start=ints(min(step, 0)),
        end=ints(step * 2**62),
        zero=ints(0),
        step=ints(step),
    )
    artifact = backend.compile(model, OPEN)
    for n, share in ((1, 1), (400, 0.5), (9, 0)):
        artifact.check([normal(n, 2), random.rand(n) < share])


def test_unique_rows(backend):
    model = build("(int64[n,m] x) => (int64[] y, int64[] i, int64[] r, int64[] c) { y, i, r, c = Unique<axis=0>(x) }")
    artifact = backend.compile(model, OPEN + " --dim m=1:")
    for shape in ((1, 1), (7, 2), (300, 5)):
        artifact.check([random.randint(-1, 2, shape)])


def test_dft(backend):
    artifact = backend.compile(build("(float[2,n,2] x) => (float[2,n,2] y) { y = DFT(x) }"), "--dim n=1:")
    for n in (1, 2, 97, 256):
        x = normal(2, n, 2)
        bins = np.fft.fft(np.float64(x).view(np.complex128), axis=1)
        artifact.check([x], expect=[np.concatenate([bins.real, bins.imag], 2)], tolerance=1e-6)


def test_suppression_of_chains_and_crowds(backend):
    model = build(
        """(float[1,n,4] boxes, float[1,2,n] scores, int64 most) => (int64[?,3] y) {
          y = NonMaxSuppression(boxes, scores, most, overlap) }""",
        overlap=floats(0.3),
    )
    artifact = backend.compile(model, OPEN)
    # Each box overlaps only its neighbours, so whether it is kept depends on all that score higher.
    chain = np.float32(np.arange(70)[None, :, None] * [1, 0, 1, 0] + [0, 0, 2, 1])
    artifact.check([chain, np.float32([[-np.arange(70), np.zeros(70)]]), np.int64(2**63 - 1)])
    for n, most in ((0, 5), (1, 5), (300, 0), (300, 70), (300, 300)):
        corners = 12 * random.rand(1, n, 2)
        boxes = np.concatenate([corners, corners + 1 + random.rand(1, n, 2)], 2)
        artifact.check([np.float32(boxes), normal(1, 2, n), np.int64(most)])


@pytest.mark.parametrize("limit", ["constant", "input"])
def test_suppression_goes_past_the_best_boxes_only_where_it_must(backend, limit):
    """The best 256 are tried alone for a limit of 40, and the best 1,216 for a limit that is an input."""
    given, constants = (", int64 most", {}) if limit == "input" else ("", {"most": np.int64(40)})
    model = build(
        f"""(float[1,n,4] boxes, float[1,2,n] scores {given}) => (int64[?,3] y) {{
          y = NonMaxSuppression(boxes, scores, most, overlap) }}""",
        overlap=floats(0.3),
        **constants,
    )
    artifact = backend.compile(model, OPEN)
    for n, crowded in ((100, 0), (256, 250), (257, 256), (3000, 0), (3000, 1500), (3000, 3000)):
        # The first class prefers the crowd, whose boxes also overlap some of the others.
        corners = random.rand(1, n, 2) * np.where(np.arange(n) < crowded, 3, 12)[:, None]
        boxes = np.float32(np.concatenate([corners, corners + 1 + random.rand(1, n, 2)], 2))
        scores = np.float32([[-np.arange(n), np.arange(n)]])
        for most in ([np.int64(40)], [np.int64(400)]) if given else ([],):
            artifact.check([boxes, scores, *most])


def test_regions_of_any_number_and_size(backend):
    model = build("""(float[1,3,h,w] x, float[n,4] r, int64[n] b) => (float[n,3,2,2] y) {
      y = RoiAlign<output_height=2, output_width=2>(x, r, b) }""")
    artifact = backend.compile(model, OPEN + " --dim h=1: --dim w=1:")
    regions = floats([0, 0, 5, 4], [-30, -9, 41, 52])
    for n, h, w in ((2, 5, 6), (0, 3, 3), (2, 1, 40)):
        artifact.check([normal(1, 3, h, w), regions[:n], np.zeros(n, np.int64)])
