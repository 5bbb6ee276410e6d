"""Ordinary graphs of the kinds that ONNX compilers are known to get wrong. Each stands for a kind of fault."""

import numpy as np
import pytest

from harness import floats, ints, normal

pytestmark = pytest.mark.sampled(3)

f32 = np.float32
LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max

# Operator semantics.


@pytest.mark.parametrize("mode", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_resize_coordinates(backend, mode):
    text = f'(float[1,1,3,4] x) => (float[1,1,7,9] y) {{ y = Resize<mode="linear", coordinate_transformation_mode="{mode}">(x, "", "", s) }}'
    backend.check(text, oracle="both", s=ints(1, 1, 7, 9))


def test_pool_ceil_divisor(backend):
    text = "(float[1,1,9] x) => (float[1,1,4] y) { y = AveragePool<kernel_shape=[7], strides=[3], pads=[3,3], ceil_mode=1, count_include_pad=1>(x) }"
    backend.check(text, given=[np.ones((1, 1, 9))], expect=[f32([[[4 / 7, 1, 6 / 7, 1 / 2]]])])


@pytest.mark.parametrize("side", ["SAME_UPPER", "SAME_LOWER"])
def test_conv_transpose_same(backend, side):
    text = f'(float[1,1,4,4] x) => (float[1,1,8,8] y) {{ y = ConvTranspose<strides=[2,2], auto_pad="{side}">(x, w) }}'
    backend.check(text, oracle="both", w=normal(1, 1, 3, 3))


def test_slice_backwards(backend):
    text = """(float[10] x) => (float[3] a, float[10] b, float[5] c) {
        a = Slice(x, nine, zero, zero, back3) b = Slice(x, back, lowest, zero, back) c = Slice(x, one, highest, zero, two) }"""
    numbers = {"nine": 9, "zero": 0, "back3": -3, "back": -1, "lowest": LOWEST, "highest": HIGHEST, "one": 1, "two": 2}
    backend.check(text, oracle="both", **{name: ints(value) for name, value in numbers.items()})


def test_softmax_flattens_before_opset_13(backend):
    x = normal(2, 3, 4)
    expected = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    backend.check("(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax(x) }", opset=11, given=[x], expect=[expected])


def test_gather_negative(backend):
    text = "(float[2,5,3] x, int64[3] i) => (float[2,3,3] y) { y = Gather<axis=1>(x, i) }"
    backend.check(text, given=[normal(2, 5, 3), [-1, 0, -5]], oracle="both")


def test_integer_signs(backend):
    a, b = ints(7, -7, 7, -7), ints(3, 3, -3, -3)
    body = "(int64[4] m, int64[4] f, int64[4] d) { m = Mod(a, b) f = Mod<fmod=1>(a, b) d = Div(a, b) }"
    expected = [ints(1, 2, -2, -1), ints(1, -1, 1, -1), ints(2, -2, -2, 2)]
    backend.check(f"(int64[4] a, int64[4] b) => {body}", given=[a, b], expect=expected)
    backend.check(f"() => {body}", expect=expected, a=a, b=b)


def test_split_uneven(backend):
    backend.check("(float[10] x) => (float[4] a, float[4] b, float[2] c) { a, b, c = Split<num_outputs=3>(x) }")


# Numerics.


def test_layernorm_does_not_overflow_fp16(backend):
    text = """(float[1,4,256] x) => (float[1,4,256] y) {
        m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) s = Pow(c, two) v = ReduceMean<axes=[-1]>(s)
        e = Add(v, eps) d = Sqrt(e) y = Div(c, d) }"""
    x = normal(1, 4, 256, scale=300, dtype=np.float16)
    backend.check(text, opset=17, given=[x], flags="--precision fp16", two=f32(2), eps=f32(1e-5))


def test_mask_constant_stays_finite_in_fp16(backend):
    text = "(float[1,1,1,4] m, float[1,2,4,4] s) => (float[1,2,4,4] y) { n = Sub(one, m) b = Mul(n, big) t = Add(s, b) y = Softmax(t) }"
    backend.check(text, given=[[[[[1, 1, 0, 0]]]]], flags="--precision fp16", one=f32(1), big=f32(-1e12))


def test_attention_with_a_fully_masked_row(backend):
    text = """(bool[64,512] m, float[1,2,64,32] q, float[1,2,32,512] k, float[1,2,512,32] v) => (float[1,2,64,32] y) {
        b = Where(m, zero, never) s = MatMul(q, k) t = Add(s, b) p = Softmax(t)
        n = IsNaN(p) r = Where(n, zero, p) y = MatMul(r, v) }"""
    mask = np.ones((64, 512), bool)
    mask[0], mask[1:, :256] = False, False
    backend.check(text, given=[mask], oracle="both", zero=f32(0), never=f32(-np.inf))


def test_layernorm_large_mean(backend):
    x = [[1234] * 4, [4e4, 4e4 + 1, 4e4 + 2, 4e4 + 3]]
    expected = f32([[0] * 4, floats(-1.5, -0.5, 0.5, 1.5) / np.sqrt(1.25 + 1e-5)])
    text = "(float[2,4] x) => (float[2,4] y) { y = LayerNormalization(x, g) }"
    backend.check(text, given=[x], expect=[expected], g=np.ones(4, f32))


def test_power_of_a_negative_base(backend):
    text = "(float[4] x, float e) => (float[4] a, float[4] b) { a = Pow(x, three) b = Pow(x, e) }"
    backend.check(text, given=[[-2, -0.5, 0, 3], 3], oracle="both", three=f32(3))


# Rewrites that match too much.


def test_batchnorm_after_a_shared_weight(backend):
    text = """(float[1,3,8,8] x, float[1,3,8,8] z) => (float[1,4,6,6] y, float[1,4,6,6] c, float[1,4,6,6] u) {
        c = Conv(x, w) y = BatchNormalization(c, g, b, m, v) u = Conv(z, w) }"""
    backend.check(text, w=normal(4, 3, 3, 3), g=normal(4), b=normal(4), m=normal(4), v=np.full(4, 2, f32))


def test_cast_round_trip(backend):
    text = "(float[4] x) => (float[4] y) { i = Cast<to=6>(x) y = Cast<to=1>(i) }"
    backend.check(text, given=[[-1.7, -0.2, 0.9, 2.5]], expect=[floats(-1, 0, 0, 2)])


def test_cast_to_fp16_rounds(backend):
    text = "(float[3] x) => (float[3] y) { h = Cast<to=10>(x) y = Cast<to=1>(h) }"
    backend.check(text, given=[[2049, 1e5, 1e-9]], expect=[floats(2048, np.inf, 0)], tolerance=0)


def test_transpose_in_place(backend):
    backend.check(
        "(float[8000,5,5] x) => (float[8000,5,5] y) { t = Relu(x) u = Transpose<perm=[0,2,1]>(t) y = Add(t, u) }"
    )


# Graph structure.


def test_outputs_alias_inputs(backend):
    backend.check("""(float[3] x, float[2] unused) => (float[3] x, float[1] k, float[3] y, float[3] a, float[3] b) {
        k = Constant<value=float[1] {4}>() y = Relu(x) a = Identity(y) b = Identity(y) }""")


def test_empty_tensor(backend):
    backend.check("(float[1,2,0,8] past, float[1,2,1,8] x) => (float[1,2,1,8] y) { y = Concat<axis=2>(past, x) }")


@pytest.mark.parametrize("condition", [False, True])
def test_if_captures(backend, condition):
    text = """(bool c, float[3] a, float[3] b) => (float[3] y) {
        y = If(c) <then_branch = t () => (float[3] s) { s = Add(a, b) }, else_branch = e () => (float[3] p) { p = Mul(a, b) }> }"""
    backend.check(text, given=[condition])


def test_odd_names(backend):
    names = [f'"{name}"' for name in ["in:0", "in_0", "gpu_0/data", "0", "float", "é", "*/ #error\n\\\\"]]
    inputs = ", ".join(f"float[2] {name}" for name in names)
    backend.check(f"({inputs}) => (float[14] y) {{ [{names[-1]}] y = Concat<axis=0>({', '.join(names)}) }}")


def test_weights_listed_as_inputs(backend):
    text = "(float[2,3] x, float[3] w, int64[2] s) => (float[3,2] y) { t = Add(x, w) y = Reshape(t, s) }"
    backend.check(text, opset=8, w=normal(3), s=ints(3, 2))


def test_uint8_image_with_a_double_constant(backend):
    text = "(uint8[1,4,4,3] x) => (float[1,3,4,4] y) { d = Cast<to=11>(x) q = Div(d, top) f = Cast<to=1>(q) y = Transpose<perm=[0,3,1,2]>(f) }"
    backend.check(text, given=[np.linspace(0, 255, 48).reshape(1, 4, 4, 3)], top=np.float64(255))


def test_six_hundred_inputs(backend):
    names = [f"x{i}" for i in range(600)]
    backend.check(
        f"({', '.join(f'float[4] {n}' for n in names)}) => (float[2400] y) {{ y = Concat<axis=0>({', '.join(names)}) }}"
    )
