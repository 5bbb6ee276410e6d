"""The program that follows the network in each step: guidance, the scheduler's update, and the next input.

Every scheduler here is linear in what it sees, but for one clamp. So a step is a row of coefficients over these terms:

    0            the sample
    1 to 6       what the scheduler remembers of earlier steps
    PREDICTION   the network's result, after guidance
    NOISE        a fresh draw
    CLAMPED      another sum of those terms, clamped

The first row makes the first sample out of noise. The table and the row's number stay on the device, so every step is
the same run.
"""

import functools
import operator

from atlas import _sizes, ops
from atlas._graph import GraphBuilder
from atlas._tensor import Tensor
from atlas.sampling import _noise

STATES = 7
PREDICTION, NOISE, CLAMPED = range(STATES, STATES + 3)
TERMS = CLAMPED + 1

# The places in a row, which are part of a saved sampler's format.
NEXT_STATES = slice(0, STATES * TERMS)
CLAMP_OPERAND = slice(NEXT_STATES.stop, NEXT_STATES.stop + CLAMPED)
CLAMP_LOW, CLAMP_HIGH, INPUT_SCALE, TIMESTEP = range(CLAMP_OPERAND.stop, CLAMP_OPERAND.stop + 4)
ROW_LENGTH = TIMESTEP + 1
MAX_ROWS = 2048
MAX_SIDE = 1 << 14


class _Builder(GraphBuilder):
    """Its ops are not named after the line that made the sampler, which would be part of the cache's key."""

    def _site(self) -> str:
        return "update"


def _weighted_sum(coefficients: list[Tensor], terms: list[Tensor]) -> Tensor:
    """A term that is not used may be memory that nothing has written."""
    products = (ops.where(coefficient == 0, 0.0, coefficient * term) for coefficient, term in zip(coefficients, terms))
    return functools.reduce(operator.add, products)


def _deviation(x: Tensor) -> Tensor:
    centred = x - x.mean(-1, True)
    return ops.sqrt((centred * centred).mean(-1, True))


def build(channels: int, max_batch: int, hint: tuple[int, int, int], is_guided: bool) -> GraphBuilder:
    """`hint` has the usual count of pictures, and their height and width.

    The predictions have a row for each picture; with guidance, those for the negative prompts come before them.
    """
    g = _Builder()
    bounds = {"pictures": max_batch, "height": MAX_SIDE, "width": MAX_SIDE, "rows": 2 * max_batch}
    count, height, width, rows = (
        _sizes.parse(f"{name}[1:{most}@{usual}]") for (name, most), usual in zip(bounds.items(), (*hint, hint[0]))
    )
    picture, elements = (channels, height, width), channels * height * width
    states = g.input("states", (STATES, count, *picture)).reshape(STATES, count, elements)
    position = g.input("position", (1,), "int64")
    predictions = g.input("predictions", (rows, *picture)).reshape(rows, elements)
    table = g.input("table", (MAX_ROWS, ROW_LENGTH))
    seed, first_index = g.input("origin", (2,), "uint64")
    scale, rescale = g.input("guidance", (2,))

    def take(x: Tensor, indices: Tensor) -> Tensor:
        """With no check of the indices, for whose outcome the host would wait."""
        return x.op("take_clamped", indices, axis=0)

    pictures = g.arange(count)
    prediction = take(predictions, pictures)
    if is_guided:
        positive = take(predictions, pictures + rows - count)
        guided = prediction + scale * (positive - prediction)
        rescaled = rescale * guided * (_deviation(positive) / _deviation(guided)) + (1 - rescale) * guided
        prediction = ops.where(rescale == 0, guided, rescaled)
    indices = first_index + pictures.astype("uint64")[:, None]
    noise = _noise.normal(seed, indices, position.astype("uint64"), g.arange(elements).astype("uint64"))

    row = take(table, position)[0]
    terms = [*states, prediction, noise.op("materialize")]
    terms.append(ops.clip(_weighted_sum(list(row[CLAMP_OPERAND]), terms), row[CLAMP_LOW], row[CLAMP_HIGH]))
    next_states = _weighted_sum(list(row[NEXT_STATES].reshape(STATES, TERMS, 1, 1).transpose(1, 0, 2, 3)), terms)
    g.output("next_states", next_states.reshape(STATES, count, *picture))
    g.output("next_position", position + 1)
    g.output("samples", (next_states[0] * row[INPUT_SCALE]).reshape(count, *picture))
    g.output("timestep", row[TIMESTEP : TIMESTEP + 1])
    return g
