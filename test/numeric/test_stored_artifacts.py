"""An artifact that the compiler wrote in each released format still runs.

`python test_stored_artifacts.py N` writes that of the current format, N. Once N is released, it is never written again.
"""

import sys
from pathlib import Path

import numpy as np
import pytest

import atlas
from harness import build, reference

FOLDER = Path(__file__).parents[1] / "Runtime" / "artifacts"


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


MODEL = build("(float[batch,8] x) => (float[batch,4] y) { t = MatMul(x, w) y = Softmax(t) }", w=ramp(8, 4))


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("version", [1])
def test_it_runs(backend, version):
    session = atlas.Session(FOLDER / f"compiled{version}.atlas", backend.device)
    x = ramp(5, 8)
    np.testing.assert_allclose(session.run(None, {"x": x}), reference(MODEL, [x]), rtol=1e-4)
    np.testing.assert_allclose(atlas.Batcher(session).run(None, {"x": x}), reference(MODEL, [x]), rtol=1e-4)


if __name__ == "__main__":
    options = {"precision": "fp32", "dims": {"batch": (1, 8)}, "target": ["sm_90", "portable", "cpu_sse2"]}
    atlas.compile(MODEL, FOLDER / f"compiled{sys.argv[1]}.atlas", flags=["--size-class=none"], **options)
