"""A dimension with no upper bound takes any size, in the plan that suits it."""

import json
import re

import numpy as np
import onnx
import pytest

from harness import ToolError, build, draw_inputs, ints, normal, succeed

ENCODER = """(float[batch,seq,64] x) => (float[batch,seq,64] y) {
    q = MatMul(x, weights) n = LayerNormalization(q, gain) t = Transpose<perm=[0,2,1]>(n)
    s = MatMul(n, t) p = Softmax(s) y = MatMul(p, n) }"""

CONVOLUTIONS = """(float[batch,3,h,w] x) => (float[batch,64,?,?] y, float[batch,64,1,1] mean) {
    a = Conv<strides=[2,2], pads=[3,3,3,3]>(x, stem) b = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)
    c = Conv<group=64, pads=[1,1,1,1]>(b, depthwise) y = Conv<strides=[2,2], pads=[1,1,1,1]>(c, dense)
    mean = GlobalAveragePool(y) }"""

DECODER = """(float[batch,2,seq,64] x, float[batch,2,past,64] cache) => (float[batch,2,seq,64] y) {
    q = MatMul(x, weights) all = Concat<axis=2>(cache, q) t = Transpose<perm=[0,1,3,2]>(all)
    s = MatMul(q, t) p = Softmax(s) y = MatMul(p, all) }"""

RECURRENCE = """(float[batch,256] x) => (float[batch,256] y) {
    y = Loop(trips, "", x) <body = b (int64 i, bool c, float[] v) => (bool go, float[] next) {
        go = Identity(c) product = MatMul(v, weights) next = Tanh(product) }> }"""


def encoder():
    return build(ENCODER, weights=normal(64, 64), gain=normal(64, scale=0.2))


def convolutions():
    filters = {"stem": normal(64, 3, 7, 7), "depthwise": normal(64, 1, 3, 3), "dense": normal(64, 64, 3, 3)}
    return build(CONVOLUTIONS, **filters)


def decoder():
    return build(DECODER, weights=normal(64, 64, scale=0.03))


def recurrence():
    return build(RECURRENCE, trips=np.int64(70), weights=normal(256, 256, scale=0.03))


def opening(model):
    names = {d.dim_param for value in model.graph.input for d in value.type.tensor_type.shape.dim} - {""}
    return " ".join(f"--dim {name}={0 if name == 'past' else 1}:" for name in sorted(names))


def plans_of(tmp_path, model, *flags):
    """The listing of each of the H100's plans, by what it is for. The last plan's is under ""."""
    onnx.save(model, path := tmp_path / "model.onnx")
    flags = ["--target=h100", "--precision=fp16", "--emit=plan", *opening(model).split(), *flags]
    last, *classes = succeed("atlas-compile", path, *flags).split("\nsm_90 for ")
    return {"": last} | dict(plan.split(":", 1) for plan in classes)


SIZES = {
    encoder: [(1, 1), (1, 128), (1, 700), (33, 9), (3, 513)],
    convolutions: [(1, 1, 1), (2, 37, 50), (1, 20, 600), (34, 9, 9)],
    decoder: [(1, 1, 0), (1, 1, 900), (40, 1, 30), (2, 70, 600)],
}


@pytest.mark.backends("cpu", "cuda", "sm_80", "portable")
@pytest.mark.parametrize("flags", ["", "--size-class none --checked"], ids=["by size", "last plan"])
@pytest.mark.parametrize("make", SIZES)
def test_every_plan_is_right(backend, make, flags):
    model = make()
    artifact = backend.compile(model, f"--precision fp16 {opening(model)} {flags}")
    names = list(dict.fromkeys(d.dim_param for v in model.graph.input for d in v.type.tensor_type.shape.dim))
    names.remove("")
    for sizes in SIZES[make]:
        artifact.check(draw_inputs(model, **dict(zip(names, sizes, strict=True))))


@pytest.mark.backends("stand_in_sm_90")
@pytest.mark.parametrize(("make", "sizes"), [(encoder, {"seq": 70}), (convolutions, {"h": 19, "w": 30})])
def test_tensor_cores_take_64_bit_indices(backend, make, sizes):
    model = make()
    artifact = backend.compile(model, f"--precision fp16 {opening(model)} --size-class none")
    assert any(schedule.startswith("wgmma") for schedule in artifact.schedules())
    artifact.check(draw_inputs(model, batch=2, **sizes))


@pytest.mark.parametrize("make", [encoder, convolutions, decoder])
def test_no_plan_loses_its_tiled_kernels(tmp_path, make):
    for plan in plans_of(tmp_path, make()).values():
        heavy = re.findall(r"\w*(?:matmul|conv|attention)\w*  grid.*\n.*\n +schedule +(\w+)", plan)
        assert heavy
        assert {"loop", "fma", "attention_simt"}.isdisjoint(heavy)


def test_only_the_last_plan_has_64_bit_indices(tmp_path):
    plans = plans_of(tmp_path, convolutions())
    flags = ["--target=h100", "--precision=fp16", "--emit=cuda", *opening(convolutions()).split()]
    source = succeed("atlas-compile", tmp_path / "model.onnx", *flags)
    widths = dict(re.findall(r"-- (\w+)\.cu --.*?using Index = (\w+);", source, re.DOTALL))
    for name, plan in plans.items():
        assert {widths[kernel] for kernel in re.findall(r"(\w+)  grid", plan)} == {"i32" if name else "i64"}


def test_the_smallest_plan_allows_for_the_models_strides(tmp_path):
    text = "(float[1,1,samples] x) => (float[1,64,?] y) { y = Conv<strides=[320]>(x, weights) }"
    assert list(plans_of(tmp_path, build(text, weights=normal(64, 1, 400))))[-1] == "samples about 40960"
    assert list(plans_of(tmp_path, encoder()))[-1] == "batch <= 1, seq about 128"


def test_a_given_hint_is_the_largest_plans(tmp_path):
    assert list(plans_of(tmp_path, encoder(), "--dim=batch=1:@1", "--dim=seq=1:@64")) == ["", "32-bit offsets"]


def test_a_decoder_gets_plans_for_one_token(tmp_path):
    assert list(plans_of(tmp_path, decoder()))[-2:] == ["seq <= 1", "batch <= 1, seq <= 1"]


def kernels_run(backend, artifact, **sizes):
    flags = ["--device", backend.device, "--profile", "--json", *(f"--dim={name}={n}" for name, n in sizes.items())]
    report = json.loads(succeed(backend.runner, artifact.path, *flags, env=backend.env))
    return [step["name"] for step in report["profile"]]


@pytest.mark.backends("cuda")
def test_a_run_takes_its_plan_by_its_work(backend):
    artifact = backend.compile(encoder(), f"--precision fp16 {opening(encoder())}")
    sizes = [(1, 100), (200, 10), (1, 2000), (4096, 128)]
    small, many_short, one_long, large = (kernels_run(backend, artifact, batch=b, seq=s) for b, s in sizes)
    assert small != many_short == one_long != large


@pytest.mark.parametrize("flags", ["--dim batch=1:", "--dim batch=1:512 --size-class batch=1"], ids=["open", "bounded"])
@pytest.mark.backends("cpu", "cuda")
def test_a_loops_body_has_plans_by_size(backend, flags):
    artifact = backend.compile(recurrence(), f"--precision fp32 {flags}")
    for batch in (1, 2, 70):
        artifact.check([normal(batch, 256)])
    assert kernels_run(backend, artifact, batch=1) != kernels_run(backend, artifact, batch=70)


@pytest.mark.backends("cuda")
def test_a_run_past_32_bits_takes_the_last_plan(backend):
    """A few inputs make a tensor of over 2^31 elements, whose sum has no rounding error."""
    text = """(float[h,1] column, float[1,w] row) => (float[h] y, bool[h,w] table) {
        table = Less(column, row) count = Cast<to=1>(table) y = ReduceSum<keepdims=0>(count, last) }"""
    model = build(text, last=ints(1))
    artifact = backend.compile(model, f"--precision fp32 {opening(model)}")
    for size in (300, 46_400):
        ramp = np.arange(size, dtype=np.float32)
        y, table = artifact.run([ramp[:, None], ramp[None]])
        np.testing.assert_array_equal(y, ramp[::-1])
        np.testing.assert_array_equal(table[[0, -2]], ramp[[0, -2], None] < ramp)


@pytest.mark.backends("stand_in", "cuda")
def test_a_run_past_the_last_plans_guards_is_refused(backend):
    text = """(float[h,1,8] a, float[1,w,8] b) => (float y) {
        x = Add(a, b) product = MatMul(x, weights) y = ReduceMax<keepdims=0>(product) }"""
    model = build(text, weights=normal(8, 8))
    artifact = backend.compile(model, f"--precision fp32 {opening(model)} --size-class none --schedule fma")
    flags = ["--device", backend.device, "--bench", "--dim=h=65536", "--dim=w=32768"]
    with pytest.raises(ToolError, match=r"too large: .* h \* w is over the 1073741824 that"):
        succeed(backend.runner, artifact.path, *flags)
