"""The machine's devices, their memory, and traces of what runs on them."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator

from atlas import _files, _native
from atlas._errors import Error

_NO_LIMIT = 2**64 - 1


@dataclasses.dataclass(frozen=True)
class Device:
    __module__ = "atlas"

    device: str
    """As Session takes it: "cpu" or "cuda:N"."""
    name: str
    capability: tuple[int, int] | None
    free_bytes: int
    total_bytes: int
    tf32: bool
    bf16: bool


def _describe(device: str) -> Device:
    found = _native.device_properties(device)
    capability = divmod(found.capability, 10) if found.capability else None
    sizes = found.free_bytes, found.total_bytes
    return Device(device, found.name, capability, *sizes, bool(found.tf32), bool(found.bf16))


def gpu_names() -> list[str]:
    try:
        return [f"cuda:{i}" for i in range(_native.count_gpus())]
    except Error:
        return []


def devices() -> list[Device]:
    """The GPUs, if there are any, and then the CPU."""
    return [_describe(name) for name in (*gpu_names(), "cpu")]


def set_memory_limit(device: str, limit: int | None) -> None:
    """Caps the bytes that all sessions on a device may hold together. None lifts the cap."""
    if limit is not None and not 0 <= limit <= _NO_LIMIT:
        raise Error(f"the limit must be a number of bytes or None, not {limit}")
    _native.set_memory_limit(device, _NO_LIMIT if limit is None else limit)


def release_memory(device: str) -> None:
    """Hands back the memory that ATLAS keeps for reuse, so that another library can have it."""
    _native.release_memory(device)


@contextlib.contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes a timeline of every run within the block, for Perfetto."""
    _files.check_replaces_none(path, _files.sources_of_live_models())
    _native.start_trace()
    try:
        yield
    finally:
        try:
            _files.check_replaces_none(path, _files.sources_of_live_models())
            _native.stop_trace(os.fsencode(path))
        except Error:
            _native.stop_trace(None)
            raise
