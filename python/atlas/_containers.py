"""Sequences, optionals and outputs whose rank data decides, which an artifact holds as several tensors.

    s = [a: [2, 3], b: [1, 3]]    is    s = [a..., b...]    and    s#shapes = [[2, 3], [1, 3]]

lib/Import/Ports.h has all the forms.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from atlas import _arrays
from atlas._declaration import OpenAxis, Value
from atlas._errors import Error
from atlas._signature import TensorInfo

_SHAPES, _SHAPE, _PRESENT, _RANK = "#shapes", "#shape", "#present", "#rank"
_INT64, _BOOL = 7, 9  # of TensorProto.DataType


def _table_name(name: str, container: tuple[str, ...]) -> str:
    return name + (_SHAPES if "seq" in container else _SHAPE)


def declare_ports(values: Iterable[Value]) -> list[Value]:
    """The tensors that the compiler makes of a model's inputs, or of its outputs."""
    ports, companions = [], []
    for value in values:
        if not value.container:
            ports.append(value)
            continue
        name, table = value.name, _table_name(value.name, value.container)
        rank = len(value.shape or ()) or OpenAxis(table, 1, f"rank.{name}")
        ports.append(Value(name, value.element, (OpenAxis(name, 0, f"elements.{name}"),)))
        companions.append(Value(table, _INT64, (OpenAxis(table, 0, f"length.{name}"), rank)))
        if value.container == ("optional", "seq"):
            companions.append(Value(name + _PRESENT, _BOOL, ()))
    return ports + companions


class Containers:
    """The values that an artifact's inputs hold, or its outputs."""

    def __init__(self, ports: Sequence[TensorInfo]) -> None:
        self._ports = {port.name: port for port in ports}
        self._names = [port.name for port in ports]
        named = (name + suffix for name in self._ports for suffix in (_SHAPES, _SHAPE, _PRESENT, _RANK))
        self.companions = self._ports.keys() & named
        """The ports that are only parts of other values. Most models have none."""
        self.values = [self._describe(port) for port in ports if port.name not in self.companions]

    def _describe(self, port: TensorInfo) -> TensorInfo:
        if port.name + _SHAPES in self._ports:
            container = ("optional", "seq") if port.name + _PRESENT in self._ports else ("seq",)
            return dataclasses.replace(port, shape=[], container=container)
        if port.name + _SHAPE in self._ports:
            return dataclasses.replace(port, shape=[], container=("optional",))
        return port

    def is_plain(self, name: str) -> bool:
        return not any(name + suffix in self._ports for suffix in (_SHAPES, _SHAPE, _RANK))

    def pack(self, feed: Mapping[str, Any]) -> Mapping[str, Any]:
        """An optional may be None, or left out. What is wrong with the feed's names is left for the run to say."""
        if not isinstance(feed, Mapping):
            return feed
        ports = dict(feed)
        for value in self.values:
            if value.container[:1] == ("seq",) and value.name not in feed:
                raise Error(f"these inputs are missing: {value.name!r}")
            if value.container:
                ports |= self._pack(value, feed.get(value.name))
        return ports

    def _pack(self, value: TensorInfo, given: Any) -> dict[str, Any]:
        name, table = value.name, _table_name(value.name, value.container)
        if given is None and "optional" in value.container:
            members = []
        elif "seq" not in value.container:
            members = [given]
        elif isinstance(given, list | tuple):
            members = list(given)
        else:
            raise Error(f"input '{name}' is a {type(given).__name__}, but the model takes a list of arrays")
        arrays = [_arrays.to_numpy(member, name, value.dtype) for member in members]

        highest, width = max((array.ndim for array in arrays), default=0), self._ports[table].shape[1]
        if isinstance(width, str):
            width = highest
        elif highest > width:
            raise Error(f"input '{name}' has a tensor of rank {highest}, but the model takes the rank {width}")
        shapes = np.full((len(arrays), width), -1, np.int64)
        for row, array in zip(shapes, arrays):
            row[: array.ndim] = array.shape
        elements = np.concatenate([np.empty(0, _arrays.numpy_dtype(value.dtype)), *map(np.ravel, arrays)])
        ports = {name: elements, table: shapes}
        if name + _PRESENT in self._ports:
            ports[name + _PRESENT] = np.array(given is not None)
        return ports

    def unpack(self, arrays: Sequence[Any]) -> list[Any]:
        """The members of a sequence are views of one array."""
        ports = dict(zip(self._names, arrays))
        return [self._unpack(value, ports) for value in self.values]

    def _unpack(self, value: TensorInfo, ports: Mapping[str, Any]) -> Any:
        def read(name: str) -> Any:
            return np.asarray(_arrays.on_host(ports[name])).tolist()

        name, elements = value.name, ports[value.name]
        if name + _RANK in ports:
            return elements.reshape(tuple(elements.shape[len(elements.shape) - read(name + _RANK) :]))
        if not value.container:
            return elements
        if name + _PRESENT in ports and not read(name + _PRESENT):
            return None
        shapes = [tuple(n for n in row if n >= 0) for row in read(_table_name(name, value.container))]
        starts = itertools.accumulate(map(math.prod, shapes), initial=0)
        members = [elements[start : start + math.prod(shape)].reshape(shape) for start, shape in zip(starts, shapes)]
        return members if "seq" in value.container else next(iter(members), None)
