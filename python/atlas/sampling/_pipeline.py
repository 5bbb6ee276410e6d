"""A compiled pipeline: what it takes, and the programs and the weights that it is made of."""

import abc
import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from atlas._arrays import numpy_dtype

Array = np.ndarray[Any, Any]
Size = tuple[int, int]
"""A height and a width."""


class Spec(NamedTuple):
    """A tensor's type and shape."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * numpy_dtype(self.dtype).itemsize

    def stacked(self, count: int) -> "Spec":
        return Spec(self.dtype, (count, *self.shape))


class Code(NamedTuple):
    artifact: bytes
    parameters: list[str]


class Program(NamedTuple):
    """Code with its weights, whose names are `prefix` and then its parameters'."""

    code: str
    prefix: str = ""


class ScheduleKey(NamedTuple):
    scheduler: Any
    """A name, or an object of diffusers."""
    steps: int
    eta: float


@dataclasses.dataclass(frozen=True)
class Text:
    length: int
    """Every prompt is padded to this many tokens."""
    padding: list[int]
    """The token that each tokenizer pads with."""
    zeros_for_no_negative: bool
    takes_size: bool
    """Whether the last condition is the picture's size and crop, as in SDXL."""


@dataclasses.dataclass(frozen=True)
class Classes:
    count: int
    """It is also the label that stands for no class."""
    names: dict[str, int]


@dataclasses.dataclass(frozen=True)
class Safety:
    """How a picture is prepared for the safety checker."""

    short_side: int
    crop: list[int]
    resample: int
    rescale: float
    mean: list[float]
    deviation: list[float]


@dataclasses.dataclass(frozen=True)
class Layer:
    """A part of the decoder that runs on tiles. Its inputs are results of earlier layers, by position.

    Position 0 is the latents, and i + 1 the result of layer i.
    """

    code: str
    prefix: str
    source: int
    residual: int | None
    attends: bool
    """Whether it also reads the whole of its source."""
    upscale: int
    channels: int
    dtype: str
    groups: int
    """Those of its result's statistics."""


@dataclasses.dataclass(frozen=True)
class Description:
    """Sizes are those of the latents, which in a pixel model are the picture's."""

    name: str
    precision: str
    channels: int
    picture_channels: int
    has_decoder: bool
    scale: int
    """A picture's side over the latents'."""
    size: Size
    side_multiple: int
    max_side: int | None
    """None if only `fixed_sizes` can be made."""
    fixed_sizes: list[Size]
    """Those that have programs of their own."""
    max_batch: int
    steps: int
    guidance_scale: float
    scheduler: str
    conditions: list[Spec]
    """What the network takes of a prompt or a class, for each row of its batch."""
    invariants: list[Spec]
    """What is computed of those once, for all steps."""
    text: Text | None
    classes: Classes | None
    safety: Safety | None
    layers: list[Layer]
    """Empty if the decoder cannot be tiled."""

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "Description":
        """The inverse of `dataclasses.asdict`."""
        parsed = dict(fields, size=tuple(fields["size"]), fixed_sizes=list(map(tuple, fields["fixed_sizes"])))
        for name in ("conditions", "invariants"):
            parsed[name] = [Spec(dtype, tuple(shape)) for dtype, shape in fields[name]]
        for name, kind in (("text", Text), ("classes", Classes), ("safety", Safety)):
            parsed[name] = fields[name] and kind(**fields[name])
        parsed["layers"] = [Layer(**layer) for layer in fields["layers"]]
        return Description(**parsed)

    def program_for(self, role: str, size: Size) -> Program:
        """The "network" or the "decoder" for a size. The batch has no say, so that it cannot change a picture."""
        return Program(sized_name(role, size) if size in self.fixed_sizes else role)


def sized_name(role: str, size: Size) -> str:
    return f"{role}_{size[0]}x{size[1]}"


class Pipeline(abc.ABC):
    description: Description
    weights: dict[str, Array]
    """As the programs take them."""
    tokenizers: list[str]
    """Each as the JSON of the library `tokenizers`."""

    @abc.abstractmethod
    def code(self, name: str) -> Code: ...

    @abc.abstractmethod
    def schedule(self, key: ScheduleKey) -> Array:
        """A table of `_update`'s rows."""

    @abc.abstractmethod
    def codes_to_save(self, target: str | None) -> tuple[dict[str, Code], str]:
        """All of its code, and the targets that it is for."""

    @abc.abstractmethod
    def schedules_to_save(
        self, schedulers: Collection[str] | None, steps: Collection[int] | None
    ) -> dict[ScheduleKey, Array]: ...
