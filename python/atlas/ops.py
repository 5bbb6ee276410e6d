"""Functions of a graph's tensors, named as in NumPy and PyTorch. Any other ONNX operator is `x.op("Name")`."""

from collections.abc import Callable, Sequence

from numpy.typing import DTypeLike

from atlas._builder_capi import mistake
from atlas._sizes import Extent
from atlas._tensor import Operand, Tensor, type_name


def _first_tensor(*operands: object) -> Tensor:
    for operand in operands:
        if isinstance(operand, Tensor):
            return operand
    raise mistake("an operand must be a tensor of a graph")


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: _first_tensor(x).op(name)


def _alike(name: str, operands: Sequence[Operand], **options: object) -> Tensor:
    model = _first_tensor(*operands)
    return model.graph.op(name, *map(model.like, operands), **options)


sqrt, exp, log, erf = map(_unary, ("Sqrt", "Exp", "Log", "Erf"))
sin, cos, tanh = map(_unary, ("Sin", "Cos", "Tanh"))
floor, ceil, sign, isnan = map(_unary, ("Floor", "Ceil", "Sign", "IsNaN"))
sigmoid, relu, silu, softplus = map(_unary, ("Sigmoid", "Relu", "Swish", "Softplus"))


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """`approximate` may be "tanh"."""
    return x.op("Gelu", approximate=approximate)


def maximum(a: Operand, b: Operand) -> Tensor:
    return _alike("Max", (a, b))


def minimum(a: Operand, b: Operand) -> Tensor:
    return _alike("Min", (a, b))


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """Where neither choice is a tensor, the first gives the dtype."""
    model = _first_tensor(a, b) if isinstance(a, Tensor) or isinstance(b, Tensor) else condition.graph.constant(a)
    return condition.op("Where", model.like(a), model.like(b))


def matmul(a: Tensor, b: Operand, *, dtype: DTypeLike | None = None, strict: bool = False) -> Tensor:
    """`dtype` may be float32 for narrow operands. A `strict` product of float32 is exact under any precision."""
    return a.op("matmul", a.like(b), type=None if dtype is None else type_name(dtype), strict=strict)


def einsum(equation: str, *operands: Operand) -> Tensor:
    return _alike("Einsum", operands, equation=equation)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return x.op("Softmax", axis=axis)


def layer_norm(x: Tensor, weight: Operand, bias: Operand = 0, eps: float = 1e-5) -> Tensor:
    """Over the last axis."""
    return _alike("LayerNormalization", (x, weight, bias), epsilon=eps)


def rms_norm(x: Tensor, weight: Operand, eps: float = 1e-5) -> Tensor:
    """Over the last axis."""
    return _alike("RMSNormalization", (x, weight), epsilon=eps)


def conv(
    x: Tensor, weight: Operand, bias: "Operand | None" = None, *, stride: int = 1, padding: int = 0, groups: int = 1
) -> Tensor:
    """In PyTorch's layouts, with any number of spatial axes."""
    axes = x.ndim - 2
    operands = (x, weight) if bias is None else (x, weight, bias)
    return _alike("Conv", operands, strides=[stride] * axes, pads=[padding] * 2 * axes, group=groups)


def concatenate(tensors: Sequence[Operand], axis: int = 0) -> Tensor:
    return _alike("Concat", tensors, axis=axis)


def stack(tensors: Sequence[Operand], axis: int = 0) -> Tensor:
    model = _first_tensor(*tensors)
    return concatenate([model.like(tensor).op("Unsqueeze", axes=[axis]) for tensor in tensors], axis)


def broadcast_to(x: Tensor, shape: Sequence[Extent]) -> Tensor:
    return x.op("broadcast_to", shape=shape)


def pad(x: Tensor, widths: Sequence[tuple[Extent, Extent]], value: float = 0) -> Tensor:
    """`widths` has what goes before and after each axis."""
    return x.op("Pad", pads=[width[side] for side in (0, 1) for width in widths], constant_value=value)


def fft(x: Tensor, axis: int = -2, length: int | None = None, *, inverse: bool = False) -> Tensor:
    """The transform of float32 whose last axis holds a real part and, if its extent is 2, an imaginary one.

    The signal is padded to `length`, a power of two. The inverse divides by that, as NumPy's does.
    """
    bins = x.op("fft", axis=axis, length=length, inverse=inverse)
    return bins / bins.shape[axis] if inverse else bins
