"""Graphs of any number of nodes, in the shapes that tempt a pass to take quadratic time or to recurse.

    large_graphs.py network 50000 model.onnx

Each function adds nodes to a `Graph` until it is full, and returns the outputs. Values stay moderate at any depth, so
the results can be compared with a reference.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

Names = list[str]


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


class Graph:
    """`g.Add(x, y)` adds a node. An operand that is an array becomes a weight of its own."""

    def __init__(self, size: int) -> None:
        self.size, self.random = size, np.random.RandomState(0)
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.weights: list[onnx.TensorProto] = []

    def has_room(self, share: float = 1.0) -> bool:
        return len(self.nodes) < share * self.size

    def input(self, *extents: int | str) -> str:
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", TensorProto.FLOAT, extents))
        return self.inputs[-1].name

    def ragged_input(self, *extents: int) -> str:
        """Its first extent is a dimension that no other input has."""
        return self.input(f"n{len(self.inputs)}", *extents)

    def weight(self, values: ArrayLike) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *extents: int, scale: float = 1.0) -> NDArray[np.float32]:
        return (scale * self.random.standard_normal(extents)).astype(np.float32)

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def add(*operands: ArrayLike, results: int = 1, **attributes: Any) -> str | Names:
            names = [x if isinstance(x, str) else self.weight(x) for x in operands]
            outputs = [f"v{len(self.nodes)}_{i}" for i in range(results)]
            self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
            return outputs[0] if results == 1 else outputs

        return add

    def dense(self, x: str, width: int = 16) -> Any:
        return self.Add(
            self.MatMul(x, self.normal(width, width, scale=0.2 / width**0.5)), self.normal(width, scale=0.1)
        )

    def norm(self, x: str, width: int = 16) -> Any:
        return self.LayerNormalization(x, 1 + self.normal(width, scale=0.01))


SHAPES: dict[str, Callable[[Graph], Names]] = {}


def shape(function: Callable[[Graph], Names]) -> Callable[[Graph], Names]:
    SHAPES[function.__name__] = function
    return function


def make(name: str, size: int) -> onnx.ModelProto:
    g = Graph(size)
    outputs = [helper.make_tensor_value_info(y, TensorProto.FLOAT, None) for y in SHAPES[name](g)]
    graph = helper.make_graph(g.nodes, name, g.inputs, outputs, g.weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


# Deep graphs.


@shape
def elementwise(g: Graph) -> Names:
    x = g.input(8, 16)
    while g.has_room():
        x = g.Tanh(g.Add(g.Mul(x, np.float32(g.random.uniform(0.5, 1))), g.normal(16)))
    return [x]


@shape
def mixed(g: Graph) -> Names:
    """No two stretches are alike, so no kernel serves twice."""
    values = [g.input(8, 16)]
    while g.has_room():
        unary = g.random.choice(["Tanh", "Sigmoid", "Relu", "Neg", "Abs"])
        binary = g.random.choice(["Add", "Sub", "Max", "Min"])
        x = getattr(g, binary)(values[-1], values[-1 - g.random.randint(min(len(values), 8))])
        values.append(getattr(g, unary)(g.Mul(x, np.float32(0.5))))
    return [values[-1]]


@shape
def views(g: Graph) -> Names:
    x = g.input(4, 6)
    while g.has_room():
        x = g.Reshape(g.Transpose(x), ints(4, 6))
    return [x]


@shape
def shuffles(g: Graph) -> Names:
    """The divisions in the index of one shuffle don't cancel with those of the next."""
    x = g.input(4, 6)
    while g.has_room():
        x = g.Neg(g.Reshape(g.Transpose(x), ints(4, 6)))
    return [x]


@shape
def network(g: Graph) -> Names:
    x = g.input(8, 16)
    while g.has_room():
        x = g.norm(g.Add(x, g.Relu(g.dense(x))))
    return [x]


@shape
def products(g: Graph) -> Names:
    """Every layer has the same weight."""
    x, w = g.input(8, 16), g.weight(np.linalg.qr(g.normal(16, 16))[0])
    while g.has_room():
        x = g.MatMul(x, w)
    return [x]


@shape
def convolutions(g: Graph) -> Names:
    x = g.input(1, 8, 8, 8)
    while g.has_room():
        y = g.Conv(x, g.normal(8, 8, 3, 3, scale=0.02), pads=[1] * 4)
        y = g.BatchNormalization(y, g.normal(8), g.normal(8), g.normal(8), 1 + g.normal(8) ** 2)
        x = g.Tanh(g.Add(x, g.Relu(y)))
    return [x]


@shape
def transformer(g: Graph) -> Names:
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
def shape_arithmetic(g: Graph) -> Names:
    x = g.input("batch", 6)
    sizes = g.Shape(x)
    while g.has_room():
        sizes = g.Sub(g.Add(sizes, ints(1, 2)), ints(1, 2))
        sizes = g.Concat(g.Slice(sizes, ints(0), ints(1)), g.Gather(sizes, ints(1)), axis=0)
    return [g.Reshape(g.Neg(x), sizes)]


@shape
def crops(g: Graph) -> Names:
    x = g.input("batch", 6)
    while g.has_room():
        x = g.Slice(g.Pad(g.Tanh(x), ints(1, 0, 1, 0)), ints(1), ints(-1))
    return [x]


@shape
def computed_weight(g: Graph) -> Names:
    w = g.weight(g.normal(16, 16))
    while g.has_room():
        w = g.Neg(g.Transpose(w))
    return [g.MatMul(g.input(8, 16), w)]


@shape
def growing_sequence(g: Graph) -> Names:
    """A decoder's loop, unrolled: each step appends to a list, of which the end is kept."""
    x = g.input(4, 16)
    while g.has_room():
        step = g.Tanh(g.Slice(x, ints(-1), ints(4)))
        x = g.Slice(g.Concat(x, step, axis=0), ints(1), ints(5))
    return [x]


@shape
def stencils(g: Graph) -> Names:
    """Each step reads the last at two places, so code that repeated them all would double with each."""
    x = g.input(8, 4)
    while g.has_room():
        rolled = g.Concat(g.Slice(x, ints(3), ints(8)), g.Slice(x, ints(0), ints(3)), axis=0)
        x = g.Sub(g.Abs(rolled), g.Mul(x, np.float32(0.125)))
    return [x]


@shape
def gathers(g: Graph) -> Names:
    """As `stencils`, at places that a table gives."""
    x = g.input(64)
    while g.has_room():
        x = g.Sub(*(g.Gather(x, g.random.permutation(64)) for _ in range(2)))
        x = g.Mul(x, np.float32(0.7))
    return [x]


@shape
def padded_stencils(g: Graph) -> Names:
    """The same again, with zeros past each end."""
    x = g.input(8, 50)
    while g.has_room():
        padded = g.Pad(x, ints(0, 1, 0, 1))
        left, right = (g.Slice(padded, ints(first), ints(first + 50), ints(1)) for first in (0, 2))
        x = g.Mul(g.Sub(left, right), np.float32(0.5))
    return [x]


@shape
def pads(g: Graph) -> Names:
    x = g.input("batch", 6)
    while g.has_room():
        x = g.Pad(g.Tanh(x), ints(1, 0, 0, 0))
    return [x]


@shape
def growing_features(g: Graph) -> Names:
    """DenseNet: each layer appends its channels to those that it read."""
    x, channels = g.input(1, 8, 8, 8), 8
    while g.has_room():
        y = g.Relu(g.BatchNormalization(x, *(g.normal(channels) for _ in range(3)), 1 + g.normal(channels) ** 2))
        x = g.Concat(x, g.Conv(y, g.normal(8, channels, 1, 1, scale=1 / channels)), axis=1)
        channels += 8
    return [x]


@shape
def all_features(g: Graph) -> Names:
    """The same as torchvision writes it: each layer concatenates all the results before it."""
    features = [g.input(1, 8, 8, 8)]
    while g.has_room():
        x, channels = g.Concat(*features, axis=1), 8 * len(features)
        y = g.Relu(g.BatchNormalization(x, *(g.normal(channels) for _ in range(3)), 1 + g.normal(channels) ** 2))
        features.append(g.Conv(y, g.normal(8, channels, 1, 1, scale=1 / channels)))
    return [g.Concat(*features, axis=1)]


@shape
def filters(g: Graph) -> Names:
    """Each step keeps the rows that pass a test, so its data gives a new dimension."""
    x = g.input("batch", 16)
    while g.has_room():
        passes = g.Greater(g.ReduceMax(x, ints(1), keepdims=0), np.float32(-0.5))
        x = g.Tanh(g.dense(g.Compress(x, passes, axis=0)))
    return [x]


@shape
def branches(g: Graph) -> Names:
    x, condition = g.input(8, 16), g.Greater(g.input(1), np.float32(0))

    def branch(operator: str) -> onnx.GraphProto:
        output = helper.make_tensor_value_info(f"{x}_{operator}", TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(operator, [x], [output.name])], operator, [], [output])

    while g.has_room(1 / 2):
        x = g.Neg(g.If(condition, then_branch=branch("Tanh"), else_branch=branch("Sigmoid")))
    return [x]


# Wide graphs.


def siblings(g: Graph, layer: Callable[[], str]) -> Names:
    results = []
    while g.has_room():
        results.append(layer())
    return results


@shape
def concatenation(g: Graph) -> Names:
    x = g.input(8, 16)
    return [g.Concat(*siblings(g, lambda: g.Relu(g.Add(x, g.normal(16)))), axis=0)]


@shape
def sum_of_inputs(g: Graph) -> Names:
    return [g.Sum(*siblings(g, lambda: g.Relu(g.input(16))))]


@shape
def heads(g: Graph) -> Names:
    x = g.input(8, 16)
    return [g.Sum(*siblings(g, lambda: g.Relu(g.dense(x))))]


@shape
def outputs(g: Graph) -> Names:
    x = g.Tanh(g.input(8, 16))
    return siblings(g, lambda: g.Add(x, g.normal(16)))


@shape
def pieces(g: Graph) -> Names:
    """A recurrence that is unrolled over the pieces of one Split."""
    count = g.size // 3
    state = g.input(1, 16)
    for piece in g.Split(g.Relu(g.input(count, 16)), results=count, num_outputs=count):
        state = g.Tanh(g.Add(g.MatMul(state, g.normal(16, 16, scale=0.1)), piece))
    return [state]


@shape
def towers(g: Graph) -> Names:
    """All of one level comes before the next, so thousands of tensors are live at once."""
    level = [g.input(32, 32) for _ in range(g.size // 4)]
    level = [g.Softmax(g.MatMul(x, x)) for x in level]
    return [g.Sum(*(g.MatMul(g.Transpose(x), x) for x in level))]


@shape
def skips(g: Graph) -> Names:
    """As in a U-Net, each layer of the first half is kept for its mirror image in the second."""
    kept = [g.input(8, 16)]
    while g.has_room(1 / 2):
        kept.append(g.Softmax(g.MatMul(kept[-1], g.normal(16, 16))))
    x = kept.pop()
    for skip in reversed(kept):
        x = g.Softmax(g.Add(x, skip), axis=0)
    return [x]


@shape
def experts(g: Graph) -> Names:
    """A mixture as PyTorch exports it: each expert finds its tokens, and adds its results to their rows."""
    count, width = max(g.size // 18, 2), 32
    x = g.input("batch", width)
    scores, chosen = g.TopK(g.Softmax(g.MatMul(x, g.normal(width, count))), ints(2), results=2)
    masks = g.Transpose(g.OneHot(chosen, np.int64(count), ints(0, 1)), perm=[2, 1, 0])
    y = g.ConstantOfShape(g.Shape(x))
    for expert in range(count):
        places = g.NonZero(g.Gather(masks, np.int64(expert)))
        slots, tokens = (g.Gather(places, np.int64(axis)) for axis in range(2))
        rows = g.Gather(x, tokens)
        gate, up = (g.MatMul(rows, g.normal(width, 2 * width, scale=0.2)) for _ in range(2))
        rows = g.MatMul(g.Mul(g.Mul(gate, g.Sigmoid(gate)), up), g.normal(2 * width, width, scale=0.1))
        weights = g.Gather(g.Flatten(scores, axis=2), g.Add(g.Mul(tokens, np.int64(2)), slots))
        rows = g.Mul(rows, weights)
        y = g.ScatterElements(y, g.Expand(g.Unsqueeze(tokens, ints(1)), g.Shape(rows)), rows, reduction="add")
    return [y]


# Graphs of many dimensions.


@shape
def bags(g: Graph) -> Names:
    """A recommender's features: each has a length of its own, and is pooled."""
    return [g.Concat(*siblings(g, lambda: g.ReduceMean(g.Relu(g.dense(g.ragged_input(16))), ints(0))), axis=1)]


@shape
def joined_lengths(g: Graph) -> Names:
    """One extent is the sum of all the dimensions."""
    return [g.Softmax(g.dense(g.Concat(*siblings(g, lambda: g.Relu(g.ragged_input(16))), axis=0)))]


@shape
def equal_lengths(g: Graph) -> Names:
    """An exporter has named each input's batch apart, though all must agree."""
    return [g.Softmax(g.Concat(*siblings(g, lambda: g.dense(g.ragged_input(16))), axis=1))]


@shape
def broadcast_lengths(g: Graph) -> Names:
    """The same, but any of them may also be 1."""
    return [g.Sum(*siblings(g, lambda: g.Relu(g.ragged_input(16))))]


if __name__ == "__main__":
    onnx.save(make(sys.argv[1], int(sys.argv[2])), sys.argv[3])
