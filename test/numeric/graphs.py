"""Builds graphs from Python functions, and runs them on a test's back end.

y, = evaluate(backend, lambda x, w: x @ w, normal(4, 8), normal(8, 2))
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import atlas
from harness import Backend, succeed


def trace(function, *arrays):
    """The graph of `function` on an input for each array. It returns a tensor, or several."""
    graph = atlas.GraphBuilder()
    results = function(*(graph.input(f"x{i}", array.shape, array.dtype) for i, array in enumerate(arrays)))
    for i, result in enumerate([results] if isinstance(results, atlas.Tensor) else results):
        graph.output(f"y{i}", result)
    return graph


@dataclass
class Compiled:
    backend: Backend
    path: Path
    summary: dict

    def session(self):
        return atlas.Session(self.path, self.backend.device)

    def __call__(self, *arrays):
        if self.backend.runner == "atlas-run":
            session = self.session()
            return session.run(
                None, {info.name: array for info, array in zip(session.get_inputs(), arrays, strict=True)}
            )
        folder = self.backend.fresh_folder()
        command = [self.backend.runner, self.path, "--device", self.backend.device, "--output-dir", folder]
        for i, array in enumerate(arrays):
            np.save(folder / f"input_{i}.npy", array)
            command += ["--input", folder / f"input_{i}.npy"]
        succeed(*command)
        return [np.load(folder / f"output_{i}.npy") for i in range(len(list(folder.glob("output_*"))))]


def compile_for(backend, model, precision="fp32", **options):
    path = backend.fresh_folder() / "graph.atlas"
    return Compiled(backend, path, atlas.compile(model, path, target=backend.target, precision=precision, **options))


def evaluate(backend, function, *arrays, precision="fp32"):
    return compile_for(backend, trace(function, *arrays), precision)(*arrays)


def distance(actual, expected):
    """The relative L2 error."""
    assert actual.shape == np.shape(expected)
    return np.linalg.norm(np.ravel(actual.astype(np.float64) - expected)) / np.linalg.norm(np.ravel(expected))


def assert_near(actual, expected, bound=1e-5):
    """Compares lists of arrays. `pytest -rP` shows the errors."""
    errors = [distance(*pair) for pair in zip(actual, expected, strict=True)]
    print("errors:", *(f"{error:.1e}" for error in errors))
    assert np.max(errors) <= bound, errors
