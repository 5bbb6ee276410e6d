"""Times ATLAS and ONNX Runtime on the CPU, in turns: `cpu.py [--threads 1,2] [NAME|MODEL.onnx...]`.

Both run the same fp32 graph in this process, through their Python sessions, with as many threads on the same cores.
ONNX Runtime has all its optimisations on. A figure is the median over the rounds of a turn's median run. Exits 1 if
outputs differ from ONNX Runtime's, or differ in any bit from one number of threads to another.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import atlas
from check import Failure, distance, succeed
from materialize import GRAPHS, generator, read_graph, upcast_graph, write_case
from mobilenet import mobilenet

USUAL = ("mlp_b1", "mlp_b1024", "small_transformer", "resnet50_b1", "bert_b1", "vit_b8", "fpn_b1", "direct_operator")
GENERATED = {"mobilenet_b1": partial(mobilenet, 1), "mobilenet_b8": partial(mobilenet, 8)}
DIMENSIONS = {"batch_size": 1, "sequence_length": 128}
TURN_SECONDS = 0.05
TOLERANCE = 1e-4


def model_file(name: str, cases: Path) -> Path:
    if name.endswith(".onnx"):
        return Path(name)
    path = cases / name / "model.onnx"
    if not path.exists():
        model = GENERATED[name]() if name in GENERATED else read_graph(GRAPHS / f"{name}.onnx.xz")
        upcast_graph(model.graph)
        write_case(model, path.parent, with_reference=False)
    return path


def peer_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def draw_feeds(peer: onnxruntime.InferenceSession, dimensions: dict[str, int]) -> dict[str, np.ndarray]:
    """Floats are standard normal. Integers are 1, as suits a mask, except for token ids."""
    feeds: dict[str, np.ndarray] = {}
    for value in peer.get_inputs():
        if unknown := [extent for extent in value.shape if not isinstance(extent, int) and extent not in dimensions]:
            raise Failure(f"input '{value.name}' needs --dim {unknown[0]}=N")
        shape, random = [dimensions.get(extent, extent) for extent in value.shape], generator(value.name)
        if value.type == "tensor(float)":
            feeds[value.name] = random.standard_normal(shape, np.float32)
        else:
            is_tokens = value.name in ("ids", "input_ids")
            feeds[value.name] = random.integers(0, 1000, shape) if is_tokens else np.ones(shape, np.int64)
    return feeds


def wait_until_idle() -> None:
    """A runtime's threads spin for a while after its last run, which must not count against the other."""
    nap, deadline = 0.005, time.monotonic() + 2
    while time.monotonic() < deadline:
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 10:
            return


def take_turn(run: Callable[[], object]) -> float:
    wait_until_idle()
    times: list[float] = []
    while sum(times) < TURN_SECONDS or (len(times) < 3 and sum(times) < 4 * TURN_SECONDS):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def alternate(runs: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Every other round goes backward, so that a drifting clock favours none."""
    times: list[list[float]] = [[] for _ in runs]
    for number in range(rounds):
        for run, record in list(zip(runs, times))[:: -1 if number % 2 else 1]:
            record.append(take_turn(run))
    return [statistics.median(record) for record in times]


def measure(model: Path, artifact: Path, options: argparse.Namespace) -> tuple[float, list[float]]:
    """The seconds to compile; then to run ATLAS and ONNX Runtime, for each number of threads."""
    peers = [peer_session(model, threads) for threads in options.threads]
    feeds = draw_feeds(peers[0], DIMENSIONS | dict(options.dim))
    shapes = [] if options.dynamic else [f"--shape={k}={'x'.join(map(str, v.shape))}" for k, v in feeds.items()]
    started = time.monotonic()
    succeed("atlas-compile", model, "--target", options.target, "--precision", "fp32", "-o", artifact, *shapes)
    seconds = time.monotonic() - started

    sessions = [atlas.Session(artifact, "cpu", threads=threads) for threads in options.threads]
    runs = [partial(session.run, None, feeds) for pair in zip(sessions, peers) for session in pair]
    outputs = [run() for run in runs]
    for actual, expected in zip(outputs[0], outputs[1]):
        distance(actual, expected, TOLERANCE)
    if any(a.tobytes() != b.tobytes() for other in outputs[2::2] for a, b in zip(outputs[0], other)):
        raise Failure("the outputs depend on the number of threads")
    return seconds, alternate(runs, options.rounds)


def parse_arguments() -> argparse.Namespace:
    def counts(text: str) -> list[int]:
        return [int(word) for word in text.split(",")]

    def setting(text: str) -> tuple[str, int]:
        name, value = text.split("=")
        return name, int(value)

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=[*USUAL, "mobilenet_b1"])
    parser.add_argument("--threads", type=counts, default=[len(os.sched_getaffinity(0))], help="default: all cores")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--target", default="cpu", help="for atlas-compile, such as cpu_avx2")
    parser.add_argument("--dim", type=setting, action="append", default=[], metavar="NAME=N")
    parser.add_argument("--dynamic", action="store_true", help="compile without fixing the inputs' shapes")
    parser.add_argument("--cases", type=Path, help="a folder that keeps the fp32 models from run to run")
    options = parser.parse_intermixed_args()
    for name in options.names:
        if name not in GENERATED and not Path(name if name.endswith(".onnx") else GRAPHS / f"{name}.onnx.xz").is_file():
            parser.error(f"no such model: {name}")
    if min(*options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be positive")
    return options


def main() -> int:
    options, status = parse_arguments(), 0
    speedups: dict[int, list[float]] = {threads: [] for threads in options.threads}
    print("| model | compile, s | threads | ATLAS, ms | ONNX Runtime, ms | speed-up | scaling |\n" + "| --- " * 7 + "|")
    for name in options.names:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                model = model_file(name, options.cases or Path(scratch))
                seconds, times = measure(model, Path(scratch) / "model.atlas", options)
        except Failure as failure:
            print(f"{name}: FAILED: {failure}", flush=True)
            status = 1
            continue
        for threads, ours, theirs in zip(options.threads, times[::2], times[1::2]):
            speedups[threads].append(theirs / ours)
            figures = f"{ours * 1e3:.4g} | {theirs * 1e3:.4g} | {theirs / ours:.2f}x | {times[0] / ours:.2f}x"
            print(f"| {name.removesuffix('.onnx')} | {seconds:.1f} | {threads} | {figures} |", flush=True)
    for threads, ratios in speedups.items():
        if ratios:
            print(
                f"{threads} threads: geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x"
            )
    return status


if __name__ == "__main__":
    sys.exit(main())
