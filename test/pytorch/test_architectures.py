"""Whole models compile with nothing left to PyTorch, and match it. They need --long, and their libraries."""

import pytest
import torch
from torch.utils import _pytree as pytree

import atlas
from architectures import ARCHITECTURES

pytestmark = pytest.mark.skipif("not config.getoption('long')", reason="needs --long")


def tensors_in(result):
    return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def disturb(module):
    """Through `.data`, which PyTorch does not count as a write. It also leaves no weight at zero."""
    for weight in module.parameters():
        weight.data.mul_(1 + 0.1 * torch.randn_like(weight)).add_(0.01 * torch.randn_like(weight))


def assert_match(actual, expected):
    assert len(actual) == len(expected) > 0
    for ours, theirs in zip(actual, expected):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype) and theirs.norm() > 0
        assert (ours - theirs).norm() <= 1e-4 * theirs.norm()


@pytest.fixture(params=ARCHITECTURES)
def architecture(request):
    pytest.importorskip(ARCHITECTURES[request.param].library)
    return ARCHITECTURES[request.param]


@torch.no_grad()
def test_compiled(architecture, device):
    module = architecture.build().to(device)
    compiled = torch.compile(module, backend="atlas", fullgraph=True, options={"fallback": False})
    feeds = [pytree.tree_map_only(torch.Tensor, lambda x: x.to(device), architecture.inputs(size)) for size in (0, 1)]
    for _ in range(2):
        disturb(module)
        for arguments, keywords in feeds:
            expected = tensors_in(module(*arguments, **keywords))  # First, as some set up hooks that Dynamo cannot.
            assert_match(tensors_in(compiled(*arguments, **keywords)), expected)


class TensorsOf(torch.nn.Module):
    """torch.export refuses the caches and the distributions that some models return."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, arguments, keywords):
        return tensors_in(self.inner(*arguments, **keywords))


@torch.no_grad()
def test_exported(architecture):
    module, inputs = TensorsOf(architecture.build()), architecture.inputs(0)
    session = atlas.Session(torch.export.export(module, inputs), "cpu")
    feed = {port.name: x for port, x in zip(session.get_inputs(), tensors_in(inputs), strict=True)}
    disturb(module)
    session.set_weights(dict(module.named_parameters()))
    assert_match(session.run(None, feed), module(*inputs))
