"""Times `torch.compile(backend="atlas")` on a GPU, as a user calls it: `backend.py [NAME...]`, of the group `wide`.

Each model and variant has a process and empty caches of its own. They compile side by side, and are then timed one at
a time. A line of JSON gives each one's microseconds, the seconds of its first call, and its relative error against
PyTorch in fp32. For ATLAS, `host_us` is the host's time in the function that Dynamo calls.
"""

from __future__ import annotations

import argparse
import copy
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

PEER = "inductor"
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "frozen": {"options": {"freeze": True}},
    PEER: {"mode": "reduce-overhead"},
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


def compete(name: str, variant: str, caches: str, parent: Connection) -> None:
    torch.set_grad_enabled(False)
    os.environ.update(dict.fromkeys(("ATLAS_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"), caches))
    torch._dynamo.config.allow_rnn = variant != PEER  # Inductor would unroll it, and is faster with cuDNN's.
    with torch.device("cuda"):
        module, feed = WORKLOADS[name].build()
    inputs = list(feed.values())
    exact = first(copy.deepcopy(module).float()(*(x.float() if x.is_floating_point() else x for x in inputs)))

    def error_of(function: Any) -> float:
        return float(f"{(first(function(*inputs)) - exact).norm() / exact.norm():.2g}")

    spy = Spy()
    settings = VARIANTS[variant] | ({} if variant == PEER else {"backend": spy})
    eager_error, compiled = error_of(module), torch.compile(module, **settings)
    started, spent = time.monotonic(), processor_seconds()
    row = {
        "error": error_of(compiled),
        "eager_error": eager_error,
        "first_call_s": round(time.monotonic() - started, 1),
        "first_call_cpu_s": round(processor_seconds() - spent, 1),
    }
    torch.cuda.empty_cache()
    parent.send(None)
    parent.recv()
    row["us"] = peers.microseconds(lambda: compiled(*inputs))
    parent.send(row if variant == PEER else row | {"host_us": spy.host_microseconds()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(WORKLOADS))
    parser.add_argument("--variant", action="append", choices=VARIANTS, help="by default, all")
    parser.add_argument("--seconds", type=float, default=480, help="the limit for the compiles")
    arguments = parser.parse_args()
    context, workers = multiprocessing.get_context("spawn"), {}
    rows: dict[str, dict[str, dict[str, float]]] = {variant: {} for variant in VARIANTS}
    with tempfile.TemporaryDirectory() as caches:
        for name in arguments.names:
            for variant in arguments.variant or VARIANTS:
                ours, theirs = context.Pipe()
                process = context.Process(target=compete, args=(name, variant, f"{caches}/{name}-{variant}", theirs))
                process.start()
                theirs.close()
                workers[name, variant] = process, ours
        deadline = time.monotonic() + arguments.seconds
        for process, pipe in workers.values():
            if not pipe.poll(max(deadline - time.monotonic(), 0)):
                process.kill()
        for (name, variant), (process, pipe) in workers.items():
            try:
                pipe.send(pipe.recv())
                row = pipe.recv()
                rows[variant][name] = row
            except (EOFError, ConnectionError):
                row = {"failed": "it ended, or ran out of time"}
            print(json.dumps({"name": name, "variant": variant} | row), flush=True)
            process.kill()
    peer = rows.pop(PEER)
    for (variant, own), figure in itertools.product(rows.items(), ("us", "first_call_s", "first_call_cpu_s")):
        if gains := [peer[name][figure] / own[name][figure] for name in own.keys() & peer.keys()]:
            print(f"{variant}, {figure}: {statistics.geometric_mean(gains):.2f}x Inductor, {min(gains):.2f}x at least")


if __name__ == "__main__":
    main()
