"""The inputs and outputs that an ONNX file declares, read with no need of the `onnx` package or of the compiler."""

import dataclasses
import mmap
from pathlib import Path

from atlas._protobuf import Message

# In the order of TensorProto.DataType.
ONNX_TYPE_NAMES = (
    *("undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16"),
    *("double", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz"),
    *("float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2"),
)
_NUMPY_SPELLINGS = {"float": "float32", "double": "float64"}
# Before this version of ONNX's IR, every initializer had to be listed as an input, and none could be overridden.
_IR_WITH_DEFAULTS = 4


# The numbers of onnx.proto's fields.
class ModelField:
    IR_VERSION, PRODUCER_NAME, DOMAIN, MODEL_VERSION, DOC_STRING, GRAPH, METADATA_PROPS = 1, 2, 4, 5, 6, 7, 14


class GraphField:
    NAME, INITIALIZER, DOC_STRING, INPUT, OUTPUT = 2, 5, 10, 11, 12


class _DimensionField:
    VALUE, PARAM, DENOTATION = 1, 2, 3


_INITIALIZER_NAME = 8
_VALUE_NAME, _VALUE_TYPE = 1, 2
_TYPE_TENSOR = 1
_TYPE_CONTAINERS = {"optional": 9, "seq": 4}
_CONTAINED_TYPE = 1
_TENSOR_ELEMENT, _TENSOR_SHAPE = 1, 2
_SHAPE_DIM = 1


@dataclasses.dataclass(frozen=True)
class OpenAxis:
    """An axis whose extent the model leaves open."""

    value: str
    position: int
    name: str = ""
    denotation: str = ""

    @property
    def own_dimension(self) -> str:
        """The name under which it is a dimension by itself, whatever other axes have its `name`."""
        return f"{self.value}_{self.position}"

    @property
    def dimension(self) -> str:
        """What `--dim` calls it."""
        if self.name in ("", "?") or self.name.isdecimal():
            return self.own_dimension
        return f"_{self.name}" if self.name.startswith("data.") else self.name

    @property
    def has_placeholder(self) -> bool:
        """Whether its name only says that the extent is open, unless `--dim` uses that name."""
        return self.name in ("None", "-1", "*")


@dataclasses.dataclass(frozen=True)
class Value:
    name: str
    element: int
    """Of TensorProto.DataType."""
    shape: tuple[int | OpenAxis, ...] | None
    """None if even the rank is unknown."""
    container: tuple[str, ...] = ()
    """As TensorInfo's. The element and the shape are then those of the tensors in it."""

    @property
    def dtype(self) -> str:
        """NumPy's name."""
        name = onnx_type_name(self.element)
        return _NUMPY_SPELLINGS.get(name, name)

    @property
    def open_axes(self) -> list[OpenAxis]:
        return [axis for axis in self.shape or () if isinstance(axis, OpenAxis)]


@dataclasses.dataclass(frozen=True)
class Declaration:
    inputs: list[Value]
    outputs: list[Value]
    overridable: list[Value]
    """Inputs that have an initializer for a default."""

    @property
    def open_axes(self) -> list[OpenAxis]:
        return [axis for value in self.inputs if not value.container for axis in value.open_axes]


def onnx_type_name(element: int) -> str:
    return ONNX_TYPE_NAMES[element if 0 <= element < len(ONNX_TYPE_NAMES) else 0]


def read_model(source: Path | bytes) -> Message:
    """Raises OSError or MalformedError."""
    return Message(memoryview(source if isinstance(source, bytes) else _map(source)))


def _map(path: Path) -> mmap.mmap | bytes:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""


def declare(model: Message) -> Declaration:
    graph = model.message(ModelField.GRAPH)
    weights = {tensor.text(_INITIALIZER_NAME) for tensor in graph.messages(GraphField.INITIALIZER)}
    inputs = list(map(_read_value, graph.messages(GraphField.INPUT)))
    has_defaults = model.integer(ModelField.IR_VERSION) >= _IR_WITH_DEFAULTS
    return Declaration(
        inputs=[value for value in inputs if value.name not in weights],
        outputs=list(map(_read_value, graph.messages(GraphField.OUTPUT))),
        overridable=[value for value in inputs if has_defaults and value.name in weights],
    )


def _read_value(value: Message) -> Value:
    name, kind, container = value.text(_VALUE_NAME), value.message(_VALUE_TYPE), []
    for word, field in _TYPE_CONTAINERS.items():
        if kind.has(field):
            kind = kind.message(field).message(_CONTAINED_TYPE)
            container.append(word)
    tensor = kind.message(_TYPE_TENSOR)
    shape: list[int | OpenAxis] = []
    for position, axis in enumerate(tensor.message(_TENSOR_SHAPE).messages(_SHAPE_DIM)):
        if (extent := axis.integer(_DimensionField.VALUE, -1)) >= 0:
            shape.append(extent)
        else:
            labels = axis.text(_DimensionField.PARAM), axis.text(_DimensionField.DENOTATION)
            shape.append(OpenAxis(name, position, *labels))
    extents = tuple(shape) if tensor.has(_TENSOR_SHAPE) else None
    return Value(name, tensor.integer(_TENSOR_ELEMENT), extents, tuple(container))
