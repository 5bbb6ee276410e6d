"""The library's graphs in NumPy and float64, written from their formulas and sharing nothing with them."""

import functools
import itertools
import math

import numpy as np


def in_float64(function):
    def upcast(value):
        if isinstance(value, dict):
            return {name: upcast(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [upcast(item) for item in value]
        return value.astype(np.float64) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value

    return functools.wraps(function)(lambda *arguments, **options: function(*upcast(arguments), **options))


@in_float64
def powers(x, degree):
    return [x**i for i in range(1, degree + 1)]


@in_float64
def monomials(x, degree, coefficients=None):
    terms = [
        (coefficients[i] if coefficients else 1 / math.factorial(i)) * x[..., list(factors)].prod(-1)
        for i in range(degree + 1)
        for factors in itertools.combinations_with_replacement(range(x.shape[-1]), i)
    ]
    return np.stack(terms, -1)


@in_float64
def fourier_features(x, count, average):
    waves = [[wave(np.pi * f / count * x) for f in range(1, count + 1)] for wave in (np.cos, np.sin)]
    return np.concatenate([np.mean(w, 0) if average else np.concatenate(w, -1) for w in waves], -1)


ACTIVATIONS = {
    "gelu": lambda z: 0.5 * z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))),
    "relu": lambda z: z * (z.real > 0),
    "silu": lambda z: z / (1 + np.exp(-z)),
    "leaky_relu": lambda z: np.where(z > 0, z, 0.01 * z),
    "none": lambda z: z,
}
ACTIVATIONS["swish"] = ACTIVATIONS["silu"]


@in_float64
def deep_memory(x, weights, activation="gelu"):
    w1, b1, w2, b2, residual = weights
    return ACTIVATIONS[activation](x @ w1 + b1) @ w2 + b2 + x @ residual


@in_float64
def omega_loss(features, values, gates, weights, activation="gelu"):
    return (gates * ((deep_memory(features, weights, activation) - values) ** 2).sum(-1)).sum()


@in_float64
def omega_gradient(features, values, gates, weights, activation="gelu"):
    w1, b1, w2, _, _ = weights
    x, values, gates = features.reshape(gates.size, -1), values.reshape(gates.size, -1), gates.reshape(-1, 1)
    z, error = x @ w1 + b1, 2 * gates * (deep_memory(x, weights, activation) - values)
    # A complex step gives the activation's slope to full precision, with no formula for it.
    delta = error @ w2.T * ACTIVATIONS[activation](z + 1e-30j).imag * 1e30
    return [x.T @ delta, delta.sum(0), ACTIVATIONS[activation](z).T @ error, error.sum(0), x.T @ error]


@in_float64
def orthogonalize(g):
    if g.shape[0] > g.shape[1]:
        return orthogonalize(g.T).T
    x = g / (np.linalg.norm(g) + 1e-7)
    for _ in range(5):
        a = x @ x.T
        x = 3.4445 * x + (-4.7750 * a + 2.0315 * a @ a) @ x
    return x


@in_float64
def muon_step(weight, velocity, gradient, momentum=0.9, decay=1.0, rate=1e-3):
    velocity = momentum * velocity + gradient
    return decay * weight - rate * (orthogonalize(velocity) if weight.ndim == 2 else velocity), velocity


class LearningMemory:
    def __init__(self, weights, window, degree=3, **muon):
        self.weights, self.velocities = weights, [np.zeros(weight.shape) for weight in weights]
        self.window, self.degree, self.muon, self.history = window, degree, muon, []

    def step(self, queries, keys, values, gates):
        recalled = deep_memory(sum(powers(queries, self.degree)), self.weights)
        self.history.append((sum(powers(keys, self.degree)), values, gates))
        window = [np.concatenate(part, 1)[:, -self.window :] for part in zip(*self.history)]
        loss, gradients = omega_loss(*window, self.weights), omega_gradient(*window, self.weights)
        steps = [muon_step(*three, **self.muon) for three in zip(self.weights, self.velocities, gradients)]
        self.weights, self.velocities = map(list, zip(*steps))
        return recalled, loss


KERNELS = {
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "laplacian": lambda r: np.exp(-r),
    "cauchy": lambda r: 1 / (1 + r**2),
}


@in_float64
def kernel_matrix(x, y, kernel, bandwidth, periods=None):
    gaps = np.abs(x[:, None] - y)
    if periods is not None:
        gaps = np.minimum(gaps, periods - gaps)
    return KERNELS[kernel](np.linalg.norm(gaps, axis=-1) / bandwidth)


def grid_points(grid, spacing):
    return np.array(list(itertools.product(*map(range, grid)))) * spacing


@in_float64
def nystrom(x, values, landmarks, kernel, bandwidth):
    cross, inner = (kernel_matrix(points, landmarks, kernel, bandwidth) for points in (x, landmarks))
    return cross @ np.linalg.solve(inner + 1e-6 * np.eye(len(landmarks)), cross.T @ values)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def linear(x, weights, name):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


@in_float64
def classifier(x, weights):
    for layer in range(0, len(weights), 2):
        x = linear(np.maximum(x, 0) if layer else x, weights, layer)
    return softmax(x)


@in_float64
def transformer(ids, weights, layers, heads, causal):
    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["embed.weight"][ids]
    _, length, width = x.shape
    angles = np.arange(length)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    x = x + np.stack([np.sin(angles), np.cos(angles)], -1).reshape(length, width)
    for block in (f"blocks.{layer}" for layer in range(layers)):
        q, k, v = (np.stack(np.split(linear(x, weights, f"{block}.{name}"), heads, -1)) for name in "qkv")
        scores = q @ k.swapaxes(-1, -2) / np.sqrt(width / heads)
        if causal:
            scores += np.triu(np.full((length, length), -np.inf), 1)
        x = norm(x + linear(np.concatenate(softmax(scores) @ v, -1), weights, f"{block}.o"), f"{block}.norm1")
        inner = np.maximum(linear(x, weights, f"{block}.ffn.0"), 0)
        x = norm(x + linear(inner, weights, f"{block}.ffn.2"), f"{block}.norm2")
    return softmax(linear(x, weights, "head"))


def resampling_matrix(before, after, upsample):
    positions = np.arange(after)
    if upsample == "nearest":
        return np.eye(before)[positions * before // after]
    sources = np.clip((positions + 0.5) * before / after - 0.5, 0, before - 1)
    return np.maximum(1 - np.abs(sources[:, None] - np.arange(before)), 0)


@in_float64
def feature_pyramid(levels, weights, activation, upsample):
    def channels(name):
        return weights[name][:, None, None]

    def convolve(x, name):
        side = weights[f"{name}.weight"].shape[-1]
        padded = np.pad(x, [(0, 0), (0, 0), (side // 2,) * 2, (side // 2,) * 2])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (2, 3))
        return np.einsum("nchwij,ocij->nohw", windows, weights[f"{name}.weight"]) + channels(f"{name}.bias")

    merged = []
    for i, level in reversed(list(enumerate(levels))):
        x, norm = convolve(level, f"lateral.{i}.0"), f"lateral.{i}.1"
        x = (x - channels(f"{norm}.running_mean")) / np.sqrt(channels(f"{norm}.running_var") + 1e-5)
        x = ACTIVATIONS[activation](x * channels(f"{norm}.weight") + channels(f"{norm}.bias"))
        if merged:
            rows, columns = (resampling_matrix(merged[0].shape[a], x.shape[a], upsample) for a in (2, 3))
            x = x + rows @ merged[0] @ columns.T
        merged.insert(0, x)
    return [convolve(x, f"output.{i}") for i, x in enumerate(merged)]
