"""Scans, sorts and scatters, at sizes that reach each way of computing them."""

import numpy as np
import pytest

from harness import build, ints, normal, random

TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "int64": np.int64, "int32": np.int32}
TYPES |= {"uint8": np.uint8, "uint64": np.uint64}
UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.mark.parametrize(
    ("element", "shape", "axis"),
    [
        ("float", (300, 21), 1),  # Several lines in a warp.
        ("int32", (3, 5000), 1),  # Several chunks, in vectors.
        ("double", (2, 131, 45), 1),  # Interleaved lines, which straddle the batches.
        ("int64", (1100, 3), 0),
        ("float", (40_001,), 0),  # In parts.
        ("float", (40_000,), 0),  # In parts that divide it.
        ("int32", (2, 1100, 33), 1),  # Likewise, and interleaved.
    ],
)
def test_cum_sum(backend, element, shape, axis):
    x = random.randint(-9, 10, shape).astype(TYPES[element])
    text = f"({element}{list(shape)} x) => ({element}[] y) {{ t = CumSum(x, axis) y = Sub(t, x) }}"
    backend.check(text, given=[x], expect=[x.cumsum(axis, x.dtype) - x], tolerance=0, axis=np.int64(axis))


def test_cum_sum_of_halves_is_carried_in_fp32(backend):
    text = "(float16[5000] x) => (float16[5000] y) { y = CumSum(x, axis) }"
    totals = np.arange(1, 5001).astype(np.float16)
    backend.check(text, given=[np.ones(5000)], expect=[totals], tolerance=0, axis=np.int64(0))


def test_cum_sum_keeps_a_nan_from_what_precedes_it(backend):
    x = np.ones((2, 700), np.float32)
    x[0, 333], x[1, 130] = np.nan, np.inf
    text = "(float[2,700] x) => (float[2,700] y) { y = CumSum(x, axis) }"
    backend.check(text, given=[x], expect=[x.cumsum(1)], tolerance=0, axis=np.int64(1))


def keys_of(kind, shape, dtype):
    """Few distinct values, and the type's extremes, so that ties and padding matter."""
    limits = np.iinfo(dtype) if np.issubdtype(dtype, np.integer) else np.finfo(dtype)
    if kind == "ties":
        return random.choice(np.array([limits.min, 0, 1, limits.max], dtype), shape)
    if kind == "bits":
        return random.randint(limits.min, limits.max, shape, dtype)
    x = normal(*shape, scale=100).astype(dtype)
    return np.sort(x) if kind == "rising" else x


@pytest.mark.parametrize(
    ("element", "rows", "length", "k", "kind"),
    [
        ("float", 70, 8, 2, "random"),  # A mixture's router.
        ("float16", 3, 1000, 5, "random"),  # One chunk, with a first limit.
        ("int32", 2, 4096, 4096, "bits"),  # The most that one block sorts.
        ("float", 2, 9001, 300, "rising"),  # Every chunk displaces the last.
        ("float", 2, 9001, 300, "random"),  # With a radix select.
        ("int32", 2, 9001, 1000, "bits"),
        ("int32", 1, 9001, 129, "ties"),
        ("float16", 1, 40_003, 2048, "random"),  # Of the first keys alone.
        ("int32", 1, 40_003, 50, "ties"),  # In parts.
        ("float", 1, 40_003, 50, "random"),
        ("int32", 2, 6001, 5000, "bits"),  # A radix sort.
        ("float", 1, 6001, 6001, "ties"),
        ("int64", 2, 700, 9, "bits"),  # By halves.
        ("uint64", 1, 5000, 5000, "ties"),
    ],
)
def test_top_k(backend, element, rows, length, k, kind):
    x = keys_of(kind, (rows, length), TYPES[element])
    least = np.argsort(x, kind="stable")[:, :k]
    greatest = length - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1][:, :k]
    text = f"""({element}[{rows},{length}] x) => (int64[] i, {element}[] y, int64[] j) {{
      unused, i = TopK<largest=0>(x, k) y, j = TopK(x, k) }}"""
    backend.check(text, given=[x], expect=[least, np.take_along_axis(x, greatest, 1), greatest], tolerance=0, k=ints(k))


def test_top_k_of_an_open_length(backend):
    model = build("(float[2,n] x) => (float[2,20] y, int64[2,20] i) { y, i = TopK(x, k) }", k=ints(20))
    artifact = backend.compile(model)
    for n in (20, 21, 2049, 30_000):
        artifact.check([normal(2, n)], tolerance=0)


def scattered(data, indices, updates, reduction):
    result = data.copy()
    if reduction == "none":
        for index, update in zip(indices, updates, strict=True):
            result[index] = update
    else:
        UFUNCS[reduction].at(result, indices, updates)
    return result


def rows_model(element, slices, count, width, reduction):
    """As PyTorch writes index_add."""
    return build(f"""({element}[{slices},{width}] x, int64[{count},1] i, {element}[{count},{width}] u) => ({element}[] y) {{
      s = Shape(u) e = Expand(i, s) y = ScatterElements<reduction="{reduction}">(x, e, u) }}""")


@pytest.mark.parametrize(
    ("element", "reduction"),
    [("float", "add"), ("uint64", "min"), ("float16", "none"), ("int64", "add"), ("int32", "max"), ("uint8", "add")],
)
def test_scatter_with_a_hub(backend, element, reduction):
    """One slice gets most updates, so its segment has whole chunks of chunks, a head and a tail."""
    slices, count, width = 50, 13_000, 4
    indices = np.where(random.rand(count) < 0.8, 7, random.randint(3, 40, count))
    data, updates = (random.randint(100, size=(n, width)).astype(TYPES[element]) for n in (slices, count))
    artifact = backend.compile(rows_model(element, slices, count, width, reduction))
    artifact.check([data, indices[:, None], updates], [scattered(data, indices, updates, reduction)], tolerance=0)


@pytest.mark.parametrize(("element", "width"), [("float", 1), ("double", 2), ("float16", 12)])
@pytest.mark.parametrize("reduction", ["max", "min"])
def test_scatter_compares_special_values(backend, element, width, reduction):
    values = np.array([-np.inf, -2.5, -1e-3, 0, 1e-3, 7, np.inf, np.nan, -np.nan], TYPES[element])
    data, updates = random.choice(values, (90, width)), random.choice(values, (100, width))
    indices = random.randint(90, size=100)
    artifact = backend.compile(rows_model(element, 90, 100, width, reduction))
    with np.errstate(invalid="ignore"):
        expected = scattered(data, indices, updates, reduction)
    artifact.check([data, indices[:, None], updates], [expected], tolerance=0)


def test_scatter_of_open_sizes(backend):
    artifact = backend.compile(rows_model("float", "n", "m", 2, "add"), "--dim m=0:")
    for slices, count in ((1, 0), (1, 1), (3, 200), (70_000, 5000)):
        indices = random.randint(-slices, slices, count)
        data, updates = (np.float32(random.randint(100, size=(n, 2))) for n in (slices, count))
        artifact.check([data, indices[:, None], updates], [scattered(data, indices, updates, "add")], tolerance=0)


@pytest.mark.backends("cpu", "cuda")
def test_scatter_gives_the_same_bits_in_every_run(backend):
    artifact = backend.compile(rows_model("float", 100, 50_000, 8, "add"))
    inputs = [normal(100, 8), random.randint(100, size=(50_000, 1)), normal(50_000, 8)]
    artifact.check(inputs, tolerance=1e-5)
    artifact.check_repeatable(inputs, runs=10)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("reduction", ["add", "none"])
def test_scatter_elements_along_each_axis(backend, axis, reduction):
    shape = [3, 5, 4]
    shape[axis] = 60
    text = f"""(float[3,6,4] x, int64{shape} i, float{shape} u) => (float[] y) {{
      y = ScatterElements<axis={axis}, reduction="{reduction}">(x, i, u) }}"""
    backend.check(text, given=[normal(3, 6, 4), random.randint(-3, 3, shape)])


@pytest.mark.parametrize(
    ("element", "rows", "slices", "count"),
    [("float", 3, 7, 700), ("float16", 600, 512, 9), ("uint8", 2, 8192, 3000), ("int64", 2, 8193, 3000)],
)
def test_the_last_update_wins(backend, element, rows, slices, count):
    """A block for each row, and then a row that is too long for one."""
    data, updates = (random.randint(250, size=(rows, n)).astype(TYPES[element]) for n in (slices, count))
    indices = random.randint(-slices, slices, (rows, count))
    expected = np.stack([scattered(*row, "none") for row in zip(data, indices, updates, strict=True)])
    text = f"""({element}[{rows},{slices}] x, int64[{rows},{count}] i, {element}[{rows},{count}] u) => ({element}[] y) {{
      y = ScatterElements<axis=1>(x, i, u) }}"""
    backend.check(text, given=[data, indices, updates], expect=[expected], tolerance=0)


def test_scatter_leaves_other_slices_as_they_are(backend):
    data = np.full((4, 1), -0.0, np.float32)
    (result,) = backend.compile(rows_model("float", 4, 1, 1, "add")).run(
        [data, ints(2)[:, None], np.ones_like(data[:1])]
    )
    assert result.ravel().tobytes() == np.float32([-0.0, -0.0, 1, -0.0]).tobytes()


@pytest.mark.parametrize("element", ["float", "int64"])
def test_scatter_whose_updates_come_from_its_data(backend, element):
    """The kernel overwrites its data, which the updates, a second scatter and an output still need."""
    text = f"""({element}[40,3] x, int64[90] from, int64[90,1] to) => ({element}[] y, {element}[] z, {element}[] h) {{
      h = Add(x, x) m = Gather(h, from)
      y = ScatterND<reduction="add">(h, to, m) z = ScatterND<reduction="max">(h, to, m) }}"""
    backend.check(text)
    backend.check(text.replace(f", {element}[] z, {element}[] h", ""))


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(("operator", "index"), [("ScatterElements", [-2, 2]), ("ScatterND", [[1], [2]])])
def test_scatter_that_edits_a_shape(backend, operator, index):
    text = f"(float[n,4,6] x) => (float[] y) {{ s = Shape(x) t = {operator}(s, i, u) y = Reshape(x, t) }}"
    backend.compile(build(text, i=np.int64(index), u=ints(-1, 2))).check([normal(3, 4, 6)])


@pytest.mark.backends("cpu")
def test_profile_repeats_a_scatter_but_not_its_effect(backend):
    """The sums are indices, which would soon be out of range."""
    model = build("""(int64[4] x, int64[3] i, float[9] table) => (float[] y) {
      sums = ScatterElements<reduction="add">(x, i, i) y = Gather(table, sums) }""")
    (y,) = backend.compile(model).run([ints(0, 0, 0, 0), ints(1, 3, 3), np.arange(9, dtype="f4")], "--profile")
    assert y.tolist() == [0, 1, 0, 6]


def test_weighted_messages(backend):
    """As in a graph convolution, with an edge's two ends, negative indices and a weight for each edge."""
    text = """(float[50,8] x, int64[300] from, int64[300] to, float[300,1] w) => (float[] y) {
      a = Gather(x, from) b = Gather(x, to) d = Sub(a, b) m = Mul(d, w)
      i = Unsqueeze(to, one) y = ScatterND<reduction="add">(x, i, m) }"""
    backend.check(text, given=[normal(50, 8), *random.randint(-50, 50, (2, 300))], one=ints(1))


def test_messages_are_never_stored(backend):
    """A layer of a graph network: 2^22 messages would take 1 GB."""
    model = build("""(float[1000,64] x, int64[4194304] from, int64[4194304,1] to) => (float[] y) {
      m = Gather(x, from) s = Shape(m) e = Expand(to, s) y = ScatterElements<reduction="add">(x, e, m) }""")
    assert backend.compile(model).summary["workspace_bytes"] < 150 << 20


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("spacing", [1, 1 << 40])
def test_n_grams_of_a_large_pool(backend, spacing):
    """Tokens that lie close together are looked up in a table, and others are searched for."""
    grams = [np.unique(random.randint(-4, 9, (60, n)), axis=0) * spacing for n in (1, 2, 3)]
    starts = np.cumsum([0, *(g.size for g in grams[:2])]).tolist()
    model = build(f"""(int64[3,n] x) => (float[] y) {{
      y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=3, max_skip_count=2, ngram_counts={starts},
        ngram_indexes={random.permutation(sum(map(len, grams))).tolist()},
        pool_int64s={np.concatenate([g.ravel() for g in grams]).tolist()}>(x) }}""")
    artifact = backend.compile(model)
    for n in (1, 4, 500):
        artifact.check([random.randint(-6, 11, (3, n)) * spacing], tolerance=0)
