"""Loops whose variables change their ranks, which are unrolled or peeled."""

import numpy as np
import pytest

from harness import assert_refused, build, draw_inputs, floats, ints, normal

pytestmark = pytest.mark.sampled(8)


def test_as_strided_as_pytorch_exports_it(backend):
    """Each iteration adds an axis to the indices, and reads the sequence that it carries."""
    text = """(float[n,12] x) => (float[] y) {
      batch = Shape<end=1>(x) size = Concat<axis=0>(batch, window) none = SequenceEmpty()
      indices, all = Loop(rank, "", zero, none)
          <body = b (int64 i, bool go, int64[] inner, seq(float[]) ones) => (bool on, int64[] outer, seq(float[]) more) {
        back = Sub(rank, i) axis = Sub(back, one) j = Reshape(axis, flat)
        extent = Gather(size, j) rest = Slice(size, j, end) stride = Gather(strides, j)
        wide = Expand(inner, rest) count = Squeeze(extent) steps = Range(zero, count, one) offsets = Mul(steps, stride)
        isFirst = Equal(i, zero)
        shape = If(isFirst) <then_branch = f () => (int64[] p) { p = Identity(extent) },
          else_branch = g () => (int64[] q) {
            tail = ConcatFromSequence<axis=0>(ones) head = Cast<to=1>(extent)
            both = Concat<axis=0>(head, tail) q = Cast<to=7>(both) }>
        column = Reshape(offsets, shape) outer = Add(wide, column)
        more = SequenceInsert(ones, unit) on = Identity(go) }>
      row = Reshape(x, flat) y = Gather(row, indices) }"""
    scalars = {"zero": np.int64(0), "one": np.int64(1), "rank": np.int64(3)}
    model = build(
        text, window=ints(5, 4), strides=ints(12, 2, 1), flat=ints(-1), end=ints(3), unit=floats(1), **scalars
    )
    artifact = backend.compile(model, "--precision fp32 --dim n=1:8")
    for n in (1, 3):
        x = normal(n, 12)
        artifact.check([x], [np.lib.stride_tricks.as_strided(x, (n, 5, 4), (48, 8, 4))])


SUM = """(float[2,3] x) => (float[] y, float[] squares) {{
  y, squares = Loop(trips, yes, zero) <body = b (int64 i, bool c, float[] s) => (bool go, float[] t, float[] u) {{
    t = Add(s, x) u = Mul(t, t) {} }}> }}"""


def summing(condition, trips):
    return build(SUM.format(condition), trips=np.int64(trips), yes=np.True_, zero=np.float32(0), two=np.int64(2))


@pytest.mark.parametrize(("condition", "count"), [("go = Identity(c)", 5), ("go = Less(i, two)", 3)])
def test_a_sum_that_starts_as_a_scalar(backend, condition, count):
    x = normal(2, 3)
    sums = np.cumsum([x] * count, 0)
    backend.compile(summing(condition, 5)).check([x], [sums[-1], sums**2])


@pytest.mark.parametrize(
    ("condition", "trips", "count"),
    [("go = Identity(c)", 65, 65), ("m = ReduceMax<keepdims=0>(t) n = Cast<to=7>(m) go = Less(n, two)", 9, 4)],
)
def test_what_cannot_be_unrolled_is_peeled(backend, condition, trips, count):
    x = np.float32(np.arange(6).reshape(2, 3) / 8)
    sums = np.cumsum([x] * count, 0)
    artifact = backend.compile(summing(condition, trips))
    artifact.check([x], [sums[-1], sums**2])
    assert artifact.summary["kernels"] < 16


def test_a_peeled_loop_that_may_not_run(backend):
    model = build(
        """(int64 trips, float[n] x) => (float[] y, int64[] shape, int64[] steps) {
          sum, steps = Loop(trips, "", zero) <body = b (int64 i, bool c, float[] s) => (bool go, float[] t, int64 j) {
            go = Identity(c) f = Cast<to=1>(i) m = Mul(x, f) t = Add(s, m) j = Identity(i) }>
          y = Add(sum, x) shape = Shape(sum) }""",
        zero=np.float32(0),
    )
    artifact = backend.compile(model)
    x = normal(3)
    for trips in (0, 1, 4):
        expected = [x * (1 + sum(range(trips))), ints(3)[: min(trips, 1)], np.arange(trips)]
        artifact.check([np.int64(trips), x], expected)


def test_a_body_that_needs_a_fixed_extent_after_its_first_iteration(backend):
    text = """(int64 trips, float[1,1,1] x, float[1,1,3] z) => (float[] y) {
      y = Loop(trips, "", x) <body = b (int64 i, bool c, float[] k) => (bool go, float[] next) {
        go = Identity(c) smooth = Conv(z, k) most = ReduceMax(smooth) next = Mul(z, most) }> }"""
    model = build(text)
    backend.compile(model).check(draw_inputs(model, [3]))


def test_a_rank_that_keeps_changing_needs_its_trip_count(tmp_path):
    text = """(int64 trips, float[2] x) => (float[] y) {
      y = Loop(trips, "", x) <body = b (int64 i, bool c, float[] v) => (bool c, float[] w) { w = Unsqueeze(v, z) }> }"""
    assert_refused(tmp_path, build(text, z=ints(0)), "keeps changing the rank", "--bind trips=")


def test_members_of_different_lengths(backend):
    text = """(float[3,2] x, int64[3,4] mask) => (float[] y) {
      none = SequenceEmpty() counts = ReduceSum<keepdims=0>(mask, one)
      all = Loop(three, "", none) <body = b (int64 i, bool c, seq(float[]) s) => (bool go, seq(float[]) t) {
        go = Identity(c) u = Unsqueeze(i, zero) row = Gather(x, u) n = Gather(counts, u)
        shape = Concat<axis=0>(n, two) e = Expand(row, shape) t = SequenceInsert(s, e) }>
      y = ConcatFromSequence<axis=0>(all) }"""
    x = normal(3, 2)
    artifact = backend.compile(build(text, three=np.int64(3), zero=ints(0), one=ints(1), two=ints(2)))
    for counts in (ints(2, 1, 3), ints(1, 4, 4)):
        artifact.check([x, np.int64(np.arange(4) < counts[:, None])], [x.repeat(counts, 0)])


def test_nested_loops_are_unrolled_together(backend):
    """The inner loop's result has a rank that only its iterations tell."""
    text = """(float[2] x) => (float[] y) {
      y = Loop(two, "", x) <body = outer (int64 i, bool c, float[] a) => (bool go, float[] b) { go = Identity(c)
        b = Loop(two, "", a) <body = inner (int64 j, bool d, float[] u) => (bool on, float[] v) { on = Identity(d)
          w = Unsqueeze(u, first) v = Concat<axis=0>(w, w) }> }> }"""
    x = normal(2)
    backend.check(text, given=[x], expect=[np.broadcast_to(x, (2,) * 5)], two=np.int64(2), first=ints(0))


def test_other_loops_stay_loops(backend):
    text = """(float[8,8] x) => (float[] y) {
      p = Loop(trips, "", x) <body = f (int64 i, bool c, float[] a) => (bool go, float[] b) {
        go = Identity(c) m = MatMul(a, x) b = Tanh(m) }>
      y = Loop(two, "", zero) <body = g (int64 j, bool d, float[] s) => (bool on, float[] t) {
        on = Identity(d) t = Add(s, p) }> }"""
    kernels = set()
    for trips in (3, 6):
        model = build(text, trips=np.int64(trips), two=np.int64(2), zero=np.float32(0))
        artifact = backend.compile(model)
        artifact.check(draw_inputs(model))
        kernels.add(artifact.summary["kernels"])
    assert len(kernels) == 1
