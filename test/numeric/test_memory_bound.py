"""The loop, transpose and reduction kernels, on sizes that don't divide their vectors, tiles and blocks."""

import numpy as np
import pytest

from harness import floats, ints, normal, succeed

DTYPES = {"float": np.float32, "float16": np.float16}


@pytest.mark.parametrize("element", DTYPES)
@pytest.mark.parametrize("family", ["loop", "transpose"])
def test_loops_and_transposes(backend, element, family):
    backend.check(
        f"""({element}[3,67,131] a, {element}[2,200,72] b, {element}[1001] c, {element}[5,24] d)
            => ({element}[] p, {element}[] q, {element}[] r, {element}[] s) {{
            ta = Transpose<perm=[0,2,1]>(a)   p = Relu(ta)
            tb = Transpose<perm=[0,2,1]>(b)   q = Add(tb, bias)
            r = Sigmoid(c)
            s = Pad(d, pads)
        }}""",
        flags=f"--schedule {family}",
        bias=normal(200, dtype=DTYPES[element]),
        pads=ints(1, 3, 2, 5),
    )


@pytest.mark.parametrize("element", DTYPES)
def test_reductions(backend, element):
    """Short rows, rows of several warps, rows too long for registers, columns, and one row in two steps."""
    backend.check(
        f"""({element}[37,5] a, {element}[9,776] b, {element}[3,9001] c, {element}[333,70] d, {element}[300001] e)
            => ({element}[] p, {element}[] q, {element}[] r, {element}[] s, {element}[] t) {{
            p = Softmax(a)
            q = LayerNormalization(b, scale)
            r = LogSoftmax(c)
            s = Softmax<axis=0>(d)
            t = ReduceMax(e)
        }}""",
        flags="",
        scale=normal(776, dtype=DTYPES[element]),
    )


def test_upsampling_joins_the_convolution_that_it_is_added_to(backend):
    artifact = backend.check(
        """(float[1,16,10,12] fine, float[1,8,5,6] coarse) => (float[1,8,10,12] y) {
            lateral = Conv(fine, w)
            up = Resize<mode="linear">(coarse, , scales)
            y = Add(lateral, up)
        }""",
        w=normal(8, 16, 1, 1),
        scales=floats(1, 1, 2, 2),
    )
    assert artifact.summary["kernels"] == 1


@pytest.mark.backends("stand_in_sm_90", "cuda")
@pytest.mark.parametrize(("rows", "vector"), [(5, 1), (500, 4)])
def test_a_long_computation_on_few_points_gives_each_a_thread(backend, rows, vector):
    steps = " ".join(f"x{i + 1} = Tanh(x{i})" for i in range(30))
    artifact = backend.check(f"(float[{rows},16] x0) => (float[{rows},16] x30) {{ {steps} }}")
    assert f"loop:threads=128,vector={vector}" in succeed(
        "atlas-compile", artifact.path.with_suffix(".onnx"), "--target=h100", "--emit=plan"
    )
