"""A value of a graph, with NumPy's operators."""

from __future__ import annotations

import ctypes
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from atlas import _builder_capi as capi
from atlas import _sizes
from atlas._sizes import Extent, Size

if TYPE_CHECKING:
    from atlas._graph import GraphBuilder

Operand: TypeAlias = "Tensor | float | Size | NDArray[Any]"
Axes: TypeAlias = "int | Sequence[int] | None"
_FAR = (1 << 63) - 1


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        pair = (self.like(other), self) if reflected else (self, self.like(other))
        return _FORMULAS[name](*pair) if name in _FORMULAS else self.graph.op(name, *pair)

    return method


def _reduction(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        if name == "ReduceMean" and "float" not in self.dtype:
            raise capi.mistake(f"mean takes floats, not {self.dtype}; use astype")
        axes = [] if axis is None else np.ravel(axis).tolist()
        return self.op(name, axes=axes, keepdims=keepdims, noop_with_empty_axes=axis is not None)

    return method


def _unpacked(arguments: tuple[Any, ...]) -> list[Any]:
    """Takes `f(2, 3)` and `f((2, 3))` alike."""
    return list(arguments[0] if len(arguments) == 1 and np.ndim(arguments[0]) == 1 else arguments)


class Tensor:
    """Operands broadcast as in NumPy. Tensors that meet must share a dtype; numbers, sizes and arrays take it."""

    __module__ = "atlas"
    __array_ufunc__ = None  # An array on the left defers to the reflected operator.

    def __init__(self, graph: GraphBuilder, number: int) -> None:
        self.graph, self.number = graph, number
        info = capi.ValueInfo()
        capi.function("graph_describe")(graph.handle, number, ctypes.byref(info))
        self.dtype: str = info.type.decode()
        """NumPy's name, such as "float32"."""
        self.shape: tuple[Extent, ...] = tuple(_sizes.parse(text.decode()) for text in info.shape[: info.rank])

    def __repr__(self) -> str:
        return f"<atlas.Tensor {self.dtype}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise capi.mistake("a tensor has no value until the graph runs; choose with atlas.ops.where")

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape or isinstance(self.shape[0], Size):
            raise capi.mistake(f"cannot iterate over a tensor of the shape {list(self.shape)}")
        return (self[position] for position in range(self.shape[0]))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def op(self, name: str, /, *others: Any, **options: Any) -> Tensor:
        """An op whose first input is this tensor: `x.op("LeakyRelu", alpha=0.1)`."""
        return self.graph.op(name, self, *others, **options)

    def like(self, value: Operand) -> Tensor:
        """A number, a size or an array as a tensor of this one's dtype. A tensor stays as it is."""
        if isinstance(value, Tensor):
            return value
        if isinstance(value, numbers.Real | Size):
            return self.graph.op("scalar", value=value, type=self.dtype)
        if isinstance(value, list | tuple):  # With every digit that Python has.
            value = np.asarray(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and "int" in self.dtype:
            limits = np.iinfo(np.dtype(self.dtype))
            if value.size and not limits.min <= int(value.min()) <= int(value.max()) <= limits.max:
                raise capi.mistake(f"an array holds values that {self.dtype} cannot; cast the tensor first")
        constant = self.graph.constant(value)
        if "float" in constant.dtype and "float" not in self.dtype:
            raise capi.mistake(f"an array of {constant.dtype} meets a tensor of {self.dtype}; cast the tensor first")
        return constant.astype(self.dtype)

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self.op("Cast", to=type_name(dtype))

    def reshape(self, *shape: Extent | Sequence[Extent]) -> Tensor:
        """One extent may be -1."""
        return self.op("Reshape", shape=_unpacked(shape), allowzero=True)

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        return self.op("Transpose", perm=_unpacked(axes) or None)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """With the last two axes swapped."""
        return self.op("mT")

    def __getitem__(self, key: Any) -> Tensor:
        """Integers, sizes, slices, None and `...`, and at most one tensor or array of indices."""
        keys = list(key) if isinstance(key, tuple) else [key]
        rest = self.ndim - sum(item is not None and item is not ... for item in keys)
        if rest < 0 or sum(item is ... for item in keys) > 1:
            raise capi.mistake(f"too many indices for a tensor of the shape {list(self.shape)}")
        picks = [item for item in keys if not isinstance(item, slice) and item is not None and item is not ...]
        if len(picks) > 1 and not all(isinstance(item, numbers.Integral | Size) for item in picks):
            raise capi.mistake("a tensor or an array of indices can be mixed with slices alone")
        result, axis = self, 0
        for item in keys:
            before, result = result.ndim, result._indexed(axis, item)
            axis += rest if item is ... else result.ndim - before + (item is not None)
        return result

    def _indexed(self, axis: int, key: Any) -> Tensor:
        if key is ...:
            return self
        if key is None:
            return self.op("Unsqueeze", axes=[axis])
        if isinstance(key, slice):
            start, stop, step = (
                min(max(int(part), -_FAR), _FAR) if isinstance(part, numbers.Integral) else part
                for part in (key.start, key.stop, key.step)
            )
            return self.op("slice", axis=axis, start=start, stop=stop, step=step)
        if isinstance(key, Size):
            return self.op("Gather", indices=key, axis=axis)
        if isinstance(key, bool) or not isinstance(key, numbers.Integral):
            return self.op("Gather", self._as_indices(key), axis=axis)
        extent, position = self.shape[axis], int(key)
        least = extent.min if isinstance(extent, Size) else extent
        if not -least <= position < least:
            raise capi.mistake(f"index {position} is out of range for axis {axis}, whose extent may be {least}")
        start = position + extent if position < 0 else position
        return self._indexed(axis, slice(start, start + 1)).reshape(self.shape[:axis] + self.shape[axis + 1 :])

    def _as_indices(self, key: Any) -> Tensor:
        indices = key if isinstance(key, Tensor) else self.graph.constant(key, None if np.size(key) else "int64")
        if "int" not in indices.dtype:
            advice = '; mask.op("NonZero") has the positions of a mask' if indices.dtype == "bool" else ""
            raise capi.mistake(f"indices must be integers, not {indices.dtype}{advice}")
        return indices if indices.dtype == "int32" else indices.astype("int64")

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        if axis is None:
            return self.reshape(-1).argmax(0).reshape((1,) * self.ndim * keepdims)
        return self.op("ArgMax", axis=axis, keepdims=keepdims)

    def __pos__(self) -> Tensor:
        return self

    def __neg__(self) -> Tensor:
        return self.op("Neg")

    def __abs__(self) -> Tensor:
        return self.op("Abs")

    def __invert__(self) -> Tensor:
        return self.op("Not" if self.dtype == "bool" else "BitwiseNot")

    sum, prod, mean = _reduction("ReduceSum"), _reduction("ReduceProd"), _reduction("ReduceMean")
    max, min = _reduction("ReduceMax"), _reduction("ReduceMin")

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __eq__, __ne__ = _operator("Equal"), _operator("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__


def first_tensor(name: str, operands: Sequence[object]) -> Tensor:
    """The operand that says which graph the op `name` goes into."""
    for operand in operands:
        if isinstance(operand, Tensor):
            return operand
    raise capi.mistake(f"{name}: an operand must be a tensor of a graph")


def type_name(dtype: DTypeLike) -> str:
    if isinstance(dtype, str) and dtype == "bfloat16":
        return dtype
    try:
        return np.dtype(dtype).name
    except TypeError:
        raise capi.mistake(f"{dtype!r} is not a dtype") from None


def _divide(a: Tensor, b: Tensor) -> Tensor:
    if "float" not in a.dtype:
        raise capi.mistake(f"/ takes floats, not {a.dtype}; use // or astype")
    return a.op("Div", b)


def _truncated_remainder(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """C's remainder, and where its sign is not the divisor's."""
    rest = a.op("Mod", b, fmod=True)
    return rest, (rest != 0) & ((rest < 0) != (b < 0))


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    """With the divisor's sign."""
    if "float" not in a.dtype:
        return a.op("Mod", b)
    rest, is_opposed = _truncated_remainder(a, b)
    return is_opposed.op("Where", rest + b, rest)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    rest, is_opposed = _truncated_remainder(a, b)
    if "float" not in a.dtype:
        return a.op("Div", b) - is_opposed.astype(a.dtype)
    return (b == 0).op("Where", a / b, ((a - rest) / b).op("Round") - is_opposed.astype(a.dtype))


def _bitwise(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: a.op(name if a.dtype == "bool" else "Bitwise" + name, b)


# The operators whose meaning in NumPy is not that of one ONNX operator.
_FORMULAS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "/": _divide,
    "//": _floor_divide,
    "%": _remainder,
    "!=": lambda a, b: ~a.op("Equal", b),
    "&": _bitwise("And"),
    "|": _bitwise("Or"),
    "^": _bitwise("Xor"),
}
