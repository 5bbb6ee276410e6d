"""The back end of `torch.compile`, and the reader of `torch.export`'s programs.

    compiled = torch.compile(module, backend="atlas")

A graph goes through these modules:

    _backend     has AOTAutograd trace it into functional ATen operators, by `_decompositions`
    _partition   cuts it into parts for ATLAS, and the operators between them that are left to PyTorch
    _lowering    writes a part with the builder, by the functions in `_operators`
    _part        compiles that, and calls it

An exported program goes from `_export` straight to `_lowering`.
"""

from atlas.torch._backend import backend
from atlas.torch._export import lower
from atlas.torch._part import DataError

__all__ = ["DataError", "backend", "lower"]
