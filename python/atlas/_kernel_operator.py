"""Kernel operators that compile themselves."""

import collections
import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

import numpy as np

from atlas._errors import Error
from atlas._graph import GraphBuilder
from atlas._locks import ProcessLock
from atlas._native import device_properties
from atlas._session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack


class KernelOptions(TypedDict, total=False):
    """Each method takes those that concern it; see docs/library.md."""

    kernel: Literal["gaussian", "laplacian", "cauchy"]
    bandwidth: float
    method: Literal["auto", "direct", "fft", "nystrom", "random_features"]
    tolerance: float
    exact: bool
    features: int
    landmarks: int
    seed: int
    target: str
    memory: float
    grid: Sequence[int]
    spacing: float | Sequence[float]
    periodic: bool
    scales: Sequence[float]
    weights: Sequence[float]


class KernelChoice(NamedTuple):
    method: str
    approximate: bool
    error: float | None
    """The relative error to expect, if the points or a sample of them are known."""


def read_choice(choices: Mapping[str, str]) -> KernelChoice:
    error = float(choices["error"]) if "error" in choices else None
    return KernelChoice(choices["method"], choices["approximate"] == "1", error)


class OperatorCache:
    """The compiled operators that were used last."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: collections.OrderedDict[Hashable, Session] = collections.OrderedDict()
        self._lock = ProcessLock()

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        with self._lock.get():
            self._entries.clear()

    def get(self, key: Hashable, make: Callable[[], Session]) -> Session:
        entry = self._entries.get(key) or make()
        with self._lock.get():
            self._entries[key] = entry
            self._entries.move_to_end(key)
            while len(self._entries) > max(self.capacity, 0):
                self._entries.popitem(last=False)
        return entry


operator_cache = OperatorCache(capacity=16)


def _target(device: str) -> str:
    try:
        return "cpu" if device == "cpu" else f"sm_{device_properties(device.replace('auto', 'cuda')).capability}"
    except Error:
        return "cpu"  # Session reports a GPU that is missing.


def _dtype(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def _copy_of(array: Any) -> Any:
    return array.clone() if hasattr(array, "clone") else copy.copy(array)


class KernelOperator:
    """Multiplies by the matrix of a kernel between all pairs of points, without storing it.

    K = KernelOperator(points, kernel="gaussian", bandwidth=0.1)
    result = K @ values

    The points are [n, d], or None with the option `grid`. The values are [n] or [n, k]. Either may be anything that
    Session takes. The points are copied. The first use of each shape of values chooses a method, and compiles.
    """

    __module__ = "atlas.library"

    def __init__(
        self, points: Any = None, *, device: str = "auto", precision: str = "fp32", **options: "Unpack[KernelOptions]"
    ) -> None:
        if points is not None and len(getattr(points, "shape", ())) != 2:
            raise Error("the points must be an array of the shape [n, d]")
        if (points is None) == (options.get("grid") is None):
            raise Error("a kernel operator needs either points or a grid")
        self._points, self._device, self._precision = _copy_of(points), device, precision
        self._options: dict[str, Any] = {"target": _target(device), **options}
        self._choices: dict[Hashable, dict[str, str]] = {}

    def __matmul__(self, values: Any) -> Any:
        if len(getattr(values, "shape", ())) not in (1, 2):
            raise Error("the values must be an array of the shape [n] or [n, k]")
        shape, dtype = tuple(values.shape), _dtype(values)
        choices = self._choose(shape[0], math.prod(shape[1:]), dtype)
        # What was learnt from the points becomes options, so that other points can share the compiled operator.
        options = self._options | {name: choices[name] for name in ("method", "grid", "spacing") if name in choices}
        options.pop("tolerance", None)
        if "safe_products" in choices:
            options["exact"] = False
        feed = {"values": values} if "grid" in choices else {"values": values, "points": self._points}

        def make() -> Session:
            graph = GraphBuilder()
            columns, *points = (graph.input(name, tuple(array.shape), _dtype(array)) for name, array in feed.items())
            columns = columns[:, None] if len(shape) == 1 else columns
            (product,), _ = graph.apply_library("kernel_operator", columns, *points, **options)
            graph.output("product", product.reshape(shape))
            return Session(graph, self._device, precision=self._precision)

        types = tuple((tuple(array.shape), _dtype(array)) for array in feed.values())
        spelled = repr(sorted((name, np.asarray(value).tolist()) for name, value in options.items()))
        return operator_cache.get((types, self._device, self._precision, spelled), make).run(None, feed)[0]

    def choice(self, columns: int = 1) -> KernelChoice:
        """The method for so many columns of values, of the points' dtype. This compiles nothing."""
        if self._points is None:
            return read_choice(self._choose(int(np.prod(self._options["grid"])), columns, "float32"))
        return read_choice(self._choose(self._points.shape[0], columns, _dtype(self._points)))

    def _choose(self, rows: int, columns: int, dtype: str) -> dict[str, str]:
        if (key := (rows, columns, dtype)) not in self._choices:
            graph = GraphBuilder()
            values = graph.input("values", (rows, columns), dtype)
            points = None if self._points is None else graph.constant(self._points, _dtype(self._points))
            self._choices[key] = graph.apply_library("kernel_operator", values, points, **self._options)[1]
        return self._choices[key]
