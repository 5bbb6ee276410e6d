"""Fits the correction of the schedules' estimates to measurements.

`fit.py measure LOG` tunes random stacks of layers on a GPU, and prints how near their default schedules came.
`fit.py train LOG OUTPUT` needs no GPU, and needs scikit-learn. docs/tuning.md describes the model.
"""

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
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import random_layers

Line = dict[str, Any]
Tree = float | list[Any]
"""A leaf's value, or a feature's number, a threshold, and the trees for values up to that and above it."""

FOLDS = 8
MARGIN = 0.97
"""As in Correction::fastest."""
MIN_LINES = 30
"""A family with fewer measurements gets no correction."""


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


def inputs_of(line: Line) -> dict[str, float]:
    """What the compiler gives the trees: see lib/Kernels/Correction.h."""
    fields = (field.split("=") for field in line["schedule"].partition(":")[2].split(",") if field)
    own = {"microseconds": 1e6 * line["estimated_seconds"], "handicap": line["handicap"]}
    return dict(line["features"]) | {name: float(value) for name, value in fields} | own


def read_kernels(log: Path) -> list[list[Line]]:
    """The measurements of each kernel that is a large enough part of its model to be timed."""
    kernels: dict[tuple[int, str], list[Line]] = {}
    for line in map(json.loads, lzma.decompress(log.read_bytes()).splitlines()):
        kernels.setdefault((line["stack"], line["kernel"]), []).append(line)
    for lines in kernels.values():
        best = min(line["estimated_seconds"] for line in lines)
        for line in lines:
            line["handicap"] = line["estimated_seconds"] / best
    return [
        lines
        for lines in kernels.values()
        if all(line["seconds"] * line["launches"] > line["model_seconds"] / 10 for line in lines)
    ]


def fit_family(inputs: list[dict[str, float]], targets: NDArray[np.float64]) -> dict[str, Any]:
    from sklearn.ensemble import GradientBoostingRegressor

    names = sorted(inputs[0])
    rate = 0.06
    booster = GradientBoostingRegressor(
        init="zero",
        n_estimators=150,
        learning_rate=rate,
        max_depth=3,
        min_samples_leaf=5,
        max_features=0.2,
        subsample=0.7,
        random_state=0,
    ).fit([[values[name] for name in names] for values in inputs], targets)

    def convert(tree: Any, node: int = 0) -> Tree:
        below, above = tree.children_left[node], tree.children_right[node]
        if below < 0:
            return round(rate * float(tree.value[node].item()), 4)
        return [
            int(tree.feature[node]),
            float(f"{tree.threshold[node]:.5g}"),
            convert(tree, below),
            convert(tree, above),
        ]

    return {"inputs": names, "trees": [convert(estimator.tree_) for estimator in booster.estimators_[:, 0]]}


def predict(families: dict[str, Any], line: Line) -> float:
    """The logarithm of the factor for the line's estimate."""
    family, inputs = families.get(line["family"], {"trees": []}), inputs_of(line)
    total = 0.0
    for tree in family["trees"]:
        while isinstance(tree, list):
            tree = tree[2] if inputs[family["inputs"][tree[0]]] <= tree[1] else tree[3]
        total += tree
    return total


def fit(kernels: list[list[Line]]) -> dict[str, Any]:
    """An error that all of a kernel's candidates share changes no choice, so the trees don't learn it."""
    lines = [line for kernel in kernels for line in kernel]
    errors = [np.log([line["seconds"] / line["estimated_seconds"] for line in kernel]) for kernel in kernels]
    targets = np.concatenate([own - np.median(own) for own in errors])
    families = {}
    for name in sorted({line["family"] for line in lines}):
        own = [number for number, line in enumerate(lines) if line["family"] == name]
        if len(own) >= MIN_LINES:
            families[name] = fit_family([inputs_of(lines[number]) for number in own], targets[own])
    return families


def regrets(families: dict[str, Any], kernels: list[list[Line]]) -> Iterator[float]:
    """For each kernel, the time of the candidate that would be chosen over that of the fastest."""
    for lines in kernels:
        times = [line["estimated_seconds"] * math.exp(predict(families, line)) for line in lines]
        times[int(np.argmin([line["estimated_seconds"] for line in lines]))] *= MARGIN
        chosen = lines[int(np.argmin(times))]
        yield chosen["seconds"] / min(line["seconds"] for line in lines)


def train(log: Path, output: Path, cards: list[str]) -> None:
    kernels = read_kernels(log)
    held_out: list[float] = []
    for fold in range(FOLDS):
        unseen = [lines for lines in kernels if lines[0]["stack"] % FOLDS == fold]
        held_out += regrets(fit([lines for lines in kernels if lines[0]["stack"] % FOLDS != fold]), unseen)
    before, after = statistics.geometric_mean(regrets({}, kernels)), statistics.geometric_mean(held_out)
    print(
        f"{len(kernels)} kernels, each held out: the choice takes {after:.3f} of the best time, and took {before:.3f}"
    )
    text = json.dumps({"cards": cards, "families": fit(kernels)}, separators=(",", ":"))
    output.write_text(text.replace("],[", "],\n[") + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(dest="step", required=True)
    measuring, training = steps.add_parser("measure"), steps.add_parser("train")
    for step in (measuring, training):
        step.add_argument("log", type=Path, metavar="LOG", help="the tuner's log, compressed with xz")
    measuring.add_argument("--first-seed", type=int, default=0, help="a later one gives stacks that a fit never saw")
    measuring.add_argument("--seconds", type=float, default=300)
    training.add_argument("output", type=Path, metavar="OUTPUT", help="such as devices/hopper.trees")
    training.add_argument("--card", action="append", required=True, help="a device file that the correction serves")
    arguments = parser.parse_args()
    if arguments.step == "measure":
        measure(arguments.log, arguments.first_seed, arguments.seconds)
    else:
        train(arguments.log, arguments.output, arguments.card)


if __name__ == "__main__":
    main()
