"""Graphs written by hand."""

import ctypes
import io
import numbers
import os
import reprlib
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from atlas import _builder_capi as capi
from atlas import _sizes
from atlas._arrays import on_host
from atlas._errors import raise_if_shortage, reporting_shortages
from atlas._files import check_replaces_none
from atlas._sizes import Extent, Size
from atlas._tensor import Tensor, type_name


def _spell(value: Any) -> str:
    """An option's value as the C API's text."""
    if isinstance(value, str):
        return value
    if isinstance(value, Size):
        return value.text
    if isinstance(value, numbers.Integral | np.bool_):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value))
    if isinstance(value, np.ndarray):
        return _spell(value.tolist())
    if isinstance(value, Sequence):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, type | np.dtype):
        return type_name(value)
    raise capi.mistake(f"an option must be a word, a number, a size or a list, not {value!r}")


def _bfloat_bits(value: Any) -> np.ndarray[Any, Any]:
    """Rounds to the nearest bfloat16, which NumPy itself lacks."""
    reals = np.asarray(value, np.float32)
    bits = np.where(np.isnan(reals), np.float32("nan"), reals).view(np.uint32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16)


class GraphBuilder:
    """Builds a graph, for Session or compile. A mistake raises Error at the line that made it.

    g = atlas.GraphBuilder()
    x = g.input("x", (g.dim("batch", 1, 64), 784))
    g.output("y", atlas.ops.relu(x @ w + b))
    session = atlas.Session(g)
    """

    __module__ = "atlas"

    def __init__(self) -> None:
        self.handle = ctypes.c_void_p()
        capi.function("graph_create")(self.handle)
        weakref.finalize(self, capi.function("graph_free"), self.handle)
        self._dimensions: dict[str, Extent] = {}
        self.files_read: list[Path] = []
        """Those of its weights and custom ops, which no output may replace."""

    def __reduce__(self) -> Any:
        raise capi.mistake("a graph cannot be copied or pickled; save it")

    def __str__(self) -> str:
        """As MLIR, without the weights."""
        return self._write(capi.LISTING).decode()

    def dim(self, name: str, min: int, max: int) -> Extent:
        """A dimension that takes its value from an input's shape. Later shapes may also give just its name."""
        self.apply("dim", name=name, min=min, max=max)
        self._dimensions[name] = _sizes.parse(f"{name}[{min}:{max}]")
        return self._dimensions[name]

    def input(
        self, name: str, shape: Sequence[Extent | str], dtype: DTypeLike = "float32", *, weight: bool = False
    ) -> Tensor:
        """`weight` says that it is one of the model's weights, which GPUs then load early, and prepare together."""
        return self.op("input", name=name, shape=self._resolve(shape), type=type_name(dtype), weight=int(weight))

    def output(self, name: str, value: Tensor) -> None:
        self.apply("output", value, name=name)

    def state(
        self,
        name: str,
        shape: Sequence[Extent | str] | None = None,
        dtype: DTypeLike | None = None,
        *,
        initial: Tensor | ArrayLike | None = None,
    ) -> Tensor:
        """A tensor that stays on the device between runs. It starts as zeros of `shape`, or as `initial`."""
        if (shape is None) == (initial is None):
            raise capi.mistake("a state needs either a shape or an initial value")
        return self._declare_stored("state", name, shape, dtype, initial)

    def update(self, state: Tensor, value: Tensor) -> None:
        """Says what `state` holds in the next run."""
        self.apply("update", state, value)

    def parameter(
        self,
        name: str,
        value: Tensor | ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        shape: Sequence[int] | None = None,
    ) -> Tensor:
        """A weight that `set_weights` can replace. It starts as `value`; one with a `shape` alone must be set first."""
        if (shape is None) == (value is None):
            raise capi.mistake("a parameter needs either a value or a shape")
        return self._declare_stored("parameter", name, shape, dtype, value)

    def _declare_stored(
        self,
        kind: str,
        name: str,
        shape: Sequence[Extent | str] | None,
        dtype: DTypeLike | None,
        initial: Tensor | ArrayLike | None,
    ) -> Tensor:
        if shape is not None:
            return self.op(kind, name=name, shape=self._resolve(shape), type=type_name(dtype or "float32"))
        if not isinstance(initial, Tensor):
            initial = self.constant(initial, dtype)
        return self.op(kind, initial.astype(dtype or initial.dtype), name=name)

    @reporting_shortages
    def constant(self, value: Any, dtype: DTypeLike | None = None, name: str = "") -> Tensor:
        """A copy of an array. Python's floats become float32. A `name` makes it a weight."""
        wanted = None if dtype is None else type_name(dtype)
        is_bfloat = (wanted or str(getattr(value, "dtype", ""))).endswith("bfloat16")
        try:
            array = _bfloat_bits(on_host(value)) if is_bfloat else np.asarray(on_host(value), wanted)
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise_if_shortage(error)
            raise capi.mistake(f"cannot make a constant: {error}") from None
        if array.dtype.kind in "OSU":
            raise capi.mistake(f"cannot make a constant of {reprlib.repr(value)}")
        if wanted is None and array.dtype == np.float64 and not hasattr(value, "dtype"):
            array = array.astype(np.float32)
        array = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
        shape, number = (ctypes.c_int64 * array.ndim)(*array.shape), ctypes.c_int64()
        description = capi.encode(name), b"bfloat16" if is_bfloat else array.dtype.name.encode(), shape, array.ndim
        capi.function("graph_add_constant")(self.handle, *description, array.ctypes.data, array.nbytes, number)
        return Tensor(self, number.value)

    def arange(self, count: Extent) -> Tensor:
        """0, 1, 2... in int64."""
        return self.op("iota", count=count)

    def load_weights(self, source: str | os.PathLike[str] | Mapping[str, Any], prefix: str = "") -> None:
        """Reads a .safetensors file, an .npy file, a folder of .npy files, or a dict such as a state_dict."""
        if isinstance(source, Mapping):
            for name, value in source.items():
                self.constant(value, name=prefix + name)
        else:
            self.apply("load_weights", path=os.fspath(source), prefix=prefix)
            path = Path(source).absolute()
            self.files_read += path.glob("*.npy") if path.is_dir() else [path]

    def weight(self, name: str) -> Tensor:
        return self.op("weight", name=name)

    def op(self, name: str, /, *inputs: Any, **options: Any) -> Tensor:
        """The first result of an ONNX operator, a custom op or one of the builder's own.

        An input is a tensor, an array, or None to leave it out. An option sets the attribute or the input of its name.
        """
        results = self.apply(name, *inputs, **options)
        if not results:
            raise capi.mistake(f"{name}: it has no result")
        return results[0]

    def apply(self, name: str, /, *inputs: Any, **options: Any) -> list[Tensor]:
        """As `op`, with all the results. `outputs=N` asks an ONNX operator for optional ones."""
        return self._call("graph_apply", name, inputs, options)[0]

    def apply_library(self, name: str, /, *inputs: Any, **options: Any) -> tuple[list[Tensor], dict[str, str]]:
        """Adds a graph of atlas.library by name. Returns its results, and what it chose for itself."""
        return self._call("graph_apply_library", name, inputs, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an .mlir or an .mlirbc file, which atlas-compile reads."""
        check_replaces_none(path, self.files_read)
        capi.function("graph_save")(self.handle, capi.encode(os.fspath(path)))

    def to_bytecode(self) -> bytes:
        """The contents of an .mlirbc file."""
        return self._write(capi.BYTECODE)

    @reporting_shortages
    def _write(self, form: int) -> bytes:
        written = io.BytesIO()
        failures: list[BaseException] = []

        def append(_: int, data: int, size: int) -> None:
            try:
                written.write((ctypes.c_char * size).from_address(data))
            except BaseException as failure:  # ctypes would only print it.
                failures.append(failure)

        capi.function("graph_write")(self.handle, form, capi.Writer(append), None)
        if failures:
            raise failures[0]
        return written.getvalue()

    def _site(self) -> str:
        """The name of the op that is being added."""
        return capi.site()

    def _resolve(self, shape: Sequence[Extent | str]) -> list[Extent]:
        if isinstance(shape, str) or not isinstance(shape, Sequence):
            raise capi.mistake(f"a shape must be a tuple, not {shape!r}")
        for extent in shape:
            if isinstance(extent, str) and extent not in self._dimensions:
                raise capi.mistake(f"there is no dimension '{extent}'; declare it with dim('{extent}', MIN, MAX)")
        return [self._dimensions[extent] if isinstance(extent, str) else extent for extent in shape]

    def _number(self, value: Any) -> int:
        if value is None:
            return capi.NO_VALUE
        tensor = value if isinstance(value, Tensor) else self.constant(value)
        if tensor.graph is not self:
            raise capi.mistake("an input belongs to another graph")
        return tensor.number

    def _call(
        self, function: str, name: str, inputs: Sequence[Any], options: Mapping[str, Any]
    ) -> tuple[list[Tensor], dict[str, str]]:
        values = (ctypes.c_int64 * len(inputs))(*map(self._number, inputs))
        given = {key: _spell(value) for key, value in options.items() if value is not None}
        texts = [capi.Option(capi.encode(key), capi.encode(text)) for key, text in given.items()]
        call = capi.Call(capi.encode(name), values, len(values), (capi.Option * len(texts))(*texts), len(texts))
        results = capi.Results()
        capi.function("graph_set_site")(self.handle, capi.encode(self._site()))
        capi.function(function)(self.handle, call, results)
        choices = {choice.name.decode(): choice.value.decode() for choice in results.choices[: results.choice_count]}
        return [Tensor(self, number) for number in results.values[: results.count]], choices
