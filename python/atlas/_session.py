"""A model that is ready to run."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atlas import _arrays, _cache, _loading
from atlas._compiler import CompileOptions, ModelSource, read_source
from atlas._errors import Error, ModelWarning
from atlas._runtime import Context, Model, Operand, Shape, Signature, TensorInfo

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _check_names(names: Iterable[str], signature: Signature, role: str) -> None:
    for name in names:
        if not isinstance(name, str) or name not in signature.positions:
            raise Error(f"the model has no {role} {name!r}; it has: {', '.join(signature.positions) or 'none'}")


class Session:
    """Compiles a model, or finds it in the cache, and loads it on a device. Threads may share a session.

    `model` is an ONNX model or an .atlas artifact, as a path or as bytes, or an onnx.ModelProto.
    `device` is "cpu", "cuda", "cuda:N", or "auto", which warns when it falls back to the CPU.
    `cache` is a folder for compiled models, True for the usual one, or False for none.
    The other keywords are those of CompileOptions.
    """

    __module__ = "atlas"

    def __init__(
        self,
        model: ModelSource,
        device: str = "auto",
        *,
        cache: bool | str | os.PathLike[str] = True,
        **options: "Unpack[CompileOptions]",
    ) -> None:
        folder = _cache.default_folder() if cache is True else Path(cache) if cache else None
        loaded, notes = _loading.load(read_source(model), device, folder, options)
        self._open(loaded)
        for note in notes:
            warnings.warn(note, ModelWarning, stacklevel=2)

    def _open(self, model: Model) -> None:
        self._model = model
        self._idle = [Context(model)]

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(side.positions) for side in (self._model.inputs, self._model.outputs))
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
        return dict(self._model.dimensions)

    def get_inputs(self) -> list[TensorInfo]:
        return list(self._model.inputs.tensors)

    def get_outputs(self) -> list[TensorInfo]:
        return list(self._model.outputs.tensors)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        out: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """Returns the outputs named, or all of them.

        Inputs are NumPy arrays, or anything with DLPack. If one is a PyTorch tensor or a CuPy array, so are the
        outputs; on a GPU, the run then joins that library's current stream. `out` gives arrays to write outputs to.
        """
        model, out = self._model, out or {}
        values = self._order_inputs(input_feed)
        if isinstance(output_names, str):
            raise Error(f"output_names must be a list or None, as in [{output_names!r}]")
        _check_names([*(output_names or ()), *out], model.outputs, "output")
        library, is_ordered = _arrays.choose_library([*values, *out.values()])

        with self._context() as context:
            stream = library.stream()
            stream = context.own_stream if stream is None else stream
            inputs = [_arrays.borrow(*pair, model.device, stream) for pair in zip(values, model.inputs.tensors)]
            tensors = model.describe_inputs(inputs)
            outputs = [
                self._borrow_output(out[declared.name], declared, shape, stream)
                if declared.name in out
                else library.empty(shape, declared.dtype)
                for declared, shape in zip(model.outputs.tensors, context.output_shapes(tensors))
            ]
            context.use_stream(stream)
            context.run(tensors, model.describe_outputs(outputs), wait=not is_ordered)

        names = output_names or model.outputs.positions
        return [out[name] if name in out else outputs[model.outputs.positions[name]].owner for name in names]

    def _order_inputs(self, feed: Mapping[str, Any]) -> list[Any]:
        signature = self._model.inputs
        if not isinstance(feed, Mapping):
            raise Error(f"the inputs must be a dict by name, not a {type(feed).__name__}")
        if feed.keys() != signature.positions.keys():
            _check_names(feed, signature, "input")
            missing = ", ".join(repr(name) for name in signature.positions if name not in feed)
            raise Error(f"these inputs are missing: {missing}")
        return [feed[name] for name in signature.positions]

    def _borrow_output(self, value: Any, declared: TensorInfo, shape: Shape, stream: int) -> Operand:
        operand = _arrays.borrow(value, declared, self.device, stream, writing=True)
        if operand.shape != shape:
            raise Error(f"output '{declared.name}' has the shape {list(shape)}, but its array {list(operand.shape)}")
        return operand

    @contextlib.contextmanager
    def _context(self) -> Iterator[Context]:
        """Each thread that is running has a context, and so a workspace, to itself."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = Context(self._model)
        try:
            yield context
        finally:
            self._idle.append(context)
