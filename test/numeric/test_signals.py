"""Fourier transforms against NumPy's, and the rarer operators on matrices and windows."""

import numpy as np
import pytest

from harness import BFLOAT16, build, ints, normal

pytestmark = pytest.mark.sampled(6)


def as_pairs(values):
    return np.stack([values.real, values.imag], -1).astype(np.float32)


@pytest.mark.parametrize(("length", "inverse"), [(1, 0), (512, 0), (400, 1), (97, 0), (74, 1)])
def test_dft(backend, length, inverse):
    x = normal(2, length, 3, 2)
    expected = (np.fft.ifft if inverse else np.fft.fft)(x[..., 0] + 1j * x[..., 1].astype(np.float64), axis=1)
    text = f'(float[2,{length},3,2] x) => (float[] y) {{ y = DFT<inverse={inverse}>(x, "", axis) }}'
    backend.check(text, given=[x], expect=[as_pairs(expected)], axis=np.int64(1))


@pytest.mark.parametrize("length", [9, 16])
def test_real_transforms_cut_and_extend(backend, length):
    x = normal(2, 12, 1)
    spectrum = np.fft.rfft(x[..., 0].astype(np.float64), length)
    text = (
        "(float[2,12,1] x) => (float[] s, float[] y) { s = DFT<onesided=1>(x, n) y = DFT<onesided=1, inverse=1>(s, n) }"
    )
    back = np.fft.irfft(spectrum, length)[..., None].astype(np.float32)
    backend.check(text, given=[x], expect=[as_pairs(spectrum), back], n=np.int64(length))


@pytest.mark.parametrize("length", [20, 400, 8192, 74])
def test_the_angles_of_a_real_signals_end_bins(backend, length):
    """With the exporters' atan2, a negative bin's angle is pi only if its imaginary part is over 0."""
    model = build(f"(float[9,{length},1] x) => (float[] y) {{ y = DFT<onesided=1>(x) }}")
    x = normal(9, length, 1)
    x[0] = 0
    artifact = backend.compile(model)
    artifact.check([x], [as_pairs(np.fft.rfft(np.float64(x[..., 0])))], tolerance=1e-5)
    real, imaginary = np.moveaxis(artifact.run([x])[0][:, [0, -1]], -1, 0)
    np.testing.assert_array_equal(np.sign(imaginary), (real < 0) & (length != 8192))
    assert np.all(imaginary <= 1e-17 * np.abs(real))


def test_dft_of_a_dimension(backend):
    artifact = backend.compile(build("(float[1,n,1] x) => (float[1,n,2] y) { y = DFT(x) }"), "--dim n=1:30")
    for n in (1, 17, 30):
        x = normal(1, n, 1)
        artifact.check([x], [as_pairs(np.fft.fft(x[..., 0].astype(np.float64)))], tolerance=1e-5)


def test_stft_of_a_dimension(backend):
    text = "(float[2,n,1] x) => (float[2,?,21,2] y) { y = STFT(x, step, window) }"
    model = build(text, step=np.int64(16), window=np.hanning(40).astype(np.float32))
    artifact = backend.compile(model, "--precision fp32 --dim n=40:400")
    for n in (40, 333):
        artifact.check([normal(2, n, 1)])


def test_determinants(backend):
    x = normal(4, 7, 7)
    x[0, :, 0], x[1] = 0, np.eye(7)[[1, 0, 2, 3, 4, 5, 6]]
    expected = np.linalg.det(x.astype(np.float64)).astype(np.float32)
    backend.check("(float[4,7,7] x) => (float[4] y) { y = Det(x) }", given=[x], expect=[expected])


def test_determinants_of_any_order(backend):
    """Columns are eliminated four at a time, so each remainder is here."""
    artifact = backend.compile(
        build("(float[3,n,n] x) => (float[3] y) { y = Det(x) }"), "--precision fp32 --dim n=1:40"
    )
    for n in (1, 2, 3, 4, 5, 6, 11, 32):
        x = np.float32(np.linalg.qr(normal(3, n, n))[0] * (0.5 + np.abs(normal(3, 1, n))))
        artifact.check([x], expect=[np.float32(np.linalg.det(np.float64(x)))])


def test_col2im(backend):
    text = "(float[2,12,15] x) => (float[] y) { y = Col2Im<strides=[2,1], pads=[1,0,2,1], dilations=[2,1]>(x, image, block) }"
    backend.check(text, image=ints(5, 6), block=ints(2, 3))


def test_deformable_conv(backend):
    text = """(float[2,4,6,5] x, float[2,24,3,5] offsets, float[2,12,3,5] mask) => (float[2,6,3,5] y) {
      y = DeformConv<group=2, offset_group=2, strides=[2,1], pads=[1,0,1,1]>(x, w, offsets, b, mask) }"""
    backend.check(text, w=normal(6, 2, 3, 2), b=normal(6), oracle="onnx")


@pytest.mark.parametrize(("element", "number", "dtype"), [("float16", 10, np.float16), ("bfloat16", 16, BFLOAT16)])
def test_bit_cast_of_every_narrow_float(backend, element, number, dtype):
    bits = np.arange(1 << 16, dtype=np.uint16)
    bits = bits[~np.isnan(bits.view(dtype).astype(np.float32))]
    text = f"""(uint16[{bits.size}] b, {element}[{bits.size}] x) => ({element}[] y, uint16[] c) {{
      y = BitCast<to={number}>(b) c = BitCast<to=4>(x) }}"""
    backend.check(text, opset=26, given=[bits, bits.view(dtype)], expect=[bits.view(dtype), bits], tolerance=0)
