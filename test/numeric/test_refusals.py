"""Bad models and flags: each gets exit status 1 or 2, a message that names the cause, and no output file."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from harness import assert_refused, build, call, ints, normal, random

RELU = "(float[2] x) => (float[2] y) { y = Relu(x) }"
DYNAMIC = "(float[batch,3] x) => (float[batch,3] y) { y = Relu(x) }"


def weighted():
    return build("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=normal(2))


# Files.


@pytest.mark.parametrize(
    ("contents", "word"),
    [
        (b"", "not an ONNX model"),
        (build(RELU, w=normal(64)).SerializeToString()[:150], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 97803561\n", "git lfs pull"),
        (b"PK\x03\x04" + bytes(64), "zip archive"),
    ],
    ids=["empty", "truncated", "lfs_pointer", "zip"],
)
def test_not_a_model(tmp_path, contents, word):
    assert_refused(tmp_path, contents, "model.onnx", word)


def test_missing_file(tmp_path):
    result = call("atlas-compile", tmp_path / "absent.onnx")
    assert result.returncode == 1
    assert "absent.onnx" in result.stderr


def test_corrupt_models_never_crash(tmp_path):
    text = """(float[1,2,6,6] x) => (float[1,3] y) {
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w) p = MaxPool<kernel_shape=[2,2]>(c) t = Transpose<perm=[0,2,3,1]>(p)
        r = Reshape(t, s) g = Gemm<transB=1>(r, v) y = Softmax<axis=1>(g) }"""
    good = build(
        text, w=np.zeros((1, 2, 1, 1), np.float32), s=ints(1, -1), v=np.zeros((3, 9), np.float32)
    ).SerializeToString()
    statuses = set()
    for _ in range(100):
        bad = bytearray(good)
        bad[random.randint(len(bad))] ^= 1 << random.randint(7)
        (tmp_path / "model.onnx").write_bytes(bad)
        statuses.add(call("atlas-compile", tmp_path / "model.onnx", "--target", "cpu", "--emit", "plan").returncode)
    assert statuses == {0, 1}


# Graphs.


def test_all_unsupported_operators_are_listed(tmp_path):
    model = build("""(float[2] x) => (float[2] y) {
        ["first"] t = com.example.Blur(x) u = com.example.Sharpen(t) v = com.example.Blur(u) y = StringNormalizer(v) }""")
    model.opset_import.add(domain="com.example", version=1)
    assert_refused(
        tmp_path, model, "model.onnx", "com.example.Blur", "first", "com.example.Sharpen", "StringNormalizer"
    )


BAD_NODES = {
    "matmul_inner": ("y = MatMul(x, w)", {"w": normal(4, 5)}, ["[2, 3]", "[4, 5]"]),
    "broadcast": ("y = Add(x, w)", {"w": normal(4)}, ["[2, 3]", "broadcast"]),
    "mixed_types": ("y = Add(x, w)", {"w": ints(1)}, ["float", "int64"]),
    "wrong_type": ("y = And(x, x)", {}, ["float"]),
    "undefined_input": ("y = Add(x, ghost)", {}, ["ghost"]),
    "cycle": ("y = Add(x, y)", {}, ["'y'"]),
    "too_few_inputs": ("y = Add(x)", {}, ["input"]),
    "unknown_attribute": ("y = Relu<slope=2>(x)", {}, ["slope"]),
    "attribute_type": ("y = Softmax<axis=1.5>(x)", {}, ["axis"]),
    "axis": ("y = Softmax<axis=2>(x)", {}, ["axis 2", "rank 2"]),
    "permutation": ("y = Transpose<perm=[0,0]>(x)", {}, ["axis 0"]),
    "reshape_count": ("y = Reshape(x, s)", {"s": ints(4, 2)}, ["[2, 3]", "[4, 2]"]),
    "reshape_two_unknowns": ("y = Reshape(x, s)", {"s": ints(-1, -1)}, ["-1"]),
    "concat": ("y = Concat<axis=0>(x, w)", {"w": normal(2, 4)}, ["[2, 3]", "[2, 4]"]),
    "slice_step": ("y = Slice(x, z, z, z, z)", {"z": ints(0)}, ["step"]),
    "split": ("y, z = Split<axis=1>(x, s)", {"s": ints(1, 1)}, ["add up"]),
    "gather_index": ("y = Gather(x, i)", {"i": ints(0, 2)}, ["index 2"]),
    "squeeze": ("y = Squeeze(x, a)", {"a": ints(0)}, ["axis 0"]),
    "conv_rank": ("y = Conv(x, x)", {}, ["rank"]),
    "conv_channels": ("y = Conv(i, w)", {"i": normal(1, 3, 4), "w": normal(2, 2, 1)}, ["channels"]),
    "conv_stride": ("y = Conv<strides=[0]>(i, i)", {"i": normal(1, 1, 4)}, ["strides"]),
    "pool_window": ("y = MaxPool<kernel_shape=[9]>(i)", {"i": normal(1, 1, 4)}, ["window"]),
    "huge": ("y = Expand(x, s)", {"s": ints(1 << 40, 1 << 40, 2, 3)}, ["limit of 2^48"]),
    "negative_size": ("y = ConstantOfShape(s)", {"s": ints(-2)}, ["negative"]),
    "mode": ('y = Pad<mode="mirror">(x, p)', {"p": ints(0, 1, 0, 1)}, ["mirror"]),
    "cast_to_string": ("y = Cast<to=8>(x)", {}, ["string"]),
}


@pytest.mark.parametrize("name", BAD_NODES)
def test_bad_node(tmp_path, name):
    node, constants, words = BAD_NODES[name]
    model = build(f'(float[2,3] x) => (float[2,3] y) {{ ["culprit"] {node} }}', **constants)
    assert_refused(tmp_path, model, "model.onnx", "culprit", *words)


def test_shape_from_data_suggests_binding(tmp_path):
    model = build("(float[6] x, int64[2] s) => (float[2,3] y) { y = Reshape(x, s) }")
    assert_refused(tmp_path, model, "Reshape", "--bind s=FILE")


def test_output_that_nothing_produces(tmp_path):
    assert_refused(tmp_path, build("(float[2] x) => (float[2] lost) { y = Relu(x) }"), "'lost'")


def test_value_defined_twice(tmp_path):
    assert_refused(tmp_path, build("(float[2] x) => (float[2] y) { y = Relu(x) y = Abs(x) }"), "'y'", "twice")


@pytest.mark.parametrize("opset", [5, 999])
def test_opset_out_of_range(tmp_path, opset):
    assert_refused(tmp_path, build(RELU, opset), f"opset {opset}")


def test_input_that_is_no_tensor(tmp_path):
    assert_refused(
        tmp_path, build("(map(int64, float) s) => (map(int64, float) y) { y = Identity(s) }"), "'s'", "tensor"
    )


def test_recursive_function(tmp_path):
    model = build("(float[2] x) => (float[2] y) { y = local.Again(x) }")
    model.opset_import.add(domain="local", version=1)
    body = [helper.make_node("Again", ["a"], ["b"], domain="local")]
    model.functions.append(helper.make_function("local", "Again", ["a"], ["b"], body, model.opset_import))
    assert_refused(tmp_path, model, "Again", "deep")


# Weights.


def test_weight_of_the_wrong_size(tmp_path):
    model = weighted()
    model.graph.initializer[0].raw_data = bytes(5)
    assert_refused(tmp_path, model, "'w'", "5 bytes")


def externalize(model, **entries):
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    return model


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "absent.bin"}, ["absent.bin"]),
        ({"location": "../elsewhere.bin"}, ["elsewhere.bin", "folder"]),
        ({"location": "link.bin"}, ["link.bin", "folder"]),
        ({"location": "weights.bin", "offset": 4}, ["weights.bin", "8 bytes"]),
        ({"location": "weights.bin", "offset": -4}, ["offset"]),
        ({"location": "weights.bin", "length": 4}, ["4 bytes"]),
        ({}, ["location"]),
    ],
    ids=["missing", "parent", "link", "past_the_end", "negative_offset", "length", "no_location"],
)
def test_bad_external_data(tmp_path, entries, words):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "weights.bin").write_bytes(bytes(8))
    (tmp_path / "elsewhere.bin").write_bytes(bytes(8))
    (folder / "link.bin").symlink_to(tmp_path / "elsewhere.bin")
    assert_refused(folder, externalize(weighted(), **entries), "'w'", *words)


def test_absolute_external_data(tmp_path):
    (tmp_path / "weights.bin").write_bytes(bytes(8))
    assert_refused(tmp_path, externalize(weighted(), location=tmp_path / "weights.bin"), "weights.bin", "absolute")


# Flags.


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--dim seq=4", ["'seq'", "batch"]),
        ("--shape z=2x3", ["'z'", "x"]),
        ("--shape x=2x3x4", ["'x'", "rank"]),
        ("--shape x=2x4", ["'x'", "[2, 4]"]),
        ("--shape x=2x3 --dim batch=4:8", ["'batch'"]),
        ("--bind x=absent.npy", ["absent.npy"]),
    ],
)
def test_flags_that_do_not_fit_the_model(tmp_path, flags, words):
    assert_refused(tmp_path, build(DYNAMIC), *words, flags=flags)


@pytest.mark.parametrize(
    "flags",
    [
        "--frobnicate",
        "--precision fp7",
        "--dim batch",
        "--dim batch=8:4",
        "--dim batch=-1",
        "--shape x=2xx3",
        "--emit pdf",
    ],
)
def test_wrong_usage(tmp_path, flags):
    assert_refused(tmp_path, build(DYNAMIC), flags.split()[0].lstrip("-"), flags=flags, status=2)


@pytest.mark.parametrize("values", [normal(2, 4), np.zeros((2, 3), np.int64)], ids=["shape", "type"])
def test_bound_tensor_that_does_not_fit(tmp_path, values):
    onnx.save_tensor(onnx.numpy_helper.from_array(values), tmp_path / "x.pb")
    assert_refused(tmp_path, build(DYNAMIC), "'x'", flags=f"--bind x={tmp_path / 'x.pb'}")
