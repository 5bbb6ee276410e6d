"""Rounds the weights of a workload's matmuls to 4 or 8 bits, as MatMulNBits.

    quantize.py /tmp/cases/llama_decode /tmp/cases/llama_decode_int4

The new folder is a case for check.py. Its outputs are ONNX Runtime's for the rounded weights, computed in fp32.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import materialize

Array = np.ndarray[Any, Any]
ROWS_AT_ONCE = 256


def read(tensor: onnx.TensorProto, folder: Path) -> Array:
    if not (place := {entry.key: entry.value for entry in tensor.external_data}):
        return onnx.numpy_helper.to_array(tensor)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return np.memmap(folder / place["location"], dtype, "r", int(place.get("offset", 0)), tuple(tensor.dims))


def round_rows(rows: Array, bits: int, block: int) -> tuple[Array, Array]:
    """The codes and the scales of [N, K] weights, with the zero point in the middle."""
    blocks, middle = rows.astype(np.float32, order="C").reshape(len(rows), -1, block), 1 << (bits - 1)
    scales = np.maximum(np.abs(blocks).max(2, keepdims=True) / (middle - 1), 1e-7).astype(rows.dtype)
    codes = (blocks / scales.astype(np.float32) + (middle + 0.5)).clip(0, 2 * middle - 1).astype(np.uint8)
    return (codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes), scales.ravel()


def quantize(source: Path, folder: Path, bits: int, block: int) -> None:
    model = onnx.load(source / "model.onnx", load_external_data=False)
    graph = model.graph
    arrays = {tensor.name: read(tensor, source) for tensor in graph.initializer}
    matrices = {name: array.T for name, array in arrays.items() if array.ndim == 2}
    matrices |= {
        n.output[0]: arrays[n.input[0]] for n in graph.node if n.op_type == "Transpose" and n.input[0] in matrices
    }

    with ThreadPoolExecutor() as pool:
        for node in graph.node:
            if node.op_type != "MatMul" or (rows := matrices.get(node.input[1])) is None or rows.shape[1] % block:
                continue
            pieces = np.array_split(rows, max(len(rows) // ROWS_AT_ONCE, 1))
            names = [f"{node.input[1]}.codes", f"{node.input[1]}.scales"]
            arrays.update(
                zip(names, map(np.concatenate, zip(*pool.map(lambda part: round_rows(part, bits, block), pieces))))
            )
            attributes = {"N": rows.shape[0], "K": rows.shape[1], "bits": bits, "block_size": block}
            inputs = [node.input[0], *names]
            node.CopyFrom(
                onnx.helper.make_node(
                    "MatMulNBits", inputs, node.output, node.name, None, "com.microsoft", **attributes
                )
            )
    model.opset_import.add(domain="com.microsoft", version=1)

    graph.ClearField("initializer")
    with (folder / "weights.bin").open("wb") as file:
        for name in sorted(arrays.keys() & {name for node in graph.node for name in node.input}):
            array = arrays[name]
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = graph.initializer.add(name=name, data_type=kind, dims=array.shape, data_location="EXTERNAL")
            tensor.external_data.add(key="location", value="weights.bin")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            array.tofile(file)
    (folder / "model.onnx").write_bytes(model.SerializeToString())

    feeds = {value.name: np.load(source / f"input_{i}.npy") for i, value in enumerate(graph.input)}
    outputs = materialize.reference(model, feeds, {tensor.name: arrays[tensor.name] for tensor in graph.initializer})
    for stem, tensors in (("input", feeds.values()), ("output", outputs)):
        for i, values in enumerate(tensors):
            np.save(folder / f"{stem}_{i}.npy", values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bits", type=int, choices=(4, 8), default=4)
    parser.add_argument("--block", type=int, default=32, help="weights that share a scale")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    quantize(arguments.source, arguments.folder, arguments.bits, arguments.block)


if __name__ == "__main__":
    main()
