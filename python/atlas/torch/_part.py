"""Compiles a part of a graph, and calls it on PyTorch's tensors."""

import functools
import typing
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._C._dynamo import guards
from torch.fx import Node

from atlas import _loading, _native
from atlas._compiler import CompileOptions, Job
from atlas._errors import Error, ModelWarning
from atlas.torch import _traced
from atlas.torch._lowering import float32_mark
from atlas.torch._operators.call import Product
from atlas.torch._options import Options
from atlas.torch._partition import Part

Function = Callable[[Sequence[Any]], Any]


class DataError(Error, IndexError, RuntimeError):
    """A run met bad data, such as an index out of range or a zero divisor. It is also what eager PyTorch raises."""

    __module__ = "atlas.torch"


class _Tensors:
    """PyTorch on one device, as _native.Function asks of a library."""

    tensor_type, byte = torch.Tensor, torch.uint8

    def __init__(self, device: Any) -> None:
        self._device = device
        # The first two are several times as fast, but cannot be told a device.
        self.empty: Callable[..., Any]
        if device.type == "cpu":
            self.empty = guards._empty_strided_cpu
        elif torch.cuda.device_count() == 1:
            self.empty = guards._empty_strided_cuda
        else:
            self.empty = lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)

    def make_dense(self, tensor: Any, axes: Sequence[int]) -> Any:
        """A copy on the device, whose `axes` lie in that order. It repeats along the others."""
        shape, strides, elements = [1] * tensor.ndim, [0] * tensor.ndim, 1
        for axis in reversed(axes):
            shape[axis], strides[axis] = tensor.shape[axis], elements
            elements *= shape[axis]
        source = tensor.detach()[tuple(slice(extent) for extent in shape)]
        return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=self._device).copy_(source)


def _allows_tf32(product: Product) -> bool:
    return bool(torch._C._get_fp32_precision_getter("cuda", product) == "tf32")


def _load(part: Part, device: Any, options: Options, strict: Sequence[Product]) -> _native.Model:
    """`strict` are the kinds of product that may not use TF32."""
    settings = typing.cast(CompileOptions, dict(options.compiler))
    settings["keep_fp32"] = [f"*{float32_mark(product)}" for product in strict]
    compiled = _loading.compile_for(Job.describe(part.bytecode, settings), str(device), options.cache_folder())
    if compiled.log:
        warnings.warn(compiled.log, ModelWarning, stacklevel=1)
    return compiled.model


def compile_part(part: Part, positions: Mapping[Node, int], device: Any, options: Options) -> Function:
    """A function of a list or a tuple, which has the part's inputs at `positions`."""
    inputs = [(positions[node], axes) for node, axes in part.inputs]
    outputs = [(_traced.memory_order(traced), traced.dtype) for traced in map(_traced.example, part.results)]
    products = [product for product in typing.get_args(Product) if float32_mark(product).encode() in part.bytecode]
    if device.type == "cpu" or options.compiler.get("precision"):
        products = []

    @functools.cache
    def variant(*allow_tf32: bool) -> Function:
        model = _load(part, device, options, [product for product, allows in zip(products, allow_tf32) if not allows])
        threads = torch.get_num_threads()
        return _native.Function(model, inputs, outputs, _Tensors(device), threads, options.wait_for_errors).call

    first = variant(*map(_allows_tf32, products))

    def run_in_atlas(arguments: Sequence[Any]) -> Any:
        # Dynamo does not trace again when cuDNN's settings change.
        call = variant(*map(_allows_tf32, products)) if products else first
        try:
            return call(arguments)
        except Error as error:
            if error.code != "invalid_argument":
                raise
            raise DataError(str(error)) from None

    return run_in_atlas
