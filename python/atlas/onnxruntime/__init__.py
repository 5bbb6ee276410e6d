"""ONNX Runtime's Python API, on ATLAS.

import atlas.onnxruntime as onnxruntime

session = onnxruntime.InferenceSession("model.onnx", providers=["CUDAExecutionProvider"])
outputs = session.run(None, {"x": x})

`install()` does the same for code that says `import onnxruntime`. ONNX Runtime itself is never loaded.
"""

from atlas.onnxruntime import capi
from atlas.onnxruntime._binding import IOBinding
from atlas.onnxruntime._install import install
from atlas.onnxruntime._metadata import ModelMetadata, NodeArg
from atlas.onnxruntime._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from atlas.onnxruntime._process import (
    API_VERSION,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from atlas.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from atlas.onnxruntime._session import InferenceSession
from atlas.onnxruntime._value import OrtValue

__version__ = API_VERSION
__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
