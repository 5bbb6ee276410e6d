"""Operators that read or write at positions that are data. One that is out of range fails the run."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from atlas import ops
from atlas._sizes import Extent
from atlas._tensor import Tensor
from atlas.torch._operators.call import (
    Call,
    Shape,
    Value,
    along,
    at_least_1d,
    aten,
    axis_of,
    broadcast,
    cast,
    is_float,
    lowers,
    narrow,
    permute,
    product,
    replaced,
    reshape,
    take,
    unpermute,
    upcast,
)
from atlas.torch._traced import UnsupportedError

Indices = Sequence[Tensor | None]


def _checked(indices: Tensor, extent: Extent) -> Tensor:
    """For the operators that take no negative index."""
    return indices.op("assert_between", first=0, last=extent - 1)


def _from_start(indices: Tensor, extent: Extent, checks: bool) -> Tensor:
    """For those where one counts from the end."""
    indices = indices.op("assert_between", first=-extent, last=extent - 1) if checks else cast(indices, "int64")
    return ops.where(indices < 0, indices + extent, indices)


class _Selection(NamedTuple):
    """NumPy's advanced indexing, as one list of offsets into one axis."""

    order: list[int]
    """Brings the indexed axes together."""
    before: Shape
    indexed: Shape
    after: Shape
    offsets: Tensor

    @staticmethod
    def of(x: Tensor, indices: Indices, checks: bool) -> "_Selection":
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if not given or any(index.dtype in ("bool", "uint8") for index in given.values()):
            raise UnsupportedError("a mask selects a number of elements that depends on its data")
        first = min(given) if max(given) - min(given) < len(given) else 0
        others = [axis for axis in range(x.ndim) if axis not in given]
        offsets, *rest = (_from_start(index, x.shape[axis], checks) for axis, index in given.items())
        for axis, index in zip(list(given)[1:], rest):
            offsets = offsets * x.shape[axis] + index
        groups = others[:first], list(given), others[first:]
        before, indexed, after = (tuple(x.shape[axis] for axis in group) for group in groups)
        return _Selection([axis for group in groups for axis in group], before, indexed, after, offsets)

    def merge_axes(self, x: Tensor) -> Tensor:
        return reshape(permute(x, self.order), (*self.before, product(self.indexed), *self.after))


# Reading


@lowers(aten.embedding.default)
def embedding(call: Call, table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return take(table, 0, _checked(indices, table.shape[0]))


@lowers(aten.index_select.default)
def index_select(call: Call, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    x = at_least_1d(x)
    return reshape(take(x, dim, _checked(indices, x.shape[dim])), call.shape)


@lowers(aten.gather.default)
def gather(call: Call, x: Tensor, dim: int, indices: Tensor, sparse_grad: bool = False) -> Tensor:
    x = at_least_1d(x)
    return reshape(x.op("GatherElements", _checked(at_least_1d(indices), x.shape[dim]), axis=dim), call.shape)


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(call: Call, x: Tensor, indices: Indices) -> Tensor:
    selection = _Selection.of(x, indices, checks=call.node.target is aten.index.Tensor)
    return take(selection.merge_axes(x), len(selection.before), selection.offsets)


@lowers(aten.masked_scatter.default)
def masked_scatter(call: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask, count = broadcast(mask, call.shape), product(source.shape)
    taken = reshape(cast(mask, "int64"), [product(call.shape)]).op("CumSum", axis=0)
    call.graph.apply("assert", taken <= count, cause="the mask selects more elements than the source has")
    if count == 0:
        return broadcast(x, call.shape)
    return ops.where(mask, take(reshape(source, [count]), 0, reshape(ops.maximum(taken - 1, 0), call.shape)), x)


@lowers(aten.searchsorted.Tensor)
def searchsorted(
    call: Call, rows: Tensor, values: Tensor, *, right: bool = False, side: str | None = None, **others: Any
) -> Tensor:
    if others.get("sorter") is not None or rows.dtype != values.dtype or is_float(rows.dtype):
        raise UnsupportedError("ATLAS searches only integers of one type, which are in order")
    values = reshape(values, [product(values.shape)]) if rows.ndim == 1 else values
    return reshape(rows.op("search_sorted", values, inclusive=right or side == "right"), call.shape)


# Writing. Of updates that collide, the last wins.


def _scatter(x: Tensor, axis: int, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    return x.op("ScatterElements", indices, broadcast(updates, indices.shape), axis=axis, reduction=reduction)


def _put_slices(x: Tensor, axis: int, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    """`updates` has a slice along `axis` for each index."""
    shape = replaced(x.shape, axis, product(indices.shape))
    return _scatter(x, axis, broadcast(along(indices, axis, x.ndim), shape), reshape(updates, shape), reduction)


def _put_where(call: Call, x: Tensor, axis: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """`mask` spans some axes from `axis` on. In their place `values` has one, with a slice for each that is true."""
    rank, ones = x.ndim - mask.ndim + 1, [1] * (x.ndim - axis - mask.ndim)
    values = reshape(values, (*[1] * rank, *values.shape)[-rank:])
    if (count := values.shape[axis]) == 1:
        values = reshape(values, replaced(values.shape, axis, *[1] * mask.ndim))
    else:
        flags = reshape(cast(mask, "int64"), [product(mask.shape)])
        call.graph.apply("assert", flags.sum() == count, cause="the mask selects another number than there are values")
        if count == 0:
            return x
        values = take(values, axis, reshape(ops.maximum(flags.op("CumSum", axis=0) - 1, 0), mask.shape))
    if accumulate:
        values = x | values if x.dtype == "bool" else x + values
    return ops.where(reshape(mask, (*mask.shape, *ones)), values, x)


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(call: Call, x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    values, given = call.tensor(values), [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype == "bool":
        return _put_where(call, x, *given[0], values, accumulate)
    order, before, indexed, after, offsets = selection = _Selection.of(x, indices, checks=True)
    shape = (*before, *offsets.shape, *after)
    values = broadcast(reshape(values, values.shape[max(values.ndim - len(shape), 0) :]), shape)
    merged = _put_slices(selection.merge_axes(x), len(before), offsets, values, "add" if accumulate else "none")
    return unpermute(reshape(merged, (*before, *indexed, *after)), order)


@lowers(aten.index_add.default, aten.index_copy.default)
def index_update(call: Call, x: Tensor, dim: int, indices: Tensor, source: Tensor, alpha: Value = 1) -> Tensor:
    if not isinstance(alpha, int) or alpha != 1:
        source, factor = call.operands(source, alpha)
        source = call.tensor(source * factor)
    axis, x = axis_of(x, dim), at_least_1d(x)
    reduction = "add" if call.node.target is aten.index_add.default else "none"
    return reshape(_put_slices(x, axis, _checked(indices, x.shape[axis]), source, reduction), call.shape)


def _scatter_operands(call: Call, x: Tensor, dim: int, indices: Tensor, source: Value) -> tuple[Tensor, ...]:
    x, indices, updates = at_least_1d(x), at_least_1d(indices), call.tensor(source)
    for axis, extent in enumerate(indices.shape if updates.ndim else ()):
        updates = narrow(updates, axis, 0, extent)
    return x, _checked(indices, x.shape[dim]), updates


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter(call: Call, x: Tensor, dim: int, indices: Tensor, source: Value, reduce: str = "none") -> Tensor:
    if 0 in indices.shape:
        return x
    x, indices, updates = _scatter_operands(call, x, dim, indices, source)
    return reshape(_scatter(x, dim, indices, updates, "mul" if reduce == "multiply" else reduce), call.shape)


@lowers(aten.scatter_add.default)
def scatter_add(call: Call, x: Tensor, dim: int, indices: Tensor, source: Tensor) -> Tensor:
    return scatter(call, x, dim, indices, source, "add")


@lowers(aten.scatter_reduce.two)
def scatter_reduce(
    call: Call, x: Tensor, dim: int, indices: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if 0 in indices.shape:
        return x
    x, indices, updates = _scatter_operands(call, x, dim, indices, source)
    reduction = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}[reduce]
    if not include_self:
        # Any one of the updates is a neutral start for a maximum.
        start = updates if reduction in ("max", "min") else call.tensor(int(reduction == "mul"))
        x = _scatter(x, dim, indices, start)
    result = _scatter(upcast(x), dim, indices, upcast(updates), reduction)
    if reduce == "mean":
        counts = _scatter(call.full(include_self, x.shape, "int32"), dim, indices, call.tensor(1, "int32"), "add")
        counts = cast(ops.maximum(counts, 1), result.dtype)
        result = result / counts if is_float(x.dtype) else result // counts
    return reshape(result, call.shape)


@lowers(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    call: Call,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[Tensor]:
    if call.needs(1, 2, 3):
        raise UnsupportedError("ATLAS does not give what its gradient needs")
    (bags, width), count = call.shape, indices.shape[0]
    offsets = offsets.op("assert_between", first=0, last=count, what="an offset")
    is_in_order = ops.concatenate([offsets[:1] == 0, offsets[:-1] <= offsets[1:]])
    call.graph.apply("assert", is_in_order, cause="the offsets must rise from 0")
    rows = upcast(embedding(call, table, indices))
    if weights is not None:
        rows *= along(upcast(weights), 0, 2)
    # One more bag takes what belongs to none.
    owners = offsets.op("search_sorted", call.positions(count), inclusive=True) - 1
    owners = ops.where(cast(indices, "int64") == padding_idx, bags, owners)
    sizes = _put_slices(call.full(0, (bags + 1, 1), "int32"), 0, owners, call.full(1, (count, 1), "int32"), "add")
    is_mean, is_max = mode == 1, mode == 2
    start = call.full(-math.inf if is_max else 0, (bags + 1, width), rows.dtype)
    result = _put_slices(start, 0, owners, rows, "max" if is_max else "add")
    if is_mean or is_max:
        result = ops.where(sizes > 0, result / cast(sizes, rows.dtype) if is_mean else result, 0)
    return [narrow(result, 0, 0, bags)]
