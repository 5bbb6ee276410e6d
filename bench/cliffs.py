"""Finds operators that ATLAS runs far more slowly than a peer: `cliffs.py cpu|cuda [PATTERN...]`.

The peer is ONNX Runtime on the CPU, and PyTorch on a GPU. A cliff takes more than 1.5 times the peer's time, and at
least 0.2 ms on the CPU or 10 us on a GPU. Exits 1 on a cliff, a wrong result, a slow compile, or a case that failed or
was not reached.
"""

from __future__ import annotations

import argparse
import fnmatch
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

from cliff_cases import all_cases, trial
from cliff_cases.case import Case
from cliff_cases.trial import Outcome, Setup

MAX_RATIO = 1.5
FLOOR_US = {"cpu": 200, "cuda": 10}
BATCH = {"cpu": 1, "cuda": 8}
# From the worst to the best.
VERDICTS = ("wrong", "failed", "cliff", "slow compile", "not reached", "no peer", "short", "ok")
PASSES = ("no peer", "short", "ok")


@dataclass
class Row:
    case: Case
    compile_s: float | None = None
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def ratio(self) -> float | None:
        ours, theirs = self.outcome.ours_us, self.outcome.peer_us
        return ours / theirs if ours and theirs else None

    def verdict(self, device: str) -> str:
        outcome, is_slower = self.outcome, (self.ratio or 0) > MAX_RATIO
        holds = (
            outcome.wrong,
            outcome.failure,
            is_slower and (outcome.ours_us or 0) >= FLOOR_US[device],
            (self.compile_s or 0) > (self.case.max_compile_s or math.inf),
            outcome.ours_us is None,
            outcome.no_peer,
            is_slower,
            True,
        )
        return next(verdict for verdict, test in zip(VERDICTS, holds) if test)

    def line(self, device: str) -> str:
        outcome = self.outcome
        figures = (outcome.ours_us, ".1f"), (outcome.peer_us, ".1f"), (self.ratio, ".2f"), (self.compile_s, ".1f")
        note = outcome.wrong or outcome.failure or outcome.no_peer
        verdict = self.verdict(device) + (f": {note}" if note else "")
        cells = (self.case.name, *("" if x is None else format(x, style) for x, style in figures), verdict)
        return f"| {' | '.join(cells)} |"


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.end = time.monotonic() + seconds

    def left(self) -> float:
        return max(self.end - time.monotonic(), 0)


def compile_case(row: Row, artifact: Path, target: str, limit_s: float, deadline: Deadline) -> None:
    """The lesser of the elapsed and the processor's time is the nearer to what an idle machine would take."""
    record = artifact.with_suffix(".seconds")
    if record.exists():
        row.compile_s = float(record.read_text())
        return
    if not deadline.left():
        return
    source = artifact.with_suffix(".onnx")
    source.write_bytes(row.case.model())
    started = time.monotonic()
    command = ["nice", "atlas-compile", str(source), "--target", target, "--quiet", "-o", str(artifact)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as compiler:
        timer = threading.Timer(min(limit_s, deadline.left()), compiler.kill)
        timer.start()
        message = compiler.stderr.read() if compiler.stderr else ""
        timer.cancel()
        _, status, usage = os.wait4(compiler.pid, 0)
    source.unlink()
    elapsed = time.monotonic() - started
    if status == 0:
        row.compile_s = min(elapsed, usage.ru_utime + usage.ru_stime)
        record.write_text(str(row.compile_s))
    elif deadline.left():
        row.outcome.failure = f"no artifact after {elapsed:.0f} s. {' '.join(message.split())[-300:]}"


def serve(setup: Setup, parent: Connection) -> None:
    cases = all_cases(BATCH[setup.device])
    trial.start(setup)
    while True:
        name, artifact = parent.recv()
        try:
            outcome = trial.try_case(cases[name], artifact, setup)
        except Exception as error:
            outcome = Outcome(failure=trial.describe(error))
        parent.send((outcome, trial.is_healthy(setup)))


class Worker:
    """The process that runs the trials. One that crashes, hangs or loses its GPU is replaced."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.start()

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(self.setup, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.startup_s = 60

    def close(self) -> None:
        self.process.kill()
        self.process.join()

    def run(self, name: str, artifact: Path, limit_s: float, deadline: Deadline) -> Outcome:
        outcome, is_healthy = Outcome(failure=f"no answer in {limit_s:g} s"), False
        try:
            self.pipe.send((name, artifact))
            if self.pipe.poll(min(limit_s + self.startup_s, deadline.left())):
                outcome, is_healthy = self.pipe.recv()
            elif not deadline.left():
                return Outcome()
        except (EOFError, ConnectionError):
            outcome = Outcome(failure="the process crashed")
        self.startup_s = 0
        if not is_healthy:
            self.close()
            self.start()
        return outcome


def compiled(rows: list[Row], folder: Path, options: argparse.Namespace, deadline: Deadline) -> Iterator[Row]:
    """With one job, nothing compiles while the caller times a case."""

    def prepare(row: Row) -> Row:
        try:
            compile_case(row, folder / f"{row.case.name}.atlas", options.target, options.compile_limit, deadline)
        except Exception as error:
            row.outcome.failure = trial.describe(error)
        return row

    if options.jobs == 1:
        yield from map(prepare, rows)
        return
    with ThreadPoolExecutor(options.jobs) as pool:
        for future in as_completed([pool.submit(prepare, row) for row in rows]):
            yield future.result()


def measure(rows: list[Row], folder: Path, options: argparse.Namespace) -> None:
    deadline = Deadline(options.seconds)
    with closing(Worker(Setup(options.device, options.peer, options.threads))) as worker:
        for row in compiled(rows, folder, options, deadline):
            if row.compile_s is not None and deadline.left():
                artifact = folder / f"{row.case.name}.atlas"
                row.outcome = worker.run(row.case.name, artifact, options.run_limit, deadline)
            if options.verbose:
                print(row.line(options.device), file=sys.stderr, flush=True)
            if options.json:
                record = {"name": row.case.name, "verdict": row.verdict(options.device), "compile_s": row.compile_s}
                print(json.dumps(record | asdict(row.outcome)), file=options.json, flush=True)


def report(rows: list[Row], options: argparse.Namespace) -> bool:
    """Whether all passed."""
    device = options.device
    rows = sorted(rows, key=lambda row: (VERDICTS.index(row.verdict(device)), -(row.ratio or 0)))
    print(f"| case | ATLAS, us | {options.peer}, us | ratio | compile, s | verdict |\n" + "| --- " * 6 + "|")
    for row in rows:
        print(row.line(device))
    counts = Counter(row.verdict(device) for row in rows)
    print(f"\n{len(rows)} cases: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    with suppress(statistics.StatisticsError):
        mean = statistics.geometric_mean([row.ratio for row in rows if row.ratio])
        print(f"ATLAS takes {mean:.2f} of the peer's time, as a geometric mean")
    return all(verdict in PASSES for verdict in counts)


def parse_arguments() -> tuple[list[Row], argparse.Namespace]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=BATCH)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="names of cases, in which * matches any text")
    parser.add_argument("--skip", action="append", default=[], metavar="PATTERN")
    parser.add_argument("--peer", choices=("onnxruntime", "torch"))
    parser.add_argument("--threads", type=int, default=1, help="on the CPU, for both sides")
    parser.add_argument("--target", help="for atlas-compile; by default, this machine's")
    parser.add_argument(
        "--jobs", type=int, help="compiles at a time; by default, 1 for the CPU and all cores for a GPU"
    )
    parser.add_argument("--artifacts", type=Path, metavar="DIR", help="keeps them; a later run uses those it finds")
    parser.add_argument("--compile-only", action="store_true", help="only fills --artifacts")
    parser.add_argument("--json", type=argparse.FileType("w"), metavar="FILE", help="gets a line as each case ends")
    parser.add_argument("--verbose", action="store_true", help="prints each case as it ends")
    parser.add_argument("--seconds", type=float, default=86400, help="the limit for the whole run")
    parser.add_argument("--compile-limit", type=float, default=120, metavar="SECONDS", help="for one case")
    parser.add_argument("--run-limit", type=float, default=60, metavar="SECONDS", help="for one case")
    options = parser.parse_intermixed_args()
    on_gpu = options.device == "cuda"
    options.peer = options.peer or ("torch" if on_gpu else "onnxruntime")
    options.target = options.target or f"{options.device}_native"
    if options.jobs is None:
        options.jobs = len(os.sched_getaffinity(0)) if on_gpu else 1
    if min(options.threads, options.jobs) < 1:
        parser.error("--threads and --jobs must be positive")
    if on_gpu and options.peer != "torch":
        parser.error("on a GPU, the peer is torch")
    if options.compile_only and not options.artifacts:
        parser.error("--compile-only needs --artifacts")
    cases = all_cases(BATCH[options.device])
    for pattern in options.patterns + options.skip:
        if not fnmatch.filter(cases, pattern):
            parser.error(f"no case matches '{pattern}'")

    def matches(name: str, patterns: list[str]) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)

    names = (name for name in cases if matches(name, options.patterns or ["*"]) and not matches(name, options.skip))
    return [Row(cases[name]) for name in names], options


def main() -> int:
    rows, options = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.artifacts or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if not options.compile_only:
            measure(rows, folder, options)
            return 0 if report(rows, options) else 1
        missing = [row for row in compiled(rows, folder, options, Deadline(options.seconds)) if row.compile_s is None]
    for row in missing:
        print(row.line(options.device))
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
