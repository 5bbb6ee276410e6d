"""Frees the batch of a case that was exported for one row: `dynamic_batch.py CASE_DIR`.

Writes CASE_DIR/dynamic.onnx, beside the weights. Its inputs and outputs start with the dimension `batch`.
"""

import sys
from pathlib import Path

import numpy as np
import onnx


def free_batch(graph: onnx.GraphProto) -> None:
    """The exporter writes each reshape's extents as constants. The batch is in the first, so leave that one open."""
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in (*graph.value_info, *graph.output)}
    for node in graph.node:
        if node.op_type == "Reshape":
            node.input[1] = f"{node.output[0]}.shape"
            extents = np.array([-1, *shapes[node.output[0]][1:]])
            graph.initializer.append(onnx.numpy_helper.from_array(extents, node.input[1]))
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    del graph.value_info[:]


if __name__ == "__main__":
    case = Path(sys.argv[1])
    model = onnx.load(case / "model.onnx", load_external_data=False)
    free_batch(model.graph)
    (case / "dynamic.onnx").write_bytes(model.SerializeToString())
