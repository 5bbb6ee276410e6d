"""Checks the arguments of a call, before anything runs."""

import dataclasses
import difflib
import functools
import math
import numbers
import operator
import reprlib
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from atlas import _arrays
from atlas._errors import Error
from atlas.sampling._pipeline import Array, Classes, Description, Size, Text

Tokens = tuple[tuple[int, ...], ...]
"""A prompt, by each tokenizer."""
Condition = Tokens | int | None
"""A prompt, a class, or None for an encoding that is all zeros."""


@dataclasses.dataclass(frozen=True)
class Request:
    count: int
    size: Size
    seed: int
    first_index: int
    schedule: Array
    positive: list[Condition]
    """For each picture. It is empty for an unconditional model."""
    negative: list[Condition]
    """It is empty without guidance."""
    guidance: tuple[float, float]
    """The scale, and the share of the rescaled prediction."""
    latents: Array | None


def integer(name: str, value: Any, least: int, most: int | None = None) -> int:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if is_integer and least <= (number := operator.index(value)) <= (number if most is None else most):
        return number
    bounds = f"of {least} or more" if most is None else f"from {least} to {most}"
    raise Error(f"{name} must be an integer {bounds}, not {reprlib.repr(value)}")


def real(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    if isinstance(value, numbers.Real) and math.isfinite(number := float(value)) and least <= number <= most:
        return number
    bounds = f"a number from {least:g} to {most:g}" if math.isfinite(most) else "a finite number"
    raise Error(f"{name} must be {bounds}, not {reprlib.repr(value)}")


def choose_seed(seed: Any) -> int:
    return secrets.randbits(64) if seed is None else integer("seed", seed, 0, 2**64 - 1)


def check_side(name: str, side: Any, multiple: int) -> int:
    if (pixels := integer(f"the {name}", side, 1)) % multiple:
        below = pixels // multiple * multiple
        nearest = f"{below} or {below + multiple}" if below else f"{multiple}"
        raise Error(f"the {name} is {pixels}, but the model needs a multiple of {multiple}\n  note: try {nearest}")
    return pixels


def choose_size(model: Description, height: Any, width: Any) -> Size:
    """Of the latents."""
    own = [side * model.scale for side in model.size]
    sides = {"height": own[0] if height is None else height, "width": own[1] if width is None else width}
    if model.max_side is None:
        if [integer(f"the {name}", side, 1) for name, side in sides.items()] != own:
            wanted = f"{sides['height']}x{sides['width']}"
            raise Error(f"the model makes only pictures of {own[0]}x{own[1]}, which it has positions for; not {wanted}")
        return model.size
    for name, side in sides.items():
        if check_side(name, side, model.side_multiple * model.scale) > (most := model.max_side * model.scale):
            raise Error(
                f"the {name} is {side}, but the sampler was compiled for at most {most}\n"
                f"  note: give create_sampler max_size={side}"
            )
    return int(sides["height"]) // model.scale, int(sides["width"]) // model.scale


def as_list(value: Any) -> list[Any] | None:
    """None for one value, which is for every picture."""
    if isinstance(value, str | bytes) or not (isinstance(value, Sequence) or np.ndim(value)):
        return None
    return list(value.tolist() if hasattr(value, "tolist") else value)


def for_each_picture(name: str, value: Any, count: int) -> list[Any]:
    if (values := as_list(value)) is None:
        return [value] * count
    if len(values) != count:
        raise Error(f"{name} has {len(values)} entries, for {count} pictures; give one for each, or one for all")
    return values


def check_latents(model: Description, latents: Any, count: int, size: Size) -> Array:
    try:
        array = np.array(_arrays.on_host(latents), np.float32)
    except (TypeError, ValueError) as error:
        raise Error(f"latents must be an array of numbers: {error}") from None
    if array.shape != (wanted := (count, model.channels, *size)):
        raise Error(f"latents has the shape {list(array.shape)}, but these pictures need {list(wanted)}")
    if not np.isfinite(array).all():
        raise Error("latents has values that are not finite")
    return array


def find_class(classes: Classes, label: Any) -> int:
    if not isinstance(label, str):
        return integer("a class label", label, 0, classes.count - 1)
    if label not in classes.names:
        nearest = difflib.get_close_matches(label, classes.names, n=1)
        hint = f"the nearest name is '{nearest[0]}'" if nearest else f"give a number from 0 to {classes.count - 1}"
        raise Error(f"the model has no class '{label}'; {hint}")
    return classes.names[label]


class Tokenizers:
    def __init__(self, text: Text, definitions: Sequence[str]) -> None:
        self._text, self._definitions = text, definitions

    @functools.cached_property
    def _tokenizers(self) -> list[Any]:
        from tokenizers import Tokenizer

        try:
            tokenizers = [Tokenizer.from_str(definition) for definition in self._definitions]
        except Exception as error:  # The library has no class of its own.
            raise Error(f"cannot read the tokenizer: {error}", "invalid_artifact") from None
        for tokenizer in tokenizers:
            tokenizer.no_truncation()
            tokenizer.no_padding()
        return tokenizers

    def encode(self, name: str, prompt: Any) -> Tokens:
        if not isinstance(prompt, str):
            raise Error(f"{name} must be a str, or a list of those; not {reprlib.repr(prompt)}")
        if any("\ud800" <= character <= "\udfff" for character in prompt):
            raise Error(f"{name} is not valid Unicode: {prompt!a}")
        length, encoded = self._text.length, []
        for tokenizer, padding in zip(self._tokenizers, self._text.padding):
            encoding = tokenizer.encode(prompt)
            if len(encoding.ids) > length:
                rest = prompt[encoding.offsets[length - 1][0] :]
                raise Error(
                    f"{name} has {len(encoding.ids)} tokens, but the text encoder takes at most {length}\n"
                    f"  note: this part does not fit: {reprlib.repr(rest)}"
                )
            encoded.append((*encoding.ids, *[padding] * (length - len(encoding.ids))))
        return tuple(encoded)
