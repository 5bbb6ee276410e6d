"""Running a model on overlapping tiles of an image."""

import dataclasses
import operator
from typing import Literal

from atlas import _native
from atlas._errors import Error

_WINDOWS = ("hann", "linear", "none")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tiling:
    """For `Session.run`. Only a pointwise model gives the untiled result."""

    __module__ = "atlas"

    tile_size: int | None = None
    """By default the size that the model was compiled for, or else 512."""
    overlap: float = 0.125
    """The share of a tile that its neighbour covers."""
    window: Literal["hann", "linear", "none"] = "hann"
    channels_last: bool = False
    only_if_needed: bool = False
    """Tile only if the device runs out of memory."""

    def __post_init__(self) -> None:
        if self.window not in _WINDOWS:
            raise Error(f"unknown window {self.window!r}; use {', '.join(_WINDOWS)}")
        if self.tile_size is not None and not 0 < operator.index(self.tile_size) < 2**31:
            raise Error(f"tile_size must be a positive number of pixels, not {self.tile_size}")

    def _describe(self) -> _native.Tiling:
        window, channels_last = _WINDOWS.index(self.window), bool(self.channels_last)
        return _native.Tiling(self.tile_size or 0, self.overlap, window, channels_last, bool(self.only_if_needed))
