"""The array libraries that a run takes tensors from, and makes its outputs with.

None but NumPy is imported here: a caller who has a PyTorch tensor has imported PyTorch.
"""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from atlas._errors import Error, raise_if_shortage
from atlas._native import Port

# DLPack's device types: the CPU and pinned memory, and CUDA's plain and managed memory.
_ON_HOST, _ON_GPU = (1, 3), (2, 13)
# The protocol forbids 0, the default stream's handle, and has this number for it.
DEFAULT_STREAM = 1
_ONLY_NUMPY = frozenset({np.ndarray})


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error("NumPy has no bfloat16: install ml_dtypes, or pass PyTorch tensors", "unavailable") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


class Library:
    """NumPy, and the base of the others. The native module calls `empty`, `trim` and `export`."""

    is_on_gpu = False

    def stream(self) -> int | None:
        """The CUDA stream that the caller's work on this library's arrays is going to, if they are on a GPU."""
        return None

    def empty(self, shape: list[int], dtype: str) -> Any:
        return np.empty(shape, numpy_dtype(dtype))

    def trim(self, array: Any, shape: list[int]) -> Any:
        """An output whose shape depends on the data lies at the start of the room that was made for it."""
        return array if list(array.shape) == shape else array.reshape(-1)[: math.prod(shape)].reshape(shape)

    def export(self, value: Any, port: Port, device: str, stream: int) -> object:
        """A tensor of any library, for a run on `stream`: as a checked NumPy array, or as a DLPack capsule.

        It is copied only if it is an input with gaps.
        """
        try:
            if isinstance(value, np.ndarray) or (isinstance(value, np.generic) and not port.is_written):
                return _from_numpy(value, port)
            if hasattr(value, "__dlpack__"):
                value = _plain_tensor(value, port)
                is_on_gpu = _check_device(value, device)
                return self._capsule(value, (stream or DEFAULT_STREAM) if is_on_gpu else None, port)
            if port.is_written:
                raise Error(f"it is a {type(value).__name__}, not an array")
            return _from_numpy(_from_python(value, port.dtype), port)
        except (Error, BufferError, MemoryError, RuntimeError, ValueError) as error:
            raise_if_shortage(error)
            raise Error(f"{port.label}: {error}") from None

    def _capsule(self, value: Any, stream: int | None, port: Port) -> object:
        """For a tensor on a GPU, `stream` is made to wait for the work that produces it."""
        options = {} if stream is None else {"stream": stream}
        try:
            return value.__dlpack__(max_version=(1, 0), copy=False if port.is_written else None, **options)
        except TypeError:  # As the protocol says, this is how a library from before version 1 answers.
            return value.__dlpack__(**options)


class Torch(Library):
    def __init__(self, device: Any) -> None:
        self.torch, self.device, self.is_on_gpu = sys.modules["torch"], device, device.type == "cuda"

    def stream(self) -> int | None:
        return int(self.torch.cuda.current_stream(self.device).cuda_stream) if self.is_on_gpu else None

    def empty(self, shape: list[int], dtype: str) -> Any:
        return self.torch.empty(shape, dtype=getattr(self.torch, dtype), device=self.device)

    def _capsule(self, value: Any, stream: int | None, port: Port) -> object:
        """The run is on PyTorch's own stream, so its tensors need no ordering."""
        if isinstance(value, self.torch.Tensor):
            return self.torch.utils.dlpack.to_dlpack(value)
        return super()._capsule(value, stream, port)


class CuPy(Library):
    is_on_gpu = True

    def __init__(self, device: Any) -> None:
        self.cupy, self.device = sys.modules["cupy"], device

    def stream(self) -> int | None:
        return int(self.cupy.cuda.get_current_stream(self.device.id).ptr)

    def empty(self, shape: list[int], dtype: str) -> Any:
        with self.device:
            return self.cupy.empty(tuple(shape), numpy_dtype(dtype))


NUMPY = Library()


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _library_of(value: Any) -> Library:
    if _is_a(value, "torch", "Tensor"):
        return Torch(value.device)
    return CuPy(value.device) if _is_a(value, "cupy", "ndarray") else NUMPY


def on_host(value: Any) -> Any:
    """An array that NumPy can read. PyTorch's bfloat16 becomes float32."""
    if _is_a(value, "torch", "Tensor"):
        tensor = value.detach().cpu()
        return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
    return value.get() if _is_a(value, "cupy", "ndarray") else value


def shape_of(value: Any, name: str) -> tuple[int, ...]:
    """Of anything that may be the input `name`."""
    if hasattr(value, "shape"):
        return tuple(value.shape)
    try:
        return (np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(value)).shape
    except (BufferError, RuntimeError, ValueError) as error:
        raise Error(f"input '{name}': {error}") from None


def to_numpy(value: Any, name: str, dtype: str) -> np.ndarray[Any, Any]:
    """The elements of the input `name`, which must be of `dtype` as in a run."""
    try:
        value = on_host(value)
        if hasattr(value, "__array__"):
            value = np.asarray(value)
        elif hasattr(value, "__dlpack__"):
            value = np.from_dlpack(value)
        else:
            value = _from_python(value, dtype)
        return _with_type(value, dtype)
    except (Error, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"input '{name}': {error}") from None


def choose_library(values: Sequence[Any]) -> tuple[Library, bool]:
    """The library that makes a run's outputs, and whether the run must be waited for.

    It need not be where every tensor is one library's and on the GPU, as that library then frees and reads memory in
    the order of the stream that the run is on.
    """
    if _ONLY_NUMPY.issuperset(map(type, values)):
        return NUMPY, True
    libraries = [_library_of(value) for value in values]
    if on_gpu := [library for library in libraries if library.is_on_gpu]:
        return on_gpu[0], len(on_gpu) < len(libraries) or len(set(map(type, on_gpu))) > 1
    return next((library for library in libraries if library is not NUMPY), NUMPY), True


def _with_type(array: Any, name: str) -> np.ndarray[Any, Any]:
    """Dense, and in this machine's byte order."""
    dtype = numpy_dtype(name)
    if array.dtype != dtype and array.dtype.name != name:  # The byte order may differ.
        raise Error(f"it is {array.dtype.name}, but the model takes {name}")
    return np.asarray(array, dtype, order="C")


def _from_numpy(array: Any, port: Port) -> object:
    dense = _with_type(array, port.dtype)
    if port.is_written and not (array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative):
        raise Error("it must be writable, contiguous and in this machine's byte order")
    return dense.view(np.uint16) if port.dtype == "bfloat16" else dense  # NumPy exports only its own types.


def _from_python(value: Any, dtype: str) -> np.ndarray[Any, Any]:
    """A list or a number takes the model's type, unless that would change an integer's value."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise Error(f"it is a {type(value).__name__}, not an array of numbers")
    with np.errstate(invalid="ignore"):
        converted = array.astype(numpy_dtype(dtype))
    if "float" not in dtype and not np.array_equal(converted, array):
        raise Error(f"its values don't fit {dtype}")
    return converted


def _plain_tensor(value: Any, port: Port) -> Any:
    """Without what DLPack or the runtime cannot express: a gradient, a lazy negation, or gaps in an input."""
    if _is_a(value, "torch", "Tensor"):
        if not port.is_written:
            return value.detach().resolve_neg().contiguous()
        if value.requires_grad:
            raise Error("it requires a gradient, so it cannot be written in place")
    elif _is_a(value, "cupy", "ndarray") and not (port.is_written or value.flags.c_contiguous):
        return value.copy(order="C")
    return value


def _check_device(value: Any, device: str) -> bool:
    """Refuses a tensor that is neither on the host nor on `device`. Returns whether it is on a GPU."""
    kind, ordinal = value.__dlpack_device__()
    if kind in _ON_HOST:
        return False
    place = f"cuda:{ordinal}" if kind in _ON_GPU else f"a device of DLPack's type {int(kind)}"
    if place != device:
        raise Error(f"it is on {place}, but the session is on {device}")
    return True
