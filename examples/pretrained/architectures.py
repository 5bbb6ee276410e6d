"""Builds the catalog's models with Transformers, and calls PyTorch's exporters."""

import warnings
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from catalog import MODELS, Extents

# The sizes that a model is traced at. They differ, and are over 1, so that none is mistaken for a constant.
TRACED = {"batch": 2, "seq": 5, "past": 7, "total": 12, "target": 3, "height": 96, "width": 128}

LOADERS = {
    "minilm": hf.BertModel,
    "bert": hf.BertModel,
    "gpt2": hf.GPT2LMHeadModel,
    "distilgpt2": hf.GPT2LMHeadModel,
    "smollm2": hf.LlamaForCausalLM,
    "t5": hf.T5ForConditionalGeneration,
    "whisper": hf.WhisperForConditionalGeneration,
    "vit": hf.ViTForImageClassification,
    "resnet50": hf.ResNetForImageClassification,
    "detr": hf.DetrForObjectDetection,
}


def random_config(name: str, max_layers: int | None) -> Any:
    """The published sizes; the defaults of most classes are those."""

    def cut(layers: int) -> int:
        return min(layers, max_layers or layers)

    def both(layers: int) -> dict[str, int]:
        return {"encoder_layers": cut(layers), "decoder_layers": cut(layers)}

    llama = {"vocab_size": 49152, "num_attention_heads": 9, "num_key_value_heads": 3}
    resnet = {"depths": [cut(layers) for layers in (3, 4, 6, 3)]}
    settings: dict[str, dict[str, Any]] = {
        "minilm": {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": cut(6)},
        "distilgpt2": {"num_hidden_layers": cut(6)},
        "smollm2": {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": cut(30), **llama},
        "t5": {"num_layers": cut(6)},
        "whisper": both(4),
        "resnet50": {"num_labels": 1000, **resnet},
        "detr": {"backbone_config": hf.ResNetConfig(out_features=["stage4"], **resnet), "num_labels": 91, **both(6)},
    }
    return LOADERS[name].config_class(**settings.get(name, {"num_hidden_layers": cut(12)}))


def random_model(name: str, max_layers: int | None) -> Any:
    """Biases, gains and running statistics start as all 0 or all 1, which would hide faults, so they get some noise."""
    model = LOADERS[name](random_config(name, max_layers))
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.min() == tensor.max():
            tensor += 0.05 * torch.randn_like(tensor)
        if key.endswith("layer.2.normalization.weight"):  # Else each residual block would double the variance.
            tensor *= 0.3
        if key.endswith("wpe.weight"):  # Else GPT-2 would generate one token over and over.
            tensor *= 50
    return model


class Flat(torch.nn.Module):
    """A model with only tensors for arguments and results, as the exporters want it."""

    def __init__(self, model: Any, name: str) -> None:
        super().__init__()
        self.model, self.entry = model, MODELS[name]
        self.cache: dict[str, Extents] = {}
        if "position_ids" in self.entry.inputs:
            config = model.config
            heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
            shape = ("batch", heads, "past", config.hidden_size // config.num_attention_heads)
            self.cache = {f"{n}.{part}": shape for n in range(config.num_hidden_layers) for part in ("key", "value")}
        self.inputs = self.entry.inputs | {f"past.{part}": shape for part, shape in self.cache.items()}
        self.outputs = [*self.entry.outputs, *(f"present.{part}" for part in self.cache)]

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arguments: dict[str, Any] = dict(zip(self.entry.inputs, tensors))
        past, cache = tensors[len(arguments) :], hf.DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2])):
            cache.update(key, value, layer)
        if past:
            arguments |= {"past_key_values": cache, "use_cache": True}
        elif "decoder_input_ids" in arguments:
            arguments["use_cache"] = False
        if "input_features" in arguments:  # With no mask, Whisper calls an operator that TorchScript cannot export.
            arguments["decoder_attention_mask"] = torch.ones_like(arguments["decoder_input_ids"])
        result = self.model(**arguments)
        present = (tensor for layer in cache.layers for tensor in (layer.keys, layer.values))
        return (*(result[name] for name in self.entry.outputs), *present)


def sample(name: str, extents: Extents) -> torch.Tensor:
    shape = [TRACED[extent] if isinstance(extent, str) else extent for extent in extents]
    if not name.endswith(("_ids", "_mask")):
        return torch.randn(shape)
    values = torch.ones(shape, dtype=torch.int64)
    values[0, ..., -1] = 0  # A mask of all ones might be traced as no mask.
    return values


def export(name: str, exporter: str, random: bool, layers: int | None, path: Path) -> None:
    torch.manual_seed(0)
    if random:
        model = random_model(name, layers)
    else:
        model = LOADERS[name].from_pretrained(MODELS[name].repository, dtype=torch.float32)
    flat = Flat(model, name).eval()
    axes = {key: {i: e for i, e in enumerate(extents) if isinstance(e, str)} for key, extents in flat.inputs.items()}
    if exporter == "dynamo":
        options: dict[str, Any] = {"dynamo": True, "dynamic_shapes": (tuple(axes.values()),), "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    samples = tuple(sample(*entry) for entry in flat.inputs.items())
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(flat, samples, path, input_names=list(flat.inputs), output_names=flat.outputs, **options)
