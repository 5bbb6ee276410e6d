"""Functions of a graph's tensors, named as in NumPy and PyTorch. Any other ONNX operator is `x.op("Name")`."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from atlas._builder_capi import mistake
from atlas._sizes import Extent, Size
from atlas._tensor import Operand, Tensor, first_tensor, type_name


def _alike(name: str, /, *operands: Operand, **options: object) -> Tensor:
    """An op whose operands all take the dtype of the first that is a tensor."""
    model = first_tensor(name, operands)
    return model.graph.op(name, *map(model.like, operands), **options)


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: _alike(name, x)


sqrt, exp, log, erf = map(_unary, ("Sqrt", "Exp", "Log", "Erf"))
sin, cos, tanh = map(_unary, ("Sin", "Cos", "Tanh"))
floor, ceil, sign, isnan = map(_unary, ("Floor", "Ceil", "Sign", "IsNaN"))
sigmoid, relu, silu, softplus = map(_unary, ("Sigmoid", "Relu", "Swish", "Softplus"))


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """`approximate` may be "tanh"."""
    return _alike("Gelu", x, approximate=approximate)


def maximum(a: Operand, b: Operand) -> Tensor:
    return _alike("Max", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return _alike("Min", a, b)


def clip(x: Tensor, low: "Operand | None" = None, high: "Operand | None" = None) -> Tensor:
    first_tensor("clip", (x, low, high))
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """Where neither choice is a tensor, a float among them gives the dtype, or else the first."""
    graph = first_tensor("Where", (condition, a, b)).graph
    choices = [choice for choice in (a, b) if isinstance(choice, Tensor)] or [
        graph.op("scalar", value=choice, type="int64") if isinstance(choice, Size) else graph.constant(choice)
        for choice in (a, b)
    ]
    model = max(choices, key=lambda choice: "float" in choice.dtype)
    return graph.op("Where", condition, model.like(a), model.like(b))


def matmul(a: Operand, b: Operand, *, dtype: DTypeLike | None = None, strict: bool = False) -> Tensor:
    """`dtype` may be float32 for 16-bit operands. A `strict` product of float32 is exact under any precision."""
    return _alike("matmul", a, b, type=None if dtype is None else type_name(dtype), strict=strict)


def einsum(equation: str, *operands: Operand) -> Tensor:
    return _alike("Einsum", *operands, equation=equation)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return _alike("Softmax", x, axis=axis)


def layer_norm(x: Tensor, weight: Operand, bias: Operand = 0, eps: float = 1e-5) -> Tensor:
    """Over the last axis."""
    return _alike("LayerNormalization", x, weight, bias, epsilon=eps)


def rms_norm(x: Tensor, weight: Operand, eps: float = 1e-5) -> Tensor:
    """Over the last axis."""
    return _alike("RMSNormalization", x, weight, epsilon=eps)


def conv(
    x: Operand, weight: Operand, bias: "Operand | None" = None, *, stride: int = 1, padding: int = 0, groups: int = 1
) -> Tensor:
    """In PyTorch's layouts, with any number of spatial axes."""
    axes = first_tensor("Conv", (x, weight)).ndim - 2
    operands = (x, weight) if bias is None else (x, weight, bias)
    return _alike("Conv", *operands, strides=[stride] * axes, pads=[padding] * 2 * axes, group=groups)


def concatenate(tensors: Sequence[Operand], axis: int = 0) -> Tensor:
    return _alike("Concat", *tensors, axis=axis)


def stack(tensors: Sequence[Operand], axis: int = 0) -> Tensor:
    model = first_tensor("stack", tensors)
    return concatenate([model.like(tensor).op("Unsqueeze", axes=[axis]) for tensor in tensors], axis)


def broadcast_to(x: Tensor, shape: Sequence[Extent]) -> Tensor:
    return _alike("broadcast_to", x, shape=shape)


def pad(x: Tensor, widths: Extent | Sequence[tuple[Extent, Extent]], value: float = 0) -> Tensor:
    """`widths` has what goes before and after each axis, or is one width for all."""
    axes = first_tensor("Pad", (x,)).ndim
    try:
        pairs = np.broadcast_to(np.array(widths, object), (axes, 2))
    except ValueError:
        raise mistake(f"Pad: it needs a pair of widths for each of {axes} axes, not {widths}") from None
    return x.op("Pad", pads=pairs.T.ravel(), constant_value=value)


def fft(x: Tensor, axis: int = -2, length: int | None = None, *, inverse: bool = False) -> Tensor:
    """The transform of float32 whose last axis holds a real part and, if its extent is 2, an imaginary one.

    The signal is padded to `length`, a power of two. The inverse divides by that, as NumPy's does.
    """
    bins = _alike("fft", x, axis=axis, length=length, inverse=inverse)
    return bins / bins.shape[axis] if inverse else bins
