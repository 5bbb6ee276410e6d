"""Times `torch.compile(backend="atlas")` on a GPU, as a user calls it: `backend.py [NAME...]`, of the group `wide`.

Each model and back end has a process and empty caches of its own. They compile side by side, and are then timed one at
a time. A line of JSON gives each one's microseconds, the seconds of its first call, and its relative error against
PyTorch in fp32. For ATLAS, `host_us` is the host's time in the function that Dynamo calls.
"""

from __future__ import annotations

import argparse
import copy
import functools
import itertools
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

os.environ.setdefault("TORCHINDUCTOR_FREEZING", "0")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch

import peers
from wide import WORKLOADS

Row = dict[str, Any]
# The options of each variant, by the back end. A back end's variants share a process.
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "inductor": {"inductor": {"mode": "reduce-overhead"}},
    "atlas": {"default": {}, "frozen": {"options": {"freeze": True}}},
}


def first(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result


def processor_seconds() -> float:
    """Of this process, and of the compilers that it has run. Other processes' load moves this little."""
    return sum(os.times()[:4])


class Spy:
    """ATLAS's back end, which notes the last function that it has given Dynamo, and that one's arguments."""

    def __call__(self, graph: Any, inputs: list[Any], **options: Any) -> Any:
        self.function, self.arguments = torch._dynamo.lookup_backend("atlas")(graph, inputs, **options), inputs
        return self.function

    def host_microseconds(self) -> float:
        times = []
        for _ in range(25):
            torch.cuda.synchronize()
            started = time.perf_counter()
            self.function(*self.arguments)
            times.append(time.perf_counter() - started)
        return round(1e6 * statistics.median(times), 1)


def compete(name: str, backend: str, caches: str, parent: Connection) -> None:
    torch.set_grad_enabled(False)
    os.environ.update(dict.fromkeys(("ATLAS_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"), caches))
    torch._dynamo.config.allow_rnn = backend == "atlas"  # Inductor would unroll it, and is faster with cuDNN's.
    with torch.device("cuda"):
        module, feed = WORKLOADS[name].build()
    inputs = list(feed.values())
    exact = first(copy.deepcopy(module).float()(*(x.float() if x.is_floating_point() else x for x in inputs)))

    def error_of(function: Any) -> float:
        return float(f"{(first(function(*inputs)) - exact).norm() / exact.norm():.2g}")

    entries: list[tuple[Row, Any, Spy | None]] = []
    for variant, settings in VARIANTS[backend].items():
        row: Row = {"name": name, "variant": variant, "eager_error": error_of(module)}
        spy = Spy() if backend == "atlas" else None
        started, spent = time.monotonic(), processor_seconds()
        compiled = torch.compile(module, backend=spy or backend, **settings)
        row["error"] = error_of(compiled)
        if not entries:  # A later one finds PyTorch's own caches warm.
            row["first_call_s"] = round(time.monotonic() - started, 1)
            row["first_call_cpu_s"] = round(processor_seconds() - spent, 1)
        entries.append((row, functools.partial(compiled, *inputs), spy))
    torch.cuda.empty_cache()
    parent.send(None)
    parent.recv()
    for row, call, spy in entries:
        row["us"] = peers.microseconds(call)
        if spy:
            row["host_us"] = spy.host_microseconds()
    parent.send([row for row, *_ in entries])


def summarize(rows: list[Row]) -> None:
    peer = {row["name"]: row for row in rows if row["variant"] == "inductor"}
    for variant, figure in itertools.product(VARIANTS["atlas"], ("us", "first_call_s", "first_call_cpu_s", "error")):
        own = [row for row in rows if row["variant"] == variant and figure in row and row["name"] in peer]
        if gains := [peer[row["name"]][figure] / row[figure] for row in own]:
            mean = statistics.geometric_mean(gains)
            print(f"{figure}, Inductor's over {variant}: {mean:.2f} for {len(gains)} models, {min(gains):.2f} at least")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(WORKLOADS))
    parser.add_argument("--backend", action="append", choices=VARIANTS, help="by default, both")
    parser.add_argument("--seconds", type=float, default=480, help="the limit for the compiles")
    arguments = parser.parse_args()
    context, workers, rows = multiprocessing.get_context("spawn"), {}, []
    with tempfile.TemporaryDirectory() as caches:
        for name, backend in itertools.product(arguments.names, arguments.backend or VARIANTS):
            ours, theirs = context.Pipe()
            process = context.Process(target=compete, args=(name, backend, f"{caches}/{name}-{backend}", theirs))
            process.start()
            theirs.close()
            workers[name, backend] = process, ours
        deadline = time.monotonic() + arguments.seconds
        for process, pipe in workers.values():
            if not pipe.poll(max(deadline - time.monotonic(), 0)):
                process.kill()
        for (name, backend), (process, pipe) in workers.items():
            try:
                pipe.send(pipe.recv())
                for row in pipe.recv():
                    rows.append(row)
                    print(json.dumps(row), flush=True)
            except (EOFError, ConnectionError):
                print(f"{name} under {backend} has ended, or run out of time", flush=True)
            process.kill()
            process.join()
    summarize(rows)


if __name__ == "__main__":
    main()
