"""What each stage of sampling has on the device: its buffers, and the runs that read and write them."""

from collections.abc import Sequence
from typing import NamedTuple

from atlas.sampling import _update
from atlas.sampling._pipeline import Description, Program, Size, Spec

UPDATE = Program("update")


class Call(NamedTuple):
    program: Program
    inputs: Sequence[str]
    outputs: Sequence[str]


class Stage(NamedTuple):
    buffers: dict[str, Spec]
    calls: dict[str, Call]


def _numbered(name: str, specs: Sequence[Spec], rows: int) -> dict[str, Spec]:
    return {f"{name}_{position}": spec.stacked(rows) for position, spec in enumerate(specs)}


def _one_call(program: Program, inputs: dict[str, Spec], outputs: dict[str, Spec]) -> Stage:
    return Stage(inputs | outputs, {"run": Call(program, list(inputs), list(outputs))})


def encoding(model: Description) -> Stage:
    """For one prompt."""
    assert model.text
    tokens = _numbered("tokens", [Spec("int64", (model.text.length,))] * len(model.text.padding), 1)
    encoded = model.conditions[:-1] if model.text.takes_size else model.conditions
    return _one_call(Program("text"), tokens, _numbered("condition", encoded, 1))


def updating(model: Description, size: Size, pictures: int, rows: int) -> Stage:
    """The calls `update_0` and `update_1` take turns, as a run cannot write to its own input."""
    latents = Spec("float32", (model.channels, *size))
    buffers = {
        "predictions": latents.stacked(rows),
        "samples": latents.stacked(pictures),
        "timestep": Spec("float32", (1,)),
        "table": Spec("float32", (_update.MAX_ROWS, _update.ROW_LENGTH)),
        "origin": Spec("uint64", (2,)),
        "guidance": Spec("float32", (2,)),
    }
    calls = {}
    for turn, other in ((0, 1), (1, 0)):
        buffers[f"states_{turn}"] = latents.stacked(pictures).stacked(_update.STATES)
        buffers[f"position_{turn}"] = Spec("int64", (1,))
        inputs = f"states_{turn}", f"position_{turn}", "predictions", "table", "origin", "guidance"
        calls[f"update_{turn}"] = Call(UPDATE, inputs, (f"states_{other}", f"position_{other}", "samples", "timestep"))
    return Stage(buffers, calls)


def denoising(model: Description, size: Size, pictures: int, is_guided: bool) -> Stage:
    rows = 2 * pictures if is_guided else pictures
    buffers, calls = updating(model, size, pictures, rows)
    conditions, invariants = _numbered("condition", model.conditions, rows), _numbered("kept", model.invariants, rows)
    calls["network"] = Call(model.program_for("network", size), ("samples", "timestep", *invariants), ("predictions",))
    if conditions:
        calls["context"] = Call(Program("context"), list(conditions), list(invariants))
    return Stage(buffers | conditions | invariants, calls)


def decoding(model: Description, size: Size) -> Stage:
    """For one picture."""
    picture = Spec("uint8", (size[0] * model.scale, size[1] * model.scale, model.picture_channels))
    latents = Spec("float32", (1, model.channels, *size))
    outputs = {"picture": picture, "mean": Spec("float32", (1,))}
    return _one_call(model.program_for("decoder", size), {"latents": latents}, outputs)


def layer_results(model: Description, size: Size) -> list[Spec]:
    """The latents and each layer's result, channels last."""
    results = [Spec("float32", (*size, model.channels))]
    for layer in model.layers:
        height, width, _ = results[layer.source].shape
        results.append(Spec(layer.dtype, (height * layer.upscale, width * layer.upscale, layer.channels)))
    return results


def tile_decoding(model: Description, size: Size, position: int, rows: int) -> Stage:
    """For one layer, on `rows` of its source. The tile also has the row above those and the row below."""
    layer, results = model.layers[position], layer_results(model, size)

    def cut(spec: Spec, count: int) -> Spec:
        return Spec(spec.dtype, (count, *spec.shape[1:]))

    source_groups = model.layers[layer.source - 1].groups if layer.source else 1
    inputs = {
        "tile": cut(results[layer.source], rows + 2),
        "inside": Spec("uint8", (rows + 2,)),
        "moments": Spec("float32", (2, source_groups)),
    }
    if layer.residual is not None:
        inputs["residual"] = cut(results[layer.residual], rows)
    if layer.attends:
        inputs["whole"] = results[layer.source]
    outputs = {
        "result": cut(results[position + 1], rows * layer.upscale),
        "row_moments": Spec("float32", (2, rows * layer.upscale, layer.groups)),
    }
    return _one_call(Program(layer.code, layer.prefix), inputs, outputs)


def checking(model: Description) -> Stage:
    """For one picture."""
    assert model.safety
    pixels = Spec("float32", (1, 3, *model.safety.crop))
    return _one_call(Program("safety"), {"pixels": pixels}, {"score": Spec("float32", (1,))})
