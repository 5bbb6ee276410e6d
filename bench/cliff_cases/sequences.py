"""Recurrences, loops and Fourier transforms."""

from collections.abc import Callable, Iterator
from typing import Any

from .case import Case, given, normal, torch

STEPS, FEATURES = 64, 256
# Where ONNX keeps each of PyTorch's gates.
GATES = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2], "RNN": [0]}


def recurrence(operator: str) -> Callable[..., Any]:
    """PyTorch's layer is made in the first call, which is not timed."""
    layers: list[Any] = []

    def run(x: Any, w: Any, r: Any) -> Any:
        if not layers:
            layers.append(getattr(torch.nn, operator)(FEATURES, FEATURES, bias=False, device=x.device).eval())
            for parameter, values in zip(layers[0].parameters(), (w, r)):
                parameter.copy_(values.view(-1, FEATURES, FEATURES)[GATES[operator]].flatten(0, 1))
        return layers[0](x)[0][:, None]

    return run


def iterate(h: Any, w: Any) -> Any:
    for _ in range(STEPS):
        h = (h @ w).tanh()
    return h


def scan(h: Any, x: Any, w: Any) -> Any:
    states = []
    for step in x:
        h = torch.addmm(step, h, w).tanh()
        states.append(h)
    return torch.stack(states)


def loops(n: int) -> Iterator[Case]:
    for operator, gates in GATES.items():
        weights = dict.fromkeys("wr", normal(1, len(gates) * FEATURES, FEATURES, scale=0.03))
        attributes = f"hidden_size={FEATURES}" + (", linear_before_reset=1" if operator == "GRU" else "")
        for name, batch in {"": 4 * n, "_one_row": 1}.items():
            nodes, x = f"y = {operator}<{attributes}>(x, w, r)", {"x": normal(STEPS, batch, FEATURES)}
            yield Case(operator + name, nodes, recurrence(operator), x, weights)
    h, w = {"h": normal(4 * n, FEATURES)}, {"w": normal(FEATURES, FEATURES, scale=0.03)}
    yield Case(
        "Loop",
        """y = Loop(steps, "", h) <body = step (int64 i, bool go, float[] a) => (bool on, float[] b) {
            on = Identity(go) p = MatMul(a, w) b = Tanh(p) }>""",
        iterate,
        h,
        {"w": normal(FEATURES, FEATURES, scale=0.06), "steps": given(STEPS, "int64")},
    )
    yield Case(
        "Scan",
        """last, y = Scan(h, x) <num_scan_inputs=1, body = step (float[] a, float[] s) => (float[] b, float[] c) {
            p = Gemm(a, w, s) b = Tanh(p) c = Identity(b) }>""",
        scan,
        {**h, "x": normal(STEPS, 4 * n, FEATURES)},
        w,
    )


def transforms(n: int) -> Iterator[Case]:
    for name, (rows, length) in {"": (256, 1024), "_400": (256, 400), "_long": (2, 65536)}.items():
        yield Case(
            f"DFT{name}",
            "y = DFT(x)",
            lambda x: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x))),
            {"x": normal(rows * n, length, 2)},
        )
    for length in (512, 400):
        yield Case(
            f"STFT_{length}",
            "y = STFT(x, hop, w)",
            lambda x, w: torch.view_as_real(torch.fft.rfft(x[..., 0].unfold(1, len(w), 160) * w)),
            {"x": normal(n, 48000, 1)},
            {"hop": given(160, "int64"), "w": normal(length)},
        )


def cases(n: int) -> Iterator[Case]:
    yield from loops(n)
    yield from transforms(n)
