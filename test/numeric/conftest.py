"""The back ends that numeric tests run on. The tools come from PATH.

| name             | compiled for       | runs on                                                     |
| ---------------- | ------------------ | ----------------------------------------------------------- |
| `cpu`            | cpu                | the CPU                                                     |
| `stand_in`       | portable           | the host, under ASan, through the stand-in for libcuda      |
| `stand_in_sm_90` | sm_90              | the same, with its PTX interpreted; also `_sm_80`, `_sm_75` |
| `cuda`           | this machine's GPU | the GPU                                                     |
| `sm_80`          | sm_80              | the GPU, compiled on load where it is of a later generation |
| `portable`       | portable           | the GPU, compiled on load                                   |

`--backend cuda,sm_80` picks some for a run. `@pytest.mark.backends("cuda", "sm_80")` picks some for a test.
An emulated card runs the tests that name it. If `--backend` names it, it also runs those of the GPU that it plays.
`--sanitizer memcheck` runs the GPU back ends under that tool of compute-sanitizer, and fails a test on any report.
`--long` adds what is too slow for every run: the tests marked `long`, and the stand-in's turn at those marked `sampled`,
of which it otherwise takes one in so many.
"""

import ctypes
import functools
import shutil
import tempfile
import zlib
from pathlib import Path

import pytest

import atlas
import harness

GPU_BACKENDS = ("cuda", "sm_80", "portable")
BACKENDS = ("cpu", "stand_in", *GPU_BACKENDS)
# Each emulated card, and the back end that it plays.
EMULATED_BACKENDS = {"stand_in_sm_90": "cuda", "stand_in_sm_80": "sm_80", "stand_in_sm_75": None}
ALL_BACKENDS = (*BACKENDS, *EMULATED_BACKENDS)


def pytest_addoption(parser):
    parser.addoption("--backend", type=lambda text: text.split(","), default=[], help=", ".join(ALL_BACKENDS))
    parser.addoption("--long", action="store_true", help="run the slow tests too")
    parser.addoption("--sanitizer", choices=("memcheck", "racecheck", "synccheck", "initcheck"))


def pytest_configure(config):
    config.addinivalue_line("markers", "backends(*names): run this test on these back ends only")
    config.addinivalue_line("markers", "long: run this test only with --long")
    config.addinivalue_line("markers", "sampled(n): without --long, the stand-in runs one in n of these")
    if unknown := set(config.getoption("backend")) - set(ALL_BACKENDS):
        raise pytest.UsageError(f"unknown back ends: {', '.join(sorted(unknown))}")


def pytest_generate_tests(metafunc):
    chooses_its_own = any("backend" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "backend" in metafunc.fixturenames and not chooses_its_own:
        marker = metafunc.definition.get_closest_marker("backends")
        names = marker.args if marker else BACKENDS
        players = [name for name in metafunc.config.getoption("backend") if EMULATED_BACKENDS.get(name) in names]
        metafunc.parametrize("backend", dict.fromkeys((*names, *players)).keys(), indirect=True)


def is_long(item, backend):
    if (sampled := item.get_closest_marker("sampled")) and backend == "stand_in":
        return zlib.crc32(item.name.encode()) % sampled.args[0] != 0 or item.get_closest_marker("long")
    return item.get_closest_marker("long")


def pytest_collection_modifyitems(config, items):
    """Drops the back ends that were not asked for, and skips those that this machine lacks."""
    wanted, kept = config.getoption("backend") or ALL_BACKENDS, []
    for item in items:
        name = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        if name in GPU_BACKENDS and not has_gpu():
            item.add_marker(pytest.mark.skip("this machine has no NVIDIA GPU"))
        if name in ("stand_in", *EMULATED_BACKENDS) and not shutil.which(harness.STAND_IN):
            item.add_marker(pytest.mark.skip("the stand-in for libcuda is only in a build tree"))
        if is_long(item, name) and not config.getoption("long"):
            item.add_marker(pytest.mark.skip("needs --long"))
        if name is None or name in wanted:
            kept.append(item)
    items[:] = kept


@functools.cache
def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


@functools.cache
def hold_gpu():
    """Otherwise the driver closes the GPU with each test's session, and opens it again for the next."""
    assert ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0


@functools.cache
def local_target():
    """What `--target cuda` means here, which spares each compilation the opening of the GPU."""
    with tempfile.TemporaryDirectory() as folder:
        model = harness.build("(float[1] x) => (float[1] y) { y = Neg(x) }")
        return harness.Backend("cuda", "cuda", "cuda", Path(folder)).compile(model).summary["target"]


@pytest.fixture(autouse=True)
def seed(request):
    """Makes a test's random numbers depend on its name alone."""
    harness.random.seed(zlib.crc32(request.node.originalname.encode()))


def skip_session(*args, **kwargs):
    pytest.skip("the stand-in's kernels need the sanitizer's runtime, which Python lacks")


@pytest.fixture
def backend(request, tmp_path, monkeypatch):
    name = request.param
    if name == "stand_in":
        return harness.Backend(name, "portable", "cuda", tmp_path, harness.STAND_IN)
    if name in EMULATED_BACKENDS:
        monkeypatch.setattr(atlas.Session, "__init__", skip_session)
        return harness.Backend.emulated(name, tmp_path)
    if name in GPU_BACKENDS and (tool := request.config.getoption("sanitizer")):
        runner = tmp_path / "sanitized-run"
        runner.write_text(f'#!/bin/sh\nexec compute-sanitizer --tool {tool} --error-exitcode 1 atlas-run "$@" >&2\n')
        runner.chmod(0o755)
        return harness.Backend(name, name, "cuda", tmp_path, str(runner))
    if name == "cpu":
        return harness.Backend(name, "cpu_native", "cpu", tmp_path)
    hold_gpu()
    return harness.Backend(name, local_target() if name == "cuda" else name, "cuda", tmp_path, in_process=True)


@pytest.fixture
def model_cache(tmp_path, monkeypatch):
    """Gives the Python package an empty cache, and returns its folder."""
    monkeypatch.setenv("ATLAS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models"
