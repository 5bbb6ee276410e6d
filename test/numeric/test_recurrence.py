"""RNN, GRU and LSTM of too many steps to unroll: one kernel on a GPU, and loops on the CPU."""

import numpy as np
import onnx
import pytest

import atlas
from harness import BFLOAT16, TOLERANCES, assert_close, build, draw_inputs, normal, random, reference, succeed

KINDS = {
    "rnn": ("RNN<", 1),
    "gru": ("GRU<linear_before_reset=1,", 3),
    "gru_reset_first": ("GRU<", 3),
    "lstm": ("LSTM<", 4),
}
DTYPES = {"float": np.float32, "float16": np.float16, "bfloat16": BFLOAT16}


def layer(kind, steps, batch, units, element="float", direction="bidirectional", attributes="", ragged=False):
    """A layer with every input and output. Its sequences have random lengths if it is `ragged`."""
    operator, gates = KINDS[kind]
    count, dtype, features = 2 if direction == "bidirectional" else 1, DTYPES[element], 8
    states = ["h", "c"] if kind == "lstm" else ["h"]
    constants = {
        "w": normal(count, gates * units, features, scale=0.3, dtype=dtype),
        "r": normal(count, gates * units, units, scale=0.8 / units**0.5, dtype=dtype),
        "b": normal(count, 2 * gates * units, scale=0.3, dtype=dtype),
    }
    if ragged:
        constants["lengths"] = np.int32([steps, 0, *random.randint(1, steps, batch - 2)])
    if ragged and kind == "lstm":
        constants["p"] = normal(count, 3 * units, scale=0.3, dtype=dtype)
    operands = ["x, w, r, b", "lengths" if ragged else '""', *states, *constants.keys() & {"p"}]
    inputs = ", ".join(f"{element}[{count},{batch},{units}] {state}" for state in states)
    outputs = ["y", *(f"last_{state}" for state in states)]
    text = f"""({element}[{steps},{batch},{features}] x, {inputs}) => ({", ".join(f"{element}[] {y}" for y in outputs)}) {{
      {", ".join(outputs)} = {operator} {attributes} hidden_size={units}, direction="{direction}">({", ".join(operands)}) }}"""
    return build(text, opset=22, **constants)


def bare_layer(kind, batch, units, element):
    """Five steps in both directions, whose kernels are the projection and the recurrence."""
    (operator, gates), dtype = KINDS[kind], DTYPES[element]
    return build(
        f"""({element}[5,{batch},8] x) => ({element}[] y) {{
          y = {operator} hidden_size={units}, direction="bidirectional">(x, w, r) }}""",
        opset=22,
        w=normal(2, gates * units, 8, scale=0.3, dtype=dtype),
        r=normal(2, gates * units, units, scale=0.8 / units**0.5, dtype=dtype),
    )


@pytest.mark.parametrize(
    ("kind", "direction", "attributes"),
    [
        ("rnn", "bidirectional", 'clip=0.8, activations=["Tanh", "Relu"],'),
        ("gru", "reverse", ""),
        ("gru_reset_first", "bidirectional", ""),
        ("lstm", "bidirectional", ""),
        ("lstm", "forward", 'input_forget=1, activations=["HardSigmoid", "Softsign", "Elu"], activation_alpha=[0.2, 1.0], activation_beta=[0.5],'),
    ],
)  # fmt: skip
def test_cells(backend, kind, direction, attributes):
    model = layer(kind, 7, 5, 21, direction=direction, attributes=attributes, ragged=True)
    backend.compile(model).check(draw_inputs(model))


def test_open_sizes(backend):
    model = layer("lstm", "steps", "batch", 12)
    artifact = backend.compile(model, "--precision fp32 --dim steps=0: --size-class none")
    for steps, batch in [(1, 1), (9, 35)]:
        artifact.check(draw_inputs(model, steps=steps, batch=batch))
    x, h, c = draw_inputs(model, steps=0, batch=3)
    artifact.check([x, h, c], expect=[np.zeros((0, 2, 3, 12)), h, c])


def test_the_sequences_are_the_batch_of_size_classes(tmp_path):
    """Though the steps come first in the input."""
    onnx.save(layer("gru", "steps", "batch", 64), tmp_path / "model.onnx")
    plans = succeed("atlas-compile", tmp_path / "model.onnx", "--target", "sm_90", "--emit", "plan")
    assert "batch <= 1" in plans and "steps <= 1" not in plans


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.usefixtures("model_cache")
def test_compare(backend):
    report = atlas.compare(layer("lstm", 6, 3, 20), target=backend.target, precision="fp16")
    assert report["agrees"] and 1e-5 < report["errors"]["y"] < 5e-3


def test_results_with_readers(backend):
    """Ops on the history join the kernel. Those on a last state can't, even where they read the history too."""
    backend.check(
        """(float[6,3,4] x, float[1,30,10] r, float[6,1,3,10] skip) => (float[] y, float[] centred, float[] z) {
          all, last = GRU<hidden_size=10, linear_before_reset=1>(x, w, r)
          y = Add(all, skip)
          z = Exp(last)
          centred = Sub(all, last) }""",
        given=[normal(6, 3, 4), normal(1, 30, 10, scale=0.3)],
        w=normal(1, 30, 4),
    )


def test_a_layer_of_constants_with_only_its_last_state(backend):
    text = """(float[1,2,6] a) => (float[] y) { unused, h, c = LSTM<hidden_size=6>(x, w, r) y = Add(a, c) }"""
    backend.check(text, x=normal(5, 2, 3), w=normal(1, 24, 3), r=normal(1, 24, 6))


def test_a_nan_stays_in_its_sequence(backend):
    model = layer("gru", 6, 3, 10)
    inputs = draw_inputs(model)
    y, last = reference(model, inputs)
    inputs[0][2, 1, 0] = y[2:, 0, 1] = y[:3, 1, 1] = last[:, 1] = np.nan
    backend.compile(model).check(inputs, expect=[y, last])


def test_batch_first(backend):
    model = layer("lstm", 6, 3, 10, ragged=True)
    inputs = draw_inputs(model)
    y, *last = reference(model, inputs)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("layout", 1))
    for declared in model.graph.input:
        first, second, _ = declared.type.tensor_type.shape.dim
        first.dim_value, second.dim_value = second.dim_value, first.dim_value
    expect = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
    backend.compile(model).check([values.swapaxes(0, 1) for values in inputs], expect)


@pytest.mark.backends("cpu")
def test_requests_share_a_batch_only_along_the_sequences(backend):
    def batcher(body):
        model = build(f"(float[batch,6,4] x) => (float[] y) {{ {body} }}", w=normal(1, 20, 4), r=normal(1, 20, 5))
        artifact = backend.compile(model, "--dim batch=1:8 --size-class none")
        return model, atlas.Batcher(atlas.Session(artifact.path, "cpu"))

    model, sequences = batcher(
        "t = Transpose<perm=[1,0,2]>(x) all, h = LSTM<hidden_size=5>(t, w, r) y = Transpose<perm=[1,0,2]>(h)"
    )
    x = normal(3, 6, 4)
    assert_close(sequences.run(None, {"x": x})[0], reference(model, [x])[0], TOLERANCES["fp32"])
    with pytest.raises(atlas.Error, match="may mix the rows of 'batch'"):
        batcher("y = LSTM<hidden_size=5>(x, w, r)")


@pytest.mark.backends("cuda", "sm_80")
@pytest.mark.parametrize(
    ("kind", "batch", "units", "element"),
    [
        ("lstm", 16, 512, "float16"),
        ("lstm", 70, 300, "float"),
        ("lstm", 3, 1024, "float16"),
        ("gru", 600, 128, "bfloat16"),
        ("gru_reset_first", 9, 200, "float16"),
    ],
)
def test_wide_layers(backend, kind, batch, units, element):
    model = layer(kind, 40, batch, units, element, ragged=True)
    artifact = backend.compile(model, "")
    inputs = draw_inputs(model)
    artifact.check(inputs)
    if element != "bfloat16":
        artifact.check_repeatable(inputs, runs=10)
