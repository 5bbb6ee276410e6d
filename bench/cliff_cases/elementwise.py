"""Functions of one element, or of one from each operand; casts, quantisation and random numbers."""

from collections.abc import Callable, Iterator
from typing import Any

from .case import Case, F, booleans, given, integers, normal, torch, uniform
from .products import dynamic_codes

# For each range of arguments, an operator's name in PyTorch.
FUNCTIONS = {
    (-4.0, 4.0): """Abs:abs Asinh:asinh Atan:atan Ceil:ceil Cos:cos Cosh:cosh Erf:erf Exp:exp Floor:floor Neg:neg
        Relu:relu Round:round Sigmoid:sigmoid Sign:sign Sin:sin Sinh:sinh Tanh:tanh""",
    (-0.99, 0.99): "Acos:acos Asin:asin Atanh:atanh Tan:tan",
    (1.0, 50.0): "Acosh:acosh Log:log Reciprocal:reciprocal Sqrt:sqrt",
}
ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "Celu": lambda x: F.celu(x),
    "Elu": lambda x: F.elu(x),
    "Gelu": lambda x: F.gelu(x),
    "HardSigmoid<alpha=0.16666667>": lambda x: F.hardsigmoid(x),
    "HardSwish": lambda x: F.hardswish(x),
    "LeakyRelu": lambda x: F.leaky_relu(x),
    "Mish": lambda x: F.mish(x),
    "Selu": lambda x: F.selu(x),
    "Shrink<bias=0.5>": lambda x: F.softshrink(x),
    "Softplus": lambda x: F.softplus(x),
    "Softsign": lambda x: F.softsign(x),
    "ThresholdedRelu": lambda x: F.threshold(x, 1, 0),
}
ARITHMETIC = "Add:add Div:div Max:maximum Min:minimum Mul:mul Pow:pow Sub:sub Sum:add"
COMPARISONS = "Equal:eq Greater:gt GreaterOrEqual:ge Less:lt LessOrEqual:le"
LOGIC = "And:logical_and Or:logical_or Xor:logical_xor"
BITS = "BitwiseAnd:bitwise_and BitwiseOr:bitwise_or BitwiseXor:bitwise_xor"


def unary(table: str) -> Iterator[tuple[str, Callable[..., Any]]]:
    for operator, name in (entry.split(":") for entry in table.split()):
        yield operator, lambda x, name=name: getattr(torch, name)(x)


def binary(table: str) -> Iterator[tuple[str, Callable[..., Any]]]:
    for operator, name in (entry.split(":") for entry in table.split()):
        yield operator, lambda a, b, name=name: getattr(torch, name)(a, b)


def functions(n: int) -> Iterator[Case]:
    shape = (1024 * n, 1024)
    x = {"x": normal(*shape)}
    for (low, high), table in FUNCTIONS.items():
        for operator, function in unary(table):
            yield Case(operator, f"y = {operator}(x)", function, {"x": uniform(low, high, *shape)})
    for operator, function in unary("IsInf:isinf IsNaN:isnan"):
        yield Case(operator, f"y = {operator}(x)", function, x, outputs="bool[] y")
    for operator, function in ACTIVATIONS.items():
        yield Case(operator.split("<")[0], f"y = {operator}(x)", function, x)
    yield Case("Gelu_tanh", 'y = Gelu<approximate="tanh">(x)', lambda x: F.gelu(x, approximate="tanh"), x)
    yield Case("Swish", "y = Swish(x)", lambda x: F.silu(x), x, opset=24)
    yield Case("Clip", "y = Clip(x, a, b)", lambda x: x.clamp(0, 6), x, {"a": given(0), "b": given(6)})
    for name, power in {"square": 2, "cube": 3, "fraction": 0.3}.items():
        positive = {"x": uniform(0.1, 4, *shape)}
        yield Case(f"Pow_{name}", "y = Pow(x, p)", lambda x, power=power: x**power, positive, {"p": given(power)})
    image = {"x": normal(n, 64, 128, 128)}
    yield Case("PRelu", "y = PRelu(x, w)", lambda x, w: F.prelu(x, w.flatten()), image, {"w": normal(64, 1, 1)})


def pairs(n: int) -> Iterator[Case]:
    shape = (1024 * n, 1024)
    reals = {"a": uniform(0.5, 4, *shape), "b": uniform(0.5, 4, *shape)}
    words = {"a": integers(0, 1 << 30, *shape, dtype="int32"), "b": integers(1, 1000, *shape, dtype="int32")}
    flags = {"a": booleans(4 * n, *shape[1:], 1024), "b": booleans(4 * n, *shape[1:], 1024)}
    groups = [
        (ARITHMETIC, reals, "float"),
        (COMPARISONS, reals, "bool"),
        (LOGIC, flags, "bool"),
        (BITS, words, "int32"),
    ]
    for table, inputs, result in groups:
        for operator, function in binary(table):
            yield Case(operator, f"y = {operator}(a, b)", function, inputs, outputs=f"{result}[] y")
    yield Case("Mean", "y = Mean(a, b)", lambda a, b: (a + b) / 2, reals)
    yield Case("Mod_float", "y = Mod<fmod=1>(a, b)", lambda a, b: torch.fmod(a, b), reals)
    yield Case("Mod_int32", "y = Mod(a, b)", lambda a, b: a % b, words, outputs="int32[] y")
    yield Case("Div_int32", "y = Div(a, b)", lambda a, b: a // b, words, outputs="int32[] y")
    yield Case("Not", "y = Not(a)", lambda a: ~a, {"a": flags["a"]}, outputs="bool[] y")
    yield Case("BitwiseNot", "y = BitwiseNot(a)", lambda a: ~a, {"a": words["a"]}, outputs="int32[] y")
    shifts = {"a": integers(0, 256, *shape, dtype="uint8"), "b": integers(0, 8, *shape, dtype="uint8")}
    yield Case("BitShift", 'y = BitShift<direction="RIGHT">(a, b)', lambda a, b: a >> b, shifts, outputs="uint8[] y")
    yield Case("Where", "y = Where(c, a, b)", lambda c, a, b: torch.where(c, a, b), {"c": booleans(*shape), **reals})
    broadcasts = {
        "channels": ((n, 256, 56, 56), (256, 1, 1)),
        "small_planes": ((16 * n, 1024, 7, 7), (1024, 1, 1)),
        "pixels": ((n, 512, 512, 3), (3,)),
        "outer": ((1024 * n, 1), (1024,)),
    }
    for name, (a, b) in broadcasts.items():
        yield Case(f"Add_{name}", "y = Add(a, b)", lambda a, b: a + b, {"a": normal(*a), "b": normal(*b)})


def conversions(n: int) -> Iterator[Case]:
    shape = (1024 * n, 1024)
    x, codes = {"x": normal(*shape, scale=30)}, {"x": integers(0, 256, *shape, dtype="uint8")}
    yield Case("Cast_to_half", "y = Cast<to=10>(x)", lambda x: x.half(), x, outputs="float16[] y")
    yield Case("Cast_to_int64", "y = Cast<to=7>(x)", lambda x: x.long(), x, outputs="int64[] y")
    yield Case("Cast_from_bytes", "y = Cast<to=1>(x)", lambda x: x.float(), codes)
    halves = {"x": normal(*shape, dtype="float16")}
    yield Case("CastLike", "y = CastLike(x, one)", lambda x: x.float(), halves, {"one": given(1)})
    yield Case(
        "BitCast", "y = BitCast<to=6>(x)", lambda x: x.view(torch.int32).clone(), x, outputs="int32[] y", opset=26
    )
    scales = {
        "tensor": {"s": given(0.7), "z": given(120, "uint8")},
        "axis": {"s": uniform(0.5, 1, 1024), "z": integers(100, 150, 1024, dtype="uint8")},
    }
    for name, scale in scales.items():
        yield Case(
            f"QuantizeLinear_{name}",
            "y = QuantizeLinear(x, s, z)",
            lambda x, s, z: ((x / s).round() + z).clamp(0, 255).byte(),
            x,
            scale,
            outputs="uint8[] y",
            match="codes",
        )
        nodes = "y = DequantizeLinear(x, s, z)"
        yield Case(f"DequantizeLinear_{name}", nodes, lambda x, s, z: (x.float() - z) * s, codes, scale)
    nodes = "y, s, z = DynamicQuantizeLinear(x)"
    yield Case("DynamicQuantizeLinear", nodes, lambda x: dynamic_codes(x)[0], x, outputs="uint8[] y", match="codes")


def random_numbers(n: int) -> Iterator[Case]:
    shape = [1024 * n, 1024]
    draws: dict[str, tuple[str, Callable[..., Any]]] = {
        "RandomNormal": (f"r = RandomNormal<shape={shape}>() y = Add(x, r)", lambda x: x + torch.randn_like(x)),
        "RandomUniform": (f"r = RandomUniform<shape={shape}>() y = Add(x, r)", lambda x: x + torch.rand_like(x)),
        "RandomNormalLike": ("y = RandomNormalLike(x)", lambda x: torch.randn_like(x)),
        "RandomUniformLike": ("y = RandomUniformLike(x)", lambda x: torch.rand_like(x)),
        "Bernoulli": ("y = Bernoulli(x)", lambda x: torch.bernoulli(x)),
    }
    for name, (nodes, function) in draws.items():
        yield Case(name, nodes, function, {"x": uniform(0, 1, *shape)}, match="moments", waits=True)
    yield Case(
        "Multinomial",
        "y = Multinomial<sample_size=1024, dtype=7>(x)",
        lambda x: torch.multinomial(x.softmax(-1), 1024, replacement=True),
        {"x": normal(32 * n, 32000)},
        outputs="int64[] y",
        match="moments",
        waits=True,
    )


def cases(n: int) -> Iterator[Case]:
    for group in (functions, pairs, conversions, random_numbers):
        yield from group(n)
