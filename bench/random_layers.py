"""Seeded stacks of residual blocks, whose matmuls and convolutions have the sizes and epilogues of real networks.

A block widens or narrows its input and then restores it, so a stack has two distinct kernels. Each block has weights
of its own, as a kernel's time depends on whether they are still in L2, and on the kernels beside it.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
import onnx

MAX_WEIGHT_BYTES = 96 << 20
WIDTHS = (96, 128, 192, 256, 320, 384, 512, 640, 768, 896, 1024, 1152, 1280, 1536, 2048, 2560, 3072, 4096)
CHANNELS = (16, 24, 32, 48, 64, 64, 96, 128, 128, 160, 192, 256, 256, 320, 384, 512, 640, 1024, 1280)
SIDES = (7, 8, 10, 14, 16, 20, 28, 32, 40, 56, 64, 80, 112, 128, 160, 256)
ACTIVATIONS = (
    "y{0} = Relu(h{0})",
    "y{0} = Gelu(h{0})",
    "s{0} = Sigmoid(h{0}) y{0} = Mul(h{0}, s{0})",
    "y{0} = Identity(h{0})",
)


@dataclass
class Stack:
    """`image` is the batch and the sides of a convolution's input, or a matmul's rows alone."""

    image: tuple[int, ...]
    outer: int
    inner: int
    windows: tuple[int, int] = (1, 1)
    activation: str = ACTIVATIONS[0]
    has_residual: bool = True
    dtype: str = "float16"
    groups: int = 1
    has_pools: bool = False
    """Whether each activation is also averaged over its pixels, as for squeeze-and-excitation."""

    def weights(self) -> int:
        return self.outer * self.inner // self.groups * sum(window**2 for window in self.windows)

    def flops(self) -> int:
        return 2 * math.prod(self.image) * self.weights()

    def blocks(self) -> int:
        fit = MAX_WEIGHT_BYTES // (self.weights() * np.dtype(self.dtype).itemsize)
        return int(np.clip(min(fit, 6 * 10**10 // self.flops(), (1 << 26) // self.largest()), 1, 8))

    def largest(self) -> int:
        """The elements of the largest activation."""
        return math.prod(self.image) * max(self.outer, self.inner)

    def is_realistic(self) -> bool:
        largest = self.largest()
        return self.flops() <= 10**11 and self.weights() <= MAX_WEIGHT_BYTES and 1 << 10 <= largest <= 1 << 25

    def model(self) -> onnx.ModelProto:
        is_matmul = len(self.image) == 1
        element = {"float16": "float16", "float32": "float"}[self.dtype]
        draws = np.random.default_rng(0).standard_normal(10007)
        weights: dict[str, np.ndarray] = {}

        def layer(number: int, result: str, x: str, sizes: tuple[int, int], window: int) -> str:
            name = f"w{len(weights)}"
            shape = sizes if is_matmul else (sizes[1], sizes[0] // self.groups, window, window)
            scaled = np.roll(draws, number) / math.sqrt(2 * sizes[0] / self.groups * window**2)
            weights[name] = np.resize(scaled.astype(self.dtype), shape)
            weights[f"{name}b"] = np.resize(scaled.astype(self.dtype), sizes[1])
            operator = "Gemm" if is_matmul else f"Conv<pads={[window // 2] * 4}, group={self.groups}>"
            return f"{result} = {operator}({x}, {name}, {name}b)"

        nodes = ["x0 = Identity(input)" if is_matmul else "x0 = Transpose<perm=[0,3,1,2]>(input)"]
        for i in range(self.blocks()):
            nodes += [
                layer(2 * i, f"h{i}", f"x{i}", (self.outer, self.inner), self.windows[0]),
                self.activation.format(i),
                layer(2 * i + 1, f"z{i}", f"y{i}", (self.inner, self.outer), self.windows[1]),
                f"x{i + 1} = Add(z{i}, x{i})" if self.has_residual else f"x{i + 1} = Identity(z{i})",
            ]
        nodes.append(f"output = {'Identity' if is_matmul else 'Transpose<perm=[0,2,3,1]>'}(x{self.blocks()})")
        pools = range(self.blocks() if self.has_pools else 0)
        nodes += [f"p{i} = GlobalAveragePool(y{i})" for i in pools]
        outputs = ", ".join(f"{element}[] {name}" for name in ("output", *(f"p{i}" for i in pools)))
        signature = f"({element}{[*self.image, self.outer]} input) => ({outputs})"
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 20]> g {signature} {{ {" ".join(nodes)} }}'
        )
        model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in weights.items())
        return model


def draw(seed: int) -> Stack:
    """Half are of matmuls, and one in six is of depthwise convolutions."""
    generator = random.Random(seed)
    choose = generator.choice
    while True:
        if seed % 2 == 0:
            rows = choose(
                (2 ** generator.randint(0, 16), 2 ** generator.randint(7, 13), round(2 ** generator.uniform(2, 16)))
            )
            width = choose(WIDTHS)
            stack = Stack((rows,), width, round(width * choose((0.5, 1, 1, 8 / 3, 3, 4, 4, 8)) / 32) * 32)
        else:
            side, channels = choose(SIDES), choose(CHANNELS)
            inner = round(channels * choose((0.25, 0.5, 1, 1, 2, 4, 6)) / 8 + 0.49) * 8
            windows = choose(((3, 3), (3, 3), (3, 1), (1, 3), (1, 1), (5, 1)))
            stack = Stack((choose((1, 1, 2, 4, 8, 16, 32)), side, side), channels, inner, windows)
            if seed % 6 == 5:
                stack = Stack(stack.image, inner, inner, choose(((3, 3), (3, 5), (5, 3), (3, 7), (7, 5))), groups=inner)
                stack.has_pools = generator.random() < 0.5
        stack.activation, stack.has_residual = choose(ACTIVATIONS), generator.random() < 0.7
        stack.dtype = "float32" if generator.random() < 0.15 else "float16"
        if stack.is_realistic():
            return stack
