"""Writes the nodes of an ATen graph with the builder."""

from collections.abc import Container, Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from atlas._errors import Error
from atlas._graph import GraphBuilder
from atlas._tensor import Tensor
from atlas.torch import _traced
from atlas.torch._operators import LOWERINGS, Call
from atlas.torch._operators.call import Product, broadcast, convert, reshape, unpermute
from atlas.torch._symbols import Symbols
from atlas.torch._traced import TYPE_NAMES, UnsupportedError, example, tensors_of


def float32_mark(product: Product) -> str:
    """Ends the name of each node that multiplies float32 in that way, so that --keep-fp32 can name them all."""
    return f" (float32 {product})"


def list_operators(reasons: Mapping[str, str]) -> str:
    return "".join(f"\n  {name}: {reason}" for name, reason in sorted(reasons.items()))


def check_lowerable(node: Node) -> None:
    """Raises UnsupportedError for what can be told without trying."""
    if node.target not in LOWERINGS:
        raise UnsupportedError("ATLAS lacks it")
    for source in (node, *node.all_input_nodes):
        for tensor in tensors_of(source):
            _traced.check_representable(tensor)


class _NamedGraph(GraphBuilder):
    """Names each op after its node, in errors and profiles."""

    node_name = "graph"

    def _site(self) -> str:
        return self.node_name


class Lowering:
    """A graph that is being written. A tensor that is read before it has a value becomes an input."""

    def __init__(self, symbols: Container[Any], constants: Mapping[Node, Any], weights: Container[Node] = ()) -> None:
        """`symbols` are those that a call can supply. `constants` are tensors, by the nodes that stand for them.

        `weights` are the inputs that hold parameters and buffers.
        """
        self.graph = _NamedGraph()
        self.symbols = Symbols(self.graph, symbols)
        self.values: dict[Node, Any] = {}
        self.inputs: list[tuple[Node, list[int]]] = []
        """With the axes that the graph's input has, which are in the order of memory."""
        self._constants, self._weights = constants, weights

    def lower(self, node: Node) -> None:
        """Raises UnsupportedError if it cannot. The graph may then hold a part of the node."""
        try:
            self.values[node] = self._lower_item(node) if _traced.is_item(node) else self._lower_operator(node)
        except Error as error:
            if error.code != "invalid_argument":
                raise
            raise UnsupportedError(str(error).partition(": ")[2]) from None

    def value(self, node: Node) -> Any:
        if node not in self.values:
            traced = example(node)
            if node in self._constants:
                self.values[node] = self.graph.constant(self._constants[node])
            elif isinstance(traced, torch.Tensor):
                self.values[node] = self._declare(node, traced)
            elif isinstance(traced, _traced.NUMBERS):
                self.values[node] = self.symbols.number(traced)
            else:
                raise UnsupportedError(f"its argument {node.name} is neither a tensor nor a number")
        return self.values[node]

    def _declare(self, node: Node, traced: Any) -> Tensor:
        axes, shape = _traced.stored_axes(traced), [self.symbols.input_extent(extent) for extent in traced.shape]
        is_weight = node in self._weights and all(isinstance(extent, int) for extent in shape)
        stored = self.graph.input(node.name, [shape[axis] for axis in axes], TYPE_NAMES[traced.dtype], weight=is_weight)
        self.inputs.append((node, axes))
        distinct = reshape(unpermute(stored, axes), [shape[axis] if axis in axes else 1 for axis in range(len(shape))])
        return broadcast(distinct, shape)

    def _lower_item(self, node: Node) -> Tensor:
        results, position = self.values.get(node.args[0], ()), node.args[1]
        if position >= len(results):
            raise UnsupportedError("ATLAS does not give all its results")
        return self._conform(results[position], example(node))

    def _lower_operator(self, node: Node) -> Any:
        function, product = LOWERINGS[node.target]
        self.graph.node_name = node.name
        call, traced = Call(self.graph, self.symbols, node), example(node)
        if tensors_of(node) and all(0 in shape for shape in call.shapes):
            results = [call.full(0, shape) for shape in call.shapes]
        else:
            arguments, keywords = map_arg((node.args, node.kwargs), self.value)
            if product and call.dtype == "float32":
                self.graph.node_name += float32_mark(product)
            results = function(call, *arguments, **keywords)
        if isinstance(traced, torch.Tensor):
            return self._conform(results[0] if isinstance(results, list) else results, traced)
        return results

    def _conform(self, result: Tensor, traced: Any) -> Tensor:
        """Gives it the traced type, and the traced spelling of its shape. The run checks that both spellings agree."""
        shape = tuple(map(self.symbols.size, traced.shape))
        if len(shape) != result.ndim or any(
            isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(shape, result.shape)
        ):
            raise UnsupportedError(f"ATLAS would give it the shape {list(result.shape)}, not {list(shape)}")
        return reshape(convert(result, TYPE_NAMES[traced.dtype]), shape)
