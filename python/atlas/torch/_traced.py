"""What tracing has recorded on a graph's nodes: types, shapes, strides and aliasing."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPE_NAMES = {getattr(torch, name): name for name in ("bool", *_INTEGERS, "float16", "bfloat16", "float32", "float64")}
NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)
_SIZE_QUERIES = (aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset, aten.sym_is_contiguous)
# Stands for a size that comes from data, where only the order of strides matters.
_LARGE = 4096


class UnsupportedError(Exception):
    """Says why an operator is left to PyTorch."""


def example(node: Node) -> Any:
    """A fake tensor, a number, which may be symbolic, a list of those, or None."""
    return node.meta.get("val")


def tensors_of(node: Node) -> list[Any]:
    value = example(node)
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, torch.Tensor)]


def check_representable(tensor: Any) -> None:
    if tensor.dtype not in TYPE_NAMES:
        raise UnsupportedError(f"ATLAS has no {tensor.dtype}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise UnsupportedError("ATLAS has only plain, strided tensors")


def is_item(node: Node) -> bool:
    """Whether it picks one of an operator's results."""
    return node.target is operator.getitem


def is_size_arithmetic(node: Node) -> bool:
    """Whether it is a number that follows from sizes, and from other numbers."""
    if node.op != "call_function" or is_item(node) or not isinstance(example(node), NUMBERS):
        return False
    return not isinstance(node.target, torch._ops.OperatorBase) or (
        getattr(node.target, "overloadpacket", None) in _SIZE_QUERIES
    )


def is_view(node: Node) -> bool:
    """Whether it shares the memory of its first argument."""
    if is_item(node):
        return is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and (
        node.target.is_view or node.target is aten._unsafe_view.default
    )


def base_of(node: Node) -> Node:
    """The tensor that it is a view of, or else itself."""
    while is_view(node):
        node = node.args[0]
    return node


def _estimate(size: Any) -> int:
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, _LARGE)))


def memory_order(tensor: Any) -> list[int]:
    """The axes, from the outermost in memory to the innermost."""
    return sorted(range(tensor.ndim), key=lambda i: (-_estimate(tensor.stride(i)), _estimate(tensor.shape[i]) == 1))


def stored_axes(tensor: Any) -> list[int]:
    """As `memory_order`, without those along which the tensor repeats."""
    return [
        axis
        for axis in memory_order(tensor)
        if not (statically_known_true(tensor.stride(axis) == 0) and statically_known_true(tensor.shape[axis] >= 1))
    ]


def is_dense(tensor: Any) -> bool:
    """Whether it has neither gaps nor repeats, at every size."""
    elements = 1
    for axis in reversed(memory_order(tensor)):
        extent = tensor.shape[axis]
        if not statically_known_true(extent == 1) and not statically_known_true(tensor.stride(axis) == elements):
            return False
        elements *= extent
    return True
