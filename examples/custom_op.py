"""Two ops of one's own: an activation that fuses into a matmul, and a median filter with a kernel to itself."""

import tempfile
from pathlib import Path

import numpy as np

import atlas
from drawing import parse_arguments

# No shapes in the signature make it elementwise. Its source is plain C++, and so serves the CPU too.
snake = atlas.CustomOp(
    "snake",
    "T -> T",
    """
    __device__ T snake(T x) {
      T wave = sin(frequency * x);
      return x + wave * wave / frequency;
    }""",
    cpu="same",
    attributes={"frequency": 1.0},
)

MEDIAN = """
    // The element that as many others precede as follow.
    __device__ float median_of(const float *window) {
      for (int i = 0;; ++i) {
        int below = 0;
        for (int j = 0; j < taps; ++j)
          below += window[j] < window[i] || (window[j] == window[i] && j < i);
        if (below == taps / 2 || i == taps - 1)
          return window[i];
      }
    }"""

# The signature is the shape rule. The function takes the tensors, and then the sizes that the signature names.
median = atlas.CustomOp(
    "median",
    "float32[*rows, n] -> float32[*rows, n - taps + 1]",
    MEDIAN
    + """
    __global__ void median(const float *x, float *y, int rows, int n) {
      int row = blockIdx.x, length = n - taps + 1, i = blockIdx.y * blockDim.x + threadIdx.x;
      if (i < length)
        y[row * length + i] = median_of(x + row * n + i);
    }""",
    cpu=MEDIAN
    + """
    void median(const float *x, float *y, int rows, int n) {
      for (int row = 0; row < rows; ++row)
        for (int i = 0; i + taps <= n; ++i)
          *y++ = median_of(x + row * n + i);
    }""",
    attributes={"taps": int},
    grid=("rows", "ceildiv(n - taps + 1, 128)"),
    threads=128,
)


def main() -> None:
    arguments = parse_arguments(__doc__)
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.1, (252, 64)).astype(np.float32)

    graph = atlas.GraphBuilder()
    signals = graph.input("signals", (graph.dim("batch", 1, 512), 256))
    smooth = median(signals, taps=5)
    graph.output("smooth", smooth)
    graph.output("features", snake(smooth @ weights, frequency=2) * 0.5)

    with tempfile.TemporaryDirectory() as folder:
        summary = atlas.compile(graph, Path(folder, "graph.atlas"), target="portable")
    print(f"the median, a matmul, the activation and a scaling take {summary['kernels']} launches")

    clean = np.sin(np.linspace(0, 6, 256) * random.uniform(0.5, 2, (100, 1))).astype(np.float32)
    noisy = clean + 5 * (random.random(clean.shape) < 0.01).astype(np.float32)
    session = atlas.Session(graph, arguments.device, precision="fp32")
    filtered, features = session.run(None, {"signals": noisy})
    spikes = np.sum(noisy - clean > 1), np.sum(filtered - clean[:, 2:-2] > 1)
    print(f"on {session.device}, the filter takes {spikes[0]} spikes down to {spikes[1]}")

    sums = np.median(np.lib.stride_tricks.sliding_window_view(noisy, 5, axis=1), axis=-1) @ weights
    print(f"the features differ from NumPy's by {np.abs(features - (sums + np.sin(2 * sums) ** 2 / 2) / 2).max():.0e}")


if __name__ == "__main__":
    main()
