"""What Dynamo calls with each graph that it captures."""

import array
import contextlib
import copy
import re
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true

from atlas import _native
from atlas._errors import Error, ModelWarning
from atlas.torch._decompositions import decompositions, keeping_composites
from atlas.torch._lowering import list_operators
from atlas.torch._options import Options
from atlas.torch._part import Function, compile_part
from atlas.torch._partition import Partition
from atlas.torch._symbols import OPEN_BOUND
from atlas.torch._traced import example


def _compile_parts(partition: Partition, placeholders: Sequence[Any], options: Options) -> dict[int, Function]:
    """Where the compiler refuses a part, PyTorch gets it."""
    functions = {}
    for stage, part in partition.parts.items():
        arguments = placeholders if partition.is_whole() else [node for node, _ in part.inputs]
        try:
            positions = {node: position for position, node in enumerate(arguments)}
            functions[stage] = compile_part(part, positions, partition.device, options)
        except Error as error:
            if error.code != "compile_error" or not options.fallback or options.compiler:
                raise
            partition.refuse(part, str(error))
            return _compile_parts(partition, placeholders, options)
    return functions


def compile_graph(module: GraphModule, options: Options, weights: Mapping[int, Any]) -> Function:
    """`module` has functional ATen operators. `weights` are as a Partition's, but by their positions."""
    placeholders = module.graph.find_nodes(op="placeholder")
    with unset_fake_temporarily():
        partition = Partition(module, {placeholders[position]: tensor for position, tensor in weights.items()})
        if not options.fallback and (left := partition.left_to_pytorch()):
            raise Error(f"these operators would be left to PyTorch:{list_operators(left)}", "compile_error")
        functions = _compile_parts(partition, placeholders, options)
    if partition.is_whole():
        return next(iter(functions.values()))
    forward = partition.assemble(functions).forward
    if left := partition.left_to_pytorch():
        warnings.warn(f"ATLAS leaves these operators to PyTorch:{list_operators(left)}", ModelWarning, stacklevel=1)
    return lambda arguments: forward(*arguments)


def _compile_frozen(module: GraphModule, options: Options, positions: Sequence[int]) -> Function:
    """Dynamo gives one graph all the modules of a class, so each set of weights is compiled when it is first met."""
    packed = array.array("I", positions).tobytes()
    functions: dict[bytes, Function] = {}

    def run(arguments: Sequence[Any]) -> Any:
        key = _native.identities(arguments, packed)
        if key not in functions:
            weights = {position: arguments[position] for position in positions}
            functions[key] = compile_graph(GraphModule(module, copy.deepcopy(module.graph)), options, weights)
            for weight in weights.values():
                weakref.finalize(weight, functions.pop, key, None)
        return functions[key](arguments)

    return run


def _guard_integers(graph: Graph) -> None:
    """An integer argument becomes a dimension. Dynamo is made to trace again for each value that none can have."""
    for value in map(example, graph.find_nodes(op="placeholder")):
        if isinstance(value, torch.SymInt) and value.node.hint is not None and not statically_known_true(value >= 0):
            if 0 <= value.node.hint <= OPEN_BOUND:
                bool(value >= 0), bool(value <= OPEN_BOUND)
            else:
                int(value)


def _may_need_gradients(module: GraphModule) -> bool:
    nodes = [node for part in module.modules() if isinstance(part, GraphModule) for node in part.graph.nodes]
    if any(getattr(node.target, "__name__", "") == "_enter_dual_level" for node in nodes):
        return True
    values = [node.meta.get("example_value") for node in nodes if node.op != "placeholder"]
    return any(getattr(value, "grad_fn", None) is not None for value in torch.utils._pytree.tree_leaves(values))


def _weight_positions(module: GraphModule) -> list[int]:
    """Of the parameters and the buffers among its inputs. A tensor that is a plain attribute is neither."""
    sources = [getattr(node, "_dynamo_source", None) for node in module.graph.find_nodes(op="placeholder")]
    return [i for i, source in enumerate(sources) if source and re.search(r"\b_(parameters|buffers)\b", source.name)]


def _boxed(function: Function) -> Callable[[list[Any]], Any]:
    """AOTAutograd's calling convention, in which the callee empties the list."""

    def run(arguments: list[Any]) -> Any:
        results = function(arguments)
        arguments.clear()
        return results

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


class _Compilation:
    """The compilers that AOTAutograd calls, for one of Dynamo's graphs."""

    def __init__(self, module: GraphModule, inputs: Sequence[Any], options: Options) -> None:
        self._inputs, self._options, self._weights = inputs, options, _weight_positions(module)
        self.direct: Function | None = None
        """The graph's function, if AOTAutograd's wrapper would have nothing to do."""

    def compile_for_training(self, module: GraphModule, _: Sequence[Any]) -> Callable[[list[Any]], Any]:
        return _boxed(compile_graph(module, self._options, {}))

    def compile_forward(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[[list[Any]], Any]:
        _guard_integers(module.graph)
        return self.compile_for_training(module, inputs)

    def compile_for_inference(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[[list[Any]], Any]:
        _guard_integers(module.graph)
        facts = TracingContext.get().fw_metadata
        is_plain = len(inputs) == len(self._inputs) and not facts.tokens and all(map(_is_plain, self._inputs))
        written = {i for i, info in enumerate(facts.input_info) if info.mutates_data or info.mutates_metadata}
        weights = (
            [i for i in self._weights if i not in written and isinstance(inputs[i], torch.Tensor)] if is_plain else []
        )
        if self._options.freeze and weights:
            function = _compile_frozen(module, self._options, weights)
        else:
            function = compile_graph(module, self._options, dict.fromkeys(weights))

        # The wrapper also turns off gradients and autocast, for the operators that PyTorch runs.
        is_isolated = _only_calls_atlas(function) or not (
            torch.is_grad_enabled() or torch._C._is_any_autocast_enabled()
        )
        are_fresh = all(info.output_type in _FRESH for info in facts.output_info) and not facts.num_intermediate_bases
        if is_plain and is_isolated and are_fresh and not written and facts.grad_enabled_mutation is None:
            self.direct = function
        return _boxed(function)


_FRESH = (OutputType.non_alias, OutputType.unsafe_view_alias)


def _only_calls_atlas(function: Function) -> bool:
    return function.__name__ == "run_in_atlas"


def _is_plain(value: Any) -> bool:
    return not torch.utils._python_dispatch.is_traceable_wrapper_subclass(value)


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs. `torch.compile(..., backend="atlas")` finds this through its entry point."""
    if mode not in (None, "default", "reduce-overhead"):
        raise Error(f"ATLAS has no mode '{mode}'; to measure its kernels' schedules, pass options={{'tune': True}}")
    compilation = _Compilation(module, inputs, Options.parse(options or {}))
    trace = aot_autograd(
        inference_compiler=compilation.compile_for_inference,
        fw_compiler=compilation.compile_forward,
        bw_compiler=compilation.compile_for_training,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
    )
    with contextlib.nullcontext() if _may_need_gradients(module) else keeping_composites():
        wrapped: Callable[..., Any] = trace(module, inputs)
    if (direct := compilation.direct) is None:
        return wrapped
    return lambda *arguments: direct(arguments)
