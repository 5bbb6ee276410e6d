"""The tests that ship with the `onnx` package, for models of ordinary tensors in the default domain.

Each gives the right values, or is listed in expected_failures.txt and is refused in good order. A listed test that
passes fails the suite. ATLAS_ONNX_TEST_DATA names a copy of ONNX 1.22's backend/test/data, for machines that have
another version installed.
"""

import fnmatch
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from harness import BFLOAT16, ToolError, graph_inputs, widen

SUITES = ("node", "pytorch-converted", "pytorch-operator")
ORDINARY_TYPES = {
    TensorProto.DataType.Value(name)
    for name in "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE".split()  # noqa: SIM905
}


def read_expected_failures():
    """Maps each pattern to the reason in the comment above it."""
    reasons, reason = {}, None
    for line in (Path(__file__).parent / "expected_failures.txt").read_text().splitlines():
        if line.startswith("#"):
            reason = line.lstrip("# ")
        elif line:
            reasons[line] = reason
    return reasons


def is_ordinary(model):
    types = {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
    return types <= ORDINARY_TYPES and not any(node.domain for node in model.graph.node)


def find_cases():
    if not (data := os.environ.get("ATLAS_ONNX_TEST_DATA")) and not onnx.__version__.startswith("1.22."):
        return [pytest.param(None, marks=pytest.mark.skip("the list of expected failures is for ONNX 1.22"))]
    root = Path(data or Path(onnx.__file__).parent / "backend" / "test" / "data")
    reasons, cases = read_expected_failures(), []
    for folder in sorted(folder for suite in SUITES for folder in (root / suite).iterdir()):
        if is_ordinary(onnx.load(folder / "model.onnx")):
            listed = [reason for pattern, reason in reasons.items() if fnmatch.fnmatchcase(folder.name, pattern)]
            marks = [pytest.mark.xfail(reason=reason, raises=ToolError, strict=True) for reason in listed[:1]]
            cases.append(pytest.param(folder, id=f"{folder.parent.name}/{folder.name}", marks=marks))
    return cases


def load(path):
    return numpy_helper.to_array(onnx.load_tensor(path))


def compile_binding(backend, path, files):
    """Compiles, freezing each input that the compiler asks for, and takes those out of `files`."""
    flags = ["--precision", "fp32"]
    while True:
        try:
            return backend.compile(path, flags)
        except ToolError as error:
            if not (names := re.findall(r"--bind (\S+)=FILE", str(error))):
                raise
            for name in names:
                flags += ["--bind", f"{name}={files.pop(name)}"]


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("folder", find_cases())
def test_onnx_case(backend, folder):
    data = folder / "test_data_set_0"
    inputs = graph_inputs(onnx.load(folder / "model.onnx"))
    files = {value.name: data / f"input_{i}.pb" for i, value in enumerate(inputs)}
    artifact = compile_binding(backend, folder / "model.onnx", files)
    for i, actual in enumerate(artifact.run([load(path) for path in files.values()])):
        expected = load(data / f"output_{i}.pb")
        assert actual.shape == expected.shape
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(actual, expected)
        else:
            # ONNX's own tolerances; bfloat16 resolves only 2^-8.
            rtol = 2**-6 if expected.dtype == BFLOAT16 else 1e-3
            np.testing.assert_allclose(widen(actual), widen(expected), rtol=rtol, atol=1e-6)
