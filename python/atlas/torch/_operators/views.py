"""Operators that only move elements, to places that follow from the shapes."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from atlas import _sizes, ops
from atlas._sizes import Extent
from atlas._tensor import Tensor
from atlas.torch import _traced
from atlas.torch._operators.call import (
    Call,
    Value,
    aten,
    axis_of,
    broadcast,
    fixed,
    lowers,
    narrow,
    permute,
    prims,
    product,
    replaced,
    reshape,
    take,
)
from atlas.torch._traced import UnsupportedError


@lowers(aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default)
@lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
@lowers(aten.alias.default, aten.detach.default, aten.clone.default, aten.lift_fresh_copy.default)
def same_elements(call: Call, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return reshape(x, call.shape)


@lowers(aten.view.dtype)
def same_bits(call: Call, x: Tensor, _: Any) -> Tensor:
    return x if x.dtype == call.dtype else x.op("BitCast", to=call.dtype)


@lowers(aten.expand.default)
def expand(call: Call, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return broadcast(x, call.shape)


@lowers(prims.broadcast_in_dim.default)
def broadcast_in_dim(call: Call, x: Tensor, shape: Sequence[Extent], axes: Sequence[int]) -> Tensor:
    extents = dict(zip(axes, x.shape))
    return broadcast(reshape(x, [extents.get(axis, 1) for axis in range(len(shape))]), call.shape)


@lowers(aten.permute.default)
def permute_axes(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return permute(x, [axis_of(x, dim) for dim in dims])


@lowers(aten.transpose.int, aten.t.default)
def transpose(call: Call, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    swapped = {axis_of(x, first): axis_of(x, second), axis_of(x, second): axis_of(x, first)}
    return permute(x, [swapped.get(axis, axis) for axis in range(x.ndim)])


@lowers(aten.flip.default)
def flip(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    for dim in dims if x.ndim else ():
        x = x.op("slice", axis=dim, step=-1)
    return x


@lowers(aten.repeat.default)
def repeat(call: Call, x: Tensor, repeats: Sequence[Extent]) -> Tensor:
    x = reshape(x, (*[1] * (len(repeats) - x.ndim), *x.shape))
    for axis, count in enumerate(repeats):
        shape, extent = x.shape, x.shape[axis]
        if count != 1:
            x = broadcast(reshape(x, replaced(shape, axis, 1, extent)), replaced(shape, axis, count, extent))
            x = reshape(x, replaced(shape, axis, count * extent))
    return x


# Parts of a tensor


@lowers(aten.slice.Tensor)
def slice_axis(
    call: Call, x: Tensor, dim: int = 0, start: Extent | None = None, end: Extent | None = None, step: Extent = 1
) -> Tensor:
    return narrow(x, dim, start or 0, call.shape[dim], fixed(step, "its step"))


@lowers(aten.select.int)
def select(call: Call, x: Tensor, dim: int, index: Extent) -> Tensor:
    return reshape(narrow(x, dim, index, 1), call.shape)


@lowers(aten.split_with_sizes.default, aten.split.Tensor)
def split(call: Call, x: Tensor, _: Any, dim: int = 0) -> list[Tensor]:
    counts = [shape[dim] for shape in call.shapes]
    return [narrow(x, dim, start, count) for start, count in zip([0, *itertools.accumulate(counts)], counts)]


@lowers(aten.unbind.int)
def unbind(call: Call, x: Tensor, dim: int = 0) -> list[Tensor]:
    return [reshape(narrow(x, dim, index, 1), shape) for index, shape in enumerate(call.shapes)]


@lowers(aten.diagonal.default)
def diagonal(call: Call, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    pair = axis_of(x, dim1), axis_of(x, dim2)
    x = permute(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    *others, rows, columns = x.shape
    first = offset if offset >= 0 else columns * -offset
    return take(reshape(x, (*others, rows * columns)), -1, call.positions(call.shape[-1]) * (columns + 1) + first)


@lowers(aten.unfold.default)
def unfold(call: Call, x: Tensor, dim: int, size: Extent, step: Extent) -> Tensor:
    if not x.ndim:
        return broadcast(x, call.shape)
    axis = axis_of(x, dim)
    windows = take(x, axis, call.positions(call.shape[axis], 0, 2) * step + call.positions(size))
    return permute(windows, [*range(axis + 1), *range(axis + 2, windows.ndim), axis + 1])


@lowers(aten.as_strided.default)
def as_strided(
    call: Call, x: Tensor, shape: Sequence[Extent], strides: Sequence[Extent], offset: Extent | None = None
) -> Tensor:
    """Only within the elements of `x`."""
    source, result = call.traced(0), _traced.example(call.node)
    if offset is not None and _traced.base_of(call.node).op == "placeholder":
        raise UnsupportedError("where an input starts in its storage may change from call to call")
    first = result.storage_offset() - source.storage_offset()
    last = first + sum((extent - 1) * stride for extent, stride in zip(result.shape, result.stride()))
    if not (
        _traced.is_dense(source) and statically_known_true(first >= 0) and statically_known_true(last < source.numel())
    ):
        raise UnsupportedError("it may reach outside its argument")
    places = call.tensor(call.symbols.size(first), "int64")
    for axis, (extent, stride) in enumerate(zip(call.shape, strides)):
        places += call.positions(extent, axis, len(shape)) * stride
    return take(reshape(permute(x, _traced.memory_order(source)), [product(x.shape)]), 0, places)


# Tensors that are made of parts


@lowers(aten.cat.default)
def concatenate(call: Call, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return ops.concatenate([call.tensor(part) for part in tensors if 0 not in part.shape], dim)


@lowers(aten.slice_scatter.default)
def slice_scatter(
    call: Call,
    x: Tensor,
    part: Tensor,
    dim: int = 0,
    start: Extent | None = None,
    end: Extent | None = None,
    step: Extent = 1,
) -> Tensor:
    axis, part = axis_of(x, dim), call.tensor(part)
    extent, count, start = x.shape[axis], part.shape[axis], start or 0
    if count == 0:
        return x
    is_negative = _sizes.minimum(_sizes.maximum(-start, 0), 1)
    start = _sizes.minimum(_sizes.maximum(start + extent * is_negative, 0), extent)
    if step == 1:
        rest = extent - start - count
        return concatenate(call, [narrow(x, axis, 0, start), part, narrow(x, axis, start + count, rest)], axis)
    distance = call.positions(extent) - start
    is_written = (distance >= 0) & (distance % step == 0) & (distance // step < count)
    is_written = reshape(is_written, (extent, *[1] * (x.ndim - axis - 1)))
    return ops.where(is_written, take(part, axis, distance // step), x)


def _widths(x: Tensor, padding: Sequence[Extent]) -> list[Extent]:
    """From pairs, of the last axis first, to every axis's start and then every axis's end."""
    pairs = [*padding, *[0] * (2 * x.ndim - len(padding))]
    return [*pairs[-2::-2], *pairs[::-2]]


@lowers(aten.constant_pad_nd.default)
def pad_with_constant(call: Call, x: Tensor, padding: Sequence[Extent], value: Value = 0) -> Tensor:
    return x.op("Pad", None, call.tensor(value), pads=_widths(x, padding)) if padding else x


def _pad_with_elements(mode: str) -> Callable[[Call, Tensor, Sequence[Extent]], Tensor]:
    def lower(call: Call, x: Tensor, padding: Sequence[Extent]) -> Tensor:
        # What is cropped from one side may still be reflected onto the other.
        widths = _widths(x, padding)
        x = x.op("Pad", pads=[_sizes.maximum(width, 0) for width in widths], mode=mode)
        return x.op("Pad", pads=[_sizes.minimum(width, 0) for width in widths])

    return lower


for _rank in (1, 2, 3):
    lowers(getattr(aten, f"reflection_pad{_rank}d").default)(_pad_with_elements("reflect"))
    lowers(getattr(aten, f"replication_pad{_rank}d").default)(_pad_with_elements("edge"))
