"""How compiling grows with a graph: processor time and peak memory at N nodes and at ten times as many.

    compile_time.py [SHAPE...] [--nodes 100] [--target cpu_native --target h100]

The shapes are those of large_graphs.py. It fails if either cost grows more than 12 times. Given an ONNX file in place
of a shape, it prints the costs of that.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from large_graphs import SHAPES

FACTOR = 10
MAX_GROWTH = 12


@dataclass
class Cost:
    seconds: float
    mebibytes: float
    kernels: int

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:.0f} MiB, {self.kernels} kernels"


def measure(model: Path, target: str, folder: Path) -> Cost:
    """The seconds are those of all the compiler's threads, so they depend little on the number of cores."""
    command = ["atlas-compile", str(model), "--target", target, "--json", "--quiet", "-o", str(folder / "model.atlas")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        summary = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{model.name} does not compile for {target}")
    kernels = sum(variant["distinct_kernels"] for variant in json.loads(summary)["variants"])
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, kernels)


def generate(shape: str, nodes: int, folder: Path) -> Path:
    """In another process, since a child's peak memory starts from its parent's."""
    path = folder / f"{shape}_{nodes}.onnx"
    subprocess.run([sys.executable, Path(__file__).with_name("large_graphs.py"), shape, str(nodes), path], check=True)
    return path


def report(shape: str, nodes: int, targets: list[str], folder: Path) -> bool:
    """Prints a row for each target, and returns whether all are within the limit."""
    models, passed = [generate(shape, size, folder) for size in (nodes, FACTOR * nodes)], True
    for target in targets:
        # The load of a shared machine drifts, so the short compile is timed on both sides of the long one.
        small, large, again = (measure(model, target, folder) for model in (*models, models[0]))
        small.seconds = (small.seconds + again.seconds) / 2
        time, memory = large.seconds / small.seconds, large.mebibytes / small.mebibytes
        print(f"| {shape} | {target} | {small} | {large} | {time:.1f}x | {memory:.1f}x |", flush=True)
        passed &= max(time, memory) <= MAX_GROWTH
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), metavar="SHAPE", help="default: all")
    parser.add_argument("--nodes", type=int, default=100, help="the size of the smaller graph")
    parser.add_argument("--target", action="append", help="may be repeated (default: cpu_native, and h100)")
    arguments = parser.parse_args()
    targets = arguments.target or ["cpu_native", "h100"]
    shapes = [name for name in arguments.shapes if name in SHAPES]
    files = [Path(name) for name in arguments.shapes if name not in SHAPES]
    for path in files:
        if not path.is_file():
            parser.error(f"'{path}' is neither a file nor one of the shapes: {', '.join(SHAPES)}")

    with tempfile.TemporaryDirectory() as folder:
        for path in files:
            for target in targets:
                print(f"{path.name} for {target}: {measure(path, target, Path(folder))}", flush=True)
        if shapes:
            print(f"| shape | target | {arguments.nodes} nodes | {FACTOR * arguments.nodes} nodes | time | memory |")
            print("| --- " * 6 + "|")
        steep = [shape for shape in shapes if not report(shape, arguments.nodes, targets, Path(folder))]
    if steep:
        print(f"grew more than {MAX_GROWTH} times: {', '.join(steep)}", file=sys.stderr)
    return 1 if steep else 0


if __name__ == "__main__":
    sys.exit(main())
