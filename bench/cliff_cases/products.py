"""Matrix products of floats and of integers, quantised convolutions, and attention."""

import functools
from collections.abc import Iterator
from typing import Any

from .case import Case, Data, F, given, integers, normal, torch
from .windows import CONVOLUTIONS


def dynamic_codes(x: Any) -> tuple[Any, Any, Any]:
    """DynamicQuantizeLinear."""
    low, high = x.min().clamp(max=0), x.max().clamp(min=0)
    scale = (high - low) / x.new_full((), 255)
    zero = (-low / scale).round()
    return ((x / scale).round() + zero).clamp(0, 255).byte(), scale, zero.byte()


@functools.lru_cache(maxsize=1)
def column_sums(w: Any) -> Any:
    """Computed once, as they would be for a model's weights."""
    return w.sum(0, dtype=torch.int32)


def integer_matmul(x: Any, zero: Any, w: Any) -> Any:
    """Of unsigned codes and signed weights. PyTorch multiplies only signed bytes, and more than 16 rows."""
    signed = (x ^ 128).view(torch.int8)
    sums = torch._int_mm(F.pad(signed, (0, 0, 0, 32 - len(x))) if len(x) < 32 else signed, w)[: len(x)]
    return sums + (128 - zero.int()) * column_sums(w)


def requantize(sums: Any, s: Any, t: Any, z: Any) -> Any:
    return ((sums * (s * s / t)).round() + z).clamp(0, 255).byte()


def codes(*shape: int) -> Data:
    return integers(0, 256, *shape, dtype="uint8")


def weight_codes(*shape: int) -> Data:
    """Of 7 bits, with which ONNX Runtime's sums cannot saturate on a processor without VNNI."""
    return integers(-63, 64, *shape, dtype="int8")


def float_products(n: int) -> Iterator[Case]:
    shapes = {
        "": (128 * n, 768, 3072),
        "_row": (1, 2048, 2048),
        "_thin": (20000 * n, 64, 8),
        "_odd": (333 * n, 501, 257),
    }
    for name, (rows, depth, columns) in shapes.items():
        x, w = {"x": normal(rows, depth)}, {"w": normal(depth, columns)}
        yield Case(f"MatMul{name}", "y = MatMul(x, w)", lambda x, w: x @ w, x, w)
    pairs = {
        "heads": ((12 * n, 384, 64), (12 * n, 64, 384), "float32"),
        "tiny": ((20000 * n, 4, 4), (20000 * n, 4, 4), "float32"),
        "deep": ((64, 20000 * n), (20000 * n, 64), "float32"),
        "vector": ((2048 * n, 1024), (1024,), "float32"),
        "half": ((256 * n, 512), (512, 512), "float16"),
        "double": ((256 * n, 256), (256, 256), "float64"),
    }
    for name, (a, b, dtype) in pairs.items():
        inputs = {"a": normal(*a, dtype=dtype), "b": normal(*b, dtype=dtype)}
        result = {"float32": "float", "float16": "float16", "float64": "double"}[dtype]
        yield Case(f"MatMul_{name}", "y = MatMul(a, b)", lambda a, b: a @ b, inputs, outputs=f"{result}[] y")
    x, weights = {"x": normal(64 * n, 2048)}, {"w": normal(1000, 2048), "b": normal(1000)}
    yield Case("Gemm", "y = Gemm<transB=1>(x, w, b)", lambda x, w, b: F.linear(x, w, b), x, weights)
    equations = {
        "scores": ("bqhd,bkhd->bhqk", (n, 256, 8, 64), (n, 256, 8, 64)),
        "positions": ("bhwc,hkc->bhwk", (48 * n, 14, 14, 64), (14, 14, 64)),
        "row_dots": ("nd,nd->n", (8192 * n, 128), (8192 * n, 128)),
    }
    for name, (equation, a, b) in equations.items():
        nodes, inputs = f'y = Einsum<equation="{equation}">(a, b)', {"a": normal(*a), "b": normal(*b)}
        yield Case(f"Einsum_{name}", nodes, lambda a, b, e=equation: torch.einsum(e, a, b), inputs)
    for name, shape in {"3x3": (20000 * n, 3, 3), "32x32": (64 * n, 32, 32)}.items():
        x = {"x": normal(*shape, scale=0.3)}
        yield Case(f"Det_{name}", "y = Det(x)", lambda x: torch.linalg.det(x), x, waits=True)


def integer_products(n: int) -> Iterator[Case]:
    zero = {"z": given(120, "uint8")}
    scales = {**zero, "s": given(0.02), "t": given(1.5), "none": given(0, "int8")}
    for name, (rows, depth, columns) in {"": (384 * n, 768, 768), "_row": (1, 4096, 4096)}.items():
        yield Case(
            f"MatMulInteger{name}",
            "y = MatMulInteger(x, w, z)",
            lambda x, w, z: integer_matmul(x, z, w),
            {"x": codes(rows, depth)},
            {"w": weight_codes(depth, columns), **zero},
            outputs="int32[] y",
        )
    rescaled = "(x, s, z, w, s, none, t, z)"
    x, w = {"x": codes(384 * n, 768)}, {"w": weight_codes(768, 768)}
    for name, inputs, constants in (("", x, w), ("_inputs", x | w, {})):
        yield Case(
            f"QLinearMatMul{name}",
            f"y = QLinearMatMul{rescaled}",
            lambda x, w, s, t, z: requantize(integer_matmul(x, z, w), s, t, z),
            inputs,
            constants | scales,
            outputs="uint8[] y",
            match="codes",
        )
    # PyTorch has no convolution of integers on a GPU. One of floats is the nearest, and exact at these depths.
    for name in ("3x3", "1x1", "stem", "depthwise"):
        window = CONVOLUTIONS[name]
        yield Case(
            f"QLinearConv_{name}",
            f"y = QLinearConv<{window.attributes()}>{rescaled}",
            lambda x, w, s, t, z, c=window: requantize(c.convolve(x.float() - z, w.float()), s, t, z),
            {"x": codes(n, *window.image)},
            {"w": weight_codes(*window.filter_shape()), **scales},
            outputs="uint8[] y",
            match="codes",
        )
    strided = CONVOLUTIONS["3x3_strided"]
    yield Case(
        "ConvInteger",
        f"y = ConvInteger<{strided.attributes()}>(x, w, z)",
        lambda x, w, z: strided.convolve(x.float() - z, w.float()).round().int(),
        {"x": codes(n, *strided.image)},
        {"w": integers(0, 64, *strided.filter_shape(), dtype="uint8"), **zero},
        outputs="int32[] y",
    )


def rotate(x: Any, cos: Any, sin: Any) -> Any:
    (a, b), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat((a * cos - b * sin, a * sin + b * cos), -1)


def attention(n: int) -> Iterator[Case]:
    # The heads and the tokens of the queries, then of the keys; whether it is causal.
    forms = {"": (12, 384, 12, 384, 0), "_causal": (8, 512, 8, 512, 1), "_decode": (32, 1, 8, 2048, 0)}
    for name, (heads, queries, groups, keys, causal) in forms.items():
        yield Case(
            f"Attention{name}",
            f"y = Attention<is_causal={causal}>(q, k, v)",
            lambda q, k, v, c=bool(causal), g=heads != groups: F.scaled_dot_product_attention(
                q, k, v, is_causal=c, enable_gqa=g
            ),
            {"q": normal(n, heads, queries, 64), "k": normal(n, groups, keys, 64), "v": normal(n, groups, keys, 64)},
            opset=23,
        )
    angles = {"x": normal(n, 16, 512, 128), "cos": normal(n, 512, 64), "sin": normal(n, 512, 64)}
    yield Case("RotaryEmbedding", "y = RotaryEmbedding(x, cos, sin)", rotate, angles, opset=23)
    yield Case(
        "LinearAttention",
        'y, state = LinearAttention<q_num_heads=4, kv_num_heads=4, update_rule="linear">(q, k, v)',
        None,
        dict.fromkeys("qkv", normal(n, 256, 256)),
        opset=27,
        waits=True,
    )


def cases(n: int) -> Iterator[Case]:
    for group in (float_products, integer_products, attention):
        yield from group(n)
