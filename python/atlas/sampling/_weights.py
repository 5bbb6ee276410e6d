"""A sampler's weights on the host, which are what its programs are loaded from."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from atlas import _arrays
from atlas._errors import Error
from atlas.sampling import _lora
from atlas.sampling._pipeline import Array

# A weight with four axes is a filter, and is stored with its input channels last.
CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
NewWeights = Mapping[str, Any] | str | os.PathLike[str]


def read_safetensors(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """The tensors, and the file's metadata."""
    import ml_dtypes  # noqa: F401 - It gives NumPy bfloat16.
    import safetensors

    if not path.is_file():
        raise Error(f"{path}: there is no such file", "io_error")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise Error(f"{path}: cannot read it as a .safetensors file: {error}", "io_error") from None


def _as_in_pytorch(weight: Array) -> Array:
    return weight.transpose(CHANNELS_FIRST) if weight.ndim == len(CHANNELS_FIRST) else weight


def _as_floats(name: object, value: Any) -> Array:
    if not isinstance(name, str):
        raise Error(f"a weight's name must be a str, not {name!r}")
    try:
        return np.asarray(_arrays.on_host(value), np.float32)
    except (TypeError, ValueError) as error:
        raise Error(f"'{name}' is not an array of numbers: {error}") from None


class Weights:
    """The model's own, with those that have been replaced, and at most one adapter on top."""

    def __init__(self, own: Mapping[str, Array]) -> None:
        self._own = own
        self._base, self.current = dict(own), dict(own)
        self._adapter: dict[str, _lora.Update] = {}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: _as_in_pytorch(weight).shape for name, weight in self._own.items()}

    def replace(self, new: NewWeights, scale: float | None) -> None:
        """A failure changes nothing."""
        metadata: Mapping[str, str] = {}
        if isinstance(new, str | os.PathLike):
            new, metadata = read_safetensors(Path(new))
        if not isinstance(new, Mapping):
            raise Error(f"the weights must be a dict by name or a .safetensors file, not a {type(new).__name__}")
        given = {name: _as_floats(name, value) for name, value in new.items()}
        base, adapter = self._base, self._adapter
        if _lora.is_adapter(given):
            adapter = _lora.read(given, metadata, self.shapes(), 1.0 if scale is None else scale)
        elif scale is not None:
            raise Error("scale is for a LoRA adapter, and these are whole weights")
        else:
            base = base | {name: self._to_store(name, value) for name, value in given.items()}
        current = dict(base)
        for name, update in adapter.items():
            if adapter is self._adapter and base[name] is self._base[name]:
                current[name] = self.current[name]
            else:
                current[name] = self._to_store(name, update.added_to(_as_in_pytorch(base[name]).astype(np.float32)))
        self._base, self._adapter, self.current = base, adapter, current

    def reset(self) -> None:
        self._base, self._adapter, self.current = dict(self._own), {}, dict(self._own)

    def _to_store(self, name: str, value: Array) -> Array:
        if name not in self._own:
            nearest = [own for own in self._own if own.endswith(f".{name}")] or difflib.get_close_matches(
                name, self._own
            )
            hint = f"the nearest name is '{nearest[0]}'" if nearest else "get_parameters() lists them"
            raise Error(f"the model has no weight '{name}'; {hint}")
        own = _as_in_pytorch(self._own[name])
        if value.shape != own.shape:
            raise Error(f"'{name}' has the shape {list(value.shape)}, but the model takes {list(own.shape)}")
        with np.errstate(over="ignore"):
            stored = np.array(value.transpose(CHANNELS_LAST) if value.ndim == 4 else value, own.dtype, order="C")
        if not np.isfinite(stored).all():
            raise Error(f"'{name}' has values that are not finite in {own.dtype.name}")
        return stored
