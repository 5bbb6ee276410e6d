"""Element types, as ONNX, NumPy and DLPack each name them."""

from typing import Any, NamedTuple

import numpy as np

from atlas._declaration import ONNX_TYPE_NAMES, onnx_type_name

_INT, _UINT, _FLOAT, _BFLOAT, _BOOL = 0, 1, 2, 4, 6  # DLDataTypeCode


def type_string(onnx_number: int) -> str:
    """Such as "tensor(float)"."""
    return f"tensor({onnx_type_name(onnx_number)})"


class ElementType(NamedTuple):
    dtype: str
    """NumPy's name."""
    onnx_name: str
    dlpack: tuple[int, int]
    """The code, and the bits."""

    @property
    def onnx_number(self) -> int:
        return ONNX_TYPE_NAMES.index(self.onnx_name)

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
