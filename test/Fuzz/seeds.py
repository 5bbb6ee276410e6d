"""Writes the files that a fuzzer starts from: seeds.py array|artifact|onnx FOLDER."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

NODE_TESTS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
LARGEST = 4096

LAYERS = "(float[n,8] x) => (float[n,8] y) { a = MatMul(x, w) b = Softmax(a) c = MatMul(b, w) y = Softmax(c) }"
# For each part of the artifact's schema that the node tests lack, a graph and its flags.
ARTIFACTS = {
    "size_classes": (LAYERS, "--size-class n=1"),
    "pipeline": (LAYERS, "--pipeline-parallel 2"),
    "state": (
        "(float[n,8] past, float[1,8] x, float[8] s) => (float[] present, float[8] t) {"
        " present = Concat<axis=0>(past, x) t = Neg(s) }",
        "--state past=present --state s=t",
    ),
    "tensor_maps": (
        "(float16[n,512] x, float16[512,512] z) => (float16[n,512] y) { y = MatMul(x, z) }",
        "--target sm_90 --size-class none --schedule wgmma",
    ),
}


def frozen_model(test):
    """The test's model, with its small integer inputs as weights, since those may decide shapes."""
    model = onnx.load(test / "model.onnx")
    for i, declared in reversed(list(enumerate(model.graph.input))):
        if declared.type.tensor_type.elem_type == onnx.TensorProto.INT64:
            model.graph.initializer.append(onnx.load_tensor(test / f"test_data_set_0/input_{i}.pb"))
            del model.graph.input[i]
    return model.SerializeToString()


def write_onnx(folder):
    for test in NODE_TESTS.iterdir():
        if len(contents := frozen_model(test)) <= LARGEST:
            (folder / test.name).write_bytes(contents)


def write_artifact(folder):
    def write(name, source, *flags):
        subprocess.run(["atlas-compile", source, "--quiet", "-o", folder / name, *flags], check=True)

    for name in ("gemm_all_attributes", "if", "loop11", "nonzero_example", "scan9_sum"):
        write(name, NODE_TESTS / f"test_{name}" / "model.onnx", "--target=cpu_sse2")
    for name, (graph, flags) in ARTIFACTS.items():
        with tempfile.NamedTemporaryFile(suffix=".onnx") as source:
            model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {graph}')
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(8, dtype=np.float32), "w"))
            onnx.save(model, source.name)
            write(name, source.name, "--target=cpu_sse2", "--dim=n=1:256", *flags.split())


def write_array(folder):
    for dtype in ("<f2", ">f4", "<f8", "?", "i1", ">u2", "<i8"):
        for version, order in (((1, 0), "C"), ((2, 0), "F"), ((3, 0), "C")):
            with (folder / f"{np.dtype(dtype).name}.{version[0]}.npy").open("wb") as file:
                np.lib.format.write_array(file, np.arange(24).reshape(2, 3, 4).astype(dtype, order), version)
    for test in NODE_TESTS.glob("test_cast_*"):
        (folder / test.name).write_bytes((test / "test_data_set_0" / "input_0.pb").read_bytes())


if __name__ == "__main__":
    {"array": write_array, "artifact": write_artifact, "onnx": write_onnx}[sys.argv[1]](Path(sys.argv[2]))
