"""Graphs of any number of nodes, in the shapes that tempt a pass to take quadratic time or to recurse.

    large_graphs.py network 50000 model.onnx

Each function adds nodes to a `Graph` until it is full, and returns the outputs. Values stay moderate at any depth, so
the results can be compared with a reference.
"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from harness import ints, normal, random

SHAPES = {}


def shape(function):
    SHAPES[function.__name__] = function
    return function


class Graph:
    """`g.Add(x, y)` adds a node. An operand that is an array becomes a weight of its own."""

    def __init__(self, size):
        self.size, self.nodes, self.inputs, self.weights = size, [], [], []

    def has_room(self, share=1.0):
        return len(self.nodes) < share * self.size

    def input(self, *extents):
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", TensorProto.FLOAT, extents))
        return self.inputs[-1].name

    def weight(self, values):
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, operator):
        def add(*operands, results=1, **attributes):
            names = [x if isinstance(x, str) else self.weight(x) for x in operands]
            outputs = [f"v{len(self.nodes)}_{i}" for i in range(results)]
            self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
            return outputs[0] if results == 1 else outputs

        return add

    def dense(self, x, width=16):
        return self.Add(self.MatMul(x, normal(width, width, scale=0.2 / width**0.5)), normal(width, scale=0.1))

    def norm(self, x, width=16):
        return self.LayerNormalization(x, 1 + normal(width, scale=0.01))


def make(name, size):
    g = Graph(size)
    outputs = [helper.make_tensor_value_info(y, TensorProto.FLOAT, None) for y in SHAPES[name](g)]
    graph = helper.make_graph(g.nodes, name, g.inputs, outputs, g.weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


# Deep graphs.


@shape
def elementwise(g):
    x = g.input(8, 16)
    while g.has_room():
        x = g.Tanh(g.Add(g.Mul(x, np.float32(random.uniform(0.5, 1))), normal(16)))
    return [x]


@shape
def mixed(g):
    """No two stretches are alike, so no kernel serves twice."""
    values = [g.input(8, 16)]
    while g.has_room():
        unary = random.choice(["Tanh", "Sigmoid", "Relu", "Neg", "Abs"])
        binary = random.choice(["Add", "Sub", "Max", "Min"])
        x = getattr(g, binary)(values[-1], values[-1 - random.randint(min(len(values), 8))])
        values.append(getattr(g, unary)(g.Mul(x, np.float32(0.5))))
    return [values[-1]]


@shape
def views(g):
    x = g.input(4, 6)
    while g.has_room():
        x = g.Reshape(g.Transpose(x), ints(4, 6))
    return [x]


@shape
def shuffles(g):
    """The divisions in the index of one shuffle don't cancel with those of the next."""
    x = g.input(4, 6)
    while g.has_room():
        x = g.Neg(g.Reshape(g.Transpose(x), ints(4, 6)))
    return [x]


@shape
def network(g):
    x = g.input(8, 16)
    while g.has_room():
        x = g.norm(g.Add(x, g.Relu(g.dense(x))))
    return [x]


@shape
def products(g):
    """Every layer has the same weight."""
    x, w = g.input(8, 16), g.weight(np.linalg.qr(normal(16, 16))[0])
    while g.has_room():
        x = g.MatMul(x, w)
    return [x]


@shape
def convolutions(g):
    x = g.input(1, 8, 8, 8)
    while g.has_room():
        y = g.Conv(x, normal(8, 8, 3, 3, scale=0.02), pads=[1] * 4)
        y = g.BatchNormalization(y, normal(8), normal(8), normal(8), 1 + normal(8) ** 2)
        x = g.Tanh(g.Add(x, g.Relu(y)))
    return [x]


@shape
def transformer(g):
    """With a batch that varies, and the shape arithmetic that exporters write for it."""
    x = g.input("batch", 16, 32)
    while g.has_room():
        batch = g.Unsqueeze(g.Gather(g.Shape(x), np.int64(0)), ints(0))
        heads = g.Concat(batch, ints(16, 2, 16), axis=0)
        q, k, v = (
            g.Transpose(g.Reshape(g.dense(x, 32), heads), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        y = g.MatMul(g.Softmax(g.Mul(g.MatMul(q, k), np.float32(0.25))), v)
        y = g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), g.Shape(x))
        x = g.norm(g.Add(x, g.dense(y, 32)), 32)
        x = g.norm(g.Add(x, g.dense(g.Gelu(g.dense(x, 32)), 32)), 32)
    return [x]


@shape
def shape_arithmetic(g):
    x = g.input("batch", 6)
    sizes = g.Shape(x)
    while g.has_room():
        sizes = g.Sub(g.Add(sizes, ints(1, 2)), ints(1, 2))
        sizes = g.Concat(g.Slice(sizes, ints(0), ints(1)), g.Gather(sizes, ints(1)), axis=0)
    return [g.Reshape(g.Neg(x), sizes)]


@shape
def crops(g):
    x = g.input("batch", 6)
    while g.has_room():
        x = g.Slice(g.Pad(g.Tanh(x), ints(1, 0, 1, 0)), ints(1), ints(-1))
    return [x]


@shape
def computed_weight(g):
    w = g.weight(normal(16, 16))
    while g.has_room():
        w = g.Neg(g.Transpose(w))
    return [g.MatMul(g.input(8, 16), w)]


@shape
def growing_sequence(g):
    """A decoder's loop, unrolled: each step appends to a list, of which the end is kept."""
    x = g.input(4, 16)
    while g.has_room():
        step = g.Tanh(g.Slice(x, ints(-1), ints(4)))
        x = g.Slice(g.Concat(x, step, axis=0), ints(1), ints(5))
    return [x]


@shape
def stencils(g):
    """Each step reads the last at two places, so code that repeated them all would double with each."""
    x = g.input(8, 4)
    while g.has_room():
        rolled = g.Concat(g.Slice(x, ints(3), ints(8)), g.Slice(x, ints(0), ints(3)), axis=0)
        x = g.Sub(g.Abs(rolled), g.Mul(x, np.float32(0.125)))
    return [x]


@shape
def branches(g):
    x, condition = g.input(8, 16), g.Greater(g.input(1), np.float32(0))

    def branch(operator):
        output = helper.make_tensor_value_info(f"{x}_{operator}", TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(operator, [x], [output.name])], operator, [], [output])

    while g.has_room(1 / 2):
        x = g.Neg(g.If(condition, then_branch=branch("Tanh"), else_branch=branch("Sigmoid")))
    return [x]


# Wide graphs.


def siblings(g, layer):
    results = []
    while g.has_room():
        results.append(layer())
    return results


@shape
def concatenation(g):
    x = g.input(8, 16)
    return [g.Concat(*siblings(g, lambda: g.Relu(g.Add(x, normal(16)))), axis=0)]


@shape
def sum_of_inputs(g):
    return [g.Sum(*siblings(g, lambda: g.Relu(g.input(16))))]


@shape
def heads(g):
    x = g.input(8, 16)
    return [g.Sum(*siblings(g, lambda: g.Relu(g.dense(x))))]


@shape
def outputs(g):
    x = g.Tanh(g.input(8, 16))
    return siblings(g, lambda: g.Add(x, normal(16)))


@shape
def pieces(g):
    """A recurrence that is unrolled over the pieces of one Split."""
    count = g.size // 3
    state = g.input(1, 16)
    for piece in g.Split(g.Relu(g.input(count, 16)), results=count, num_outputs=count):
        state = g.Tanh(g.Add(g.MatMul(state, normal(16, 16, scale=0.1)), piece))
    return [state]


@shape
def towers(g):
    """All of one level comes before the next, so thousands of tensors are live at once."""
    level = [g.input(32, 32) for _ in range(g.size // 4)]
    level = [g.Softmax(g.MatMul(x, x)) for x in level]
    return [g.Sum(*(g.MatMul(g.Transpose(x), x) for x in level))]


@shape
def skips(g):
    """As in a U-Net, each layer of the first half is kept for its mirror image in the second."""
    kept = [g.input(8, 16)]
    while g.has_room(1 / 2):
        kept.append(g.Softmax(g.MatMul(kept[-1], normal(16, 16))))
    x = kept.pop()
    for skip in reversed(kept):
        x = g.Softmax(g.Add(x, skip), axis=0)
    return [x]


if __name__ == "__main__":
    onnx.save(make(sys.argv[1], int(sys.argv[2])), sys.argv[3])
