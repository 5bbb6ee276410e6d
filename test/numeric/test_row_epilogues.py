"""Reductions of a contraction's rows, in its epilogue: each model must be right, in the launches that it names."""

import numpy as np
import onnx
import pytest

from harness import build, draw_inputs, ints, normal, succeed

pytestmark = pytest.mark.backends("stand_in_sm_90", "cuda")
HALF = np.float16


def weights(k, n, dtype=HALF):
    return {
        "w": normal(k, n, scale=k**-0.5, dtype=dtype),
        "b": normal(n, scale=0.3, dtype=dtype),
        "gain": 1 + normal(n, scale=0.1, dtype=dtype),
    }


def residual_norm(rows, k, n, kind="float16", dtype=HALF):
    """A transformer's projection, with the norm of the next layer. The sum is needed later."""
    return build(
        f"""({kind}[{rows},{k}] a, {kind}[{rows},{n}] x) => ({kind}[{rows},{n}] s, {kind}[{rows},{n}] y) {{
            p = MatMul(a, w) o = Add(p, b) s = Add(o, x) y = LayerNormalization(s, gain, b) }}""",
        **weights(k, n, dtype),
    )


def check(backend, model, schedule="wgmma", launches=1, flags="", inputs=None, **options):
    artifact = backend.compile(model, f"--schedule {schedule} {flags}")
    if artifact.summary["target"] != "sm_90":
        pytest.skip("only sm_90 has this kernel")
    assert artifact.summary["kernels"] == launches
    artifact.check(draw_inputs(model) if inputs is None else inputs, **options)
    return artifact


@pytest.mark.parametrize(
    ("rows", "n", "schedule"),
    [
        (333, 96, "tile_m=64,tile_n=96,vector=8"),
        (45, 40, "tile_m=128,tile_n=48,vector=2"),
        (401, 32, "tile_m=256,tile_n=64"),
        (200, 192, "tile_m=128,tile_n=192"),
        (300, 64, "multicast=2,tile_m=64"),
        (8600, 32, "ping_pong=1,tile_m=64,tile_n=32"),
    ],
)
def test_layer_norm(backend, rows, n, schedule):
    check(backend, residual_norm(rows, 72, n), f"wgmma:{schedule}")


def test_tf32(backend):
    check(backend, residual_norm(130, 40, 64, "float", np.float32))


def test_any_number_of_rows(backend):
    model = residual_norm("rows", 64, 64)
    artifact = check(backend, model, flags="--dim rows=1:300", inputs=draw_inputs(model, rows=131))
    artifact.check(draw_inputs(model, rows=1))


def test_softmax_and_a_result_for_each_row(backend):
    model = build(
        """(float16[2,70,64] a) => (float16[2,70,24] y, float16[2,70] top) {
            p = MatMul(a, w) y = Softmax(p) top = ReduceMax<keepdims=0>(p, last) }""",
        w=weights(64, 24)["w"],
        last=ints(-1),
    )
    check(backend, model)


def test_norm_after_a_convolution(backend):
    constants = weights(1, 32) | {"w": normal(32, 64, 3, 3, scale=0.04, dtype=HALF)}
    model = build(
        """(float16[2,9,11,64] a) => (float16[2,9,11,32] y) {
            t = Transpose<perm=[0,3,1,2]>(a) c = Conv<pads=[1,1,1,1]>(t, w, b)
            u = Transpose<perm=[0,2,3,1]>(c) y = LayerNormalization(u, gain, b) }""",
        **constants,
    )
    check(backend, model, "wgmma:split_k=1")


def test_rows_that_are_reordered_before_the_norm(backend):
    """As Swin's windows are, whose residual is added after the norm."""
    model = build(
        """(float16[4,6,5,64] a, float16[4,5,6,32] x) => (float16[4,5,6,32] y) {
            p = MatMul(a, w) t = Transpose<perm=[0,2,1,3]>(p) n = LayerNormalization(t, gain, b) y = Add(n, x) }""",
        **weights(64, 32),
    )
    check(backend, model)


def test_independent_norms_share_a_launch(backend):
    model = build(
        """(float16[150,64] a, float16[70,128] c) => (float16[150,32] y, float16[70,32] z) {
            p = MatMul(a, w) y = LayerNormalization(p, gain, b) q = MatMul(c, v) z = Softmax(q) }""",
        **weights(64, 32),
        v=weights(128, 32)["w"],
    )
    check(backend, model)


def test_a_norm_over_other_rows_keeps_its_launch(backend):
    """Its rows are as long as the matmul's, but run down the columns."""
    model = build(
        """(float16[64,64] a) => (float16[64,64] y) {
            p = MatMul(a, w) t = Transpose(p) y = LayerNormalization(t, gain, b) }""",
        **weights(64, 64),
    )
    check(backend, model, launches=2)


def test_rows_far_from_zero_keep_their_variance(backend):
    """The variance is a second pass over the row, not a difference of squares."""
    model = residual_norm(70, 64, 64, "float", np.float32)
    a, x = draw_inputs(model)
    check(backend, model, inputs=[0 * a, x + 3000], oracle="onnx")


def test_a_listing_with_stages_compiles_to_the_same_kernels(backend, tmp_path):
    onnx.save(residual_norm(333, 72, 96), tmp_path / "model.onnx")
    flags = ["--target", "sm_90", "--schedule", "wgmma", "--emit"]
    succeed("atlas-compile", tmp_path / "model.onnx", *flags, "mlir", "-o", tmp_path / "model.mlir")
    assert "atlas.stage thread" in (tmp_path / "model.mlir").read_text()
    first, second = (succeed("atlas-compile", tmp_path / f"model.{kind}", *flags, "cuda") for kind in ("onnx", "mlir"))
    assert first == second
