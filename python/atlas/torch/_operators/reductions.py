"""Reductions, running totals and sorts."""

from collections.abc import Callable, Sequence
from typing import Any

from atlas import ops
from atlas._sizes import Extent
from atlas._tensor import Tensor
from atlas.torch._operators.call import (
    HALF_TYPES,
    Call,
    Value,
    at_least_1d,
    aten,
    axis_of,
    cast,
    convert,
    lowers,
    prims,
    product,
    reshape,
    upcast,
)

Dims = int | Sequence[int] | None


def _axes(x: Tensor, dims: Dims) -> list[int]:
    """None and the empty list both mean all."""
    if not x.ndim or dims is None or dims == []:
        return list(range(x.ndim))
    return [axis_of(x, dim) for dim in ([dims] if isinstance(dims, int) else dims)]


def _ordered(x: Tensor) -> Tensor:
    return cast(x, "int32") if x.dtype == "bool" else x


def _summand(call: Call, x: Tensor) -> Tensor:
    """In the result's type, which the caller may have chosen."""
    return convert(x, call.dtype) if x.dtype in HALF_TYPES and call.dtype == "float32" else call.tensor(x)


def _reduction(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lower(call: Call, x: Tensor, dims: Dims = None, keepdim: bool = False, **_: Any) -> Tensor:
        return reshape(method(_ordered(_summand(call, x)), _axes(x, dims), keepdim), call.shape)

    return lower


lowers(aten.sum.default, aten.sum.dim_IntList)(_reduction(Tensor.sum))
lowers(aten.mean.default, aten.mean.dim)(_reduction(Tensor.mean))
lowers(aten.prod.default, aten.prod.dim_int)(_reduction(Tensor.prod))
lowers(aten.amax.default, aten.max.default)(_reduction(Tensor.max))
lowers(aten.amin.default, aten.min.default)(_reduction(Tensor.min))


@lowers(prims.sum.default)
def sum_axes(call: Call, x: Tensor, dims: Sequence[int], **_: Any) -> Tensor:
    return _summand(call, x).sum(list(dims))


@lowers(aten.any.default, aten.any.dim, aten.any.dims)
def any_true(call: Call, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    axes = [] if dims == [] else _axes(x, dims)
    return reshape(cast(cast(x, "bool"), "int32").max(axes, keepdim) > 0, call.shape)


@lowers(aten.var_mean.correction)
def variance_and_mean(
    call: Call, x: Tensor, dims: Dims = None, *, correction: Value | None = None, keepdim: bool = False
) -> list[Tensor]:
    x, axes = upcast(x), _axes(x, dims)
    mean = x.mean(axes, True)
    deviations = x - mean
    count = call.tensor(product(x.shape[axis] for axis in axes), x.dtype)
    freedom = ops.maximum(count - call.tensor(1 if correction is None else correction, x.dtype), 0)
    return [reshape(y, call.shape) for y in ((deviations * deviations).sum(axes, True) / freedom, mean)]


@lowers(aten.var.correction)
def variance(call: Call, x: Tensor, dims: Dims = None, **options: Any) -> Tensor:
    return variance_and_mean(call, x, dims, **options)[0]


def _position(name: str) -> Callable[..., Tensor]:
    def lower(call: Call, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        x = reshape(x, [product(x.shape)]) if dim is None else at_least_1d(x)
        return reshape(_ordered(x).op(name, axis=dim or 0, keepdims=keepdim), call.shape)

    return lower


def _extreme(method: Callable[..., Tensor], name: str) -> Callable[..., list[Tensor]]:
    def lower(call: Call, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
        return [_reduction(method)(call, x, dim, keepdim), _position(name)(call, x, dim, keepdim)]

    return lower


lowers(aten.argmax.default)(_position("ArgMax"))
lowers(aten.argmin.default)(_position("ArgMin"))
lowers(aten.max.dim)(_extreme(Tensor.max, "ArgMax"))
lowers(aten.min.dim)(_extreme(Tensor.min, "ArgMin"))


def _running_total(name: str) -> Callable[..., Tensor]:
    return lambda call, x, dim, **_: reshape(at_least_1d(_summand(call, x)).op(name, axis=dim), call.shape)


lowers(aten.cumsum.default)(_running_total("CumSum"))
lowers(aten.cumprod.default)(_running_total("CumProd"))


@lowers(aten.topk.default)
def topk(call: Call, x: Tensor, k: Extent, dim: int = -1, largest: bool = True, *_: bool) -> list[Tensor]:
    results = call.graph.apply("TopK", at_least_1d(_ordered(x)), K=[k], axis=dim, largest=largest)
    return [reshape(result, call.shape) for result in results]


@lowers(aten.sort.default, aten.sort.stable)
def sort(call: Call, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Tensor]:
    return topk(call, x, x.shape[dim] if x.ndim else 1, dim, descending)
