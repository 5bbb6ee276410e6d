"""Plausible inputs for a model, the same in every run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from PIL import Image, ImageDraw

Array = np.ndarray[Any, Any]
Feed = dict[str, Array]


@dataclass(frozen=True)
class Hint:
    """What a model's file does not say about its inputs."""

    sizes: Sequence[tuple[int, int]] = ((2, 64), (33, 520))
    """A batch and a length for each feed. The batch is any dimension that stands first; the length is all others."""
    shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    """Shapes in place of the declared ones, in numbers, "batch" and "length"."""
    values: Mapping[str, float | Sequence[float] | str] = field(default_factory=dict)
    """A number, a list, a range to draw from, "length" or "print". Other floats are normal, and integers 0 or 1."""


def _page(height: int, width: int) -> Array:
    """Dark print on a light ground, from -1 to 1. In noise, a text detector finds nothing to compare."""
    image = Image.new("L", (width, height), 240)
    lines = ["Pack my box with five dozen liquor jugs"] * (height // 48)
    ImageDraw.Draw(image).text((4, 8), "\n".join(lines), fill=20, font_size=24, spacing=24)
    return np.asarray(image) / 127.5 - 1


def _draw(random: np.random.Generator, shape: list[int], dtype: np.dtype[Any], value: object) -> Array:
    if value == "print":
        return np.asarray(_page(*shape[-2:]) + random.normal(0, 0.05, shape), dtype)
    if value is None and dtype.kind == "f":
        return np.asarray(random.standard_normal(shape), dtype)
    if value is None and dtype.kind == "O":
        return np.asarray(random.choice(["monday", "Tuesday", "wednesday"], shape), object)
    value = range(2) if value is None else value
    if isinstance(value, range):
        return np.asarray(random.integers(value.start, value.stop, shape), dtype)
    return np.full(shape, value, dtype)


def make_feeds(graph: onnx.GraphProto, hint: Hint) -> list[Feed]:
    """A feed for each of the hint's sizes that gives other shapes."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value.type.tensor_type for value in graph.input if value.name not in weights}
    batches = {kind.shape.dim[0].dim_param for kind in inputs.values() if kind.shape.dim} - {"", "?"}

    def pattern(name: str) -> Sequence[int | str]:
        return hint.shapes.get(name) or [
            dim.dim_value if dim.dim_value > 0 else "batch" if axis == 0 or dim.dim_param in batches else "length"
            for axis, dim in enumerate(inputs[name].shape.dim)
        ]

    feeds = {}
    for batch, length in hint.sizes:
        random, sizes, feed = np.random.default_rng(0), {"batch": batch, "length": length}, {}
        for name, kind in inputs.items():
            shape = [sizes[extent] if isinstance(extent, str) else extent for extent in pattern(name)]
            value = hint.values.get(name)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            feed[name] = _draw(random, shape, dtype, length if value == "length" else value)
        feeds[tuple(array.shape for array in feed.values())] = feed
    return list(feeds.values())
