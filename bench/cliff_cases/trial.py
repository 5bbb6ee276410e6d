"""Checks one compiled case against its peer, and times both."""

from __future__ import annotations

import inspect
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import atlas

from .case import Case, draw, torch

Run = Callable[[], Any]


class NoPeer(Exception):
    """The peer lacks the operator."""


@dataclass(frozen=True)
class Setup:
    device: str
    peer: str
    threads: int


@dataclass
class Outcome:
    ours_us: float | None = None
    peer_us: float | None = None
    is_captured: bool = False
    """Whether both were timed in CUDA graphs."""
    no_peer: str | None = None
    wrong: str | None = None
    failure: str | None = None


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def onnxruntime_run(case: Case, feed: dict[str, Any], threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Its idle threads would spin while ATLAS is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = onnxruntime.InferenceSession(case.model(), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        if "NOT_IMPLEMENTED" in str(error) or "official support" in str(error):
            raise NoPeer(f"ONNX Runtime {onnxruntime.__version__} lacks it") from error
        raise
    return partial(session.run, None, feed)


def torch_run(case: Case, feed: dict[str, Any], device: str) -> Run:
    if not case.in_torch:
        raise NoPeer("PyTorch lacks it")
    tensors = feed | {name: torch.tensor(array, device=device) for name, array in draw(case.constants).items()}
    parameters = inspect.signature(case.in_torch).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        tensors = {name: tensor for name, tensor in tensors.items() if name in parameters}
    return partial(case.in_torch, **tensors)


def difference(case: Case, actual: Any, expected: Any, tolerance: float) -> str | None:
    """What is wrong, if anything, with a NumPy array or a PyTorch tensor. No case has a NaN for a result."""
    if tuple(actual.shape) != tuple(expected.shape) or actual.dtype != expected.dtype:
        return f"got {actual.dtype}{list(actual.shape)}, expected {expected.dtype}{list(expected.shape)}"
    kind = str(expected.dtype)
    ours, theirs = (x.astype(np.float64) if isinstance(x, np.ndarray) else x.double() for x in (actual, expected))
    if case.match == "moments":
        gap = max(abs(float(ours.mean() - theirs.mean())), abs(float(ours.std() - theirs.std())))
        return None if gap <= 0.05 * float(theirs.std()) else f"the mean or the deviation is off by {gap:.2g}"
    largest = float(abs(ours - theirs).max())
    if "float" not in kind:
        return None if largest <= (case.match == "codes") else f"integers differ by {largest:g}"
    tolerance = max(tolerance, 1e-3) if "float16" in kind else tolerance
    error = math.sqrt(float(((ours - theirs) ** 2).sum()) / max(float((theirs**2).sum()), 1e-300))
    if error <= tolerance and largest <= 5 * tolerance * float(abs(theirs).max()):
        return None
    return f"relative error {error:.2g}, largest difference {largest:.2g}"


def time_on_cpu(runs: Sequence[Run], threads: int) -> list[float]:
    """Each one's least time, over turns. One thread's own clock stops while other processes have its core."""
    clock, turns, turn_s = time.thread_time if threads == 1 else time.perf_counter, 3, 0.015
    best = [math.inf] * len(runs)
    for _ in range(turns):
        for side, run in enumerate(runs):
            # A very long run needs no second look.
            end = clock() + turn_s if not 20 * turn_s < best[side] < math.inf else 0
            while (started := clock()) < end:
                run()
                best[side] = min(best[side], clock() - started)
    return [1e6 * seconds for seconds in best]


def gpu_microseconds(run: Run, calls: int = 1) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        run()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) * 1e3 / calls


def capture(run: Run, copies: int) -> Run:
    """As `torch.cuda.graph`, whose garbage collection would take longer than all the rest."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for _ in range(copies):
            run()
    finally:
        graph.capture_end()
    replay: Run = graph.replay
    return replay


def time_on_gpu(runs: Sequence[Run], may_capture: bool) -> tuple[list[float], bool]:
    """Each one's least time over a few rounds, and whether all were replayed as CUDA graphs."""
    rounds, round_us = 3, 1500
    # A graph holds a short run several times, so that launching it costs little beside them.
    copies = [4 if gpu_microseconds(run) < 300 else 1 for run in runs]
    try:
        replays = [capture(run, count) for run, count in zip(runs, copies)] if may_capture else None
    except atlas.Error:
        replays = None
    times = []
    for run, count in zip(replays, copies) if replays else ((run, 1) for run in runs):
        first = gpu_microseconds(run)
        calls = max(1, min(20, int(round_us / max(first, 1))))
        later = (gpu_microseconds(run, calls) for _ in range(rounds if first < 10 * round_us else 1))
        times.append(min(later) / count)
    return times, replays is not None


def start(setup: Setup) -> None:
    """Readies this process for trials."""
    if setup.peer == "torch":
        torch.set_grad_enabled(False)
        torch.set_num_threads(setup.threads)
    if setup.device == "cuda":
        # ATLAS's default precision allows TF32 too. The default stream cannot be captured.
        torch.set_float32_matmul_precision("high")
        torch.cuda.set_stream(torch.cuda.Stream())


def is_healthy(setup: Setup) -> bool:
    """Frees what the last trial left. A fault or a failed capture can leave the GPU unusable to this process."""
    if setup.device != "cuda":
        return True
    try:
        float(torch.rand(1, device="cuda"))
        torch.cuda.empty_cache()
    except RuntimeError:
        return False
    return True


def try_case(case: Case, artifact: Path, setup: Setup) -> Outcome:
    outcome, feed = Outcome(), draw(case.inputs)
    if setup.peer == "torch":
        feed = {name: torch.from_numpy(array).to(setup.device) for name, array in feed.items()}
    session = atlas.Session(artifact, setup.device, threads=setup.threads)
    runs: list[Run] = [partial(session.run, None, feed)]
    actual = runs[0]()
    try:
        is_torch = setup.peer == "torch"
        peer = torch_run(case, feed, setup.device) if is_torch else onnxruntime_run(case, feed, setup.threads)
        expected = peer()
    except (NoPeer, ModuleNotFoundError) as error:
        outcome.no_peer = str(error)
    else:
        runs.append(peer)
        pairs = zip(actual, expected if isinstance(expected, list | tuple) else [expected], strict=True)
        tolerance = 3e-3 if setup.device == "cuda" else 1e-4
        outcome.wrong = next(filter(None, (difference(case, *pair, tolerance) for pair in pairs)), None)
    if setup.device == "cuda":
        times, outcome.is_captured = time_on_gpu(runs, not case.waits)
    else:
        times = time_on_cpu(runs, setup.threads)
    outcome.ours_us, outcome.peer_us = times[0], None if outcome.no_peer else times[1]
    return outcome
