"""Writes a program of `torch.export` as one graph, which runs with no PyTorch."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from atlas._errors import Error
from atlas._graph import GraphBuilder
from atlas._tensor import Tensor
from atlas.torch import _traced
from atlas.torch._decompositions import decompositions_for_export
from atlas.torch._guards import Guards, Path
from atlas.torch._lowering import Lowering, check_lowerable, list_operators
from atlas.torch._operators.call import reshape
from atlas.torch._traced import TYPE_NAMES, UnsupportedError, aten, example, is_item, is_size_arithmetic

_NUMBER_TYPES = {bool: "bool", int: "int64", float: "float64"}
_NUMBER_TYPES |= {torch.SymBool: "bool", torch.SymInt: "int64", torch.SymFloat: "float64"}


def _refusal(message: str) -> Error:
    return Error(message, "compile_error")


def _leaf_paths(spec: Any) -> Iterator[Path]:
    """The keys and the positions that lead to each leaf of a nest of containers."""
    if spec.is_leaf():
        yield ()
        return
    keys = getattr(spec.context, "_fields", spec.context)
    has_names = (
        isinstance(keys, list | tuple) and [type(key) in (str, int) for key in keys] == [True] * spec.num_children
    )
    for position in range(spec.num_children):
        for path in _leaf_paths(spec.child(position)):
            yield keys[position] if has_names else position, *path


def _output_name(path: Path) -> str:
    """Such as `output`, `output_1`, `logits` or `hidden_states_3`."""
    return "_".join(map(str, path if path and path[0] and isinstance(path[0], str) else ("output", *path)))


def _argument_paths(program: Any) -> Iterator[list[Path]]:
    """For each of the user's inputs, the ways in which a guard may spell it."""
    names = program.module_call_graph[0].signature.forward_arg_names or []
    for leaf, (is_keyword, key, *rest) in enumerate(_leaf_paths(program.call_spec.in_spec)):
        name = names[key] if not is_keyword and isinstance(key, int) and key < len(names) else str(key)
        starred, _, position = name.rpartition("_")
        among_starred = [(starred, int(position), *rest)] if position.isdecimal() else []
        yield [("flat_args", leaf), (name, *rest), *among_starred]


class _Translation:
    def __init__(self, program: Any) -> None:
        self._program, self._signature = program, program.graph_signature
        self._lowering = Lowering(set(), {})
        self._graph = self._lowering.graph
        self._stored = {**program.state_dict, **program.constants}
        self._states: dict[str, Tensor] = {}
        self._parameters: dict[object, Tensor] = {}
        """By their memory, so that tied weights are one parameter."""

    def run(self, guards: list[str]) -> GraphBuilder:
        placeholders = self._program.graph.find_nodes(op="placeholder")
        self._lowering.symbols.supply_from([example(node) for node in placeholders], self._program.range_constraints)
        for node, spec in zip(placeholders, self._signature.input_specs, strict=True):
            try:
                self._declare(node, spec)
            except UnsupportedError as reason:
                raise _refusal(f"the input '{spec.target or node.name}': {reason}") from None
        if guards:
            self._add_guards(guards, placeholders)
        self._lower_operators()
        self._add_outputs()
        return self._graph

    def _add_guards(self, codes: list[str], placeholders: list[Node]) -> None:
        specs = self._signature.input_specs
        inputs = [node for node, spec in zip(placeholders, specs) if spec.kind == InputKind.USER_INPUT]
        shapes = {
            path: list(self._lowering.values[node].shape)
            for node, paths in zip(inputs, _argument_paths(self._program), strict=True)
            if node in self._lowering.values
            for path in paths
        }
        guards = Guards(self._graph, shapes)
        for code in codes:
            guards.add(code)

    def _declare(self, node: Node, spec: Any) -> None:
        traced = example(node)
        if isinstance(traced, torch.SymInt) and traced.node.expr.free_symbols:
            raise UnsupportedError("an integer that varies must be the extent of a tensor")
        if not isinstance(traced, torch.Tensor):
            if spec.kind != InputKind.USER_INPUT:
                raise UnsupportedError("it is no tensor")
            return  # Tracing has fixed its value.
        _traced.check_representable(traced)
        if spec.kind == InputKind.USER_INPUT:
            symbols = self._lowering.symbols
            given = self._graph.input(
                node.name, list(map(symbols.input_extent, traced.shape)), TYPE_NAMES[traced.dtype]
            )
            self._lowering.values[node] = reshape(given, list(map(symbols.size, traced.shape)))
        else:
            self._lowering.values[node] = self._declare_stored(spec)

    def _declare_stored(self, spec: Any) -> Tensor:
        name, tensor = spec.target, self._stored[spec.target].detach()
        if tensor.is_meta and spec.kind == InputKind.PARAMETER:
            if (identity := id(self._stored[name])) not in self._parameters:
                shape, dtype = tuple(tensor.shape), TYPE_NAMES[tensor.dtype]
                self._parameters[identity] = self._graph.parameter(name, shape=shape, dtype=dtype)
            return self._parameters[identity]
        if tensor.is_meta:
            raise UnsupportedError("it is on the device 'meta', and so has no value")
        if any(
            output.target == name and output.kind != OutputKind.USER_OUTPUT for output in self._signature.output_specs
        ):
            return self._states.setdefault(name, self._graph.state(name, initial=tensor))
        if name not in self._program.state_dict:
            return self._graph.constant(tensor, name=name)
        memory = tensor.data_ptr() or name, tensor.dtype, tensor.shape, tensor.stride()
        if memory not in self._parameters:
            self._parameters[memory] = self._graph.parameter(name, tensor)
        return self._parameters[memory]

    def _lower_operators(self) -> None:
        """It goes on after one that fails, to list them all."""
        refused: dict[str, str] = {}
        failed: set[Node] = set()
        for node in self._program.graph.nodes:
            if node.op != "call_function" or is_size_arithmetic(node):
                continue
            if node.target is aten._assert_tensor_metadata.default:  # Tracing has checked it.
                continue
            try:
                if not is_item(node):
                    check_lowerable(node)
                if failed.isdisjoint(node.all_input_nodes):
                    self._lowering.lower(node)
                    continue
            except UnsupportedError as reason:
                refused.setdefault(str((node.args[0] if is_item(node) else node).target), str(reason))
            failed.add(node)
        if refused:
            advice = 'torch.compile(backend="atlas") leaves such operators to PyTorch'
            raise _refusal(f"the program has unsupported operators:{list_operators(refused)}\n  note: {advice}")

    def _add_outputs(self) -> None:
        names = map(_output_name, _leaf_paths(self._program.call_spec.out_spec))
        written = []
        for result, spec in zip(self._program.graph.output_node().args[0], self._signature.output_specs, strict=True):
            if spec.kind == OutputKind.USER_INPUT_MUTATION:
                written.append((f"{spec.target}_updated", result))
            elif spec.target in self._states:
                self._graph.update(self._states[spec.target], self._as_tensor(result))
            elif (name := next(names)) and result is not None:
                self._graph.output(name, self._as_tensor(result))
        for name, result in written:
            self._graph.output(name, self._as_tensor(result))

    def _as_tensor(self, result: Any) -> Tensor:
        value = self._lowering.value(result) if isinstance(result, Node) else result
        if isinstance(value, Tensor):
            return value
        kind = type(example(result) if isinstance(result, Node) else result)
        if kind not in _NUMBER_TYPES:
            raise _refusal(f"the program returns {result!r}, which is neither a tensor nor a number")
        return self._graph.op("scalar", value=value, type=_NUMBER_TYPES[kind])


def lower(program: torch.export.ExportedProgram) -> GraphBuilder:
    """The program's `state_dict` become parameters of those names, and the buffers that it writes become state."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch warns of its own code.
        try:
            functional = program.run_decompositions(decompositions_for_export())
        except (RuntimeError, AssertionError, NotImplementedError) as error:
            raise _refusal(f"PyTorch cannot decompose the program: {error}") from error
    try:
        return _Translation(functional).run(program._guards_code)
    except UnsupportedError as reason:
        raise _refusal(str(reason)) from None
