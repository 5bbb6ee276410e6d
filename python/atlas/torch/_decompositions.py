"""Which operators tracing breaks up, and which it keeps whole."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._export.utils import _get_decomp_for_cia, _special_op_to_preserve_cia
from torch.autograd import forward_ad
from torch.export.exported_program import _AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE, _override_composite_implicit_decomp

from atlas.torch._operators import LOWERINGS

aten = torch.ops.aten
Table = dict[Any, Callable[..., Any]]

# PyTorch's decompositions beyond those into its core operators.
_FURTHER = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional _euclidean_dist
    _native_batch_norm_legit _native_batch_norm_legit_functional _addmm_activation addmv batch_norm_backward
    dist elu linalg_vector_norm narrow_copy native_batch_norm permute_copy tril_indices triu_indices unbind_copy
    view_copy
"""


def _distances(differences: Tensor, p: float) -> Tensor:
    if p == 0 or not differences.shape[-1]:
        return (differences != 0).sum(-1, dtype=differences.dtype)
    return differences.abs().amax(-1) if p == math.inf else (differences.abs() ** p).sum(-1) ** (1 / p)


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


def _spread(gradient: Tensor, dim: int, extent: int, starts: Tensor, ends: Tensor, most: int) -> Tensor:
    """Adds each element along `dim` to all of its window, which has up to `most` of `extent` places."""
    places = starts[:, None] + torch.arange(most, device=gradient.device)
    is_inside = (places >= 0) & (places < ends.clamp(max=extent)[:, None])
    shares = torch.where(is_inside, gradient.movedim(dim, -1)[..., None], 0).flatten(-2)
    sums = shares.new_zeros((*shares.shape[:-1], extent)).index_add(-1, places.clamp(0, extent - 1).flatten(), shares)
    return sums.movedim(-1, dim)


def _along(vector: Tensor, dim: int) -> Tensor:
    return vector if dim == -1 else vector[:, None]


def _avg_pool2d_backward(
    gradient: Tensor,
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    for dim in (-2, -1):
        size, step, margin = (numbers[dim % len(numbers)] for numbers in (kernel, stride or kernel, padding))
        starts = torch.arange(gradient.shape[dim], device=x.device) * step - margin
        counted = margin if count_include_pad else 0
        counts = (starts + size).clamp(max=x.shape[dim] + counted) - starts.clamp(min=-counted)
        gradient = _spread(
            gradient if divisor else gradient / _along(counts, dim), dim, x.shape[dim], starts, starts + size, size
        )
    return gradient / (divisor or 1)


def _adaptive_avg_pool2d_backward(gradient: Tensor, x: Tensor) -> Tensor:
    for dim in (-2, -1):
        extent, count = x.shape[dim], gradient.shape[dim]
        windows = torch.arange(count, device=x.device)
        starts, ends = windows * extent // count, ((windows + 1) * extent + count - 1) // count
        gradient = _spread(gradient / _along(ends - starts, dim), dim, extent, starts, ends, extent // count + 2)
    return gradient


def _linspace(overload: Any, *arguments: Any, **options: Any) -> Any:
    """For integers, PyTorch's own rounds otherwise than its kernel does, so that is left to run."""
    is_float = options.get("dtype") is None or options["dtype"].is_floating_point
    return _pytorchs()[overload](*arguments, **options) if is_float else NotImplemented


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> Any:
    """Outside training, PyTorch's own would spell out the arithmetic."""
    if training:
        return _pytorchs()[aten._native_batch_norm_legit_functional.default](
            x, weight, bias, mean, variance, training, momentum, eps
        )
    return *aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, momentum, eps), mean, variance


@functools.cache
def _pytorchs() -> Table:
    further = get_decompositions([getattr(aten, name) for name in _FURTHER.split()])
    table = {**_core_aten_decompositions_post_autograd(), **further}
    # This one gives the attention weights in place of the log-sum-exp, which the gradient then misreads.
    del table[aten._scaled_dot_product_flash_attention_for_cpu.default]
    return table


@functools.cache
def decompositions() -> Table:
    own: Table = {
        aten._cdist_forward.default: _cdist,
        aten._pdist_forward.default: _pdist,
        aten.diagonal_scatter.default: _diagonal_scatter,
        aten.max_pool2d_with_indices_backward.default: _max_pool2d_backward,
        aten.avg_pool2d_backward.default: _avg_pool2d_backward,
        aten._adaptive_avg_pool2d_backward.default: _adaptive_avg_pool2d_backward,
        aten._native_batch_norm_legit_functional.default: _batch_norm,
    }
    own |= {
        op: functools.partial(_linspace, op)
        for op in _pytorchs()
        if getattr(op, "overloadpacket", None) is aten.linspace
    }
    return {overload: function for overload, function in (_pytorchs() | own).items() if overload not in LOWERINGS}


def decompositions_for_export() -> Table:
    """`torch.export` keeps a composite operator whole unless its table has it."""
    composites = torch.export.default_decompositions().materialize()
    return {
        overload: function for overload, function in composites.items() if overload not in LOWERINGS
    } | decompositions()


def _unless_differentiated(whole: Callable[..., Any], in_parts: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*arguments: Any, **options: Any) -> Any:
        leaves = torch.utils._pytree.arg_tree_leaves(*arguments, **options)
        is_recorded = torch.is_grad_enabled() and any(getattr(leaf, "requires_grad", False) for leaf in leaves)
        return (in_parts if is_recorded or forward_ad._current_level >= 0 else whole)(*arguments, **options)

    return kernel


@contextlib.contextmanager
def keeping_composites() -> Iterator[None]:
    """Keeps attention, linear layers and the like whole, where they would become a kernel of PyTorch's choice.

    They then have no derivative. Those that turn out to need one, inside a function that Dynamo did not enter, are
    broken up after all.
    """
    composite = torch.DispatchKey.CompositeImplicitAutograd
    kept = [
        overload for overload in LOWERINGS if torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), composite)
    ]
    parts = {overload: _get_decomp_for_cia(overload) for overload in kept}
    with _override_composite_implicit_decomp(dict.fromkeys(kept, _special_op_to_preserve_cia)):
        for overload, key in itertools.product(kept, _AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE):
            overload.py_kernels[key] = _unless_differentiated(overload.py_kernels[key], parts[overload])
        yield
