"""The library's kernel operators and the FFT under them, against their formulas in float64."""

import numpy as np
import pytest

import atlas
import formulas
from atlas import library, ops
from graphs import assert_near, compile_for, distance, evaluate, trace
from harness import normal, random

pytestmark = pytest.mark.backends("cpu", "cuda")
KERNELS = list(formulas.KERNELS)


def as_complex(parts):
    return parts[..., 0].astype(np.float64) + (1j * parts[..., 1] if parts.shape[-1] == 2 else 0)


@pytest.mark.backends("cpu", "stand_in", "cuda", "portable")
def test_fft(backend):
    """Each number of passes, lines along and across memory, padding, and lengths that take two kernels."""
    cases = [
        ((3, 2, 1, 2), 2),
        ((70, 16, 1, 1), 16),
        ((2, 50, 9, 2), 64),
        ((3, 500, 1, 2), 512),
        ((1, 4096, 3, 1), 4096),
    ]
    if backend.name != "stand_in":
        cases += [((5, 1, 2, 1), 1), ((2, 2048, 5, 2), 2048), ((2, 8000, 3, 2), 8192), ((1, 1 << 17, 1, 1), 1 << 17)]
    signals, inverses = [normal(*shape) for shape, _ in cases], [i % 2 == 1 for i in range(len(cases))]

    def graph(*signals):
        return [ops.fft(x, 1, length, inverse=inverse) for x, (_, length), inverse in zip(signals, cases, inverses)]

    expected = [
        (np.fft.ifft if inverse else np.fft.fft)(as_complex(x), length, 1)
        for x, (_, length), inverse in zip(signals, cases, inverses)
    ]
    assert_near(evaluate(backend, graph, *signals), [np.stack([z.real, z.imag], -1) for z in expected], 1e-6)


@pytest.mark.backends("cpu", "stand_in", "cuda")
@pytest.mark.parametrize(("kernel", "dimensions"), [("gaussian", 3), ("laplacian", 1), ("cauchy", 40)])
def test_direct(backend, kernel, dimensions):
    """The points are far from the origin, where the product form would cancel."""
    x, y, values = normal(150, dimensions) + 100, normal(131, dimensions) + 100, normal(131, 2)
    options = {"kernel": kernel, "bandwidth": dimensions**0.5 / 2}
    compiled = compile_for(backend, trace(lambda *xs: library.direct_operator(*xs, **options), x, values, y))
    assert compiled.summary["workspace_bytes"] < 150 * 131
    assert_near(compiled(x, values, y), [formulas.kernel_matrix(x, y, **options) @ values])


@pytest.mark.parametrize(("dtype", "bound"), [("float16", 2e-3), ("float32", 1e-5)])
def test_direct_by_products(backend, dtype, bound):
    x, values = normal(300, 16, dtype=dtype), normal(300, 8, dtype=dtype)
    results = evaluate(
        backend,
        lambda x, v: library.direct_operator(x, v, bandwidth=3, exact=False),
        *(x, values),
        precision="fp32" if dtype == "float32" else "tf32",
    )
    assert_near(results, [formulas.kernel_matrix(x, x, "gaussian", 3) @ values], bound)


@pytest.mark.parametrize(("count", "dimensions", "columns"), [(1100, 260, 1), (600, 2, 300)])
def test_direct_beyond_the_fused_sizes(backend, count, dimensions, columns):
    x, y, values = (
        normal(count, dimensions),
        normal(600, dimensions)[: 600 if columns > 1 else 20],
        normal(600, columns),
    )
    values, options = values[: len(y)], {"kernel": "cauchy", "bandwidth": 4}
    results = evaluate(backend, lambda *xs: library.direct_operator(*xs, **options), x, values, y)
    assert_near(results, [formulas.kernel_matrix(x, y, **options) @ values])


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
def test_direct_takes_memory_linear_in_the_points(backend, kernel):
    graph = atlas.GraphBuilder()
    count = graph.dim("n", 1, 200_000)
    x, values = graph.input("x", (count, 3)), graph.input("v", (count, 1))
    graph.output("y", library.direct_operator(x, values, kernel=kernel, exact=False))
    compiled = compile_for(backend, graph)
    assert compiled.summary["workspace_bytes"] <= 32 * 200_000
    x, values = normal(777, 3), normal(777, 1)
    assert_near(compiled(x, values), [formulas.kernel_matrix(x, x, kernel, 1) @ values])


def test_direct_keeps_the_small_terms_of_a_long_sum(backend):
    x, y, values = normal(16, 3), normal(200_000, 3), random.rand(200_000, 1).astype(np.float32)
    results = evaluate(backend, library.direct_operator, x, values, y)
    assert_near(results, [formulas.kernel_matrix(x, y, "gaussian", 1) @ values])


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(("grid", "kernel"), [((100,), "laplacian"), ((16, 21), "gaussian"), ((5, 1, 8), "cauchy")])
def test_fft_operator_equals_direct(backend, grid, kernel, periodic):
    spacing, values = np.array([0.5, 0.25, 1.0][: len(grid)]), normal(*grid, 3)
    points, options = formulas.grid_points(grid, spacing), {"kernel": kernel, "spacing": spacing, "periodic": periodic}

    def graph(v):
        yield library.fft_operator(v, bandwidth=1.5, **options)
        yield library.fft_operator(v, bandwidth=1.5, scales=(0.5, 1, 2), **options)

    matrices = [
        formulas.kernel_matrix(points, points, kernel, b, grid * spacing if periodic else None) for b in (0.75, 1.5, 3)
    ]
    expected = [(matrix @ values.reshape(-1, 3)).reshape(values.shape) for matrix in (matrices[1], sum(matrices) / 3)]
    assert_near(evaluate(backend, graph, values), expected)


@pytest.mark.parametrize("kernel", KERNELS)
def test_random_features(backend, kernel):
    """The product matches its formula, and an entry's error falls as 1 / sqrt(F)."""
    x, values, counts = normal(200, 4), normal(200, 3), np.array([64, 256, 1024, 4096])
    options = {"kernel": kernel, "bandwidth": 1.5, "seed": 7}

    def graph(x, v):
        yield library.random_feature_operator(x, v, features=256, **options)
        yield from library.random_features(x, features=256, **options)[1:]
        yield from (library.random_features(x, features=count, **options)[0] for count in counts)

    product, frequencies, phases, *features = evaluate(backend, graph, x, values)
    exact = np.sqrt(2 / 256) * np.cos(x.astype(np.float64) @ frequencies + phases)
    assert_near([product], [exact @ (exact.T @ values)], 1e-3)
    matrix = formulas.kernel_matrix(x, x, kernel, 1.5)
    errors = np.array([np.sqrt(np.mean((phi @ phi.T - matrix) ** 2)) for phi in features])
    slope = np.polyfit(np.log(counts), np.log(errors), 1)[0]
    print("errors times sqrt(F):", errors * counts**0.5, "slope:", slope)
    assert abs(slope + 0.5) < 0.1 and np.all(np.abs(errors * counts**0.5 - 1) < 0.35)


def test_random_features_in_float16(backend):
    x, values = normal(1000, 32, dtype=np.float16), normal(1000, 16, dtype=np.float16)
    options = {"bandwidth": 6, "features": 320}

    def graph(x, v):
        return library.random_feature_operator(x, v, **options), *library.random_features(x, **options)[1:]

    product, frequencies, phases = evaluate(backend, graph, x, values, precision="tf32")
    exact = np.sqrt(2 / 320) * np.cos(x.astype(np.float64) @ frequencies + phases)
    assert_near([product], [exact @ (exact.T @ values)], 1e-3)


@pytest.mark.parametrize("kernel", KERNELS)
def test_nystrom(backend, kernel):
    x, values, landmarks = normal(700, 2) + 50, normal(700, 3), normal(100, 2) + 50
    options = {"kernel": kernel, "bandwidth": 2}

    def graph(x, v, given):
        yield from (library.nystrom_operator(x, v, at, **options) for at in (given, landmarks))
        yield library.nystrom_operator(x, v, **options)

    *results, picked = evaluate(backend, graph, x, values, landmarks)
    assert_near(results, [formulas.nystrom(x, values, landmarks, **options)] * 2)
    exact = formulas.kernel_matrix(x, x, **options) @ values
    assert distance(picked, exact) < {"gaussian": 1e-3, "cauchy": 1e-2, "laplacian": 1e-1}[kernel]


@pytest.mark.parametrize(
    ("shape", "options", "method"),
    [
        ((500, 3), {"target": "cpu"}, "direct"),
        ((3000, 64), {"target": "sm_90"}, "direct"),
        ((500_000, 3), {"target": "sm_90"}, "nystrom"),
        ((500_000, 64), {"target": "sm_100"}, "random_features"),
        ((500_000, 64), {"target": "sm_90", "memory": 1 << 28}, "nystrom"),
        ((500_000, 64), {"method": "direct"}, "direct"),
    ],
)
def test_choice(shape, options, method):
    graph = atlas.GraphBuilder()
    chosen = library.kernel_operator(graph.input("x", shape), graph.input("v", (shape[0], 1)), **options)
    assert (chosen.method, chosen.approximate, chosen.product.shape) == (method, method != "direct", (shape[0], 1))


@pytest.mark.parametrize(
    ("options", "count"),
    [({"target": "sm_90"}, 2048), ({"target": "sm_75"}, 1024), ({"target": "cpu"}, 512), ({"memory": 4000 * 600}, 512)],
)
def test_feature_count_follows_the_hardware(options, count):
    assert library.random_features(atlas.GraphBuilder().input("x", (1000, 3)), **options)[0].shape == (1000, count)


def test_operator_objects(backend, model_cache, monkeypatch):
    cache = library.operator_cache
    cache.clear()
    assert cache.capacity == 16
    monkeypatch.setattr(cache, "capacity", 2)
    grid = (formulas.grid_points((9, 12), np.array([0.1, 0.3])) + 1).astype(np.float32)
    values = normal(len(grid))
    for points, method, entries in (
        (grid, "fft", 1),
        (random.permutation(grid), "direct", 2),
        (normal(108, 2), "direct", 2),
    ):
        operator = library.KernelOperator(points, device=backend.device, bandwidth=0.5)
        assert operator.choice() == (method, False)
        assert_near([operator @ values], [formulas.kernel_matrix(points, points, "gaussian", 0.5) @ values])
        assert len(cache) == entries
    assert len(list(model_cache.glob("*.atlas"))) == 2
    assert (operator @ normal(108, 2)).shape == (108, 2) and len(cache) == 2
    cache.clear()
    assert len(cache) == 0
