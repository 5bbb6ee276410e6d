"""What a model says of itself, as ONNX Runtime reports it.

The compiled model can't answer for this: it names every axis, and keeps neither the file's metadata nor the names of
its outputs' dimensions. So the file is read here, with no need of the `onnx` package.
"""

import dataclasses
import mmap
from collections.abc import Sequence
from pathlib import Path

from atlas._signature import TensorInfo
from atlas.onnxruntime import _errors
from atlas.onnxruntime._protobuf import MalformedError, Message
from atlas.onnxruntime._types import type_string

Extent = int | str | None

_NO_VERSION = 2**63 - 1
# Before this version of ONNX's IR, every initializer had to be listed as an input, and none could be overridden.
_IR_WITH_DEFAULTS = 4


# The numbers of onnx.proto's fields.
class _Model:
    IR_VERSION, PRODUCER_NAME, DOMAIN, MODEL_VERSION, DOC_STRING, GRAPH, METADATA_PROPS = 1, 2, 4, 5, 6, 7, 14


class _Graph:
    NAME, INITIALIZER, DOC_STRING, INPUT, OUTPUT = 2, 5, 10, 11, 12


class _Dimension:
    VALUE, PARAM, DENOTATION = 1, 2, 3


_ENTRY_KEY, _ENTRY_VALUE = 1, 2
_INITIALIZER_NAME = 8
_VALUE_NAME, _VALUE_TYPE = 1, 2
_TYPE_TENSOR = 1
_TENSOR_ELEMENT, _TENSOR_SHAPE = 1, 2
_SHAPE_DIM = 1


@dataclasses.dataclass(frozen=True, eq=False)
class NodeArg:
    """An input or an output. An extent is a number, a dimension's name, or None."""

    name: str
    type: str
    shape: list[Extent]


@dataclasses.dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = _NO_VERSION
    custom_metadata_map: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class OpenAxis:
    """An axis of an input whose extent the model leaves open."""

    input: str
    position: int
    name: str
    denotation: str

    @property
    def dimension(self) -> str:
        """What the compiler calls it."""
        if self.name in ("", "?"):
            return f"{self.input}_{self.position}"
        return f"_{self.name}" if self.name.startswith("data.") else self.name


@dataclasses.dataclass(frozen=True)
class Declaration:
    metadata: ModelMetadata
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    overridable: list[NodeArg]
    """Inputs that have an initializer for a default."""
    open_axes: list[OpenAxis]


def read_declaration(source: Path | bytes) -> Declaration:
    label = "the model" if isinstance(source, bytes) else str(source)
    try:
        model = Message(memoryview(source if isinstance(source, bytes) else _map(source)))
        if not model.has(_Model.GRAPH):
            raise _errors.InvalidArgument.saying(f"{label} has no graph")
        return _declare(model)
    except FileNotFoundError:
        raise _errors.NoSuchFile.saying(f"{label} doesn't exist", "io_error") from None
    except (MalformedError, IsADirectoryError):
        raise _errors.InvalidProtobuf.saying(f"{label} is not an ONNX file: protobuf parsing failed") from None
    except OSError as error:
        raise _errors.Fail.saying(f"cannot read {label}: {error.strerror}", "io_error") from None


def _map(path: Path) -> mmap.mmap | bytes:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""


def _declare(model: Message) -> Declaration:
    graph = model.message(_Model.GRAPH)
    entries = model.messages(_Model.METADATA_PROPS)
    metadata = ModelMetadata(
        producer_name=model.text(_Model.PRODUCER_NAME),
        graph_name=graph.text(_Graph.NAME),
        graph_description=graph.text(_Graph.DOC_STRING),
        domain=model.text(_Model.DOMAIN),
        description=model.text(_Model.DOC_STRING),
        version=model.integer(_Model.MODEL_VERSION, _NO_VERSION),
        custom_metadata_map={entry.text(_ENTRY_KEY): entry.text(_ENTRY_VALUE) for entry in entries},
    )
    weights = {tensor.text(_INITIALIZER_NAME) for tensor in graph.messages(_Graph.INITIALIZER)}
    inputs, overridable, open_axes = [], [], []
    for value in graph.messages(_Graph.INPUT):
        argument, axes = _read_value(value)
        if argument.name not in weights:
            inputs.append(argument)
            open_axes += axes
        elif model.integer(_Model.IR_VERSION) >= _IR_WITH_DEFAULTS:
            overridable.append(argument)
    outputs = [_read_value(value)[0] for value in graph.messages(_Graph.OUTPUT)]
    return Declaration(metadata, inputs, outputs, overridable, open_axes)


def _read_value(value: Message) -> tuple[NodeArg, list[OpenAxis]]:
    name, tensor = value.text(_VALUE_NAME), value.message(_VALUE_TYPE).message(_TYPE_TENSOR)
    shape: list[Extent] = []
    axes = []
    for position, axis in enumerate(tensor.message(_TENSOR_SHAPE).messages(_SHAPE_DIM)):
        if (extent := axis.integer(_Dimension.VALUE, -1)) >= 0:
            shape.append(extent)
        else:
            shape.append(axis.text(_Dimension.PARAM) or None)
            axes.append(OpenAxis(name, position, axis.text(_Dimension.PARAM), axis.text(_Dimension.DENOTATION)))
    return NodeArg(name, type_string(tensor.integer(_TENSOR_ELEMENT)), shape), axes


def fix_extents(inputs: Sequence[NodeArg], extents: dict[OpenAxis, int]) -> list[NodeArg]:
    fixed = {(axis.input, axis.position): extent for axis, extent in extents.items()}
    return [
        NodeArg(value.name, value.type, [fixed.get((value.name, i), extent) for i, extent in enumerate(value.shape)])
        for value in inputs
    ]


def describe_outputs(declaration: Declaration, compiled: Sequence[TensorInfo]) -> list[NodeArg]:
    """Merges the shapes that the file declares with those that the compiler found."""
    names = {axis.dimension: axis.name for axis in declaration.open_axes if axis.name}
    shapes = {output.name: output.shape for output in declaration.outputs}

    def merge(declared: Extent, found: int | str) -> Extent:
        if isinstance(found, int):
            return None if isinstance(declared, int) and declared != found else found
        return names.get(found) if declared is None else declared

    outputs = []
    for output in compiled:
        declared = shapes[output.name]
        if len(declared) != len(output.shape):
            declared = [None] * len(output.shape)
        outputs.append(NodeArg(output.name, output.type, list(map(merge, declared, output.shape))))
    return outputs


def describe_compiled(tensors: Sequence[TensorInfo]) -> list[NodeArg]:
    return [NodeArg(tensor.name, tensor.type, list(tensor.shape)) for tensor in tensors]
