"""Traces a function of PyTorch modules once, and writes any part of it with the PyTorch front end.

`torch.export` traces twice and checks more, which for a U-Net with open sizes takes five times as long. The graphs hold
no weights: each is a parameter, and a filter is declared channels last, as kernels read it, so that the device needs no
second copy.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext, statically_known_true
from torch.nn.utils.stateless import _reparametrize_module

from atlas import _sizes, ops
from atlas._errors import Error
from atlas._sizes import Extent
from atlas.sampling._diffusers.compiling import Graph
from atlas.sampling._weights import CHANNELS_FIRST, CHANNELS_LAST
from atlas.torch._decompositions import decompositions, keeping_composites
from atlas.torch._lowering import Lowering, check_lowerable
from atlas.torch._symbols import Symbols
from atlas.torch._traced import TYPE_NAMES, UnsupportedError, base_of, example, is_item, is_size_arithmetic

# Where a size is tested only to choose a kernel of PyTorch's or a tensor's strides. What an operator needs of its
# operands' sizes, the builder checks by itself.
_HARMLESS_GUARDS = (
    os.path.join(os.path.dirname(torch.__file__), ""),
    "diffusers/models/upsampling.py",
    "diffusers/models/resnet.py",
)


class Dim(NamedTuple):
    """An open extent: `multiple * n + margin`, for any n from 1."""

    name: str
    multiple: int = 1
    margin: int = 0


@dataclasses.dataclass(frozen=True)
class Range:
    """The values of a `Dim` that a graph takes, and the one that its kernels are chosen for."""

    most: int
    hint: int


Input = tuple[torch.dtype, Sequence[int | Dim]]
Sizes = Mapping[str, int | Range]


def _is_harmless(guard: Any) -> bool:
    """Whether the path that was traced is right even at the sizes that fail the guard."""
    place = str(guard.sloc.framework_loc)
    # At an odd size, a U-Net upsamples to its skip connection's size, which at an even one is the same as doubling.
    is_odd_size = "unet_2d_condition.py" in place and re.fullmatch(r"Ne\(Mod\(\w+, \d+\), 0\)", str(guard.expr))
    return bool(is_odd_size) or any(file in place for file in _HARMLESS_GUARDS)


def _reachable(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """Sizes are no link, as each graph reads those off its own inputs."""
    found, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) not in found and not is_size_arithmetic(node):
            found.add(node)
            pending += neighbours(node)
    return found


class Trace:
    def __init__(
        self,
        what: str,
        module: torch.nn.Module,
        function: Callable[..., Sequence[torch.Tensor]],
        inputs: Mapping[str, Input],
        dtype: torch.dtype,
    ) -> None:
        """`function` calls `module`, whose floats it sees in `dtype`. Errors speak of `what`."""
        self._what = what
        dims = [dim for _, shape in inputs.values() for dim in shape if isinstance(dim, Dim)]
        self._dims = {dim.name: dim for dim in reversed(dims)}
        """The first use of each name, whose extent is the graph's dimension."""
        stored = dict(module.named_parameters()) | dict(module.named_buffers())
        types = {name: dtype if tensor.is_floating_point() else tensor.dtype for name, tensor in stored.items()}
        environment = ShapeEnv(duck_shape=False)
        mode = FakeTensorMode(shape_env=environment)
        # Each size is traced at a value of its own, which is odd, and is far from 1 after a U-Net has halved it.
        values = torch.empty([131 + 2 * position for position in range(len(self._dims))], device="meta")
        open_sizes = StatelessSymbolicContext([DimDynamic.DYNAMIC] * len(self._dims))
        sized = mode.from_tensor(values, symbolic_context=open_sizes)
        counts = dict(zip(self._dims, sized.shape))
        self._symbols = {name: count.node.expr for name, count in counts.items()}
        with mode:
            fakes = [
                torch.empty(
                    [dim.multiple * counts[dim.name] + dim.margin if isinstance(dim, Dim) else dim for dim in shape],
                    dtype=element,
                )
                for element, shape in inputs.values()
            ]
            fakes += [torch.empty(tensor.shape, dtype=types[name]) for name, tensor in stored.items()]

        def call(*tensors: torch.Tensor) -> list[torch.Tensor]:
            with _reparametrize_module(module, dict(zip(stored, tensors[len(inputs) :])), tie_weights=True):
                return list(function(*tensors[: len(inputs)]))

        with self._refusing(Exception), torch.no_grad(), keeping_composites(), enable_python_dispatcher():
            traced = make_fx(call, decompositions(), tracing_mode="symbolic")(*fakes)
        self._nodes: list[Node] = list(traced.graph.nodes)
        with self._refusing(UnsupportedError):
            self._check(environment)

        self.inputs: dict[str, Node] = dict(zip(inputs, self._nodes))
        self.outputs: list[Node] = list(self._nodes[-1].args[0])
        names = dict(zip(self._nodes[len(inputs) :], stored))
        self._weights = {node: name for node, name in names.items() if isinstance(stored[name], torch.nn.Parameter)}
        self._constants = {node: stored[names[node]].to(types[names[node]]) for node in names.keys() - self._weights}
        self._constants |= {node: getattr(traced, node.target) for node in self._nodes if node.op == "get_attr"}

    @contextlib.contextmanager
    def _refusing(self, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kind as reason:
            raise Error(f"cannot compile {self._what}: {reason}", "compile_error") from reason

    def _check(self, environment: ShapeEnv) -> None:
        for guard in environment.guards:
            if not _is_harmless(guard):
                place = guard.sloc.framework_loc
                raise UnsupportedError(
                    f"the path that it takes depends on a size, at {place.filename}:{place.lineno}\n"
                    "  note: attention slicing and FreeU do that; pass the pipeline without them"
                )
        if fixed := [name for name, symbol in self._symbols.items() if environment.replace(symbol) != symbol]:
            raise UnsupportedError(f"tracing has fixed its {fixed[0]}")
        for node in self._nodes:
            if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
                raise UnsupportedError(f"it writes to a tensor in place, by {node.target}")

    def invariants(self, varying: Collection[str]) -> list[Node]:
        """The last tensors that follow from the other inputs alone, and which those that vary meet."""
        changing = _reachable((self.inputs[name] for name in varying), lambda node: node.users)
        steady = _reachable((self.inputs[name] for name in self.inputs.keys() - varying), lambda node: node.users)
        steady -= changing
        # A view costs nothing where it is read.
        met = {base_of(node) for node in steady if not changing.isdisjoint(node.users)}
        return [node for node in self._nodes if node in met]

    def write(self, inputs: Sequence[Node], outputs: Sequence[Node], sizes: Sizes) -> Graph:
        """The graph from `inputs` to `outputs`."""
        lowering = Lowering(set(), self._constants)
        lowering.symbols = self._bind(lowering, sizes)
        self._declare_inputs(lowering, inputs)
        return self._finish(lowering, inputs, outputs)

    def write_guided(self, varying: Sequence[Node], invariants: Sequence[Node], sizes: Sizes, pictures: Range) -> Graph:
        """The whole function, whose first input has a row for each picture where the invariants may have two.

        The halves of a guided batch agree until they meet an invariant, so up to there they are computed once.
        """
        lowering, samples = Lowering(set(), self._constants), varying[0]
        shared = _reachable([samples], lambda node: node.users) - _reachable(invariants, lambda node: node.users)
        met = {base_of(node) for node in shared if not shared.issuperset(_reachable(node.users, lambda _: ()))}
        last = [node for node in self._nodes if node in met]
        rows = example(samples).shape[0]
        if not all(statically_known_true(example(node).shape[0] == rows) for node in last):
            last = [samples]
        for_each_row, for_each_picture = self._bind(lowering, sizes), self._bind(lowering, sizes)
        count = self._count(Dim("pictures"), pictures)
        for_each_picture.bind(rows.node.expr, count)

        lowering.symbols = for_each_picture
        self._declare_inputs(lowering, varying)
        self._lower_between(lowering, varying, last)
        lowering.symbols = for_each_row
        lowering.values = {node: value for node, value in lowering.values.items() if not is_size_arithmetic(node)}
        self._declare_inputs(lowering, invariants)
        positions = lowering.graph.arange(for_each_row.size(rows))
        sources = ops.where(positions < count, positions, positions - count)
        for node in last:
            lowering.values[node] = lowering.values[node].op("take_clamped", sources, axis=0)
        return self._finish(lowering, [*varying[1:], *invariants, *last], self.outputs)

    def _bind(self, lowering: Lowering, sizes: Sizes) -> Symbols:
        symbols = Symbols(lowering.graph, set())
        for name, symbol in self._symbols.items():
            symbols.bind(symbol, self._count(self._dims[name], sizes[name]))
        return symbols

    @staticmethod
    def _declare_inputs(lowering: Lowering, inputs: Iterable[Node]) -> None:
        for node in inputs:
            shape, dtype = list(map(lowering.symbols.size, example(node).shape)), TYPE_NAMES[example(node).dtype]
            lowering.values[node] = lowering.graph.input(node.name, shape, dtype)

    def _lower_between(self, lowering: Lowering, inputs: Iterable[Node], outputs: Iterable[Node]) -> None:
        given = set(inputs)
        needed = _reachable(outputs, lambda node: () if node in given else node.all_input_nodes) - given
        for node in filter(needed.__contains__, self._nodes):
            if node in self._weights and node not in lowering.values:
                lowering.values[node] = self._declare_weight(lowering, node)
            elif node.op == "call_function":
                with self._refusing(UnsupportedError):
                    self._lower(lowering, node)

    def _finish(self, lowering: Lowering, given: Iterable[Node], outputs: Sequence[Node]) -> Graph:
        self._lower_between(lowering, given, outputs)
        for position, node in enumerate(outputs):
            lowering.graph.output(f"output_{position}", lowering.value(node))
        parameters = [name for node, name in self._weights.items() if node in lowering.values]
        return Graph(lowering.graph.to_bytecode(), parameters)

    @staticmethod
    def _count(dim: Dim, size: int | Range) -> Extent:
        extent: Extent
        if isinstance(size, Range):
            least, step = dim.multiple + dim.margin, f":{dim.multiple}" if dim.multiple > 1 else ""
            extent = _sizes.parse(f"{dim.name}[{least}:{size.most}{step}@{size.hint}]")
        else:
            extent = size
        return (extent - dim.margin) // dim.multiple

    def _declare_weight(self, lowering: Lowering, node: Node) -> Any:
        name, shape, dtype = self._weights[node], example(node).shape, TYPE_NAMES[example(node).dtype]
        if len(shape) != len(CHANNELS_LAST):
            return lowering.graph.parameter(name, shape=tuple(shape), dtype=dtype)
        stored = lowering.graph.parameter(name, shape=[shape[axis] for axis in CHANNELS_LAST], dtype=dtype)
        return stored.transpose(CHANNELS_FIRST)

    @staticmethod
    def _lower(lowering: Lowering, node: Node) -> None:
        try:
            if not is_item(node):
                check_lowerable(node)
            lowering.lower(node)
        except UnsupportedError as reason:
            raise UnsupportedError(f"{node.target}: {reason}") from None
