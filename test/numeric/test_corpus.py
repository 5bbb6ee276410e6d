"""The verdicts of scripts/test-corpus, on small files."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import atlas
from harness import build, normal

sys.path.insert(0, str(Path(__file__).parents[2] / "bench" / "corpus"))
import reference
from feeds import Hint, make_feeds
from trial import Grounds, Verdict, try_file

DENSE = "(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }"
# A rounding of x moves y by a thousandth.
SENSITIVE = "(float[n,64] x) => (float[n,64] y) { angles = Mul(x, w) y = Sin(angles) }"


@pytest.fixture
def judge(tmp_path):
    def judge(model, limit_s=120):
        onnx.save(model, tmp_path / "model.onnx")
        return try_file(tmp_path / "model.onnx", Hint(sizes=((2, 3), (5, 7))), tmp_path, limit_s)

    return judge


def distort(monkeypatch, change):
    run = atlas.Session.run
    monkeypatch.setattr(atlas.Session, "run", lambda *arguments: list(map(change, run(*arguments))))


def test_feeds_follow_the_declarations_and_the_hint():
    graph = build("(float[n,3,?] x, float[2,n] h, int64[n] lengths) => (float[] y) { y = Relu(x) }").graph
    _, feed = make_feeds(graph, Hint(values={"lengths": "length"}))
    assert [values.shape for values in feed.values()] == [(33, 3, 520), (2, 33), (33,)]
    assert set(feed["lengths"]) == {520}


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (lambda y: y, Verdict.MATCH),
        (lambda y: y * np.float32(1.001), Verdict.WRONG),
        (lambda y: y.astype(np.float64), Verdict.WRONG),
        (lambda y: y[None], Verdict.WRONG),
        (lambda y: np.where(y == y.max(), np.nan, y), Verdict.WRONG),
        (lambda y: os._exit(3), Verdict.CRASH),
    ],
    ids=["same", "scaled", "type", "shape", "nan", "exit"],
)
def test_a_distorted_session(judge, monkeypatch, change, verdict):
    distort(monkeypatch, change)
    assert judge(build(DENSE, w=normal(64, 64))).verdict is verdict


def test_a_session_that_hangs(judge, monkeypatch):
    model = build(DENSE, w=normal(64, 64))
    judge(model)  # so that the short limit does not hold for ONNX Runtime
    distort(monkeypatch, lambda y: time.sleep(60))
    assert judge(model, limit_s=0.2).verdict is Verdict.TIMEOUT


@pytest.mark.parametrize(("error", "verdict"), [(1e-3, Verdict.MATCH), (0.1, Verdict.WRONG)])
def test_a_sensitive_model_is_held_to_its_own_spread(judge, monkeypatch, error, verdict):
    distort(monkeypatch, lambda y: y * np.float32(1 + error))
    assert judge(build(SENSITIVE, w=normal(64, scale=1e4))).verdict is verdict


@pytest.mark.parametrize(("step", "verdict"), [(1, Verdict.MATCH), (2, Verdict.WRONG)])
def test_a_code_may_only_flip_to_its_neighbour(judge, monkeypatch, step, verdict):
    def flip(values):
        values.flat[0] += step  # in the codes and in the output alike, as the scale is 1
        return values

    distort(monkeypatch, flip)
    text = "(float[n,64] x) => (float[n,64] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    assert judge(build(text, s=np.float32(1), z=np.int8(0))).verdict is verdict


def test_a_reference_that_is_the_less_accurate(judge, monkeypatch):
    run = reference.run_reference
    monkeypatch.setattr(reference, "run_reference", lambda *a, **k: [y * np.float32(1.01) for y in run(*a, **k)])
    result = judge(build(DENSE, w=normal(64, 64)))
    assert (result.verdict, result.grounds) == (Verdict.MATCH, Grounds.NEARER)


def test_files_that_count_apart(judge):
    assert judge(build("(float[2] x) => (string[2] y) { y = Cast<to=8>(x) }")).verdict is Verdict.NOT_TENSORS
    assert judge(build("(float[2] x) => (float[2] y) { y = Unheard(x) }")).verdict is Verdict.NO_REFERENCE


def test_a_refusal(judge):
    text = "(float[2] x) => (float[2] y) { narrow = Cast<to=17>(x) y = Cast<to=1>(narrow) }"
    assert judge(build(text)).verdict is Verdict.REFUSED
