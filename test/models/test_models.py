"""Each model is compiled once for a range of shapes, and compared with ONNX Runtime on the CPU at several."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from export import EXPORTERS

EXAMPLES = Path(__file__).parents[2] / "examples" / "pretrained"
MAX_ERROR = {"fp32": 1e-4, "fp16": 1e-2}
PAST = {"past.*": "present.*"}

# The dimensions' values in each run. The model is compiled for their least to their greatest.
TEXT = {"batch": [1, 3, 2, 1], "seq": [1, 9, 70, 17]}
DECODER = {"batch": [1, 1, 2, 3], "seq": [7, 1, 1, 20], "past": [0, 7, 70, 3]}
SIZES = {
    "minilm": TEXT,
    "bert": TEXT,
    "gpt2": DECODER,
    "smollm2": DECODER,
    "t5": {"batch": [1, 3, 2], "seq": [1, 9, 40], "target": [1, 12, 5]},
    "whisper": {"batch": [1, 2], "target": [9, 1]},
    "vit": {"batch": [1, 3]},
    "resnet50": {"batch": [1, 3, 2], "height": [224, 64, 97], "width": [224, 80, 65]},
    "detr": {"batch": [1, 2], "height": [256, 97], "width": [200, 129]},
}


@functools.lru_cache(maxsize=1)
def reference(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def draw(session, sizes):
    """Random tokens and pixels. Every row but the first ends in some padding."""
    random, feed = np.random.default_rng(0), {}
    sizes = sizes | {"total": sizes.get("past", 0) + sizes.get("seq", 0)}
    for declared in session.get_inputs():
        shape = [sizes.get(extent, extent) for extent in declared.shape]
        if declared.name.endswith("_mask"):
            values = np.ones(shape, np.int64)
            values[1:, ..., shape[-1] - shape[-1] // 3 :] = 0
        elif declared.name == "position_ids":
            values = np.tile(sizes["past"] + np.arange(sizes["seq"]), (sizes["batch"], 1))
        elif declared.name.endswith("_ids"):
            values = random.integers(2 if declared.name == "token_type_ids" else 20_000, size=shape)
        else:
            values = random.standard_normal(shape, np.float32)
        feed[declared.name] = values
    return feed


def run_reference(path, sizes):
    feeds = [draw(reference(path), dict(zip(sizes, values))) for values in zip(*sizes.values())]
    return [(feed, reference(path).run(None, feed)) for feed in feeds]


def check(path, stage, precision, sizes):
    dims = {name: (min(values), max(values)) for name, values in sizes.items()}
    if "past" in dims:
        dims["total"] = (1, dims["past"][1] + dims["seq"][1])
    runs = stage.expect(run_reference, path, sizes)
    session, worst = stage.load(path, precision=precision, dims=dims), 0.0
    for values, (feed, outputs) in zip(zip(*sizes.values()), runs, strict=True):
        for declared, actual, expected in zip(session.get_outputs(), session.run(None, feed), outputs, strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (declared.name, values)
            error = np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(np.float64(expected))
            assert error <= MAX_ERROR[precision], (declared.name, values)
            worst = max(worst, error)
    print(f"relative L2 error: at most {worst:.1e}")


def download(repository, name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(repository, name)
    except OSError as error:
        pytest.skip(f"cannot download {repository}: {error}")


def run_example(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("precision", MAX_ERROR)
def test_published_minilm(precision, stage):
    sizes = {"batch_size": TEXT["batch"], "sequence_length": TEXT["seq"]}
    check(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), stage, precision, sizes)


def test_search_example():
    download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    assert "bread" in run_example("search.py", "how do I bake a loaf?").splitlines()[1]


def test_detect_example(export, request, tmp_path):
    if request.config.getoption("random_weights"):
        pytest.skip("it needs the published weights")
    photo, drawn = Path(pytest.importorskip("skimage.data").data_dir) / "coffee.png", tmp_path / "boxes.png"
    assert {"cup", "spoon"} <= set(run_example("detect.py", photo, drawn).split())
    assert drawn.exists()


@pytest.mark.parametrize("precision", MAX_ERROR)
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", SIZES)
def test_export(export, name, exporter, precision, stage):
    check(export(name, exporter), stage, precision, SIZES[name])


def generate(step):
    """The tokens that follow a prompt, where `step` gives the logits for a feed."""
    steps, prompt = 64, [464, 1266, 835, 284, 2193, 257, 649, 3303, 318]
    tokens, seen = list(prompt), 0
    for _ in range(steps):
        feed = {
            "input_ids": np.array([tokens[seen:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(seen, len(tokens))[None],
        }
        seen = len(tokens)
        tokens.append(int(step(feed)[0, -1].argmax()))
    return tokens[len(prompt) :]


def generate_reference(path):
    cache = {k: v for k, v in draw(reference(path), {"batch": 1, "seq": 1, "past": 0}).items() if "past" in k}

    def hand_over(feed):
        logits, *present = reference(path).run(None, feed | cache)
        cache.update(zip(cache, present, strict=True))
        return logits

    return generate(hand_over), cache


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_greedy_generation(export, name, exporter, stage):
    """ONNX Runtime is handed its cache at each step; ATLAS keeps its own."""
    path = export(name, exporter)
    tokens, cache = stage.expect(generate_reference, path)
    dims = {"batch": 1, "seq": (1, 16), "past": (0, 128), "total": (1, 144)}
    session = stage.load(path, precision="fp32", dims=dims, state=PAST)
    for _ in range(2):
        assert generate(lambda feed: session.run(None, feed)[0]) == tokens
        for key, stored in session.get_state().items():
            assert np.linalg.norm(stored - cache[key]) <= MAX_ERROR["fp32"] * np.linalg.norm(cache[key]), key
        session.reset_state()
    print(f"{len(tokens)} tokens agree, {len(set(tokens))} of them distinct")
