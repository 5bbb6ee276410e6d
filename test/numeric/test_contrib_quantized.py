"""The com.microsoft operators that ONNX Runtime's quantisers write, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import ToolError, assert_refused, build, floats, normal, random, reference

pytestmark = pytest.mark.sampled(8)

f32 = np.float32
each_type = pytest.mark.parametrize("kind", ["uint8", "int8"])


def codes(kind, *shape):
    limits = np.iinfo(kind)
    return random.randint(limits.min, limits.max + 1, shape).astype(kind)


def narrow_codes(kind, *shape):
    """Of 7 bits. Without VNNI, ONNX Runtime's sums of two uint8 by int8 products saturate at 16 bits."""
    return codes(kind, *shape) // 2


def every_code(kind):
    return np.arange(256).astype(kind)


def encodings(kind, **tensors):
    """From each tensor's scale and its zero point as a uint8, the constants sNAME and zNAME."""
    shift = np.iinfo(kind).min
    scales = {f"s{name}": f32(scale) for name, (scale, _) in tensors.items()}
    return scales | {f"z{name}": np.array(zero + shift, kind) for name, (_, zero) in tensors.items()}


def add_nibbles(model, kind, **tensors):
    for name, values in tensors.items():
        data_type = getattr(TensorProto, kind.upper())
        model.graph.initializer.append(helper.make_tensor(name, data_type, values.shape, values.flatten()))


def nibbles(kind, *shape):
    return random.randint(16, size=shape) - 8 * (kind == "int4")


@each_type
@pytest.mark.parametrize("operator", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("scales", [(0.031, 0.047, 0.0593), (0.25, 0.25, 0.5)], ids=["any", "ties"])
def test_every_pair_of_codes(backend, kind, operator, scales):
    text = f"""({kind}[256,1] a, {kind}[256] b) => ({kind}[] y) {{
      y = com.microsoft.{operator}(a, sa, za, b, sb, zb, sy, zy) }}"""
    constants = encodings(kind, **dict(zip("aby", zip(scales, (120, 100, 111)))))
    backend.check(text, given=[every_code(kind)[:, None], every_code(kind)], **constants)


@each_type
def test_zero_points_may_be_left_out(backend, kind):
    """ONNX Runtime's schemas allow that, but its type inference fails on it."""
    text = f"""({kind}[256] x) => ({kind}[] a, {kind}[] b, {kind}[] c) {{
      a = com.microsoft.QLinearAdd(x, s, zero, nine, t, zero, t, zero)
      b = com.microsoft.QLinearMul(nine, s, zero, x, t, zero, s, zero)
      c = com.microsoft.QLinearSigmoid(x, s, zero, s, zero) }}"""
    inputs, constants = [every_code(kind)], {"s": f32(0.0131), "t": f32(0.0713), "nine": np.array(9, kind)}
    expected = reference(build(text, zero=np.array(0, kind), **constants), inputs)
    backend.check(text.replace("zero", '""'), given=inputs, expect=expected, **constants)


@each_type
@pytest.mark.parametrize("operator", ["QLinearSigmoid", "QLinearLeakyRelu", "QLinearLeakyRelu<alpha=-0.25>"])
@pytest.mark.parametrize("scale", [1 / 256, 1 / 16])
def test_activations(backend, kind, operator, scale):
    text = f"({kind}[256] x) => ({kind}[] y) {{ y = com.microsoft.{operator}(x, sx, zx, sy, zy) }}"
    backend.check(text, given=[every_code(kind)], **encodings(kind, x=(1 / 32, 131), y=(scale, 7)))


@each_type
@pytest.mark.parametrize("attributes", ["opset=13", "opset=13, axis=1", "opset=12, axis=1", "opset=11"])
@pytest.mark.parametrize("scale", [1 / 256, 0.0107])
def test_softmax(backend, kind, attributes, scale):
    text = f"({kind}[2,5,7] x) => ({kind}[] y) {{ y = com.microsoft.QLinearSoftmax<{attributes}>(x, sx, zx, sy, zy) }}"
    backend.check(text, given=[codes(kind, 2, 5, 7)], **encodings(kind, x=(0.02, 100), y=(scale, 0)))


def test_a_certain_class_gets_the_highest_code(backend):
    """ONNX Runtime's 128 wraps around to -128."""
    text = "(int8[1,2] x) => (int8[] y) { y = com.microsoft.QLinearSoftmax<opset=13>(x, sx, zx, sy, zy) }"
    constants = encodings("int8", x=(1, 0), y=(1 / 256, 0))
    backend.check(text, given=[[[100, -100]]], expect=[np.int8([[127, -128]])], **constants)


@each_type
def test_concat_and_where(backend, kind):
    text = f"""({kind}[2,128] a, {kind}[1,128] b, bool[2,1] c) => ({kind}[] joined, {kind}[] chosen) {{
      joined = com.microsoft.QLinearConcat<axis=-2>(sy, zy, a, sa, za, b, sb, zb, a, sy, zy)
      chosen = com.microsoft.QLinearWhere(c, a, sa, za, b, sb, zb, sy, zy) }}"""
    given = [every_code(kind).reshape(2, 128), codes(kind, 1, 128), [[True], [False]]]
    backend.check(text, given=given, **encodings(kind, a=(0.125, 3), b=(0.37, 200), y=(0.25, 101)))


@each_type
@pytest.mark.parametrize(
    "operator",
    [
        "GlobalAveragePool",
        "GlobalAveragePool<channels_last=1>",
        "AveragePool<kernel_shape=[2,2], strides=[2,2]>",
        "AveragePool<kernel_shape=[6,6]>",
        "AveragePool<kernel_shape=[3,2], pads=[1,0,2,1]>",
        "AveragePool<kernel_shape=[3,2], pads=[1,0,2,1], count_include_pad=1, channels_last=1>",
        "AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>",
        "AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>",
        'AveragePool<kernel_shape=[2,3], auto_pad="SAME_LOWER">',
    ],
)
@pytest.mark.parametrize("scale", [0.25, 0.21731], ids=["ties", "any"])
def test_pools(backend, kind, operator, scale):
    text = f"({kind}[2,6,6,6] x) => ({kind}[] y) {{ y = com.microsoft.QLinear{operator}(x, sx, zx, sy, zy) }}"
    backend.check(text, given=[codes(kind, 2, 6, 6, 6)], **encodings(kind, x=(0.25, 120), y=(scale, 131)))


@each_type
def test_channels_last(backend, kind):
    text = f"""({kind}[2,5,6,4] x) => ({kind}[] y, {kind}[] peaks) {{
      y = com.microsoft.QLinearConv<channels_last=1, group=2, pads=[1,0,1,1]>(x, sx, zx, w, sw, zw, sy, zy, bias)
      peaks = com.microsoft.NhwcMaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(x) }}"""
    constants = encodings(kind, x=(0.02, 120), w=(0.013, 128), y=(0.07, 131))
    weights = {"w": narrow_codes(kind, 6, 2, 3, 2), "bias": np.int32(normal(6, scale=999))}
    backend.check(text, given=[codes(kind, 2, 5, 6, 4)], **weights, **constants)


@pytest.mark.parametrize(("kind", "weights"), [("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")])
@pytest.mark.parametrize(
    ("attributes", "columns", "bias"),
    [("transB=1", (8,), (8,)), ("transA=1, alpha=0.5", (), (8, 1)), ("alpha=-2.0", (1,), ())],
)
def test_gemm(backend, kind, weights, attributes, columns, bias):
    text = f"""({kind}[8,8] a) => ({kind}[] y, float[] real) {{
      y = com.microsoft.QGemm<{attributes}>(a, sa, za, b, sb, zb, c, sy, zy)
      real = com.microsoft.QGemm<{attributes}>(a, sa, za, b, sb, zb) }}"""
    b = {"b": narrow_codes(weights, 8, 8), "sb": normal(*columns, scale=0.01), "zb": narrow_codes(weights, *columns)}
    constants = encodings(kind, a=(0.02, 120), y=(0.11, 131))
    backend.check(text, given=[codes(kind, 8, 8)], c=np.int32(normal(*bias, scale=999)), **b, **constants)


@pytest.mark.parametrize("kind", ["uint16", "int16", "uint8", "int4", "uint4"])
@pytest.mark.parametrize(("attributes", "shape"), [("", ()), ("", (4,)), ("<axis=-3>", (3,))])
def test_quantize_and_dequantize(backend, kind, attributes, shape):
    model = build(
        f"""(float[3,4,5] x) => (float[] y) {{
          q = com.microsoft.QuantizeLinear{attributes}(x, s, z) y = com.microsoft.DequantizeLinear{attributes}(q, s, z) }}""",
        21,
        s=f32(random.uniform(1, 2, shape) / 2 ** int(kind.strip("uint"))),
        **({} if "4" in kind else {"z": codes(kind, *shape)}),
    )
    if "4" in kind:
        add_nibbles(model, kind, z=nibbles(kind, *shape))
    backend.compile(model).check([normal(3, 4, 5)], tolerance=1e-6)


def test_dequantized_bias(backend):
    text = "(int32[6] x) => (float[] y) { y = com.microsoft.DequantizeLinear<axis=0>(x, s) }"
    backend.check(text, given=[codes("int32", 6)], s=normal(6))


@each_type
@pytest.mark.parametrize(
    ("attributes", "directions", "steps", "is_per_column"),
    [
        ('direction="forward"', 1, 3, False),
        ('direction="bidirectional", clip=0.7', 2, 7, True),
        ('direction="reverse", input_forget=1, activations=["HardSigmoid","Tanh","Relu"], '
         "activation_alpha=[0.3], activation_beta=[0.4]", 1, 5, True),
    ],
)  # fmt: skip
def test_lstm(backend, kind, attributes, directions, steps, is_per_column):
    text = f"""(float[{steps},2,5] x, float[{directions},2,4] h, float[{directions},2,4] c)
        => (float[] y, float[] last, float[] cell) {{
      y, last, cell = com.microsoft.DynamicQuantizeLSTM<hidden_size=4, {attributes}>(
        x, w, r, b, "", h, c, p, sw, z, sr, z) }}"""
    shape = (directions, 16) if is_per_column else (directions,)
    backend.check(
        text,
        w=narrow_codes(kind, directions, 5, 16),
        r=narrow_codes(kind, directions, 4, 16),
        b=normal(directions, 32),
        p=normal(directions, 12),
        sw=normal(*shape, scale=0.01),
        sr=normal(*shape, scale=0.01),
        z=np.full(shape, 60 * (kind == "uint8"), kind),
    )


@each_type
@pytest.mark.parametrize(
    ("attributes", "columns"), [("unidirectional=1", ()), ("scale=0.2, mask_filter_value=-3.0", (48,))]
)
def test_attention(backend, kind, attributes, columns):
    text = f"""(uint8[2,3,16] x, float[2,2,2,4,8] past) => (float[] y, float[] present, float[] plain) {{
      y, present = com.microsoft.QAttention<num_heads=2, {attributes}>(x, w, b, sx, sw, mask, zx, zw, past)
      plain = com.microsoft.QAttention<num_heads=2, {attributes}>(x, w, b, sx, sw) }}"""
    weights = {"w": narrow_codes(kind, 16, 48), "sw": normal(*columns, scale=0.002), "zw": narrow_codes(kind, *columns)}
    mask = np.int32([[1] * 7, [0, 0, 1, 1, 1, 1, 1]])
    constants = encodings("uint8", x=(0.01, 120))
    backend.check(text, given=[codes("uint8", 2, 3, 16)], b=normal(48), mask=mask, **weights, **constants)


@each_type
def test_embedding_with_its_norm(backend, kind):
    text = """(int32[2,5] ids, int32[2,5] kinds, int32[2,5] mask) => (float[] y, int32[] n, float[] plain, int32[] m) {
      y, n = com.microsoft.QEmbedLayerNormalization<epsilon=0.1>(
        ids, kinds, w, p, k, g, b, mask, sw, sp, sk, sg, sb, zw, zp, zk, zg, zb)
      plain, m = com.microsoft.QEmbedLayerNormalization<epsilon=0.1>(
        ids, "", w, p, "", g, b, "", sw, sp, "", sg, sb, zw, zp, "", zg, zb) }"""
    given = [random.randint(10, size=(2, 5)), random.randint(2, size=(2, 5)), [[1] * 5, [1, 1, 0, 0, 0]]]
    shapes = {"w": (10, 8), "p": (7, 8), "k": (2, 8), "g": (8,), "b": (8,)}
    constants = encodings(kind, **{name: (random.uniform(0.01, 0.02), random.randint(256)) for name in shapes})
    backend.check(text, given=given, **{name: codes(kind, *shape) for name, shape in shapes.items()}, **constants)


GATHER = "(int64[2,3] i) => (float[] y) {{ y = com.microsoft.GatherBlockQuantized<block_size=16, {}>(w, i, s{}) }}"
INDICES = np.int64([[0, 19, -1], [-20, 16, 15]])


@pytest.mark.parametrize("kind", ["int4", "uint4"])
@pytest.mark.parametrize(("gathered", "quantized"), [(0, 1), (1, 1), (-1, 0)])
@pytest.mark.parametrize("zero_points", ["", ", z"])
def test_gather_from_nibbles(backend, kind, gathered, quantized, zero_points):
    shape = [20, 35]
    shape[quantized] = -(-shape[quantized] // 16)
    model = build(
        GATHER.format(f"gather_axis={gathered}, quantize_axis={quantized}", zero_points), 21, s=normal(*shape)
    )
    add_nibbles(model, kind, w=nibbles(kind, 20, 35), z=nibbles(kind, *shape))
    backend.compile(model).check([INDICES])


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zero_points", ["", ", z"])
def test_gather_from_packed_bytes(backend, bits, zero_points):
    tables = {"w": codes("uint8", 20, 2, 7 * bits), "s": normal(20, 2, 4), "z": codes("uint8", 20, 2, bits // 2)}
    artifact = backend.check(GATHER.format(f"bits={bits}, quantize_axis=2", zero_points), given=[INDICES], **tables)
    with pytest.raises(ToolError, match="from -20 to 19"):
        artifact.run([INDICES + 1])


def unpacked(packed):
    return f32(np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1))


def test_each_row_of_zero_points_starts_on_a_new_byte(backend):
    """As later releases of ONNX Runtime have it. 1.26 reads on into the padding."""
    w, s, z = codes("uint8", 20, 24), normal(20, 3), codes("uint8", 20, 2)
    table = (unpacked(w) - unpacked(z)[:, :3].repeat(16, 1)) * s.repeat(16, 1)
    backend.check(GATHER.format("bits=4", ", z"), given=[INDICES], expect=[table[INDICES]], w=w, s=s, z=z)


def test_a_gathered_table_stays_quantised(backend):
    tables = {"w": codes("uint8", 4096, 256), "s": normal(4096, 32)}
    artifact = backend.check(GATHER.format("bits=4", ""), given=[INDICES], **tables)
    assert artifact.path.stat().st_size < 1.2 * sum(table.nbytes for table in tables.values())


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("k", "n", "block"), [(32, 8, 16), (21, 7, 32)])
def test_bnb4(backend, quant_type, k, n, block):
    text = f"""(float[2,3,{k}] x) => (float[] y) {{
      y = com.microsoft.MatMulBnb4<K={k}, N={n}, block_size={block}, quant_type={quant_type}>(x, w, peaks) }}"""
    backend.check(text, tolerance=1e-5, w=codes("uint8", -(-k * n // 2)), peaks=normal(-(-k * n // block)))


@pytest.mark.parametrize(("bits", "rest"), [(2, ""), (2, ", z"), (4, ', "", groups')])
def test_n_bits(backend, bits, rest):
    text = f"""(float[3,96] x) => (float[] y) {{
      y = com.microsoft.MatMulNBits<K=96, N=5, block_size=32, bits={bits}>(x, w, s{rest}) }}"""
    weights = {"w": codes("uint8", 5, 3, 4 * bits), "s": normal(5, 3), "z": codes("uint8", 5, bits // 2)}
    backend.check(text, groups=np.int32(random.permutation(96) // 32), **weights)


def test_groups_pick_zero_points_too(backend):
    """ONNX Runtime 1.26 drops them."""
    text = """(float[3,96] x) => (float[] y) {
      y = com.microsoft.MatMulNBits<K=96, N=5, block_size=32>(x, w, s, z, groups) }"""
    x, w, s, z = normal(3, 96), codes("uint8", 5, 3, 16), normal(5, 3), codes("uint8", 5, 2)
    groups = np.int32(random.permutation(96) // 32)
    weights = (unpacked(w) - unpacked(z)[:, groups]) * s[:, groups]
    backend.check(text, given=[x], expect=[x @ weights.T], w=w, s=s, z=z, groups=groups)


def test_in_fp16(backend):
    text = """(int64[2,3] i, float16[6,2] scores) => (float16[] y, float16[] z) {
      x = com.microsoft.GatherBlockQuantized<block_size=16>(w, i, s)
      y = com.microsoft.MatMulBnb4<K=32, N=20, block_size=16, quant_type=1>(x, flat, peaks)
      z = com.microsoft.QMoE<activation_type="swiglu", swiglu_fusion=1>(x, scores, w1, s1, "", w2, s2) }"""
    tables = {"w": (20, 16), "flat": (320,), "w1": (2, 64, 16), "w2": (2, 32, 16)}
    scales = {"s": (20, 2), "peaks": (40,), "s1": (2, 64), "s2": (2, 32)}
    constants = {name: codes("uint8", *shape) for name, shape in tables.items()}
    constants |= {name: normal(*shape, scale=0.1, dtype=np.float16) for name, shape in scales.items()}
    backend.check(text, given=[INDICES], **constants)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("QLinearAdd(x, s, z, signed, s, z, s, z)", "must share a type"),
        ("QLinearAdd(x, pair, z, x, s, z, s, z)", "expected a scalar"),
        ("QLinearConcat<axis=0>(s, z, x, s)", "needs a scale and a zero point"),
        ("QLinearConcat<axis=0>(s, z, x, z, s)", "must be of uint8, float and uint8"),
        ("QLinearConcat(s, z, x, s, z)", "'axis' is missing"),
        ("QLinearSoftmax(x, s, z, s, z)", "'opset' is missing"),
        ("QLinearGlobalAveragePool(x, s, z, s, z)", "rank 3 or more"),
        ("QLinearReduceMean(x, s, z, s, z)", "unsupported operators: com.microsoft.QLinearReduceMean"),
        ('QGemm(x, s, z, x, s, z, "", s)', "both y_scale and y_zero_point"),
        ("MatMulBnb4<K=2, N=4, block_size=16, quant_type=2>(pair, x, s)", "quant_type"),
        ("MatMulBnb4<K=2, N=4, block_size=16, quant_type=1, transB=0>(pair, x, s)", "transB=0"),
        ("MatMulNBits<K=2, N=2, block_size=16, bits=3>(pair, x, pair)", "2, 4 or 8 bits, not 3"),
        ("GatherBlockQuantized(x, i, pair)", "its scales must be [2, 1]"),
        ("GatherBlockQuantized(signed, i, pair)", "must be of uint8, or of int4"),
        ("GatherBlockQuantized<quantize_axis=0>(x, i, pair)", "along its last axis"),
        ("GatherBlockQuantized<block_size=0>(x, i, pair)", "block_size"),
    ],
)
def test_refusals(tmp_path, node, message):
    text = f"(uint8[2,2] x, int8[2,2] signed, int64[1] i) => (uint8[] y) {{ y = com.microsoft.{node} }}"
    assert_refused(tmp_path, build(text, s=f32(1), z=np.uint8(0), pair=floats(1, 2)), message)
