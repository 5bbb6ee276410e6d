"""InferenceSession."""

import concurrent.futures
import contextlib
import copy
import os
import time
import traceback
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from atlas import _devices, _loading
from atlas._compiler import CompileOptions, read_source
from atlas._declaration import Declaration, OpenAxis
from atlas._errors import Error, ModelWarning
from atlas.onnxruntime import _errors, _metadata, _providers
from atlas.onnxruntime._binding import IOBinding
from atlas.onnxruntime._engine import Engine
from atlas.onnxruntime._metadata import ModelMetadata, NodeArg
from atlas.onnxruntime._options import RunOptions, SessionOptions
from atlas.onnxruntime._process import WARNING_SEVERITY, AtlasOptions, defaults
from atlas.onnxruntime._providers import Placement, ProviderOptions, Providers
from atlas.onnxruntime._tensors import Array, Tensor
from atlas.onnxruntime._value import OrtValue, to_tensor

# Each run in flight has a workspace of its own, so more would only take memory.
_MAX_ASYNC_RUNS = 4


class InferenceSession:
    """Compiles an ONNX model, or finds it in ATLAS's cache, and runs it. Threads may share a session.

    The model may also be an .atlas artifact. Beside ONNX Runtime's keywords, it takes those of AtlasOptions.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"the model must be a path or bytes, not a {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be a SessionOptions or None, not {type(sess_options)}")
        source = read_source(path_or_bytes)
        self._source = source.absolute() if isinstance(source, Path) else source  # It may be compiled again later.
        # Libraries read these two of ONNX Runtime's, private though they are.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._options = copy.deepcopy(sess_options or SessionOptions())
        self._atlas_options = {
            **defaults.options,
            **{k: kwargs[k] for k in AtlasOptions.__annotations__ if k in kwargs},
        }
        self._may_fall_back = int(kwargs.get("enable_fallback", 1)) == 1
        self._metadata = ModelMetadata()
        self._declaration: Declaration | None = None
        if not _loading.is_artifact(source):
            self._metadata, self._declaration = _metadata.read_file(source)
        self._workers = concurrent.futures.ThreadPoolExecutor(_MAX_ASYNC_RUNS, "atlas-run")
        self._profile = contextlib.ExitStack()
        self._profile_path, self._profile_start_ns = "", 0

        notes = self._load(providers, provider_options)
        if path := self._options.optimized_model_filepath:
            notes.append(
                f"{path} is not written, as ATLAS makes no ONNX file; it keeps the compiled model in its cache"
            )
        if self._options.enable_profiling:
            notes += self._start_profiling()
        self._warn(notes)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """A run may feed these. The first that does compiles the model with them as inputs."""
        return list(map(_metadata.describe_declared, self._declaration.overridable)) if self._declaration else []

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        """The first has the whole model."""
        return list(self._placement.providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._placement.providers)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Loads the model again. If that fails, the session stays as it was."""
        self._warn(self._load(providers, provider_options))

    def enable_fallback(self) -> None:
        """Lets `set_providers` fall back to the CPU, with a warning."""
        self._may_fall_back = True

    def disable_fallback(self) -> None:
        self._may_fall_back = False

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        """Returns the outputs named, or all of them. An input is a NumPy array, a list or an OrtValue."""
        return self._run(output_names, self._convert(input_feed), run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """The outputs are on the host. To leave them on a GPU, use `io_binding`."""
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, "")`, or else `callback([], user_data, message)`."""
        feed = self._convert(input_feed)

        def run_and_report() -> None:
            try:
                outputs, message = self._run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            try:
                callback(outputs, user_data, message)
            except Exception:  # There is no caller to raise it to.
                traceback.print_exc()

        self._workers.submit(run_and_report)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def end_profiling(self) -> str:
        """Writes the trace that `enable_profiling` began, and returns its path; or "" if there is none."""
        path, self._profile_path = self._profile_path, ""
        self._profile.close()
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start_ns

    def _load(self, providers: Providers | None, provider_options: ProviderOptions | None) -> list[str]:
        """Returns what the caller should be warned of."""
        notes: list[str] = []
        try:
            placement, engine = self._place(providers, provider_options, notes)
        except Error as error:
            raise _errors.translate(error) from None
        if self._declaration:
            fixed = self._fixed_extents()
            inputs = [_metadata.describe_declared(value, fixed) for value in self._declaration.inputs]
            outputs = list(map(_metadata.describe_declared, self._declaration.outputs))
            if engine.session._general:
                outputs = _metadata.describe_outputs(self._declaration, engine.session.get_outputs())
        else:
            inputs = _metadata.describe_compiled(engine.session.get_inputs())
            outputs = _metadata.describe_compiled(engine.session.get_outputs())
        self._placement, self._engine, self._inputs, self._outputs = placement, engine, inputs, outputs
        self._feedable = {value.name: value for value in (*inputs, *self.get_overridable_initializers())}
        return [*notes, *engine.session.notes]

    def _place(
        self, providers: Providers | None, provider_options: ProviderOptions | None, notes: list[str]
    ) -> tuple[Placement, Engine]:
        placement = None
        try:
            placement = _providers.place(providers, provider_options, notes.append)
            return placement, self._compile(placement)
        except ValueError as error:
            if not self._may_fall_back or placement:
                raise
            notes.append(f"running on the CPU: {error}")
        except Error as error:
            is_on_gpu = placement is not None and placement.device != "cpu"
            if not (self._may_fall_back and is_on_gpu and error.code in ("unavailable", "out_of_memory")):
                raise
            notes.append(f"running on the CPU: {error}")
        return _providers.ON_CPU, self._compile(_providers.ON_CPU)

    def _compile(self, placement: Placement) -> Engine:
        if placement.device == "cpu" and self._options._entries.get("session.disable_cpu_ep_fallback") == "1":
            raise _errors.Fail.saying("the model would run on the CPU, but session.disable_cpu_ep_fallback is set")
        threads = max(self._options.intra_op_num_threads, 0)
        return Engine(self._source, placement, threads, self._compile_options(placement))

    def _compile_options(self, placement: Placement) -> CompileOptions:
        if not self._declaration:
            return {}
        options = cast(CompileOptions, dict(self._atlas_options))
        if defaults.seed is not None:
            options["seed"] = defaults.seed % 2**64
        if not placement.allows_tf32 and options.get("precision") in (None, "tf32"):
            options["precision"] = "fp32"
        # One set of options serves all of an application's models, so each takes the dimensions that it has.
        known = {axis.dimension for axis in self._declaration.open_axes}
        dims = {name: size for name, size in (options.get("dims") or {}).items() if name in known or "data." in name}
        options["dims"] = dims | {axis.dimension: extent for axis, extent in self._fixed_extents().items()}
        return options

    def _fixed_extents(self) -> dict[OpenAxis, int]:
        extents = {}
        for axis in self._declaration.open_axes if self._declaration else ():
            by_denotation = self._options._extents_by_denotation.get(axis.denotation.lower())
            if (extent := self._options._extents_by_name.get(axis.name, by_denotation)) is not None:
                extents[axis] = extent
        return extents

    def _start_profiling(self) -> list[str]:
        """Returns what the caller should be warned of."""
        path = f"{self._options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        try:
            self._profile.enter_context(_devices.trace(os.path.abspath(path)))
        except Error as error:
            return [f"the session is not profiled: {error}"]
        weakref.finalize(self, self._profile.close)
        self._profile_path, self._profile_start_ns = path, time.time_ns()
        return []

    def _warn(self, notes: list[str]) -> None:
        severity = self._options.log_severity_level
        if (severity if severity >= 0 else defaults.log_severity) <= WARNING_SEVERITY:
            for note in notes:
                warnings.warn(note, ModelWarning, stacklevel=3)

    def _convert(self, feed: Mapping[str, Any]) -> dict[str, Tensor]:
        """A value of None counts as absent."""
        required = (value.name for value in self._inputs if not value.type.startswith("optional"))
        if missing := [name for name in required if name not in feed]:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).")
        tensors = {}
        for name, value in feed.items():
            if value is None:
                continue
            if name not in self._feedable:
                raise _errors.InvalidArgument.saying(
                    f"the model has no input {name!r}; it has: {', '.join(self._feedable)}"
                )
            tensors[name] = to_tensor(value, self._feedable[name])
        return tensors

    def _run(self, names: Sequence[str] | None, feed: dict[str, Tensor], run_options: RunOptions | None) -> list[Array]:
        if isinstance(names, str) and names:
            raise TypeError(f"output_names must be a list or None, as in [{names!r}]")
        try:
            return self._engine.run(names or None, feed, run_options)
        except Error as error:
            raise _errors.translate(error) from None
