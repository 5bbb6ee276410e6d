"""Pictures for detectors to look at, as [3, height, width] from 0 to 1."""

import numpy as np

MEAN = [0.485, 0.456, 0.406]


def grey(height, width):
    """ImageNet's mean colour, which a detector takes away."""
    return np.float32(MEAN)[:, None, None] * np.ones((height, width), np.float32)


def picture(height, width):
    """Rectangles of many sizes, under some noise."""
    random, pixels = np.random.default_rng([height, width]), grey(height, width)
    for side in np.geomspace(0.6, 0.05, 40):
        top, left = random.integers([height, width])
        rows, columns = np.ceil(side * random.uniform(0.5, 1, 2) * [height, width]).astype(int)
        pixels[:, top : top + rows, left : left + columns] = random.random((3, 1, 1))
    return np.float32(0.9 * pixels + 0.1 * random.random(pixels.shape))
