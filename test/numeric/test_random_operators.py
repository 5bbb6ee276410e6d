"""Operators that draw random numbers. Their bounds are five standard errors, or a significance of 1e-6."""

import concurrent.futures
import math
import subprocess
import sys

import numpy as np
import pytest

import atlas
from harness import assert_refused, build, floats, normal

pytestmark = [pytest.mark.usefixtures("model_cache"), pytest.mark.backends("cpu", "cuda")]

COUNT = 100_000
ERROR = 5 / math.sqrt(COUNT)
UNIFORM = f"() => (float[{COUNT}] y) {{ y = RandomUniform<shape=[{COUNT}]>() }}"


def start(backend, text, seed=1, **constants):
    return atlas.Session(build(text, 22, **constants), backend.device, seed=seed, precision="fp32")


def draw(backend, text, seed=1, **constants):
    return start(backend, text, seed, **constants).run(None, {})


def assert_uniform(values):
    """By Kolmogorov and Smirnov's test."""
    ranks = (np.arange(values.size) + 0.5) / values.size
    assert np.abs(np.sort(values, axis=None) - ranks).max() < 2.7 / math.sqrt(values.size)


def assert_unrelated(*samples):
    correlations = np.corrcoef(np.reshape(samples, (len(samples), -1)))
    assert np.abs(correlations - np.eye(len(samples))).max() < ERROR


@pytest.mark.parametrize(("name", "dtype"), [("float", 1), ("double", 11), ("float16", 10)])
def test_uniform(backend, name, dtype):
    text = f"() => ({name}[] y) {{ y = RandomUniform<shape=[100, 1000], low=-1.0, high=3.0, dtype={dtype}>() }}"
    (values,) = draw(backend, text)
    assert values.shape == (100, 1000)
    assert values.min() >= -1 and values.max() <= 3
    assert_uniform((np.float64(values) + 1) / 4)
    assert_unrelated(values, np.roll(values, 1, 0), np.roll(values, 1, 1))


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_normal_in_the_shape_of_an_input(backend, name, dtype):
    model = build(f"({name}[n,10] x) => ({name}[n,10] y) {{ y = RandomNormalLike<mean=2.0, scale=3.0>(x) }}")
    session = atlas.Session(model, backend.device, seed=2, dims={"n": (0, COUNT)})
    assert session.run(None, {"x": np.zeros((0, 10), dtype)})[0].shape == (0, 10)
    (values,) = session.run(None, {"x": np.zeros((COUNT // 10, 10), dtype)})
    assert values.dtype == dtype
    assert_uniform((1 + np.vectorize(math.erf)((values - 2) / (3 * math.sqrt(2)))) / 2)


def test_bernoulli(backend):
    chances = floats(0, 0.1, 0.5, 1)
    text = "() => (bool[] y) { p = Expand(chances, shape) y = Bernoulli<dtype=9>(p) }"
    shares = draw(backend, text, chances=chances, shape=np.int64([COUNT, 4]))[0].mean(0)
    assert (np.abs(shares - chances) <= ERROR * np.sqrt(chances * (1 - chances))).all()


def test_multinomial(backend):
    logits = np.float32([[0, 1, -np.inf, 2, -np.inf], [-np.inf, 500, 500, 0, 499]])
    (classes,) = draw(backend, f"() => (int32[] y) {{ y = Multinomial<sample_size={COUNT}>(x) }}", x=logits)
    weights = np.exp(np.float64(logits - logits.max(1, keepdims=True)))
    chances = weights / weights.sum(1, keepdims=True)
    shares = np.array([np.bincount(row, minlength=5) for row in classes]) / COUNT
    assert (np.abs(shares - chances) <= ERROR * np.sqrt(chances * (1 - chances))).all()


def test_dropout_in_training(backend):
    x = normal(COUNT)
    text = "() => (float[] y, bool[] kept) { y, kept = Dropout(x, ratio, training) }"
    y, kept = draw(backend, text, x=x, ratio=np.float32(0.25), training=np.True_)
    assert abs(kept.mean() - 0.75) < ERROR / 2
    np.testing.assert_allclose(y, x * kept / 0.75, rtol=1e-6)


def test_multinomial_of_logits_that_are_not_finite(backend):
    logits = np.float32([[0, np.inf, -np.inf], [0, np.nan, -50], [np.inf, np.inf, 9], [-np.inf] * 3])
    model = build("(float[4,3] x) => (int32[] y) { y = Multinomial<sample_size=200>(x) }", 22)
    (classes,) = atlas.Session(model, backend.device, seed=1).run(None, {"x": logits})
    assert [set(row) for row in classes] == [{1}, {0}, {0, 1}, {0, 1, 2}]


def test_dropouts_differ_unless_they_share_a_seed(backend):
    nodes = " ".join(f"{name} = Dropout<seed={seed}>(x, ratio, training)" for name, seed in zip("abc", (1, 2, 2)))
    text = f"() => (float[] a, float[] b, float[] c) {{ {nodes} }}"
    a, b, c = draw(backend, text, x=np.ones(COUNT, np.float32), ratio=np.float32(0.5), training=np.True_)
    assert_unrelated(a, b)
    np.testing.assert_array_equal(b, c)


def test_a_random_size(backend):
    text = """() => (float[] y, int64[] size) {
        r = RandomUniform<shape=[1], high=6.0>() size = Cast<to=7>(r) y = ConstantOfShape(size) }"""
    session = start(backend, text)
    runs = [session.run(None, {}) for _ in range(60)]
    assert {(len(y), size.item()) for y, size in runs} == {(n, n) for n in range(6)}


def test_runs_and_seeds_differ_and_a_reset_repeats_them(backend):
    session = start(backend, UNIFORM)
    assert ([x.name for x in session.get_inputs()], [y.name for y in session.get_outputs()]) == ([], ["y"])
    runs = [session.run(None, {})[0] for _ in range(3)]
    assert_unrelated(*runs, *draw(backend, UNIFORM, seed=0), *draw(backend, UNIFORM, seed=2**64 - 1))
    session.reset_state()
    np.testing.assert_array_equal([session.run(None, {})[0] for _ in range(3)], runs)


def test_with_no_seed_every_run_draws_its_own(backend):
    session = start(backend, UNIFORM, seed=None)
    runs = [each.run(None, {})[0] for each in (session, session, session.fork(), start(backend, UNIFORM, seed=None))]
    session.reset_state()
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        runs += threads.map(lambda _: session.run(None, {})[0], range(4))
    assert_uniform(runs[0])
    assert_unrelated(*runs)


def test_with_no_seed_the_state_repeats_a_run(backend):
    session = start(backend, UNIFORM, seed=None)
    for _ in range(2):
        state, first = session.get_state(), session.run(None, {})
        session.set_state(state)
        np.testing.assert_array_equal(session.run(None, {}), first)


def test_a_nodes_own_seed_repeats_it(backend):
    nodes = f"a = RandomUniform<shape=[{COUNT}], seed=5.0>() b = RandomUniform<shape=[{COUNT}]>()"
    sessions = [start(backend, f"() => (float[] a, float[] b) {{ {nodes} }}", seed=None) for _ in range(2)]
    (a, b), (same, other) = (session.run(None, {}) for session in sessions)
    np.testing.assert_array_equal(a, same)
    assert_unrelated(a, b, other, sessions[0].run(None, {})[0])


@pytest.mark.backends("cpu")
def test_one_artifact_draws_other_numbers_in_each_process(backend):
    first, second = (backend.compile(build(UNIFORM)).path for _ in range(2))
    assert first.read_bytes() == second.read_bytes()
    script = """if True:
        import os, sys, atlas
        session = atlas.Session(sys.argv[1], "cpu", threads=1)
        draw = lambda: print(*session.run(None, {})[0][:4], flush=True)
        draw()
        for _ in range(2):
            if os.fork() == 0:
                draw()
                os._exit(0)
            os.wait()
        draw()"""
    lines = [subprocess.check_output([sys.executable, "-c", script, first], text=True).splitlines() for _ in range(2)]
    assert len({*lines[0], *lines[1]}) == 8


def test_the_numbers_are_those_of_splitmix64(backend):
    """So they are the same on every device."""

    def scramble(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    def number_at(key, position):
        return scramble(key + position * 0x9E3779B97F4A7C15)

    assert scramble(0) == 0xE220A8397B1DCDAF
    key = number_at(number_at(scramble(7), 0), 2**64 - 1)
    expected = [(number_at(key, i) >> 40) / 2**24 for i in range(100)]
    assert draw(backend, UNIFORM, seed=7)[0][:100].tolist() == expected


def test_nodes_differ_unless_they_share_a_seed(backend):
    nodes = " ".join(
        f"{name} = RandomNormal<shape=[{COUNT}]{seed}>()"
        for name, seed in zip("abcde", ("", "", ", seed=1.0", ", seed=2.0", ", seed=2.0"))
    )
    *different, same = draw(backend, f"() => (float[] a, float[] b, float[] c, float[] d, float[] e) {{ {nodes} }}")
    assert_unrelated(*different)
    np.testing.assert_array_equal(same, different[-1])


def test_every_user_of_a_node_sees_the_same_numbers(backend):
    text = """() => (float[] r, float[] product, float[] total) {
        r = RandomNormal<shape=[64, 32]>() product = MatMul(r, w) total = ReduceSum(r) }"""
    r, product, total = draw(backend, text, w=np.eye(32, dtype=np.float32))
    np.testing.assert_allclose(product, r, rtol=1e-6)
    np.testing.assert_allclose(total.item(), r.sum(dtype=np.float64), atol=1e-3)


def test_iterations_differ(backend):
    text = f"""() => (float[] y) {{
        y = Loop(three, "") <body = outer (int64 i, bool go) => (bool more, float[] rows) {{ more = Identity(go)
            rows = Loop(three, "") <body = inner (int64 j, bool on) => (bool again, float[] row) {{
                again = Identity(on) row = RandomUniform<shape=[{COUNT}]>() }}> }}> }}"""
    session = start(backend, text, three=np.int64(3))
    assert_unrelated(*np.reshape([session.run(None, {}) for _ in range(2)], (18, COUNT)))


def test_unrolled_iterations_differ_though_they_share_a_seed(backend):
    text = f"""() => (float[] last, float[] rows) {{
        last, rows = Loop(three, "", zero) <body = b (int64 i, bool go, float[] v) => (bool on, float[] w, float[] r) {{
            on = Identity(go) r = RandomUniform<shape=[{COUNT}], seed=1.0>() w = Add(v, r) }}> }}"""
    assert_unrelated(*draw(backend, text, three=np.int64(3), zero=np.float32(0))[1])


def test_a_peeled_iteration_differs_from_the_rest(backend):
    text = f"""() => (float[] last, float[] rows) {{
        last, rows = Loop(many, "", zero) <body = b (int64 i, bool go, float[] v) => (bool on, float[] w, float[] r) {{
            on = Less(i, two) r = RandomUniform<shape=[{COUNT}], seed=1.0>() w = Add(v, r) }}> }}"""
    assert_unrelated(*draw(backend, text, many=np.int64(99), two=np.int64(2), zero=np.float32(0))[1])


def test_beside_other_state(backend):
    model = build("(float[5] sum) => (float[5] next, float[5] r) { r = RandomUniformLike(sum) next = Add(sum, r) }")
    session = atlas.Session(model, backend.device, seed=3, state={"sum": "next"})
    first, second = (session.run(None, {})[0] for _ in range(2))
    np.testing.assert_array_equal(session.get_state()["sum"], first + second)
    assert session.get_state()["random.runs"] == 2


def test_the_count_keeps_out_of_the_way_of_other_state(backend):
    model = build("""(float[5] "random.runs") => (float[5] "random.runs_out", float[5] r) {
        r = RandomUniformLike("random.runs") "random.runs_out" = Add("random.runs", r) }""")
    session = atlas.Session(model, backend.device, seed=3, state={"*": "*_out"})
    first, second = (session.run(None, {})[0] for _ in range(2))
    np.testing.assert_array_equal(session.get_state()["random.runs"], first + second)
    assert session.get_state()["random.runs_"] == 2


@pytest.mark.parametrize(
    ("node", "flags", "message"),
    [
        ("Dropout(x, one, yes)", "--seed 0", "its ratio cannot be 1"),
        ("RandomUniformLike<dtype=7>(x)", "--seed 0", "it cannot draw int64"),
        ("RandomUniform<shape=[-1]>()", "--seed 0", "-1"),
        ("RandomNormalLike(x)", "--seed 0 --pipeline-parallel 2", "random numbers cannot be split"),
        ("Multinomial(x)", "--seed 0", "must be a matrix"),
    ],
)
def test_refusals(tmp_path, node, flags, message):
    model = build(f"(float[4] x) => (float[] y) {{ y = {node} }}", one=np.float32(1), yes=np.True_)
    assert_refused(tmp_path, model, message, flags=flags)


def test_a_seed_is_a_whole_number(tmp_path):
    assert_refused(tmp_path, build(UNIFORM), "'-1' is not a whole number", flags="--seed=-1", status=2)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(
    ("tensor", "result", "message"),
    [("tensor<i64>", "", "is not state"), ("tensor<4xi64>", "{atlas.replaces = 0}", "not a scalar int64")],
)
def test_only_a_scalar_of_state_can_be_random(backend, tmp_path, tensor, result, message):
    (source := tmp_path / "model.mlir").write_text(f"""
        func.func @main(%key: {tensor} {{atlas.random}}) -> ({tensor} {result}, {tensor}) {{
          %next = atlas.binary add %key, %key : {tensor}
          return %next, %key : {tensor}, {tensor}
        }}""")
    with pytest.raises(atlas.Error, match=message):
        atlas.Session(source, backend.device)
