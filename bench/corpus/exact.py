"""Whether a session's outputs are nearer the truth than ONNX Runtime's.

Its own error is not always in the spread: its Fourier transforms, for one, err alike in every run. The truth is what
onnx.reference gives with doubles in place of the model's floats.
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from feeds import Array, Feed
from reference import Outputs, distance, graphs_of, is_close, run_feeds


class STFT(OpRun):
    """The one in onnx.reference takes no signal of rank 2, as ONNX Runtime's does. This takes real signals."""

    def _run(
        self, signal: Array, step: Array, window: Array | None = None, length: Array | None = None, onesided: int = 1
    ) -> tuple[Array]:
        window = np.ones(np.asarray(length).item()) if window is None else window
        frames = sliding_window_view(signal.reshape(signal.shape[:2]), len(window), axis=1)[:, :: step.item()]
        spectra = np.fft.rfft(frames * window) if onesided else np.fft.fft(frames * window)
        return (np.stack([spectra.real, spectra.imag], axis=-1),)


def _widened(values: Array) -> Array:
    return values.astype(np.float64) if values.dtype == np.float32 else values


def _in_doubles(model: onnx.ModelProto) -> onnx.ModelProto:
    for graph in graphs_of(model.graph):
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
            if tensor.data_type == TensorProto.FLOAT:
                tensor.CopyFrom(numpy_helper.from_array(_widened(numpy_helper.to_array(tensor)), tensor.name))
        for attribute in attributes:
            if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                attribute.i = TensorProto.DOUBLE
    return model


def is_nearer(path: Path, feeds: list[Feed], found: Outputs, expected: Outputs) -> bool:
    """Each of the outputs `found` is close to that `expected`, or at least as near the truth."""
    wide_feeds = [{name: _widened(values) for name, values in feed.items()} for feed in feeds]
    truth = run_feeds(ReferenceEvaluator(_in_doubles(onnx.load(path)), new_ops=[STFT]), wide_feeds)
    return all(
        is_close(ours, theirs)
        or (
            ours.dtype == theirs.dtype == np.float32
            and distance(_widened(ours), exact) <= distance(_widened(theirs), exact) < np.inf
        )
        for ours, theirs, exact in zip(found, expected, truth)
    )
