"""The graphs of bench/, as models on disk. `--all-workloads` widens the tests from a few graphs to all of them."""

import functools
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "bench"))
import materialize

ALL = sorted(path.name.removesuffix(".onnx.xz") for path in materialize.GRAPHS.glob("*.onnx.xz"))


def pytest_addoption(parser):
    parser.addoption("--all-workloads", action="store_true", help="run each test on every graph that it applies to")


def pytest_configure(config):
    config.addinivalue_line("markers", "workloads(*names): the graphs to run on without --all-workloads")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("workloads"):
        metafunc.parametrize("name", ALL if metafunc.config.getoption("all_workloads") else marker.args)


@pytest.fixture(scope="session")
def model_of(tmp_path_factory):
    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp(name)
        materialize.materialize(materialize.GRAPHS / f"{name}.onnx.xz", folder, with_reference=False)
        return folder / "model.onnx"

    return write
