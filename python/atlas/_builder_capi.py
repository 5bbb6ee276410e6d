"""atlas/builder.h, for ctypes. Building a graph loads the compiler's library; running a model never does."""

import ctypes
import functools
import os
import sys
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from types import FrameType
from typing import Any

from atlas import _install
from atlas._errors import Error

NO_VALUE = -1
BYTECODE, TEXT, LISTING = range(3)
_OWN_FILES = os.path.dirname(__file__) + os.sep


class Size(ctypes.Structure):
    _fields_ = (("text", c_char_p), ("label", c_char_p), ("min", c_int64), ("max", c_int64))


class Option(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


class Call(ctypes.Structure):
    _fields_ = (
        ("op", c_char_p),
        ("inputs", POINTER(c_int64)),
        ("input_count", c_size_t),
        ("options", POINTER(Option)),
        ("option_count", c_size_t),
    )


class Results(ctypes.Structure):
    _fields_ = (
        ("values", POINTER(c_int64)),
        ("count", c_size_t),
        ("choices", POINTER(Option)),
        ("choice_count", c_size_t),
    )


class ValueInfo(ctypes.Structure):
    _fields_ = (("type", c_char_p), ("rank", c_size_t), ("shape", POINTER(c_char_p)))


Writer = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)
_Integers = POINTER(c_int64)

_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "builder_error": (c_char_p,),
    "size_simplify": (c_int, c_char_p, POINTER(Size)),
    "graph_create": (c_int, POINTER(c_void_p)),
    "graph_free": (None, c_void_p),
    "graph_set_site": (None, c_void_p, c_char_p),
    "graph_apply": (c_int, c_void_p, POINTER(Call), POINTER(Results)),
    "graph_apply_library": (c_int, c_void_p, POINTER(Call), POINTER(Results)),
    "graph_add_constant": (c_int, c_void_p, c_char_p, c_char_p, _Integers, c_size_t, c_void_p, c_size_t, _Integers),
    "graph_describe": (c_int, c_void_p, c_int64, POINTER(ValueInfo)),
    "graph_write": (c_int, c_void_p, c_int, Writer, c_void_p),
    "graph_save": (c_int, c_void_p, c_char_p),
}


def site() -> str:
    """The file and the line that called into this package."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_FILES):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def mistake(message: str) -> Error:
    return Error(f"{site()}: {message}")


def encode(text: str) -> bytes:
    if "\0" in text:
        raise mistake(f"{text[:80]!r} has a null character")
    return os.fsencode(text)


def _raise_on_failure(status: Any, *_: Any) -> Any:
    if status:
        raise mistake(function("builder_error")().decode(errors="backslashreplace"))


@functools.cache
def function(name: str) -> Any:
    """`function("graph_free")` is `atlas_graph_free`. It keeps the GIL, so threads may share a graph."""
    try:
        found = ctypes.PyDLL(str(_install.compiler_library()))["atlas_" + name]
    except OSError as error:
        raise Error(f"cannot load the compiler, which builds graphs: {error}", "unavailable") from None
    found.restype, *parameters = _PROTOTYPES[name]
    found.argtypes = parameters
    if found.restype is c_int:
        found.errcheck = _raise_on_failure
    return found
