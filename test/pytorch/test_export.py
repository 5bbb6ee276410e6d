"""Programs of torch.export, in sessions and as .pt2 files."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export

import atlas


class Function(nn.Module):
    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.body(self, x)


def network():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)
    module = nn.Sequential(*layers)
    module(torch.randn(4, 3, 9, 9))
    return module.eval().requires_grad_(False)


def close(actual, expected):
    torch.testing.assert_close(torch.as_tensor(actual).cpu(), expected.detach(), rtol=1e-4, atol=1e-5)


def names(ports):
    return [port.name for port in ports]


def atlas_compile(*words, python=sys.executable):
    command, environment = ["atlas-compile", *map(str, words)], os.environ | {"ATLAS_PYTHON": python}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_weights_are_parameters(device):
    module, other, x = network(), network(), torch.randn(2, 3, 9, 9)
    session = atlas.Session(export(module, (x,)), device, precision="fp32")
    assert (names(session.get_inputs()), names(session.get_outputs())) == (["input"], ["output"])
    assert set(names(session.get_parameters())) == module.state_dict().keys()
    close(session.run(None, {"input": x})[0], module(x))
    session.set_weights(other.to(device).state_dict())
    close(session.run(None, {"input": x.numpy()})[0], other.cpu()(x))


def test_choosing_the_parameters():
    program = export(module := network(), (x := torch.randn(2, 3, 9, 9),))
    for options, expected in (({"parameters": "5.*"}, ["5.weight", "5.bias"]), ({"freeze": True}, [])):
        session = atlas.Session(program, "cpu", **options)
        assert names(session.get_parameters()) == expected
        close(session.run(None, {"input": x})[0], module(x))


def test_tied_weights_are_one_parameter():
    module = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
    module[1].weight = module[0].weight
    session = atlas.Session(export(module, (ids := torch.arange(3),)), "cpu")
    module[0].weight.data.normal_()
    session.set_weights(module.state_dict())
    assert names(session.get_parameters()) == ["0.weight"]
    close(session.run(None, {"input": ids})[0], module(ids))


def test_a_module_with_no_values():
    with torch.device("meta"):
        program = export(nn.Linear(4, 3), (torch.empty(2, 4),))
    session, module, x = atlas.Session(program, "cpu"), nn.Linear(4, 3), torch.randn(2, 4)
    session.set_weights(module.state_dict())
    close(session.run(None, {"input": x})[0], module(x))


@pytest.mark.parametrize("batch", [Dim("batch", max=8), Dim.AUTO, Dim.DYNAMIC])
def test_dimensions(batch):
    module, shapes = network(), [{0: batch, 2: 2 * Dim("half", min=2, max=50) + 1}]
    session = atlas.Session(export(module, (torch.randn(2, 3, 9, 9),), dynamic_shapes=shapes), "cpu")
    for x in (torch.randn(1, 3, 5, 9), torch.randn(8, 3, 101, 9)):
        close(session.run(None, {"input": x})[0], module(x))
    for height in (10, 103):
        with pytest.raises(atlas.Error, match="input 'input'"):
            session.run(None, {"input": torch.randn(1, 3, height, 9)})


@pytest.mark.parametrize("is_saved", [False, True])
def test_what_tracing_assumed_of_sizes_is_checked(is_saved, tmp_path):
    module = Function(lambda _, x: x["k"] + 1 if x["k"].shape[0] % 3 == 0 else x["k"] - 1)
    program = export(module, ({"k": torch.ones(6)},), dynamic_shapes=[{"k": {0: Dim.AUTO}}])
    torch.export.save(program, tmp_path / "model.pt2")
    session = atlas.Session(tmp_path / "model.pt2" if is_saved else program, "cpu")
    close(session.run(None, {"x_k": torch.ones(9)})[0], torch.full((9,), 2.0))
    with pytest.raises(atlas.Error, match=r"traced only for sizes at which .* % 3 == 0"):
        session.run(None, {"x_k": torch.ones(7)})


@pytest.mark.parametrize("index", [2, -3])
def test_an_index_past_a_dimension(index):
    program = export(Function(lambda _, x: x[index] * 2), (torch.ones(6),), dynamic_shapes=[{0: Dim.AUTO}])
    with pytest.raises(atlas.Error, match=r"size|input 'x'"):
        atlas.Session(program, "cpu").run(None, {"x": torch.ones(2)})


def test_outputs_are_named_by_their_keys():
    def body(_, x):
        return {"logits": x + 1, "none": None, "layers": (x, x * 2), "rows": x.shape[0]}

    session = atlas.Session(export(Function(body), (torch.ones(2),), dynamic_shapes=[{0: Dim.AUTO}]), "cpu")
    assert names(session.get_outputs()) == ["logits", "layers_0", "layers_1", "rows"]
    assert [y.tolist() for y in session.run(None, {"x": np.ones(3, np.float32)})] == [[2] * 3, [1] * 3, [2] * 3, 3]


def test_written_buffers_are_state_and_written_inputs_outputs():
    module = Function(lambda m, x: m.total.add_(x.mul_(2)) + 1, total=nn.Buffer(torch.full((1,), 10.0)))
    session = atlas.Session(export(module, (torch.zeros(1),)), "cpu")
    assert names(session.get_outputs()) == ["output", "x_updated"]
    assert [[y.item() for y in session.run(None, {"x": torch.ones(1)})] for _ in range(2)] == [[13, 2], [15, 2]]


def test_every_unsupported_operator_is_named():
    program = export(Function(lambda _, x: (x.lgamma() + 1).nonzero()), (torch.ones(3),))
    with pytest.raises(atlas.Error, match=r"(?s)unsupported operators.*aten.lgamma.*aten.nonzero"):
        atlas.Session(program, "cpu")


def test_a_pt2_file_gives_an_artifact_that_needs_no_pytorch(tmp_path):
    module, x = network(), torch.randn(2, 3, 9, 9)
    torch.export.save(export(module, (x,), dynamic_shapes=[{0: Dim.AUTO}]), source := tmp_path / "it's a model.pt2")
    flags = ["--target=cpu_native", "--save-weights", tmp_path / "model.safetensors", "--json", "--quiet"]
    result = atlas_compile(source, "-o", tmp_path / "model.atlas", *flags)
    assert result.stderr == "" and "5.bias" in json.loads(result.stdout)["parameters"]
    np.save(tmp_path / "x.npy", x[:1].numpy())
    subprocess.run(
        ["atlas-run", "model.atlas", "--device=cpu", "--input=x.npy", "--output-dir=."], cwd=tmp_path, check=True
    )
    close(np.load(tmp_path / "output_0.npy"), module(x[:1]))
    close(atlas.Session(source, "cpu").run(None, {"input": x})[0], module(x))


@pytest.mark.parametrize(
    ("python", "message"),
    [
        (sys.executable, "cannot load it"),
        ("no-such-python", "cannot find Python"),
        ("false", "ATLAS_PYTHON names another"),
    ],
)
def test_a_pt2_file_that_cannot_be_read(python, message, tmp_path):
    (source := tmp_path / "model.pt2").write_bytes(b"no archive")
    result = atlas_compile(source, "-o", tmp_path / "model.atlas", python=python)
    assert result.returncode == 1 and message in result.stderr and list(tmp_path.iterdir()) == [source]


def test_the_lora_example():
    example = Path(__file__).parents[2] / "examples" / "lora" / "switch_adapters.py"
    printed = subprocess.check_output([sys.executable, example], text=True)
    errors = [float(error) for error in re.findall(r"tokens: (\S+)", printed)]
    assert printed.count("switched") == 3 and len(errors) == 4 and max(errors) < 1e-4
