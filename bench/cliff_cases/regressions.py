"""Graphs that once ran or compiled far too slowly. They have one size everywhere, and a limit on compile time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from .case import Case, Data, F, distinct, integers, ints, normal, torch
from .products import dynamic_codes, integer_matmul

LAYERS = 8


def gather_layers(x: Any, **orders: Any) -> Any:
    for i in range(LAYERS):
        x = x[orders[f"p{i}"]] + x[orders[f"q{i}"]]
    return x


def quantized_matmul(x: Any, w: Any) -> Any:
    codes, _, zero = dynamic_codes(x)
    return integer_matmul(codes, zero, w).float()


def cases(_: int) -> Iterator[Case]:
    case = partial(Case, opset=18, max_compile_s=3)
    yield case(
        "deconvolution_9_by_4",
        "y = ConvTranspose<strides=[4,4]>(x, w)",
        lambda x, w: F.conv_transpose2d(x, w, stride=4),
        {"x": normal(1, 56, 128, 128)},
        {"w": normal(56, 1, 9, 9)},
    )
    yield case(
        "inverse_stft",
        "y = ConvTranspose<strides=[300]>(x, w)",
        lambda x, w: F.conv_transpose1d(x, w, stride=300),
        {"x": normal(1, 128, 100)},
        {"w": normal(128, 1, 1024)},
    )
    yield case(
        "scatter_add",
        'e = Expand(i, s) y = ScatterElements<reduction="add">(z, e, x)',
        lambda x, i, z: z.scatter_add(0, i.expand_as(x), x),
        {"x": normal(50000, 64)},
        {"i": integers(0, 10000, 50000, 1), "s": ints(50000, 64), "z": normal(10000, 64, scale=0)},
    )
    yield case(
        "top_50",
        "y, i = TopK(x, k)",
        lambda x: torch.topk(x, 50).values,
        {"x": normal(8, 150000)},
        {"k": ints(50)},
    )
    yield case(
        "fold",
        "y = Col2Im<strides=[8,8]>(x, s, b)",
        lambda x: F.fold(x, 256, 16, stride=8),
        {"x": normal(1, 4096, 961)},
        {"s": ints(256, 256), "b": ints(16, 16)},
    )
    yield case(
        "integer_matmul",
        "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) y = Cast<to=1>(p)",
        quantized_matmul,
        {"x": normal(128, 768)},
        {"w": integers(-63, 64, 768, 3072, dtype="int8")},
    )
    layers = (f"a{i} = Gather(t{i}, p{i}) b{i} = Gather(t{i}, q{i}) t{i + 1} = Add(a{i}, b{i})" for i in range(LAYERS))
    orders: dict[str, Data] = {f"{side}{i}": distinct(64, 64) for side in "pq" for i in range(LAYERS)}
    nodes = f"t0 = Identity(x) {' '.join(layers)} y = Identity(t{LAYERS})"
    yield case("eight_gather_layers", nodes, gather_layers, {"x": normal(64)}, orders)
