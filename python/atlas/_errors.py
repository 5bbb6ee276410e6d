"""What the package raises, and what it warns with."""

import functools
import typing
from collections.abc import Callable
from typing import Literal, ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# In the order of atlas_status_code, from 1.
Code = Literal[
    "invalid_argument",
    "invalid_artifact",
    "unavailable",
    "out_of_memory",
    "io_error",
    "device_error",
    "assertion_failed",
    "internal_error",
    "busy",
    "cancelled",
    "compile_error",
]


class Error(Exception):
    """Any failure of ATLAS. `code` is the C API's status code in lower case, or "compile_error"."""

    __module__ = "atlas"

    def __init__(self, message: str, code: Code = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code


def from_status(message: str, code: int) -> Error:
    """What the native module raises for an atlas_status."""
    return Error(message, typing.get_args(Code)[code - 1])


def _is_shortage(error: Exception) -> bool:
    """PyTorch raises a RuntimeError, with a subclass only for the GPU's memory."""
    is_torchs = type(error).__name__ == "OutOfMemoryError" or "can't allocate memory" in str(error)
    return isinstance(error, MemoryError) or is_torchs


def raise_if_shortage(error: Exception) -> None:
    """Raises an Error in place of another library's failure to allocate."""
    if _is_shortage(error):
        raise Error(f"out of memory: {error}".removesuffix(": "), "out_of_memory") from None


def reporting_shortages(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """`raise_if_shortage`, as a decorator."""

    @functools.wraps(function)
    def wrapper(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        try:
            return function(*arguments, **keywords)
        except (MemoryError, RuntimeError) as error:
            raise_if_shortage(error)
            raise

    return wrapper


class ModelWarning(UserWarning):
    """A warning of the compiler's, or of a fall-back to the CPU."""

    __module__ = "atlas"
