"""Scatters, sorts, running totals, and operators whose results have sizes that come from data."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .case import Case, Data, booleans, distinct, given, integers, ints, normal, torch, uniform, vision


def scatters(n: int) -> Iterator[Case]:
    rows = 1024 * n

    def places(seed: int) -> Any:
        random = np.random.default_rng(seed)
        return (random.permutation(1000)[:100] + random.integers(0, 1000, (rows, 1))) % 1000

    elements = {"x": normal(rows, 1000), "i": Data((rows, 100), "int64", places), "u": normal(rows, 100)}
    for operator, opset in (("Scatter", 9), ("ScatterElements", 21)):
        nodes = f"y = {operator}<axis=1>(x, i, u)"
        yield Case(operator, nodes, lambda x, i, u: x.scatter(1, i, u), elements, opset=opset)
    yield Case(
        "ScatterElements_max",
        'y = ScatterElements<reduction="max">(x, i, u)',
        lambda x, i, u: x.scatter_reduce(0, i, u, "amax"),
        {"x": normal(10000), "i": integers(0, 10000, 200_000 * n), "u": normal(200_000 * n)},
    )
    table, updates = normal(10000 * n, 64), normal(5000 * n, 64)
    unique = {"x": table, "i": distinct(10000 * n, 5000 * n, 1), "u": updates}
    yield Case("ScatterND", "y = ScatterND(x, i, u)", lambda x, i, u: x.index_copy(0, i[:, 0], u), unique)
    repeated = {"x": table, "i": integers(0, 10000 * n, 5000 * n, 1), "u": updates}
    nodes = 'y = ScatterND<reduction="add">(x, i, u)'
    yield Case("ScatterND_add", nodes, lambda x, i, u: x.index_add(0, i[:, 0], u), repeated)
    yield Case(
        "TensorScatter",
        "y = TensorScatter(x, u, i)",
        lambda x, u, i: x.scatter(2, i.view(-1, 1, 1, 1).expand_as(u), u),
        {"x": normal(2 * n, 8, 1024, 64), "u": normal(2 * n, 8, 1, 64), "i": integers(0, 1024, 2 * n)},
        opset=24,
    )


def sorts(n: int) -> Iterator[Case]:
    forms = {"experts": (4096 * n, 64, 4), "boxes": (n, 25200, 1000), "sort": (16 * n, 4096, 4096)}
    for name, (rows, length, k) in forms.items():
        yield Case(
            f"TopK_{name}",
            "y, i = TopK(x, k)",
            lambda x, count=k: tuple(x.topk(count)),
            {"x": normal(rows, length)},
            {"k": ints(k)},
            outputs="float[] y, int64[] i",
        )
    yield Case(
        "Unique",
        "y, first, inverse, counts = Unique(x)",
        lambda x: x.unique(return_inverse=True, return_counts=True),
        {"x": integers(0, 20000, 100_000 * n)},
        outputs="int64[] y, int64[] inverse, int64[] counts",
        waits=True,
    )


def running_totals(n: int) -> Iterator[Case]:
    forms = {"rows": ((1024 * n, 1000), 1), "columns": ((1000, 1024 * n), 0), "long": ((500_000 * n,), 0)}
    for name, (shape, axis) in forms.items():
        x, along = {"x": uniform(-0.9, 1, *shape)}, {"axis": given(axis, "int64")}
        yield Case(f"CumSum_{name}", "y = CumSum(x, axis)", lambda x, a=axis: x.cumsum(a), x, along)
    x, along = {"x": uniform(0.9, 1.1, 4096 * n, 192)}, {"axis": given(1, "int64")}
    yield Case("CumProd", "y = CumProd(x, axis)", lambda x: x.cumprod(1), x, along, opset=26)


def boxes(count: int) -> Data:
    def make(seed: int) -> Any:
        corner, size = np.random.default_rng(seed).random((2, count, 2))
        return np.concatenate([500 * corner, 500 * corner + 40 + 100 * size], 1)

    return Data((1, count, 4), "float32", make)


def filters(n: int) -> Iterator[Case]:
    mask = {"x": booleans(512 * n, 1024)}
    yield Case("NonZero", "y = NonZero(x)", lambda x: x.nonzero().T, mask, outputs="int64[] y", waits=True)
    rows = {"x": normal(25200 * n, 85), "c": booleans(25200 * n)}
    yield Case("Compress", "y = Compress<axis=0>(x, c)", lambda x, c: x[c], rows, waits=True)
    yield Case(
        "NonMaxSuppression",
        "kept = NonMaxSuppression(b, s, most, overlap) y = Gather<axis=1>(kept, box)",
        lambda b, s: vision.nms(b[0], s[0, 0], 0.5)[:300],
        {"b": boxes(5000), "s": uniform(0, 1, 1, 1, 5000)},
        {"most": ints(300), "overlap": given([0.5]), "box": given(2, "int64")},
        outputs="int64[] y",
        waits=True,
    )
    words = list(range(1000))
    yield Case(
        "TfIdfVectorizer",
        f"""y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0, ngram_counts=[0],
            ngram_indexes={words}, pool_int64s={words}>(x)""",
        lambda x: torch.zeros(len(x), 1000, device=x.device).scatter_add_(1, x, torch.ones_like(x, dtype=torch.float)),
        {"x": integers(0, 1000, 64 * n, 256)},
    )


def cases(n: int) -> Iterator[Case]:
    for group in (scatters, sorts, running_totals, filters):
        yield from group(n)
