"""PyTorch and CuPy tensors: they are used in place, and in the order of their library's stream."""

import numpy as np
import pytest

import atlas
from harness import BFLOAT16, build, normal

pytestmark = pytest.mark.usefixtures("model_cache")

DOUBLE = "(float[n,64] x) => (float[n,64] y) { y = Add(x, x) }"
ROWS = 1 << 14
BUSY_CYCLES = 100_000_000


def doubler(device):
    return atlas.Session(build(DOUBLE), device, dims={"n": (0, ROWS)})


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.backends("cpu", "cuda")
def test_torch_in_and_out(backend, torch):
    session, x = doubler(backend.device), torch.randn(6, 64, device=backend.device)
    misaligned = torch.randn(129, device=backend.device)[1:].view(2, 64)
    for given in (x, x[:0], x[::2], x.T.contiguous().T, x.clone().requires_grad_(), misaligned, x.cpu()):
        (y,) = session.run(None, {"x": given})
        assert y.device == given.device
        assert torch.equal(y, 2 * given)
    with pytest.raises(atlas.Error, match="input 'x': it is bfloat16"):
        session.run(None, {"x": x.bfloat16()})
    if backend.device == "cuda":
        with pytest.raises(atlas.Error, match="it is on cuda:0, but the session is on cpu"):
            doubler("cpu").run(None, {"x": x})


@pytest.mark.backends("cuda")
def test_outputs_of_every_kind_are_the_librarys(backend, torch, cupy):
    text = """(float[4] x) => (bfloat16[4] h, bool[4] p, float total, int64[1,?] found) {
        h = Cast<to=16>(x) p = Cast<to=9>(x) total = ReduceSum<keepdims=0>(x) found = NonZero(x) }"""
    session, values = atlas.Session(build(text), "cuda"), [0.0, 1.5, 0.0, -2.0]
    for x, bfloat16 in ((torch.tensor(values, device="cuda"), torch.bfloat16), (cupy.array(values, "f"), BFLOAT16)):
        outputs = session.run(None, {"x": x})
        assert {type(output) for output in outputs} == {type(x)}
        assert outputs[0].dtype == bfloat16
        assert [output.tolist() for output in outputs] == [values, [False, True, False, True], -0.5, [[1, 3]]]


@pytest.mark.backends("cuda")
def test_torch_tensors_are_not_copied(backend, torch):
    session, x = doubler("cuda"), torch.randn(ROWS, 64, device="cuda")
    y = torch.empty_like(x)
    with pytest.raises(atlas.Error, match="overlap"):  # The runtime sees the tensor's own address.
        session.run(None, {"x": x}, out={"y": x})
    torch.cuda.reset_peak_memory_stats()
    assert session.run(None, {"x": x}, out={"y": y})[0] is y
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    assert torch.equal(y, 2 * x)


@pytest.mark.backends("cuda")
def test_a_run_joins_torchs_stream(backend, torch):
    session = doubler("cuda")
    for number, stream in enumerate([torch.cuda.Stream(), torch.cuda.default_stream(), torch.cuda.Stream()], 1):
        with torch.cuda.stream(stream):
            x = torch.zeros(ROWS, 64, device="cuda")
            session.run(None, {"x": x})[0].add_(x.fill_(0))  # Loading a kernel may wait for the device.
            torch.cuda._sleep(BUSY_CYCLES)
            (y,) = session.run(None, {"x": x.fill_(number)})
            assert not stream.query(), "the run made the host wait"
            x.fill_(-1)
            assert bool((y == 2 * number).all())


@pytest.mark.backends("cuda")
def test_torch_captures_a_run(backend, torch):
    session, x, graph = doubler("cuda"), torch.zeros(ROWS, 64, device="cuda"), torch.cuda.CUDAGraph()
    session.run(None, {"x": x})
    with torch.cuda.graph(graph):
        y = session.run(None, {"x": x + 1})[0] + 1
    for number in (1, 2):
        x.fill_(number)
        graph.replay()
        assert bool((y == 2 * number + 3).all())
    assert torch.equal(session.run(None, {"x": x})[0], 2 * x)


@pytest.mark.backends("cuda")
def test_a_run_joins_cupys_stream(backend, cupy):
    session = doubler("cuda")
    source = 'extern "C" __global__ void busy(long long n) { for (auto t = clock64(); clock64() - t < n;); }'
    busy = cupy.RawKernel(source, "busy")
    for number, stream in enumerate([cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.null], 1):
        with stream:
            x = cupy.zeros((ROWS, 64), np.float32)
            x.fill(-1)
            session.run(None, {"x": x})
            busy((1,), (1,), (np.int64(BUSY_CYCLES),))
            x.fill(number)
            (y,) = session.run(None, {"x": x})
            x.fill(-1)
            assert isinstance(y, cupy.ndarray)
            assert (y.get() == 2 * number).all()


@pytest.mark.backends("cuda")
def test_any_library_and_any_mixture(backend, torch, cupy):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    text = "(float[4] a, float[4] b, float[4] c) => (float[4] y) { y = Sum(a, b, c) }"
    session, a, c = atlas.Session(build(text), "cuda"), torch.zeros(4, device="cuda").fill_(0), normal(4)
    session.run(None, {"a": c, "b": c, "c": c})
    torch.cuda._sleep(BUSY_CYCLES)
    (y,) = session.run(None, {"a": Foreign(a.fill_(1)), "b": c, "c": -c})
    np.testing.assert_allclose(y, 1, atol=1e-6)
    (y,) = session.run(None, {"a": a, "b": cupy.ones(8, np.float32)[::2], "c": c})
    np.testing.assert_allclose(y.cpu(), 2 + c)
