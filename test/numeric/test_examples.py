"""The examples of the builder and the library do what they say."""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import succeed

pytestmark = pytest.mark.backends("cpu", "cuda")
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(backend, model_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(sys.modules["atlas"].__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    return lambda name: succeed(sys.executable, EXAMPLES / name, "--device", backend.device)


def test_memory_recalls_every_digit(run):
    rows = re.findall(r"^ *\d+ +([\d.]+) +(\d+) of 48$", run("test_time_memory.py"), re.MULTILINE)
    errors = [float(error) for error, _ in rows]
    assert errors == sorted(errors, reverse=True) and errors[-1] < 0.1 < 1 < errors[0]
    assert rows[-1][1] == "48"
    assert len(ElementTree.parse("test_time_memory.svg").getroot()) > 1000


def test_sinkhorn_converges(run):
    misplaced = [float(share) for share in re.findall(r"([\d.]+)% of the mass", run("sinkhorn.py"))]
    assert len(misplaced) > 1 and misplaced == sorted(misplaced, reverse=True) and misplaced[-1] <= 1
    assert len(ElementTree.parse("sinkhorn.svg").getroot()) > 5 * 1500


def test_custom_ops(run):
    text = run("custom_op.py")
    assert "take 2 launches" in text and re.search(r"takes \d\d\d spikes down to \d\n", text)
    assert float(text.split()[-1]) < 1e-5
