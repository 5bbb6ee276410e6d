"""Ranks that depend on the run: branches whose sides differ in rank, and Squeeze with no axes."""

import numpy as np
import pytest

from harness import ToolError, assert_refused, build, draw_inputs, floats, ints, normal

pytestmark = pytest.mark.sampled(4)

CONSTANTS = {"zero": ints(0), "one": ints(1), "two": ints(2), "flat": ints(-1), "limit": np.float32(0)}


def model_of(text, **constants):
    return build(text, **{name: value for name, value in CONSTANTS.items() if name in text}, **constants)


def squeeze_if(result, source, axis):
    """What PyTorch writes for `source.squeeze(axis)`."""
    return f"""{result}_s = Shape({source}) {result}_n = Gather({result}_s, {axis}) {result}_c = Equal({result}_n, one)
      {result} = If({result}_c) <then_branch = f () => (float[] {result}_p) {{ {result}_p = Squeeze({source}, {axis}) }},
                                 else_branch = g () => (float[] {result}_q) {{ {result}_q = Identity({source}) }}>"""


def found(result, source):
    """The positions of the positive elements, as a scalar if there is one."""
    return f"{result}_m = Greater({source}, limit) {result}_n = NonZero({result}_m) {result} = Squeeze({result}_n)"


def signs(count, length=5):
    return np.where(np.arange(length) < count, 1, -1) * (np.abs(normal(length)) + 0.1)


def test_what_follows_depends_on_the_rank(backend):
    """The last axis is another one once the input's has gone."""
    model = model_of(f"""(float[2,3,n] x) => (float[] y, float[] z, int64 rank) {{ {squeeze_if("s", "x", "two")}
      z = Relu(x) e = Softmax<axis=-1>(s) shape = Shape(e) rank = Size(shape) y = Reshape(e, flat) }}""")
    artifact = backend.compile(model)
    for n in (1, 4):
        artifact.check(draw_inputs(model, n=n))


def test_a_side_that_makes_no_sense_fails_only_its_runs(backend):
    text = f"""(float[2,3,n] x) => (float[] y) {{
      {squeeze_if("s", "x", "two")} y = Gemm(s, w) }}"""
    model = model_of(text, w=normal(3, 4))
    artifact = backend.compile(model)
    artifact.check(draw_inputs(model, n=1))
    with pytest.raises(ToolError, match=r"input 'x' has the extent 2 on axis 2, but node '\w+' needs 1"):
        artifact.run(draw_inputs(model, n=2))


def test_a_branch_that_does_not_fit_fails_only_its_runs(backend):
    model = build(
        """(int64 rate, float[1,8] x) => (float[1,2] y) { is = Equal(rate, high)
          y = If(is) <then_branch = a () => (float[1,2] u) { u = MatMul(x, wide) },
                      else_branch = b () => (float[1,2] v) { ["slow"] v = MatMul(x, narrow) }> }""",
        high=np.int64(16000),
        wide=normal(8, 2),
        narrow=normal(4, 2),
    )
    artifact = backend.compile(model)
    x = normal(1, 8)
    artifact.check([np.int64(16000), x], [x @ np.frombuffer(model.graph.initializer[1].raw_data, "f").reshape(8, 2)])
    with pytest.raises(ToolError, match=r"node 'slow'.*cannot multiply"):
        artifact.run([np.int64(8000), x])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("MatMul(x, x)", "MatMul(x, x)", "cannot multiply"),
        ("Neg(x)", "Neg(nothing)", "'nothing' is not an input"),
        ("Neg(x)", "Not(x)", "cannot be of float"),
        ("Neg(x)", "ReduceSum(x, axes)", "--bind axes="),
        ("Neg(x)", "Unsqueeze(x, many)", "limit of 16"),
        ("Neg(x)", "Cast<to=7>(x)", "differ in type"),
    ],
)
def test_faults_that_refuse_the_whole_model(tmp_path, first, second, message):
    text = f"""(bool c, float[2,3] x, int64[1] axes) => (float[] y) {{
      y = If(c) <then_branch = a () => (float[] u) {{ u = {first} }}, else_branch = b () => (float[] v) {{ v = {second} }}> }}"""
    assert_refused(tmp_path, build(text, many=np.arange(15)), message)


def test_squeezing_what_was_found(backend):
    text = f"""(float[5] s, float[5,4] boxes) => (float[] y) {{
      {found("i", "s")} rows = Gather(boxes, i) most = ReduceMax(rows, flat) part = Div(rows, most) y = Reshape(part, four) }}"""
    model = model_of(text, four=ints(-1, 4))
    artifact = backend.compile(model)
    for count in (0, 1, 3):
        artifact.check(draw_inputs(model, [signs(count)]))


def test_squeezing_several_open_extents(backend):
    model = model_of("""(float[a,1,b,c] x) => (float[] y, int64[] shape) {
      s = Squeeze(x) shape = Shape(s) t = Transpose(s) y = Reshape(t, flat) }""")
    artifact = backend.compile(model)
    for a, b, c in ((1, 1, 1), (2, 1, 3), (1, 3, 2), (2, 3, 4)):
        artifact.check(draw_inputs(model, a=a, b=b, c=c))


def test_two_choices_that_meet(backend):
    text = f"""(float[5] a, float[5] b, float[5,5] x) => (float[] y, int64[] shape) {{ {found("i", "a")} {found("j", "b")}
      rows = Gather(x, i) next = Neg(j) both = Gather<axis=-1>(rows, next) shape = Shape(both) y = Reshape(both, flat) }}"""
    model = model_of(text)
    artifact = backend.compile(model)
    for counts in ((1, 1), (1, 2), (3, 1), (2, 3)):
        artifact.check(draw_inputs(model, list(map(signs, counts))))


def test_a_choice_leaves_its_function_and_its_branch(backend):
    text = f"""(bool c, float[3,n] x) => (float[] y) {{
      s = If(c) <then_branch = a () => (float[] u) {{ u = local.squeeze(x, one) }},
                 else_branch = b () => (float[] v) {{ v = Unsqueeze(x, two) }}>
      e = Softmax<axis=-1>(s) y = Reshape(e, flat) }}
      <domain: "local", opset_import: ["": 20]> squeeze (x, one) => (y) {{ {squeeze_if("y", "x", "one")} }}"""
    model = model_of(text)
    model.opset_import.add(domain="local", version=1)
    artifact = backend.compile(model)
    for condition, n in ((True, 1), (True, 2), (False, 2)):
        artifact.check(draw_inputs(model, [condition], n=n))


def test_a_choice_inside_a_loop(backend):
    text = f"""(int64 trips, float[5] x) => (float[] y) {{
      y = Loop(trips, "", x) <body = b (int64 k, bool go, float[5] v) => (bool on, float[5] w) {{ on = Identity(go)
        {found("i", "v")} picked = Gather(x, i) total = ReduceSum<keepdims=0>(picked) w = Sub(v, total) }}> }}"""
    artifact = backend.compile(model_of(text))
    for x in (floats(1, -1, -2, -1, -1), floats(0.1, 0.2, 0.5, -1, 0.01)):
        artifact.check([np.int64(3), x])


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("interleaves", [False, True])
def test_many_choices_cost_only_their_sum(backend, interleaves):
    """Were each to double the rest, this would not end."""
    count = 24
    starts = [f"x{k} = Add(x, shift{k}) " + found(f"i{k}", f"x{k}") for k in range(count)]
    ends = [f"v{k} = Gather(x, i{k}) y{k} = Reshape(v{k}, flat)" for k in range(count)]
    nodes = starts + ends if interleaves else [node for pair in zip(starts, ends) for node in pair]
    text = f"(float[5] x) => (float[] y) {{ {' '.join(nodes)} y = Concat<axis=0>({', '.join(f'y{k}' for k in range(count))}) }}"
    model = model_of(text, **{f"shift{k}": np.float32(k % 4 - 0.5) for k in range(count)})
    backend.compile(model).check([floats(0, -1, -2, -3, -4)])


@pytest.mark.backends("cpu")
def test_one_test_of_a_size_is_made_once(backend):
    count = 8
    nodes = " ".join(f"x{k} = Mul(x, x) s{k} = Squeeze(x{k})" for k in range(count))
    text = f"(float[n,3] x) => (float[] y) {{ {nodes} all = Sum({', '.join(f's{k}' for k in range(count))}) y = Reshape(all, flat) }}"
    model = model_of(text)
    artifact = backend.compile(model)
    for n in (1, 2):
        artifact.check(draw_inputs(model, n=n))


def test_too_many_cases_are_refused(tmp_path):
    model = model_of("(float[a,b,c,d,e] x) => (float[] y) { s = Squeeze(x) y = Reshape(s, flat) }")
    assert_refused(tmp_path, model, "too many extents", "--dim a=")


@pytest.mark.parametrize("nodes", ["y = Squeeze(x)", squeeze_if("y", "x", "one")])
def test_an_outputs_rank_that_follows_from_a_size_needs_that_fixed(tmp_path, nodes):
    message = assert_refused(
        tmp_path, model_of(f"(float[3,n] x, float[m] z) => (float[] y) {{ {nodes} }}"), "rank of the output 'y'"
    )
    assert "--dim n=" in message and "--dim m=N" not in message
