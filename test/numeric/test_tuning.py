"""--tune, and the tuning file that lets a machine with no GPU use what it found."""

import json

import numpy as np
import pytest

from harness import build, draw_inputs, normal, succeed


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
