"""Gaussian noise that is a function of the seed, the picture's index, the draw and the element alone."""

import math

from atlas import ops
from atlas._tensor import Tensor

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10


def _high(word: Tensor, shift: int = 32) -> Tensor:
    return word.op("BitShift", word.like(shift), direction="RIGHT")


def _low(word: Tensor) -> Tensor:
    return word & 0xFFFFFFFF


def philox(counter: list[Tensor], key: list[Tensor]) -> list[Tensor]:
    """Philox4x32-10. Each word has 32 bits, in a uint64."""
    for _ in range(_ROUNDS):
        first, second = counter[0] * _MULTIPLIERS[0], counter[2] * _MULTIPLIERS[1]
        counter = [_high(second) ^ counter[1] ^ key[0], _low(second), _high(first) ^ counter[3] ^ key[1], _low(first)]
        key = [_low(word + step) for word, step in zip(key, _KEY_STEPS)]
    return counter


def normal(seed: Tensor, picture: Tensor, draw: Tensor, element: Tensor) -> Tensor:
    """By the Box-Muller transform, in float32. The operands are uint64, and broadcast."""
    words = philox([element, draw, _low(picture), _high(picture)], [_low(seed), _high(seed)])
    length, angle = (_high(word, 8).astype("float32") * 2.0**-24 for word in words[:2])
    return ops.sqrt(ops.log(1 - length) * -2) * ops.cos(angle * (2 * math.pi))
