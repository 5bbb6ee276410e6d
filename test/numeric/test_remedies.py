"""What atlas-compile asks for when it refuses a model that flags would mend."""

import json
import sys

import onnx
import pytest

import atlas
from harness import build, call, ints, normal


def ask(tmp_path, model, *flags):
    onnx.save(model, path := tmp_path / "model.onnx")
    result = call("atlas-compile", path, "--check", "--json", "--target=cpu_native", *flags)
    report = json.loads(result.stdout)
    assert result.returncode == ("error" in report)
    assert report.get("error", "") in result.stderr
    return report


def needs(dims=(), shapes=(), bind=()):
    places = [dict(zip(("name", "input", "axis"), place)) for place in dims]
    return {"dims": places, "shapes": list(shapes), "bind": list(bind)}


def test_it_lists_the_inputs_behind_the_values_of_every_node(tmp_path):
    text = """(float[n,3,4] x, int64[1] p, int64[1] q, int64[1] idle) => (float[] y, int64[1] z) {
      a = Neg(p) [first] t = ReduceSum(x, a) y = ReduceMax(t, q) z = Neg(idle) }"""
    report = ask(tmp_path, build(text))
    assert (report["node"], report["needs"]) == ("first", needs(bind=["p", "q"]))
    assert "--bind p=FILE" in report["error"] and "--bind q=FILE" in report["error"]


def test_it_names_only_the_dimensions_that_matter(tmp_path):
    text = """(float[n,m] x, float[2,3,4] z) => (float[] y, float[] r) {
      axes = Shape<start=1>(x) y = ReduceSum(z, axes) r = Relu(x) }"""
    report = ask(tmp_path, build(text))
    assert report["needs"] == needs(dims=[("m", "x", 1)])
    assert "--dim m=N" in report["error"]
    assert ask(tmp_path, build(text), "--dim=m=2") == {"nodes": 3}


def test_it_lists_every_input_of_unknown_rank(tmp_path):
    model = build("(float[] a, float[] b) => (float[] y) { y = Add(a, b) }")
    assert ask(tmp_path, model)["needs"] == needs(shapes=["a", "b"])
    assert "error" not in ask(tmp_path, model, "--shape=a=?x3", "--shape=b=")


@pytest.mark.parametrize(
    "text",
    [
        "(float[n,3] x) => (float[] y) { y = Nope(x) }",
        "(float[n,3] x) => (float[] y) { y = ReduceSum(x, five) }",
        "(float[100,100] x) => (float[] y) { f = Flatten<axis=0>(x) a = ArgMax<axis=1, keepdims=0>(f) y = ReduceSum(x, a) }",
    ],
    ids=["unknown operator", "bad axis", "axis from a large input"],
)
def test_it_asks_for_nothing_that_would_not_help(tmp_path, text):
    report = ask(tmp_path, build(text, five=ints(5)))
    assert report["needs"] == needs()
    assert " --" not in report["error"]


def test_a_shape_may_leave_extents_open(tmp_path):
    model = build("(float[n,m] x) => (float[n,m] y) { y = Neg(x) }")
    session = atlas.Session(model, "cpu", cache=False, shapes={"x": (None, 3)}, dims={"n": (1, 4)})
    assert session.get_inputs()[0].shape == ["n", 3]
    assert session.run(None, {"x": normal(2, 3)})[0].shape == (2, 3)


def test_the_c_api_gives_the_same_report_and_prints_nothing(tmp_path):
    model = build("(float[2,3] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }")
    expected = ask(tmp_path, model)
    script = """import ctypes, sys
words = (ctypes.c_char_p * (len(sys.argv) - 2))(*map(str.encode, sys.argv[2:]))
report = ctypes.c_char_p()
status = ctypes.CDLL(sys.argv[1]).atlas_compile(len(words), words, ctypes.byref(report))
print(report.value.decode())
exit(status)"""
    words = [tmp_path / "model.onnx", "--target=cpu_native", "-o", tmp_path / "model.atlas"]
    result = call(sys.executable, "-c", script, atlas._install.compiler_library(), *words)
    assert (result.returncode, result.stderr) == (1, "")
    assert json.loads(result.stdout) == expected | {"warnings": []}
