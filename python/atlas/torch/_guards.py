"""What tracing assumed of an exported program's sizes, beyond their ranges, as assertions in its graph.

PyTorch keeps these guards as Python expressions, such as `L['x'].size()[0] % 2 == 0`.
"""

import ast
import functools
import operator
from collections.abc import Callable, Mapping

from atlas import ops
from atlas._graph import GraphBuilder
from atlas._sizes import Extent
from atlas._tensor import Tensor
from atlas.torch._traced import UnsupportedError

Path = tuple[str | int, ...]

_OPERATORS: dict[type, Callable[..., Tensor]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.Not: operator.invert,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "max": lambda *values: functools.reduce(ops.maximum, values),
    "min": lambda *values: functools.reduce(ops.minimum, values),
    "abs": abs,
    "float": operator.pos,
    "math.floor": ops.floor,
    "math.ceil": ops.ceil,
    "math.trunc": lambda x: x.astype("int64").astype("float64"),
    "math.sqrt": ops.sqrt,
}
_FUNCTIONS |= {
    "int": _FUNCTIONS["math.trunc"],
    "torch.sym_max": _FUNCTIONS["max"],
    "torch.sym_min": _FUNCTIONS["min"],
    "torch.sym_float": operator.pos,
    "torch._sym_sqrt": ops.sqrt,
}


def _path(node: ast.expr) -> Path:
    """The keys, positions and attributes that follow `L`."""
    match node:
        case ast.Subscript(value=base, slice=ast.Constant(value=str() | int() as key)):
            return *_path(base), key
        case ast.Attribute(value=base, attr=name):
            return *_path(base), name
    return ()


class Guards:
    def __init__(self, graph: GraphBuilder, shapes: Mapping[Path, list[Extent]]) -> None:
        """`shapes` are the inputs', by each path that may lead to one."""
        self._graph, self._shapes = graph, shapes

    def add(self, code: str) -> None:
        if ".stride()" in code or ".storage_offset()" in code:  # An artifact's inputs have only one layout.
            return
        tree = ast.parse(code, mode="eval").body
        text = ast.unparse(tree)
        try:
            holds = self._evaluate(tree)
        except KeyError:
            raise UnsupportedError(f"ATLAS cannot check that {text}, which the program was traced for") from None
        self._graph.apply("assert", holds, cause=f"the program was traced only for sizes at which {text}")

    def _evaluate(self, node: ast.expr) -> Tensor:
        """In float64, which holds every size exactly, or in bool. Raises KeyError for what it does not know."""
        match node:
            case ast.Constant(value=int() | float() as number):
                return self._graph.op("scalar", value=float(number), type="float64")
            case ast.Subscript(ast.Call(ast.Attribute(source, "size")), ast.Constant(value=int() as axis)):
                path = _path(source)
                shape = self._shapes[path if path in self._shapes else path[1:]]  # It may be among **keywords.
                return self._graph.op("scalar", value=shape[axis], type="float64")
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                function, operands = _OPERATORS[type(op)], [left, right]
            case ast.UnaryOp(op, operand):
                function, operands = _OPERATORS[type(op)], [operand]
            case ast.BoolOp(op, operands):
                return functools.reduce(_OPERATORS[type(op)], map(self._evaluate, operands))
            case ast.Call(callee, operands):
                function = _FUNCTIONS[ast.unparse(callee)]
            case _:
                raise KeyError(node)
        return function(*map(self._evaluate, operands))
