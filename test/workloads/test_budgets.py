"""What the compiler makes of whole models: registers, code size and reproducibility. Nothing is run."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import pins

TARGETS = ["sm_75", "sm_80", "sm_89", "sm_90", "sm_120"]
WORKLOADS = ["small_transformer", "mlp_b1", "fpn_b1"]

# A node or two for each kernel family that those graphs lack.
ASSORTED = """
    <ir_version: 10, opset_import: ["": 20, "com.microsoft": 1, "com.example": 1]>
    assorted (float16[1,64,28,28] image, float16[64,1,3,3] filter, float[8,256,2] signal, float16[1,256] token,
              float16[1,256] row, float16[512,256] weights, float16[64,1000] logits, float[64] levels,
              float16[8,1024,64] q, float16[8,64,1024] k, float16[8,1024,64] v,
              float[2,64,32] q32, float[2,32,64] k32, float[2,64,32] v32, float[256,256] square,
              float[4,5000] scores, float16[20,16,64] words, float16[1,1024,64] w, float16[1,1024,256] r,
              float16[16,56,56,96] images, float16[96,1,7,7] wide)
          => (float16[] depthwise, float[] fft, float16[] quantized, float16[] skinny, float16[] reduction,
              float[] custom, float[] loop, float16[] attention, float[] simt, float[] fma,
              int64[] sort, int64[] radix, float16[] recurrence, float16[] tiled) {
        depthwise = Conv<group = 64>(image, filter)
        planes = Transpose<perm = [0, 3, 1, 2]>(images)
        blurred = Conv<group = 96, pads = [3, 3, 3, 3]>(planes, wide)  tiled = Transpose<perm = [0, 2, 3, 1]>(blurred)
        fft = DFT(signal)
        quantized = com.microsoft.MatMulNBits<K = 256, N = 64, bits = 4, block_size = 32>(token, codes, scales)
        skinny = Gemm<transB = 1>(row, weights)
        reduction = Softmax(logits)
        custom = com.example.negate(levels)
        loop = Sin(custom)
        fma = MatMul(square, square)
        recurrence = LSTM<hidden_size = 256>(words, w, r)
        few = Constant<value_ints = [9]>()  best, sort = TopK(scores, few)
        all = Constant<value_ints = [5000]>()  ranked, radix = TopK(scores, all)
        s = MatMul(q, k)  p = Softmax(s)  attention = MatMul(p, v)
        s32 = MatMul(q32, k32)  p32 = Softmax(s32)  simt = MatMul(p32, v32)
    }"""
NEGATE = """// atlas.name: com.example.negate
// atlas.signature: float32[n] -> float32[n]
// atlas.grid: n
// atlas.threads: 1
__global__ void negate(const float *x, float *y, int n) { y[blockIdx.x] = -x[blockIdx.x]; }
"""


def compile_model(*words, **options):
    return subprocess.run(["atlas-compile", *words], stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def test_layers_share_their_kernels(model_of):
    source = compile_model(model_of("bert_b1"), "--target", "sm_90", "--emit", "cuda")
    assert 0 < source.count("__global__") <= 12  # fewer than one for each of its layers


@pytest.fixture
def assorted(tmp_path):
    """The arguments that compile ASSORTED."""
    model = onnx.parser.parse_model(ASSORTED)
    random = np.random.default_rng(0)
    weights = {
        "codes": random.integers(256, size=(64, 8, 16), dtype=np.uint8),
        "scales": random.random(512).astype("f2"),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, tmp_path / "assorted.onnx")
    (tmp_path / "negate.cu").write_text(NEGATE)
    return [tmp_path / "assorted.onnx", "--custom-op", tmp_path / "negate.cu"]


def assert_no_spills(folder, *words):
    summary = json.loads(compile_model(*words, "--json", "-o", folder / "model.atlas"))
    assert len(summary["cubins"]) == summary["distinct_kernels"] > 0
    assert [kernel for kernel in summary["cubins"] if kernel["spill_bytes"] or kernel["serialized_wgmma"]] == []


@pytest.mark.workloads(*WORKLOADS)
@pytest.mark.parametrize("target", TARGETS)
def test_kernels_keep_to_their_registers(model_of, tmp_path, name, target):
    assert_no_spills(tmp_path, model_of(name), "--target", target)


@pytest.mark.parametrize("target", TARGETS)
def test_assorted_kernels_keep_to_their_registers(assorted, tmp_path, target):
    assert_no_spills(tmp_path, *assorted, "--target", target)


def test_the_register_tests_cover_every_family(model_of, assorted):
    """A family is a folder of lib/Kernels/CUDA: `RowChain` holds `row_chain`."""
    folders = {path.name for path in (pins.ROOT / "lib/Kernels/CUDA").iterdir() if path.is_dir()} - {"Common"}
    covered = set()
    for words in [assorted, *([model_of(name)] for name in WORKLOADS)]:
        for target in TARGETS:
            plan = compile_model(*words, "--target", target, "--emit", "plan")
            covered.update(re.findall(r"^ +schedule +(\w+)", plan, re.MULTILINE))
    assert covered == {re.sub(r"\B(?=[A-Z])", "_", folder).lower() for folder in folders}


@pytest.mark.workloads("small_transformer")
def test_artifact_depends_on_the_model_alone(model_of, tmp_path, name):
    """Not on its folder, the time, addresses, or the number of threads."""
    flags = ["--target", "sm_90,portable,cpu", "--quiet", "-o"]
    compile_model(model_of(name), *flags, tmp_path / "first.atlas")
    moved = shutil.copytree(model_of(name).parent, tmp_path / "moved")
    one_core = [min(os.sched_getaffinity(0))]
    compile_model("model.onnx", *flags, "second.atlas", cwd=moved, preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert (tmp_path / "first.atlas").read_bytes() == (moved / "second.atlas").read_bytes()


@pytest.mark.workloads("resnet50_b1")
def test_the_cpus_code_adds_no_weights(model_of, tmp_path, name):
    alone, both = (
        json.loads(compile_model(model_of(name), "--target", targets, "--json", "-o", tmp_path / "model.atlas"))
        for targets in ("portable", "portable,cpu_native")
    )
    assert both["artifact_bytes"] - alone["artifact_bytes"] < 0.02 * alone["artifact_bytes"] + (1 << 20)
