"""A memory learns, as it reads a stream, which handwritten digit goes with each of 48 random keys.

Each run of the graph recalls all the digits, and then learns from the next few tokens. The weights, their momentum and
the window of recent tokens never leave the device.
"""

from pathlib import Path

import numpy as np

import atlas
from atlas import library
from drawing import Array, Drawing, parse_arguments

PAIRS, KEY_WIDTH, SIDE = 48, 64, 14
CHUNK, WINDOW, CHUNKS = 8, 64, 200
SHOWN_AFTER = (0, 10, 30, CHUNKS)


def build() -> atlas.GraphBuilder:
    graph = atlas.GraphBuilder()
    recalled, _ = library.memory_step(
        graph.input("queries", (1, PAIRS, KEY_WIDTH)),
        graph.input("keys", (1, CHUNK, KEY_WIDTH)),
        graph.input("values", (1, CHUNK, SIDE * SIDE)),
        graph.constant(np.full((1, CHUNK), 1 / WINDOW, np.float32)),
        hidden=128,
        window=WINDOW,
        momentum=0.5,
        rate=0.025,
        seed=0,
    )
    graph.output("recalled", recalled)
    return graph


def draw(errors: Array, rows: dict[str, Array]) -> Drawing:
    drawing, left, right, top, bottom = Drawing(900, 320), 50, 400, 40, 270
    drawing.text((left + right) / 2, 20, "Recall error, relative to the digits")
    for level in np.arange(0, errors.max(), 0.25):
        y = bottom - (bottom - top) * level / errors.max()
        drawing.line((left, right), (y, y), "#ddd")
        drawing.text(left - 6, y + 4, f"{level:g}", "end")
    for share in np.linspace(0, 1, 5):
        drawing.text(left + (right - left) * share, bottom + 18, f"{share * CHUNKS * CHUNK:.0f}")
    drawing.text((left + right) / 2, bottom + 38, "tokens read")
    drawing.line(np.linspace(left, right, len(errors)), bottom - (bottom - top) * errors / errors.max(), "#1f5fbf", 2)
    for row, (label, digits) in enumerate(rows.items()):
        drawing.text(540, top + 50 * row + 26, label, "end")
        for column, digit in enumerate(digits[:7]):
            drawing.image(552 + 48 * column, top + 50 * row, digit.reshape(SIDE, SIDE), 3)
    return drawing


def main() -> None:
    arguments = parse_arguments(__doc__, "test_time_memory.svg")
    random = np.random.default_rng(0)
    keys = random.normal(0, 0.3, (PAIRS, KEY_WIDTH)).astype(np.float32)
    pixels = np.load(Path(__file__).parent / "mnist" / "digits.npz")["pixels"][:PAIRS]
    digits = (pixels.reshape(PAIRS, SIDE, 2, SIDE, 2).mean((2, 4)) / 255).reshape(PAIRS, -1).astype(np.float32)

    session = atlas.Session(build(), arguments.device)
    print(f"running on {session.device}\ntokens read  recall error  digits told apart")
    errors, rows = [], {}
    for chunk in range(CHUNKS + 1):
        picks = random.integers(PAIRS, size=(1, CHUNK))
        recalled = session.run(None, {"queries": keys[None], "keys": keys[picks], "values": digits[picks]})[0][0]
        errors.append(np.linalg.norm(recalled - digits) / np.linalg.norm(digits))
        if chunk in SHOWN_AFTER:
            nearest = np.linalg.norm(recalled[:, None] - digits, axis=-1).argmin(1)
            print(f"{chunk * CHUNK:11}  {errors[-1]:12.3f}  {np.sum(nearest == np.arange(PAIRS)):11} of {PAIRS}")
            rows[f"after {chunk * CHUNK} tokens"] = recalled
    draw(np.array(errors), rows | {"the digits": digits}).save(arguments.output)


if __name__ == "__main__":
    main()
