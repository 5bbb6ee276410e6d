"""A dimension's hint changes which kernels are chosen, and never what they compute."""

import re

import numpy as np
import pytest

from harness import assert_refused, build, draw_inputs, ints, normal, succeed


def planned_schedules(artifact):
    source, target = artifact.path.with_suffix(".onnx"), artifact.backend.target
    return re.findall(
        r"schedule +(.*)", succeed("atlas-compile", source, "--target", target, "--emit", "plan", *artifact.flags)
    )


def test_a_hint_changes_schedules_and_no_result(backend):
    # Small whole numbers give the same sums in any order.
    weights = np.round(normal(64, 48))
    model = build(
        "(float[n,64] x) => (float[] y, float[] s) { y = MatMul(x, w) s = ReduceSum(y, zero) }", w=weights, zero=ints(0)
    )
    plain, hinted = (
        backend.compile(model, f"--precision fp32 --size-class none --dim n=1:2048{hint}") for hint in ("", "@2")
    )
    assert planned_schedules(plain) != planned_schedules(hinted)
    for rows in (1, 2, 3, 2048):
        x = np.round(normal(rows, 64))
        for artifact in (plain, hinted):
            artifact.check([x], expect=[x @ weights, (x @ weights).sum(0, keepdims=True)], tolerance=0)


def test_a_hint_lies_in_its_range(tmp_path):
    model = build("(float[n] x) => (float[n] y) { y = Neg(x) }")
    assert_refused(tmp_path, model, "the hint of 'n' is outside its range", flags="--dim n=1:8@9", status=2)


# Each has the sizes m and n, and the weights of the given shapes.
GRAPHS = {
    "dense": ("(float[m,n,64] x) => (float[] y) { p = MatMul(x, w) y = Relu(p) }", {"w": (64, 72)}),
    "both_operands_vary": ("(float[m,n] x, float[n,m] z) => (float[] y) { y = MatMul(x, z) }", {}),
    "long_sum": ("(float[n,256] x) => (float[] y) { t = Transpose(x) y = MatMul(t, x) }", {}),
    "convolution": ("(float[1,16,m,n] x) => (float[] y) { y = Conv<pads=[1,1,1,1]>(x, w) }", {"w": (24, 16, 3, 3)}),
    "depthwise": (
        "(float[1,8,m,n] x) => (float[] y) { y = Conv<group=8, pads=[1,1,1,1]>(x, w) }",
        {"w": (8, 1, 3, 3)},
    ),
    "attention": (
        """(float[2,m,32] q, float[2,32,n] k, float[2,n,32] v) => (float[] y) {
            s = MatMul(q, k) t = Mul(s, w) p = Softmax(t) y = MatMul(p, v) }""",
        {"w": ()},
    ),
    "reductions": ("(float[m,n] x) => (float[] y, float[] z) { y = Softmax(x) z = Softmax<axis=0>(x) }", {}),
    "transpose": ("(float[m,n] x) => (float[] y) { y = Transpose(x) }", {}),
    "layers": (
        "(float[n,64] x) => (float[] y) { a = Softmax(x) b = MatMul(a, w) c = Relu(b) y = MatMul(c, v) }",
        {"w": (64, 32), "v": (32, 16)},
    ),
}


@pytest.mark.backends("cpu", "stand_in", "cuda", "sm_80")
@pytest.mark.sampled(3)
@pytest.mark.parametrize("hint", [1, 40])
@pytest.mark.parametrize("name", GRAPHS)
def test_sizes_far_from_the_hint(backend, name, hint):
    text, shapes = GRAPHS[name]
    model = build(text, **{weight: normal(*shape, scale=0.1) for weight, shape in shapes.items()})
    ranges = " ".join(f"--dim {size}=1:150@{hint}" for size in "mn" if re.search(rf"[\[,]{size}[,\]]", text))
    artifact = backend.compile(model, f"--precision fp16 --size-class none {ranges}")
    for m, n in ((1, 1), (70, 150)):
        artifact.check(draw_inputs(model, m=m, n=n))
