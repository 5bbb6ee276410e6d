"""Kernel operators that compile themselves."""

import collections
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from atlas._errors import Error
from atlas._graph import GraphBuilder
from atlas._runtime import device_properties
from atlas._session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack


class KernelOptions(TypedDict, total=False):
    """Each method takes those that concern it; see docs/library.md."""

    kernel: Literal["gaussian", "laplacian", "cauchy"]
    bandwidth: float
    method: Literal["auto", "direct", "fft", "nystrom", "random_features"]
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


class OperatorCache:
    """The compiled operators that were used last."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: collections.OrderedDict[Hashable, Session] = collections.OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def get(self, key: Hashable, make: Callable[[], Session]) -> Session:
        entry = self._entries.get(key) or make()
        with self._lock:
            self._entries[key] = entry
            self._entries.move_to_end(key)
            while len(self._entries) > max(self.capacity, 0):
                self._entries.popitem(last=False)
        return entry


operator_cache = OperatorCache(capacity=16)


def _as_grid(points: np.ndarray[Any, Any]) -> KernelOptions:
    """The grid and its spacing, if the points are a grid's in row-major order, to within their rounding."""
    if not 1 <= points.shape[1] <= 3 or points.dtype not in (np.float32, np.float16) or not np.isfinite(points).all():
        return {}
    axes = [np.unique(column).astype(np.float64) for column in points.T]
    grid = [len(axis) for axis in axes]
    if not len(points) or math.prod(grid) != len(points):
        return {}
    ideal = np.meshgrid(*(np.linspace(axis[0], axis[-1], len(axis)) for axis in axes), indexing="ij")
    spacing = [float(axis[-1] - axis[0]) / (len(axis) - 1) if len(axis) > 1 else 1.0 for axis in axes]
    for column, wanted, step in zip(points.T, ideal, spacing):
        rounding = 2 * float(np.finfo(points.dtype).eps) * np.abs(wanted).max()
        if np.abs(column - wanted.ravel()).max() > min(rounding, 1e-3 * step):
            return {}
    return {"grid": grid, "spacing": spacing}


def _target(device: str) -> str:
    try:
        return "cpu" if device == "cpu" else f"sm_{device_properties(device.replace('auto', 'cuda')).capability}"
    except Error:
        return "cpu"  # Session reports a GPU that is missing.


def _dtype(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


class KernelOperator:
    """Multiplies by the matrix of a kernel between all pairs of points, without storing it.

    K = KernelOperator(points, kernel="gaussian", bandwidth=0.1)
    result = K @ values

    The points are [n, d], or None with the option `grid`; a NumPy array that holds a grid is recognised. The values are
    [n] or [n, k]. Either may be anything that Session takes. Each shape of values is compiled on its first use.
    """

    __module__ = "atlas.library"

    def __init__(
        self, points: Any = None, *, device: str = "auto", precision: str = "fp32", **options: "Unpack[KernelOptions]"
    ) -> None:
        if points is not None and len(getattr(points, "shape", ())) != 2:
            raise Error("the points must be an array of the shape [n, d]")
        if points is None and "grid" not in options:
            raise Error("a kernel operator needs points or a grid")
        self._points, self._device, self._precision = points, device, precision
        self._options: dict[str, Any] = {"target": _target(device), **options}
        may_be_grid = isinstance(points, np.ndarray) and options.get("method", "auto") in ("auto", "fft")
        if may_be_grid and "grid" not in options and (grid := _as_grid(points)):
            self._points, self._options = None, self._options | grid
        if self._points is not None and _dtype(points) == "float32":
            self._options.setdefault("exact", precision == "fp32")

    def __matmul__(self, values: Any) -> Any:
        if len(getattr(values, "shape", ())) not in (1, 2):
            raise Error("the values must be an array of the shape [n] or [n, k]")
        feed = {"values": values} if self._points is None else {"values": values, "points": self._points}
        return self._compiled(tuple(values.shape), _dtype(values)).run(None, feed)[0]

    def choice(self, columns: int = 1) -> tuple[str, bool]:
        """The method for values of so many columns, and whether it is approximate. This compiles nothing."""
        points = self._points
        count = math.prod(self._options["grid"]) if points is None else points.shape[0]
        return self._build((count, columns), "float32" if points is None else _dtype(points))[1:]

    def _build(self, shape: tuple[int, ...], dtype: str) -> tuple[GraphBuilder, str, bool]:
        graph = GraphBuilder()
        values = graph.input("values", shape, dtype)
        points = None if self._points is None else graph.input("points", self._points.shape, _dtype(self._points))
        columns = values[:, None] if len(shape) == 1 else values
        (product,), choices = graph.apply_library("kernel_operator", columns, points, **self._options)
        graph.output("product", product.reshape(shape))
        return graph, choices["method"], choices["approximate"] == "1"

    def _compiled(self, shape: tuple[int, ...], dtype: str) -> Session:
        def make() -> Session:
            return Session(self._build(shape, dtype)[0], self._device, precision=self._precision)

        points = None if self._points is None else (tuple(self._points.shape), _dtype(self._points))
        options = sorted((name, np.asarray(value).tolist()) for name, value in self._options.items())
        return operator_cache.get((shape, dtype, points, self._device, self._precision, repr(options)), make)
