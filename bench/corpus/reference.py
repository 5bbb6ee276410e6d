"""ONNX Runtime's outputs, and whether others agree with them.

Outputs agree if their types and shapes are the same, and each element is within 1e-4 of its own size plus the tensor's
root mean square. No runtime can promise that of every model: in a quantised one, a sum in another order flips a code,
and the flip spreads. So failing that, the model's own sensitivity sets the limit. ONNX Runtime runs it again, without
its optimiser and with the weights and inputs moved by a few roundings. The farthest that those runs land from the first
is the `spread`, and an output may lie twice as far.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper

from feeds import Array, Feed

Outputs = list[Array]
"""Those of all feeds, one after another. A sequence gives each of its members."""

TOLERANCE = 1e-4
SPREAD_FACTOR = 2
WIDE_SPREAD = 0.1
_TRIALS = 4
_ULPS = {"float32": 4, "float16": 1}


def run_feeds(session: Any, feeds: list[Feed]) -> Outputs:
    values = [value for feed in feeds for value in session.run(None, feed)]
    return [np.asarray(member) for value in values for member in (value if isinstance(value, list) else [value])]


def run_reference(model: Path | bytes, feeds: list[Feed], optimize: bool = True) -> Outputs:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Without VNNI, its products of 8-bit integers would saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return run_feeds(onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]), feeds)


def graphs_of(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_of(attribute.g)


def _nudge(values: Array, random: np.random.Generator) -> Array:
    """Multiples of 1/16 stay, as they are likely to be exponents, counts or scales of sizes."""
    if not (ulps := _ULPS.get(values.dtype.name)):
        return values
    moved = values + np.spacing(values) * random.integers(-ulps, ulps + 1, values.shape).astype(values.dtype)
    return np.where(np.isfinite(moved) & (np.fmod(values, 1 / 16) != 0), moved, values)


def _nudged_model(path: Path, random: np.random.Generator) -> bytes:
    """A Resize's scales stay too, as they decide shapes."""
    model = onnx.load(path)
    graphs = list(graphs_of(model.graph))
    scales = {name for graph in graphs for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    for graph in graphs:
        tensors = [(tensor.name, tensor) for tensor in graph.initializer]
        tensors += [(node.output[0], attribute.t) for node in graph.node for attribute in node.attribute]
        for name, tensor in tensors:
            if tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16) and name not in scales:
                tensor.CopyFrom(numpy_helper.from_array(_nudge(numpy_helper.to_array(tensor), random), tensor.name))
    return bytes(model.SerializeToString())


def distance(found: Array, expected: Array) -> float:
    """The relative L2 error. It is infinite if types, shapes, NaNs or infinities differ."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return np.inf
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.isfinite(found[finite]).all() or not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return np.inf
    return float(np.linalg.norm(found[finite] - expected[finite]) / (np.linalg.norm(expected[finite]) or 1))


def is_close(found: Array, expected: Array) -> bool:
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    finite = expected[np.isfinite(expected)].astype(np.float64)
    typical = np.sqrt(np.mean(finite**2)) if finite.size else 0
    return np.allclose(found.astype(np.float64), expected, TOLERANCE, TOLERANCE * typical, equal_nan=True)


def measure_spread(path: Path, feeds: list[Feed], expected: Outputs) -> list[float]:
    """For each output. A run does not count if it fails, nor for an output whose shape, NaNs or infinities change."""
    random = np.random.default_rng(0)
    runs = [expected]
    with contextlib.suppress(Exception):  # ONNX Runtime's errors have no base of their own.
        runs.append(run_reference(path, feeds, optimize=False))
    for _ in range(_TRIALS):
        nudged = [{name: _nudge(values, random) for name, values in feed.items()} for feed in feeds]
        with contextlib.suppress(Exception):
            runs.append(run_reference(_nudged_model(path, random), nudged))
    distances = np.array([list(map(distance, outputs, expected)) for outputs in runs])
    return list(map(float, np.where(np.isfinite(distances), distances, 0).max(axis=0)))
