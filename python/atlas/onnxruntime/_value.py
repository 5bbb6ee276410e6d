"""OrtValue, and what else a run takes for a tensor."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from atlas._arrays import numpy_dtype
from atlas._errors import Error
from atlas.onnxruntime import _errors, _tensors, _types
from atlas.onnxruntime._metadata import NodeArg
from atlas.onnxruntime._tensors import Array, Tensor


@contextlib.contextmanager
def raising_runtime_errors() -> Iterator[None]:
    """ONNX Runtime's values and bindings raise RuntimeError, where its sessions have classes of their own."""
    try:
        yield
    except Error as error:
        raise RuntimeError(str(error)) from None


class OrtValue:
    """A dense tensor on the host or on a GPU."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @classmethod
    @raising_runtime_errors()
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """On the host it shares the array's memory, unless that has gaps."""
        if not isinstance(numpy_obj, np.ndarray):
            raise RuntimeError(f"an OrtValue is made from a NumPy array, not from a {type(numpy_obj).__name__}")
        return cls(_tensors.to_device(_tensors.dense(numpy_obj), _tensors.device_name(device_type, device_id)))

    @classmethod
    @raising_runtime_errors()
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> "OrtValue":
        """Takes the array's bits for another type of the same size, such as uint16 for bfloat16."""
        element = _types.element_type(onnx_element_type)
        if element.size != data.itemsize:
            raise RuntimeError(f"{data.dtype.name} and {element.dtype} differ in size")
        return cls(np.asarray(data, order="C").view(numpy_dtype(element.dtype)))

    @classmethod
    @raising_runtime_errors()
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """`element_type` is NumPy's type, or ONNX's number. The elements are not initialised."""
        device = _tensors.device_name(device_type, device_id)
        return cls(_tensors.empty(device, shape, _types.element_type(element_type)))

    @classmethod
    @raising_runtime_errors()
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Shares the memory of a contiguous tensor of any library."""
        return cls(_tensors.from_dlpack(data))

    def __dlpack__(self, *, stream: int | None = None) -> object:
        return _tensors.to_dlpack(self._tensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _tensors.dlpack_device(self._tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype) if copy is None else np.array(self.numpy(), dtype, copy=copy)

    @raising_runtime_errors()
    def numpy(self) -> Array:
        """A view of a tensor on the host, or a copy of one on a GPU."""
        return _tensors.to_host(self._tensor).view()

    @raising_runtime_errors()
    def update_inplace(self, data: "Array | OrtValue") -> None:
        if not isinstance(data, np.ndarray | OrtValue):
            raise TypeError(f"the data must be a NumPy array or an OrtValue, not a {type(data).__name__}")
        _tensors.copy(self._tensor, data._tensor if isinstance(data, OrtValue) else data)

    def data_ptr(self) -> int:
        return _tensors.address_of(self._tensor)

    def device_name(self) -> str:
        return _tensors.device_of(self._tensor).partition(":")[0]

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return _types.type_string(self.element_type())

    def element_type(self) -> int:
        return _tensors.element_of(self._tensor).onnx_number

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False


def to_tensor(value: object, declared: NodeArg) -> Tensor:
    """An array or an OrtValue stays as it is. A list is cast to the input's type, as NumPy casts."""
    if not declared.type.startswith("tensor"):
        return value._tensor if isinstance(value, OrtValue) else cast(Tensor, value)  # The session packs it.
    if isinstance(value, np.ndarray):
        # Applications feed a scalar as [x], since ONNX Runtime doesn't check a scalar's shape.
        return value.reshape(()) if declared.is_ranked and not declared.shape and value.size == 1 else value
    if isinstance(value, OrtValue):
        return value._tensor
    if not isinstance(value, list):
        raise RuntimeError(f"input '{declared.name}' is a {type(value).__name__}, not an array, a list or an OrtValue")
    if declared.type not in _types.BY_TYPE_STRING:
        raise _errors.InvalidArgument.saying(f"input '{declared.name}' is a {declared.type}, which cannot be fed")
    try:
        return to_tensor(np.array(value, numpy_dtype(_types.BY_TYPE_STRING[declared.type].dtype)), declared)
    except (OverflowError, TypeError, ValueError) as error:
        raise RuntimeError(f"input '{declared.name}' is a list that makes no {declared.type}: {error}") from None
