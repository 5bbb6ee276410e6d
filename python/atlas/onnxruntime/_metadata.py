"""What a model says of itself, as ONNX Runtime reports it.

The compiled model can't answer for this: it names every axis, and keeps neither the file's metadata nor the names of
its outputs' dimensions. So those come from the file.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from atlas._declaration import Declaration, GraphField, ModelField, OpenAxis, Value, declare, onnx_type_name, read_model
from atlas._protobuf import MalformedError, Message
from atlas._signature import TensorInfo, spell_type
from atlas.onnxruntime import _errors

Extent = int | str | None

_NO_VERSION = 2**63 - 1
_ENTRY_KEY, _ENTRY_VALUE = 1, 2


@dataclasses.dataclass(frozen=True, eq=False)
class NodeArg:
    """An input or an output. An extent is a number, a dimension's name, or None."""

    name: str
    type: str
    shape: list[Extent]
    is_ranked: bool = dataclasses.field(default=True, repr=False)
    """If not, `shape` is empty, as a scalar's is."""


@dataclasses.dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = _NO_VERSION
    custom_metadata_map: dict[str, str] = dataclasses.field(default_factory=dict)


def read_file(source: Path | bytes) -> tuple[ModelMetadata, Declaration]:
    label = "the model" if isinstance(source, bytes) else str(source)
    try:
        model = read_model(source)
        if not model.has(ModelField.GRAPH):
            raise _errors.InvalidArgument.saying(f"{label} has no graph")
        return _read_metadata(model), declare(model)
    except FileNotFoundError:
        raise _errors.NoSuchFile.saying(f"{label} doesn't exist", "io_error") from None
    except (MalformedError, IsADirectoryError):
        raise _errors.InvalidProtobuf.saying(f"{label} is not an ONNX file: protobuf parsing failed") from None
    except OSError as error:
        raise _errors.Fail.saying(f"cannot read {label}: {error.strerror}", "io_error") from None


def _read_metadata(model: Message) -> ModelMetadata:
    graph = model.message(ModelField.GRAPH)
    entries = model.messages(ModelField.METADATA_PROPS)
    return ModelMetadata(
        producer_name=model.text(ModelField.PRODUCER_NAME),
        graph_name=graph.text(GraphField.NAME),
        graph_description=graph.text(GraphField.DOC_STRING),
        domain=model.text(ModelField.DOMAIN),
        description=model.text(ModelField.DOC_STRING),
        version=model.integer(ModelField.MODEL_VERSION, _NO_VERSION),
        custom_metadata_map={entry.text(_ENTRY_KEY): entry.text(_ENTRY_VALUE) for entry in entries},
    )


def describe_declared(value: Value, fixed: Mapping[OpenAxis, int] | None = None) -> NodeArg:
    def extent(axis: int | OpenAxis) -> Extent:
        return axis if isinstance(axis, int) else (fixed or {}).get(axis, axis.name or None)

    # ONNX Runtime gives the shape of an optional tensor, but not that of a sequence's members.
    shape = [] if "seq" in value.container else list(map(extent, value.shape or ()))
    return NodeArg(
        value.name, spell_type(onnx_type_name(value.element), value.container), shape, value.shape is not None
    )


def describe_outputs(declaration: Declaration, compiled: Sequence[TensorInfo]) -> list[NodeArg]:
    """Merges the shapes that the file declares with those that the compiler found."""
    names = {axis.dimension: axis.name for axis in declaration.open_axes if axis.name}
    shapes = {output.name: describe_declared(output).shape for output in declaration.outputs}

    def merge(declared: Extent, found: int | str) -> Extent:
        if isinstance(found, int):
            return None if isinstance(declared, int) and declared != found else found
        return names.get(found) if declared is None else declared

    outputs = []
    for output in compiled:
        declared = shapes[output.name]
        if output.container:
            outputs.append(NodeArg(output.name, output.type, declared))
            continue
        if len(declared) != len(output.shape):
            declared = [None] * len(output.shape)
        outputs.append(NodeArg(output.name, output.type, list(map(merge, declared, output.shape))))
    return outputs


def describe_compiled(tensors: Sequence[TensorInfo]) -> list[NodeArg]:
    return [NodeArg(tensor.name, tensor.type, list(tensor.shape)) for tensor in tensors]
