"""torch.compile(backend="atlas") does what the eager program does, to its arguments and its weights too."""

import copy
import subprocess
import sys
import threading

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import atlas

on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="atlas", fullgraph=True, dynamic=dynamic, options=options)


def close(actual, expected):
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def network(device):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)
    return nn.Sequential(*layers).to(device).eval()


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()


def test_the_back_end_needs_no_import_and_atlas_no_pytorch():
    assert (
        python("import torch; print(torch.compile(lambda x: x * 2, backend='atlas')(torch.ones(1)))") == "tensor([2.])"
    )
    assert python("import sys, atlas; print('torch' in sys.modules)") == "False"


# Weights


def in_place(module):
    module[0].weight.mul_(2)


def through_data(module):
    module[1].running_mean.data.add_(1)
    module[5].weight.data.neg_()


def new_storage(module):
    module[5].weight.data = torch.randn_like(module[5].weight).t().contiguous().t()


def new_parameter(module):
    module[5].bias = nn.Parameter(torch.randn_like(module[5].bias))


def checkpoint(module):
    module.load_state_dict(network("cpu").state_dict())


@pytest.mark.parametrize("change", [in_place, through_data, new_storage, new_parameter, checkpoint])
def test_a_changed_weight_is_never_stale(change, device):
    module, x = network(device), torch.randn(2, 3, 9, 9, device=device)
    function = compiled(module)
    before = function(x)
    change(module)
    assert not torch.allclose(module(x), before)
    close(function(x), module(x))


def test_frozen_weights_belong_to_their_own_module(device):
    first, second, x = network(device), network(device), torch.randn(2, 3, 9, 9, device=device)
    functions = [compiled(module, freeze=True) for module in (first, second)]
    expected = [first(x), second(x)]
    close([function(x) for function in functions], expected)
    first[5].weight.data.zero_()
    close(functions[0](x), expected[0])


def test_a_frozen_modules_buffers_are_still_written(device):
    module, x = nn.BatchNorm1d(4).to(device), torch.randn(8, 4, device=device)
    twin, function = copy.deepcopy(module), compiled(module, freeze=True)
    for _ in range(2):
        close(function(x), twin(x))
    close(module.state_dict(), twin.state_dict())


def test_a_plain_attribute_is_not_frozen(device):
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.scale

    module, x = Scaled(3, 3, device=device), torch.randn(2, 3, device=device)
    module.scale, function = torch.ones(3, device=device), compiled(module, freeze=True)
    for _ in range(2):
        close(function(x), module(x))
        module.scale.add_(1)


# Shapes and strides


def test_one_graph_serves_every_size(device):
    """On CUDA, PyTorch's own tracing of a pool would guard its input's parity."""
    layers = nn.GroupNorm(1, 3), nn.MaxPool2d(2, 2 if device == "cpu" else 1), nn.Flatten(2), nn.Softmax(2)
    module = nn.Sequential(*layers).to(device)
    function = compiled(module, dynamic=True)
    close(function(x := torch.randn(4, 3, 9, 11, device=device)), module(x))
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in ((5, 3, 30, 7), (7, 3, 12, 64)):
            close(function(x := torch.randn(shape, device=device)), module(x))


def test_a_product_that_only_its_sum_brings_into_range(device):
    def function(base, x):
        return torch.addcmul(base, x, x), x * x

    base, x = (torch.full((8,), value, dtype=torch.half, device=device) for value in (-60000, 300))
    assert compiled(function, precision="tf32")(base, x)[0].tolist() == [30000] * 8


def test_numbers_that_vary(device):
    def function(x, count, factor):
        return x[:, :count].sum(1) * factor / x.shape[0] + count, x.shape[0] * 2

    ours = compiled(function, dynamic=True)
    for rows, count, factor in ((4, 3, 0.5), (6, 5, 2.5), (5, -2, 1.0), (3, 0, -1.0), (3, 100, 3.0)):
        x = torch.randn(rows, 9, device=device)
        close(ours(x, count, factor), function(x, count, factor))


LAYOUTS = {
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.transpose(0, 3),
    "gaps": lambda x: x[:, ::2, 1:],
    "unaligned": lambda x: x.flatten()[1:385].view(2, 4, 6, 8),
    "expanded": lambda x: x[:1, :, :, :1].expand(3, -1, -1, 5),
    "overlapping": lambda x: x.as_strided((3, 4, 4, 4), (2, 1, 3, 1)),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_strides(layout, dynamic, device):
    def function(x):
        y = x.sin()
        return y, (y + 1).permute(2, 0, 3, 1), y.sum(1)[:, 1:], x.softmax(2)

    x = LAYOUTS[layout](torch.randn(4, 4, 6, 8, device=device))
    actual, expected = compiled(function, dynamic)(x), function(x)
    close(actual, expected)
    assert not x.numel() or [y.stride() for y in actual] == [y.stride() for y in expected]


def test_results_share_memory_as_in_eager(device):
    def function(x):
        y = x + 1
        return y, y[0], x.t(), y.clone(), x.clone()

    x = torch.zeros(2, 3, device=device)
    y, row, view, other, twin = compiled(function)(x)
    row += 1
    view += 5
    assert (y.sum(), x.sum(), other.sum(), twin.sum()) == (9, 30, 6, 0)


@pytest.mark.filterwarnings("ignore::atlas.ModelWarning")
def test_arguments_are_written(device):
    def function(cache, same, x, position):
        cache.index_copy_(0, position, x)
        x.mul_(2)
        return same.sum() + x

    results = []
    for each in (function, compiled(function)):
        cache, x = torch.zeros(5, 3, device=device), torch.ones(1, 3, device=device)
        results.append([each(cache, cache[1:], x, torch.tensor([i], device=device)) for i in (1, 3)] + [cache, x])
    close(*results)


# Types


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype, device):
    module, x = nn.TransformerEncoderLayer(32, 4, 64, 0).to(device).eval(), torch.randn(7, 2, 32, device=device)
    function = compiled(nn.Sequential(module, nn.Linear(32, 32).to(device)))
    exact = function(x)
    with torch.autocast(device, dtype):
        narrow = function(x)
    assert (exact.dtype, narrow.dtype) == (torch.float32, dtype)
    assert (narrow - exact).norm() < 3 * torch.finfo(dtype).eps * exact.norm()


@on_gpu
def test_tf32_follows_pytorchs_settings(monkeypatch):
    a, x, w = (torch.randn(shape, device="cuda") for shape in ((256, 256), (4, 64, 16, 16), (64, 64, 3, 3)))

    def function(a, x, w):
        return a @ a, functional.conv2d(x, w)

    ours, exact = compiled(function), function(a.double(), x.double(), w.double())
    for allowed in ([False, False], [False, True], [True, False]):
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", allowed[0])
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed[1]):
            results = ours(a, x, w)
        assert [bool((y - truth).norm() > 1e-5 * truth.norm()) for y, truth in zip(results, exact)] == allowed


# What is left to PyTorch


def test_one_warning_lists_what_is_left_to_pytorch(device):
    def function(x):
        y = (x * 2).lgamma() + x.cummax(0).values
        return functional.dropout(y.lgamma().exp(), 0.5) + torch.rand_like(x)

    x = torch.rand(4, 4, device=device)
    with pytest.warns(atlas.ModelWarning, match=r"(?s)cummax.*lgamma.*rand") as said:
        torch.manual_seed(1)
        actual = compiled(function)(x)
    assert sum(warning.category is atlas.ModelWarning for warning in said) == 1
    torch.manual_seed(1)
    close(actual, function(x))
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=r"(?s)would be left to PyTorch.*lgamma"):
        compiled(function, fallback=False)(x)


@pytest.mark.filterwarnings("ignore::atlas.ModelWarning")
def test_gradients_are_kept(device):
    module, x = network(device).train(), torch.randn(4, 3, 9, 9, device=device)
    module.insert(3, nn.Sequential(nn.AvgPool2d(3, 2, 1, True, False), nn.AdaptiveAvgPool2d(3), nn.MaxPool2d(2, 1)))
    twin = copy.deepcopy(module)
    with torch.enable_grad():
        for each in (compiled(module), twin):
            each(x).square().sum().backward()
    close([weight.grad for weight in module.parameters()], [weight.grad for weight in twin.parameters()])
    close(module.state_dict(), twin.state_dict())


@pytest.mark.filterwarnings("ignore::atlas.ModelWarning")
def test_gradients_of_attention(device):
    inputs = [torch.randn(2, 2, 8, 8, device=device, requires_grad=True) for _ in range(3)]
    attend = functional.scaled_dot_product_attention
    with torch.enable_grad():
        close(*(torch.autograd.grad(f(*inputs).square().sum(), inputs) for f in (compiled(attend), attend)))


@pytest.mark.filterwarnings("ignore::atlas.ModelWarning")
@pytest.mark.parametrize("is_opaque", [False, True])
@pytest.mark.parametrize("is_forward", [False, True])
def test_derivatives_inside_the_graph(is_forward, is_opaque, device):
    def derive(x, w):
        def layer(x):
            return (functional.linear(x, w).tanh() + x).sum()

        return torch.func.jvp(layer, (x,), (torch.ones_like(x),))[1] if is_forward else torch.func.grad(layer)(x)

    inner = torch.compiler.allow_in_graph(derive) if is_opaque else derive
    x, w = torch.randn(2, 3, 3, device=device)
    close(compiled(lambda x, w: inner(x, w) * 2)(x, w), derive(x, w) * 2)


@pytest.mark.parametrize("scalar", [torch.tensor(100000), torch.tensor(1e5, dtype=torch.bfloat16)])
def test_a_tensor_with_no_axes_is_not_narrowed(scalar, device):
    x = torch.full((4,), 0.01, dtype=torch.float16, device=device)
    assert_close(compiled(torch.mul)(x, scalar), x * scalar)


@pytest.mark.filterwarnings("ignore::atlas.ModelWarning")
def test_shapes_from_data_and_branches(device):
    def function(x):
        kept = x[x > 0] * 2
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), kept.cumsum(0)

    ours = compiled(function)
    for x in (torch.randn(9, device=device), -torch.ones(9, device=device)):
        close(ours(x), function(x))


# Calls


def test_bad_data_raises_and_the_next_call_works(device):
    table, function = torch.randn(4, 3, device=device), compiled(functional.embedding)
    with pytest.raises(IndexError, match="embedding"):
        function(torch.tensor([4], device=device), table)
    close(function(torch.tensor([3], device=device), table), table[3:])


def test_options_are_checked():
    with pytest.raises(RuntimeError, match="unknown option 'frozen'; there are: freeze"):
        compiled(torch.sin, frozen=True)(torch.ones(1))


def test_a_second_compile_comes_from_the_cache(device, monkeypatch):
    module, x = network(device), torch.randn(2, 3, 9, 9, device=device)
    compiled(module)(x)
    torch.compiler.reset()
    monkeypatch.delattr(subprocess, "Popen")
    other = network(device)
    close(compiled(other)(x), other(x))


def test_threads_share_a_function(device):
    module, inputs = network(device), torch.randn(4, 2, 3, 40, 40, device=device)
    function, results = compiled(module), {}
    function(inputs[0])

    @torch.no_grad()
    def serve(number):
        results[number] = [function(inputs[number]) for _ in range(50)]

    threads = [threading.Thread(target=serve, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    close(results, {number: [module(x)] * 50 for number, x in enumerate(inputs)})


@on_gpu
def test_a_call_joins_the_current_stream():
    module, x = network("cuda"), torch.zeros(2, 3, 9, 9, device="cuda")
    function = compiled(module)
    function(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(1)
        y = function(x).clone()
    torch.cuda.synchronize()
    close(y, module(x))


@on_gpu
def test_each_call_reports_its_own_bad_index():
    module = nn.Sequential(nn.Embedding(9, 2048), *(nn.Linear(2048, 2048) for _ in range(4))).cuda()
    function, ids = compiled(module), torch.arange(900, device="cuda") % 9
    for _ in range(3):
        for _ in range(3):
            close(function(ids), module(ids))
        with pytest.raises(IndexError):
            function(ids + 1)


@on_gpu
def test_weights_that_the_stream_is_still_writing():
    module, x = network("cuda"), torch.randn(2, 3, 9, 9, device="cuda")
    function = compiled(module)
    function(x)
    torch.cuda._sleep(100_000_000)
    for weight in module.parameters():
        weight.data.mul_(1.5)
    close(function(x), module(x))


@on_gpu
def test_inside_the_callers_cuda_graph():
    module = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 64), nn.Softmax(0), nn.Linear(64, 4)).cuda()
    function, ids = compiled(module), torch.arange(5, device="cuda")
    function(ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = function(ids)
    ids += 2
    module[1].weight.data.mul_(3)
    graph.replay()
    close(y, module(ids))
