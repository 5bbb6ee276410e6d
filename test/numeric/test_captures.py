"""Runs in PyTorch's CUDA graphs, and on CUDA's per-thread stream."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import atlas
from harness import build, normal

pytestmark = [pytest.mark.usefixtures("model_cache", "backend"), pytest.mark.backends("cuda")]

WIDTH, HIDDEN, SMALL, LARGE = 512, 2048, 512, 4096
BUSY_CYCLES = 500_000_000
PER_THREAD = 2  # CU_STREAM_PER_THREAD
CACHE = """(float[1,64] x, float[past,64] s) => (float[1,64] y, float[total,64] next) {
    next = Concat<axis=0>(s, x) axes = Constant<value_ints=[0]>() y = ReduceSum(next, axes) }"""


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def network():
    """Three layers, so that it needs a workspace."""
    shapes = {"a": (WIDTH, HIDDEN), "b": (HIDDEN, HIDDEN), "c": (HIDDEN, WIDTH)}
    text = f"""(float[n,{WIDTH}] x) => (float[n,{WIDTH}] y) {{
        p = MatMul(x, a) q = Relu(p) r = MatMul(q, b) s = Relu(r) y = MatMul(s, c) }}"""
    weights = {name: normal(*shape, scale=shape[0] ** -0.5) for name, shape in shapes.items()}
    return atlas.Session(build(text, **weights), "cuda", dims={"n": (1, LARGE)}, size_classes=[])


def digits(size=4):
    """Each run appends its input to the state as a decimal digit, so the state spells the order of the runs."""
    text = f"""(float[{size}] x, float[{size}] s) => (float[{size}] y, float[{size}] next) {{
        shifted = Mul(s, ten) next = Add(shifted, x) y = Identity(next) }}"""
    return build(text, ten=np.array(10, np.float32))


def capture(torch, session, **feed):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (y,) = session.run(None, feed)
    return graph, y


@pytest.mark.parametrize("fate", ["grows", "goes"])
def test_a_replay_spares_other_sessions_and_other_libraries(torch, fate):
    other = atlas.Session(digits("m"), "cuda", state={"s": "next"}, dims={"m": (1, 1 << 23)})
    session, x = network(), torch.randn(SMALL, WIDTH, device="cuda")
    (expected,) = session.run(None, {"x": x})
    graph, y = capture(torch, session, x=x)
    session.run(None, {"x": torch.randn(LARGE, WIDTH, device="cuda")})
    if fate == "goes":
        del session
        gc.collect()

    # The pool lends an idle block to a request of about its size: these are from 1 MiB to 25.
    forks = [(other.fork(), torch.ones(int((1 << 18) * 1.15**i) // 64 * 64, device="cuda")) for i in range(24)]
    for fork, ones in 2 * forks:  # The state has two buffers, which take turns.
        fork.run(None, {"x": ones})
    atlas.release_memory("cuda:0")
    tensors = [torch.full((1 << 18,), 7, device="cuda") for _ in range(64)]
    graph.replay()
    assert torch.equal(y, expected)
    assert all(bool((tensor == 7).all()) for tensor in tensors)
    assert all((fork.run(None, {"x": ones})[0] == 111).all() for fork, ones in forks)


def test_replays_may_overlap_each_other_and_ordinary_runs(torch):
    """Nor does a capture need a run before it."""
    session, xs = network(), [torch.randn(SMALL, WIDTH, device="cuda") for _ in range(3)]
    graphs, ys = zip(*(capture(torch, session, x=x) for x in xs[:2]))
    expected = [session.run(None, {"x": x})[0] for x in xs]
    torch.cuda.synchronize()
    streams = [torch.cuda.Stream() for _ in graphs]
    for _ in range(20):
        for graph, stream in zip(graphs, streams):
            with torch.cuda.stream(stream):
                graph.replay()
        (last,) = session.run(None, {"x": xs[2]})
        torch.cuda.synchronize()
        assert all(map(torch.equal, (*ys, last), expected))


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize("is_cache", [False, True])
def test_a_run_with_state_is_refused_and_leaves_it_alone(torch, is_cache):
    model, dims = (build(CACHE), {"past": (0, 63)}) if is_cache else (digits("1,64"), {})
    session, x = atlas.Session(model, "cuda", state={"s": "next"}, dims=dims), torch.ones(1, 64, device="cuda")
    for _ in range(3):
        session.run(None, {"x": x})
    before = session.get_state()["s"]
    with pytest.raises(atlas.Error, match="a model with state"):
        capture(torch, session, x=x)
    np.testing.assert_array_equal(session.get_state()["s"], before)


def test_a_bad_index_is_raised_by_its_run_or_after_its_replay(torch):
    table = normal(8, 4)
    text = "(int64[2] i) => (float[2,4] y) { [culprit] y = Gather(table, i) }"
    session, i = atlas.Session(build(text, table=table), "cuda"), torch.tensor([1, 8], device="cuda")
    with pytest.raises(atlas.Error, match="culprit"):
        session.run(None, {"i": i})
    graph, y = capture(torch, session, i=i)
    for later_call in (session.check, lambda: session.run(None, {"i": [0, 0]})):
        graph.replay()
        torch.cuda.synchronize()
        with pytest.raises(atlas.Error, match="culprit"):
            later_call()
    i[1] = 7
    graph.replay()
    np.testing.assert_array_equal(y.cpu(), table[[1, 7]])
    session.check()


@pytest.mark.parametrize(
    "kinds", ["ordinary ordinary", "per_thread per_thread", "per_thread ordinary", "legacy per_thread"]
)
def test_a_run_follows_one_that_another_thread_enqueued(torch, kinds):
    ordinary = [torch.cuda.Stream(), torch.cuda.Stream()]
    streams = [
        {"legacy": 0, "per_thread": PER_THREAD}.get(kind, own.cuda_stream) for kind, own in zip(kinds.split(), ordinary)
    ]
    session = atlas.Session(digits(), "cuda", state={"s": "next"})
    xs, ys = ([torch.full((4,), value, device="cuda") for value in (1.0, 2.0)] for _ in range(2))

    def enqueue(turn, busy_cycles):
        with torch.cuda.stream(torch.cuda.ExternalStream(streams[turn]) if streams[turn] else None):
            torch.cuda._sleep(busy_cycles)
            session.run(None, {"x": xs[turn]}, out={"y": ys[turn]})

    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        # Loading a kernel or building a graph may wait for the device, so the first round shows nothing.
        for busy_cycles in (1, BUSY_CYCLES):
            torch.cuda.synchronize()
            first.submit(enqueue, 0, busy_cycles).result()
            second.submit(enqueue, 1, 1).result()
        torch.cuda.synchronize()
    assert [y[0].item() for y in ys] == [121, 1212]
