"""Compiles the classifier beside this file, runs it on held-out digits, and shows what happened."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).parent
SHOWN_DIGITS, SHOWN_LINES = 5, 40


def heading(text: str) -> None:
    print(f"\n=== {text}\n", flush=True)


def tool(*command: object, capture: bool = False) -> str:
    words = [str(word) for word in command]
    print(f"$ {shlex.join(words)}", flush=True)
    result = subprocess.run(words, stdout=subprocess.PIPE if capture else None, text=True)
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout


def picture(pixels: NDArray[np.uint8]) -> list[str]:
    """A digit as 14 lines of 14 characters."""
    ink = pixels.reshape(14, 2, 14, 2).mean((1, 3))
    return ["".join(" .:*#"[int(level) * 5 // 256] for level in row) for row in ink]


def show(pixels: NDArray[np.uint8], labels: NDArray[np.uint8], probabilities: NDArray[np.float32]) -> None:
    columns = [
        [*picture(digit), f"{row.argmax()} ({row.max():.1%})".center(14), f"label {label}".center(14)]
        for digit, label, row in zip(pixels[:SHOWN_DIGITS], labels, probabilities)
    ]
    for line in zip(*columns):
        print(" ".join(line).rstrip())
    print(f"\n{np.sum(probabilities.argmax(1) == labels)} of {len(labels)} held-out digits are right")


def main() -> None:
    digits = np.load(HERE / "digits.npz")
    pixels, labels = digits["pixels"], digits["labels"]
    compile_model = ["atlas-compile", HERE / "model.onnx", "--dim", f"batch={len(labels)}"]
    with tempfile.TemporaryDirectory() as folder:
        artifact, images = Path(folder, "mnist.atlas"), Path(folder, "images.npy")
        np.save(images, pixels.astype(np.float32) / 255)

        heading("The fusions: one launch each")
        tool(*compile_model, "--emit", "plan")

        heading(f"The first {SHOWN_LINES} lines of the generated CUDA")
        print("\n".join(tool(*compile_model, "--emit", "cuda", capture=True).splitlines()[:SHOWN_LINES]))

        heading("Building it with NVRTC, and the CPU code with LLVM")
        tool(*compile_model, "-o", artifact)

        heading("Running, on the GPU if there is one")
        run = ["atlas-run", artifact, "--input", images]
        tool(*run, "--output-dir", folder)
        show(pixels, labels, np.load(Path(folder, "output_0.npy")))

        heading("Timing")
        figures = json.loads(tool(*run, "--bench", "--json", capture=True))
        print(
            f"{len(labels)} digits in {figures['latency_us']:.1f} us, "
            f"with {figures['kernels']} launches, on {figures['device']}"
        )


if __name__ == "__main__":
    main()
