"""Extents that are known only at run time."""

import dataclasses
import numbers

from atlas import _builder_capi as capi


@dataclasses.dataclass(frozen=True, repr=False)
class Size:
    """Arithmetic on a graph's named dimensions: `+`, `-`, `*`, `//` and `%`. A result that is fixed is an int."""

    __module__ = "atlas"

    text: str
    """As the C API spells it, with each dimension's bounds."""
    label: str
    min: int
    max: int

    def __repr__(self) -> str:
        return self.label

    def __add__(self, other: "Extent") -> "Extent":
        return _evaluate("({}) + ({})", self, other)

    def __sub__(self, other: "Extent") -> "Extent":
        return _evaluate("({}) - ({})", self, other)

    def __rsub__(self, other: int) -> "Extent":
        return _evaluate("({}) - ({})", other, self)

    def __mul__(self, other: "Extent") -> "Extent":
        return _evaluate("({}) * ({})", self, other)

    def __floordiv__(self, other: "Extent") -> "Extent":
        return _evaluate("floordiv({}, {})", self, other)

    def __rfloordiv__(self, other: int) -> "Extent":
        return _evaluate("floordiv({}, {})", other, self)

    def __mod__(self, other: "Extent") -> "Extent":
        return _evaluate("mod({}, {})", self, other)

    def __neg__(self) -> "Extent":
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__


Extent = int | Size


def parse(text: str) -> Extent:
    if text.isdecimal():
        return int(text)
    size = capi.Size()
    capi.function("size_simplify")(capi.encode(text), size)
    return int(size.min) if size.min == size.max else Size(size.text.decode(), size.label.decode(), size.min, size.max)


def minimum(a: Extent, b: Extent) -> Extent:
    return _evaluate("min({}, {})", a, b)


def maximum(a: Extent, b: Extent) -> Extent:
    return _evaluate("max({}, {})", a, b)


def _evaluate(formula: str, *operands: object) -> Extent:
    if not all(isinstance(operand, Size | numbers.Integral) for operand in operands):
        return NotImplemented  # type: ignore[no-any-return]
    return parse(formula.format(*(operand.text if isinstance(operand, Size) else operand for operand in operands)))
