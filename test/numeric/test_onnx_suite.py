"""The tests that ship with the `onnx` package, in the default domain, of ordinary tensors and containers of those.

Each gives the right values through `atlas.backend`, or is listed in expected_failures.txt. Those are refused in good
order, unless they are marked `outdated`, for expected values that ONNX has since corrected. A listed test that passes
fails the suite. Without `--long`, the cases that spell out a function's body and the larger light models are sampled.
ATLAS_ONNX_TEST_DATA names a copy of ONNX 1.22's backend/test/data, for machines that have another version installed.
"""

import fnmatch
import os
import re
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import atlas
import atlas.backend
from harness import BFLOAT16, graph_inputs, upcast

DATA = Path(os.environ.get("ATLAS_ONNX_TEST_DATA") or Path(onnx.__file__).parent / "backend" / "test" / "data")
SUITES = ("node", "pytorch-converted", "pytorch-operator", "simple")
ORDINARY_TYPES = {
    TensorProto.DataType.Value(name)
    for name in "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE".split()  # noqa: SIM905
}
# Their expected values are NumPy's random numbers, which ONNX does not prescribe. Only types and shapes are compared.
RANDOM = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")

pytestmark = [
    pytest.mark.backends("cpu", "cuda"),
    pytest.mark.filterwarnings("ignore::atlas.ModelWarning"),
    pytest.mark.skipif(
        "ATLAS_ONNX_TEST_DATA" not in os.environ and not onnx.__version__.startswith("1.22."),
        reason="the list of expected failures is for ONNX 1.22",
    ),
]


class Refused(Exception):
    """The compiler exited in good order."""


def read_expected_failures():
    """Maps each pattern to its mark, whose reason is the comment above it."""
    marks, reason = {}, None
    for line in (Path(__file__).parent / "expected_failures.txt").read_text().splitlines():
        if line.startswith("#"):
            reason = line.lstrip("# ")
        elif line:
            pattern, _, kind = line.partition(" ")
            raises = {"": Refused, "outdated": AssertionError}[kind]
            marks[pattern] = pytest.mark.xfail(reason=reason, raises=raises, strict=True)
    return marks


def element_type(declared):
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return element_type(getattr(declared, kind).elem_type)
    return declared.tensor_type.elem_type


def is_ordinary(model):
    types = {element_type(value.type) for value in (*model.graph.input, *model.graph.output)}
    return types <= ORDINARY_TYPES and not any(node.domain for node in model.graph.node)


def find_cases():
    failures, cases = read_expected_failures(), []
    for folder in sorted(folder for suite in SUITES for folder in (DATA / suite).iterdir()):
        if is_ordinary(onnx.load(folder / "model.onnx")):
            marks = [mark for pattern, mark in failures.items() if fnmatch.fnmatchcase(folder.name, pattern)]
            if "_expanded" in folder.name and zlib.crc32(folder.name.encode()) % 4:
                marks.append(pytest.mark.long)
            cases.append(pytest.param(folder, id=f"{folder.parent.name}/{folder.name}", marks=marks))
    return cases


def load(path, declared):
    if declared.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if declared.type.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def compare(actual, expected, rtol):
    if expected is None or isinstance(expected, list):
        assert type(actual) is type(expected)
        for member, wanted in zip(actual or (), expected or (), strict=True):
            compare(member, wanted, rtol)
        return
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if rtol is None:
        return
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
    else:
        # ONNX's own tolerances; bfloat16 resolves only 2^-8.
        relative = 2**-6 if expected.dtype == BFLOAT16 else rtol
        np.testing.assert_allclose(upcast(actual), upcast(expected), rtol=relative, atol=1e-6)


def check(backend, model, inputs, expected_files, rtol=1e-3):
    try:
        outputs = atlas.backend.prepare(model, backend.device.upper(), target=backend.target, cache=False).run(inputs)
    except atlas.Error as error:
        if error.code == "compile_error":
            raise Refused(error) from None
        raise
    for actual, path, declared in zip(outputs, expected_files, model.graph.output, strict=True):
        compare(actual, load(path, declared), rtol)


@pytest.mark.parametrize("folder", find_cases())
def test_onnx_case(backend, folder):
    model, data = onnx.load(folder / "model.onnx"), folder / "test_data_set_0"
    inputs = [load(data / f"input_{i}.pb", value) for i, value in enumerate(graph_inputs(model))]
    outputs = [data / f"output_{i}.pb" for i in range(len(model.graph.output))]
    check(backend, model, inputs, outputs, None if RANDOM.fullmatch(folder.name) else 1e-3)


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[] if "squeezenet" in path.name else [pytest.mark.long])
        for path in sorted(DATA.glob("light/*.onnx"))
    ],
)
def test_light_model(backend, path):
    """The inputs and DenseNet's tolerance are those of ONNX's own runner."""
    model = onnx.load(path)
    shapes = [[d.dim_value or 1 for d in value.type.tensor_type.shape.dim] for value in graph_inputs(model)]
    inputs = [np.float32(np.arange(np.prod(shape)).reshape(shape) / np.prod(shape)) for shape in shapes]
    check(
        backend, model, inputs, [path.with_name(f"{path.stem}_output_0.pb")], 2e-3 if "densenet" in path.name else 1e-3
    )
