"""The classes that ONNX Runtime writes in Python."""

from atlas.onnxruntime._binding import IOBinding
from atlas.onnxruntime._session import InferenceSession
from atlas.onnxruntime._value import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
