"""What the compiler makes of each benchmark graph for sm_90, as text that is committed and compared.

    scripts/run python test/workloads/pins.py plans    renews plans.txt
    scripts/run python test/workloads/pins.py cuda     renews cuda.txt; run the changed kernels on a GPU first

plans.txt has each graph's launch count and workspace, and then its launches: how many there are alike, their kernel, their
first result and their schedule, less the fields that are 0. cuda.txt has a hash of each graph's kernels and of each device
header. Comments, spacing and the kernels' names do not count in those.
"""

import argparse
import collections
import contextlib
import hashlib
import math
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "bench"))
import materialize  # noqa: E402

GRAPHS = materialize.ALL
PLANS, CUDA = Path(__file__).with_name("plans.txt"), Path(__file__).with_name("cuda.txt")


@contextlib.contextmanager
def model_with_overlapping_weights(name):
    """The graph as a file, for as long as the context lasts.

    Plans need weights that differ and are of an ordinary magnitude, but not 9 GB of them. So each weight starts a little
    further into one short run of random numbers, repeated.
    """
    model = materialize.read_graph(materialize.GRAPHS / f"{name}.onnx.xz")
    sizes = collections.Counter()
    for position, tensor in enumerate(filter(materialize.is_stripped, model.graph.initializer)):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        offset, length = 64 * position, math.prod(tensor.dims) * dtype.itemsize
        for key, value in {"location": dtype.name, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        sizes[dtype] = max(sizes[dtype], offset + length)
    with tempfile.TemporaryDirectory() as folder:
        for dtype, size in sizes.items():
            period = np.random.RandomState(0).normal(0, 0.05, 100_003).astype(dtype).tobytes()
            with open(Path(folder, dtype.name), "wb") as file:
                file.writelines([period] * math.ceil(size / len(period)))
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        yield path


def emit(model, listing):
    command = ["atlas-compile", model, "--target", "sm_90", "--quiet", "--emit", listing]
    return subprocess.check_output(command, text=True)


def summarize_plan(name, listing):
    count, workspace, bound = re.match(
        r".*: (\d+) launch.*, workspace (\d+) bytes \(lower bound (\d+)\)", listing
    ).groups()
    launches = collections.Counter()
    for kernel, details in re.findall(r"^ *\d+  (\w+)_\d+  grid .*\n((?: {5}.*\n)+)", listing, re.MULTILINE):
        family, _, fields = re.search(r"^ +schedule +(\S+)", details, re.MULTILINE)[1].partition(":")
        result = re.search(r"^ +writes +(.*?\])", details, re.MULTILINE)[1].replace(" ", "")
        launches[" ".join([kernel, result, family, *(f for f in fields.split(",") if f and not f.endswith("=0"))])] += 1
    lines = [f"{name}: launches {count}, workspace {workspace}, lower bound {bound}"]
    return "\n".join(lines + [f"{times:5} {launch}" for launch, times in launches.items()])


def hash_code(source):
    for kernel in re.findall(r"^//===-- (\w+)\.cu", source, re.MULTILINE):
        source = source.replace(f"\n{kernel}(", "\nkernel(")
    tokens = re.findall(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/|\w+|\S', source, re.DOTALL)
    code = " ".join(token for token in tokens if not token.startswith(("//", "/*")))
    return hashlib.sha256(code.encode()).hexdigest()[:16]


def plan_of(name, model):
    return summarize_plan(name, emit(model, "plan"))


def cuda_hash_of(model):
    return hash_code(emit(model, "cuda"))


def header_hashes():
    return {path.name: hash_code(path.read_text()) for path in sorted(ROOT.glob("lib/**/*.cuh"), key=lambda p: p.name)}


def pinned_plans():
    return {plan.partition(":")[0]: plan for plan in PLANS.read_text().strip().split("\n\n")}


def pinned_hashes():
    return dict(line.split() for line in CUDA.read_text().splitlines())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", choices=["plans", "cuda"])
    renews_plans = parser.parse_args().file == "plans"

    def measure(name):
        with model_with_overlapping_weights(name) as model:
            return plan_of(name, model) if renews_plans else cuda_hash_of(model)

    with ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0)))) as pool:
        results = dict(zip(GRAPHS, pool.map(measure, GRAPHS)))
    if renews_plans:
        PLANS.write_text("\n\n".join(results.values()) + "\n")
    else:
        CUDA.write_text("".join(f"{name} {digest}\n" for name, digest in (results | header_hashes()).items()))


if __name__ == "__main__":
    main()
