"""--tune, and the tuning file that lets a machine with no GPU use what it found."""

import json

import numpy as np
import pytest

from harness import build, call, draw_inputs, normal, succeed
from test_cards import DRY_RUN, cards, on_stand_in, save

TWO_SOFTMAXES = build("""(float[2048,64] a, float[2048,64] b) => (float[2048,64] x, float[2048,64] y) {
    x = Softmax(a) y = Softmax(b) }""")


def tune(folder, *flags, env=None):
    """The stand-in runs no kernel here, so which candidate wins means nothing."""
    words = [save(folder, TWO_SOFTMAXES), "--target=cuda_native", "-o", folder / "model.atlas", "--tune", *flags]
    return call("atlas-compile", *words, env=(env or cards(90)) | DRY_RUN)


@pytest.mark.backends("cuda")
def test_a_tuned_model_is_right_and_its_file_gives_the_same_artifact(backend, tmp_path):
    model = build(
        "(float16[200,512] x) => (float16[200,384] y) { t = MatMul(x, w) y = Softmax(t) }",
        w=normal(512, 384, scale=0.05, dtype=np.float16),
    )
    tuning = tmp_path / "tuning.json"
    tuned = backend.compile(model, ["--tune", "--tune-seconds", 60, "--tuning", tuning])
    tuned.check(draw_inputs(model))
    entries = json.loads(tuning.read_text())["entries"]
    assert len(entries) == tuned.summary["kernels"]

    again = tmp_path / "again.atlas"
    source = tuned.path.with_suffix(".onnx")
    flags = ["--target", entries[0]["target"], "--tuning", tuning, "-o", again]
    succeed("atlas-compile", source, *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    assert again.read_bytes() == tuned.path.read_bytes()


@on_stand_in
def test_the_log_follows_the_incumbent_from_the_default_to_the_file(tmp_path):
    result = tune(tmp_path, "--tune-seconds=600", "--tune-log", tmp_path / "log")
    assert result.returncode == 0, result.stderr
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert len({line["schedule"] for line in lines}) == len(lines) > 1

    incumbent = lines[0]["schedule"]
    assert incumbent in succeed("atlas-compile", tmp_path / "model.onnx", "--target=sm_90", "--emit=plan")
    for line in lines:
        assert (line["card"], line["launches"], line["incumbent"]) == ("h100", 2, incumbent)
        assert line["schedule"].startswith(line["family"] + ":")
        assert line["model_seconds"] > 0 and line["incumbent_model_seconds"] > 0
        assert {"estimated_seconds", "features", "seconds"} <= line.keys()
        incumbent = line["schedule"] if line["kept"] else incumbent
    (entry,) = json.loads((tmp_path / "model.atlas.tuning").read_text())["entries"]
    assert entry["schedule"] == incumbent


@on_stand_in
@pytest.mark.parametrize("name", ["model.onnx", "model.atlas", "model.atlas.tuning"])
def test_the_log_replaces_no_other_file(tmp_path, name):
    result = tune(tmp_path, "--tune-log", tmp_path / name)
    assert result.returncode == 1 and "would replace" in result.stderr
