"""The back end of torch.compile, and exported programs. scripts/test-pytorch runs these with PyTorch installed."""

import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="all of OpInfo's samples, and all the models")


def pytest_configure(config):
    config.addinivalue_line("markers", "xdist_group: tests that share a fixture, and so a process")
    config.addinivalue_line("filterwarnings", "error::atlas.ModelWarning")


@pytest.fixture(autouse=True)
def fresh_state(tmp_path, monkeypatch):
    monkeypatch.setenv("ATLAS_CACHE_DIR", str(tmp_path / "cache"))
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    return request.param


@pytest.fixture
def long(request):
    if not request.config.getoption("long"):
        pytest.skip("it needs --long")


def pytest_terminal_summary(terminalreporter):
    """Adds up the counts that tests have recorded."""
    totals = {}
    for outcome in ("passed", "failed"):
        for report in terminalreporter.getreports(outcome):
            for name, count in report.user_properties:
                totals[name] = totals.get(name, 0) + count
    for name, count in totals.items():
        terminalreporter.write_line(f"{count} {name}")
