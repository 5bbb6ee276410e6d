"""Element types, as ONNX, NumPy and DLPack each name them."""

from typing import Any, NamedTuple

import numpy as np

# In the order of TensorProto.DataType.
_ONNX_NAMES = (
    *("undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16"),
    *("double", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz"),
    *("float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2"),
)
_INT, _UINT, _FLOAT, _BFLOAT, _BOOL = 0, 1, 2, 4, 6  # DLDataTypeCode


def type_string(onnx_number: int) -> str:
    """Such as "tensor(float)"."""
    return f"tensor({_ONNX_NAMES[onnx_number if 0 <= onnx_number < len(_ONNX_NAMES) else 0]})"


class ElementType(NamedTuple):
    dtype: str
    """NumPy's name."""
    onnx_name: str
    dlpack: tuple[int, int]
    """The code, and the bits."""

    @property
    def onnx_number(self) -> int:
        return _ONNX_NAMES.index(self.onnx_name)

    @property
    def size(self) -> int:
        return self.dlpack[1] // 8


ELEMENT_TYPES = (
    ElementType("bool", "bool", (_BOOL, 8)),
    ElementType("bfloat16", "bfloat16", (_BFLOAT, 16)),
    ElementType("float16", "float16", (_FLOAT, 16)),
    ElementType("float32", "float", (_FLOAT, 32)),
    ElementType("float64", "double", (_FLOAT, 64)),
    *(ElementType(f"int{bits}", f"int{bits}", (_INT, bits)) for bits in (8, 16, 32, 64)),
    *(ElementType(f"uint{bits}", f"uint{bits}", (_UINT, bits)) for bits in (8, 16, 32, 64)),
)
"""Those that a run takes and gives."""

BY_DTYPE = {element.dtype: element for element in ELEMENT_TYPES}
BY_DLPACK = {element.dlpack: element for element in ELEMENT_TYPES}
BY_TYPE_STRING = {type_string(element.onnx_number): element for element in ELEMENT_TYPES}


def element_type(described: Any) -> ElementType:
    """From ONNX's number, or from anything that np.dtype takes."""
    if isinstance(described, int):
        name, table = type_string(described), BY_TYPE_STRING
    else:
        name, table = np.dtype(described).name, BY_DTYPE
    if name not in table:
        raise RuntimeError(f"ATLAS has no tensors of the type {name}")
    return table[name]
