"""A case of the cliff finder: a small ONNX graph, its data, and the same computation in PyTorch."""

from __future__ import annotations

import functools
import importlib
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

Array = NDArray[Any]


class _Lazy:
    """A module that is imported on first use, so that the CPU's comparison needs no PyTorch."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


torch, F, vision = _Lazy("torch"), _Lazy("torch.nn.functional"), _Lazy("torchvision.ops")


@dataclass(frozen=True)
class Data:
    """A tensor that is made only when it is needed. `make` takes a seed."""

    shape: tuple[int, ...]
    dtype: str
    make: Callable[[int], Array]

    def draw(self, name: str) -> Array:
        return self.make(zlib.crc32(name.encode())).astype(self.dtype, copy=False).reshape(self.shape)


@functools.cache
def _pool(is_normal: bool) -> Array:
    """Large tensors cycle through these, which is far quicker than drawing them. No two are equal."""
    random, count = np.random.default_rng(0), 2_000_003
    drawn = random.standard_normal(2 * count, np.float32) if is_normal else random.random(2 * count, np.float32)
    return random.permutation(np.unique(drawn))[:count]


def _cycle(is_normal: bool, seed: int, shape: tuple[int, ...]) -> Array:
    return np.resize(np.roll(_pool(is_normal), seed), shape)


def normal(*shape: int, scale: float = 1, dtype: str = "float32") -> Data:
    return Data(shape, dtype, lambda seed: _cycle(True, seed, shape) * scale)


def uniform(low: float, high: float, *shape: int) -> Data:
    return Data(shape, "float32", lambda seed: _cycle(False, seed, shape) * (high - low) + low)


def integers(low: int, high: int, *shape: int, dtype: str = "int64") -> Data:
    """From `low` to below `high`."""
    return Data(shape, dtype, lambda seed: np.random.default_rng(seed).integers(low, high, shape, np.int32))


def booleans(*shape: int) -> Data:
    return integers(0, 2, *shape, dtype="bool")


def distinct(limit: int, *shape: int) -> Data:
    """Indices below `limit`, none of them twice."""
    return Data(shape, "int64", lambda seed: np.random.default_rng(seed).permutation(limit)[: np.prod(shape)])


def given(values: Any, dtype: str = "float32") -> Data:
    array = np.asarray(values, dtype)
    return Data(array.shape, dtype, lambda _: array)


def ints(*values: int) -> Data:
    return given(values, "int64")


@dataclass(frozen=True)
class Case:
    name: str
    nodes: str
    """In ONNX's text syntax."""
    in_torch: Callable[..., Any] | None
    """Takes the inputs and constants that its parameters name. None if PyTorch has no such operator."""
    inputs: Mapping[str, Data]
    constants: Mapping[str, Data] = field(default_factory=dict)
    outputs: str = "float[] y"
    opset: int = 21
    match: Literal["values", "codes", "moments"] = "values"
    """Quantised codes may differ by one step. Random numbers share only their mean and their deviation."""
    waits: bool = False
    """Whether the host waits for the GPU within a run, so that no CUDA graph can hold it."""
    max_compile_s: float | None = None

    def graph(self) -> onnx.ModelProto:
        """The model, less its constants."""
        versions = f'"": {self.opset}, "com.microsoft": 1'
        model = onnx.parser.parse_model(
            f"<ir_version: 10, opset_import: [{versions}]> g () => ({self.outputs}) {{ {self.nodes} }}"
        )
        for name, data in self.inputs.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(data.dtype))
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, data.shape))
        return model

    def model(self) -> bytes:
        model = self.graph()
        model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in draw(self.constants).items())
        return bytes(model.SerializeToString())


def draw(tensors: Mapping[str, Data]) -> dict[str, Array]:
    return {name: data.draw(name) for name, data in tensors.items()}
