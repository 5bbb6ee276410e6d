"""CONTRIBUTING.md's code is the tree's own, or else works when it is added as the page says."""

import re
import subprocess

import numpy as np
import onnx
import pytest

from walkthrough import ROOT, blocks

COMPILER = "atlas-compile-walkthrough"


def run(*command, check=True):
    return subprocess.run(command, capture_output=True, text=True, check=check)


@pytest.fixture
def model(tmp_path):
    text = "(float[300,701] x, float[701] b) => (float[300,701] y) { s = Add(x, b) y = Relu(s) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {text}'), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(("path", "quotation"), blocks("From"), ids=[path for path, _ in blocks("From")])
def test_the_ops_code_is_in_the_tree(path, quotation):
    pieces = re.split(r"^ *\.\.\.\n", quotation, flags=re.MULTILINE)
    assert re.search(".*?".join(map(re.escape, pieces)), (ROOT / path).read_text(), re.DOTALL)


def test_every_block_of_source_is_tested():
    fences = re.findall(r"^```(?!sh)\w+$", (ROOT / "CONTRIBUTING.md").read_text(), re.MULTILINE)
    assert len(fences) == sum(len(blocks(verb)) for verb in ("From", "Create", "Add to"))


def test_a_family_is_a_folder_and_a_line_and_a_card_is_a_file():
    assert {path.rpartition("/")[0] for path, _ in blocks("Create")} == {"lib/Kernels/CUDA/GridStride", "devices"}
    assert [code.count("\n") for _, code in blocks("Add to")] == [1]


def test_the_family_computes_a_fusion(model, tmp_path):
    flags = ["--target", "portable", "--schedule", "grid_stride:threads=128"]
    assert "grid_stride:blocks_per_sm=8,threads=128" in run(COMPILER, model, *flags, "--emit", "plan").stdout
    run(COMPILER, model, *flags, "-o", tmp_path / "model.atlas")

    random = np.random.default_rng(0)
    x, b = random.standard_normal((300, 701), np.float32), random.standard_normal(701, np.float32)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "b.npy", b)
    inputs = ["--input", tmp_path / "x.npy", "--input", tmp_path / "b.npy"]
    run("atlas-run-standin", tmp_path / "model.atlas", "--device", "cuda", *inputs, "--output-dir", tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), np.maximum(x + b, 0))


def test_the_familys_fields_are_verified(model):
    result = run(COMPILER, model, "--target", "portable", "--schedule", "grid_stride:thread=128", check=False)
    assert result.returncode != 0
    assert "has no field 'thread'; it has threads, blocks_per_sm" in result.stderr


def test_the_card_has_its_own_costs(model, tmp_path):
    def microseconds(card):
        plan = run(COMPILER, model, "--target", card, "--emit", "plan").stdout
        assert plan.startswith("sm_89: 1 launch")
        return float(re.search(r"estimate +(\S+) us", plan).group(1))

    assert microseconds("l40s") < microseconds("l4")
    run(COMPILER, model, "--target", "l40s", "--schedule", "grid_stride", "-o", tmp_path / "model.atlas")
    assert run("atlas-compile", model, "--target", "l40s", check=False).returncode == 2
