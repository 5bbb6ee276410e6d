"""Compiles the classifier beside this file, runs it on held-out digits, and shows what happened."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parent
SHOWN_DIGITS, DIGITS_IN_A_ROW = 10, 5


def heading(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m\n" if sys.stdout.isatty() else f"\n=== {text}\n", flush=True)


def tool(command: str, capture: bool = False) -> str:
    print(f"$ {command}", flush=True)
    result = subprocess.run(command.split(), stdout=subprocess.PIPE if capture else None, text=True)
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout


def picture(pixels: NDArray[np.uint8]) -> list[str]:
    """A digit as 14 lines of 14 characters."""
    ink = pixels.reshape(14, 2, 14, 2).mean((1, 3))
    return ["".join(" .:*#"[int(level) * 5 // 256] for level in row) for row in ink]


def show(pixels: NDArray[np.uint8], labels: NDArray[np.uint8], probabilities: NDArray[np.float32]) -> None:
    cards = [
        [*picture(digit), f"{row.argmax()} ({row.max():.1%})", "" if row.argmax() == label else f"but it is {label}"]
        for digit, label, row in zip(pixels[:SHOWN_DIGITS], labels, probabilities)
    ]
    for first in range(0, len(cards), DIGITS_IN_A_ROW):
        for line in zip(*cards[first : first + DIGITS_IN_A_ROW]):
            print("  ".join(part.center(14) for part in line).rstrip())
    print(f"{np.sum(probabilities.argmax(1) == labels)} of {len(labels)} held-out digits are right")


def demonstrate() -> None:
    """Works in the current folder."""
    digits = np.load(HERE / "digits.npz")
    pixels, labels = digits["pixels"], digits["labels"]
    Path("mnist.onnx").symlink_to(HERE / "model.onnx")
    np.save("images.npy", pixels.astype(np.float32) / 255)
    compile_model = f"atlas-compile mnist.onnx --dim batch={len(labels)}"

    heading("1. Fuse the model's nodes into launches")
    tool(f"{compile_model} --emit plan")

    heading("2. Generate CUDA. This is the last kernel")
    source = tool(f"{compile_model} --emit cuda", capture=True)
    print(source[source.rindex("//===--") :], end="")

    heading("3. Build the CUDA with NVRTC, and the CPU code with LLVM")
    tool(compile_model)

    heading("4. Run, on the GPU if there is one")
    tool("atlas-run mnist.atlas --input images.npy --output-dir .")
    show(pixels, labels, np.load("output_0.npy"))

    heading("5. Time it")
    figures = json.loads(tool("atlas-run mnist.atlas --input images.npy --bench --json", capture=True))
    print(f"{len(labels)} digits in {figures['latency_us']:.1f} us, on {figures['device']}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        demonstrate()
