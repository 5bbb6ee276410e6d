"""PyTorch's symbolic numbers, which are SymPy expressions, as the builder's sizes and scalars."""

import fractions
import functools
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch

from atlas import _sizes, ops
from atlas._graph import GraphBuilder
from atlas._sizes import Extent, Size
from atlas._tensor import Tensor
from atlas.torch._traced import UnsupportedError

OPEN_BOUND = 1 << 31
"""A dimension that may reach this is left open, so that the compiler plans for smaller sizes too."""

_SIZE_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": _sizes.maximum,
    "Min": _sizes.minimum,
}
_DIVISIONS: dict[str, Callable[[Any, Any], Any]] = {
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": lambda a, b: a - a // b * b if isinstance(a, int) else a % b,
    "PythonMod": lambda a, b: a - a // b * b if isinstance(a, int) else a % b,
}
_SCALAR_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda *terms: functools.reduce(operator.add, terms),
    "Mul": lambda *factors: functools.reduce(operator.mul, factors),
    "Max": lambda *values: functools.reduce(ops.maximum, values),
    "Min": lambda *values: functools.reduce(ops.minimum, values),
    "And": lambda *tests: functools.reduce(operator.and_, tests),
    "Or": lambda *tests: functools.reduce(operator.or_, tests),
    "ToFloat": operator.pos,
    "FloatTrueDiv": operator.truediv,
    "IntTrueDiv": operator.truediv,
    "FloatPow": operator.pow,
    "Pow": operator.pow,
    "OpaqueUnaryFn_sqrt": ops.sqrt,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
}


def _least(size: Extent) -> int:
    return size.min if isinstance(size, Size) else size


def _declare(name: str, least: int, most: Any, hint: int) -> Extent:
    """`most` may be SymPy's infinity."""
    suffix = f"@{hint}" if hint and least <= hint <= most else ""
    return _sizes.parse(f"{name}[{least}:{int(most) if most < OPEN_BOUND else ''}{suffix}]")


class Symbols:
    """The dimensions of one graph."""

    def __init__(self, graph: GraphBuilder, available: Container[Any]) -> None:
        """`available` are the symbols whose values a call can supply."""
        self._graph, self._available = graph, available
        self._sizes: dict[Any, Extent] = {}
        self._supplied: dict[Any, Extent] = {}
        self.dimensions: dict[Any, Size] = {}
        """For each symbol that has been used."""

    def supply_from(self, inputs: Sequence[Any], ranges: Mapping[Any, Any]) -> None:
        """For an exported program, whose `inputs` alone say what its symbols are. An extent is `a * symbol + b`."""
        extents = [
            extent.node for x in inputs for extent in getattr(x, "shape", ()) if isinstance(extent, torch.SymInt)
        ]
        for extent in sorted(extents, key=lambda extent: not extent.expr.is_Symbol):
            for symbol in extent.expr.free_symbols - self._sizes.keys():
                offset, factor = int(extent.expr.subs(symbol, 0)), int(extent.expr.coeff(symbol))
                bounds = ranges.get(symbol, extent.shape_env.var_to_range[symbol])
                # Tracing takes every size to be at least 2, but PyTorch runs the program with 1 too.
                least = factor * (1 if bounds.lower <= 2 else int(bounds.lower)) + offset
                name = str(symbol) if extent.expr.is_Symbol else f"extent{len(self._supplied)}"
                size = _declare(name, least, factor * bounds.upper + offset, extent.hint or 0)
                self._supplied[extent.expr], self._sizes[symbol] = size, (size - offset) // factor

    def bind(self, symbol: Any, size: Extent) -> None:
        """Gives a symbol a size of the caller's choice, before its first use."""
        self._sizes[symbol] = size

    def size(self, value: Any) -> Extent:
        """Of an int or a SymInt."""
        return value if isinstance(value, int) else self._translate(value.node.expr, value.node.shape_env)

    def input_extent(self, value: Any) -> Extent:
        """As `size`. What the builder cannot express becomes a dimension of its own, which the input supplies."""
        if isinstance(value, torch.SymInt) and value.node.expr in self._supplied:
            return self._supplied[value.node.expr]
        try:
            return self.size(value)
        except UnsupportedError:
            hint = f"@{value.node.hint}" if value.node.hint else ""
            size = self._sizes[value.node.expr] = _sizes.parse(f"extent{len(self._sizes)}[0:{hint}]")
            return size

    def number(self, value: Any) -> Any:
        """Any number as itself, as a size or as a tensor with no axes."""
        if isinstance(value, torch.SymInt):
            return self.size(value)
        if not isinstance(value, torch.SymFloat | torch.SymBool):
            return value
        if (expr := value.node.expr).free_symbols:
            return self._evaluate(expr, value.node.shape_env)
        return float(expr) if isinstance(value, torch.SymFloat) else bool(expr)

    def _translate(self, expr: Any, environment: Any) -> Extent:
        if expr not in self._sizes:
            self._sizes[expr] = self._translate_anew(expr, environment)
        return self._sizes[expr]

    def _translate_anew(self, expr: Any, environment: Any) -> Extent:
        kind = type(expr).__name__
        if expr.is_Integer:
            return int(expr)
        if expr.is_Symbol:
            return self._dimension(expr, environment)
        if kind in ("TruncToInt", "FloorToInt", "CeilToInt"):
            numerator, denominator = self._fraction(expr.args[0], environment)
            if _least(numerator) >= 0:
                return (numerator + (denominator - 1 if kind == "CeilToInt" else 0)) // denominator
        operands = [self._translate(operand, environment) for operand in expr.args]
        result: Extent
        if kind in _SIZE_FUNCTIONS:
            result = functools.reduce(_SIZE_FUNCTIONS[kind], operands)
        elif kind in _DIVISIONS and _least(operands[1]) > 0:
            result = _DIVISIONS[kind](*operands)
        elif (
            kind in _DIVISIONS and environment.bound_sympy(expr.args[1]).lower > 0
        ):  # Tracing takes sizes to be 2 or more.
            result = _DIVISIONS[kind](operands[0], _sizes.maximum(operands[1], 1))
        elif kind in ("Pow", "PowByNatural") and isinstance(operands[1], int) and operands[1] > 0:
            result = functools.reduce(operator.mul, [operands[0]] * operands[1])
        elif kind == "Identity":
            result = operands[0]
        else:
            raise UnsupportedError(f"ATLAS cannot express the size {expr}")
        return result

    def _fraction(self, expr: Any, environment: Any) -> tuple[Extent, int]:
        """A float that is a size over a number, where rounding cannot move it past an integer."""
        kind = type(expr).__name__
        if kind == "ToFloat":
            return self._translate(expr.args[0], environment), 1
        if kind == "IntTrueDiv" and expr.args[1].is_Integer and expr.args[1] > 0:
            return self._translate(expr.args[0], environment), int(expr.args[1])
        if (
            kind == "Mul"
            and len(expr.args) == 2
            and type(expr.args[1]).__name__ == "ToFloat"
            and expr.args[0].is_number
        ):
            factor = fractions.Fraction(float(expr.args[0]))
            if max(abs(factor.numerator), factor.denominator) <= 1 << 10:
                return self._fraction(expr.args[1], environment)[0] * factor.numerator, factor.denominator
        raise UnsupportedError(f"ATLAS cannot express the size {expr}")

    def _dimension(self, symbol: Any, environment: Any) -> Extent:
        bounds = environment.var_to_range.get(symbol)
        if symbol not in self._available or not symbol.is_integer or bounds is None or bounds.lower < 0:
            raise UnsupportedError(f"the number {symbol} comes from data, and is not known to be a size")
        size = _declare(str(symbol), int(bounds.lower), bounds.upper, int(environment.backed_var_to_val.get(symbol, 0)))
        if isinstance(size, Size):
            self.dimensions[symbol] = size
        return size

    def _evaluate(self, expr: Any, environment: Any) -> Tensor:
        """In float64, as Python does, or in bool."""
        if getattr(expr, "is_number", False):
            return self._graph.op("scalar", value=float(expr), type="float64")
        if getattr(expr, "is_integer", False) or expr.is_Symbol:
            return self._graph.op("scalar", value=self._translate(expr, environment), type="float64")
        if (function := _SCALAR_FUNCTIONS.get(type(expr).__name__)) is None:
            raise UnsupportedError(f"ATLAS cannot express the number {expr}")
        return function(*(self._evaluate(operand, environment) for operand in expr.args))
