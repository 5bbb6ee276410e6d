"""What the examples share: their command line, and just enough SVG for their pictures."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def parse_arguments(description: str | None, picture: str | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="auto", help="cpu, cuda or auto")
    if picture:
        parser.add_argument("--output", type=Path, default=Path(picture), help=f"default: {picture}")
    return parser.parse_args()


class Drawing:
    """Positions are in pixels, from the top left."""

    def __init__(self, width: int, height: int) -> None:
        self.parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
            f'font-size="13"><rect width="{width}" height="{height}" fill="white"/>'
        ]

    def text(self, x: float, y: float, words: str, anchor: str = "middle") -> None:
        self.parts.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>')

    def line(self, xs: Array | Sequence[float], ys: Array | Sequence[float], colour: str, width: int = 1) -> None:
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys))
        self.parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>')

    def dots(self, points: Array, colours: Sequence[str]) -> None:
        for (x, y), colour in zip(points, colours):
            self.parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="1.6" fill="{colour}"/>')

    def image(self, x: float, y: float, ink: Array, scale: int) -> None:
        """`ink` is from 0, for white, to 1."""
        for (row, column), level in np.ndenumerate(np.clip(ink, 0, 1)):
            if level > 0.02:
                place = f'x="{x + column * scale}" y="{y + row * scale}" width="{scale}" height="{scale}"'
                self.parts.append(f'<rect {place} opacity="{level:.2f}"/>')

    def save(self, path: Path) -> None:
        path.write_text("\n".join([*self.parts, "</svg>\n"]))
        print(f"wrote {path}")
