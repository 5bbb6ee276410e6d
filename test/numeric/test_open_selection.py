"""Running totals, sorts, scatters and transforms along axes that have no bound, or a huge one."""

import numpy as np
import pytest

from harness import build, random

pytestmark = pytest.mark.sampled(6)

OPEN = "--precision fp32 --dim n=0:"


@pytest.mark.parametrize("attributes", ["exclusive=0", "exclusive=1, reverse=1"])
def test_cum_sum(backend, attributes):
    model = build(f"(int64[2,n,3] x) => (int64[2,n,3] y) {{ y = CumSum<{attributes}>(x, axis) }}", axis=np.int64(1))
    artifact = backend.compile(model, OPEN)
    for n in (0, 1, 31, 33, 700):
        artifact.check([random.randint(-9, 9, (2, n, 3))])


@pytest.mark.backends("cpu", "cuda")
def test_long_running_totals(backend):
    """Only lengths over 2^14 reach the last round."""
    model = build("(float[n] x) => (float[n] y, float[n] z) { y = CumSum(x, a) z = CumProd(x, a) }", 26, a=np.int64(0))
    artifact = backend.compile(model, OPEN)
    for n in (1 << 14, 50_001, 3_000_000):
        x = np.float32(random.choice([-1, 1], n))
        artifact.check([x], expect=[x.cumsum(), x.cumprod()], tolerance=0)
