"""A model that is ready to run."""

import contextlib
import operator
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from atlas import _arrays, _cache, _declaration, _files, _loading
from atlas._compiler import CompileOptions, Job, ModelSource, Refusal, files_behind, read_source
from atlas._containers import Containers
from atlas._errors import Error, ModelWarning, reporting_shortages
from atlas._program import Feed, Program
from atlas._protobuf import MalformedError
from atlas._signature import TensorInfo
from atlas._source import KeptSource
from atlas._specialization import Interface
from atlas._specializer import Specializer
from atlas._state import MovingState
from atlas._tiling import Tiling
from atlas._weights import NewWeights, Weights

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Result = TypeVar("_Result")


def _keep(source: Path | bytes) -> tuple[KeptSource, _declaration.Declaration] | None:
    """None unless it is an ONNX model that can be read again. The compiler says what is wrong with a file."""
    with contextlib.suppress(OSError, ValueError, MalformedError):
        if (isinstance(source, bytes) or source.is_file()) and not _loading.is_artifact(source):
            kept, model = KeptSource(source), _declaration.read_model(source)
            if model.has(_declaration.ModelField.GRAPH):
                return kept, _declaration.declare(model)
    return None


class Session:
    """Compiles a model, or finds it in the cache, and loads it on a device. Threads may share a session.

    `model` is an ONNX model or an .atlas artifact, as a path or as bytes; an onnx.ModelProto; a GraphBuilder; or a
    program of `torch.export`, or the path of its .pt2 file.
    `device` is "cpu", "cuda", "cuda:N", or "auto", which warns when it falls back to the CPU. Several devices are
    a list, as in "cuda:0,cuda:1", or "ranks".
    `cache` is a folder for compiled models, True for the usual one, or False for none.
    `threads` is how many a run on the CPU uses; 0 follows the affinity mask and the CPU quota.
    `specialize` lets a run compile the model for inputs that its general artifact does not take.
    The other keywords are those of CompileOptions.
    """

    __module__ = "atlas"

    @reporting_shortages
    def __init__(
        self,
        model: ModelSource,
        device: str = "auto",
        *,
        cache: bool | str | os.PathLike[str] = True,
        threads: int = 0,
        specialize: bool = True,
        **options: "Unpack[CompileOptions]",
    ) -> None:
        if not isinstance(threads, int) or not 0 <= threads < 2**31:
            raise Error(f"threads must be a positive integer, or 0 for the default; not {threads!r}")
        folder = _cache.choose_folder(cache)
        job = Job.describe(read_source(model), options)
        # Ranks must load the same artifacts at the same time, which no one of them can bring about.
        kept = _keep(job.source) if specialize and not str(device).startswith("ranks") else None
        general, self._device, fallback_reason = _loading.load(job, device, folder, options)

        self._general: Program | None = None
        """For every input that the options allow. A model may have none."""
        self._specializer: Specializer | None = None
        if kept:
            interface = Interface(kept[1], job)
            if isinstance(general, Refusal) or interface.takes_other_feeds:
                self._specializer = Specializer(kept[0], interface, job, self._device, folder, threads, general)
        if not isinstance(general, Refusal):
            self._general, self._device = Program(general.model, threads), general.model.device
            paths = [job.source] if isinstance(job.source, Path) else []
            _files.note_sources(general.model, [*paths, *files_behind(model, options)])
            if general.log:
                self._warn(general.log)
        elif not self._specializer:
            raise general
        self._operands = Containers(self._general.inputs.tensors if self._general else self._interface().get_inputs())
        self._weights = Weights(self._general.model if self._general else None)
        self._start_state()
        if fallback_reason:
            self._warn(f"running on the CPU: {fallback_reason}")

    def _start_state(self) -> None:
        general = self._general
        self._state = MovingState(general) if self._specializer and (not general or general.states.tensors) else None
        self._direct = None if self._state else general
        """The program that a run tries first, with no more ado."""

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(tensor.name for tensor in side) for side in (self.get_inputs(), self.get_outputs())
        )
        return f"<atlas.Session ({inputs}) -> ({outputs}) on {self.device}>"

    def __reduce__(self) -> Any:
        raise Error("a session cannot be copied or pickled; make another, which finds the model in the cache")

    @property
    def device(self) -> str:
        """Where the model runs: "cpu" or "cuda:N"."""
        return self._device

    @property
    def dims(self) -> dict[str, tuple[int, int | None]]:
        """The least and the greatest value of each named dimension. None is no bound."""
        return dict(self._general.model.dimensions) if self._general else self._interface().dims()

    @property
    def specializations(self) -> list[str]:
        """The further flags of each artifact that is loaded for particular inputs, the last used last."""
        return [assumed.describe() for assumed, _ in self._specializer.loaded()] if self._specializer else []

    def member_counters(self) -> list[dict[str, Any]]:
        """For a session on several devices or ranks: each one's rows, time, memory and traffic so far."""
        return self._require_general("member_counters").contexts.member_counters()

    def get_inputs(self) -> list[TensorInfo]:
        return list(self._operands.values)

    def get_outputs(self) -> list[TensorInfo]:
        return list((self._general.results if self._general else Containers(self._interface().get_outputs())).values)

    def get_parameters(self) -> list[TensorInfo]:
        """The weights that `set_weights` can replace."""
        return list(self._weights.signature.tensors)

    @reporting_shortages
    def set_weights(self, weights: NewWeights) -> None:
        """Replaces some or all parameters, by arrays or DLPack tensors by name, or by those of a .safetensors file.

        They are copied, and nothing is compiled. A run in another thread sees the old weights or the new, and a
        failure changes nothing. Forks and batchers of the session share its weights.
        """
        self._weights.replace(weights)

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
        A sequence is a list of arrays, and an optional that is empty is None.
        `tiling` runs the model on overlapping tiles of an image, and blends the results.
        """
        return self._run(output_names, input_feed, out, tiling, None)

    def check(self) -> None:
        """Raises if a finished replay of a captured run has met bad data, such as an index out of range."""
        others = [program for _, program in self._specializer.loaded()] if self._specializer else []
        for program in filter(None, (self._general, *others)):
            program.contexts.check()

    @reporting_shortages
    def benchmark(self, input_feed: Mapping[str, Any]) -> float:
        """The microseconds that a run takes, less its copies, timed as `atlas-run --bench` does. The state stays."""
        feed = self._operands.pack(input_feed)
        return self._dispatch(feed, lambda program: program.benchmark(feed), advances_state=False)

    def reset_state(self) -> None:
        """Makes the next run as the first: a cache is empty again, and the batch size may change."""
        (self._state or self._require_general("state")).reset_state()

    @reporting_shortages
    def get_state(self) -> dict[str, np.ndarray[Any, Any]]:
        """A copy of each tensor of the state, by its input's name, in the type that it is stored in."""
        return (self._state or self._require_general("state")).get_state()

    @reporting_shortages
    def set_state(self, state: Mapping[str, Any]) -> None:
        """Replaces the tensors named, with arrays on the host as `get_state` gives them, and keeps the others.

        Their shapes set the state's dimensions, such as a cache's length. A failure changes nothing.
        """
        if not isinstance(state, Mapping):
            raise Error(f"the state must be a dict by name, not a {type(state).__name__}")
        (self._state or self._require_general("state")).set_state(state)

    def fork(self) -> "Session":
        """Another session on the same loaded code and weights, with a fresh state of its own."""
        session = object.__new__(type(self))
        session.__dict__.update(self.__dict__)
        session._general = self._general and self._general.fork()
        session._start_state()
        return session

    def _warn(self, note: str) -> None:
        warnings.warn(note, ModelWarning, stacklevel=4)

    def _interface(self) -> Interface:
        assert self._specializer
        return self._specializer.interface

    def _require_general(self, purpose: str) -> Program:
        if not self._general:
            assert self._specializer
            raise Error(f"{purpose} needs one artifact for all inputs, and there is none\n{self._specializer.refusal}")
        return self._general

    def _run(
        self,
        output_names: Sequence[str] | None,
        feed: Feed,
        out: Feed | None,
        tiling: Tiling | None,
        library: _arrays.Library | None,
    ) -> list[Any]:
        """As `_dispatch`, which would add to the time of the usual run."""
        failure = None
        if self._operands.companions:
            feed = self._operands.pack(feed)
        if self._direct:
            try:
                return self._direct.run(feed, output_names, out, tiling, library)
            except Error as error:
                # A tiled run's inputs are not meant to fit the artifact.
                if not self._specializer or tiling is not None:
                    raise
                failure = error.with_traceback(None)  # Or it and this frame would keep each other, and the feed.
        return self._dispatch(feed, operator.methodcaller("run", feed, output_names, out, tiling, library), failure)

    def _dispatch(
        self,
        feed: Feed,
        action: Callable[[Program], _Result],
        failure: Error | None = None,
        advances_state: bool = True,
    ) -> _Result:
        """Calls `action` with a program that takes the feed. `failure` is the general one's, if that has been tried."""

        def attempt(program: Program) -> _Result:
            self._weights.bring_up_to_date(program.model)
            if self._state and program.states.tensors:
                return self._state.run(program, action, advances_state)
            return action(program)

        if self._general and not failure:
            try:
                return attempt(self._general)
            except Error as error:
                failure = error.with_traceback(None)
        if not self._specializer:
            assert failure
            raise failure
        return self._specializer.run(feed, attempt, (self._general, failure) if self._general and failure else None)
