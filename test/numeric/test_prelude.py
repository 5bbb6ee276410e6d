"""Weights that are inputs, as under torch.compile: each run prepares them first, in few launches."""

import json
import re

import numpy as np
import onnx
import pytest

from harness import Artifact, build, normal, succeed

on_gpus = pytest.mark.backends("stand_in_sm_90", "cuda", "sm_80")


def compile_with_weights(backend, model):
    """All the inputs but `x` are weights. Returns the artifact, and its plan."""
    folder = backend.fresh_folder()
    onnx.save(model, folder / "model.onnx")
    imported = succeed("atlas-compile", folder / "model.onnx", "--emit", "mlir", "--stop-after", "import")
    signature, marker, body = imported.partition(") -> ")
    (folder / "model.mlir").write_text(
        re.sub(r'(atlas\.name = "w\w*")', r"\1, atlas.weight", signature) + marker + body
    )
    command = ["atlas-compile", folder / "model.mlir", "--target", backend.target, "--checked"]
    summary = succeed(*command, "-o", folder / "model.atlas", "--json", env=backend.env)
    return Artifact(backend, model, folder / "model.atlas", [], json.loads(summary)), succeed(
        *command, "--emit", "plan"
    )


def draw(shapes):
    """Variances are positive."""
    arrays = {name: normal(*shape, scale=0.3, dtype=np.float16) for name, shape in shapes.items()}
    return [np.abs(array) + np.float16(0.5) if "variance" in name else array for name, array in arrays.items()]


def network(nodes, shapes):
    inputs = ", ".join(f"float16{list(shape)} {name}" for name, shape in shapes.items())
    return build(f"({inputs}) => (float16[] y) {{ x0 = Transpose<perm=[0,3,1,2]>(x) {nodes} }}")


@on_gpus
def test_filters_and_norms_take_one_launch(backend):
    shapes, nodes = {"x": (2, 9, 10, 16)}, ""
    for i, (window, groups) in enumerate([(3, 1), (5, 16), (3, 1)]):
        norm = [f"w{i}_{name}" for name in ("scale", "shift", "mean", "variance")]
        shapes |= {f"w{i}": (16, 16 // groups, window, window)} | dict.fromkeys(norm, (16,))
        nodes += f"c{i} = Conv<group={groups}, pads={[window // 2] * 4}>(x{i}, w{i}) "
        nodes += f"n{i} = BatchNormalization(c{i}, {', '.join(norm)}) x{i + 1} = Relu(n{i}) "
    artifact, plan = compile_with_weights(backend, network(nodes + "y = Transpose<perm=[0,2,3,1]>(x3)", shapes))
    assert (artifact.summary["kernels"], plan.count("in the prelude")) == (4, 1)
    for _ in range(2):
        artifact.check(draw(shapes))


@on_gpus
def test_work_that_needs_earlier_work(backend):
    """Weight normalisation reduces a filter before it scales that."""
    shapes = {"x": (1, 8, 8, 16), "w": (24, 16, 3, 3), "w_gain": (24, 1, 1, 1)}
    nodes = """axes = Constant<value_ints=[1,2,3]>() n = ReduceL2(w, axes) s = Div(w_gain, n) f = Mul(w, s)
        c = Conv(x0, f) y = Transpose<perm=[0,2,3,1]>(c)"""
    artifact, plan = compile_with_weights(backend, network(nodes, shapes))
    assert plan.count("in the prelude") == artifact.summary["kernels"] - 1
    artifact.check(draw(shapes))


@on_gpus
def test_work_on_weights_that_is_returned(backend):
    shapes = {"x": (4, 16), "w": (16,)}
    model = build("(float16[4,16] x, float16[16] w) => (float16[] y, float16[] e) { e = Exp(w) y = Mul(x, e) }")
    compile_with_weights(backend, model)[0].check(draw(shapes))


@on_gpus
def test_an_upsampled_image_with_a_filter_that_is_summed_in_each_run(backend):
    shapes = {"x": (1, 48, 44, 16), "w": (8, 16, 3, 3)}
    nodes = """s = Constant<value_floats=[1.0,1.0,2.0,2.0]>()
        u = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x0, , s)
        c = Conv<pads=[1,1,1,1]>(u, w) y = Transpose<perm=[0,2,3,1]>(c)"""
    artifact, plan = compile_with_weights(backend, network(nodes, shapes))
    assert "conv2x2" in plan
    artifact.check(draw(shapes))
