"""What an artifact may assume of a feed, beyond what the model and the user's options say.

    x: [batch, 4]    z: [batch, 4]    axes: [1]         the model
    x: [0, 4]        z: [3, 4]        axes = [1]        a feed
    --dim=x_0=0      --dim=z_0=1:     --bind=axes=...   the least that an artifact for it must assume

Nothing here compiles; see _specializer.py.
"""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from atlas import _arrays
from atlas._compiler import Job, Needs
from atlas._containers import declare_ports
from atlas._declaration import Declaration, OpenAxis, Value
from atlas._errors import Error
from atlas._program import Feed
from atlas._signature import TensorInfo, refuse_names

Shapes = Mapping[str, tuple[int, ...]]


class _Constant(NamedTuple):
    input: str
    dtype: str
    shape: tuple[int, ...]
    elements: bytes

    @staticmethod
    def of(name: str, dtype: str, feed: Feed) -> "_Constant":
        array = _arrays.to_numpy(feed[name], name, dtype)
        return _Constant(name, dtype, array.shape, array.tobytes())


class Specialization(NamedTuple):
    """With nothing in it, it is the general artifact's."""

    ranks: frozenset[tuple[str, int]] = frozenset()
    """Of the inputs that have none in the model or are scalars there, and of those that override an initializer."""
    separate: frozenset[str] = frozenset()
    """Axes that are each a dimension of their own, though they share a name in the model."""
    fixed: frozenset[tuple[str, int]] = frozenset()
    """Dimensions, and their values."""
    constants: frozenset[_Constant] = frozenset()

    @property
    def frozen(self) -> set[str]:
        return {constant.input for constant in self.constants}

    def has_constants_of(self, feed: Feed) -> bool:
        return all(constant == _Constant.of(constant.input, constant.dtype, feed) for constant in self.constants)

    def fixing(self, dimensions: Iterable[tuple[str, int]]) -> "Specialization":
        return self._replace(fixed=self.fixed.union(dimensions))

    def describe(self) -> str:
        """As flags of atlas-compile."""
        return " ".join([*self._flags(), *(f"--bind={constant.input}=FILE" for constant in sorted(self.constants))])

    def _flags(self) -> list[str]:
        return [
            *(f"--shape={name}={'x'.join('?' * rank)}" for name, rank in sorted(self.ranks)),
            *(f"--dim={name}=1:" for name in sorted(self.separate.difference(dict(self.fixed)))),
            *(f"--dim={name}={value}" for name, value in sorted(self.fixed)),
        ]

    def applied_to(self, job: Job) -> Job:
        arrays = {
            f"--bind={name}": np.frombuffer(elements, _arrays.numpy_dtype(dtype)).reshape(shape)
            for name, dtype, shape, elements in sorted(self.constants)
        }
        # The user's size classes may name a dimension that is now fixed.
        flags = job.flags if set(job.values_of("--size-class")) <= {"none"} else job.flags_without("--size-class")
        return dataclasses.replace(job, flags=(*flags, *self._flags()), arrays={**job.arrays, **arrays})


def _matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name, re.DOTALL) for pattern in patterns)


class Interface:
    """What the model and the user's options ask of every feed. It is all that ONNX Runtime checks, and the bounds."""

    def __init__(self, declaration: Declaration, job: Job) -> None:
        """The compiler has accepted the job's flags."""
        ties = [value.split("=", 1) for value in job.values_of("--state")]
        frozen = {value.split("=", 1)[0] for value in job.values_of("--bind")}
        shapes = dict(value.rsplit("=", 1) for value in job.values_of("--shape"))
        dims = dict(value.rsplit("=", 1) for value in job.values_of("--dim"))

        self._shaped = shapes.keys()
        self._named = {*dims, *(word.strip() for text in dims.values() for word in re.split("[+*]", text))}
        """The dimensions that the user has spoken of, whose axes therefore stay equal."""
        self._bounds: dict[str, tuple[int, int | None]] = {}
        for name, text in dims.items():
            if parts := re.fullmatch(r"(\d+)(:(\d*))?(@\d+)?", text):
                highest = parts[3] if parts[2] else parts[1]
                self._bounds[name] = int(parts[1]), int(highest) if highest else None

        fed = [*declare_ports(declaration.inputs), *(v for v in declaration.overridable if v.name in shapes)]
        fed = [self._with_shape(value, shapes[value.name]) if value.name in shapes else value for value in fed]
        self.states = [value.name for value in fed if _matches_any(value.name, (tie[0] for tie in ties))]
        unfed = frozen.union(self.states)
        self._named.update(self._dimension(axis) for value in fed if value.name in unfed for axis in value.open_axes)
        self._inputs = {value.name: value for value in fed if value.name not in unfed}
        self.overridable = {
            value.name: value for value in declaration.overridable if value.name not in frozen.union(shapes)
        }
        outputs = declare_ports(declaration.outputs)
        self._outputs = [value for value in outputs if not _matches_any(value.name, (tie[1] for tie in ties))]

    def _with_shape(self, value: Value, text: str) -> Value:
        """Notes what `--shape` says of the input's dimensions, and gives it that rank."""
        extents = text.split("x") if text else []
        if not value.shape:
            value = dataclasses.replace(value, shape=tuple(OpenAxis(value.name, i) for i in range(len(extents))))
        for axis, extent in zip(value.shape or (), extents):
            if isinstance(axis, OpenAxis) and extent != "?":
                self._named.add(name := self._dimension(axis))
                self._bounds[name] = int(extent), int(extent)
        return value

    def _dimension(self, axis: OpenAxis) -> str:
        """What the general artifact calls it."""
        if axis.own_dimension in self._named or (axis.has_placeholder and axis.name not in self._named):
            return axis.own_dimension
        return axis.dimension

    def _describe(self, value: Value) -> TensorInfo:
        def extent(axis: int | OpenAxis) -> int | str:
            if isinstance(axis, int):
                return axis
            least, most = self._bounds.get(name := self._dimension(axis), (0, None))
            return least if least == most else name

        return TensorInfo(value.name, list(map(extent, value.shape or ())), value.dtype)

    def get_inputs(self) -> list[TensorInfo]:
        return list(map(self._describe, self._inputs.values()))

    def get_outputs(self) -> list[TensorInfo]:
        return list(map(self._describe, self._outputs))

    def dims(self) -> dict[str, tuple[int, int | None]]:
        extents = (extent for tensor in self.get_inputs() for extent in tensor.shape)
        return {name: self._bounds.get(name, (1, None)) for name in extents if isinstance(name, str)}

    @property
    def takes_other_feeds(self) -> bool:
        """Whether a feed that is valid could be refused by an artifact that was compiled with the options alone."""
        return bool(self.overridable or self.dims()) or any(not value.shape for value in self._inputs.values())

    def is_overridden_by(self, feed: Feed) -> bool:
        return isinstance(feed, Mapping) and not self.overridable.keys().isdisjoint(feed)

    def _value(self, name: str) -> Value:
        return self._inputs.get(name) or self.overridable[name]

    def check(self, feed: Feed) -> Shapes:
        """The shape of each input. Raises for a feed that no artifact may take."""
        if not isinstance(feed, Mapping) or feed.keys() - self.overridable.keys() != self._inputs.keys():
            refuse_names(feed, self._inputs, self.states, self.overridable)
        shapes = {name: _arrays.shape_of(feed[name], name) for name in feed}
        seen: dict[str, int] = {}
        for name, shape in shapes.items():
            # Old exporters wrote a scalar's shape for one that they didn't know, so ONNX Runtime checks neither.
            if not (declared := self._value(name).shape) and name not in self._shaped:
                continue
            declared = declared or ()
            if len(declared) != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(declared, shape)):
                takes = ", ".join(map(str, self._describe(self._value(name)).shape))
                raise Error(f"input '{name}' has the shape {list(shape)}, but the model takes [{takes}]")
            for axis in self._value(name).open_axes:
                if (dimension := self._dimension(axis)) in self._named:
                    self._check_extent(name, dimension, shape[axis.position], seen)
        return shapes

    def _check_extent(self, name: str, dimension: str, extent: int, seen: dict[str, int]) -> None:
        least, most = self._bounds.get(dimension, (0, None))
        if extent < least or (most is not None and extent > most):
            allowed = f"{least} or more" if most is None else f"{least} to {most}"
            reason = f"the model was compiled for {allowed}"
        elif seen.setdefault(dimension, extent) != extent:
            reason = f"it is already {seen[dimension]}"
        else:
            return
        raise Error(f"input '{name}': dimension '{dimension}' is {extent}, but {reason}")

    def _open_axes(self, shapes: Shapes) -> Iterable[tuple[OpenAxis, int]]:
        for name, shape in shapes.items():
            value = self._value(name)
            axes = value.open_axes if value.shape else [OpenAxis(name, i) for i in range(len(shape))]
            yield from ((axis, shape[axis.position]) for axis in axes)

    def extents(self, shapes: Shapes, assumed: Specialization) -> dict[str, int]:
        """The value of each dimension that is still open."""
        known = {name for name, _ in assumed.fixed}
        frozen = assumed.frozen
        extents = {}
        for axis, extent in self._open_axes(shapes):
            name = axis.own_dimension if axis.own_dimension in assumed.separate else self._dimension(axis)
            extents[name] = extent
            if axis.value in frozen:
                known.add(name)
        return {name: extent for name, extent in extents.items() if name not in known}

    def least_for(self, shapes: Shapes) -> Specialization:
        """What the feed's shapes alone call for."""
        ranks = {
            (name, len(shape))
            for name, shape in shapes.items()
            if name in self.overridable or (declared := self._inputs[name].shape) is None or len(declared) != len(shape)
        }
        axes = list(self._open_axes(shapes))
        extents = {self._dimension(axis): extent for axis, extent in axes}
        differing = {name for axis, extent in axes if extents[name := self._dimension(axis)] != extent}
        separate = {axis.own_dimension for axis, _ in axes if self._dimension(axis) in differing}
        least = Specialization(frozenset(ranks), frozenset(separate))
        return least.fixing(item for item in self.extents(shapes, least).items() if item[1] == 0)

    def meeting(self, needs: Needs, assumed: Specialization, feed: Feed, shapes: Shapes) -> Specialization:
        """`assumed`, and what the compiler has asked for, so far as the feed has it."""
        fixed = [(dimension, shapes[name][axis]) for dimension, name, axis in needs.dimensions if name in shapes]
        constants = [_Constant.of(name, self._value(name).dtype, feed) for name in needs.values if name in shapes]
        return assumed.fixing(fixed)._replace(constants=assumed.constants.union(constants))
