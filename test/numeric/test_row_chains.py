"""Small row-wise layers: each model must be right, and on a GPU take the launches that it names."""

import numpy as np
import pytest

from harness import build, draw_inputs, ints, normal

ON_DEVICE = pytest.mark.backends("stand_in", "cuda", "sm_80", "portable")
TYPES = {"fp16": ("float16", np.float16)} | dict.fromkeys(("bf16", "tf32", "fp32"), ("float", np.float32))


def dense(name, inputs, outputs, dtype):
    return {
        f"w{name}": normal(inputs, outputs, scale=inputs**-0.5, dtype=dtype),
        f"b{name}": normal(outputs, scale=0.3, dtype=dtype),
    }


def classifier(rows, widths, precision):
    kind, dtype = TYPES[precision]
    nodes, constants, last = [], {}, len(widths) - 2
    for i in range(last + 1):
        nodes.append(f"g{i} = Gemm(x{i}, w{i}, b{i}) x{i + 1} = {'Softmax' if i == last else 'Relu'}(g{i})")
        constants |= dense(i, widths[i], widths[i + 1], dtype)
    signature = f"({kind}[{rows},{widths[0]}] x0) => ({kind}[{rows},{widths[-1]}] x{last + 1})"
    return build(f"{signature} {{ {' '.join(nodes)} }}", **constants)


def feed_forward(rows, width, hidden):
    """A transformer's layer from its attention's result to the next one's projections."""
    half = np.float16
    return build(
        f"""(float16[{rows},{width}] a, float16[{rows},{width}] x) => (float16[{rows},{width}] y, float16[{rows},{hidden}] q) {{
            p = MatMul(a, wo) o = Add(p, bo) r = Add(o, x) n = LayerNormalization(r, gain, bo)
            u = MatMul(n, wu) v = Add(u, bu) h = Gelu(v) d = MatMul(h, wd) e = Add(d, bd) s = Add(e, n)
            y = LayerNormalization(s, gain, bd) m = MatMul(y, wq) q = Add(m, bq) }}""",
        gain=1 + normal(width, scale=0.1, dtype=half),
        **dense("o", width, width, half) | dense("u", width, hidden, half),
        **dense("d", hidden, width, half) | dense("q", width, hidden, half),
    )


def check(backend, model, precision="fp16", flags="", launches=1, **dimensions):
    artifact = backend.compile(model, f"--precision {precision} {flags}")
    artifact.check(draw_inputs(model, **dimensions))
    assert artifact.summary["kernels"] == launches
    return artifact


@ON_DEVICE
@pytest.mark.parametrize("precision", TYPES)
def test_precisions(backend, precision):
    check(backend, classifier(19, (40, 56, 24, 10), precision), precision)


@ON_DEVICE
@pytest.mark.parametrize(("rows", "widths"), [(1, (100, 64, 10)), (3, (7, 33, 5)), (2, (16, 16, 602))], ids=str)
def test_ragged_sizes(backend, rows, widths):
    check(backend, classifier(rows, widths, "fp16"))


@ON_DEVICE
def test_feed_forward_with_dynamic_rows(backend):
    model = feed_forward("b,n", 24, 72)
    artifact = check(backend, model, flags="--dim b=1:3 --dim n=1:20", b=2, n=7)
    artifact.check(draw_inputs(model, b=1, n=1))


@ON_DEVICE
def test_gated_layer_after_a_gather(backend):
    """A stage reads two places in each row of an earlier one."""
    model = build(
        """(int64[9] ids) => (float16[9,16] y) {
            x = Gather(table, ids) p = MatMul(x, wu) gate, up = Split<axis=1>(p, halves)
            s = Sigmoid(gate) h = Mul(s, up) y = MatMul(h, wd) }""",
        table=normal(10, 16, dtype=np.float16),
        wu=normal(16, 48, scale=0.25, dtype=np.float16),
        wd=normal(24, 16, scale=0.25, dtype=np.float16),
        halves=ints(24, 24),
    )
    check(backend, model, launches=2)  # The second checks the ids.


@ON_DEVICE
def test_undefined_rows_stay_apart(backend):
    model = classifier(11, (20, 36, 6), "fp16")
    rows = normal(11, 20)
    rows[2, 3], rows[10, 19] = np.nan, np.inf
    artifact = backend.compile(model, "--precision fp16")
    expected = artifact.run(draw_inputs(model, [np.nan_to_num(rows, posinf=0)]))[0]
    actual = artifact.run(draw_inputs(model, [rows]))[0]
    assert np.isnan(actual[[2, 10]]).all()
    np.testing.assert_array_equal(np.delete(actual, [2, 10], 0), np.delete(expected, [2, 10], 0))


@pytest.mark.backends("cuda", "sm_80")
@pytest.mark.parametrize("smallest", [1e-3, 1e-7, 1e-30])
def test_tf32_weights_keep_their_range(backend, smallest):
    """Each weight meets an input of the inverse size, so none is negligible."""
    sizes = np.geomspace(smallest, 1, 48, dtype=np.float32)
    model = build(
        "(float[9,48] x) => (float[9,20] y) { p = MatMul(x, u) h = Tanh(p) y = MatMul(h, w) }",
        u=np.sign(normal(48, 20)) * sizes[:, None] / 7,
        w=normal(20, 20, scale=0.2),
    )
    artifact = backend.compile(model, "--precision tf32")
    artifact.check([normal(9, 48) / sizes])
    assert artifact.summary["kernels"] == 1


@ON_DEVICE
def test_stage_that_mixes_rows_is_not_chained(backend):
    model = build(
        "(float16[16,16] x) => (float16[16,16] y) { p = MatMul(x, w) y = Softmax<axis=0>(p) }",
        w=normal(16, 16, scale=0.25, dtype=np.float16),
    )
    check(backend, model, launches=2)


@pytest.mark.backends("cuda")
@pytest.mark.parametrize(
    "schedule",
    [
        "rows=1,cluster=8",
        "rows=4,cluster=8,warps=4",
        "rows=8,cluster=2,replicated_kib=8",
        "rows=32,cluster=4",
        "cluster=16",
    ],
)
def test_clusters(backend, schedule):
    flags = f"--schedule row_chain:{schedule}"
    model = feed_forward(37, 104, 300)
    check(backend, model, flags=flags).check_repeatable(draw_inputs(model))
    check(backend, classifier(37, (90, 130, 70, 50), "tf32"), "tf32", flags)
