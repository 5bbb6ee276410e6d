"""Tensors that are made from numbers."""

from collections.abc import Callable
from typing import Any

from atlas._sizes import Extent, Size
from atlas._tensor import Tensor
from atlas.torch._operators.call import Call, Value, aten, cast, is_float, lowers, prims
from atlas.torch._traced import UnsupportedError


def _constant(value: int) -> Callable[..., Tensor]:
    return lambda call, *_, **__: call.full(value, call.shape)


def _filled_with_argument(position: int) -> Callable[..., Tensor]:
    return lambda call, *arguments, **_: call.full(arguments[position], call.shape)


lowers(aten.ones.default, aten.ones_like.default, aten.new_ones.default)(_constant(1))
lowers(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)(_constant(0))
lowers(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default)(_constant(0))
lowers(aten.empty_strided.default, aten.empty_permuted.default, aten.new_empty_strided.default)(_constant(0))
lowers(aten.scalar_tensor.default)(_filled_with_argument(0))
lowers(aten.full.default, aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)(_filled_with_argument(1))
lowers(aten.new_full.default)(_filled_with_argument(2))


def _sequence(call: Call, start: Value, step: Value) -> Tensor:
    is_whole = all(isinstance(number, int | Size) for number in (start, step))
    if not is_whole and not is_float(call.dtype):
        raise UnsupportedError("its integers have fractional steps")
    dtype = "int64" if is_whole else "float64"
    values = cast(call.positions(call.shape[0]), dtype)
    if not isinstance(step, int) or step != 1:
        values *= call.tensor(step, dtype)
    if not isinstance(start, int) or start != 0:
        values += call.tensor(start, dtype)
    return call.tensor(values)


@lowers(aten.arange.default)
def count_up(call: Call, end: Value, **_: Any) -> Tensor:
    return _sequence(call, 0, 1)


@lowers(aten.arange.start, aten.arange.start_step)
def arange(call: Call, start: Value, end: Value, step: Value = 1, **_: Any) -> Tensor:
    return _sequence(call, start, step)


@lowers(prims.iota.default)
def iota(call: Call, length: Extent, *, start: Extent, step: Extent, **_: Any) -> Tensor:
    return _sequence(call, start, step)
