"""Finds the objects in a photograph of any size, with DETR, and draws their boxes."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont, ImageOps

import atlas
from catalog import MODELS
from export import exported

# The model was trained on pictures whose sides are at most these.
SHORT_SIDE, LONG_SIDE = 800, 1333
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)


@dataclass
class Detection:
    label: int
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in the photograph's pixels."""


def detect(session: atlas.Session, photo: Image.Image, threshold: float) -> list[Detection]:
    """The best come first. The photograph keeps its proportions, and is neither cropped nor padded."""
    scale = min(SHORT_SIDE / min(photo.size), LONG_SIDE / max(photo.size))
    width, height = (max(round(side * scale), 1) for side in photo.size)
    pixels = (np.asarray(photo.resize((width, height)), np.float32) / np.float32(255) - MEAN) / DEVIATION
    feed = {"pixel_values": pixels.transpose(2, 0, 1)[None], "pixel_mask": np.ones((1, height, width), np.int64)}
    (logits,), (boxes,) = session.run(None, feed)

    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    scores = (odds / odds.sum(axis=1, keepdims=True))[:, :-1]  # The last class is "no object".
    centres, sizes = boxes[:, :2], boxes[:, 2:]
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1) * np.tile(photo.size, 2)
    found = (Detection(int(row.argmax()), float(row.max()), tuple(box)) for row, box in zip(scores, corners))
    return sorted((each for each in found if each.score >= threshold), key=lambda each: -each.score)


def draw(photo: Image.Image, found: Detection, caption: str) -> None:
    pen, thickness = ImageDraw.Draw(photo), max(max(photo.size) // 300, 1)
    font, colour = ImageFont.load_default(max(7 * thickness, 12)), f"hsv({found.label * 47 % 360},70%,100%)"
    corner = (found.box[0] + thickness, found.box[1])
    pen.rectangle(found.box, outline=colour, width=thickness)
    pen.rectangle((*found.box[:2], *pen.textbbox(corner, f"{caption} ", font)[2:]), fill=colour)
    pen.text(corner, caption, "black", font)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("output", type=Path, help="where to write the picture with its boxes")
    parser.add_argument("--threshold", type=float, default=0.9, help="the least score of an object, from 0 to 1")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    if arguments.output.suffix.lower() not in Image.registered_extensions():
        parser.error(f"{arguments.output} must end in a picture's extension, such as .jpg or .png")
    try:
        with Image.open(arguments.photo) as stored:
            photo = ImageOps.exif_transpose(stored).convert("RGB")
    except OSError as error:
        parser.error(str(error))

    labels = json.loads(Path(hf_hub_download(MODELS["detr"].repository, "config.json")).read_text())["id2label"]
    session = atlas.Session(exported("detr"), arguments.device)
    for found in detect(session, photo, arguments.threshold):
        label = labels[str(found.label)]
        print(f"{found.score:6.1%}  {label:16}", *(f"{edge:5.0f}" for edge in found.box))
        draw(photo, found, f"{label} {found.score:.0%}")
    photo.save(arguments.output)


if __name__ == "__main__":
    main()
