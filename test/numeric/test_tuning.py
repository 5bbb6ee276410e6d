"""--tune, and the tuning file that lets a machine with no GPU use what it found."""

import json

import numpy as np
import pytest

from harness import build, call, draw_inputs, normal, succeed
from test_cards import DRY_RUN, cards, on_stand_in, save

EXP = build("(float[4096] x) => (float[4096] y) { y = Exp(x) }")
EXP_KEY = "580D5EB367A66423"
TWO_SOFTMAXES = build("""(float[2048,64] a, float[2048,64] b) => (float[2048,64] x, float[2048,64] y) {
    x = Softmax(a) y = Softmax(b) }""")


def tune(folder, *flags, model=TWO_SOFTMAXES, **card):
    """The stand-in runs no kernel here, so which candidate wins means nothing."""
    words = [save(folder, model), "--target=cuda_native", "-o", folder / "model.atlas", "--tune", *flags]
    return call("atlas-compile", *words, env=cards(90, **card) | DRY_RUN)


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


@on_stand_in
def test_tuning_turns_format_1_into_format_2_and_loses_no_entry(tmp_path):
    own = {"target": "sm_90", "fusion": "75E45D380728BA79", "schedule": "loop:threads=256,vector=2"}
    others = {
        "narrow_weights:threads=128,tile_m=1,tile_n=4": "quantized_gemv:threads=128,tile_m=1,tile_n=4",
        "wgmma:groups=2,teams=2": "wgmma:halo=0,ping_pong=1,step_bytes=128,warp_groups=2",
        "mma:resident=2,stages=3": "mma:blocks_per_sm=2,stages=3",
        "depthwise:run=4,vector=8": "depthwise:pixels_per_thread=4,vector=8",
        "fft:lines=2": "fft:transforms_per_block=2",
        "attention_simt:keys=32,rows=16": "attention_simt:columns=0,keys=32,rows=16,section=0",
        "assert": "assert",
    }
    entries = [own, *({"target": "sm_80", "fusion": str(n), "schedule": old} for n, old in enumerate(others))]
    path = tmp_path / "model.tuning"
    path.write_text(json.dumps({"format": 1, "entries": entries}))

    for _ in range(2):
        result = tune(tmp_path, "--tuning", path, model=EXP)
        assert result.returncode == 0, result.stderr
        written = json.loads(path.read_text())
        first, *rest = written["entries"]
        assert written["format"] == 2
        assert first == own | {"fusion": EXP_KEY}
        assert rest == [
            {"target": "sm_80", "format1_fusion": str(n), "schedule": new} for n, new in enumerate(others.values())
        ]


@on_stand_in
def test_a_second_card_adds_its_own_entry(tmp_path):
    for name in ("NVIDIA H200", "NVIDIA H100"):
        result = tune(tmp_path, "--tune-seconds=600", model=EXP, name=name)
        assert result.returncode == 0, result.stderr
    entries = json.loads((tmp_path / "model.atlas.tuning").read_text())["entries"]
    assert [(entry["card"], entry["fusion"]) for entry in entries] == [("h100", EXP_KEY), ("h200", EXP_KEY)]


@on_stand_in
def test_fusions_that_differ_in_a_constant_share_an_entry(tmp_path):
    model = build(
        "(float[4096] a, float[4096] b) => (float[4096] x, float[4096] y) { x = Mul(a, two) y = Mul(b, three) }",
        two=np.float32(2),
        three=np.float32(3),
    )
    result = tune(tmp_path, "--tune-seconds=600", "--json", model=model)
    assert result.returncode == 0, result.stderr
    (entry,) = json.loads((tmp_path / "model.atlas.tuning").read_text())["entries"]
    assert [kernel["schedule"] for kernel in json.loads(result.stdout)["cubins"]] == [entry["schedule"]] * 2
