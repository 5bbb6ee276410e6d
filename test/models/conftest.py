"""Real models against ONNX Runtime. Alone, this runs MiniLM's published ONNX file; scripts/test-models runs all."""

import functools
import tempfile
from pathlib import Path

import pytest

import atlas
from stage import Stage


def pytest_addoption(parser):
    parser.addoption("--exports", action="store_true", help="also export every model with PyTorch, and test those")
    parser.addoption("--random-weights", action="store_true", help="export them with random weights: no downloads")
    parser.addoption("--layers", type=int, metavar="N", help="with random weights, at most N layers")
    parser.addoption("--one-plan", action="store_true", help="compile no size classes, which is quicker")
    parser.addoption("--keep", type=Path, metavar="DIR", help="keep artifacts and references there, and reuse them")
    parser.addoption("--prepare", metavar="TARGET", help="only fill --keep's folder, for a GPU such as sm_90")


def pytest_configure(config):
    if config.getoption("prepare") and not config.getoption("keep"):
        raise pytest.UsageError("--prepare needs --keep")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("exports"):
        items[:] = [item for item in items if "export" not in item.fixturenames]
    if config.getoption("random_weights"):
        items[:] = [item for item in items if "export" in item.fixturenames]


@functools.cache
def why_no_gpu():
    try:
        atlas._native.device_properties("cuda")
    except atlas.Error as error:
        return str(error)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.config.getoption("prepare"):
        if request.param == "cpu":
            pytest.skip("only the GPU's cases are prepared")
    elif request.param == "cuda" and why_no_gpu():
        pytest.skip(why_no_gpu())
    return request.param


@pytest.fixture
def export(request):
    from export import exported

    option = request.config.getoption
    return functools.partial(exported, random=option("random_weights"), layers=option("layers"))


@pytest.fixture
def stage(request, device, tmp_path):
    option = request.config.getoption
    with tempfile.TemporaryDirectory(dir=tmp_path) as scratch:
        yield Stage(device, option("keep") or Path(scratch), option("prepare"), option("one_plan"))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ATLAS_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("ATLAS_MODEL_CACHE_MIB", "0")
