"""Integer contractions, and weights of 4 and 8 bits."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from harness import build, draw_inputs, normal, random, succeed

pytestmark = pytest.mark.sampled(3)

INT4, UINT4 = (helper.tensor_dtype_to_np_dtype(kind) for kind in (TensorProto.INT4, TensorProto.UINT4))


def codes(dtype, *shape):
    least, limit = {INT4: (-8, 8), UINT4: (0, 16), np.int8: (-128, 128), np.uint8: (0, 256)}[dtype]
    return np.asarray(random.randint(least, limit, shape)).astype(dtype)


def scales(*shape, dtype=np.float32):
    return np.asarray(0.01 + 0.02 * random.rand(*shape)).astype(dtype)


def schedules(tmp_path, model, target="sm_90"):
    onnx.save(model, tmp_path / "model.onnx")
    return succeed("atlas-compile", tmp_path / "model.onnx", "--target", target, "--emit", "plan")


@pytest.mark.parametrize(("a", "b"), [(np.uint8, np.int8), (np.int8, np.uint8)])
@pytest.mark.parametrize(("m", "k", "n"), [(130, 320, 72), (3, 37, 5)])
def test_integer_matmul(backend, a, b, m, k, n):
    x, w, p, q = codes(a, 2, m, k), codes(b, k, n), codes(a, m), codes(b, n)
    expected = (x.astype(np.int32) - p[:, None]) @ (w.astype(np.int32) - q)
    text = f"({a.__name__}[2,{m},{k}] x) => (int32[] y) {{ y = MatMulInteger(x, w, p, q) }}"
    backend.check(text, given=[x], expect=[expected], w=w, p=p, q=q)


def test_integer_matmul_of_two_inputs(backend):
    x, z = codes(np.int8, 3, 40, 64), codes(np.int8, 3, 64, 48)
    text = "(int8[3,40,64] x, int8[3,64,48] z) => (int32[] y) { y = MatMulInteger(x, z) }"
    backend.check(text, given=[x, z], expect=[x.astype(np.int32) @ z])


@pytest.mark.parametrize(("channels", "groups"), [(32, 1), (6, 2), (16, 16)])
def test_integer_conv_pads_with_its_zero_point(backend, channels, groups):
    text = f"(uint8[2,{channels},9,8] x) => (int32[] y) {{ y = ConvInteger<pads=[1,2,1,0], strides=[1,2], group={groups}>(x, w, p, q) }}"
    weights = codes(np.uint8, 16, channels // groups, 3, 3)
    backend.check(text, given=[codes(np.uint8, 2, channels, 9, 8)], w=weights, p=np.uint8(97), q=np.uint8(140))


def quantized_network():
    text = """(uint8[2,16,8,8] x) => (float[2,24] y) {
      real = DequantizeLinear(x, s, z)
      filter = DequantizeLinear<axis=0>(w, ws)
      c = Conv<pads=[1,1,1,1]>(real, filter, bias)
      flat = Flatten(c)
      q = QuantizeLinear(flat, coarse, z)
      rows = DequantizeLinear(q, coarse, z)
      weights = DequantizeLinear<axis=0>(v, vs, vz)
      y = Gemm<transB=1>(rows, weights)
    }"""
    constants = {"s": np.float32(1 / 64), "z": np.uint8(120), "coarse": np.float32(3), "bias": normal(32)}
    constants |= {"w": codes(np.int8, 32, 16, 3, 3), "ws": np.full(32, 1 / 32, np.float32)}
    return build(text, v=codes(np.int8, 24, 2048), vs=scales(24), vz=codes(np.int8, 24), **constants)


def test_pairs_of_quantize_and_dequantize(backend):
    backend.compile(quantized_network()).check([codes(np.uint8, 2, 16, 8, 8)])


def test_those_pairs_become_int8_on_tensor_cores(tmp_path):
    assert schedules(tmp_path, quantized_network(), "sm_80").count("schedule  mma:") == 2
    ptx = succeed("atlas-compile", tmp_path / "model.onnx", "--target", "sm_90", "--emit", "ptx")
    assert "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32" in ptx


@pytest.mark.parametrize(
    ("dtype", "attributes", "parameters"),
    [
        (INT4, "axis=0, block_size=32", (3, 40)),
        (UINT4, "axis=0, block_size=40", (3, 40)),
        (UINT4, "axis=1, block_size=8", (96, 5)),
        (np.int8, "axis=1", (40,)),
        (np.uint8, "axis=0", ()),
    ],
)
@pytest.mark.parametrize("rows", [1, 20])
def test_quantized_weights(backend, dtype, attributes, parameters, rows):
    text = f"(float[{rows},96] x) => (float[] y) {{ d = DequantizeLinear<{attributes}>(w, s, z) y = MatMul(x, d) }}"
    backend.check(
        text, opset=21, w=codes(dtype, 96, 40), s=scales(*parameters), z=codes(dtype, *parameters), oracle="onnx"
    )


def test_narrow_filters_and_embeddings(backend):
    text = """(float[1,8,6,6] x, int64[5] ids) => (float[] y, float[] e) {
      f = DequantizeLinear<axis=0>(w, s) y = Conv(x, f) table = DequantizeLinear(t, one) e = Gather(table, ids) }"""
    backend.check(text, w=codes(np.int8, 16, 8, 3, 3), s=scales(16), t=codes(np.uint8, 11, 101), one=scales())


def test_quantizing_to_four_bits_saturates(backend):
    text = "(float[64] x) => (float[64] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    backend.check(text, opset=21, s=np.float32(0.125), z=np.array(3, INT4), oracle="onnx")


def projections(rows, k, widths, *, bits=4, block=32, element=np.float32, zero_points=True):
    """A MatMulNBits for each width, of one input."""
    name, blocks = {np.float32: "float", np.float16: "float16"}[element], -(-k // block)
    nodes, constants = [], {}
    for i, n in enumerate(widths):
        constants |= {
            f"w{i}": codes(np.uint8, n, blocks, block * bits // 8),
            f"s{i}": scales(n * blocks, dtype=element),
        }
        constants[f"z{i}"] = codes(np.uint8, n * -(-blocks * bits // 8))
        attributes = f"K={k}, N={n}, bits={bits}, block_size={block}"
        nodes.append(f"y{i} = com.microsoft.MatMulNBits<{attributes}>(h, w{i}, s{i}{f', z{i}' * zero_points})")
    outputs = ", ".join(f"{name}[] y{i}" for i in range(len(widths)))
    return build(
        f"({name}[1,{rows},{k}] x) => ({outputs}) {{ h = LayerNormalization(x, g) {' '.join(nodes)} }}",
        g=normal(k, dtype=element),
        **constants,
    )


@pytest.mark.parametrize(
    ("rows", "k", "widths", "options"),
    [
        (1, 256, [64, 16, 16], {"element": np.float16, "zero_points": False}),
        (1, 8352, [19], {}),
        (7, 160, [33], {"bits": 8}),
        (2, 100, [8], {"block": 16}),
        (33, 128, [48], {"element": np.float16, "block": 128}),
        (100, 64, [40], {"element": np.float16}),
    ],
)
def test_matmul_n_bits(backend, rows, k, widths, options):
    model = projections(rows, k, widths, **options)
    backend.compile(model, "--precision " + ("tf32" if "element" in options else "fp32")).check(draw_inputs(model))


@pytest.mark.backends("stand_in", "cuda")
def test_weights_that_are_reshaped_take_the_fast_kernel(backend):
    """One MatMulNBits keeps its weights as [N, blocks, bytes], where two are joined into a matrix."""
    model = projections(1, 1024, [520], element=np.float16)
    artifact = backend.compile(model)
    assert [schedule.split(":")[0] for schedule in artifact.schedules()] == ["quantized_gemv"]
    artifact.check(draw_inputs(model))


def test_weights_stay_quantized(tmp_path):
    plan = schedules(tmp_path, projections(1, 2048, [512, 512], element=np.float16))
    assert plan.count("schedule  quantized_gemv:") == 1
    succeed(
        "atlas-compile",
        tmp_path / "model.onnx",
        "--target=cpu_native",
        "--precision=fp32",
        "-o",
        tmp_path / "model.atlas",
    )
    assert (tmp_path / "model.atlas").stat().st_size < 0.8 * 2048 * 1024


def test_narrow_scale_does_not_narrow_the_input(backend):
    text = "(float[3] x) => (uint8[3] y) { y = QuantizeLinear(x, s, z) }"
    given, expect = [[70000, 1499.9, -1]], [np.uint8([73, 4, 3])]
    backend.check(text, opset=23, given=given, expect=expect, s=np.float16(1000), z=np.uint8(3))


@pytest.mark.parametrize("values", [[0, 0, 0], [1, 2.5, 4], [-1, -2.5, -4], [-1.3, 0.2, 4]])
def test_dynamic_quantization(backend, values):
    backend.check(
        "(float[3] x) => (uint8[3] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }", given=[values]
    )
