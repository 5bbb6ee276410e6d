"""What a model takes and gives, by name."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import NoReturn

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
    container: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    """What the tensors are in, from the outside: "optional", "seq" or both. Such a value has no shape."""

    @property
    def type(self) -> str:
        """As ONNX Runtime spells it: "tensor(float)", "seq(tensor(int64))"."""
        return spell_type(_ONNX_SPELLINGS.get(self.dtype, self.dtype), self.container)


def spell_type(element: str, container: tuple[str, ...]) -> str:
    return "(".join((*container, "tensor", element)) + ")" * (len(container) + 1)


class Signature:
    """The inputs, the outputs or the state of a model."""

    def __init__(self, ports: Iterable[Port | TensorInfo], role: str) -> None:
        self._role = role
        self.tensors = [TensorInfo(port.name, port.shape, port.dtype) for port in ports]
        self.positions = {tensor.name: position for position, tensor in enumerate(self.tensors)}

    def position(self, name: str) -> int:
        if not isinstance(name, str) or name not in self.positions:
            raise _unknown(self._role, name, self.positions)
        return self.positions[name]


def _unknown(role: str, name: object, known: Iterable[str]) -> Error:
    return Error(f"the model has no {role} {name!r}; it has: {', '.join(known) or 'none'}")


def refuse_names(
    feed: object, inputs: Collection[str], states: Iterable[str], optional: Collection[str] = ()
) -> NoReturn:
    """For a feed that does not name the model's inputs."""
    if not isinstance(feed, Mapping):
        raise Error(f"the inputs must be a dict by name, not a {type(feed).__name__}")
    if kept := feed.keys() & states:
        raise Error(f"{min(kept)!r} is state, which the session supplies itself")
    for name in feed:
        if name not in inputs and name not in optional:
            raise _unknown("input", name, inputs)
    raise Error(f"these inputs are missing: {', '.join(repr(name) for name in inputs if name not in feed)}")
