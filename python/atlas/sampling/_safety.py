"""Prepares a picture for Stable Diffusion's safety checker, as CLIP's image processor does."""

import numpy as np

from atlas.sampling._pipeline import Array, Safety

# diffusers rounds a score to three decimals, and flags what is then above 0.
THRESHOLD = 0.0005


def prepare(picture: Array, settings: Safety) -> Array:
    from PIL import Image

    short = min(picture.shape[:2])
    height, width = (side * settings.short_side // short for side in picture.shape[:2])
    resized = np.asarray(Image.fromarray(picture).resize((width, height), settings.resample))
    top, left = (height - settings.crop[0]) // 2, (width - settings.crop[1]) // 2
    cropped = resized[top : top + settings.crop[0], left : left + settings.crop[1]]
    pixels: Array = (cropped * settings.rescale - settings.mean) / settings.deviation
    return pixels.transpose(2, 0, 1)
