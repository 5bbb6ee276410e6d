"""Which operators tracing breaks up, and which it keeps whole."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._export.utils import _special_op_to_preserve_cia
from torch.export.exported_program import _override_composite_implicit_decomp

from atlas.torch._operators import LOWERINGS

aten = torch.ops.aten
Table = dict[Any, Callable[..., Any]]

# PyTorch's decompositions beyond those into its core operators.
_FURTHER = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional _euclidean_dist
    _native_batch_norm_legit _native_batch_norm_legit_functional _addmm_activation addmv batch_norm_backward copysign
    dist elu linalg_vector_norm narrow_copy native_batch_norm permute_copy tril_indices triu_indices unbind_copy
    view_copy
"""


def _distances(differences: Tensor, p: float) -> Tensor:
    return torch.linalg.vector_norm(differences, p, -1) if differences.shape[-1] else differences.sum(-1)


def _cdist(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return _distances(a.unsqueeze(-2) - b.unsqueeze(-3), p)


def _pdist(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return _distances(x[first] - x[second], p)


def _diagonal_scatter(x: Tensor, values: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    steps = torch.arange(values.shape[-1], device=x.device)
    places = steps + max(-offset, 0), steps + max(offset, 0)
    written = x.movedim((dim1, dim2), (0, 1)).index_put(places, values.movedim(-1, 0).to(x.dtype))
    return written.movedim((0, 1), (dim1, dim2))


def _max_pool2d_backward(gradient: Tensor, x: Tensor, *window_and_indices: Any) -> Tensor:
    flat = x.new_zeros((*x.shape[:-2], math.prod(x.shape[-2:])))
    return flat.scatter_add(-1, window_and_indices[-1].flatten(-2), gradient.flatten(-2)).view(x.shape)


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> Sequence[Tensor]:
    """Outside training, PyTorch's own would spell out the arithmetic."""
    if training:
        return _pytorchs()[aten._native_batch_norm_legit_functional.default](
            x, weight, bias, mean, variance, training, momentum, eps
        )
    return *aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, momentum, eps), mean, variance


@functools.cache
def _pytorchs() -> Table:
    further = get_decompositions([getattr(aten, name) for name in _FURTHER.split()])
    return {**_core_aten_decompositions_post_autograd(), **further}


@functools.cache
def decompositions() -> Table:
    own: Table = {
        aten._cdist_forward.default: _cdist,
        aten._pdist_forward.default: _pdist,
        aten.diagonal_scatter.default: _diagonal_scatter,
        aten.max_pool2d_with_indices_backward.default: _max_pool2d_backward,
        aten._native_batch_norm_legit_functional.default: _batch_norm,
    }
    return {overload: function for overload, function in (_pytorchs() | own).items() if overload not in LOWERINGS}


def keeping_composites() -> contextlib.AbstractContextManager[None]:
    """Keeps attention, linear layers and the like whole, where they would become a kernel of PyTorch's choice.

    They then have no derivative, so this is only for graphs that need none.
    """
    composite = torch.DispatchKey.CompositeImplicitAutograd
    kept = [overload for overload in LOWERINGS if torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), composite)]
    context: contextlib.AbstractContextManager[None] = _override_composite_implicit_decomp(
        dict.fromkeys(kept, _special_op_to_preserve_cia)
    )
    return context
