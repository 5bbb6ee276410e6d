"""Tunes random stacks of layers on a GPU, and prints how near their default schedules came: `tuning_gain.py LOG`."""

from __future__ import annotations

import argparse
import itertools
import json
import lzma
import math
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import onnx

import random_layers

Line = dict[str, Any]


def tune(seed: int, core: int, limit_s: float) -> list[Line]:
    """With a core of its own, the tuner's launches are not held up by other processes' compilers."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(random_layers.draw(seed).model(), Path(folder, "model.onnx"))
        flags = ["--quiet", "--tune", "--tune-seconds", str(math.ceil(limit_s)), "--tune-log", "log"]
        command = ["taskset", "--cpu-list", str(core), "atlas-compile", "model.onnx", "--target", "cuda_native"]
        subprocess.run([*command, *flags], cwd=folder, check=True)
        return [json.loads(line) | {"stack": seed} for line in Path(folder, "log").read_text().splitlines()]


def loss_of_defaults(stack: list[Line]) -> float:
    """A run's time with the default schedules, over that with the tuned ones."""
    return math.prod(float(line["incumbent_model_seconds"] / line["model_seconds"]) for line in stack if line["kept"])


def measure(log: Path, first_seed: int, seconds: float) -> None:
    seeds, deadline = itertools.count(first_seed), time.monotonic() + seconds

    stacks: list[list[Line]] = []
    losses: list[float] = []

    def work(core: int) -> None:
        while (left := deadline - time.monotonic()) > 0:
            try:
                stack = tune(next(seeds), core, left)
            except subprocess.CalledProcessError as error:
                print(f"a stack is left out: {error}")
                continue
            stacks.append(stack)
            if time.monotonic() < deadline:  # It was tuned to the end.
                losses.append(loss_of_defaults(stack))

    cores = sorted(os.sched_getaffinity(0))
    with ThreadPoolExecutor(len(cores)) as pool:
        list(pool.map(work, cores))
    log.write_bytes(lzma.compress("".join(json.dumps(line) + "\n" for stack in stacks for line in stack).encode()))
    mean = statistics.geometric_mean(losses)
    print(f"{len(losses)} stacks: the defaults take {mean:.3f} of the tuned time, and {max(losses):.2f} at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, metavar="LOG", help="gets the tuner's log, compressed with xz")
    parser.add_argument("--first-seed", type=int, default=0, help="a later one gives other stacks")
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()
    measure(arguments.log, arguments.first_seed, arguments.seconds)


if __name__ == "__main__":
    main()
