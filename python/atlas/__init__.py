"""Compiles ONNX models to fused GPU or CPU code, and runs them.

import atlas

session = atlas.Session("model.onnx", precision="fp16")
outputs = session.run(None, {"ids": ids})
"""

from atlas import _install

# The extension module, _native, lies beside the runtime that it is linked to.
__path__.append(str(_install.native_module_folder()))

from atlas import library, ops, ranks
from atlas._batcher import Batcher
from atlas._compiler import CompileOptions, compare, compile
from atlas._custom import CustomOp
from atlas._devices import Device, devices, release_memory, set_memory_limit, trace
from atlas._errors import Error, ModelWarning
from atlas._graph import GraphBuilder
from atlas._install import execution_provider_library
from atlas._session import Session
from atlas._signature import TensorInfo
from atlas._sizes import Size
from atlas._tensor import Tensor
from atlas._tiling import Tiling
from atlas.sampling import Sampler, create_sampler

__version__ = "0.1.0"
__all__ = [
    "Batcher",
    "CompileOptions",
    "CustomOp",
    "Device",
    "Error",
    "GraphBuilder",
    "ModelWarning",
    "Sampler",
    "Session",
    "Size",
    "Tensor",
    "TensorInfo",
    "Tiling",
    "compare",
    "compile",
    "create_sampler",
    "devices",
    "execution_provider_library",
    "library",
    "ops",
    "ranks",
    "release_memory",
    "set_memory_limit",
    "trace",
]
