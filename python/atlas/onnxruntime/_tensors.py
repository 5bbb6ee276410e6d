"""The storage behind an OrtValue: a NumPy array on the host, or a DeviceTensor."""

import ctypes
import dataclasses
import functools
import math
import operator
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from atlas import _arrays, _native
from atlas._errors import Error
from atlas._graph import GraphBuilder
from atlas._session import Session
from atlas.onnxruntime._types import BY_DLPACK, BY_DTYPE, ElementType, element_type

Array = np.ndarray[Any, Any]

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


@dataclasses.dataclass(frozen=True, eq=False)
class DeviceTensor:
    """Dense elements in a GPU's memory. No work of ATLAS's is pending on them between calls."""

    device: str
    address: int
    shape: tuple[int, ...]
    element: ElementType
    owner: object = None
    """Keeps the memory alive, unless the caller does."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.element.size

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return to_host(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, int(self.device.removeprefix("cuda:"))

    def __dlpack__(self, **options: Any) -> object:
        return _native.to_dlpack(self.address, self.shape, self.element.dlpack, self.__dlpack_device__(), self)


Tensor = Array | DeviceTensor


class _Allocation:
    def __init__(self, device: str, size: int) -> None:
        memory = _memory_of(device)
        self.address = memory.allocate(max(size, 1))
        # At exit, other threads may still be using it.
        weakref.finalize(self, memory.deallocate, self.address).atexit = False  # type: ignore[misc]


class _HostMemory:
    """Shows NumPy some bytes that are not its own."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
        self.owner = owner


class GpuLibrary(_arrays.Library):
    """Runs on `stream`, and leaves the outputs on `device` if `keeps_outputs`."""

    is_on_gpu = True

    def __init__(self, device: str, stream: int, keeps_outputs: bool) -> None:
        self._device, self._stream = device if keeps_outputs else "cpu", stream

    def stream(self) -> int:
        return self._stream

    def empty(self, shape: list[int], dtype: str) -> Tensor:
        return empty(self._device, shape, BY_DTYPE[dtype])

    def trim(self, array: Any, shape: list[int]) -> Any:
        if isinstance(array, DeviceTensor):
            return dataclasses.replace(array, shape=tuple(shape))
        return super().trim(array, shape)


@functools.cache
def _memory_of(device: str) -> _native.DeviceMemory:
    """The runtime lends memory through the context of a model, and a tensor may belong to no session."""
    graph = GraphBuilder()
    graph.output("y", graph.input("x", (1,)))
    return _native.DeviceMemory(Session(graph, device)._require_general("a GPU's memory").model)


def device_name(device_type: str, device_id: int) -> str:
    if device_type not in ("cpu", "cuda"):
        raise RuntimeError(f"the device must be 'cpu' or 'cuda', not {device_type!r}")
    return "cpu" if device_type == "cpu" else f"cuda:{operator.index(device_id)}"


def device_of(tensor: Tensor) -> str:
    return tensor.device if isinstance(tensor, DeviceTensor) else "cpu"


def element_of(tensor: Tensor) -> ElementType:
    return tensor.element if isinstance(tensor, DeviceTensor) else element_type(tensor.dtype)


def address_of(tensor: Tensor) -> int:
    return tensor.address if isinstance(tensor, DeviceTensor) else tensor.ctypes.data


def overlap(first: Tensor, second: Tensor) -> bool:
    if isinstance(first, DeviceTensor) and isinstance(second, DeviceTensor):
        return first.address < second.address + second.nbytes and second.address < first.address + first.nbytes
    return isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and np.may_share_memory(first, second)


def _extents(shape: Sequence[int]) -> tuple[int, ...]:
    extents = tuple(map(operator.index, shape))
    if any(extent < 0 for extent in extents):
        raise RuntimeError(f"the shape {list(extents)} has a negative extent")
    return extents


def empty(device: str, shape: Sequence[int], element: ElementType) -> Tensor:
    extents = _extents(shape)
    if device == "cpu":
        return np.empty(extents, _arrays.numpy_dtype(element.dtype))
    allocation = _Allocation(device, math.prod(extents) * element.size)
    return DeviceTensor(device, allocation.address, extents, element, allocation)


def at_address(device: str, address: int, shape: Sequence[int], element: ElementType, owner: object = None) -> Tensor:
    extents = _extents(shape)
    if not (size := math.prod(extents) * element.size):
        return empty(device, extents, element)
    if not address:
        raise RuntimeError(f"a tensor of the shape {list(extents)} has a null address")
    if device != "cpu":
        return DeviceTensor(device, address, extents, element, owner)
    return np.asarray(_HostMemory(address, size, owner)).view(_arrays.numpy_dtype(element.dtype)).reshape(extents)


def from_dlpack(source: Any) -> Tensor:
    """Borrows a capsule, or anything that has `__dlpack__`. That orders its work before the default stream's."""
    tensor = _native.BorrowedTensor(source.__dlpack__() if hasattr(source, "__dlpack__") else source)
    kind, ordinal = tensor.device
    if kind not in (_DLPACK_CPU, _DLPACK_CUDA) or tensor.dtype not in BY_DLPACK:
        raise RuntimeError(f"ATLAS has no tensors of DLPack's type {tensor.dtype} on its device {kind}")
    device = "cpu" if kind == _DLPACK_CPU else f"cuda:{ordinal}"
    return at_address(device, tensor.address, tensor.shape, BY_DLPACK[tensor.dtype], tensor)


def to_dlpack(tensor: Tensor) -> object:
    """Unlike NumPy's own export, this takes bfloat16."""
    if isinstance(tensor, DeviceTensor):
        return tensor.__dlpack__()
    if not tensor.flags.writeable:
        raise BufferError("a read-only tensor cannot be exported")
    return _native.to_dlpack(address_of(tensor), tensor.shape, element_of(tensor).dlpack, dlpack_device(tensor), tensor)


def dlpack_device(tensor: Tensor) -> tuple[int, int]:
    return tensor.__dlpack_device__() if isinstance(tensor, DeviceTensor) else (_DLPACK_CPU, 0)


def dense(array: Array) -> Array:
    """The array itself, unless it has gaps or another byte order."""
    return np.asarray(array, _arrays.numpy_dtype(element_of(array).dtype), order="C")


def to_host(tensor: Tensor) -> Array:
    if not isinstance(tensor, DeviceTensor):
        return tensor
    array = np.empty(tensor.shape, _arrays.numpy_dtype(tensor.element.dtype))
    _memory_of(tensor.device).download(address_of(array), tensor.address, tensor.nbytes)
    return array


def to_device(tensor: Tensor, device: str) -> Tensor:
    """The tensor itself, if it is there already."""
    if device_of(tensor) == device:
        return tensor
    if device == "cpu":
        return to_host(tensor)
    moved = empty(device, tensor.shape, element_of(tensor))
    copy(moved, tensor)
    return moved


def copy(target: Tensor, source: Tensor) -> None:
    """They must have the same type, and as many elements. The copy goes through the host."""
    if element_of(target) != element_of(source) or target.nbytes != source.nbytes:
        given, wanted = (f"{element_of(tensor).dtype}{list(tensor.shape)}" for tensor in (source, target))
        raise RuntimeError(f"cannot copy {given} to {wanted}")
    array = dense(to_host(source))
    if isinstance(target, DeviceTensor):
        _memory_of(target.device).upload(target.address, address_of(array), target.nbytes)
    else:
        np.copyto(target, array.reshape(target.shape))


def wait_for_gpu(device: str) -> None:
    """Waits for all of the card's streams, which only the driver knows of."""
    driver = ctypes.CDLL(os.environ.get("ATLAS_CUDA_DRIVER") or "libcuda.so.1")
    card, context = ctypes.c_int(), ctypes.c_void_p()

    def call(name: str, *arguments: object) -> None:
        if result := getattr(driver, name)(*arguments):
            raise Error(f"{name} failed with CUDA's error {result}", "device_error")

    call("cuDeviceGet", ctypes.byref(card), int(device.removeprefix("cuda:")))
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), card)
    try:
        call("cuCtxPushCurrent_v2", context)
        try:
            call("cuCtxSynchronize")
        finally:
            call("cuCtxPopCurrent_v2", ctypes.byref(context))
    finally:
        call("cuDevicePrimaryCtxRelease_v2", card)
