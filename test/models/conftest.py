"""Real models against ONNX Runtime. Alone, this runs MiniLM's published ONNX file; scripts/test-models runs all."""

import functools

import pytest

import atlas


def pytest_addoption(parser):
    parser.addoption("--exports", action="store_true", help="also export every model with PyTorch, and test those")
    parser.addoption("--random-layers", type=int, metavar="N", help="export N layers of random weights: no downloads")
    parser.addoption("--one-plan", action="store_true", help="compile no size classes, which is quicker")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("exports"):
        items[:] = [item for item in items if "export" not in item.fixturenames]


@functools.cache
def why_no_gpu():
    try:
        atlas._runtime.device_properties("cuda")
    except atlas.Error as error:
        return str(error)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and why_no_gpu():
        pytest.skip(why_no_gpu())
    return request.param


@pytest.fixture
def export(request):
    from export import exported

    return functools.partial(exported, random_layers=request.config.getoption("random_layers"))


@pytest.fixture
def load(request, device):
    return functools.partial(
        atlas.Session, device=device, size_classes=[] if request.config.getoption("one_plan") else None
    )


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ATLAS_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("ATLAS_MODEL_CACHE_MIB", "0")
