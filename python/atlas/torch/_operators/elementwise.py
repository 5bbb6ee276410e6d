"""Arithmetic, logic, comparisons, casts and activations."""

import math
import operator
from collections.abc import Callable
from typing import Any

from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from atlas import ops
from atlas._tensor import Tensor
from atlas.torch._operators.call import Call, Value, aten, broadcast, cast, convert, is_float, lowers, prims, upcast
from atlas.torch._traced import TYPE_NAMES, UnsupportedError

Binary = Callable[[Tensor, Tensor], Tensor]


def _is_number(value: object, number: float) -> bool:
    return isinstance(value, int | float) and value == number


# Functions of one element


def _unary(kind: str, keeps_integers: bool = False) -> Callable[[Call, Tensor], Tensor]:
    def lower(call: Call, x: Tensor) -> Tensor:
        return x if keeps_integers and not is_float(x.dtype) else call.tensor(x).op("unary", kind=kind)

    return lower


for _kind in ["neg", "abs", "sqrt", "rsqrt", "exp", "log", "expm1", "log1p", "erf", "sigmoid"]:
    lowers(getattr(aten, _kind).default)(_unary(_kind))
for _kind in ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]:
    lowers(getattr(aten, _kind).default)(_unary(_kind))
for _kind in ("floor", "ceil", "round"):
    lowers(getattr(aten, _kind).default)(_unary(_kind, keeps_integers=True))


def _truncated(x: Tensor) -> Tensor:
    return ops.where(x < 0, ops.ceil(x), ops.floor(x)) if is_float(x.dtype) else x


@lowers(aten.trunc.default)
def trunc(call: Call, x: Tensor) -> Tensor:
    return _truncated(x)


@lowers(aten.reciprocal.default)
def reciprocal(call: Call, x: Tensor) -> Tensor:
    return 1 / call.tensor(x)


@lowers(aten.sign.default)
def sign(call: Call, x: Tensor) -> Tensor:
    """That of NaN is 0."""
    return x if x.dtype == "bool" else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def _logarithm(base: float) -> Callable[[Call, Tensor], Tensor]:
    def lower(call: Call, x: Tensor) -> Tensor:
        """Exact for the base's powers, as a floor or a ceiling often follows."""
        wide = cast(x, "float64")
        y = ops.log(wide) / math.log(base)
        if call.dtype != "float64":
            return cast(y, "float32")
        return ops.where(base ** y.op("Round") == wide, y.op("Round"), y)

    return lower


lowers(aten.log2.default)(_logarithm(2.0))
lowers(aten.log10.default)(_logarithm(10.0))


@lowers(aten.exp2.default)
def exp2(call: Call, x: Tensor) -> Tensor:
    return 2.0 ** call.tensor(x)


@lowers(aten.isnan.default)
def isnan(call: Call, x: Tensor) -> Tensor:
    return ops.isnan(x) if is_float(x.dtype) else call.full(False, call.shape)


@lowers(aten.isinf.default)
def isinf(call: Call, x: Tensor) -> Tensor:
    return cast(upcast(x), x.dtype).op("IsInf") if is_float(x.dtype) else call.full(False, call.shape)


def _is_negative(x: Tensor) -> Tensor:
    """By the sign bit, which -0 has."""
    if is_float(x.dtype):
        x = upcast(x)
        x = x.op("BitCast", to=x.dtype.replace("float", "int"))
    return cast(x, "int64") < 0


@lowers(aten.signbit.default)
def signbit(call: Call, x: Tensor) -> Tensor:
    return _is_negative(x)


@lowers(aten.bitwise_not.default, aten.logical_not.default)
def invert(call: Call, x: Tensor) -> Tensor:
    return ~call.tensor(x)


# Functions of two elements


def _binary(function: Binary, of_booleans: Binary | None = None) -> Callable[[Call, Value, Value], Tensor]:
    def lower(call: Call, a: Value, b: Value) -> Tensor:
        return (of_booleans if of_booleans and call.dtype == "bool" else function)(*call.operands(a, b))

    return lower


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    return upcast(a) // upcast(b)


def _arctangent(y: Tensor, x: Tensor) -> Tensor:
    y, x = upcast(y), upcast(x)
    rise, run = abs(y), abs(x)
    # 0 / 0 and inf / inf have angles too.
    slope = ops.where(rise == run, cast(rise != 0, y.dtype), rise / run)
    angle = ops.where(_is_negative(x), math.pi - slope.op("Atan"), slope.op("Atan"))
    return ops.where(_is_negative(y), -angle, angle)


def _with_sign_of(a: Tensor, b: Tensor) -> Tensor:
    return ops.where(_is_negative(b), -abs(a), abs(a))


def _ignoring_nan(function: Binary) -> Binary:
    def choose(a: Tensor, b: Tensor) -> Tensor:
        if not is_float(a.dtype):
            return function(a, b)
        return ops.where(ops.isnan(a), b, ops.where(ops.isnan(b), a, function(a, b)))

    return choose


def _shift(kind: str) -> Binary:
    return lambda a, b: a.op("binary", b, kind=kind)


lowers(aten.mul.Tensor, aten.mul.Scalar)(_binary(operator.mul, operator.and_))
lowers(aten.maximum.default)(_binary(ops.maximum, operator.or_))
lowers(aten.minimum.default)(_binary(ops.minimum, operator.and_))
lowers(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)(_binary(operator.mod))
lowers(aten.fmod.Tensor, aten.fmod.Scalar)(_binary(lambda a, b: a.op("Mod", b, fmod=True)))
lowers(aten.floor_divide.default)(_binary(_floor_divide))
lowers(aten.atan2.default)(_binary(_arctangent))
lowers(aten.copysign.Tensor, aten.copysign.Scalar)(_binary(_with_sign_of))
lowers(aten.fmax.default)(_binary(_ignoring_nan(ops.maximum), operator.or_))
lowers(aten.fmin.default)(_binary(_ignoring_nan(ops.minimum), operator.and_))
for _name, _function in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    _bitwise = getattr(aten, f"bitwise_{_name}")
    lowers(_bitwise.Tensor, _bitwise.Scalar, getattr(aten, f"logical_{_name}").default)(_binary(_function))
for _kind, _named, _spelled in (
    ("shl", aten.bitwise_left_shift, aten.__lshift__),
    ("shr", aten.bitwise_right_shift, aten.__rshift__),
):
    lowers(_named.Tensor, _named.Tensor_Scalar, _spelled.Tensor, _spelled.Scalar)(_binary(_shift(_kind)))


def _terms(call: Call, a: Value, b: Value, alpha: Value) -> tuple[Tensor, Tensor]:
    if _is_number(alpha, 1):
        first, second = call.operands(a, b)
        return first, second
    first, second, factor = call.operands(a, b, alpha)
    return first, second & factor if call.dtype == "bool" else second * factor


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(call: Call, a: Value, b: Value, alpha: Value = 1) -> Tensor:
    first, second = _terms(call, a, b, alpha)
    return first | second if call.dtype == "bool" else first + second


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def subtract(call: Call, a: Value, b: Value, alpha: Value = 1) -> Tensor:
    first, second = _terms(call, a, b, alpha)
    return first - second


@lowers(aten.addcmul.default)
def add_product(call: Call, base: Value, a: Value, b: Value, *, value: Value = 1) -> Tensor:
    """As in PyTorch, the product may be too large for a 16-bit type."""
    if call.dtype == "bool":
        raise UnsupportedError("ATLAS does not take Booleans here")
    first, left, right = map(upcast, call.operands(base, a, b))
    return first + (left if _is_number(value, 1) else call.tensor(value, first.dtype) * left) * right


@lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide(call: Call, a: Value, b: Value, rounding_mode: str | None = None) -> Tensor:
    dividend, divisor = call.operands(a, b)
    if rounding_mode == "floor":
        return _floor_divide(dividend, divisor)
    quotient = dividend.op("Div", divisor)
    return _truncated(quotient) if rounding_mode == "trunc" else quotient


@lowers(aten.pow.Tensor_Tensor, aten.pow.Tensor_Scalar, aten.pow.Scalar)
def power(call: Call, base: Value, exponent: Value) -> Tensor:
    x, y = call.operands(base, exponent)
    for number, kind in ((0.5, "sqrt"), (-0.5, "rsqrt")):
        if _is_number(exponent, number):
            return x.op("unary", kind=kind)
    if _is_number(exponent, -1) and is_float(x.dtype):
        return 1 / x
    if is_float(x.dtype) or isinstance(exponent, int):
        return x**y
    # PyTorch gives 0 for a negative power of 0, where the builder would refuse to divide.
    is_undefined = (x == 0) & (y < 0)
    return x ** ops.where(is_undefined, 1, y)


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[[Call, Tensor, Value], Tensor]:
    def lower(call: Call, a: Tensor, b: Value) -> Tensor:
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        dtype = TYPE_NAMES.get(elementwise_dtypes(call.traced(0), call.traced(1), type_promotion_kind=kind)[1])
        if dtype is None:
            raise UnsupportedError("ATLAS has no complex numbers")
        pair = call.tensor(a, dtype), call.tensor(b, dtype)
        result: Tensor = function(*(cast(x, "int32") if dtype == "bool" else x for x in pair))
        return result

    return lower


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(_comparison(getattr(operator, _name)))


# Choices and casts


@lowers(aten.where.self)
def where(call: Call, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return ops.where(cast(condition, "bool"), call.tensor(a), call.tensor(b))


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(call: Call, x: Tensor, mask: Tensor, value: Value) -> Tensor:
    return ops.where(mask, call.tensor(value), x)


@lowers(aten.clamp.default, aten.clamp.Tensor, aten.clamp_min.default, aten.clamp_min.Tensor)
def clamp(call: Call, x: Tensor, low: Value | None = None, high: Value | None = None) -> Tensor:
    for bound in (low, high):
        if isinstance(bound, int) and call.dtype in ("int8", "uint8", "int16", "int32"):
            bits = int(call.dtype.removeprefix("u").removeprefix("int"))
            least = 0 if call.dtype == "uint8" else -(1 << bits - 1)
            if not least <= bound < least + (1 << bits):
                raise UnsupportedError(f"the bound {bound} is no {call.dtype}")
    return ops.clip(call.tensor(x), *(None if bound is None else call.tensor(bound) for bound in (low, high)))


@lowers(aten.hardtanh.default)
def hardtanh(call: Call, x: Tensor, low: Value = -1, high: Value = 1) -> Tensor:
    return clamp(call, x, low, high)


@lowers(aten._to_copy.default, prims.convert_element_type.default)
def to_copy(call: Call, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return call.tensor(x)


@lowers(aten.copy.default)
def copy(call: Call, _: Tensor, source: Value, non_blocking: bool = False) -> Tensor:
    return broadcast(call.tensor(source), call.shape)


@lowers(aten._assert_async.msg, aten._assert_async.default, aten._assert_scalar.default)
def assert_true(call: Call, condition: Value, message: str = "an assertion failed") -> None:
    call.graph.apply("assert", call.tensor(condition, "bool"), cause=message)


# Activations


def _activation(name: str, **options: float) -> Callable[[Call, Tensor], Tensor]:
    return lambda call, x: x.op(name, **options)


lowers(aten.relu.default)(_activation("Relu"))
lowers(aten.silu.default)(_activation("Swish"))
lowers(aten.mish.default)(_activation("Mish"))
lowers(aten.hardswish.default)(_activation("HardSwish"))


@lowers(aten.gelu.default)
def gelu(call: Call, x: Tensor, approximate: str = "none") -> Tensor:
    return ops.gelu(x, approximate)


@lowers(aten.hardsigmoid.default)
def hardsigmoid(call: Call, x: Tensor) -> Tensor:
    return ops.clip(upcast(x) * (1 / 6) + 0.5, 0, 1)


@lowers(aten.leaky_relu.default)
def leaky_relu(call: Call, x: Tensor, slope: Value = 0.01) -> Tensor:
    wide = upcast(x)
    return convert(ops.where(wide < 0, wide * call.tensor(slope, wide.dtype), wide), x.dtype)
