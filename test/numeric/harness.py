"""Builds small ONNX models, runs them through atlas-compile and atlas-run, and compares with a reference.

A test takes the `backend` fixture, and so runs on every back end that this machine has:

    def test_dense(backend):
        backend.check("(float[5,7] x) => (float[5,3] y) { t = MatMul(x, w) y = Relu(t) }", w=normal(7, 3))

The graph is in ONNX's text syntax, and keyword arguments are its initializers. The steps are also there one by one:

    model = build("(float16[n,7] x) => ...", w=normal(7, 3, dtype=np.float16))
    artifact = backend.compile(model, "--dim n=1:64")
    assert artifact.summary["kernels"] == 1
    artifact.check(draw_inputs(model, n=5))
"""

import json
import os
import resource
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import atlas

TIMEOUT_S = 600
STAND_IN = "atlas-run-standin"
HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)

# An element may be off by this fraction of its own size plus the tensor's root mean square.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 4e-2}

# conftest.py seeds this before each test.
random = np.random.RandomState(0)
onnxruntime.set_default_logger_severity(4)


def normal(*shape, scale=1.0, dtype=np.float32):
    return np.asarray(scale * random.standard_normal(shape)).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def build(text, opset=20, **constants):
    """A model from a graph in ONNX's text syntax, less its name."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    if "com.microsoft." in text:
        model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    return model


def graph_inputs(model):
    constants = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in constants]


def draw_inputs(model, given=(), **dimensions):
    """`given` holds the leading inputs. Other floats are standard normal, integers in [0, 10), and booleans fair."""
    inputs = []
    for i, value in enumerate(graph_inputs(model)):
        kind = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        if i < len(given):
            drawn = given[i]
        else:
            shape = [dimensions[d.dim_param] if d.dim_param else d.dim_value for d in kind.shape.dim]
            drawn = (
                random.randint(2 if dtype.kind == "b" else 10, size=shape) if dtype.kind in "iub" else normal(*shape)
            )
        inputs.append(np.asarray(drawn).astype(dtype))
    return inputs


def upcast(values):
    return values.astype(np.float32) if values.dtype in (np.float16, BFLOAT16) else values


def upcast_model(model):
    """A copy with fp32 in place of the 16-bit floats, so that the reference adds no rounding of its own."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    graph = wide.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type in HALF_TYPES:
            tensor.CopyFrom(numpy_helper.from_array(upcast(numpy_helper.to_array(tensor)), tensor.name))
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in HALF_TYPES:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for attribute in attributes:
        if attribute.name == "to" and attribute.i in HALF_TYPES:
            attribute.i = TensorProto.FLOAT
    return wide


def reference(model, inputs, oracle="onnxruntime"):
    """The outputs by "onnxruntime", by "onnx" (onnx.reference, which is slow), or by "both", which must agree."""
    model = upcast_model(model)
    feeds = {value.name: upcast(np.asarray(values)) for value, values in zip(graph_inputs(model), inputs)}
    results = []
    if oracle != "onnx":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        results.append(session.run(None, feeds))
    if oracle != "onnxruntime":
        with np.errstate(all="ignore"):
            results.append(ReferenceEvaluator(model).run(None, feeds))
    for first, last in zip(results[0], results[-1]):
        assert_close(first, last, TOLERANCES["fp32"], "the two references")
    return results[0]


def assert_close(actual, expected, tolerance, what="output"):
    """Integers, booleans, NaNs and infinities match exactly."""
    actual, expected = upcast(np.asarray(actual)), upcast(np.asarray(expected))
    assert actual.shape == expected.shape, f"{what}: shape {actual.shape}, expected {expected.shape}"
    if actual.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=what)
        return
    finite = expected[np.isfinite(expected)].astype(np.float64)
    typical = np.sqrt(np.mean(finite**2)) if finite.size else 0.0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * typical, err_msg=what)


def tolerance_for(model, flags):
    """That of the narrowest arithmetic that the model's types and the flags allow."""
    graph = model.graph
    types = {t.data_type for t in graph.initializer} | {v.type.tensor_type.elem_type for v in graph.input}
    types |= {a.i for node in graph.node for a in node.attribute if a.name == "to"}
    if TensorProto.BFLOAT16 in types or "bf16" in flags:
        return TOLERANCES["bf16"]
    return TOLERANCES["fp32" if "fp32" in flags and TensorProto.FLOAT16 not in types else "fp16"]


def call(*command, env=None):
    """Runs a tool. Whatever its input, it must not end on a signal."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_S, env=os.environ | (env or {})
    )
    assert result.returncode in (0, 1, 2), f"{shlex.join(words)} crashed ({result.returncode}):\n{result.stderr}"
    return result


class ToolError(AssertionError):
    """A tool refused its input, in good order."""


def succeed(*command, env=None):
    result = call(*command, env=env)
    if result.returncode:
        raise ToolError(f"{shlex.join(result.args)} exited {result.returncode}:\n{result.stderr}")
    return result.stdout


@dataclass
class Artifact:
    """A compiled model. `summary` is what `atlas-compile --json` printed."""

    backend: "Backend"
    model: onnx.ModelProto
    path: Path
    flags: list[str]
    summary: dict

    def run(self, inputs, *flags):
        if self.backend.in_process and not flags and not Backend.gpu_has_faulted:
            return self.run_in_process(inputs)
        return self.run_tool(inputs, *flags)

    def run_in_process(self, inputs):
        try:
            session = atlas.Session(self.path, self.backend.device)
            names = [declared.name for declared in session.get_inputs()]
            outputs = session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))
        except atlas.Error as error:
            Backend.gpu_has_faulted |= error.code in ("device_error", "assertion_failed")
            raise ToolError(f"{self.path}: {error}") from None
        declared = [helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in self.model.graph.output]
        assert [values.dtype for values in outputs] == declared
        return outputs

    def run_tool(self, inputs, *flags):
        folder = self.backend.fresh_folder()
        command = [self.backend.runner, self.path, "--device", self.backend.device, "--output-dir", folder, *flags]
        for i, values in enumerate(inputs):
            onnx.save_tensor(numpy_helper.from_array(np.asarray(values)), folder / f"input_{i}.pb")
            command += ["--input", folder / f"input_{i}.pb"]
        succeed(*command, env=self.backend.env)
        outputs = []
        for i, declared in enumerate(self.model.graph.output):
            values = np.load(folder / f"output_{i}.npy")
            dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
            if dtype == BFLOAT16:  # .npy has no such type, so it comes as float32
                values = values.astype(dtype)
            assert values.dtype == dtype, f"{declared.name} is {values.dtype}, expected {dtype}"
            outputs.append(values)
        return outputs

    def check(self, inputs, expect=None, tolerance=None, oracle="onnxruntime"):
        expected = reference(self.model, inputs, oracle) if expect is None else expect
        tolerance = tolerance_for(self.model, self.flags) if tolerance is None else tolerance
        for declared, actual, wanted in zip(self.model.graph.output, self.run(inputs), expected, strict=True):
            assert_close(actual, wanted, tolerance, declared.name)

    def check_repeatable(self, inputs, runs=100):
        """Every run of one session must give the same bits. The stand-in's threads keep one order, so it has no say."""
        if self.backend.runner == STAND_IN:
            return
        session = atlas.Session(self.path, self.backend.device)
        feeds = {declared.name: values for declared, values in zip(session.get_inputs(), inputs, strict=True)}
        assert len({b"".join(y.tobytes() for y in session.run(None, feeds)) for _ in range(runs)}) == 1

    def schedules(self):
        """Those of the kernels compiled ahead of time, which must keep to their registers."""
        kernels = self.summary["cubins"]
        assert [kernel for kernel in kernels if kernel["spill_bytes"] or kernel["serialized_wgmma"]] == []
        return [kernel["schedule"] for kernel in kernels]


@dataclass
class Backend:
    """A target for atlas-compile and a device for atlas-run, with a folder for one test's files."""

    name: str
    target: str
    device: str
    folder: Path
    runner: str = "atlas-run"
    folders_made: int = 0
    # Opening a GPU takes a second, so tests share their process's context, until a kernel's fault spoils it.
    in_process: bool = False
    # Added to the environment of both tools.
    env: dict[str, str] = field(default_factory=dict)
    gpu_has_faulted: ClassVar[bool] = False

    @classmethod
    def emulated(cls, name, folder):
        """The card of "stand_in_sm_90", say. It is so small that persistent blocks take several tiles each."""
        capability = name.removeprefix("stand_in_sm_")
        env = {
            "ATLAS_NVRTC": str(Path(shutil.which(STAND_IN)).parents[1] / "test" / "StandIn" / "libnvrtc.so.13"),
            "ATLAS_STANDIN_CAPABILITY": capability,
            "ATLAS_STANDIN_MULTIPROCESSORS": "2",
        }
        return cls(name, f"sm_{capability}", "cuda", folder, STAND_IN, env=env)

    def fresh_folder(self):
        self.folders_made += 1
        path = self.folder / str(self.folders_made)
        path.mkdir()
        return path

    def compile(self, model, flags="--precision fp32"):
        """`model` is a ModelProto or a path, and `flags` a string or a list."""
        folder = self.fresh_folder()
        if isinstance(model, Path):
            source, model = model, onnx.load(model, load_external_data=False)
        else:
            onnx.save(model, source := folder / "model.onnx")
        flags = shlex.split(flags) if isinstance(flags, str) else [str(flag) for flag in flags]
        path = folder / "model.atlas"
        summary = succeed("atlas-compile", source, "--target", self.target, "-o", path, "--json", *flags, env=self.env)
        return Artifact(self, model, path, flags, json.loads(summary))

    def check(
        self,
        text,
        *,
        opset=20,
        flags="--precision fp32",
        given=(),
        expect=None,
        tolerance=None,
        oracle="onnxruntime",
        **constants,
    ):
        """Builds, compiles, runs and compares. Returns the artifact."""
        model = build(text, opset, **constants)
        artifact = self.compile(model, flags)
        artifact.check(draw_inputs(model, given), expect, tolerance, oracle)
        return artifact


def assert_refused(folder, model, *words, flags="", status=1):
    """atlas-compile must refuse `model` (a ModelProto or bytes), say each of `words`, and leave no file."""
    source = folder / "model.onnx"
    source.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    before = set(folder.iterdir())
    result = call("atlas-compile", source, "--target", "cpu", "-o", folder / "model.atlas", *shlex.split(flags))
    message = result.stderr.replace(str(folder), "")
    assert result.returncode == status, message
    assert [word for word in words if word not in message] == [], message
    assert set(folder.iterdir()) == before
    return message


def compile_confined(folder, model, *flags):
    """Compiles in 4 GB of address space, and on a stack of 1 MB, which recursion along a graph soon overflows.

    Returns the exit status, the messages, the processor's seconds and the peak of resident bytes.
    """

    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 1 << 20))

    source = folder / "model.onnx"
    source.write_bytes(model.SerializeToString())
    command = ["atlas-compile", source, "--quiet", "-o", folder / "model.atlas", *(flags or ["--target=cpu_native"])]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=confine) as process:
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    return os.waitstatus_to_exitcode(status), messages, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
