"""The CPU's products of bytes, for each instruction set. Every sum is exact, so NumPy's int64 is the reference."""

import numpy as np
import pytest

import harness
from cpu_targets import BYTE_TARGETS, FLAGS, backend_for, families, processor_has
from harness import build, succeed


@pytest.fixture(params=BYTE_TARGETS)
def cpu(request, tmp_path):
    return backend_for(request.param, tmp_path)


def codes(*shape, dtype=np.int8):
    """Half of them are the type's least or greatest, which a sum that saturates would get wrong."""
    limits = np.iinfo(dtype)
    return np.clip(harness.random.randint(limits.min - 128, limits.max + 129, shape), limits.min, limits.max).astype(
        dtype
    )


def product(a, b):
    return (a.astype(np.int64) @ b.astype(np.int64)).astype(np.int32)


def convolution(x, w, stride, padding, groups):
    padded = np.pad(x.astype(np.int64), [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    parts = zip(np.split(windows, groups, 1), np.split(w.astype(np.int64), groups))
    return np.concatenate([np.einsum("ncyxij,ocij->noyx", *part) for part in parts], 1).astype(np.int32)


def compiled(cpu, text, expected_families=("integer_product",), flags="", **weights):
    artifact = cpu.compile(build(text, **weights), f"{FLAGS} {flags}")
    assert families(artifact) >= set(expected_families)
    return artifact


def test_weights(cpu):
    """Depths that end within a word, within a vector and after several blocks; one row, and one column."""
    weights = {"w": codes(9001, 83), "v": codes(3, 300), "u": codes(70, 1)}
    text = """(int8[19,9001] a, int8[1,3] b, int8[45,70] c) => (int32[] p, int32[] q, int32[] r) {
        p = MatMulInteger(a, w) q = MatMulInteger(b, v) r = MatMulInteger(c, u) }"""
    inputs = [codes(19, 9001), codes(1, 3), codes(45, 70)]
    compiled(cpu, text, **weights).check(inputs, list(map(product, inputs, weights.values())))


@pytest.mark.parametrize("depth", [200, 203])
def test_operands_in_every_layout(cpu, depth):
    text = f"""(int8[2,21,{depth}] a, int8[2,{depth},37] b, int8[2,{depth},21] at, int8[2,37,{depth}] bt)
        => (int32[] p, int32[] q) {{
        p = MatMulInteger(a, b)
        c = Transpose<perm=[0,2,1]>(at) d = Transpose<perm=[0,2,1]>(bt) t = MatMulInteger(c, d) q = Transpose<perm=[0,2,1]>(t) }}"""
    a, b = codes(2, 21, depth), codes(2, depth, 37)
    expected = product(a, b)
    compiled(cpu, text).check([a, b, a.swapaxes(1, 2), b.swapaxes(1, 2)], [expected, expected.swapaxes(1, 2)])


def test_open_sizes(cpu):
    artifact = compiled(
        cpu, "(int8[m,k] a, int8[k,n] b) => (int32[m,n] y) { y = MatMulInteger(a, b) }", flags="--dim k=0:"
    )
    for m, k, n in [(1, 1, 1), (7, 0, 5), (43, 4099, 67), (150, 64, 130)]:
        a, b = codes(m, k), codes(k, n)
        artifact.check([a, b], [product(a, b)])


def test_the_largest_sums(cpu):
    """They come within a thousandth of overflowing, and VNNI's sums of unsigned bytes wrap on the way."""
    depth = 131_000
    a, w = np.tile(np.int8([[-128], [127]]), depth), np.tile(np.int8([-128, 127]), (depth, 1))
    text = f"(int8[2,{depth}] a) => (int32[] y) {{ y = MatMulInteger(a, w) }}"
    compiled(cpu, text, w=w).check([a], [product(a, w)])


def test_zero_points(cpu):
    a, w, zeros = codes(13, 130, dtype=np.uint8), codes(130, 50, dtype=np.uint8), codes(50, dtype=np.uint8)
    text = "(uint8[13,130] a, uint8 z) => (int32[] y) { y = MatMulInteger(a, w, z, zeros) }"
    expected = product(a.astype(int) - 3, w.astype(int) - zeros)
    compiled(cpu, text, w=w, zeros=zeros).check([a, np.uint8(3)], [expected])


@pytest.mark.parametrize(
    ("family", "image", "filters", "stride", "padding", "groups"),
    [
        ("integer_product", (2, 3, 23, 19), (21, 3, 7, 7), 2, 3, 1),
        ("integer_product", (1, 1100, 4, 5), (70, 1100, 3, 3), 1, 1, 1),
        ("integer_product", (1, 15, 9, 8), (9, 5, 3, 2), 1, 0, 3),
        ("depthwise", (1, 43, 33, 34), (43, 1, 32, 32), 1, 1, 43),
    ],
    ids=["few_channels", "deep", "groups", "depthwise"],
)
def test_convolutions(cpu, family, image, filters, stride, padding, groups):
    x, w = codes(*image, dtype=np.uint8), codes(*filters)
    x[0, 0], w[0] = 0, -128
    attributes = f"strides={[stride] * 2}, pads={[padding] * 4}, group={groups}"
    text = f"(uint8{list(image)} x) => (int32[] y, int32[] t) {{ y = ConvInteger<{attributes}>(x, w, z) t = ConvInteger<{attributes}>(x, w, middle) }}"
    artifact = compiled(cpu, text, [family], w=w, z=np.uint8(7), middle=np.uint8(128))
    artifact.check([x], [convolution(x.astype(int) - zero, w, stride, padding, groups) for zero in (7, 128)])


def test_only_a_model_that_multiplies_bytes_gets_code_for_vnni(tmp_path, monkeypatch):
    backend, w = harness.Backend("cpu", "cpu", "cpu", tmp_path), codes(700, 500)
    assert b"vnni" not in backend.compile(build("(int8[9] x) => (int8[9] y) { y = Abs(x) }")).path.read_bytes()
    artifact = backend.compile(build("(int8[9,700] x) => (int32[] y) { y = MatMulInteger(x, w) }", w=w))
    assert artifact.path.stat().st_size < 1.2 * w.nbytes
    for hidden, variant in [("", "cpu_avx512_vnni"), ("avx512vnni", "cpu_avx512")]:
        monkeypatch.setenv("ATLAS_HIDE_CPU_FEATURES", hidden)
        artifact.check([x := codes(9, 700)], [product(x, w)])
        if processor_has(BYTE_TARGETS[variant]):
            assert f'"variant": "{variant}"' in succeed("atlas-run", artifact.path, "--bench", "--json")
