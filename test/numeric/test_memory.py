"""A run takes the memory that its real sizes need, whatever their bounds."""

import json

import numpy as np
import pytest

import atlas
from harness import TOLERANCES, assert_close, build, draw_inputs, normal, reference, succeed

pytestmark = pytest.mark.backends("cpu", "stand_in", "cuda")
KIB, MIB = 1 << 10, 1 << 20
FP32 = "--precision fp32 --size-class none "

# Its buffers grow at three rates: with n, with n * n, and not at all.
MIXER = """(float[n,8] x) => (float[n,8] y, float[n,1] z) {
    q = MatMul(x, w) t = Transpose(x) s = MatMul(q, t) z = ReduceMax(s, one) m = ReduceMean(s, zero)
    c = Sub(s, m) g = MatMul(t, x) v = MatMul(c, x) y = MatMul(v, g) }"""


def mixer():
    return build(MIXER, w=normal(8, 8), zero=[0], one=[1])


def check_within(artifact, inputs, limit):
    """Runs in a process of its own, which may hold `limit` bytes of the device's memory."""
    outputs = artifact.run(inputs, "--memory-limit", str(limit))
    for actual, expected in zip(outputs, reference(artifact.model, inputs), strict=True):
        assert_close(actual, expected, TOLERANCES["fp32"])


def counters(session):
    return session._contexts.counters()


def test_an_open_size_runs_below_and_above_its_hint(backend):
    artifact = backend.compile(mixer(), FP32 + "--dim n=1:@16")
    assert 0 < artifact.summary["workspace_bytes"] < 16 * KIB
    for n in (1, 16, 70):
        check_within(artifact, [normal(n, 8)], 8 * KIB + 16 * n * n)


def test_a_buffer_that_is_empty_at_the_hint_has_bytes_of_its_own(backend):
    text = """(float[n,8] x) => (float[8,8] y) {
        rest = Slice(x, ten, end) a = MatMul(rest, w) b = MatMul(a, w) t = Transpose(a) y = MatMul(t, b) }"""
    model = build(text, w=normal(8, 8), ten=[10], end=[2**63 - 1])
    artifact = backend.compile(model, FP32 + "--dim n=1:@4")
    for n in (4, 50):
        artifact.check([normal(n, 8)])


@pytest.mark.backends("cpu")
def test_reports_of_an_open_dimension(backend):
    artifact = backend.compile(mixer(), FP32 + "--dim n=2:@24")
    session = atlas.Session(artifact.path, backend.device)
    assert session.dims == {"n": (2, None)}
    with pytest.raises(atlas.Error, match="'n' is 1, but the model was compiled for 2 or more"):
        session.run(None, {"x": normal(1, 8)})

    def traffic(*flags):
        report = succeed("atlas-run", artifact.path, "--device", "cpu", "--profile", "--json", *flags)
        return sum(step["bytes"] for step in json.loads(report)["profile"])

    assert traffic() == traffic("--dim", "n=24") > traffic("--dim", "n=2")
