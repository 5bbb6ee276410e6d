"""Generators of random graphs, and a check against ONNX Runtime that shrinks a graph before it reports it."""

import numpy as np
import onnx
import pytest

from harness import build, draw_inputs, ints, normal, random, reference


def pick(options):
    return options[random.randint(len(options))]


class Generator:
    """Each `make_` method appends a node that reads `x`, or does nothing if `x` doesn't suit it.

    Every operator is continuous and keeps values near 1, so that one tolerance suits any graph.
    """

    extents = (1, 2, 3, 4, 8, 16, 17)
    max_elements = 20_000

    def __init__(self):
        self.shapes, self.inputs, self.nodes, self.constants, self.unread = {}, [], [], {}, []

    def draw_shape(self):
        return [pick(self.extents) for _ in range(random.randint(1, 5))]

    def favourites(self):
        return [self.make_unary, self.make_binary, self.make_binary, self.make_transpose, self.make_matmul]

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs.append(f"float[{','.join(map(str, shape))}] {name}" if shape else f"float {name}")
        self.shapes[name] = list(shape)
        return name

    def constant(self, values):
        name = f"c{len(self.constants)}"
        self.constants[name] = values
        return name

    def operand(self, shape, scale=1.0):
        """An earlier value of this shape, a new input, or a weight."""
        earlier = [name for name, known in self.shapes.items() if known == list(shape)]
        if earlier and random.rand() < 0.7:
            return pick(earlier)
        return self.input(shape) if scale == 1 and random.rand() < 0.4 else self.constant(normal(*shape, scale=scale))

    def node(self, operator, inputs, shape):
        if np.prod(shape) > self.max_elements:
            return None
        name = f"t{len(self.nodes)}"
        self.nodes.append(f"{name} = {operator}({', '.join(inputs)})")
        self.shapes[name] = [int(extent) for extent in shape]
        self.unread = [other for other in self.unread if other not in inputs] + [name]
        return name

    def make_unary(self, x, shape, axis):
        self.node(pick(["Relu", "Tanh", "Neg", "Abs", "Sigmoid", "Gelu", "Sin"]), [x], shape)

    def make_binary(self, x, shape, axis):
        self.node(pick(["Add", "Sub", "Mul", "Max"]), [x, self.operand(shape)][:: pick([1, -1])], shape)

    def make_broadcast(self, x, shape, axis):
        other = self.operand([pick([extent, 1]) for extent in shape[axis:]])
        self.node(pick(["Add", "Mul", "Min"]), [x, other], shape)

    def make_transpose(self, x, shape, axis):
        order = random.permutation(len(shape)).tolist()
        self.node(f"Transpose<perm={order}>", [x], [shape[i] for i in order])

    def make_reshape(self, x, shape, axis):
        rest, result = int(np.prod(shape)), []
        for _ in range(random.randint(4)):
            result.append(pick([n for n in range(1, min(rest, 64) + 1) if rest % n == 0]))
            rest //= result[-1]
        self.node("Reshape", [x, self.constant(ints(*result, rest))], [*result, rest])

    def make_slice(self, x, shape, axis):
        start, step = random.randint(shape[axis]), pick([1, 1, 2, -1])
        end = random.randint(start, shape[axis]) + 1 if step > 0 else -shape[axis] - 1
        shape[axis] = len(range(shape[axis])[start:end:step])
        self.node("Slice", [x, *(self.constant(ints(n)) for n in (start, end, axis, step))], shape)

    def make_concat(self, x, shape, axis):
        other = [pick([extent, 3]) if i == axis else extent for i, extent in enumerate(shape)]
        shape[axis] += other[axis]
        self.node(f"Concat<axis={axis}>", [x, self.operand(other)][:: pick([1, -1])], shape)

    def make_pad(self, x, shape, axis):
        pads = random.randint(3, size=(2, len(shape))) * random.randint(2, size=len(shape))
        self.node(f'Pad<mode="{pick(["constant", "edge"])}">', [x, self.constant(pads.ravel())], shape + pads.sum(0))

    def make_expand(self, x, shape, axis):
        result = [pick(self.extents) if extent == 1 else extent for extent in shape]
        self.node("Expand", [x, self.constant(ints(*result))], result)

    def make_gather(self, x, shape, axis):
        indices = random.randint(-shape[axis], shape[axis], pick(self.extents))
        shape[axis] = len(indices)
        self.node(f"Gather<axis={axis}>", [x, self.constant(indices)], shape)

    def make_reduce(self, x, shape, axis):
        axes = sorted({axis, random.randint(len(shape))})
        kept = [1 if i in axes else extent for i, extent in enumerate(shape)]
        reduced = self.node(pick(["ReduceMean", "ReduceMax"]), [x, self.constant(ints(*axes))], kept)
        if random.rand() < 0.5:
            self.node("Add", [x, reduced], shape)

    def make_softmax(self, x, shape, axis):
        self.node(f"Softmax<axis={axis}>", [x], shape)

    def make_layer_norm(self, x, shape, axis):
        self.node(f"LayerNormalization<axis={axis}, epsilon=0.1>", [x, self.constant(normal(*shape[axis:]))], shape)

    def make_matmul(self, x, shape, axis):
        batch, columns = pick([[], shape[:-2]]), pick(self.extents)
        if shape[-1] <= 256:
            self.node(
                "MatMul", [x, self.operand([*batch, shape[-1], columns], shape[-1] ** -0.5)], [*shape[:-1], columns]
            )

    def make_conv(self, x, shape, axis):
        if len(shape) in (3, 4):
            rank, size, stride, channels = len(shape) - 2, pick([1, 3]), pick([1, 2]), pick(self.extents)
            weight = self.constant(normal(channels, shape[1], *[size] * rank, scale=(shape[1] * size**rank) ** -0.5))
            result = [shape[0], channels, *((extent - 1) // stride + 1 for extent in shape[2:])]
            self.node(f"Conv<pads={[size // 2] * 2 * rank}, strides={[stride] * rank}>", [x, weight], result)

    def make_pool(self, x, shape, axis):
        if (rank := len(shape) - 2) >= 1:
            self.node(
                f"{pick(['MaxPool', 'AveragePool'])}<kernel_shape={[3] * rank}, pads={[1] * 2 * rank}>", [x], shape
            )

    def make_running_total(self, x, shape, axis):
        total = self.node(f"CumSum<reverse={pick([0, 1])}>", [x, self.constant(np.int64(axis))], shape)
        self.node("Div", [total, self.constant(np.float32(shape[axis] ** 0.5))], shape)

    def make_top(self, x, shape, axis):
        shape[axis] = random.randint(shape[axis]) + 1
        name = self.node(f"TopK<axis={axis}>", [x, self.constant(ints(shape[axis]))], shape)
        self.nodes[-1] = self.nodes[-1].replace(name, f"{name}, {name}_positions", 1)

    def make_scatter(self, x, shape, axis):
        some = [pick([1, 3]) if i == axis else extent for i, extent in enumerate(shape)]
        indices = self.constant(random.randint(shape[axis], size=some))
        self.node(f'ScatterElements<axis={axis}, reduction="add">', [x, indices, self.operand(some)], shape)

    def model(self, length):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        makers += self.favourites()
        self.input(self.draw_shape())
        while len(self.nodes) < length:
            x = pick(list(self.shapes)[-3:])
            pick(makers)(x, list(self.shapes[x]), random.randint(len(self.shapes[x])))
        return self.finish({*self.unread, f"t{random.randint(length)}"})

    def finish(self, names):
        outputs = ", ".join(f"float[] {name}" for name in sorted(names))
        model = build(f"({', '.join(self.inputs)}) => ({outputs}) {{ {' '.join(self.nodes)} }}", **self.constants)
        model.graph.value_info.extend(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name, shape in self.shapes.items()
        )
        return model


class LargeGenerator(Generator):
    extents = (1, 2, 3, 8, 16, 24, 33, 64, 64, 72, 128, 200, 256)
    max_elements = 1_500_000

    def draw_shape(self):
        while True:
            shape = [pick(self.extents) for _ in range(random.randint(2, 5))]
            if 10_000 < np.prod(shape) < self.max_elements:
                return shape

    def favourites(self):
        return super().favourites() + 3 * [self.make_matmul, self.make_conv, self.make_attention]

    def make_attention(self, x, shape, axis):
        keys, width = pick(self.extents), pick(self.extents)
        if shape[1:] and shape[-1] <= 256 and np.prod(shape[:-2]) * keys * max(*shape[-2:], width) < self.max_elements:
            turned = self.operand([*shape[:-2], shape[-1], keys], shape[-1] ** -0.5)
            scores = self.node("MatMul", [x, turned], [*shape[:-1], keys])
            weights = self.node(pick(["Softmax", "Softmax", "Sigmoid"]), [scores], [*shape[:-1], keys])
            self.node("MatMul", [weights, self.operand([*shape[:-2], keys, width], keys**-0.5)], [*shape[:-1], width])


class ChannelGenerator(Generator):
    """Splits, shuffles, slices, pads and joins odd numbers of channels, on their way into products.

    Nothing stores what passes from one unit to the next, so a kernel's index goes back through many of them.
    """

    extents = (3, 5, 7, 13, 24, 29, 58, 116, 232)
    max_elements = 200_000

    def draw_shape(self):
        side = pick([1, 3, 7, 14])
        return [pick([1, 1, 2]), 2 * pick(self.extents), side, pick([side, 5])]

    def channels(self, x, start, end, step=1):
        shape = self.shapes[x]
        count = len(range(start, end, step))
        bounds = (self.constant(ints(n)) for n in (start, end, 1, step))
        return self.node("Slice", [x, *bounds], [shape[0], count, *shape[2:]])

    def join(self, *parts):
        shape = self.shapes[parts[0]]
        return self.node("Concat<axis=1>", parts, [shape[0], sum(self.shapes[x][1] for x in parts), *shape[2:]])

    def reshape(self, x, shape):
        return self.node("Reshape", [x, self.constant(ints(*shape))], shape)

    def shuffle(self, x):
        batch, count, *image = shape = self.shapes[x]
        groups = pick([n for n in (2, 2, 2, 3, 4, 5) if count % n == 0] or [1])
        grouped = self.reshape(x, [batch, groups, count // groups, *image])
        swapped = self.node("Transpose<perm=[0,2,1,3,4]>", [grouped], [batch, count // groups, groups, *image])
        return self.reshape(swapped, shape)

    def pad(self, x):
        (batch, count, *image), before, after = self.shapes[x], *random.randint(4, size=2)
        pads = self.constant(ints(0, before, 0, 0, 0, after, 0, 0))
        return self.node("Pad", [x, pads], [batch, count + before + after, *image])

    def product(self, x, outputs):
        batch, count, *image = self.shapes[x]
        result = [batch, outputs, *image]
        if (size := pick([0, 1, 1, 3])) == 0:
            rows = self.node("Transpose<perm=[0,2,3,1]>", [x], [batch, *image, count])
            weight = self.constant(normal(count, outputs, scale=count**-0.5))
            y = self.node("MatMul", [rows, weight], [batch, *image, outputs])
            return self.node("Transpose<perm=[0,3,1,2]>", [y], result)
        groups = count if outputs == count and random.rand() < 0.2 else 1
        weight = self.constant(normal(outputs, count // groups, size, size, scale=(count // groups) ** -0.5 / size))
        return self.node(f"Conv<pads={[size // 2] * 4}, group={groups}>", [x, weight], result)

    def unit(self, x):
        count = self.shapes[x][1]
        cut = pick([count // 2] * 4 + [random.randint(1, count)])
        kept, changed = self.channels(x, 0, cut), self.channels(x, cut, count)
        if random.rand() < 0.15:
            changed = self.pad(changed)
        if random.rand() < 0.1:
            changed = self.channels(changed, 0, self.shapes[changed][1], 2)
        changed = self.node(
            "Tanh", [self.product(changed, count - cut)], [*self.shapes[x][:1], count - cut, *self.shapes[x][2:]]
        )
        return self.shuffle(self.join(*[kept, changed][:: pick([1, 1, 1, -1])]))

    def model(self, length):
        x = self.input(self.draw_shape())
        for _ in range(length):
            x = self.unit(x)
        self.product(self.pad(x) if random.rand() < 0.3 else x, pick(self.extents))
        return self.finish(self.unread)


def rebuilt(model, outputs, cut=None):
    """The part of `model` that `outputs` need, with an input in place of the value `cut`."""
    graph, needed, nodes = model.graph, set(outputs), []
    for node in reversed(graph.node):
        if node.output[0] in needed - {cut}:
            nodes.insert(0, node)
            needed.update(node.input)
    types = {value.name: value for value in graph.value_info}
    inputs = [types[name] for name in sorted(needed & {cut, *(value.name for value in graph.input)})]
    weights = [weight for weight in graph.initializer if weight.name in needed]
    part = onnx.helper.make_graph(
        nodes, "g", inputs, [types[name] for name in outputs], weights, value_info=graph.value_info
    )
    return onnx.helper.make_model(part, opset_imports=model.opset_import, ir_version=model.ir_version)


def shrink(model, fails):
    """A part of `model` that still `fails`, and that passes without any one of its outputs or nodes."""
    outputs = [value.name for value in model.graph.output]
    inner = [node.output[0] for node in model.graph.node if node.output[0] not in outputs]
    smaller = [rebuilt(model, [name]) for name in inner]
    smaller += [rebuilt(model, [name for name in outputs if name != dropped]) for dropped in outputs if outputs[1:]]
    smaller += [rebuilt(model, outputs, cut) for cut in reversed(inner)]
    return next((shrink(part, fails) for part in smaller if fails(part)), model)


def find_faults(backend, model, ways):
    """What is wrong with the results of each way to compile."""
    random.seed(0)
    inputs = draw_inputs(model)
    expected, faults = reference(model, inputs), {}
    for way, flags in ways.items():
        try:
            backend.compile(model, flags).check(inputs, expected)
        except AssertionError as fault:
            faults[way] = fault
    return faults


def check(backend, model, **ways):
    if find_faults(backend, model, ways):
        model = shrink(model, lambda part: find_faults(backend, part, ways))
        onnx.save(model, path := backend.folder / "shrunk.onnx")
        faults = "\n".join(f"{way}: {fault}" for way, fault in find_faults(backend, model, ways).items())
        model.graph.ClearField("value_info")
        pytest.fail(f"{path}\n{onnx.printer.to_text(model.graph)[:4000]}\n{faults}", pytrace=False)
