"""Models whose nodes are not sorted topologically, which ONNX Runtime runs."""

import onnx
import onnx.parser
import pytest

from harness import assert_refused, build, compile_confined, draw_inputs, random, reference

pytestmark = pytest.mark.backends("cpu")

# The inner branches read `late` from two graphs up, and one returns `later` as it is.
NESTED = """<ir_version: 10, opset_import: ["": 20, "local": 1]>
g (float[3] x, bool c) => (float[3] y) {
  early = Neg(x) late = local.Twice(early) later = Exp(late)
  picked = If(c) <then_branch = a () => (float[3] p) {
      u = Abs(x)
      v = If(c) <then_branch = aa () => (float[3] q) { t = Sin(late) q = Mul(t, u) },
                 else_branch = ab () => (float[3] r) { r = Identity(later) }>
      p = Cos(v) },
    else_branch = b () => (float[3] t) { u = Tanh(later) t = Sub(u, x) }>
  y = Add(picked, early) }
<domain: "local", opset_import: ["": 20]>
Twice (a) => (d) { b = Relu(a) c = Add(a, b) d = Add(c, a) }"""


def shuffle(nodes, order):
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del nodes[:]
    nodes.extend(copies[i] for i in order(len(copies)))
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                shuffle(attribute.g.node, order)


def backwards(count):
    return reversed(range(count))


@pytest.mark.parametrize("order", [backwards, random.permutation], ids=["backwards", "random"])
def test_graphs_subgraphs_and_functions(backend, order):
    ordered, model = (onnx.parser.parse_model(NESTED) for _ in range(2))
    shuffle(model.graph.node, order)
    shuffle(model.functions[0].node, order)
    artifact = backend.compile(model)
    x, _ = draw_inputs(model)
    for inputs in ([x, True], [x, False]):
        artifact.check(inputs, reference(ordered, inputs))


def test_a_subgraphs_own_names_are_no_dependencies(backend):
    text = """(float[3] x, int64 n) => (float[3] y) {
      z = Loop(n, "", x) <body = b (int64 i, bool c, float[3] y) => (bool c, float[3] w) { w = Add(y, y) }>
      y = Neg(z) }"""
    backend.check(text, given=[[1, 2, 3], 2], expect=[[-4.0, -8.0, -12.0]])


def test_a_long_chain_backwards(tmp_path):
    count = 50_000
    nodes = " ".join(f"v{i + 1} = Identity(v{i})" for i in backwards(count))
    status, messages, seconds, _ = compile_confined(
        tmp_path, build(f"(float[2] v0) => (float[2] v{count}) {{ {nodes} }}")
    )
    assert status == 0, messages
    assert seconds < 10


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Neg(a) a = Abs(b) b = Add(x, a)", ["'a' is computed from itself", "'b' is computed from 'a'"]),
        (
            "y = If(c) <then_branch = f () => (float[2] p) { p = Neg(a) }, else_branch = g () => (float[2] x) {}> a = Abs(y)",
            ["'y' is computed from itself", "'y' is computed from 'a'"],
        ),
        ("y = Neg(v0) " + " ".join(f"v{i} = Neg(v{(i + 1) % 20})" for i in range(20)), ["'v0', through 11 more"]),
    ],
    ids=["short", "through_a_branch", "long"],
)
def test_a_cycle_is_refused(tmp_path, nodes, words):
    assert_refused(tmp_path, build(f"(float[2] x, bool c) => (float[2] y) {{ {nodes} }}"), "cycle", *words)
