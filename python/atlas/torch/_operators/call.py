"""What the operators' functions are written with."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
from torch.fx import Node

from atlas import ops
from atlas._graph import GraphBuilder
from atlas._sizes import Extent, Size
from atlas._tensor import Tensor
from atlas.torch._symbols import Symbols
from atlas.torch._traced import TYPE_NAMES, UnsupportedError, example, tensors_of

aten, prims = torch.ops.aten, torch.ops.prims
Value: TypeAlias = Tensor | Size | float
Shape: TypeAlias = tuple[Extent, ...]
Product: TypeAlias = Literal["matmul", "conv", "rnn"]
"""The kinds of operator that have a TF32 setting of their own in PyTorch."""
HALF_TYPES = ("float16", "bfloat16")
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    function: Callable[..., Any]
    product: Product | None


LOWERINGS: dict[Any, Rule] = {}


def lowers(*overloads: Any, product: Product | None = None) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(overloads, Rule(function, product)))
        return function

    return register


@dataclasses.dataclass(frozen=True)
class Call:
    """One use of an operator."""

    graph: GraphBuilder
    symbols: Symbols
    node: Node

    @functools.cached_property
    def dtype(self) -> str:
        """Of the first result."""
        return TYPE_NAMES[tensors_of(self.node)[0].dtype]

    @functools.cached_property
    def shapes(self) -> list[Shape]:
        """Of each result."""
        return [tuple(map(self.symbols.size, result.shape)) for result in tensors_of(self.node)]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def needs(self, *results: int) -> bool:
        """Whether the graph uses any of these results, of an operator that has several."""
        return any(user.args[1] in results for user in self.node.users)

    def traced(self, position: int) -> Any:
        """An argument as tracing saw it."""
        argument = self.node.args[position]
        return example(argument) if isinstance(argument, Node) else argument

    def tensor(self, value: Value, dtype: str | None = None) -> Tensor:
        """`value` in `dtype`, or else in the result's type."""
        dtype = dtype or self.dtype
        if isinstance(value, Tensor):
            return cast(value, dtype)
        if isinstance(value, complex):
            raise UnsupportedError("ATLAS has no complex numbers")
        if isinstance(value, Size) or is_float(dtype):
            return self.graph.op("scalar", value=value, type=dtype)
        if dtype != "bool" and not math.isfinite(value):
            raise UnsupportedError(f"{value} is no {dtype}")
        return cast(self.graph.op("scalar", value=bool(value) if dtype == "bool" else int(value), type="int64"), dtype)

    def operands(self, *values: Value) -> list[Tensor]:
        """For arithmetic in the result's type. As in PyTorch, a number keeps more than 16 bits of precision."""
        if self.dtype in HALF_TYPES and not all(_fits_half(value, self.dtype) for value in values):
            return [
                convert(value, "float32")
                if isinstance(value, Tensor) and is_float(value.dtype)
                else self.tensor(value, "float32")
                for value in values
            ]
        return [self.tensor(value) for value in values]

    def full(self, value: Value, shape: Sequence[Extent], dtype: str | None = None) -> Tensor:
        return broadcast(self.tensor(value, dtype), shape)

    def positions(self, count: Extent, axis: int = 0, rank: int = 1) -> Tensor:
        """0, 1, 2... along one axis of a tensor of `rank`."""
        return along(self.graph.arange(count), axis, rank)


def _fits_half(value: Value, dtype: str) -> bool:
    if isinstance(value, Tensor):
        return value.dtype in (dtype, "bool") or (value.ndim > 0 and not is_float(value.dtype))
    if not isinstance(value, int | float) or abs(value) > np.finfo(np.float16).max.item():
        return False
    return float(np.float16(value)) == value and (dtype == "float16" or (math.frexp(value)[0] * 256).is_integer())


def is_float(dtype: str) -> bool:
    return "float" in dtype


def cast(x: Tensor, dtype: str) -> Tensor:
    """A change of type that the model asks for, which rounds."""
    if x.dtype == dtype:
        return x
    if is_float(x.dtype) and dtype in ("int8", "uint8", "int16"):  # PyTorch's wrap around.
        x = x.astype("int64")
    return x.astype(dtype)


def convert(x: Tensor, dtype: str) -> Tensor:
    """The way into and out of the type that a formula is computed in, which need not round."""
    return x if x.dtype == dtype else x.op("convert", type=dtype)


def upcast(x: Tensor) -> Tensor:
    return convert(x, "float32") if x.dtype in HALF_TYPES else x


def fixed(size: Extent, what: str) -> int:
    if not isinstance(size, int):
        raise UnsupportedError(f"{what} varies")
    return size


def product(extents: Iterable[Extent]) -> Extent:
    return functools.reduce(operator.mul, extents, 1)


def axis_of(x: Tensor, dim: int) -> int:
    """PyTorch gives a tensor with no axes the axis 0."""
    return dim % max(x.ndim, 1)


def replaced(shape: Sequence[Extent], axis: int, *extents: Extent) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def reshape(x: Tensor, shape: Sequence[Extent]) -> Tensor:
    return x if x.shape == tuple(shape) else x.reshape(list(shape))


def at_least_1d(x: Tensor) -> Tensor:
    return reshape(x, x.shape or (1,))


def broadcast(x: Tensor, shape: Sequence[Extent]) -> Tensor:
    return x if x.shape == tuple(shape) else ops.broadcast_to(x, shape)


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == list(range(x.ndim)) else x.transpose(order)


def unpermute(x: Tensor, order: Sequence[int]) -> Tensor:
    """Undoes `permute`. The numbers of `order` need not be consecutive."""
    return permute(x, sorted(range(x.ndim), key=order.__getitem__))


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Shaped to broadcast along one axis of a tensor of `rank`."""
    return reshape(vector, (product(vector.shape), *[1] * (rank - axis - 1)))


def narrow(x: Tensor, axis: int, start: Extent, count: Extent, step: int = 1) -> Tensor:
    return x.op("slice", axis=axis, start=start, count=count, step=step)


def take(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """For indices that are known to be in range."""
    return x.op("take_clamped", indices, axis=axis)
