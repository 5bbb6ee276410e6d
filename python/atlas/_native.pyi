"""The extension module that python/native builds: the runtime's C API, as classes.

A call that can take long releases the GIL, and on the main thread runs signal handlers. Failures raise atlas.Error.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from atlas._arrays import Library
from atlas._locks import ProcessLock

class Port:
    """An input, an output, a parameter or a tensor of the state, as the model declares it."""

    name: str
    shape: list[int | str]
    dtype: str
    label: str
    """For errors: "input 'x'"."""
    is_written: bool

class Model:
    """An artifact, loaded for one device."""

    device: str
    fallback_reason: str | None
    inputs: list[Port]
    outputs: list[Port]
    states: list[Port]
    parameters: list[Port]
    dimensions: dict[str, tuple[int, int | None]]
    def __init__(self, source: Path | bytes, device: str, /) -> None: ...
    def takes(self, shapes: Sequence[Sequence[int]], /) -> bool:
        """Whether inputs of these shapes, in the model's order, pass the checks that come before a first run."""
    def set_weights(self, given: dict[int, Any], library: Library, stream: int, /) -> None:
        """Takes arrays by the parameters' positions. Those on a GPU are read after the work so far on `stream`."""
    def load_weights(self, path: Path, /) -> None: ...
    def copy_weights(self, source: Model, positions: Sequence[int], /) -> None:
        """Gives it the values that these parameters of `source` have, by their names."""

class Tiling:
    def __init__(
        self, tile_size: int, overlap: float, window: int, channels_last: bool, if_needed: bool, /
    ) -> None: ...

class ContextPool:
    """A session's contexts. Each call borrows one; if the model has state, threads wait for their `turn` at it."""

    def __init__(self, model: Model, threads: int, turn: ProcessLock, /) -> None: ...
    def run(
        self,
        values: list[Any],
        given: dict[int, Any],
        library: Library,
        stream: int | None,
        waits: bool,
        tiling: Tiling | None,
    ) -> list[Any]:
        """Takes the inputs in the model's order, and arrays for some outputs by position. `library` makes the rest.

        A `stream` of None is the context's own. A run that is tiled, or that can meet bad data, always waits.
        """
    def benchmark(self, values: list[Any], library: Library, stream: int | None) -> float:
        """A run's microseconds: the median of nine rounds of about 20 ms."""
    def check(self) -> None:
        """Raises for bad data that the runs of any idle context have met."""
    def synchronize(self) -> None:
        """Waits for the first idle context's runs, and for nothing that came to their stream after them."""
    def set_workspace(self, address: int, size: int, /) -> None:
        """Has the first idle context work in the caller's memory. A lone thread always runs on that one."""
    def reset_state(self) -> None: ...
    def read_state(self, library: Library, /) -> list[Any]: ...
    def write_state(self, given: dict[int, Any], library: Library, /) -> None:
        """Replaces the tensors at those positions, and keeps the others."""
    def counters(self) -> dict[str, float]: ...
    def member_counters(self) -> list[dict[str, Any]]: ...

class Batcher:
    def __init__(
        self, model: Model, max_rows: int, max_delay_us: int, queue_capacity: int, workers: int, threads: int, /
    ) -> None: ...
    def run(self, values: list[Any], library: Library, /) -> list[Any]: ...
    def counters(self) -> dict[str, int]: ...

class Function:
    """A model that is called on the tensors of a library that has DLPack's C exchange API."""

    def __init__(
        self,
        model: Model,
        inputs: Sequence[tuple[int, Sequence[int] | None]],
        outputs: Sequence[tuple[Sequence[int], object]],
        library: object,
        threads: int,
        waits: bool,
        /,
    ) -> None:
        """An input is an argument's position and its axes, in their order in memory. With None the argument is an
        integer n, which the model takes as the shape [n, 0]. An output is its axes and the library's dtype.

        `library` has `tensor_type`, the dtype `byte`, `empty(shape, strides, dtype)` for the model's device, and
        `make_dense(tensor, axes)` for an argument that the runtime cannot read where it is. A call that `waits`
        raises for its own bad data.
        """
    def call(self, arguments: Sequence[Any], /) -> list[Any]:
        """Takes a list or a tuple."""

def identities(arguments: Sequence[Any], positions: bytes, /) -> bytes:
    """A key for which objects are at `positions`, an array of uint32, of a list or a tuple."""

class DeviceMemory:
    """Memory from the pool of a model's device. Copies follow the default stream's work, and are waited for."""

    def __init__(self, model: Model, /) -> None: ...
    def allocate(self, size: int, /) -> int: ...
    def deallocate(self, address: int, /) -> None: ...
    def upload(self, device_address: int, host_address: int, size: int, /) -> None: ...
    def download(self, host_address: int, device_address: int, size: int, /) -> None: ...

class BorrowedTensor:
    """Describes a DLPack capsule's dense, writable tensor, and keeps it alive."""

    address: int
    shape: list[int]
    dtype: tuple[int, int]
    """DLPack's code, and the bits."""
    device: tuple[int, int]
    """DLPack's type, and the ordinal."""
    def __init__(self, capsule: object, /) -> None: ...

def to_dlpack(
    address: int, shape: Sequence[int], dtype: tuple[int, int], device: tuple[int, int], owner: object, /
) -> object:
    """A capsule for a dense tensor, which keeps `owner` alive."""

class DeviceProperties:
    name: str
    capability: int
    """90 for 9.0, and 0 for the CPU."""
    free_bytes: int
    total_bytes: int
    tf32: int
    bf16: int

class DeviceProfile:
    name: str
    precision: str
    batch_rows: int

class MemoryUsage:
    used_bytes: int
    peak_used_bytes: int
    idle_bytes: int
    limit_bytes: int

class MemoryForecast:
    weight_bytes: int
    swap_bytes: int
    workspace_bytes: int
    persistent_bytes: int

def forecast_memory(artifact: bytes, device: str, inputs: Sequence[tuple[int, Sequence[int]]], /) -> MemoryForecast:
    """An input is ONNX's number for its type, and its shape."""

def device_profile(device: str, /) -> DeviceProfile: ...
def memory_usage(device: str, /) -> MemoryUsage: ...
def count_gpus() -> int: ...
def device_properties(device: str, /) -> DeviceProperties: ...
def set_memory_limit(device: str, limit: int, /) -> None: ...
def release_memory(device: str, /) -> None: ...
def swap_cancel_predicate(predicate: Callable[[], bool] | None) -> Callable[[], bool] | None:
    """This thread's long calls ask it every 50 ms, and fail as "cancelled" if it is true. Returns the last one."""

def start_trace() -> None: ...
def stop_trace(path: bytes | None) -> None: ...
def create_nccl_id() -> bytes: ...
def join_ranks(
    device: str, rank: int, ranks: int, nccl_id: bytes | None, id_file: bytes | None, timeout_seconds: float
) -> None: ...
def place_among_ranks() -> tuple[int, int]: ...
def leave_ranks() -> None: ...
