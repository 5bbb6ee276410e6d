"""Reads LoRA adapters, as diffusers, PEFT and kohya's scripts name their tensors."""

import collections
import json
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from atlas._errors import Error
from atlas.sampling._pipeline import Array

_KEY = re.compile(
    r"(?P<module>.+?)[._](?:(?P<down>lora_A|lora_down|lora\.down|lora_linear_layer\.down)(?:\.default)?\.weight"
    r"|(?P<up>lora_B|lora_up|lora\.up|lora_linear_layer\.up)(?:\.default)?\.weight|(?P<alpha>alpha))"
)
_KOHYA_PREFIXES = {"lora_unet": "unet", "lora_te": "text_encoder", "lora_te1": "text_encoder"}
_KOHYA_PREFIXES |= {"lora_te2": "text_encoder_2"}


class Update(NamedTuple):
    """What an adapter adds to one weight."""

    down: Array
    up: Array
    scale: float

    def added_to(self, weight: Array) -> Array:
        product = self.up.reshape(len(self.up), -1) @ self.down.reshape(len(self.down), -1)
        result: Array = weight + self.scale * product.reshape(weight.shape)
        return result


def is_adapter(tensors: Mapping[str, Any]) -> bool:
    return any("lora" in name for name in tensors)


def _spelling(module: str) -> str:
    """The same for all the ways to name a module."""
    flat = module.replace(".", "_").replace("_text_model_", "_")
    flat = re.sub("_processor_to_out$", "_to_out_0", flat).replace("_processor_", "_")
    prefix = "_".join(flat.split("_")[:2])
    return _KOHYA_PREFIXES.get(prefix, prefix) + flat.removeprefix(prefix)


def _configured_scale(module: str, rank: int, settings: Mapping[str, Any]) -> float:
    """By the PEFT settings that diffusers keeps in a file's metadata, each after its component's name."""
    component, _, inner = module.partition(".")
    if (alpha := settings.get(f"{component}.lora_alpha")) is None:
        return 1.0
    patterns = settings.get(f"{component}.alpha_pattern") or {}
    try:
        alpha = next((value for pattern, value in patterns.items() if re.match(rf"(.*\.)?({pattern})$", inner)), alpha)
        return float(alpha / (math.sqrt(rank) if settings.get(f"{component}.use_rslora") else rank))
    except (AttributeError, TypeError, re.error) as error:
        raise Error(f"the adapter's metadata has a damaged lora_alpha or alpha_pattern: {error}") from None


def read(
    tensors: Mapping[str, Array], metadata: Mapping[str, str], shapes: Mapping[str, tuple[int, ...]], scale: float
) -> dict[str, Update]:
    """By the name of the weight that each changes. `shapes` are those of all the model's weights."""
    try:
        settings = dict(json.loads(metadata.get("lora_adapter_metadata", "{}")))
    except (TypeError, ValueError) as error:
        raise Error(f"the adapter's metadata is damaged: {error}") from None
    modules: dict[str, dict[str, Array]] = collections.defaultdict(dict)
    for key, tensor in tensors.items():
        if not (match := _KEY.fullmatch(key)):
            raise Error(
                f"the adapter has '{key}', which is no factor of a plain LoRA; DoRA and LyCORIS are unsupported"
            )
        modules[match["module"]][str(match.lastgroup)] = tensor

    weights = {_spelling(name.removesuffix(".weight")): name for name in shapes if name.endswith(".weight")}
    updates = {}
    for module, parts in modules.items():
        if (name := weights.get(_spelling(module))) is None:
            raise Error(
                f"the adapter is for '{module}', which the model lacks\n"
                "  note: a name must start with its component's, as in unet.mid_block or lora_unet_mid_block"
            )
        if lacking := {"down", "up"} - parts.keys():
            raise Error(f"the adapter lacks the factor '{min(lacking)}' of '{module}'")
        down, up, shape = parts["down"], parts["up"], shapes[name]
        rank = len(down) if down.ndim >= 2 else 0
        fits = rank and up.shape[:2] == (shape[0], rank) and up.size == shape[0] * rank
        if not fits or down.shape[1:2] != shape[1:2] or down.size != rank * math.prod(shape[1:]):
            factors = f"{list(up.shape)} and {list(down.shape)}"
            raise Error(f"the factors of '{module}' are {factors}, which don't make the model's {list(shape)}")
        if "alpha" in parts and parts["alpha"].size != 1:
            raise Error(f"the alpha of '{module}' must be one number")
        own = parts["alpha"].item() / rank if "alpha" in parts else _configured_scale(module, rank, settings)
        updates[name] = Update(down.copy(), up.copy(), scale * own)
    return updates
