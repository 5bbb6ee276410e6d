"""Checks cases through atlas-compile and atlas-run (from PATH), and times them beside the peers.

A case is a folder as materialize.py writes it: model.onnx, input_I.npy and output_I.npy, and optionally `flags` for
atlas-compile. Exits 1 if a case fails, or is more than 5% slower than the figures given with --compare.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cards import peers_on

# The geometric means that are reported, and the groups in each.
MEANS = {"core and model": ("core", "model"), "wide": ("wide",)}
ALLOWED_LOSS = 0.05
TIMEOUT_S = 500


class Failure(Exception):
    pass


@dataclass
class Result:
    name: str
    failure: str | None = None
    error: float | None = None
    compile_s: float | None = None
    device: str | None = None
    kernels: int | None = None
    latency_us: float | None = None

    @property
    def peers(self) -> dict[str, Any]:
        """Their times on the card that this was timed on, if there are any."""
        return peers_on(self.device).get(self.name, {})

    @property
    def speedup(self) -> float | None:
        """Over the best peer."""
        return float(self.peers["best_peer"] / self.latency_us) if self.latency_us and self.peers else None


def succeed(*command: object) -> str:
    try:
        words = [str(word) for word in command]
        result = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired as error:
        raise Failure(f"{command[0]} gave no answer in {TIMEOUT_S} s") from error
    if result.returncode:
        raise Failure(f"{command[0]} exited {result.returncode}: {result.stderr.strip()[-300:]}")
    return result.stdout


def numbered(folder: Path, stem: str) -> list[Path]:
    return [folder / f"{stem}_{i}.npy" for i in range(len(list(folder.glob(f"{stem}_*.npy"))))]


def distance(actual: NDArray[np.generic], expected: NDArray[np.generic], tolerance: float) -> float:
    """The relative L2 error, which must be within `tolerance`. Integers, NaNs and infinities match exactly."""
    if actual.shape != expected.shape or actual.dtype.kind != expected.dtype.kind:
        raise Failure(f"got {actual.dtype}{list(actual.shape)}, expected {expected.dtype}{list(expected.shape)}")
    exact = ~np.isfinite(expected) if expected.dtype.kind == "f" else np.ones(expected.shape, bool)
    if not np.array_equal(actual[exact], expected[exact], equal_nan=True):
        raise Failure("integers, NaNs or infinities differ")
    wanted = expected[~exact].astype(np.float64)
    difference = actual[~exact].astype(np.float64) - wanted
    if not difference.any():
        return 0.0
    error = float(np.linalg.norm(difference)) / max(float(np.linalg.norm(wanted)), 1e-300)
    if not (error <= tolerance and np.abs(difference).max() <= 5 * tolerance * np.abs(wanted).max()):
        raise Failure(f"relative error {error:.2g}, largest difference {np.abs(difference).max():.2g}")
    return error


class Trial:
    """One case on one target, with a folder for its artifact and outputs."""

    def __init__(self, case: Path, target: str, extra_flags: list[str], scratch: Path) -> None:
        self.case, self.target, self.scratch = case, target, scratch
        self.flags = (shlex.split((case / "flags").read_text()) if (case / "flags").exists() else []) + extra_flags
        self.artifact = scratch / "model.atlas"
        self.result = Result(case.resolve().name)

    def run(self, *flags: object) -> str:
        inputs = (word for path in numbered(self.case, "input") for word in ("--input", path))
        device = "cpu" if self.target == "cpu" else "cuda"
        return succeed("atlas-run", self.artifact, "--device", device, *inputs, *flags)

    def check(self) -> None:
        self.scratch.mkdir()
        started = time.monotonic()
        succeed("atlas-compile", self.case / "model.onnx", "--target", self.target, "-o", self.artifact, *self.flags)
        self.result.compile_s = round(time.monotonic() - started, 1)
        self.run("--output-dir", self.scratch)
        expected, actual = numbered(self.case, "output"), numbered(self.scratch, "output")
        if not expected or len(actual) != len(expected):
            raise Failure(f"{len(actual)} outputs, {len(expected)} reference outputs")
        tolerance = 1e-4 if "fp32" in self.flags else 1e-2
        self.result.error = max(distance(np.load(a), np.load(e), tolerance) for a, e in zip(actual, expected))

    def measure(self, baseline_us: float | None) -> None:
        figures = json.loads(self.run("--bench", "--json"))
        self.result.device, self.result.kernels = figures["device_name"], figures["kernels"]
        self.result.latency_us = latency = round(figures["latency_us"], 2)
        if baseline_us and latency > baseline_us * (1 + ALLOWED_LOSS):
            raise Failure(f"{latency} us is {latency / baseline_us - 1:.0%} slower than the recorded {baseline_us} us")


def describe(result: Result) -> str:
    if result.failure:
        return f"{result.name}: FAILED: {result.failure}"
    line = f"{result.name}: error {result.error:.1e}, compiled in {result.compile_s} s"
    if result.latency_us:
        line += f", {result.kernels} kernels, {result.latency_us:.1f} us"
    if result.speedup:
        target = result.peers.get("target")
        line += (f" (target {target})" if target else "") + f", {result.speedup:.2f}x the best peer"
    return line


def markdown_table(results: list[Result]) -> str:
    columns = ["eager", "graph", "compile", "max-autotune", "xla", "target"]
    rows = [["workload", "launches", "ATLAS", *columns, "best peer / ATLAS"], ["---"] + ["---:"] * (len(columns) + 3)]
    for result in results:
        times = [result.latency_us, *(result.peers.get(column) for column in columns)]
        verdict = "failed" if result.failure else f"{result.speedup:.2f}x" if result.speedup else ""
        rows.append([result.name, str(result.kernels or ""), *(f"{t:.1f}" if t else "" for t in times), verdict])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def summary(results: list[Result], target: str) -> str:
    passed = [result for result in results if not result.failure]
    line = f"{len(passed)} of {len(results)} cases pass on {target}"
    for title, groups in MEANS.items():
        if speedups := [r.speedup for r in results if r.speedup and r.peers["group"] in groups]:
            line += f"; geometric mean of {len(speedups)} in {title} {statistics.geometric_mean(speedups):.2f}x"
    return line


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="one of atlas-compile's: cpu, cuda, sm_80, portable...")
    parser.add_argument("cases", nargs="+", type=Path, metavar="CASE_DIR")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more flags for atlas-compile, as one string")
    parser.add_argument("--bench", action="store_true", help="time each case that passes")
    parser.add_argument("--markdown", action="store_true", help="print a table of the times, in microseconds")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures")
    parser.add_argument("--compare", type=Path, metavar="FILE", help="fail on a loss against figures from --json")
    arguments = parser.parse_intermixed_args()
    arguments.bench = arguments.bench or arguments.markdown or arguments.compare is not None
    for case in arguments.cases:
        if not (case / "model.onnx").is_file():
            parser.error(f"{case} holds no model.onnx; write it with materialize.py")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    recorded = json.loads(arguments.compare.read_text()) if arguments.compare else {}
    with tempfile.TemporaryDirectory() as scratch:
        trials = [
            Trial(case, arguments.target, arguments.flags, Path(scratch, str(i)))
            for i, case in enumerate(arguments.cases)
        ]
        # Leaving this block waits for every check, so nothing else runs while a case is timed.
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            checks = [pool.submit(trial.check) for trial in trials]
        for trial, check in zip(trials, checks):
            try:
                check.result()
                if arguments.bench:
                    trial.measure(recorded.get(trial.result.name, {}).get("latency_us"))
            except Failure as failure:
                trial.result.failure = str(failure)
            print(describe(trial.result), flush=True)
    results = [trial.result for trial in trials]
    if arguments.markdown:
        print(f"\n{markdown_table(results)}\n")
    if arguments.json:
        arguments.json.write_text(json.dumps({r.name: asdict(r) for r in results}, indent=2) + "\n")
    print(summary(results, arguments.target))
    return 1 if any(result.failure for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
