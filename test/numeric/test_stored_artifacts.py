"""Artifacts that the compiler wrote in each released format still run.

`python test_stored_artifacts.py N` writes those of the current format, N. Once N is released, they are never rewritten.
"""

import sys
from pathlib import Path

import numpy as np
import pytest

import atlas
from harness import TOLERANCES, assert_close, build, reference

FOLDER = Path(__file__).parents[1] / "Runtime" / "artifacts"


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


MODEL = build("(float[batch,8] x) => (float[batch,4] y) { t = MatMul(x, w) y = Softmax(t) }", w=ramp(8, 4))
STATEFUL = build("""(float[past,2] cache, float[2] total, float[1,2] x, int64 trips)
        => (float[] longer, float[2] sum, float[] seen, int64[] places) {
    longer = Concat<axis=0>(cache, x) seen = Neg(longer) places = NonZero(x)
    sum = Loop(trips, "", total) <body = step (int64 i, bool go, float[2] a) => (bool more, float[2] b) {
        more = Identity(go) f = Cast<to=1>(i) b = Add(a, f) }> }""")
LOOKUP = build(
    "(int64[96] ids) => (float[96,64] y) { [embed] e = Gather(table, ids) y = MatMul(e, w) }",
    table=ramp(10, 128),
    w=ramp(128, 64),
)
OPEN = build(
    """(float[n] x, int64 trips) => (float[?,4] y, float[?] kept) {
    [frames] rows = Reshape(x, four)
    y = Loop(trips, "", rows) <body = step (int64 i, bool go, float[] a) => (bool more, float[] b) {
        more = Identity(go) b = MatMul(a, w) }>
    positive = Greater(x, zero) kept = Compress(x, positive) }""",
    four=np.int64([-1, 4]),
    zero=np.float32(0),
    w=ramp(4, 4),
)


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("version", [1, 2, 3])
def test_it_runs(backend, version):
    session = atlas.Session(FOLDER / f"compiled{version}.atlas", backend.device)
    x = ramp(5, 8)
    np.testing.assert_allclose(session.run(None, {"x": x}), reference(MODEL, [x]), rtol=1e-4)
    np.testing.assert_allclose(atlas.Batcher(session).run(None, {"x": x}), reference(MODEL, [x]), rtol=1e-4)


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("version", [1, 2, 3])
def test_state_loops_and_sizes_from_data(backend, version):
    session, rows = atlas.Session(FOLDER / f"stateful{version}.atlas", backend.device), np.float32([[0, 3], [1, 2]])
    for step, row in enumerate(rows, 1):
        seen, places = session.run(None, {"x": row[None], "trips": np.array(4, np.int64)})
        np.testing.assert_array_equal(seen, -rows[:step])
        np.testing.assert_array_equal(places, np.nonzero(row[None]))
        np.testing.assert_array_equal(session.get_state()["total"], [6 * step] * 2)


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("version", [2, 3])
def test_run_errors_and_weights_that_variants_share(backend, version):
    session, ids = atlas.Session(FOLDER / f"lookup{version}.atlas", backend.device), np.arange(96) % 10
    assert_close(session.run(None, {"ids": ids})[0], reference(LOOKUP, [ids])[0], TOLERANCES["fp32"])
    with pytest.raises(atlas.Error, match="node 'embed': an index is out of range"):
        session.run(None, {"ids": ids + 1})


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("version", [3])
def test_open_sizes_and_guards(backend, version):
    session, trips = atlas.Session(FOLDER / f"open{version}.atlas", backend.device), np.array(3, np.int64)
    for x in (ramp(4), ramp(400_000)):
        for found, expected in zip(session.run(None, {"x": x, "trips": trips}), reference(OPEN, [x, trips])):
            assert_close(found, expected, TOLERANCES["fp32"])
    with pytest.raises(atlas.Error, match="node 'frames' needs a multiple of 4"):
        session.run(None, {"x": ramp(6), "trips": trips})


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("version", [3])
def test_parameters(backend, version):
    session, ids = atlas.Session(FOLDER / f"parameters{version}.atlas", backend.device), np.arange(96) % 10
    (expected,) = reference(LOOKUP, [ids])
    assert_close(session.run(None, {"ids": ids})[0], expected, TOLERANCES["fp32"])
    session.set_weights({"w": -ramp(128, 64)})
    assert_close(session.run(None, {"ids": ids})[0], -expected, TOLERANCES["fp32"])


if __name__ == "__main__":
    options = {"precision": "fp32", "flags": ["--size-class=none"], "target": ["sm_90", "portable", "cpu_sse2"]}
    atlas.compile(MODEL, FOLDER / f"compiled{sys.argv[1]}.atlas", dims={"batch": (1, 8)}, **options)
    state = {"cache": "longer", "total": "sum"}
    atlas.compile(STATEFUL, FOLDER / f"stateful{sys.argv[1]}.atlas", dims={"past": (0, 8)}, state=state, **options)
    atlas.compile(OPEN, FOLDER / f"open{sys.argv[1]}.atlas", precision="fp32", target=["portable", "cpu_sse2"])
    atlas.compile(LOOKUP, FOLDER / f"parameters{sys.argv[1]}.atlas", parameters="*", **options)
    options["target"] = ["sm_90", "compute_75", "cpu_sse2"]
    atlas.compile(LOOKUP, FOLDER / f"lookup{sys.argv[1]}.atlas", **options)
