"""Rewrites that save a pass over a large tensor. Each must be made, and must leave the numbers right."""

import re

import numpy as np
import pytest

from harness import build, draw_inputs, floats, ints, normal, succeed
from test_contractions import Problems, is_hopper, signs
from test_shared_weights import data_bytes

on_hopper = pytest.mark.backends("stand_in_sm_90", "cuda")


def half(*shape, scale=1.0):
    return normal(*shape, scale=scale, dtype=np.float16)


def fused(artifact, *flags):
    """The IR of an artifact's model, after fusion."""
    source, target = artifact.path.with_suffix(".onnx"), artifact.summary["target"]
    return succeed("atlas-compile", source, "--target", target, "--emit", "mlir", "--stop-after", "fuse", *flags)


def upsampled_convolution(factors, window, pads, weights=None):
    problems = Problems()
    x = problems.permuted((2, 16, 13, 12), [0, 2, 3, 1])
    w = problems.tensor(8, 16, *window, constant=True)
    if weights is not None:
        problems.constants[w][:] = weights
    bias = problems.tensor(8, constant=True)
    problems.constants["factors"] = floats(1, 1, *factors)
    y = problems.node(f'Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">({x}, , factors)')
    y = problems.node(f"Relu({problems.node(f'Conv<pads={pads}>({y}, {w}, {bias})')})")
    problems.output(y)
    return problems


@pytest.mark.backends("cpu", "stand_in_sm_90", "cuda", "sm_80")
@pytest.mark.parametrize(
    ("factors", "window", "pads", "filters"),
    [((2, 2), (3, 3), [1] * 4, "32x2x2x16"), ((3, 1), (4, 3), [0, 1, 2, 1], "24x2x3x16")],
)
def test_convolution_of_an_upsampled_image(backend, factors, window, pads, filters):
    model = upsampled_convolution(factors, window, pads).model()
    artifact = backend.compile(model)
    assert backend.name == "cpu" or f"tensor<{filters}xf16>" in fused(artifact)
    artifact.check([signs(2, 13, 12, 16).astype(np.float16)], tolerance=0)


@on_hopper
@pytest.mark.parametrize(("weights", "flags"), [(30000, ""), (30000, "--parameter *"), (None, "--parameter *")])
def test_sums_of_weights_that_may_overflow_are_scaled(backend, weights, flags):
    model = upsampled_convolution((2, 2), (3, 3), [1] * 4, weights=weights).model()
    artifact = backend.compile(model, flags)
    assert "tensor<32x2x2x16xf16>" in fused(artifact, *flags.split())
    artifact.check([half(2, 13, 12, 16, scale=1e-3)])


@on_hopper
def test_sums_of_tiny_weights_keep_their_digits(backend):
    problems = upsampled_convolution((2, 2), (3, 3), [1] * 4, weights=signs(8, 16, 3, 3) * 2.0**-24)
    problems.constants["t2"][:] = 0
    x = (signs(2, 13, 12, 16) * 2**14).astype(np.float16)
    backend.compile(problems.model(), "--parameter *").check([x], tolerance=0)


GATED_UNITS = {
    "swiglu": "g = MatMul(x, w1) u = MatMul(x, w2) s = Sigmoid(g) a = Mul(g, s) y = Mul(a, u)",
    "biases": "g = Gemm(x, w1, b1) u = Gemm(x, w2, b2) a = Relu(g) y = Mul(u, a)",
    "geglu": "h = Gemm(x, w, b) u, g = Split<axis=1, num_outputs=2>(h) a = Gelu(g) y = Mul(u, a)",
}


def gated_unit(nodes, rows, columns=80, outputs=""):
    sizes = {"w1": (48, columns), "w2": (48, columns), "w": (48, 2 * columns), "b1": (columns,), "b2": (columns,)}
    sizes["b"] = (2 * columns,)
    weights = {name: half(*shape, scale=0.3) for name, shape in sizes.items() if re.search(rf"\b{name}\b", nodes)}
    return build(f"(float16[{rows},48] x) => (float16[] y{outputs}) {{ {nodes} }}", **weights)


@on_hopper
@pytest.mark.parametrize(
    ("name", "schedule"),
    [("swiglu", "wgmma:vector=8"), ("biases", "wgmma:vector=2"), ("geglu", "wgmma:tile_n=64,vector=8")],
)
def test_a_gated_unit_is_one_launch(backend, name, schedule):
    model = gated_unit(GATED_UNITS[name], "n")
    artifact = backend.compile(model, ["--checked", "--dim", "n=1:300", "--size-class", "none", "--schedule", schedule])
    assert artifact.summary["kernels"] == 1
    for rows in (3, 201):
        artifact.check([half(rows, 48)])


@on_hopper
@pytest.mark.parametrize("name", ["swiglu", "geglu"])
def test_size_classes_share_a_gated_units_weights(backend, name):
    model = gated_unit(GATED_UNITS[name], "n")
    artifact = backend.compile(model, ["--dim", "n=1:300", "--size-class", "n=2", "--schedule", "skinny"])
    assert data_bytes(artifact) < 1.2 * 2 * 48 * 160
    for rows in (2, 40):
        artifact.check([half(rows, 48)])


@on_hopper
def test_a_gate_that_is_needed_elsewhere_is_not_paired(backend):
    model = gated_unit(GATED_UNITS["swiglu"], 70, outputs=", float16[] s")
    artifact = backend.compile(model, flags=())
    assert "48x160" not in fused(artifact)
    artifact.check(draw_inputs(model))


@pytest.mark.backends("stand_in", "cuda")
@pytest.mark.parametrize(
    ("element", "shape", "order"),
    [
        ("float16", [5, 24, 3, 3], [0, 2, 3, 1]),
        ("float", [2, 5, 6, 3], [0, 3, 1, 2]),
        ("float16", [20, 1, 7, 7], [2, 3, 1, 0]),
        ("int8", [3, 17, 2], [0, 2, 1]),
    ],
)
def test_a_short_axis_is_transposed_in_registers(backend, element, shape, order):
    nodes = f"t = Transpose<perm={order}>(x) y = Add(t, z)"
    model = build(f"({element}{shape} x, {element}{[shape[i] for i in order]} z) => ({element}[] y) {{ {nodes} }}")
    backend.compile(model, "--checked --schedule loop").check(draw_inputs(model))


@on_hopper
def test_sums_that_are_concatenated_are_stored_in_their_own_type(backend):
    model = build(
        """(float16[300,6,4,64] x, float16[300,1,64] z) => (float16[] y) {
            s = ReduceSum<keepdims=0>(x, axes) y = Concat<axis=1>(z, s) }""",
        axes=ints(2),
    )
    artifact = backend.compile(model, flags=())
    assert artifact.summary["workspace_bytes"] <= 300 * 6 * 64 * 2
    artifact.check(draw_inputs(model))


@on_hopper
def test_ops_after_a_crop_join_the_epilogue(backend):
    model = build(
        """(float16[1,40,16] x) => (float16[1,156,16] y) {
            t = Transpose<perm=[0,2,1]>(x) u = ConvTranspose<strides=[4], pads=[2,2]>(t, w, b) a = LeakyRelu(u)
            c = Conv(a, f) y = Transpose<perm=[0,2,1]>(c) }""",
        w=half(16, 64, 8),
        b=half(64),
        f=half(16, 64, 5, scale=0.1),
    )
    artifact = backend.compile(model, flags=())
    assert artifact.summary["kernels"] == 2
    artifact.check(draw_inputs(model))


@on_hopper
@pytest.mark.parametrize(("gain", "size"), [(1, 1), (3e4, 1e-4), (0, 1)])
def test_response_normalization_scales_the_weights(backend, gain, size):
    """The second case's scaled weights would overflow if they weren't divided."""
    model = build(
        """(float16[2,16,17,40] x) => (float16[2,16,17,24] y) {
            g = ReduceL2(x, pixels) m = ReduceMean(g, channels) n = Div(g, m)
            p = Mul(x, n) q = Mul(gamma, p) r = Add(beta, q) s = Add(x, r) y = MatMul(s, w) }""",
        pixels=ints(1, 2),
        channels=ints(3),
        gamma=(gain * np.tanh(normal(40))).astype(np.float16),
        beta=half(40),
        w=half(40, 24, scale=4),
    )
    artifact = backend.compile(model)
    assert "tensor<2x24x40xf16>" in fused(artifact)
    artifact.check([half(2, 16, 17, 40, scale=size)])


@on_hopper
@pytest.mark.parametrize("size", [1, 3e4, 1e-8])
@pytest.mark.parametrize("last", ["Identity(p)", "Add(x, p)"])
def test_scales_that_16_bits_cannot_span_stay_out_of_the_weights(backend, last, size):
    """A dead channel's scale is 1e12."""
    model = build(
        f"""(float[1,256,16] x) => (float[1,256,16] y) {{
            n = ReduceL2(x, rows) m = Max(n, least) r = Reciprocal(m) p = Mul(x, r) s = {last} y = MatMul(s, w) }}""",
        rows=ints(1),
        least=np.float32(1e-12),
        w=normal(16, 16),
    )
    x = normal(1, 256, 16) * np.float32(min(size, 1) if "Add" in last else size)
    x[..., 3] = 0
    backend.compile(model, "--precision fp16").check([x])


@on_hopper
def test_only_the_newest_piece_of_a_concatenation_is_waited_for(backend):
    problems = Problems()
    pieces = [problems.tensor(150, 64)]
    for depth in (64, 96, 128):
        joined = problems.node(f"Concat<axis=1>({', '.join(pieces)})")
        scaled = problems.node(f"Mul({joined}, {problems.tensor(depth, constant=True)})")
        shifted = problems.node(f"Add({scaled}, {problems.tensor(depth, constant=True)})")
        active = problems.node(f"Relu({shifted})")
        product = problems.node(f"MatMul({active}, {problems.tensor(depth, 32, constant=True)})")
        pieces.append(problems.node(f"Sign({product})"))
    problems.output(product)
    artifact = backend.compile(problems.model(), "--schedule wgmma")
    if not is_hopper(artifact):
        pytest.skip("reading pieces in place needs an sm_90 GPU")
    assert "(tensor<150x128xf16>, tensor<150x32xf16>) -> tensor<150x160xf16>" in fused(artifact)
    artifact.check([signs(150, 64).astype(np.float16)], tolerance=0)


@pytest.mark.backends("stand_in", "cuda")
@pytest.mark.parametrize(("axis", "kernels"), [(2, 1), (1, 2)])
def test_a_norm_takes_in_what_stays_in_its_rows(backend, axis, kernels):
    """A rotary embedding swaps the halves of a row. Swapping rows needs another launch."""
    model = build(
        f"""(float[5,48,48] x, float[48] c, float[48] s) => (float[5,48,48] y) {{
            n = LayerNormalization(x, g) low, high = Split<axis={axis}, num_outputs=2>(n)
            m = Neg(high) r = Concat<axis={axis}>(m, low) p = Mul(n, c) q = Mul(r, s) y = Add(p, q) }}""",
        g=normal(48),
    )
    artifact = backend.compile(model, "--precision fp32")
    assert artifact.summary["kernels"] == kernels
    artifact.check(draw_inputs(model))


@pytest.mark.backends("stand_in", "cuda")
def test_silu_of_every_half(backend):
    """It is approximated through Tanh, which must not leave a large error where the result is small."""
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    model = build(f"(float16[{x.size}] x) => (float16[{x.size}] y) {{ s = Sigmoid(x) y = Mul(x, s) }}")
    [y] = backend.compile(model).run([x])
    wide = x.astype(np.float64)
    np.testing.assert_allclose(y, wide / 2 * (1 + np.tanh(wide / 2)), rtol=2**-10, atol=2**-13)
