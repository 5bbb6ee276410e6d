"""atlas.onnxruntime.install(), each time in a process of its own."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import build, succeed

pytestmark = pytest.mark.usefixtures("model_cache")

APPLICATION = """
import onnxruntime as rt
import onnxruntime.capi._pybind_state
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

LEVEL = GraphOptimizationLevel.ORT_ENABLE_BASIC

def main():
    import onnxruntime

    rt.disable_telemetry_events()
    options = SessionOptions()
    options.graph_optimization_level = LEVEL
    session = InferenceSession("model.onnx", sess_options=options, providers=["CPUExecutionProvider"])
    assert isinstance(session, rt.InferenceSession) and isinstance(session, onnxruntime.InferenceSession)
    try:
        session.run(["absent"], {"x": [1, 2]})
    except InvalidArgument:
        print(type(session).__module__.split(".")[0], len(session.run(None, {"x": [1] * 100})[0]))
"""
INSTALL = "import atlas.onnxruntime; atlas.onnxruntime.install(dims={'n': (1, 100)})"


@pytest.fixture(autouse=True)
def application(tmp_path, monkeypatch):
    onnx.save(build("(float[n] x) => (float[n] y) { y = Neg(x) }"), tmp_path / "model.onnx")
    (tmp_path / "application.py").write_text(APPLICATION)
    monkeypatch.chdir(tmp_path)


def python(*lines, flags=()):
    return succeed(sys.executable, *flags, "-c", "\n".join(lines)).split()


def test_nothing_is_imported_unasked():
    loaded = "print(sorted(name for name in sys.modules if 'onnx' in name and not name.startswith('atlas.')))"
    assert python("import sys, atlas, atlas.onnxruntime", loaded) == ["[]"]


def test_before_the_application_is_imported():
    unloaded = "print('onnxruntime' in open('/proc/self/maps').read())"
    assert python(INSTALL, INSTALL, "import application; application.main()", unloaded) == ["atlas", "100", "False"]


def test_after_the_application_is_imported():
    printed = python(
        "import application; application.main(); earlier = application.InferenceSession('model.onnx')",
        INSTALL,
        "application.main(); print(earlier.run(None, {'x': [2]})[0][0])",
    )
    assert printed == ["onnxruntime", "100", "atlas", "100", "-2.0"]


def test_with_numpy_alone(tmp_path, monkeypatch):
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / folder.name).symlink_to(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(path for path in sys.path if Path(path, "atlas").is_dir()))
    printed = python(
        "import importlib.metadata, importlib.util; print(importlib.util.find_spec('onnxruntime'))",
        INSTALL,
        "import application; application.main()",
        "print(importlib.util.find_spec('onnxruntime').name, importlib.metadata.version('onnxruntime'))",
        flags=["-S"],
    )
    assert printed == ["None", "atlas", "100", "onnxruntime", "1.26.0"]


def test_other_submodules_are_still_found():
    assert python(INSTALL, "import onnxruntime.datasets; print(onnxruntime.datasets.__name__)") == [
        "onnxruntime.datasets"
    ]
