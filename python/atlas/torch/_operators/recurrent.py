"""Recurrent layers."""

from collections.abc import Callable, Sequence

from atlas import ops
from atlas._tensor import Tensor
from atlas.torch._operators.call import Call, aten, lowers, narrow, permute, reshape
from atlas.torch._traced import UnsupportedError


def _layers(name: str, gates: Sequence[int], activation: str | None = None, **options: object) -> Callable[..., object]:
    """`gates` are PyTorch's, in the order in which the builder takes them."""

    def lower(
        call: Call,
        x: Tensor,
        initial: Tensor | Sequence[Tensor],
        parameters: Sequence[Tensor],
        has_biases: bool,
        layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Tensor]:
        states = [initial] if isinstance(initial, Tensor) else initial
        directions, each, width = 1 + bidirectional, 4 if has_biases else 2, states[0].shape[-1]
        if (dropout and train) or len(parameters) != layers * directions * each:
            raise UnsupportedError("ATLAS has neither dropout nor projections in a recurrent layer")

        def stacked(layer: int, which: int) -> Tensor:
            given = (parameters[(layer * directions + direction) * each + which] for direction in range(directions))
            return ops.stack([ops.concatenate([narrow(w, 0, width * gate, width) for gate in gates]) for w in given])

        x, finals = permute(x, [1, 0, 2]) if batch_first else x, []
        for layer in range(layers):
            history, *last = call.graph.apply(
                name,
                x,
                stacked(layer, 0),
                stacked(layer, 1),
                ops.concatenate([stacked(layer, 2), stacked(layer, 3)], 1) if has_biases else None,
                None,
                *(narrow(state, 0, layer * directions, directions) for state in states),
                hidden_size=width,
                direction="bidirectional" if bidirectional else "forward",
                activations=[activation] * directions if activation else None,
                outputs=1 + len(states),
                **options,
            )
            x = reshape(permute(history, [0, 2, 1, 3]), (*x.shape[:2], width * directions))
            finals.append(last)
        return [permute(x, [1, 0, 2]) if batch_first else x, *map(ops.concatenate, zip(*finals))]

    return lower


lowers(aten.lstm.input, product="rnn")(_layers("LSTM", [0, 3, 1, 2]))
lowers(aten.gru.input, product="rnn")(_layers("GRU", [1, 0, 2], linear_before_reset=True))
lowers(aten.rnn_tanh.input, product="rnn")(_layers("RNN", [0], "Tanh"))
lowers(aten.rnn_relu.input, product="rnn")(_layers("RNN", [0], "Relu"))
