"""Turns graphs into artifacts, several at a time, through the cache."""

import concurrent.futures
import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from atlas import _cache, _loading
from atlas._compiler import Job
from atlas._errors import Error, ModelWarning
from atlas.sampling._pipeline import Code


class Graph(NamedTuple):
    bytecode: bytes
    parameters: list[str]


class Traced(NamedTuple):
    graphs: dict[str, Graph]
    findings: Any = None
    """Whatever else tracing has found out, as JSON."""


class Compiler:
    def __init__(self, device: str, target: str | None, precision: str, cache: Path | None) -> None:
        if target is not None and not isinstance(target, str):
            raise Error(f'target must be a str such as "h100" or "cuda,cpu", not {target!r}')
        self.device, self.target, self._cache = device, target, cache
        self._machine = _loading.identity_of(device)
        # The graphs have their 16-bit types already, and "tf32" keeps those.
        self._precision = "fp32" if precision == "fp32" else "tf32"

    def remember(self, key: object, trace: Callable[[], Traced]) -> Traced:
        """What `trace` gives, which is cached unless `key` is None."""

        def pack() -> tuple[bytes, Any]:
            graphs, findings = trace()
            listed = [(name, len(graph.bytecode), graph.parameters) for name, graph in graphs.items()]
            return b"".join(graph.bytecode for graph in graphs.values()), [listed, findings]

        data, (listed, findings) = _cache.remember(None if key is None else self._cache, key, pack)
        graphs, start = {}, 0
        for name, size, parameters in listed:
            graphs[name], start = Graph(data[start : start + size], parameters), start + size
        return Traced(graphs, findings)

    def _compile(self, graph: Graph, target: str | None) -> tuple[bytes, str]:
        is_cpu = self.device == "cpu"
        target = target or self.target or ("cpu_native" if is_cpu else "cuda_native")
        # With one plan for all sizes, the batch cannot change the order of any sum.
        job = Job.describe(graph.bytecode, {"precision": self._precision, "size_classes": [], "target": target})
        job = dataclasses.replace(job, gpus=() if is_cpu else (self.device,))
        return _cache.load_artifact(job, self._machine, self._cache)

    def compile(
        self,
        graphs: Iterable[tuple[str, Graph]],
        target: str | None = None,
        meanwhile: Callable[[], None] | None = None,
    ) -> dict[str, Code]:
        """Each graph is compiled while the next is made. `meanwhile` is called after the last has been started."""
        pool = concurrent.futures.ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) // 4, 1))
        try:
            jobs = {name: (graph, pool.submit(self._compile, graph, target)) for name, graph in graphs}
            if meanwhile:
                meanwhile()
            codes = {}
            for name, (graph, job) in jobs.items():
                artifact, log = job.result()
                codes[name] = Code(artifact, graph.parameters)
                if log:
                    warnings.warn(f"the program '{name}': {log}", ModelWarning, stacklevel=2)
            return codes
        finally:
            pool.shutdown(cancel_futures=True)
