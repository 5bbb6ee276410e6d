"""Deep and wide graphs: the right numbers, at a cost that grows as the graph does."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import build, compile_confined, draw_inputs, ints, succeed

sys.path.append(str(Path(__file__).parents[2] / "bench"))
from large_graphs import SHAPES, make


def check(backend, name, size, flags="--precision fp32"):
    model = make(name, size)
    names = sorted({d.dim_param for value in model.graph.input for d in value.type.tensor_type.shape.dim} - {""})
    artifact = backend.compile(model, flags + "".join(f" --dim {name}=1:4" for name in names))
    agree = name in ("equal_lengths", "broadcast_lengths")
    artifact.check(draw_inputs(model, **{name: 3 if agree else 1 + (i + 2) % 4 for i, name in enumerate(names)}))
    return artifact


def cuda_of(tmp_path, name, size):
    """The source of each distinct kernel."""
    onnx.save(make(name, size), tmp_path / "model.onnx")
    return succeed("atlas-compile", tmp_path / "model.onnx", "--target=h100", "--emit=cuda").split("//===-- ")[1:]


@pytest.mark.sampled(8)
@pytest.mark.parametrize("name", SHAPES)
def test_numbers(backend, name):
    check(backend, name, 100)


@pytest.mark.long
@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("name", ["towers", "skips"])
def test_thousands_of_live_tensors(backend, name):
    """Too many to compare in pairs, and launches that wait for others from thousands of places before."""
    summary = check(backend, name, 14_000).summary
    assert summary["workspace_bytes"] <= 1.1 * summary["workspace_lower_bound_bytes"]


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize(("name", "size"), [("pieces", 900), ("elementwise", 3300)])
def test_steps_that_differ_in_a_number_share_kernels(backend, name, size):
    artifact = check(backend, name, size)
    source = artifact.path.with_suffix(".onnx")
    plan = succeed("atlas-compile", source, "--target", backend.target, *artifact.flags, "--emit", "plan")
    assert 0 < len(set(re.findall(r"^ *\d+  (\w+)", plan, re.MULTILINE))) < 10


@pytest.mark.parametrize(("name", "size"), [("bags", 20), ("filters", 30), ("experts", 54)])
def test_steps_that_differ_in_a_dimension_share_kernels(tmp_path, name, size):
    assert len(cuda_of(tmp_path, name, 3 * size)) < 1.3 * len(cuda_of(tmp_path, name, size))


def test_lookups_do_not_double_with_each_layer(tmp_path):
    assert max(len(re.findall(r"\bin\d+(?:\[| \+)", kernel)) for kernel in cuda_of(tmp_path, "gathers", 60)) < 200


@pytest.mark.parametrize(("inputs", "dimensions"), [(12, 12), (13, 1)])
def test_a_crowd_of_broadcast_dimensions_is_one(tmp_path, inputs, dimensions):
    onnx.save(make("broadcast_lengths", inputs), tmp_path / "model.onnx")
    listing = succeed("atlas-compile", tmp_path / "model.onnx", "--emit=mlir", "--stop-after=import")
    result = re.search(r"return .*", listing)[0]
    assert len(set(re.findall(r"\bn\d+", result))) == dimensions


@pytest.mark.backends("cpu", "cuda")
def test_more_siblings_than_one_product_takes(backend):
    check(backend, "heads", 3 * 130)


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize(("start", "end"), [(1, -1), (-40, -1), (1, 90), (-45, 999), (-50, 80)])
def test_crops_of_a_dimension(backend, start, end):
    """A slice's formula has its input's extent in several places, unless care is taken."""
    steps = 30 if start > 0 or not 0 < end < 100 else 3
    nodes = " ".join(f"x{i + 1} = Slice(x{i}, a, b)" for i in range(steps))
    model = build(f"(float[n] x0) => (float[] x{steps}) {{ {nodes} }}", a=ints(start), b=ints(end))
    artifact = backend.compile(model, "--dim n=1:100")
    for n in (1, 31, 44, 61, 100):
        artifact.check(draw_inputs(model, n=n))


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize(("copies", "steps"), [(4001, 1), (2, 18)])
def test_a_tensor_concatenated_with_itself(backend, copies, steps):
    """One kernel would need a branch for each copy, and take many minutes to compile."""
    nodes = " ".join(f"x{i + 1} = Concat<axis=0>({', '.join([f'x{i}'] * copies)})" for i in range(steps))
    artifact = backend.check(f"(float[3] x0) => (float[] x{steps}) {{ {nodes} }}")
    assert 1 < artifact.summary["kernels"] < 10


def test_chains_share_one_copy_of_a_weight(tmp_path):
    onnx.save(make("products", 100), tmp_path / "model.onnx")
    listing = succeed("atlas-compile", tmp_path / "model.onnx", "--target", "sm_90", "--emit", "mlir")
    uses = re.findall(r"dense_resource<(.*packed.*?)>", listing)
    assert len(uses) > 50 and len(set(uses)) == 1


@pytest.mark.long
@pytest.mark.backends("cpu", "cuda")
def test_fifty_thousand_nodes_run(backend):
    """The weight is orthogonal, so a fault in any layer reaches the end, and rounding errors aren't amplified."""
    model = make("products", 50_000)
    (x,), w = draw_inputs(model), onnx.numpy_helper.to_array(model.graph.initializer[0])
    backend.compile(model).check([x], [x @ np.linalg.matrix_power(w.astype(np.float64), 50_000)])


# At 50,000 nodes these would have gigabytes of weights, an extent that is over the limit, or thousands of kernels or
# segments. bench/compile_time.py measures them at smaller sizes.
TOO_LARGE = ("growing_features", "all_features", "joined_lengths", "pads", "experts", "filters")


@pytest.mark.long
@pytest.mark.parametrize("target", ["cpu_native", "sm_90"])
@pytest.mark.parametrize("name", [name for name in SHAPES if name not in TOO_LARGE])
def test_cost_is_about_linear(tmp_path, name, target):
    costs = []
    for size in (12_500, 50_000):
        status, messages, seconds, peak = compile_confined(tmp_path, make(name, size), "--target", target)
        assert status == 0, messages
        print(f"{name} for {target}: {size} nodes in {seconds:.1f} s and {peak >> 20} MiB")
        costs.append(np.array([seconds, peak]))
    assert (costs[1] < 7 * costs[0]).all()
