"""Writes the files that a fuzzer starts from: seeds.py array|artifact|onnx FOLDER."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

NODE_TESTS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
LARGEST = 4096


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
    for name in ("gemm_all_attributes", "if", "loop11", "nonzero_example", "scan9_sum"):
        for target in ("cpu", "portable"):
            source, output = NODE_TESTS / f"test_{name}" / "model.onnx", folder / f"{name}.{target}"
            subprocess.run(["atlas-compile", source, "--target", target, "--quiet", "-o", output], check=True)


def write_array(folder):
    for dtype in ("<f2", ">f4", "<f8", "?", "i1", ">u2", "<i8"):
        for version, order in (((1, 0), "C"), ((2, 0), "F"), ((3, 0), "C")):
            with (folder / f"{np.dtype(dtype).name}.{version[0]}.npy").open("wb") as file:
                np.lib.format.write_array(file, np.arange(24).reshape(2, 3, 4).astype(dtype, order), version)
    for test in NODE_TESTS.glob("test_cast_*"):
        (folder / test.name).write_bytes((test / "test_data_set_0" / "input_0.pb").read_bytes())


if __name__ == "__main__":
    {"array": write_array, "artifact": write_artifact, "onnx": write_onnx}[sys.argv[1]](Path(sys.argv[2]))
