"""The parameters of a session, which may have several artifacts loaded."""

import difflib
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from atlas import _arrays
from atlas._errors import Error
from atlas._locks import ProcessLock
from atlas._native import Model
from atlas._signature import Signature

NewWeights = Mapping[str, Any] | str | os.PathLike[str]


def _memory_of(value: Any) -> object:
    """Equal for the names that a `state_dict` has for tied weights."""
    return (value.data_ptr(), value.shape, value.stride()) if hasattr(value, "data_ptr") else id(value)


class Weights:
    """Swaps go to one model, which is kept. Any other copies from it before its next run. Threads may share it."""

    def __init__(self, model: Model | None) -> None:
        self._lock = ProcessLock()
        self._model: Model | None = None
        self._signature: Signature | None = None
        self._replaced: set[str] = set()
        self._swaps = 0
        self._swaps_seen: weakref.WeakKeyDictionary[Model, int] = weakref.WeakKeyDictionary()
        if model:
            self._keep(model)

    def _keep(self, model: Model) -> None:
        self._signature, self._model = Signature(model.parameters, "parameter"), model

    @property
    def signature(self) -> Signature:
        if not self._signature:
            raise Error("the model is compiled for each kind of input, so its parameters are known only after a run")
        return self._signature

    def replace(self, weights: NewWeights) -> None:
        if not isinstance(weights, Mapping | str | os.PathLike):
            raise Error(f"the weights must be a dict by name or a .safetensors file, not a {type(weights).__name__}")
        if not (names := self.signature.positions):
            raise Error("the model has no parameters; compile it with parameters=[...]")
        with self._lock.get():
            # It is noted first, as Ctrl-C may end the call after the swap is made.
            before, self._swaps = self._replaced, self._swaps + 1
            self._replaced = before | (names.keys() & (weights if isinstance(weights, Mapping) else names))
            try:
                self._swap(weights)
            except Error:
                self._replaced = before
                raise

    def _swap(self, weights: NewWeights) -> None:
        assert self._model
        if not isinstance(weights, Mapping):
            return self._model.load_weights(Path(weights))
        known = self.signature.positions
        tied = (
            {_memory_of(value) for name, value in weights.items() if name in known} if weights.keys() - known else set()
        )
        given = {
            self._position(name): value
            for name, value in weights.items()
            if name in known or _memory_of(value) not in tied
        }
        library, _ = _arrays.choose_library(list(given.values()))
        return self._model.set_weights(given, library, library.stream() or _arrays.DEFAULT_STREAM)

    def _position(self, name: str) -> int:
        names = self.signature.positions
        if name not in names:
            nearest = difflib.get_close_matches(str(name), names, n=1)
            hint = f"the nearest name is '{nearest[0]}'" if nearest else "get_parameters() lists them"
            raise Error(f"the model has no parameter {name!r}; {hint}")
        return names[name]

    def bring_up_to_date(self, model: Model) -> None:
        """Call it before a run on `model`."""
        if model is self._model or (self._model and self._swaps_seen.get(model, 0) == self._swaps):
            return
        with self._lock.get():
            if not self._model:
                self._keep(model)
            elif model is not self._model and self._swaps_seen.get(model, 0) != self._swaps:
                own = {port.name for port in model.parameters}
                if fixed := self._replaced - own - {port.name for port in model.inputs}:
                    raise Error(f"the weight '{min(fixed)}' has been replaced, but these inputs need it as a constant")
                model.copy_weights(self._model, [self.signature.positions[name] for name in self._replaced & own])
                self._swaps_seen[model] = self._swaps
