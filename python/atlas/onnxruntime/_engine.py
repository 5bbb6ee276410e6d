"""Runs an InferenceSession's model on atlas.Session."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from atlas import _arrays, _native
from atlas._compiler import CompileOptions
from atlas._errors import Error, reporting_shortages
from atlas._session import Session
from atlas.onnxruntime import _tensors
from atlas.onnxruntime._options import RunOptions
from atlas.onnxruntime._providers import Placement
from atlas.onnxruntime._tensors import Tensor

_TERMINATED = "Exiting due to terminate flag being set to true."


class _QuietSession(Session):
    """Keeps its warnings for the caller, whose options say whether to show them."""

    notes: tuple[str, ...] = ()

    def _warn(self, note: str) -> None:
        self.notes += (note,)


class Engine:
    """Raises atlas.Error."""

    def __init__(self, source: Path | bytes, placement: Placement, threads: int, options: CompileOptions) -> None:
        self.session = _QuietSession(source, placement.device, threads=threads, **options)
        self.device = self.session.device
        self._stream = placement.stream
        general = self.session._general
        self._plain_outputs = {
            output.name for output in self.session.get_outputs() if general and general.results.is_plain(output.name)
        }
        """Those that are known to be one tensor of the artifact's, and so can be written in place."""

    @reporting_shortages
    def run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Tensor],
        run_options: RunOptions | None,
        out: Mapping[str, Tensor] | None = None,
        keeps_outputs: bool = False,
    ) -> list[Any]:
        """Outputs that are not in `out` are made on the host, or if `keeps_outputs` on the session's device."""
        if run_options is not None and not isinstance(run_options, RunOptions):
            raise TypeError(f"run_options must be a RunOptions or None, not a {type(run_options).__name__}")
        session = self.session
        library = _arrays.NUMPY
        if self.device == "cpu":
            feed = {name: _tensors.to_host(tensor) for name, tensor in feed.items()}
        elif self._stream or keeps_outputs or any(map(_is_on_gpu, (*feed.values(), *(out or {}).values()))):
            # The default stream, unless the caller named one, orders the run after the work that made its tensors.
            library = _tensors.GpuLibrary(self.device, self._stream, keeps_outputs)
        if run_options is None:
            return session._run(names, feed, out, None, library)

        outer = _native.swap_cancel_predicate(lambda: run_options.terminate)
        try:
            if not run_options.terminate:
                return session._run(names, feed, out, None, library)
        except Error as error:
            if error.code != "cancelled":
                raise
        finally:
            _native.swap_cancel_predicate(outer)
        raise Error(_TERMINATED, "cancelled")

    def run_into(
        self, targets: Mapping[str, Tensor | str], feed: Mapping[str, Tensor], run_options: RunOptions | None
    ) -> dict[str, Tensor]:
        """Writes each output to its tensor, or to a new one on its device."""
        out = {
            name: target
            for name, target in targets.items()
            if not isinstance(target, str) and self._can_write(name, target, feed)
        }
        others = [target for name, target in targets.items() if name not in out]
        keeps_outputs = any(target == self.device for target in others if isinstance(target, str))
        results: dict[str, Tensor] = {}
        for name, result in zip(targets, self.run(list(targets), feed, run_options, out, keeps_outputs)):
            target = targets[name]
            results[name] = _tensors.to_device(result, target) if isinstance(target, str) else target
            if isinstance(target, str):
                continue
            if result.shape != target.shape:
                raise Error(f"output '{name}' has the shape {list(result.shape)}, but its array {list(target.shape)}")
            if name not in out:
                _tensors.copy(target, result)
        return results

    def _can_write(self, name: str, target: Tensor, feed: Mapping[str, Tensor]) -> bool:
        """Whether the run itself can write an output there. If not, it is copied afterwards."""
        is_in_reach = _tensors.device_of(target) in ("cpu", self.device)
        is_read = any(_tensors.overlap(target, tensor) for tensor in feed.values())
        return is_in_reach and not is_read and name in self._plain_outputs


def _is_on_gpu(tensor: Tensor) -> bool:
    return isinstance(tensor, _tensors.DeviceTensor)
