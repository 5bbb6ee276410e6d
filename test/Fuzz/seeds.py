"""Writes the files that a fuzzer starts from: seeds.py array|artifact|onnx FOLDER."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

NODE_TESTS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
LARGEST = 4096

LAYERS = "(float[n,8] x) => (float[n,8] y) { a = MatMul(x, w) b = Softmax(a) c = MatMul(b, w) y = Softmax(c) }"
# For each part of the artifact's schema that the node tests lack, a graph and its flags.
ARTIFACTS = {
    "size_classes": (LAYERS, "--size-class n=1"),
    "pipeline": (LAYERS, "--pipeline-parallel 2"),
    "state": (
        "(float[n,8] past, float[1,8] x, float[8] s) => (float[] present, float[8] t) {"
        " present = Concat<axis=0>(past, x) t = Neg(s) }",
        "--state past=present --state s=t",
    ),
    "tensor_maps": (
        "(float16[n,512] x, float16[512,512] z) => (float16[n,512] y) { y = MatMul(x, z) }",
        "--target sm_90 --size-class none --schedule wgmma",
    ),
}

# What the node tests lack: ONNX Runtime's operators, shape arithmetic, sequences, random numbers, and functions.
ROWS, HEADS = "float[1,2,8] x", "float[1,2,32] q, float[1,2,16] k, float[1,1,3,16] past, int32[1] n"
MODELS = [
    f"({inputs}) => (float[] y) {{ {nodes} }}"
    for inputs, nodes in (
        (
            f"{ROWS}, float[8,24] w, float[24] b, int32[1] m",
            "y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, m)",
        ),
        (f"{ROWS}, float[24] b, int32[1,2] m", "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, b, m)"),
        (
            HEADS,
            "t = Constant<value=int32 {5}>() y, a, b = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, local_window_size=2>(q, k, k, past, past, n, t)",
        ),
        (
            f"{ROWS}, int64[1,2] p, float[4,2] c",
            "y = com.microsoft.RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=4>(x, p, c, c)",
        ),
        (
            f"{ROWS}, float[8] g",
            "t = com.microsoft.SkipLayerNormalization(x, x, g, g, g) y = com.microsoft.FastGelu(t, g)",
        ),
        (
            "int32[1,2] i, float[4,8] e, float[8] g",
            "y, m = com.microsoft.EmbedLayerNormalization(i, i, e, e, e, g, g, i)",
        ),
        (
            "float[2,32] x, uint8[3,2,8] w, float[6] s, uint8[3] z",
            "y = com.microsoft.MatMulNBits<K=32, N=3, bits=4, block_size=16>(x, w, s, z)",
        ),
        (
            "float[n,6] x",
            "s = Shape(x) c = Constant<value=int64[2] {2, 1}>() a = Mul(s, c) b = Div(a, c) d = Mod(b, a) e = Max(d, s) y = Expand(x, e)",
        ),
        (
            "float[n,6] x, float[n,2] a",
            "i = Constant<value=int64 {2}>() s = SplitToSequence<axis=1>(x, i) t = SequenceInsert(s, a, i) u = SequenceErase(t, i) k = SequenceLength(u) b = SequenceAt(u, i) v = SequenceConstruct(a, b) y = ConcatFromSequence<axis=1, new_axis=1>(v)",
        ),
        (
            "float[n,6] x, int64 k, bool c",
            """s = SplitToSequence<keepdims=0>(x) e = SequenceEmpty()
            t = SequenceMap(s, x) <body = f (float[] a, float[] b) => (float[] d) { d = Add(a, b) }>
            u = Loop(k, c, e) <body = g (int64 i, bool go, seq(float[]) p) => (bool on, seq(float[]) q) {
                on = Identity(go) r = SequenceAt(t, i) q = SequenceInsert(p, r) }>
            v = If(c) <then_branch = h () => (seq(float[]) m) { m = Identity(u) },
                       else_branch = j () => (seq(float[]) o) { o = Identity(t) }>
            y = ConcatFromSequence<axis=0>(v)""",
        ),
        (
            "float[n,6] x",
            "a = RandomNormalLike<seed=1.0>(x) b = RandomUniform<shape=[1,6]>() c = Add(a, b) i = Multinomial<sample_size=3>(c) y = Cast<to=1>(i)",
        ),
    )
] + [
    """(float[2] x) => (float[] y) { y = local.F<slope=0.5>(x) }
    <domain: "local", opset_import: ["": 20]> F<slope>(x) => (y) { y = LeakyRelu<alpha: float=@slope>(x) }"""
]


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1, "local": 1]> g {text}')


def frozen_model(test):
    """The test's model, with its small integer inputs as weights, since those may decide shapes."""
    model = onnx.load(test / "model.onnx")
    for i, declared in reversed(list(enumerate(model.graph.input))):
        if declared.type.tensor_type.elem_type == onnx.TensorProto.INT64:
            model.graph.initializer.append(onnx.load_tensor(test / f"test_data_set_0/input_{i}.pb"))
            del model.graph.input[i]
    return model.SerializeToString()


def write_onnx(folder):
    for test in NODE_TESTS.iterdir():
        if len(contents := frozen_model(test)) <= LARGEST:
            (folder / test.name).write_bytes(contents)
    for number, text in enumerate(MODELS):
        (folder / f"model_{number}").write_bytes(parse(text).SerializeToString())
    model = parse("() => (float[] y) { y = Neg(w) }")
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2], data_location="EXTERNAL")
    for key, value in (("location", "weights.bin"), ("offset", "4"), ("length", "8")):
        weight.external_data.add(key=key, value=value)
    (folder / "external").write_bytes(model.SerializeToString())


def write_artifact(folder):
    def write(name, source, *flags):
        subprocess.run(["atlas-compile", source, "--quiet", "-o", folder / name, *flags], check=True)

    for name in ("gemm_all_attributes", "if", "loop11", "nonzero_example", "scan9_sum"):
        write(name, NODE_TESTS / f"test_{name}" / "model.onnx", "--target=cpu_sse2")
    for name, (graph, flags) in ARTIFACTS.items():
        with tempfile.NamedTemporaryFile(suffix=".onnx") as source:
            model = parse(graph)
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(8, dtype=np.float32), "w"))
            onnx.save(model, source.name)
            write(name, source.name, "--target=cpu_sse2", "--dim=n=1:256", *flags.split())


def write_array(folder):
    for dtype in ("<f2", ">f4", "<f8", "?", "i1", ">u2", "<i8"):
        for version, order in (((1, 0), "C"), ((2, 0), "F"), ((3, 0), "C")):
            with (folder / f"{np.dtype(dtype).name}.{version[0]}.npy").open("wb") as file:
                np.lib.format.write_array(file, np.arange(24).reshape(2, 3, 4).astype(dtype, order), version)
    for test in NODE_TESTS.glob("test_cast_*"):
        (folder / test.name).write_bytes((test / "test_data_set_0" / "input_0.pb").read_bytes())


if __name__ == "__main__":
    {"array": write_array, "artifact": write_artifact, "onnx": write_onnx}[sys.argv[1]](Path(sys.argv[2]))
