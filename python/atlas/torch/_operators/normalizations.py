"""Softmax and the normalisations, in the forms that the compiler fuses into one pass."""

from collections.abc import Callable, Sequence

from atlas._sizes import Extent
from atlas._tensor import Tensor
from atlas.torch._operators.call import Call, at_least_1d, aten, convert, fixed, lowers, product, reshape, upcast
from atlas.torch._traced import UnsupportedError


def _softmax(name: str) -> Callable[[Call, Tensor, int, bool], Tensor]:
    return lambda call, x, dim, _: reshape(at_least_1d(convert(x, call.dtype)).op(name, axis=dim), call.shape)


lowers(aten._softmax.default)(_softmax("Softmax"))
lowers(aten._log_softmax.default)(_softmax("LogSoftmax"))


def _affine(call: Call, x: Tensor, shape: Sequence[Extent], weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    """`x`, the weight and the bias, in one type."""
    if any(given is not None and given.dtype != x.dtype for given in (weight, bias)):
        x = upcast(x)
    pairs = (weight, 1.0), (bias, -0.0)
    return [
        x,
        *(call.full(fill, shape, x.dtype) if given is None else convert(given, x.dtype) for given, fill in pairs),
    ]


def _statistics(call: Call, rows: Tensor, eps: float) -> list[Tensor]:
    """Each row's mean and inverse deviation, which the gradient needs."""
    if not call.needs(1, 2):
        return []
    rows = upcast(rows)
    mean = rows.mean(-1, True)
    inverse_deviation = (((rows - mean) * (rows - mean)).mean(-1, True) + eps).op("unary", kind="rsqrt")
    return [reshape(statistic, call.shapes[1]) for statistic in (mean, inverse_deviation)]


@lowers(aten.native_layer_norm.default)
def layer_norm(
    call: Call, x: Tensor, shape: Sequence[Extent], weight: Tensor | None, bias: Tensor | None, eps: float
) -> list[Tensor]:
    if 0 in shape:
        raise UnsupportedError("its rows are empty")
    first = x.ndim - len(shape)
    y = call.graph.op("LayerNormalization", *_affine(call, x, shape, weight, bias), axis=first, epsilon=eps)
    return [y, *_statistics(call, reshape(x, (*x.shape[:first], product(x.shape[first:]))), eps)]


@lowers(aten.native_group_norm.default)
def group_norm(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Extent,
    channels: Extent,
    pixels: Extent,
    groups: Extent,
    eps: float,
) -> list[Tensor]:
    if 0 in x.shape:
        raise UnsupportedError("its groups are empty")
    operands = _affine(call, x, [channels], weight, bias)
    y = call.graph.op("GroupNormalization", *operands, num_groups=fixed(groups, "the number of groups"), epsilon=eps)
    if not call.needs(1, 2):
        return [y]
    return [y, *_statistics(call, reshape(x, (batch, groups, channels // groups * pixels)), eps)]


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    scale, shift = (
        call.full(fill, mean.shape, mean.dtype) if given is None else given for given, fill in ((weight, 1), (bias, 0))
    )
    y = x.op("BatchNormalization", scale, shift, mean, variance, epsilon=eps)
    if call.shapes[1] == (0,):  # As on the CPU.
        return [y, call.full(0, [0]), call.full(0, [0])]
    return [y, mean, (upcast(variance) + eps).op("unary", kind="rsqrt")]
