"""Samples from a diffusion model, and writes the pictures as one PNG.

grid.py                                                  # CIFAR-10
grid.py MODEL --prompt "a lighthouse" --gpu-memory 4GB   # a name on the Hub, a diffusers folder or a saved sampler
"""

import argparse
import math
import sys

from PIL import Image

import atlas


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="google/ddpm-cifar10-32")
    parser.add_argument("--prompt")
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scheduler", default="ddim")
    parser.add_argument("--gpu-memory", default="auto")
    parser.add_argument("--output", default="grid.png")
    arguments = parser.parse_args()

    try:
        sampler = atlas.create_sampler(arguments.model, gpu_memory=arguments.gpu_memory, scheduler=arguments.scheduler)
        pictures = sampler.sample(arguments.count, prompt=arguments.prompt, steps=arguments.steps, seed=arguments.seed)
    except atlas.Error as error:
        sys.exit(f"grid.py: {error}")

    count, height, width, channels = pictures.shape
    columns = math.ceil(math.sqrt(count))
    grid = Image.new("RGB", (columns * width, math.ceil(count / columns) * height))
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        grid.paste(Image.fromarray(picture[..., 0] if channels == 1 else picture), (column * width, row * height))
    grid.save(arguments.output)
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    main()
