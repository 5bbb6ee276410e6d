"""Cuts a graph into parts for ATLAS, and the operators between them that are left to PyTorch.

Each node gets a stage, the earliest that its arguments allow. The odd stages are the parts, and PyTorch runs the even
ones, in the graph's order, so that it draws the random numbers that it would have drawn.

A part's results are dense tensors of their own. So PyTorch also makes the views of them that are needed outside it,
which then have the traced strides and share memory as they should. That takes no kernel.
"""

import collections
import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from atlas._errors import Error
from atlas.torch import _traced
from atlas.torch._lowering import Lowering, check_lowerable
from atlas.torch._operators.call import permute
from atlas.torch._traced import UnsupportedError, aten, example, is_item, is_size_arithmetic, is_view, tensors_of

# These compute nothing, so they are not worth a warning.
_CHECKS = (
    aten._assert_scalar,
    aten._assert_tensor_metadata,
    aten.sym_constrain_range,
    aten.sym_constrain_range_for_size,
)


@dataclasses.dataclass
class Part:
    nodes: list[Node] = dataclasses.field(default_factory=list)
    results: list[Node] = dataclasses.field(default_factory=list)
    inputs: list[tuple[Node, list[int] | None]] = dataclasses.field(default_factory=list)
    """A tensor with the axes that the part reads, or an integer with None."""
    bytecode: bytes = b""


def choose_device(graph: Graph) -> Any:
    devices = (tensor.device for node in graph.nodes for tensor in tensors_of(node))
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def constants_of(module: GraphModule) -> dict[Node, Any]:
    attributes = {node: operator.attrgetter(node.target)(module) for node in module.graph.find_nodes(op="get_attr")}
    return {node: value for node, value in attributes.items() if isinstance(value, torch.Tensor)}


def name_symbols(graph: Graph) -> dict[Any, Node]:
    """The first node that has each symbol's value. It adds one where that is a tensor's extent."""
    sources: dict[Any, Node] = {}
    after_inputs = next(node for node in graph.nodes if node.op != "placeholder")
    integers = [node for node in graph.find_nodes(op="placeholder") if isinstance(example(node), torch.SymInt)]
    for node in (*integers, *graph.nodes):
        value = example(node)
        for axis, size in enumerate(value.shape if isinstance(value, torch.Tensor) else [value]):
            if not isinstance(size, torch.SymInt) or not size.node.expr.is_Symbol or size.node.expr in sources:
                continue
            source = node
            if size is not value:
                with graph.inserting_before(after_inputs if node.op == "placeholder" else node.next):
                    source = graph.call_function(aten.sym_size.int, (node, axis))
                source.meta["val"] = size
            sources[size.node.expr] = source
    return sources


def _is_check(node: Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _CHECKS


def _is_operator(node: Node) -> bool:
    return bool(node.op == "call_function") and not is_item(node) and not is_size_arithmetic(node)


def _fills(view: Any, base: Any) -> bool:
    return _traced.is_dense(view) and bool(statically_known_true(view.numel() == base.numel()))


class Partition:
    def __init__(self, module: GraphModule, weights: Mapping[Node, Any]) -> None:
        """`weights` has the placeholders of parameters and buffers, each with a tensor to compile in, or None."""
        self._module, self._graph, self._weights = module, module.graph, weights
        frozen = {node: tensor for node, tensor in weights.items() if tensor is not None}
        self._symbols, self._constants = name_symbols(self._graph), constants_of(module) | frozen
        self.device = choose_device(self._graph)
        self._refused: dict[Node, str] = {}
        self._stages: dict[Node, int] = {}
        self.parts: dict[int, Part] = {}
        for node in filter(_is_operator, self._graph.nodes):
            try:
                self._check(node)
            except UnsupportedError as reason:
                self._refused[node] = str(reason)
        self._cut()

    def refuse(self, part: Part, reason: str) -> None:
        """Leaves all of a part to PyTorch. The other parts are made anew."""
        self._refused |= dict.fromkeys(filter(_is_operator, part.nodes), reason)
        self._cut()

    def left_to_pytorch(self) -> dict[str, str]:
        """Why, by each operator's name."""
        nodes = (node for node in self._refused if not is_view(node) and not _is_check(node))
        return {str(node.target): self._refused[node] for node in nodes}

    def is_whole(self) -> bool:
        """Whether one part takes the graph's inputs, and gives just its outputs."""
        if self._refused.keys() - self._traced_checks() or len(self.parts) != 1:
            return False
        (part,), (outputs,) = self.parts.values(), self._graph.output_node().args
        return list(outputs) == part.results and all(node.op == "placeholder" for node, _ in part.inputs)

    def assemble(self, functions: Mapping[int, Callable[[Sequence[Any]], Any]]) -> GraphModule:
        """A graph that calls each stage's function on the part's inputs, and PyTorch for the rest."""
        graph = Graph()
        copies = {node: graph.node_copy(node) for node in self._graph.find_nodes(op="placeholder")}

        def copy(node: Node) -> Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy)
            return copies[node]

        kept = [node for node in self._graph.nodes if node in self._refused and node not in self._traced_checks()]
        steps = sorted([*((self._stages[node], node) for node in kept), *self.parts.items()], key=lambda step: step[0])
        for stage, step in steps:
            if isinstance(step, Part):
                call = graph.call_function(functions[stage], (tuple(copy(node) for node, _ in step.inputs),))
                for position, result in enumerate(step.results):
                    copies[result] = graph.call_function(operator.getitem, (call, position))
            else:
                copy(step)
        copy(self._graph.output_node())
        return GraphModule(self._module, graph)

    def _traced_checks(self) -> set[Node]:
        """Those that tracing has made already."""
        return set(self._graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default))

    def _check(self, node: Node) -> None:
        if _is_check(node):
            raise UnsupportedError("it checks numbers of Python's")
        check_lowerable(node)
        for source in (node, *node.all_input_nodes):
            for tensor in tensors_of(source):
                if tensor.device != self.device and tensor.device.type != "cpu":
                    raise UnsupportedError(f"it is on {tensor.device}, and the graph on {self.device}")

    def _cut(self) -> None:
        """A refusal changes the parts, so this goes on until there are none."""
        while True:
            refusals = len(self._refused)
            self._refuse_what_belongs_on_the_host()
            self._assign_stages()
            self._find_results()
            for part in self.parts.values():
                self._lower(part)
            if len(self._refused) == refusals:
                return

    def _is_native(self, node: Node) -> bool:
        if is_item(node):
            return self._is_native(node.args[0])
        return _is_operator(node) and node not in self._refused

    def _refuse_what_belongs_on_the_host(self) -> None:
        """A GPU's graph may work out scalars and tables on the CPU. The GPU does that if nothing else needs them."""

        def is_on_host(node: Node) -> bool:
            return any(tensor.device != self.device for tensor in tensors_of(node))

        def is_host_data(node: Node) -> bool:
            is_given = not self._is_native(node) and node not in self._constants
            return is_given and is_on_host(node) and any(tensor.ndim for tensor in tensors_of(node))

        def refuse(node: Node) -> None:
            self._refused[node.args[0] if is_item(node) else node] = f"it is on the CPU, and the graph on {self.device}"

        nodes = [node for node in self._graph.nodes if self._is_native(node) and is_on_host(node)]
        for node in nodes:
            if any(map(is_host_data, node.all_input_nodes)):
                refuse(node)
        for node in reversed(nodes):
            if not all(map(self._is_native, node.users)):
                refuse(node)

    def _assign_stages(self) -> None:
        self.parts, latest = collections.defaultdict(Part), 0
        for node in self._graph.nodes:
            stage = max((self._stages[source] for source in node.all_input_nodes), default=0)
            if self._is_native(node):
                stage |= 1
                self.parts[stage].nodes.append(node)
            elif node in self._refused and node not in self._traced_checks():
                stage = latest = max(stage + stage % 2, latest)
            self._stages[node] = stage

    def _find_results(self) -> None:
        """Finds what each part must give, and drops those that need give nothing."""
        wanted: dict[Node, dict[Node, None]] = collections.defaultdict(dict)
        visited: set[Node] = set()

        def want(node: Node) -> None:
            """Notes that PyTorch needs its value, and so the base and the sizes of a view."""
            base = node
            while base not in visited and (is_size_arithmetic(base) or (self._is_native(base) and is_view(base))):
                for source in base.all_input_nodes[1:]:
                    want(source)
                if is_size_arithmetic(base):
                    visited.add(base)
                    for source in base.all_input_nodes[:1]:
                        want(source)
                    return
                base = base.args[0]
            if self._is_native(base):
                wanted[base][node] = None

        traced_checks = self._traced_checks()
        for node in (self._graph.output_node(), *self._graph.nodes):
            if node.op == "output" or (node in self._refused and node not in traced_checks):
                for source in node.all_input_nodes:
                    want(source)
            elif self._is_native(node):
                for source in filter(self._is_native, node.all_input_nodes):
                    if self._stages[source] != self._stages[node]:
                        want(source)

        reads_storage = any("as_strided" in str(node.target) for node in self._refused)
        for base, views in wanted.items():
            view, traced = next(iter(views)), example(base)
            if reads_storage and not (_traced.is_dense(traced) and statically_known_true(traced.storage_offset() == 0)):
                self._refused[base.args[0] if is_item(base) else base] = "as_strided may read the gaps in its result"
            is_alone = len(views) == 1 and self._stages[view] == self._stages[base] and _fills(example(view), traced)
            self.parts[self._stages[base]].results.append(view if is_alone else base)

        for part in self.parts.values():
            for node in part.nodes if not part.results else ():
                if not is_view(node) and not node.users and _is_operator(node):
                    self._refused[node] = "there is nothing to compile it with"
        self.parts = {stage: part for stage, part in self.parts.items() if part.results}

    def _lower(self, part: Part) -> None:
        lowering, is_complete = Lowering(self._symbols, self._constants, self._weights), True
        for node in part.nodes:
            try:
                lowering.lower(node)
            except UnsupportedError as reason:
                self._refused.setdefault(node.args[0] if is_item(node) else node, str(reason))
                is_complete = False
        if not is_complete:
            return
        graph = lowering.graph
        for result in part.results:
            graph.output(result.name, permute(lowering.value(result), _traced.memory_order(example(result))))
        part.inputs = list(lowering.inputs)
        extents = {
            extent for node, axes in lowering.inputs for extent in (lowering.values[node].shape[i] for i in axes)
        }
        for symbol, size in lowering.symbols.dimensions.items():
            if size not in extents:
                graph.input(f"size {symbol}", (size, 0), "uint8")
                part.inputs.append((self._symbols[symbol], None))
        try:
            part.bytecode = graph.to_bytecode()
        except Error as error:
            if error.code != "invalid_argument":
                raise
            self._refused |= dict.fromkeys(filter(_is_operator, part.nodes), str(error))
