"""How well a model scales over GPUs: projected by the cost model, or measured.

    scaling.py bert.onnx --rows 32 --flags="--dim sequence=128 --precision fp16" [--measure]

Efficiency is the rows a second on N GPUs, over N times those on one. Data parallelism gets ROWS on each GPU, a pipeline
ROWS in each micro-batch, and tensor parallelism ROWS in all. Inputs and outputs are in host memory throughout.
"""

from __future__ import annotations

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

MODES = ("data", "pipeline", "tensor")
MICRO_BATCHES_A_STAGE = 4


@dataclass
class Machine:
    """What a projection assumes. The defaults are nominal figures of a server with eight H100s, not measurements."""

    link_gb_per_s: float = 450  # NVLink, one way
    pcie_gb_per_s: float = 50  # to one card
    host_gb_per_s: float = 200  # to all cards together
    collective_us: float = 10  # the latency of a collective or a send
    meeting_us: float = 10  # what each further device adds to starting and ending a run

    def copy_us(self, size: float, cards: int) -> float:
        return size / min(self.pcie_gb_per_s, self.host_gb_per_s / cards) / 1e3

    def link_us(self, size: float, messages: int) -> float:
        return size / self.link_gb_per_s / 1e3 + messages * self.collective_us


def rows_in_a_run(mode: str, gpus: int, rows: int) -> int:
    return rows * {"data": gpus, "pipeline": MICRO_BATCHES_A_STAGE * gpus, "tensor": 1}[mode]


def call(*command: object) -> Any:
    result = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, check=False)
    if result.returncode:
        sys.exit(result.returncode)
    return json.loads(result.stdout)


class Study:
    def __init__(self, options: argparse.Namespace, artifact: Path) -> None:
        self.options, self.artifact = options, artifact
        self.machine = Machine(**{field.name: getattr(options, field.name) for field in fields(Machine)})

    def compile(self, mode: str, gpus: int, max_rows: int) -> list[dict[str, float]]:
        options = self.options
        split = [f"--{mode}-parallel", gpus] if mode != "data" and gpus > 1 else []
        flags = ["--target", options.target, "--dim", f"{options.batch}=1:{max_rows}", *split, *options.flags]
        summary = call("atlas-compile", options.model, "-o", self.artifact, "--json", "--quiet", *flags)
        return list(summary["parts"])

    def projected_us(self, mode: str, gpus: int) -> float:
        machine, parts = self.machine, self.compile(mode, gpus, self.options.rows)
        taken, given = parts[0]["input_bytes"], parts[-1]["output_bytes"]
        meeting = machine.meeting_us * (gpus - 1)
        if mode == "data":  # Of four pieces, the first's upload and the last's download overlap nothing.
            work, copies = parts[0]["estimated_us"], machine.copy_us(taken + given, gpus)
            return max(work, copies) + min(work, copies) / 4 + meeting
        ends = machine.copy_us(taken + given, 1)
        if mode == "pipeline":
            sends = [machine.link_us(part["output_bytes"], 1) for part in parts[:-1]]
            stages = [part["estimated_us"] + send for part, send in zip(parts, [*sends, 0])]
            return sum(stages) + max(*stages, ends) * (MICRO_BATCHES_A_STAGE * gpus - 1) + ends + meeting
        part = max(parts, key=lambda part: part["estimated_us"])
        ring = 2 * (gpus - 1) / gpus * part["collective_bytes"]
        return part["estimated_us"] + machine.link_us(ring, int(part["collectives"])) + ends + meeting

    def measured_us(self, mode: str, gpus: int) -> float:
        rows = rows_in_a_run(mode, gpus, self.options.rows)
        self.compile(mode, gpus, rows)
        # A group of one takes its tensors in host memory, as the larger ones do.
        devices = ",".join(self.options.devices[:gpus]) + ("," if gpus == 1 else "")
        sizes = ["--dim", f"{self.options.batch}={rows}"]
        return float(call("atlas-run", self.artifact, "--device", devices, *sizes, "--bench", "--json")["latency_us"])

    def rows_a_second(self, mode: str, gpus: int) -> float:
        time_us = self.measured_us(mode, gpus) if self.options.measure else self.projected_us(mode, gpus)
        return rows_in_a_run(mode, gpus, self.options.rows) / time_us * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--measure", action="store_true", help="time the GPUs of this machine")
    parser.add_argument("--gpus", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--devices", nargs="+", help="default: cuda:0, cuda:1...")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--batch", default="batch", help="the name of the batch dimension")
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--target", default="sm_90")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more flags for atlas-compile, as one string")
    for field in fields(Machine):
        parser.add_argument("--" + field.name.replace("_", "-"), type=float, default=field.default)
    options = parser.parse_args()
    options.devices = options.devices or [f"cuda:{i}" for i in range(max(options.gpus))]
    if len(options.devices) < max(options.gpus):
        parser.error(f"--gpus {max(options.gpus)} needs as many --devices")

    with tempfile.TemporaryDirectory() as folder:
        study = Study(options, Path(folder, "model.atlas"))
        alone = study.rows_a_second("data", 1)
        print(f"{'Measured' if options.measure else 'Projected'} efficiency; one GPU runs {alone:.0f} rows a second.\n")
        print("| mode |", *(f"{gpus} GPUs |" for gpus in options.gpus))
        print("| --- |" + " ---: |" * len(options.gpus))
        for mode in options.modes:
            cells = [f"{study.rows_a_second(mode, gpus) / gpus / alone:.0%} |" for gpus in options.gpus]
            print(f"| {mode} |", *cells, flush=True)


if __name__ == "__main__":
    main()
