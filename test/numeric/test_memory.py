"""A run takes the memory that its real sizes need, whatever their bounds."""

import json
import os

import numpy as np
import pytest

import atlas
from harness import TOLERANCES, assert_close, build, draw_inputs, normal, reference, succeed

pytestmark = pytest.mark.backends("cpu", "stand_in", "cuda")
KIB, MIB = 1 << 10, 1 << 20
FP32 = "--precision fp32 --size-class none "

# Its buffers grow at three rates: with n, with n * n, and not at all.
MIXER = """(float[n,8] x) => (float[n,8] y, float[n,1] z) {
    q = MatMul(x, w) t = Transpose(x) s = MatMul(q, t) z = ReduceMax(s, one) m = ReduceMean(s, zero)
    c = Sub(s, m) g = MatMul(t, x) v = MatMul(c, x) y = MatMul(v, g) }"""


def mixer():
    return build(MIXER, w=normal(8, 8), zero=[0], one=[1])


def check_within(artifact, inputs, limit):
    """Runs in a process of its own, which may hold `limit` bytes of the device's memory."""
    outputs = artifact.run(inputs, "--memory-limit", str(limit))
    for actual, expected in zip(outputs, reference(artifact.model, inputs), strict=True):
        assert_close(actual, expected, TOLERANCES["fp32"])


def counters(session):
    return session._general.contexts.counters()


def test_an_open_size_runs_below_and_above_its_hint(backend):
    artifact = backend.compile(mixer(), FP32 + "--dim n=1:@16")
    assert 0 < artifact.summary["workspace_bytes"] < 16 * KIB
    for n in (1, 16, 70):
        check_within(artifact, [normal(n, 8)], 8 * KIB + 16 * n * n)


def test_a_buffer_that_is_empty_at_the_hint_has_bytes_of_its_own(backend):
    text = """(float[n,8] x) => (float[8,8] y) {
        rest = Slice(x, ten, end) a = MatMul(rest, w) b = MatMul(a, w) t = Transpose(a) y = MatMul(t, b) }"""
    model = build(text, w=normal(8, 8), ten=[10], end=[2**63 - 1])
    artifact = backend.compile(model, FP32 + "--dim n=1:@4")
    for n in (4, 50):
        artifact.check([normal(n, 8)])


@pytest.mark.backends("cpu")
def test_reports_of_an_open_dimension(backend):
    artifact = backend.compile(mixer(), FP32 + "--dim n=2:@24")
    session = atlas.Session(artifact.path, backend.device)
    assert session.dims == {"n": (2, None)}
    with pytest.raises(atlas.Error, match="'n' is 1, but the model was compiled for 2 or more"):
        session.run(None, {"x": normal(1, 8)})

    def traffic(*flags):
        report = succeed("atlas-run", artifact.path, "--device", "cpu", "--profile", "--json", *flags)
        return sum(step["bytes"] for step in json.loads(report)["profile"])

    assert traffic() == traffic("--dim", "n=24") > traffic("--dim", "n=2")


BRANCHING = """(float[b,64,h,w] x, bool c) => (float[b,64,h,w] y) {
    u = Relu(x)
    v = If(c) <then_branch = a () => (float[b,64,h,w] p) { p = Neg(u) },
               else_branch = e () => (float[b,64,h,w] q) { q = Abs(u) }>
    y = Add(v, u) }"""


@pytest.mark.parametrize("bounds", ["b=1:32 h=1:4096 w=1:4096", "b=1: h=1: w=1:"])
def test_tensors_between_segments_have_their_real_sizes(backend, bounds):
    artifact = backend.compile(build(BRANCHING), FP32 + " ".join(f"--dim {bound}" for bound in bounds.split()))
    check_within(artifact, [normal(1, 64, 8, 8), np.array(False)], 80 * KIB)


def test_a_branch_that_is_not_taken_needs_no_memory(backend):
    text = """(float[n,8] x, bool c) => (float[n,8] y) {
        y = If(c) <then_branch = a () => (float[n,8] p) { t = Transpose(x) s = MatMul(x, t) p = MatMul(s, x) },
                   else_branch = e () => (float[n,8] q) { q = Neg(x) }> }"""
    artifact = backend.compile(build(text), FP32 + "--dim n=1:")
    check_within(artifact, [normal(100_000, 8), np.array(False)], 16 * MIB)
    check_within(artifact, [normal(9, 8), np.array(True)], 16 * KIB)


def test_dead_tensors_between_segments_give_up_their_memory(backend):
    step = (
        "x{1} = If(c) <then_branch = a{0} () => (float[n] p{0}) {{ p{0} = Neg(x{0}) }},"
        "              else_branch = e{0} () => (float[n] q{0}) {{ q{0} = Abs(x{0}) }}>"
    )
    steps = " ".join(step.format(i, i + 1) for i in range(12))
    artifact = backend.compile(build(f"(float[n] x0, bool c) => (float[n] x12) {{ {steps} }}"), FP32 + "--dim n=1:")
    check_within(artifact, [normal(MIB // 4), np.array(True)], 4 * MIB + 64 * KIB)


# Each iteration appends to its variable, and stacks a slice.
GROWING = """(float[1,64] x, int64 limit) => (float[m,64] all, float[k,1,64] stack) {
    all, stack = Loop("", yes, x) <body = step (int64 i, bool go, float[p,64] rows)
            => (bool more, float[q,64] longer, float[1,64] row) {
        more = Less(i, limit) f = Cast<to=1>(i) row = Add(x, f) longer = Concat<axis=0>(rows, row) }> }"""


@pytest.mark.parametrize("bounds", ["", "--dim data.all.count=0:1000000000 --dim data.all.size=1:1000000000"])
def test_a_loops_variables_and_stacks_grow_with_it(backend, bounds):
    artifact = backend.compile(build(GROWING, yes=True), FP32 + bounds)
    # Past the hint of an open count, and the stack's first room.
    iterations = 40 if backend.name == "stand_in" else 1500
    check_within(artifact, [normal(1, 64), np.array(iterations)], 4 * MIB)


@pytest.mark.backends("cpu", "cuda")
def test_a_run_like_the_last_allocates_and_records_nothing(backend):
    model = build(
        "(float[t,1,8] x) => (float[t,1,1,8] y) { y = LSTM<hidden_size=8>(x, w, r) }",
        w=normal(1, 32, 8),
        r=normal(1, 32, 8),
    )
    session = atlas.Session(backend.compile(model, FP32 + "--dim t=1:").path, backend.device)
    (x,) = draw_inputs(model, t=700)
    assert_close(session.run(None, {"x": x})[0], reference(model, [x])[0], TOLERANCES["fp32"])
    first = counters(session)
    session.run(None, {"x": x})
    for name in ("allocations", "graphs_built", "graphs_updated"):
        assert counters(session)[name] == first[name], name
    assert first["graphs_built"] <= 4 and first["peak_memory_bytes"] < 256 * KIB


NONZERO = "(float[h,w] x) => (int64[2,n] y, float[h,w] z) { y = NonZero(x) z = Neg(x) }"
NONZERO_FLAGS = FP32 + "--dim h=1:30000 --dim w=1:30000"


def test_an_output_takes_its_real_size_and_not_its_bound(backend):
    artifact = backend.compile(build(NONZERO), NONZERO_FLAGS)
    for x in (np.eye(9, dtype=np.float32), np.zeros((2, 3), np.float32)):
        check_within(artifact, [x], 64 * KIB)


@pytest.mark.backends("cpu", "cuda")
def test_a_session_makes_outputs_once_their_shapes_are_known(backend, monkeypatch):
    session = atlas.Session(backend.compile(build(NONZERO), NONZERO_FLAGS).path, backend.device)
    feed, expected = {"x": np.eye(3, dtype=np.float32)}, [[0, 1, 2], [0, 1, 2]]
    y = session.run(["y"], feed)[0]
    assert y.tolist() == expected and y.base is None
    assert session.benchmark(feed) > 0

    room = np.zeros(8, np.int64)
    assert session.run(["y"], feed, out={"y": room})[0].tolist() == expected == room[:6].reshape(2, 3).tolist()
    with pytest.raises(atlas.Error, match="output 'y' needs 48 bytes, but its buffer has 40"):
        session.run(None, feed, out={"y": room[:5]})

    def empty(shape, dtype):
        if dtype == "int64":
            raise MemoryError
        return np.empty(shape, dtype)

    with monkeypatch.context() as patch, pytest.raises(atlas.Error, match="out of memory"):
        patch.setattr(atlas._arrays.NUMPY, "empty", empty)
        session.run(None, feed)
    assert session.run(["y"], feed)[0].tolist() == expected


@pytest.mark.backends("cpu", "cuda")
def test_a_cache_with_no_bound_doubles(backend):
    text = """(float[past,1024] cache, int64[seq] ids) => (float[all,1024] longer, float[1,1024] y) {
        rows = Gather(table, ids) longer = Concat<axis=0>(cache, rows) y = ReduceSum(longer, zero) }"""
    table = np.arange(4 * 1024, dtype=np.float32).reshape(4, 1024) % 7
    flags = FP32 + "--state cache=longer --dim past=0:@8 --dim seq=1:@2"
    session = atlas.Session(backend.compile(build(text, table=table, zero=[0]), flags).path, backend.device)
    for _ in range(512):
        (y,) = session.run(None, {"ids": np.arange(4)})
    np.testing.assert_array_equal(y[0], 512 * table.sum(0))
    assert counters(session)["allocations"] < 24 and counters(session)["peak_memory_bytes"] < 3 * 8 * MIB

    # This run moves the cache to a larger buffer, and then fails.
    state = session.get_state()
    with pytest.raises(atlas.Error, match="out of range"):
        session.run(None, {"ids": np.full(4096, 4)})
    np.testing.assert_array_equal(session.get_state()["cache"], state["cache"])
    session.set_state({"cache": np.tile(table, (600, 1))})
    np.testing.assert_array_equal(session.run(None, {"ids": np.arange(4)})[0][0], 601 * table.sum(0))


def rows_for_a_square_of(size):
    return int((size / 4) ** 0.5)


def host_memory():
    """What is installed, which Linux would grant to one allocation, but could not back."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.backends("cpu", "cuda")
def test_an_input_too_large_for_the_memory_is_refused(backend):
    artifact = backend.compile(mixer(), FP32 + "--dim n=1:@16")
    session = atlas.Session(artifact.path, backend.device)
    sizes = [2**44, 2**50] + [0.99 * host_memory()] * (backend.device == "cpu")
    for size in sizes:
        with pytest.raises(atlas.Error, match=r"out of memory: .*workspace.* bytes") as failure:
            session.run(None, {"x": np.zeros((rows_for_a_square_of(size), 8), np.float32)})
        assert failure.value.code == "out_of_memory" and counters(session)["memory_bytes"] == 0
    x = normal(5, 8)
    assert_close(session.run(None, {"x": x})[0], reference(artifact.model, [x])[0], TOLERANCES["fp32"])


@pytest.mark.backends("cpu", "cuda")
def test_outputs_too_large_for_the_host_are_refused(backend):
    model = build("(float[n,1] x, float[m] row) => (float[n,m] y, float[n,m] z) { y = Add(x, row) z = Mul(x, row) }")
    session = atlas.Session(backend.compile(model, FP32 + "--dim n=1: --dim m=1:").path, backend.device)
    for size in (0.6 * host_memory(), 2**50):
        n = rows_for_a_square_of(size)
        with pytest.raises(atlas.Error, match="out of memory"):
            session.run(None, {"x": np.zeros((n, 1), np.float32), "row": np.zeros(n, np.float32)})
    assert counters(session)["launches"] == 0
    assert session.run(None, {"x": np.float32([[2]]), "row": np.float32([3])}) == [[[5]], [[6]]]


@pytest.mark.backends("cpu", "cuda")
def test_the_memory_of_one_large_run_is_given_back(backend):
    session = atlas.Session(backend.compile(mixer(), FP32 + "--dim n=1:@16").path, backend.device)
    session.run(None, {"x": normal(1024, 8)})
    assert counters(session)["memory_bytes"] > 4 * MIB
    for _ in range(16):
        session.run(None, {"x": normal(4, 8)})
    assert counters(session)["memory_bytes"] < 256 * KIB


UPSCALER = """(float[b,2,h,w] x) => (float[b,2,hh,ww] y) {
    c = Conv(x, widen) r = Relu(c) d = Conv(r, narrow) y = DepthToSpace<blocksize=2>(d) }"""


@pytest.mark.backends("cpu")
def test_open_sizes_are_batched_tiled_and_split_between_devices(backend):
    model = build(UPSCALER, widen=normal(64, 2, 1, 1), narrow=normal(8, 64, 1, 1))
    flags = FP32 + "--dim b=1:@2 --dim h=1:@8 --dim w=1:@8"
    artifact, feed = backend.compile(model, flags), {"x": normal(5, 2, 70, 45)}
    session = atlas.Session(artifact.path, "cpu")
    for outputs in (
        atlas.Batcher(session).run(None, feed),
        session.run(None, feed, tiling=atlas.Tiling(tile_size=32)),
        artifact.run([feed["x"]], "--memory-limit", str(MIB)),
        artifact.run([feed["x"]], "--device", "cpu,cpu"),
        backend.compile(model, flags + " --pipeline-parallel 2").run([feed["x"]], "--device", "cpu,cpu"),
    ):
        assert_close(outputs[0], reference(model, [feed["x"]])[0], TOLERANCES["fp32"])
