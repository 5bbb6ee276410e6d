"""Small transformers with the structure of real ones, for any batch and length."""

import numpy as np

from harness import build, floats, ints, normal, random

WIDTH, HEADS, HEAD = 128, 8, 16
VOCABULARY = 4096
BOUNDS = "--dim batch=1:8 --dim length=1:24"


class Graph:
    def __init__(self):
        self.nodes, self.constants = [], {}

    def name(self, value):
        if isinstance(value, str):
            return value
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def op(self, kind, *inputs):
        self.nodes.append(f"v{len(self.nodes)} = {kind}({', '.join(map(self.name, inputs))})")
        return f"v{len(self.nodes) - 1}"

    def linear(self, x, rows, columns, bias=True):
        y = self.op("MatMul", x, normal(rows, columns, scale=rows**-0.5))
        return self.op("Add", y, normal(columns, scale=0.1)) if bias else y

    def heads(self, x, count):
        return self.op("Transpose<perm=[0,2,1,3]>", self.op("Reshape", x, ints(0, 0, count, HEAD)))

    def attend(self, q, k, v, mask=None):
        scores = self.op("Mul", self.op("MatMul", q, self.op("Transpose<perm=[0,1,3,2]>", k)), floats(HEAD**-0.5))
        weights = self.op("Softmax", self.op("Add", scores, mask) if mask else scores)
        return self.op("MatMul", weights, v)

    def finish(self, inputs, **outputs):
        body = "\n".join([*self.nodes, *(f"{name} = Identity({value})" for name, value in outputs.items())])
        results = ", ".join(f"float[] {name}" for name in outputs)
        return build(f"({inputs}) => ({results}) {{ {body} }}", **self.constants)


def bert(layers=2):
    """Post-norm, with a padding mask, and a pooled output beside the tokens'."""
    g = Graph()
    hidden = g.op("Sub", floats(1), g.op("Cast<to=1>", "mask"))
    mask = g.op("Unsqueeze", g.op("Mul", hidden, floats(-1e4)), ints(1, 2))
    x = g.op("Gather", normal(50, WIDTH), "ids")
    for _ in range(layers):
        q, k, v = (g.heads(g.linear(x, WIDTH, WIDTH), HEADS) for _ in range(3))
        joined = g.op("Reshape", g.op("Transpose<perm=[0,2,1,3]>", g.attend(q, k, v, mask)), ints(0, 0, WIDTH))
        x = g.op("LayerNormalization", g.op("Add", x, g.linear(joined, WIDTH, WIDTH)), normal(WIDTH))
        wide = g.op("Gelu", g.linear(x, WIDTH, 4 * WIDTH))
        x = g.op("LayerNormalization", g.op("Add", x, g.linear(wide, 4 * WIDTH, WIDTH)), normal(WIDTH))
    pooled = g.op("Tanh", g.linear(g.op("Gather<axis=1>", x, np.int64(0)), WIDTH, WIDTH))
    return g.finish("int64[batch,length] ids, int64[batch,length] mask", tokens=x, pooled=pooled)


def bert_inputs(batch, length):
    return [random.randint(50, size=(batch, length)), np.arange(length) < random.randint(1, length + 1, (batch, 1))]


def decoder(layers=2):
    """One token: RMS norms, rotary embeddings, grouped queries, a gated MLP, and the cache's new entries."""
    g, groups = Graph(), HEADS // 2

    def norm(x):
        mean = g.op("ReduceMean", g.op("Mul", x, x), ints(-1))
        return g.op("Mul", g.op("Div", x, g.op("Sqrt", g.op("Add", mean, floats(1e-5)))), normal(WIDTH))

    def rotate(x):
        low, high = (g.op("Slice", x, ints(at), ints(at + HEAD // 2), ints(3)) for at in (0, HEAD // 2))
        turned = g.op("Concat<axis=3>", g.op("Neg", high), low)
        return g.op("Add", g.op("Mul", x, np.cos(angles)), g.op("Mul", turned, np.sin(angles)))

    angles = normal(HEAD)
    x, fresh = g.op("Gather", normal(50, WIDTH), "ids"), {}
    for layer in range(layers):
        h = norm(x)
        q, k, v = (g.heads(g.linear(h, WIDTH, n * HEAD, bias=False), n) for n in (HEADS, groups, groups))
        q, k = g.op("Reshape", rotate(q), ints(0, groups, 2, HEAD)), rotate(k)
        fresh |= {f"key{layer}": k, f"value{layer}": v}
        past = (g.op("Gather<axis=1>", "past", np.int64(2 * layer + i)) for i in range(2))
        keys, values = (g.op("Concat<axis=2>", old, new) for old, new in zip(past, (k, v)))
        attended = g.op("Reshape", g.attend(q, keys, values), ints(0, 1, WIDTH))
        x = g.op("Add", x, g.linear(attended, WIDTH, WIDTH, bias=False))
        h = norm(x)
        gate, up = (g.linear(h, WIDTH, 4 * WIDTH, bias=False) for _ in range(2))
        gated = g.op("Mul", g.op("Mul", gate, g.op("Sigmoid", gate)), up)
        x = g.op("Add", x, g.linear(gated, 4 * WIDTH, WIDTH, bias=False))
    inputs = f"int64[batch,1] ids, float[batch,{2 * layers},{groups},length,{HEAD}] past"
    return g.finish(inputs, logits=g.linear(norm(x), WIDTH, VOCABULARY, bias=False), **fresh)


def decoder_inputs(batch, length, layers=2):
    return [random.randint(50, size=(batch, 1)), normal(batch, 2 * layers, HEADS // 2, length, HEAD)]
