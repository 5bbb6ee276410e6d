"""How each ATen operator is written with the builder, in a file for each group.

A function takes a `Call` and then the operator's own arguments, with the builder's tensors and sizes in place of
PyTorch's. It raises UnsupportedError for a case that it cannot do exactly, which PyTorch then runs.

    @lowers(aten.relu.default)
    def relu(call: Call, x: Tensor) -> Tensor:
        return ops.maximum(x, 0)

Tracing has checked the arguments, and knows each result's type and shape. A result of another type is converted.
"""

from atlas.torch._operators import (
    contractions,
    creation,
    elementwise,
    indexing,
    normalizations,
    recurrent,
    reductions,
    resampling,
    views,
    windows,
)
from atlas.torch._operators.call import LOWERINGS, Call

__all__ = [
    "LOWERINGS",
    "Call",
    "contractions",
    "creation",
    "elementwise",
    "indexing",
    "normalizations",
    "recurrent",
    "reductions",
    "resampling",
    "views",
    "windows",
]
