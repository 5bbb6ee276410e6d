"""Says what is in some pictures, with ResNet-50."""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps

import atlas
from catalog import MODELS
from export import exported

BATCH, SIDE, CROP = 16, 224, 0.875
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)


def read_picture(path: Path) -> NDArray[np.float32]:
    """The centre of the picture, as the model saw ImageNet's."""
    with Image.open(path) as stored:
        upright = ImageOps.exif_transpose(stored).convert("RGB")
    centre = ImageOps.fit(upright, (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=(1 - CROP) / 2)
    pixels: NDArray[np.float32] = (np.asarray(centre, np.float32) / np.float32(255) - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+", type=Path)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    labels = json.loads(Path(hf_hub_download(MODELS["resnet50"].repository, "config.json")).read_text())["id2label"]
    session = atlas.Session(
        exported("resnet50"),
        arguments.device,
        precision="auto",
        dims={"batch": (1, BATCH), "height": SIDE, "width": SIDE},
    )
    for start in range(0, len(arguments.pictures), BATCH):
        paths = arguments.pictures[start : start + BATCH]
        (logits,) = session.run(None, {"pixel_values": np.stack([read_picture(path) for path in paths])})
        for path, row in zip(paths, np.exp(logits - logits.max(axis=1, keepdims=True))):
            print(path)
            for best in np.argsort(-row)[:3]:
                print(f"  {row[best] / row.sum():6.1%}  {labels[str(best)]}")


if __name__ == "__main__":
    main()
