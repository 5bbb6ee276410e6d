"""The library's kernel operators and the FFT under them, against their formulas in float64."""

import numpy as np
import pytest

import atlas
import formulas
from atlas import library, ops
from graphs import assert_near, compile_for, distance, evaluate, trace
from harness import BFLOAT16, normal, random

pytestmark = pytest.mark.backends("cpu", "cuda")
KERNELS = list(formulas.KERNELS)


def as_complex(parts):
    return parts[..., 0].astype(np.float64) + (1j * parts[..., 1] if parts.shape[-1] == 2 else 0)


@pytest.mark.backends("cpu", "stand_in", "cuda", "portable")
def test_fft(backend):
    """Each radix and number of passes, lines along and across memory, padding, and lengths that take two kernels."""
    cases = [
        ((3, 2, 1, 2), 2),
        ((70, 16, 1, 1), 16),
        ((2, 50, 9, 2), 64),
        ((3, 500, 1, 2), 512),
        ((1, 4096, 3, 1), 4096),
        ((7, 400, 1, 2), 400),
        ((2, 1000, 3, 2), 7 * 11 * 13),
    ]
    if backend.name != "stand_in":
        cases += [((5, 1, 2, 1), 1), ((2, 2048, 5, 2), 2048), ((2, 8000, 3, 2), 8192), ((1, 1 << 17, 1, 1), 1 << 17)]
        cases += [((2, n, 1, 2), n) for n in (3, 18, 21, 26, 22 * 11, 1920, 3**7, 13**3, 4000, 4095, 44_100)]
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


def test_direct_by_rounded_products_far_from_the_origin(backend):
    x, values = normal(300, 16) + 300, normal(300, 8)
    results = evaluate(
        backend, lambda x, v: library.direct_operator(x, v, bandwidth=3, exact=False), x, values, precision="fp16"
    )
    assert_near(results, [formulas.kernel_matrix(x, x, "gaussian", 3) @ values], 2e-3)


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


UNFUSED = {
    "float64": (1, 3, (2, 2), "float64"),
    "many dimensions": (1, 260, (2, 2), "float32"),
    "perhaps no points": (0, 3, (2, 2), "float32"),
    "perhaps many columns": (1, 3, (1, 300), "float32"),
}


@pytest.mark.parametrize("case", UNFUSED)
def test_direct_takes_linear_memory_where_it_is_not_fused(backend, case):
    """Not even two products with the same matrix, as in Sinkhorn's iteration, keep it."""
    (fewest, dimensions, columns, dtype), most, graph = UNFUSED[case], 8000, atlas.GraphBuilder()
    x = graph.input("x", (graph.dim("n", fewest, most), dimensions), dtype)
    values = graph.input("v", ("n", graph.dim("k", *columns)), dtype)
    options = {"kernel": "cauchy", "bandwidth": 4}
    graph.output("y", library.direct_operator(x, library.direct_operator(x, values, **options), **options))
    compiled = compile_for(backend, graph)
    assert compiled.summary["workspace_bytes"] < most * most * np.dtype(dtype).itemsize / 3
    for count in 3, 301:
        x, values = normal(count, dimensions, dtype=dtype), normal(count, 2, dtype=dtype)
        matrix = formulas.kernel_matrix(x, x, **options)
        assert_near(compiled(x, values), [matrix @ (matrix @ values)], 1e-13 if dtype == "float64" else 1e-5)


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
        ((500, 3), {"target": "cpu", "bandwidth": 2}, "direct"),
        ((3000, 64), {"target": "sm_90", "bandwidth": 10}, "direct"),
        ((500_000, 3), {"target": "sm_90", "bandwidth": 2}, "nystrom"),
        ((500_000, 3), {"target": "sm_90", "bandwidth": 2, "tolerance": 0}, "direct"),
        ((500_000, 3), {"target": "sm_90", "bandwidth": 0.1}, "direct"),
        ((500_000, 64), {"target": "sm_100", "bandwidth": 10}, "random_features"),
        ((500_000, 64), {"target": "sm_90", "bandwidth": 10, "memory": 1 << 28}, "nystrom"),
        ((500_000, 64), {"target": "sm_90", "bandwidth": 2}, "direct"),
        ((500_000, 64), {"bandwidth": 10, "method": "direct"}, "direct"),
    ],
)
def test_choice(shape, options, method):
    graph = atlas.GraphBuilder()
    points, values = graph.input("x", shape), graph.input("v", (shape[0], 1))
    chosen = library.kernel_operator(points, values, normal(1000, shape[1]), **{"tolerance": 0.1} | options)
    assert (chosen.method, chosen.approximate, chosen.product.shape) == (method, method != "direct", (shape[0], 1))
    assert chosen.error == 0 if method == "direct" else 0 < chosen.error <= 0.1
    assert library.kernel_operator(points, values, **{"tolerance": 0.1} | options)[1:] == ("direct", False, 0)
    assert library.kernel_operator(points, values, normal(1000, shape[1]), **options)[1:] == ("direct", False, 0)


@pytest.mark.parametrize("method", ["nystrom", "random_features"])
@pytest.mark.parametrize(("kernel", "bandwidth"), [("gaussian", 0.2), ("cauchy", 1), ("laplacian", 3)])
def test_the_estimated_error_is_near_the_true_one(backend, model_cache, method, kernel, bandwidth):
    points, values = normal(2000, 3), normal(2000, 32)
    operator = library.KernelOperator(points, device=backend.device, method=method, kernel=kernel, bandwidth=bandwidth)
    error = distance(operator @ values, formulas.kernel_matrix(points, points, kernel, bandwidth) @ values)
    print("error:", error, "estimate:", operator.choice().error)
    assert 0.5 < operator.choice().error / error < 2


def mesh(*axes, indexing="ij"):
    return np.stack(np.meshgrid(*axes, indexing=indexing), -1).reshape(-1, len(axes))


SIDES = np.linspace(1, 2, 9), np.arange(12) * 0.3, np.linspace(0.5, -0.5, 4)
GRIDS = {
    "a line": mesh(SIDES[0]),
    "rows": mesh(*SIDES[:2]),
    "xy": mesh(*SIDES[:2], indexing="xy"),
    "xy, with a falling axis": mesh(*SIDES, indexing="xy"),
    "a tilted plane": mesh(*SIDES[:2]) @ np.array([[0.6, 0.8, 0, 0], [0, 0, 0.8, -0.6]]),
}


@pytest.mark.parametrize(("name", "dtype"), [*((name, "float64") for name in GRIDS), ("xy", "float32")])
def test_grids_are_recognised(backend, model_cache, name, dtype):
    """The FFT is in float32, so it counts as approximate for float64; but it keeps that type's range."""
    points, is_wide = GRIDS[name].astype(dtype), dtype == "float64"
    values = normal(len(points), 2, dtype=dtype) * np.array([1e-200 if is_wide else 1e-20, 1], dtype)
    operator = library.KernelOperator(points, device=backend.device, bandwidth=0.5, tolerance=1e-6 * is_wide)
    assert operator.choice()[:2] == ("fft", is_wide)
    product, expected = operator @ values, formulas.kernel_matrix(points, points, "gaussian", 0.5) @ values
    assert product.dtype == dtype
    assert_near((product / abs(values).max(0)).T, (expected / abs(values).max(0)).T, 1e-6)


def test_an_array_of_points_takes_the_type_of_the_values(backend):
    def graph(v):
        chosen = [library.kernel_operator(x, v) for x in (points, points[::-1] ** 2)]
        assert [each.method for each in chosen] == ["fft", "direct"]
        return [*(each.product for each in chosen), library.direct_operator(points, v)]

    points, values = GRIDS["xy"], normal(108, 2)
    matrices = [formulas.kernel_matrix(x, x, "gaussian", 1) for x in (points, points[::-1] ** 2, points)]
    assert_near(evaluate(backend, graph, values), [matrix @ values for matrix in matrices])


def test_what_is_nearly_a_grid_is_not_taken_for_one():
    grid = GRIDS["rows"]
    moved, holed = grid.copy(), grid.copy()
    moved[50, 1] += 1e-5
    holed[50, 1] = np.nan
    others = [grid[:-1], grid[:1], grid * 0, grid**2, random.permutation(grid), grid @ [[1, 1e-4], [0, 1]]]
    for points in moved, holed, *others, mesh(*[np.arange(3.0)] * 4):
        assert library.KernelOperator(points, device="cpu", tolerance=1e-6).choice() == ("direct", False, 0)
    assert library.KernelOperator(grid, device="cpu").choice().method == "direct"


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (GRIDS["rows"], {"spacing": 2}, "points have their own spacing"),
        (GRIDS["rows"], {"grid": (9, 12)}, "either points or a grid"),
        (None, {"grid": (9, 11)}, r"values must have the shape \[99, 1\]"),
        (GRIDS["rows"] ** 2, {"periodic": True}, "for the FFT alone"),
        (GRIDS["rows"], {"method": "random_features", "tolerance": 1e-3}, "random_features would be off by about"),
    ],
)
def test_options_that_do_not_fit(points, options, message):
    with pytest.raises(atlas.Error, match=message):
        library.KernelOperator(points, device="cpu", **options) @ np.ones(108)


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
        assert operator.choice() == (method, False, 0)
        assert_near([operator @ values], [formulas.kernel_matrix(points, points, "gaussian", 0.5) @ values])
        assert len(cache) == entries
    assert len(list(model_cache.glob("*.atlas"))) == 2
    assert (operator @ normal(108, 2)).shape == (108, 2) and len(cache) == 2
    cache.clear()
    assert len(cache) == 0


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-5), ("bfloat16", 2**-6)])
def test_operator_objects_take_pytorchs_tensors(backend, model_cache, dtype, bound):
    torch = pytest.importorskip("torch")
    for array, method in (mesh(np.arange(9), np.arange(12)), "fft"), (normal(108, 2), "direct"):
        points, values = (torch.tensor(x).to(backend.device, getattr(torch, dtype)) for x in (array, normal(108, 2)))
        operator = library.KernelOperator(points, device=backend.device)
        product, points, values = (x.double().cpu().numpy() for x in (operator @ values, points, values))
        assert operator.choice().method == method
        assert_near([product], [formulas.kernel_matrix(points, points, "gaussian", 1) @ values], bound)


def error_of(operator, points, kernel="gaussian", bandwidth=1.0, values=None):
    values = normal(len(points), dtype=points.dtype) if values is None else values
    wide = points.astype(np.float64)
    squares = ((wide[:, None] - wide) ** 2).sum(-1) / bandwidth**2
    expected = np.exp(-squares / 2 if kernel == "gaussian" else -np.sqrt(squares)) @ values
    return np.linalg.norm(operator @ values - expected) / np.linalg.norm(expected)


def test_nystrom_of_tight_clusters_far_apart(backend):
    points = 1000 * random.randn(8, 3)[random.randint(8, size=600)] + 1e-6 * random.randn(600, 3)
    options = {"kernel": "laplacian", "bandwidth": 1.0, "method": "nystrom", "landmarks": 64}
    assert error_of(library.KernelOperator(points, device=backend.device, **options), points, "laplacian") < 1e-4


def test_random_features_far_from_the_origin(backend):
    points = np.float32(1000 + random.rand(400, 3))
    options = {"precision": "fp16", "bandwidth": 1.0, "method": "random_features"}
    operator = library.KernelOperator(points, device=backend.device, **options)
    # The estimate is of the whole matrix. Its rank is nearly 1, so the error of any one product may be far from that.
    assert error_of(operator, points, values=np.eye(400, dtype=np.float32)) < 2 * operator.choice().error


def test_an_operator_keeps_its_own_points(backend):
    points = np.float32(random.rand(64, 2))
    operator, given = library.KernelOperator(points, device=backend.device, bandwidth=1.0), points.copy()
    points *= 3
    assert error_of(operator, given) < 1e-5


def test_points_near_a_grid_count_as_an_approximation(backend):
    points = np.float32(500 + 0.1 * np.arange(200))[:, None]
    loose, exact = (library.KernelOperator(points, device=backend.device, bandwidth=0.1, tolerance=t) for t in (0.1, 0))
    assert (loose.choice().method, exact.choice().method) == ("fft", "direct")
    assert error_of(loose, points, bandwidth=0.1) < loose.choice().error


def test_an_operator_approximates_only_if_asked(backend):
    points = normal(4000, 3)
    operator = library.KernelOperator(points, device=backend.device)
    assert operator.choice() == ("direct", False, 0) and error_of(operator, points) < 1e-5
    assert library.KernelOperator(points, device="cpu", tolerance=0.1).choice().approximate
    assert library.KernelOperator(points, device="cpu", exact=False).choice() == ("direct", True, None)


def clusters(count, dimensions, apart):
    return normal(count, dimensions) + apart * random.choice([-1, 1], (count, 1))


# The points, and their bandwidth.
HARD_POINTS = {
    "far from the origin": lambda: (normal(300, 8) + 1000, 2),
    "clusters far apart": lambda: (clusters(300, 8, 500), 2),
    "a tiny bandwidth": lambda: (np.repeat(normal(100, 8), 3, 0) + normal(300, 8, scale=1e-3), 2e-3),
    "tiny points": lambda: (normal(300, 2, scale=1e-4), 1e-4),
    "squares past float16": lambda: (normal(300, 1, scale=5000), 3000),
    "too many dimensions to fuse": lambda: (clusters(60, 260, 30) * 20, 400),
}
ROUNDING = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-5, "float64": 1e-13}


@pytest.mark.parametrize("dtype", ROUNDING)
def test_direct_is_exact_wherever_the_points_lie(backend, dtype):
    cases = [make() for make in HARD_POINTS.values()]
    if dtype != "float16":
        cases += [(normal(300, 3, scale=scale), scale) for scale in (1e-17, 1e30)]
    kind = BFLOAT16 if dtype == "bfloat16" else dtype
    arrays = [array.astype(kind) for x, _ in cases for array in (x, normal(len(x), 2))]
    uses = [(i, kernel, bandwidth) for i, (_, bandwidth) in enumerate(cases) for kernel in KERNELS]

    def graph(*inputs):
        return [library.direct_operator(*inputs[2 * i : 2 * i + 2], kernel=k, bandwidth=b) for i, k, b in uses]

    wide = [array.astype(np.float64) for array in arrays]
    expected = [formulas.kernel_matrix(wide[2 * i], wide[2 * i], k, b) @ wide[2 * i + 1] for i, k, b in uses]
    assert_near(evaluate(backend, graph, *arrays, precision="tf32"), expected, ROUNDING[dtype])


@pytest.mark.parametrize(("offset", "takes_products"), [(0, True), (5, True), (1000, False)])
def test_known_points_take_products_only_where_that_is_exact(backend, offset, takes_products):
    points = (normal(512, 8) + offset).astype(np.float16)
    operator = library.KernelOperator(points, device=backend.device, bandwidth=2)
    assert operator.choice() == ("direct", False, 0) and error_of(operator, points, bandwidth=2) < ROUNDING["float16"]
    graph = trace(lambda v: library.direct_operator(points, v, bandwidth=2), normal(512, 1, dtype=np.float16))
    assert (str(graph).count("atlas.matmul") == 2) == takes_products


def test_many_entries_below_float16s_range_add_up(backend):
    x, y, values = (
        np.zeros((16, 2), np.float16),
        np.full((4096, 2), 4.25, np.float16),
        np.full((4096, 1), 99, np.float16),
    )
    results = evaluate(backend, library.direct_operator, x, values, y, precision="tf32")
    assert_near(results, [np.full((16, 1), 4096 * 99 * np.exp(-(4.25**2)))], ROUNDING["float16"])


@pytest.mark.parametrize(("dtype", "offset"), [("float16", 1000), ("float16", 1e9), ("float32", 1e6)])
def test_an_array_of_points_is_not_rounded_where_that_would_show(backend, dtype, offset):
    points, values = random.randn(200, 3) + offset, normal(200, 2, dtype=dtype)
    results = evaluate(backend, lambda v: library.kernel_operator(points, v).product, values, precision="tf32")
    assert results[0].dtype == dtype
    assert_near(results, [formulas.kernel_matrix(points, points, "gaussian", 1) @ values], ROUNDING[dtype])
