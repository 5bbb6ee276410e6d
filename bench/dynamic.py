"""What dynamic shapes cost: one artifact for all sizes, beside a static build of each, and a new shape's first run.

dynamic.py bert.onnx --at batch=1,seq=128 --at batch=32,seq=128
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import atlas

NEW_SHAPES = 24
Sizes = dict[str, int]


def shape_of(declared: atlas.TensorInfo, sizes: Sizes) -> list[int]:
    return [sizes[extent] if isinstance(extent, str) else extent for extent in declared.shape]


def draw(session: atlas.Session, sizes: Sizes) -> dict[str, Any]:
    """Floats are standard normal, and integers 1, which suits both tokens and masks."""
    feed = {}
    for declared in session.get_inputs():
        shape = shape_of(declared, sizes)
        values = np.random.default_rng(0).standard_normal(shape) if "float" in declared.dtype else np.ones(shape)
        feed[declared.name] = values.astype(declared.dtype)
    return feed


def first_run_costs(session: atlas.Session, largest: Sizes) -> list[tuple[float, Sizes]]:
    """For shapes in a random order, the milliseconds by which the first run is slower than the next few."""
    random, costs = np.random.default_rng(0), []
    session.run(None, draw(session, dict.fromkeys(largest, 1)))
    for _ in range(NEW_SHAPES):
        sizes = {name: round(most ** random.random()) for name, most in largest.items()}
        feed, times = draw(session, sizes), []
        # The first touch of an output's fresh pages would be NumPy's cost, so it is done beforehand.
        out = {
            declared.name: np.ones(shape_of(declared, sizes), declared.dtype)
            for declared in session.get_outputs()
            if all(isinstance(extent, int) or extent in sizes for extent in declared.shape)
        }
        for _ in range(4):
            start = time.perf_counter()
            session.run(None, feed, out=out)
            times.append(1e3 * (time.perf_counter() - start))
        costs.append((times[0] - statistics.median(times[1:]), sizes))
    return sorted(costs, key=lambda cost: cost[0])


def measure(arguments: argparse.Namespace, folder: Path) -> None:
    ranges = dict(entry.split("=") for entry in arguments.dim)
    points = {at: {k: int(v) for k, v in (entry.split("=") for entry in at.split(","))} for at in arguments.at}

    def build(name: str) -> Path:
        if not (path := folder / f"{name}.atlas").exists():
            dims = {**ranges, **points.get(name, {})}
            flags = [] if name in points else arguments.flags.split()
            summary = atlas.compile(
                arguments.model, path, target=arguments.target, precision=arguments.precision, dims=dims, flags=flags
            )
            print(f"{name}: {summary['distinct_kernels']} kernels, compiled in {summary['seconds']:.1f} s", flush=True)
        return path

    with ThreadPoolExecutor() as pool:
        ranged, *fixed = pool.map(build, ["range", *points])
    if arguments.compile_only:
        return
    device = "cpu" if arguments.target.startswith("cpu") else "cuda"
    dynamic = atlas.Session(ranged, device)
    for (name, sizes), path in zip(points.items(), fixed):
        static = atlas.Session(path, device)
        feed = draw(static, sizes)
        slow, fast = dynamic.benchmark(feed), static.benchmark(feed)
        print(f"{name}: dynamic {slow:.1f} us, static {fast:.1f} us, {slow / fast:.2f}x", flush=True)
    largest = {name: max(sizes[name] for sizes in points.values()) for name in dynamic.dims}
    costs = first_run_costs(dynamic.fork(), largest)
    (median, _), (most, sizes) = costs[len(costs) // 2], costs[-1]
    print(f"a new shape: {median:.2f} ms more in the median, and {most:.2f} ms at most, at {sizes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--dim", action="append", default=[], help="as atlas-compile takes it")
    parser.add_argument("--at", action="append", required=True, metavar="NAME=N,...", help="a size to compare at")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--flags", default="", help="more for atlas-compile, for the dynamic build")
    parser.add_argument("--artifacts", type=Path, metavar="DIR", help="keep the artifacts there, and reuse them")
    parser.add_argument("--compile-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.artifacts or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        measure(arguments, folder)


if __name__ == "__main__":
    main()
