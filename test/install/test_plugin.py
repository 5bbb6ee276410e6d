"""The installed plugin, as a C++ program that uses ONNX Runtime meets it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx.parser
import pytest

import atlas

ROOT = Path(__file__).parents[2]
BUILD = Path(shutil.which("atlas-run")).resolve().parents[1]

# Its label says which of two words a text has more often.
MODEL = """<ir_version: 10, opset_import: ["": 20]>
g (string[n] text) => (int64[n] label) <float[2,2] w = {-1, 1, 1, -1}> {
    words, lengths = StringSplit(text)
    counts = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0, ngram_counts=[0],
                             ngram_indexes=[0,1], pool_strings=["good", "bad"]>(words)
    logits = MatMul(counts, w)
    scores = Softmax(logits)
    label = ArgMax<axis=1, keepdims=0>(scores)
}"""


def output(*command, cwd=None, **variables):
    return subprocess.check_output(command, text=True, cwd=cwd, env=os.environ | variables)


def test_it_needs_only_the_runtime_and_shows_only_its_entry_points():
    plugin = atlas.execution_provider_library()
    needed = {name.split(".")[0] for name in output("patchelf", "--print-needed", plugin).split()}
    assert needed - {"libc", "libm", "ld-linux-x86-64"} == {"libatlas_runtime"}
    exported = output("llvm-nm", "--dynamic", "--defined-only", "--just-symbol-name", plugin).split()
    assert exported == ["CreateEpFactories", "ReleaseEpFactory"]


@pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="only a build tree can be installed")
def test_a_cxx_program_runs_its_network_in_atlas(tmp_path):
    output("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    (plugin,) = prefix.glob("lib*/libatlas_onnxruntime.so")
    source, build = ROOT / "examples/execution_provider", tmp_path / "build"
    output("cmake", "-S", source, "-B", build, "-GNinja", f"-DCMAKE_PREFIX_PATH={sys.prefix}", CXX="clang++")
    output("cmake", "--build", build)
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")

    def classify(plugin):
        command = [build / "classify_text", plugin, "model.onnx", "a good film", "bad bad good"]
        variables = os.environ | {"ATLAS_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    result = classify(plugin)
    assert (result.returncode, result.stdout) == (0, "1 a good film\n0 bad bad good\n"), result.stderr
    assert "ATLAS can't run" not in result.stderr
    (profile,) = tmp_path.glob("profile*.json")
    nodes = [event["args"] for event in json.loads(profile.read_text()) if event["name"].endswith("_kernel_time")]
    assert [node["provider"] for node in nodes] == [*["CPUExecutionProvider"] * 2, "AtlasExecutionProvider"]

    (prefix / "bin/atlas-compile").unlink()
    result = classify(plugin)
    assert result.returncode == 1
    assert "there is no bin/atlas-compile" in result.stderr
