"""Decodes a picture a layer at a time, and each layer a tile at a time, with the activations on the host.

A tile is some whole rows. A layer ends before the next GroupNorm, and gives the mean and the variance of each of its
rows, so that the next layer normalises by those of the whole image. Attention reads the whole image's keys and values.
So the result is the untiled one, but for rounding, and nothing is blended.
"""

from collections.abc import Callable

import numpy as np

from atlas._arrays import numpy_dtype
from atlas.sampling import _stages
from atlas.sampling._device import Device
from atlas.sampling._pipeline import Array, Description, Size, Spec


def _with_border(spec: Spec) -> Array:
    """With a row of zeros above and below."""
    return np.zeros((spec.shape[0] + 2, *spec.shape[1:]), numpy_dtype(spec.dtype))


def _combine(row_moments: Array) -> Array:
    """Each group's mean and variance, from those of its rows."""
    means, variances = row_moments.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.stack([means.mean(0), variances.mean(0) + means.var(0)])


def decode(
    model: Description,
    device: Device,
    latents: Array,
    tile_rows: Callable[[int], int],
    enter: Callable[[_stages.Stage], None],
) -> tuple[Array, bool]:
    """The picture, and whether it was finite. `tile_rows` gives the height of a layer's tiles."""
    size: Size = latents.shape[1], latents.shape[2]
    specs = _stages.layer_results(model, size)
    results, moments = {0: _with_border(specs[0])}, {0: np.zeros((2, 1))}
    results[0][1:-1] = latents.transpose(1, 2, 0)
    for position, layer in enumerate(model.layers):
        source, result = results[layer.source], _with_border(specs[position + 1])
        height, step, row_moments = len(source) - 2, tile_rows(position), []
        inside = np.pad(np.ones(height, np.uint8), 1)
        for top in range(0, height, step):
            rows = min(step, height - top)
            if top == 0 or rows != step:
                enter(_stages.tile_decoding(model, size, position, rows))
                device.write("moments", moments[layer.source])
                if layer.attends:
                    device.write("whole", source[1:-1])
            device.write("tile", source[top : top + rows + 2])
            device.write("inside", inside[top : top + rows + 2])
            if layer.residual is not None:
                device.write("residual", results[layer.residual][1 + top : 1 + top + rows])
            device.start("run")
            device.read("result", result[1 + top * layer.upscale : 1 + (top + rows) * layer.upscale])
            row_moments.append(device.read("row_moments"))
        moments[position + 1] = _combine(np.concatenate(row_moments, axis=1))
        still_read = {read for later in model.layers[position + 1 :] for read in (later.source, later.residual)}
        results = {number: kept for number, kept in results.items() if number in still_read} | {position + 1: result}
    return result[1:-1], bool(np.isfinite(moments[len(model.layers)]).all())
