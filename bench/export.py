"""Rewrites graphs/NAME.onnx.xz from the workloads: `export.py [NAME...]`. Needs PyTorch and onnxscript, no GPU.
The group `wide` also needs torchvision, timm, transformers and diffusers.

Large random weights are left out; each keeps its mean and deviation, from which materialize.py draws it again.
"""

from __future__ import annotations

import lzma
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper

import wide
import workloads

WORKLOADS = workloads.WORKLOADS | wide.WORKLOADS


def strip_weights(model: onnx.ModelProto) -> None:
    for node in (*model.graph.node, *(n for function in model.functions for n in function.node)):
        del node.metadata_props[:]  # stack traces
    for holder in (model, model.graph, *model.graph.input, *model.graph.output, *model.graph.value_info):
        del holder.metadata_props[:]
    for tensor in model.graph.initializer:
        del tensor.metadata_props[:]
        values = numpy_helper.to_array(tensor)
        sample = values.ravel()[: 1 << 20]
        if values.dtype.kind == "f" and values.size > 4096 and len(np.unique(sample)) > 256:
            tensor.ClearField("raw_data")
            tensor.doc_string = f"normal {sample.mean(dtype=np.float64):.4g} {sample.std(dtype=np.float64):.4g}"


def check_conv_biases(model: onnx.ModelProto) -> None:
    """onnxscript 0.5.6 gives two folded convolutions of one input the same bias, and ONNX Runtime runs the result."""
    channels = {tensor.name: tensor.dims[:1] for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Conv" and len(node.input) == 3 and channels[node.input[1]] != channels[node.input[2]]:
            raise ValueError(f"{node.name}: the bias does not fit the weight; use a newer onnxscript")


def export(module: torch.nn.Module, inputs: dict[str, torch.Tensor], path: Path, **options: object) -> None:
    program = torch.onnx.export(module, tuple(inputs.values()), input_names=list(inputs), verbose=False, **options)
    model = program.model_proto
    check_conv_biases(model)
    strip_weights(model)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(lzma.compress(model.SerializeToString()))


if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        export(*WORKLOADS[name].build(), Path(__file__).parent / "graphs" / f"{name}.onnx.xz", opset_version=20)
