"""The graphs of bench/, as models on disk. `--all-workloads` widens the tests from a few graphs to all of them."""

import contextlib

import pytest

import pins


def pytest_addoption(parser):
    parser.addoption("--all-workloads", action="store_true", help="run each test on every graph that it applies to")


def pytest_configure(config):
    config.addinivalue_line("markers", "workloads(*names): the graphs to run on without --all-workloads")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("workloads"):
        metafunc.parametrize("name", pins.GRAPHS if metafunc.config.getoption("all_workloads") else marker.args)


@pytest.fixture
def model_of():
    """Gives a graph's model.onnx, which is removed after the test."""
    with contextlib.ExitStack() as models:
        yield lambda name: models.enter_context(pins.model_with_overlapping_weights(name))
