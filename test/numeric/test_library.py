"""The library's features, memory, iterations and models, against their formulas in float64."""

import numpy as np
import pytest

import atlas
import formulas
from atlas import library
from graphs import assert_near, compile_for, distance, evaluate, trace
from harness import normal, random

pytestmark = pytest.mark.backends("cpu", "cuda")

# An orthogonalising step multiplies a small singular value, and so an error in it, by at most 3.4445. Five make 485,
# and float32 rounds by 2^-24. In float16, each of the 15 products rounds its result by 2^-11, and those errors add up.
ORTHOGONAL_BOUND = 3.4445**5 * 2.0**-24
ORTHOGONAL_BOUND_FP16 = 15 * 2.0**-11


def memory_weights(width, hidden, out):
    shapes = [(width, hidden), (hidden,), (hidden, out), (out,), (width, out)]
    return library.Memory(*(normal(*shape, scale=shape[0] ** -0.5) for shape in shapes))


def gates_for(*shape):
    return random.uniform(size=shape).astype(np.float32)


def test_features(backend):
    x, scales = normal(3, 7, 5), [2, -1, 0.5]

    def graph(x):
        yield from (library.polynomial_features(x, degree) for degree in (1, 3, 4))
        yield library.polynomial_features(x, 3, "concat", scales)
        yield library.polynomial_features(x, 4, "monomials")
        yield library.polynomial_features(x, 2, "monomials", scales)
        yield from (library.fourier_features(x, 6, average) for average in (False, True))

    expected = [
        *(sum(formulas.powers(x, degree)) for degree in (1, 3, 4)),
        np.concatenate([scale * power for scale, power in zip(scales, formulas.powers(x, 3))], -1),
        formulas.monomials(x, 4),
        formulas.monomials(x, 2, scales),
        *(formulas.fourier_features(x, 6, average) for average in (False, True)),
    ]
    assert expected[4].shape[-1] == 126  # C(5 + 4, 4)
    assert_near(evaluate(backend, graph, x), expected)


@pytest.mark.parametrize("activation", ["gelu", "relu", "silu"])
def test_memory_and_its_gradient(backend, activation):
    weights, window = memory_weights(24, 40, 16), (normal(3, 11, 24), normal(3, 11, 16), gates_for(3, 11))

    def graph(features, values, gates):
        loss, gradient = library.omega_gradient(features, values, gates, weights, activation)
        return library.deep_memory(features, weights, activation), loss, *gradient

    recalled, loss, *gradient = evaluate(backend, graph, *window)
    expected = formulas.deep_memory(window[0], weights, activation), formulas.omega_loss(*window, weights, activation)
    assert_near([recalled, loss], expected)
    assert_near(gradient, formulas.omega_gradient(*window, weights, activation))

    def loss_after(which, index, step):
        moved = [weight.astype(np.float64) for weight in weights]
        moved[which][index] += step
        return formulas.omega_loss(*window, moved, activation)

    differences = [
        np.reshape([(loss_after(n, i, 1e-6) - loss_after(n, i, -1e-6)) / 2e-6 for i in np.ndindex(w.shape)], w.shape)
        for n, w in enumerate(weights)
    ]
    assert_near(gradient, differences)


def test_memory_in_float16(backend):
    weights = library.Memory(*(weight.astype(np.float16) for weight in memory_weights(128, 64, 128)))
    x = normal(2, 100, 128, dtype=np.float16)
    recalled = evaluate(backend, lambda x: library.deep_memory(x, weights), x, precision="tf32")
    assert_near(recalled, [formulas.deep_memory(x, weights)], 2 * 2.0**-11)


@pytest.mark.parametrize(
    ("dtype", "precision", "bound"), [("float32", "fp32", ORTHOGONAL_BOUND), ("float16", "tf32", ORTHOGONAL_BOUND_FP16)]
)
def test_orthogonalize(backend, dtype, precision, bound):
    matrices = [normal(*shape, dtype=dtype) for shape in ((48, 136), (136, 48), (64, 64))]
    results = evaluate(backend, lambda *xs: map(library.orthogonalize, xs), *matrices, precision=precision)
    assert_near(results, map(formulas.orthogonalize, matrices), bound)
    singular = np.linalg.svd(results[0].astype(np.float64), compute_uv=False)
    assert singular.min() > 0.65 and singular.max() < 1.25


def test_muon_step(backend):
    matrix, bias = [normal(20, 12) for _ in range(3)], [normal(12) for _ in range(3)]
    options = {"momentum": 0.5, "decay": 0.1, "rate": 2.0}
    results = evaluate(
        backend, lambda *xs: (*library.muon_step(*xs[:3], **options), *library.muon_step(*xs[3:])), *matrix, *bias
    )
    assert_near(results, (*formulas.muon_step(*matrix, **options), *formulas.muon_step(*bias)), ORTHOGONAL_BOUND)


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_inverse(backend, precision):
    """The last steps are in float32 either way, so the error is that of a stable method: a few of κ 2^-24."""
    order, condition = 96, 100
    left, right = (np.linalg.qr(normal(order, order, dtype=np.float64))[0] for _ in range(2))
    matrix = (left * np.geomspace(1, condition, order) @ right).astype(np.float32)
    inverse, residual, early, early_residual = evaluate(
        backend, lambda a: (*library.inverse(a, condition), *library.inverse(a, steps=8)), matrix, precision=precision
    )
    exact = matrix.astype(np.float64)
    assert_near([inverse], [np.linalg.inv(exact)], condition * 2.0**-24)
    assert residual / order**0.5 < 2 * condition * 2.0**-24
    assert_near([early_residual], [np.linalg.norm(np.eye(order) - exact @ early)])


def memory_graph(weights, batch, tokens, dtype="float32", **options):
    graph = atlas.GraphBuilder()
    graph.load_weights(weights._asdict())
    tokens = graph.dim("tokens", *tokens)
    (width, hidden), out = weights.w1.shape, len(weights.b2)
    shapes = {
        "q": (batch, tokens, width),
        "k": (batch, tokens, width),
        "v": (batch, tokens, out),
        "gates": (batch, tokens),
    }
    recalled, loss = library.memory_step(
        *(graph.input(*item, dtype) for item in shapes.items()), hidden=hidden, **options
    )
    graph.output("recalled", recalled)
    graph.output("loss", loss)
    return graph


@pytest.mark.parametrize(
    ("dtype", "precision", "bound"), [("float32", "fp32", ORTHOGONAL_BOUND), ("float16", "tf32", ORTHOGONAL_BOUND_FP16)]
)
def test_memory_step(backend, dtype, precision, bound):
    """Chunks are both shorter and longer than the window. The weights are compared by how far they have moved."""
    weights, options = memory_weights(16, 32, 24), {"window": 20, "rate": 0.01}
    session = compile_for(backend, memory_graph(weights, 2, (1, 32), dtype, **options), precision).session()
    model = formulas.LearningMemory(weights, **options)
    assert [info.name for info in session.get_inputs()] == ["q", "k", "v", "gates"]
    for tokens in (18, 7, 32, 1):
        chunk = [normal(2, tokens, width, scale=0.5) for width in (16, 16, 24)] + [gates_for(2, tokens)]
        chunk = [part.astype(dtype) for part in chunk]
        assert_near(session.run(None, dict(zip(["q", "k", "v", "gates"], chunk))), model.step(*chunk), bound)
    state = session.get_state()
    moves = [state[name] - weight for name, weight in weights._asdict().items()]
    assert_near(moves, [after - before for after, before in zip(model.weights, weights)], bound)
    assert_near([state[f"{name}.momentum"] for name in weights._fields], model.velocities, bound)
    session.reset_state()
    assert np.array_equal(session.get_state()["w1"], weights.w1)


def test_a_mistake_leaves_no_state_behind():
    graph = atlas.GraphBuilder()
    x, options = graph.input("x", (1, 4, 8)), {"hidden": 4, "window": 4, "seed": 0}
    with pytest.raises(atlas.Error, match="its activation is 'elu'"):
        library.memory_step(x, x, x, x[..., 0], activation="elu", **options)
    graph.output("y", x)
    assert "w1" not in str(graph)


def bytes_copied(session):
    """To the device and from it."""
    counters = session._general.contexts.counters()
    return counters["uploaded_bytes"], counters["downloaded_bytes"]


def test_recall_improves_as_the_memory_reads(backend):
    keys, values = normal(1, 24, 16, scale=0.4), normal(1, 24, 16)
    graph = memory_graph(memory_weights(16, 64, 16), 1, (24, 24), window=24, rate=0.02, momentum=0.5)
    session = compile_for(backend, graph).session()
    feed = {"q": keys, "k": keys, "v": values, "gates": np.full((1, 24), 1 / 24, np.float32)}
    errors = [distance(session.run(["recalled"], feed)[0], values) for _ in range(121)][::30]
    assert errors[:3] == sorted(errors[:3], reverse=True) and errors[-1] < errors[0] / 5, errors
    # The inputs and the outputs travel, and nothing else.
    travelling = 121 * sum(array.nbytes for array in feed.values()), 121 * (values.nbytes + 4)
    assert bytes_copied(session) == (travelling if backend.device == "cuda" else (0, 0))


def with_drawn_weights(backend, function, names, *arrays):
    """The function's results, and the weights that it drew."""

    def graph(*inputs):
        return *function(*inputs), *map(inputs[0].graph.weight, names)

    results = evaluate(backend, graph, *arrays)
    return results[: -len(names)], dict(zip(names, results[-len(names) :]))


def layers(*names):
    return [f"{name}.{part}" for name in names for part in ("weight", "bias")]


def test_classifier(backend):
    x, weights = normal(9, 30), {}
    for name, (out, width) in {"0": (40, 30), "2": (24, 40), "4": (10, 24)}.items():
        weights |= {f"{name}.weight": normal(out, width, scale=0.3), f"{name}.bias": normal(out)}

    def graph(x):
        x.graph.load_weights(weights, prefix="net.")
        return library.classifier(x, (40, 24, 10), prefix="net.")

    assert_near(evaluate(backend, graph, x), [formulas.classifier(x, weights)])


@pytest.mark.parametrize("causal", [False, True])
def test_transformer(backend, causal):
    parts = ("q", "k", "v", "o", "norm1", "norm2", "ffn.0", "ffn.2")
    names = ["embed.weight", *layers("head", *(f"blocks.{i}.{part}" for i in range(2) for part in parts))]
    ids, options = random.randint(50, size=(2, 19)), {"layers": 2, "heads": 2, "causal": causal}
    results, weights = with_drawn_weights(
        backend, lambda ids: [library.transformer(ids, vocabulary=50, width=32, seed=1, **options)], names, ids
    )
    assert_near(results, [formulas.transformer(ids, weights, **options)])


@pytest.mark.parametrize(
    ("activation", "upsample"),
    [("relu", "bilinear"), ("leaky_relu", "nearest"), ("swish", "nearest"), ("none", "bilinear")],
)
def test_feature_pyramid(backend, activation, upsample):
    levels = [normal(2, 6, 13, 10), normal(2, 12, 5, 5), normal(2, 20, 2, 3)]
    names = layers(*(name.format(i) for i in range(3) for name in ("lateral.{}.0", "lateral.{}.1", "output.{}")))
    names += [f"lateral.{i}.1.running_{name}" for i in range(3) for name in ("mean", "var")]
    options = {"activation": activation, "upsample": upsample}
    results, weights = with_drawn_weights(
        backend, lambda *levels: library.feature_pyramid(levels, channels=8, seed=2, **options), names, *levels
    )
    assert_near(results, formulas.feature_pyramid(levels, weights, **options))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: library.polynomial_features(x, 5), "degree must be from 1 to 4, not 5"),
        (lambda x: library.polynomial_features(x, 2, coefficients=[1]), "a coefficient for each degree from 1 to 2"),
        (lambda x: library.polynomial_features(x.astype("int32")), "must be floats, not int32"),
        (library.inverse, r"\[4, 6\] is not square"),
        (library.classifier, "no weight '0.weight'"),
        (lambda x: library.classifier(x, sed=1), "no option 'sed'; it has widths"),
        (lambda x: library.deep_memory(x, memory_weights(5, 3, 2)), r"cannot multiply \[4, 6\] by \[5, 3\]"),
        (lambda x: library.omega_gradient(x, x, x, memory_weights(6, 3, 6)), r"gates must have the shape \[4\]"),
        (lambda x: library.direct_operator(x, x, bandwidth=0), "bandwidth must be positive"),
        (lambda x: library.direct_operator(x, x, bandwidth=1e-30), "bandwidth must be 1e-18 or more"),
        (lambda x: library.kernel_operator(None, x, grid=(-2, -2)), "extent of the grid must be positive"),
        (lambda x: library.kernel_operator(x, x, x), "the sample must be a constant"),
        (lambda x: library.direct_operator(x, x.T), r"values must have the shape \[4, 4\]"),
        (lambda x: library.nystrom_operator(x, x, landmarks=5), "cannot pick 5 landmarks from 4 points"),
        (lambda x: library.kernel_operator(x, x, method="fft"), "needs a grid"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(atlas.Error, match=rf"^\w+.py:\d+: \w+: .*{message}"):
        trace(function, normal(4, 6))
