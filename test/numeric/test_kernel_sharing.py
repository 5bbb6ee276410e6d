"""One kernel serves fusions that differ only in their dimensions, and each launch gives it its own."""

import re

import numpy as np
import onnx
import pytest

from harness import ToolError, build, draw_inputs, ints, normal, succeed

NEGATIONS = "(float[a] x0, float[b] x1) => (float[a] y0, float[b] y1) { y0 = Neg(x0) y1 = Neg(x1) }"


def listing(tmp_path, model, what, *flags):
    onnx.save(model, path := tmp_path / "model.onnx")
    return succeed("atlas-compile", path, "--target=h100", f"--emit={what}", *flags)


def kernels_of(plan):
    return re.findall(r"^ *\d+  (\w+)  grid", plan, re.MULTILINE)


@pytest.mark.backends("cpu", "cuda", "stand_in_sm_90")
def test_a_launch_has_its_own_grid_and_tensor_maps(backend):
    """The branches keep the two products from sharing a launch."""
    text = """(float[a,64] x0, float[b,64] x1, bool c) => (float[?,64] y) {
        y = If(c) <then_branch = first () => (float[a,64] y0) { y0 = MatMul(x0, w0) },
                   else_branch = second () => (float[b,64] y1) { y1 = MatMul(x1, w1) }> }"""
    model = build(text, w0=normal(64, 64), w1=normal(64, 64))
    flags = "--dim a=1:600 --dim b=1:600 --size-class none --precision fp16"
    artifact = backend.compile(model, flags + " --schedule wgmma" * (backend.name != "cpu"))
    assert artifact.summary["distinct_kernels"] < artifact.summary["kernels"]
    if backend.name == "stand_in_sm_90":
        assert any(schedule.startswith("wgmma") for schedule in artifact.schedules())
    for a, b, first in ((3, 300, False), (260, 7, False), (260, 7, True)):
        artifact.check([normal(a, 64), normal(b, 64), np.array(first)])


@pytest.mark.backends("cpu", "stand_in", "cuda")
def test_dimensions_keep_their_roles(backend):
    """In the order of their names, the first two inputs' dimensions correspond, and the third's are swapped."""
    text = """(float[a,b] x0, float[c,d] x1, float[f,e] x2) => (float[b,a] y0, float[d,c] y1, float[e,f] y2) {
        y0 = Transpose(x0) y1 = Transpose(x1) y2 = Transpose(x2) }"""
    model = build(text)
    artifact = backend.compile(model, "--size-class none")
    assert artifact.summary["distinct_kernels"] == 2
    artifact.check(draw_inputs(model, a=2, b=3, c=50, d=7, e=11, f=40))


@pytest.mark.backends("cpu", "stand_in", "cuda")
@pytest.mark.parametrize(("a", "b", "kernels"), [("1:90", "2:90", 1), ("2:90", "1:90", 2), ("1:89", "1:90", 2)])
def test_a_kernel_serves_only_sizes_within_its_own(backend, a, b, kernels):
    model = build(NEGATIONS)
    artifact = backend.compile(model, f"--dim a={a} --dim b={b}")
    assert artifact.summary["distinct_kernels"] == kernels
    artifact.check(draw_inputs(model, a=5, b=int(b[2:])))


def test_a_bounded_dimension_keeps_its_32_bit_indices(tmp_path):
    source = listing(tmp_path, build(NEGATIONS), "cuda", "--dim=a=1:@1000", "--dim=b=1:1000", "--size-class=none")
    assert re.findall(r"using Index = (i\d+);", source) == ["i64", "i32"]


@pytest.mark.backends("stand_in", "cuda")
def test_a_launch_has_its_own_guards(backend):
    text = """(float[h,1,8] a0, float[1,w,8] b0, float[i,1,8] a1, float[1,j,8] b1) => (float y0, float y1) {
        x0 = Add(a0, b0) p0 = MatMul(x0, weights) y0 = ReduceMax<keepdims=0>(p0)
        x1 = Add(a1, b1) p1 = MatMul(x1, weights) y1 = ReduceMax<keepdims=0>(p1) }"""
    artifact = backend.compile(build(text, weights=normal(8, 8)), "--precision fp32 --size-class none --schedule fma")
    assert artifact.summary["distinct_kernels"] == artifact.summary["kernels"] / 2
    sizes = ["--dim=h=1", "--dim=w=1", "--dim=i=65536", "--dim=j=32768"]
    with pytest.raises(ToolError, match=r"too large: .* i \* j is over"):
        succeed(backend.runner, artifact.path, "--device", backend.device, "--bench", *sizes)


@pytest.mark.backends("cpu", "stand_in", "cuda")
def test_assertions_share_code_and_keep_their_causes(backend):
    text = """(float[a] x0, float[b] x1, int64[3] i, bool c) => (float[3] y) {
        y = If(c) <then_branch = first () => (float[3] y0) { y0 = Gather(x0, i) },
                   else_branch = second () => (float[3] y1) { y1 = Gather(x1, i) }> }"""
    artifact = backend.compile(build(text))
    assert artifact.summary["distinct_kernels"] == artifact.summary["kernels"] - 2
    inputs = [normal(9), normal(4), ints(0, 8, 2)]
    artifact.check([*inputs, np.array(True)])
    with pytest.raises(ToolError, match=r"'y1'.* from -b to b - 1"):
        artifact.run([*inputs, np.array(False)])


def funnel(layers):
    """Each layer has a width of its own, and so a kernel of its own in each plan."""
    widths = [32 + 8 * layer for layer in range(layers + 1)]
    steps = " ".join(
        f"p{i} = MatMul(x{i}, w{i}) s{i} = Softmax<axis=1>(p{i}) x{i + 1} = Add(p{i}, s{i})" for i in range(layers)
    )
    weights = {f"w{i}": normal(widths[i], widths[i + 1], scale=widths[i] ** -0.5) for i in range(layers)}
    return build(f"(float[batch,seq,32] x0) => (float[batch,seq,?] x{layers}) {{ {steps} }}", **weights)


# Asking for any schedule keeps every plan's own. No fusion here can take this one.
UNSHARED = "--schedule=fft"


def estimates_of(plans):
    each = plans.split("\nsm_90 for ")
    return np.array([sum(map(float, re.findall(r"estimate  (\S+) us", plan))) for plan in each])


def test_size_classes_give_up_kernels_that_gain_little(tmp_path):
    model = funnel(20)
    shared, unshared = listing(tmp_path, model, "plan"), listing(tmp_path, model, "plan", UNSHARED)
    assert len(set(kernels_of(shared))) < 0.9 * len(set(kernels_of(unshared)))
    assert "for batch <= 1" in unshared
    assert "for batch about 1," in shared
    ratios = estimates_of(shared) / estimates_of(unshared)
    assert ratios[0] == 1
    assert 1 < ratios.max() <= 1.03


def test_a_model_with_few_kernels_keeps_them_all(tmp_path):
    model = funnel(4)
    assert listing(tmp_path, model, "plan") == listing(tmp_path, model, "plan", UNSHARED)


@pytest.mark.backends("cuda")
def test_shared_kernels_are_right_in_every_plan(backend):
    model = funnel(20)
    artifact = backend.compile(model, "--precision tf32")
    for batch, seq in ((1, 1), (1, 128), (3, 37), (9, 130), (70, 200)):
        artifact.check(draw_inputs(model, batch=batch, seq=seq))
