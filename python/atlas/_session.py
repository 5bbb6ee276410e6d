"""A model that is ready to run."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from atlas import _arrays, _cache, _loading
from atlas._compiler import CompileOptions, ModelSource
from atlas._errors import Error, ModelWarning, reporting_shortages
from atlas._locks import ProcessLock
from atlas._native import ContextPool
from atlas._signature import Signature, TensorInfo
from atlas._tiling import Tiling

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Session:
    """Compiles a model, or finds it in the cache, and loads it on a device. Threads may share a session.

    `model` is an ONNX model or an .atlas artifact, as a path or as bytes; an onnx.ModelProto; or a GraphBuilder.
    `device` is "cpu", "cuda", "cuda:N", or "auto", which warns when it falls back to the CPU. Several devices are
    a list, as in "cuda:0,cuda:1", or "ranks".
    `cache` is a folder for compiled models, True for the usual one, or False for none.
    `threads` is how many a run on the CPU uses; 0 follows the affinity mask and the CPU quota.
    The other keywords are those of CompileOptions.
    """

    __module__ = "atlas"

    def __init__(
        self,
        model: ModelSource,
        device: str = "auto",
        *,
        cache: bool | str | os.PathLike[str] = True,
        threads: int = 0,
        **options: "Unpack[CompileOptions]",
    ) -> None:
        if not isinstance(threads, int) or not 0 <= threads < 2**31:
            raise Error(f"threads must be a positive integer, or 0 for the default; not {threads!r}")
        self._threads = threads
        folder = _cache.default_folder() if cache is True else Path(cache) if cache else None
        self._model, notes = _loading.load(model, device, folder, options)
        self._inputs = Signature(self._model.inputs, "input")
        self._outputs = Signature(self._model.outputs, "output")
        self._states = Signature(self._model.states, "state")
        self._contexts = ContextPool(self._model, threads, ProcessLock())
        for note in notes:
            self._warn(note)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(side.positions) for side in (self._inputs, self._outputs))
        return f"<atlas.Session ({inputs}) -> ({outputs}) on {self.device}>"

    def __reduce__(self) -> Any:
        raise Error("a session cannot be copied or pickled; make another, which finds the model in the cache")

    @property
    def device(self) -> str:
        """Where the model runs: "cpu" or "cuda:N"."""
        return self._model.device

    @property
    def dims(self) -> dict[str, tuple[int, int]]:
        """The least and the greatest value of each named dimension."""
        return self._model.dimensions

    def member_counters(self) -> list[dict[str, Any]]:
        """For a session on several devices or ranks: each one's rows, time, memory and traffic so far."""
        return self._contexts.member_counters()

    def get_inputs(self) -> list[TensorInfo]:
        return list(self._inputs.tensors)

    def get_outputs(self) -> list[TensorInfo]:
        return list(self._outputs.tensors)

    @reporting_shortages
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        out: Mapping[str, Any] | None = None,
        tiling: Tiling | None = None,
    ) -> list[Any]:
        """Returns the outputs named, or all of them.

        Inputs are NumPy arrays, or anything with DLPack. If one is a PyTorch tensor or a CuPy array, so are the
        outputs; on a GPU, the run then joins that library's current stream. `out` gives arrays to write outputs to.
        `tiling` runs the model on overlapping tiles of an image, and blends the results.
        """
        return self._run(output_names, input_feed, out, tiling, None)

    def check(self) -> None:
        """Raises if a finished replay of a captured run has met bad data, such as an index out of range."""
        self._contexts.check()

    @reporting_shortages
    def benchmark(self, input_feed: Mapping[str, Any]) -> float:
        """The microseconds that a run takes, less its copies, timed as `atlas-run --bench` does. The state stays."""
        values = self._order_inputs(input_feed)
        library, _ = _arrays.choose_library(values)
        return self._contexts.benchmark(values, library, library.stream())

    def reset_state(self) -> None:
        """Makes the next run as the first: a cache is empty again, and the batch size may change."""
        self._contexts.reset_state()

    @reporting_shortages
    def get_state(self) -> dict[str, np.ndarray[Any, Any]]:
        """A copy of each tensor of the state, by its input's name, in the type that it is stored in."""
        return dict(zip(self._states.positions, self._contexts.read_state(_arrays.NUMPY)))

    @reporting_shortages
    def set_state(self, state: Mapping[str, Any]) -> None:
        """Replaces the tensors named, with arrays on the host as `get_state` gives them, and keeps the others.

        Their shapes set the state's dimensions, such as a cache's length. A failure changes nothing.
        """
        if not isinstance(state, Mapping):
            raise Error(f"the state must be a dict by name, not a {type(state).__name__}")
        if given := {self._states.position(name): array for name, array in state.items()}:
            self._contexts.write_state(given, _arrays.NUMPY)

    def fork(self) -> "Session":
        """Another session on the same loaded code and weights, with a fresh state of its own."""
        session = object.__new__(type(self))
        session.__dict__.update(self.__dict__)
        session._contexts = ContextPool(self._model, self._threads, ProcessLock())
        return session

    def _warn(self, note: str) -> None:
        warnings.warn(note, ModelWarning, stacklevel=3)

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        tiling: Tiling | None,
        library: _arrays.Library | None,
    ) -> list[Any]:
        """If a `library` is given, it makes the outputs whatever the inputs are, and the run is waited for."""
        wanted, values = self._find_outputs(output_names), self._order_inputs(input_feed)
        given = {self._outputs.position(name): array for name, array in out.items()} if out else {}
        if tiling is not None and not isinstance(tiling, Tiling):
            raise Error(f"tiling must be an atlas.Tiling or None, not a {type(tiling).__name__}")
        library, waits = (library, True) if library else _arrays.choose_library([*values, *given.values()])
        tiles = tiling._describe() if tiling else None
        arrays = self._contexts.run(values, given, library, library.stream(), waits, tiles)
        return [arrays[position] for position in wanted] if wanted else arrays

    def _find_outputs(self, names: Sequence[str] | None) -> list[int]:
        if isinstance(names, str):
            raise Error(f"output_names must be a list or None, as in [{names!r}]")
        return list(map(self._outputs.position, names)) if names else []

    def _order_inputs(self, feed: Mapping[str, Any]) -> list[Any]:
        names = self._inputs.positions
        if not isinstance(feed, (dict, Mapping)):  # The test for a dict is much the faster.
            raise Error(f"the inputs must be a dict by name, not a {type(feed).__name__}")
        if feed.keys() != names.keys():
            self._refuse_names(feed)
        return list(map(feed.__getitem__, names))

    def _refuse_names(self, feed: Mapping[str, Any]) -> NoReturn:
        if kept := feed.keys() & self._states.positions.keys():
            raise Error(f"{min(kept)!r} is state, which the session supplies itself")
        for name in feed:
            self._inputs.position(name)
        missing = ", ".join(repr(name) for name in self._inputs.positions if name not in feed)
        raise Error(f"these inputs are missing: {missing}")
