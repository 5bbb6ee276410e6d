"""Execution providers, which here only choose a device and its settings."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from atlas._devices import gpu_names

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]

_CUDA_DEFAULTS = {"device_id": "0", "use_tf32": "1", "user_compute_stream": "0"}
_BOOLEANS = {"0": False, "False": False, "false": False, "1": True, "True": True, "true": True}


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if gpu_names() else [CPU]


def get_device() -> str:
    return "GPU" if gpu_names() else "CPU"


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where and how a session runs."""

    providers: dict[str, dict[str, str]]
    """The options of each provider. The first has the whole model."""
    device: str = "cpu"
    allows_tf32: bool = True
    stream: int = 0
    """The caller's CUDA stream, or 0."""


ON_CPU = Placement({CPU: {}})


def place(providers: Providers | None, options: ProviderOptions | None, warn: Callable[[str], None]) -> Placement:
    """Follows the first provider that this machine has. Raises ValueError for a malformed request."""
    requests = _pair(providers, options) if providers is not None else []
    chosen: dict[str, dict[str, str]] = {}
    for name, settings in requests or [(name, {}) for name in get_available_providers()]:
        if name in chosen:
            warn(f"provider '{name}' is listed twice; the first counts")
        elif name == CPU:  # Asking what else there is would start the driver.
            chosen[CPU] = {}
        elif name in get_available_providers():
            chosen[name] = _CUDA_DEFAULTS | {str(key): str(value) for key, value in settings.items()}
        else:
            warn(f"provider '{name}' is not available; there are: {', '.join(get_available_providers())}")
    chosen.setdefault(CPU, {})
    if next(iter(chosen)) == CPU:
        return Placement(chosen)

    cuda = chosen[CUDA]
    if cuda["use_tf32"] not in _BOOLEANS:
        raise ValueError(f"use_tf32 must be 0 or 1, not '{cuda['use_tf32']}'")
    for key in ("device_id", "user_compute_stream"):
        if not cuda[key].isdecimal():
            raise ValueError(f"{key} must be a number, not '{cuda[key]}'")
    device = f"cuda:{int(cuda['device_id'])}"
    return Placement(chosen, device, _BOOLEANS[cuda["use_tf32"]], int(cuda["user_compute_stream"]))


def _pair(providers: Providers, options: ProviderOptions | None) -> list[tuple[str, Mapping[Any, Any]]]:
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ValueError(f"providers must be a list, not a {type(providers).__name__}")
    entries: Sequence[object] = providers
    if options is not None:
        if not isinstance(options, Sequence) or len(options) != len(providers):
            raise ValueError("provider_options must be a list with a dict for each provider")
        entries = list(zip(providers, options))
    pairs: list[tuple[str, Mapping[Any, Any]]] = []
    for entry in entries:
        match entry:
            case str(name):
                pairs.append((name, {}))
            case (str(name), Mapping() as settings):
                pairs.append((name, settings))
            case _:
                raise ValueError(f"a provider must be a name, or a name and a dict of options; not {entry!r}")
    return pairs
