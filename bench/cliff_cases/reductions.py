"""Reductions, normalisations, softmaxes and losses."""

from collections.abc import Callable, Iterator
from typing import Any

from .case import Case, F, integers, ints, normal, torch, uniform

REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "L1": lambda x: torch.linalg.vector_norm(x, 1, -1),
    "L2": lambda x: torch.linalg.vector_norm(x, 2, -1),
    "LogSum": lambda x: x.sum(-1).log(),
    "LogSumExp": lambda x: x.logsumexp(-1),
    "Max": lambda x: x.amax(-1),
    "Mean": lambda x: x.mean(-1),
    "Min": lambda x: x.amin(-1),
    "Prod": lambda x: x.prod(-1),
    "Sum": lambda x: x.sum(-1),
    "SumSquare": lambda x: x.square().sum(-1),
}


def reductions(n: int) -> Iterator[Case]:
    for kind, function in REDUCTIONS.items():
        nodes = f"y = Reduce{kind}<keepdims=0>(x, axes)"
        yield Case(f"Reduce{kind}", nodes, function, {"x": uniform(0.9, 1.1, 2048 * n, 1000)}, {"axes": ints(-1)})
    layouts = {
        "columns": ((2048 * n, 1000), (0,)),
        "all": ((2048 * n, 1000), (0, 1)),
        "short_rows": ((500_000 * n, 3), (1,)),
        "few_columns": ((500_000 * n, 3), (0,)),
        "channels": ((2 * n, 256, 56, 56), (1,)),
        "all_but_channels": ((32 * n, 256, 14, 14), (0, 2, 3)),
    }
    for name, (shape, axes) in layouts.items():
        nodes = "y = ReduceSum<keepdims=0>(x, axes)"
        x = {"x": uniform(-0.9, 1, *shape)}
        yield Case(f"ReduceSum_{name}", nodes, lambda x, over=axes: x.sum(over), x, {"axes": ints(*axes)})
    for name, (shape, axis) in {
        "logits": ((32 * n, 50257), 1),
        "short_rows": ((25200 * n, 80), 1),
        "channels": ((n, 21, 256, 256), 1),
    }.items():
        nodes, x = f"y = ArgMax<axis={axis}, keepdims=0>(x)", {"x": normal(*shape)}
        yield Case(f"ArgMax_{name}", nodes, lambda x, axis=axis: x.argmax(axis), x, outputs="int64[] y")
    rows, planes = {"x": normal(1024 * n, 1000)}, {"x": normal(16 * n, 2048, 7, 7)}
    yield Case("ArgMin", "y = ArgMin<axis=1, keepdims=0>(x)", lambda x: x.argmin(1), rows, outputs="int64[] y")
    yield Case("Hardmax", "y = Hardmax(x)", lambda x: torch.zeros_like(x).scatter_(1, x.argmax(1, True), 1), rows)
    yield Case("GlobalAveragePool", "y = GlobalAveragePool(x)", lambda x: F.adaptive_avg_pool2d(x, 1), planes)
    yield Case("GlobalMaxPool", "y = GlobalMaxPool(x)", lambda x: x.amax((2, 3), True), planes)
    yield Case("GlobalLpPool", "y = GlobalLpPool(x)", lambda x: torch.linalg.vector_norm(x, 2, (2, 3), True), planes)


def softmaxes(n: int) -> Iterator[Case]:
    layouts = {
        "rows": ((1024 * n, 1000), 1),
        "logits": ((8 * n, 128256), 1),
        "windows": ((384 * n, 49, 49), 2),
        "pairs": ((250_000 * n, 2), 1),
        "channels": ((n, 21, 256, 256), 1),
    }
    for name, (shape, axis) in layouts.items():
        x = {"x": normal(*shape)}
        yield Case(f"Softmax_{name}", f"y = Softmax<axis={axis}>(x)", lambda x, axis=axis: x.softmax(axis), x)
    x = {"x": normal(1024 * n, 1000)}
    labelled = {**x, "t": integers(0, 1000, 1024 * n)}
    yield Case("LogSoftmax", "y = LogSoftmax(x)", lambda x: x.log_softmax(1), x)
    yield Case(
        "SoftmaxCrossEntropyLoss", "y = SoftmaxCrossEntropyLoss(x, t)", lambda x, t: F.cross_entropy(x, t), labelled
    )
    yield Case(
        "NegativeLogLikelihoodLoss",
        "y = NegativeLogLikelihoodLoss(x, t)",
        lambda x, t: F.nll_loss(x, t),
        {"x": uniform(-5, 0, n, 21, 256, 256), "t": integers(0, 21, n, 256, 256)},
    )


def normalizations(n: int) -> Iterator[Case]:
    image, tokens = {"x": normal(n, 128, 96, 96)}, {"x": normal(1024 * n, 768)}
    affine, features = {"w": normal(128), "b": normal(128)}, {"w": normal(768), "b": normal(768)}
    yield Case(
        "BatchNormalization",
        "y = BatchNormalization(x, w, b, m, v)",
        lambda x, w, b, m, v: F.batch_norm(x, m, v, w, b),
        image,
        {**affine, "m": normal(128), "v": uniform(0.5, 2, 128)},
    )
    nodes = "y = InstanceNormalization(x, w, b)"
    yield Case("InstanceNormalization", nodes, lambda x, w, b: F.instance_norm(x, weight=w, bias=b), image, affine)
    nodes = "y = GroupNormalization<num_groups=32>(x, w, b)"
    yield Case("GroupNormalization", nodes, lambda x, w, b: F.group_norm(x, 32, w, b), image, affine)
    nodes = "y = LayerNormalization(x, w, b)"
    yield Case("LayerNormalization", nodes, lambda x, w, b: F.layer_norm(x, (768,), w, b), tokens, features)
    nodes = "y = RMSNormalization(x, w)"
    yield Case("RMSNormalization", nodes, lambda x, w: F.rms_norm(x, (768,), w, 1e-5), tokens, features, opset=23)
    yield Case("LpNormalization", "y = LpNormalization(x)", lambda x: F.normalize(x), tokens)
    nodes = "y = MeanVarianceNormalization(x)"
    yield Case(
        "MeanVarianceNormalization", nodes, lambda x: F.batch_norm(x, None, None, training=True, eps=1e-9), image
    )
    yield Case("LRN", "y = LRN<size=5>(x)", lambda x: F.local_response_norm(x, 5), {"x": normal(n, 96, 55, 55)})


def cases(n: int) -> Iterator[Case]:
    for group in (reductions, softmaxes, normalizations):
        yield from group(n)
