"""What a model takes and gives, by name."""

import dataclasses
from collections.abc import Iterable

from atlas._errors import Error
from atlas._native import Port

_ONNX_SPELLINGS = {"float32": "float", "float64": "double"}


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    """An input or an output. An extent is a number, or text such as "batch" or "past + 1"."""

    __module__ = "atlas"

    name: str
    shape: list[int | str]
    dtype: str
    """NumPy's name, such as "float32"."""

    @property
    def type(self) -> str:
        """As ONNX Runtime spells it: "tensor(float)"."""
        return f"tensor({_ONNX_SPELLINGS.get(self.dtype, self.dtype)})"


class Signature:
    """The inputs, the outputs or the state of a model."""

    def __init__(self, ports: Iterable[Port], role: str) -> None:
        self._role = role
        self.tensors = [TensorInfo(port.name, port.shape, port.dtype) for port in ports]
        self.positions = {tensor.name: position for position, tensor in enumerate(self.tensors)}

    def position(self, name: str) -> int:
        if not isinstance(name, str) or name not in self.positions:
            raise Error(f"the model has no {self._role} {name!r}; it has: {', '.join(self.positions) or 'none'}")
        return self.positions[name]
