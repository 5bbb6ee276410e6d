"""Reads what a pipeline takes off its configs, and refuses the settings that a sampler does not implement."""

import inspect
import math
import reprlib
from typing import Any

from atlas._errors import Error
from atlas.sampling import _update
from atlas.sampling._diffusers.loading import DTYPES, Source
from atlas.sampling._pipeline import Classes, Description, Safety, Size, Spec, Text
from atlas.sampling._request import check_side, integer
from atlas.torch._traced import TYPE_NAMES

OWN_SCHEDULER = "default"
# A batch has at most this many pixels of latents at the model's own size, which are enough to fill a large GPU.
_BATCH_PIXELS = 8 * 64 * 64
_MAX_BATCH = 64
# The settings of a U-Net that need an input which the pipelines here don't have.
_FURTHER_INPUTS = {
    "time_cond_proj_dim": "the guidance scale, as in a latent consistency model",
    "class_embed_type": "a class",
    "num_class_embeds": "a class",
}


def _check_unet(source: Source, channels: int) -> None:
    config = source.networks["unet"].config
    for name, what in _FURTHER_INPUTS.items():
        if config.get(name) is not None:
            raise Error(f"the unet has {name}, so it also takes {what}; that is not supported")
    for name, supported in (
        ("addition_embed_type", ["text_time"] if source.is_xl else [None, "text"]),
        ("encoder_hid_dim_type", [None, "text_proj"]),
        ("time_embedding_type", ["positional", "fourier"]),
    ):
        if config.get(name) not in supported:
            raise Error(f"the unet has the {name} {config.get(name)}, which is not supported in a {source.kind}")
    if config.in_channels != channels:
        raise Error(f"the unet takes {config.in_channels} channels for latents of {channels}, as in inpainting")
    if config.out_channels != channels:
        raise Error(f"the unet gives {config.out_channels} channels for {channels}; a learned variance is unsupported")


def _describe_text(source: Source) -> Text:
    tokenizers = source.tokenizers
    length = tokenizers[0].model_max_length
    for name, tokenizer in zip(source.text_encoders, tokenizers):
        config = source.networks[name].config
        if not hasattr(tokenizer, "backend_tokenizer") or tokenizer.padding_side != "right":
            raise Error(f"the {name}'s tokenizer must be one of the library tokenizers, and pad on the right")
        if getattr(config, "use_attention_mask", False):
            raise Error(f"the {name} has use_attention_mask, which is not supported")
        if tokenizer.model_max_length != length or length > config.max_position_embeddings:
            positions = f"the {name} has {config.max_position_embeddings} positions"
            raise Error(f"the tokenizer's model_max_length is {tokenizer.model_max_length}, and {positions}")
        added = tokenizer.get_added_vocab()
        if several := [token for token in added if f"{token}_1" in added]:
            raise Error(f"'{several[0]}' is a textual inversion of several vectors, which is not supported")
    zeros = source.is_xl and bool(source.pipeline.config.force_zeros_for_empty_prompt)
    return Text(length, [tokenizer.pad_token_id for tokenizer in tokenizers], zeros, source.is_xl)


def _describe_safety(processor: Any) -> Safety:
    size, crop = dict(processor.size), dict(processor.crop_size)
    steps = processor.do_resize, processor.do_center_crop, processor.do_rescale, processor.do_normalize
    if not all(steps) or (size.get("shortest_edge") or 0) < max(crop["height"], crop["width"]):
        raise Error(
            "the safety checker's feature_extractor must resize the shorter side, crop, rescale and normalise\n"
            "  note: safety_checker=False samples without it"
        )
    statistics = list(processor.image_mean), list(processor.image_std)
    shape = [crop["height"], crop["width"]]
    return Safety(size["shortest_edge"], shape, int(processor.resample), processor.rescale_factor, *statistics)


def _conditions(source: Source, text: Text | None, dtype: str) -> list[Spec]:
    if not text:
        return [Spec("int64", ())] if "transformer" in source.networks else []
    configs = [source.networks[name].config for name in source.text_encoders]
    prompt = Spec(dtype, (text.length, sum(config.hidden_size for config in configs)))
    return [prompt, Spec(dtype, (configs[-1].projection_dim,)), Spec("float32", (6,))] if source.is_xl else [prompt]


def _fixed_sizes(sizes: Any, multiple: int, scale: int) -> list[Size]:
    pixels = multiple * scale
    try:
        pairs = [(check_side("height", height, pixels), check_side("width", width, pixels)) for height, width in sizes]
    except (TypeError, ValueError):
        raise Error(f"sizes must be a list of (height, width), not {reprlib.repr(sizes)}") from None
    return list(dict.fromkeys((height // scale, width // scale) for height, width in pairs))


def describe(source: Source, precision: str, device: str, scheduler: Any, sizes: Any, max_size: Any) -> Description:
    """All but the invariants and the layers, which come from the modules themselves."""
    if getattr(source.pipeline, "watermark", None):
        raise Error("the pipeline adds a watermark, which a sampler does not; load it with add_watermarker=False")
    vae, transformer = source.networks.get("vae"), source.networks.get("transformer")
    config = (transformer or source.networks["unet"]).config
    channels = vae.config.latent_channels if vae else config.in_channels
    scale = 2 ** (len(vae.config.block_out_channels) - 1) if vae else 1
    if not config.sample_size:
        raise Error("the denoiser's config has no sample_size")
    height, width = [config.sample_size] * 2 if isinstance(config.sample_size, int) else config.sample_size
    if transformer:
        if config.in_channels != channels or transformer.out_channels not in (channels, 2 * channels):
            raise Error(f"the transformer's channels don't fit latents of {channels}")
        if max_size is not None or _fixed_sizes(sizes or (), 1, scale) not in ([], [(height, width)]):
            raise Error(f"a DiT makes only pictures of {height * scale}x{width * scale}, so it takes no other sizes")
        multiple, max_side, fixed_sizes = config.patch_size, None, [(height, width)]
    else:
        _check_unet(source, channels)
        takes_odd_sizes = source.text_encoders and set(config.up_block_types) <= {"UpBlock2D", "CrossAttnUpBlock2D"}
        multiple = 1 if takes_odd_sizes else 2 ** (len(config.block_out_channels) - 1)
        if height % multiple or width % multiple:
            raise Error(f"the unet's sample_size is {height}x{width}, but its sides must be multiples of {multiple}")
        own = [] if device == "cpu" else [(height, width)]
        fixed_sizes = own if sizes is None else _fixed_sizes(sizes, multiple, scale)
        most = max(4 * height, 4 * width, 128) * scale if max_size is None else max_size
        most = integer("max_size", most, max(height, width) * scale, _update.MAX_SIDE)
        max_side = max([most // scale // multiple * multiple, *map(max, fixed_sizes)])

    text = _describe_text(source) if source.text_encoders else None
    defaults = inspect.signature(source.pipeline.__call__).parameters
    return Description(
        name=source.kind,
        precision=precision,
        channels=channels,
        picture_channels=vae.config.out_channels if vae else channels,
        has_decoder=bool(vae),
        scale=scale,
        size=(height, width),
        side_multiple=multiple,
        max_side=max_side,
        fixed_sizes=fixed_sizes,
        max_batch=min(math.ceil(_BATCH_PIXELS / (height * width)), _MAX_BATCH),
        steps=defaults["num_inference_steps"].default,
        guidance_scale=defaults["guidance_scale"].default if "guidance_scale" in defaults else 1.0,
        scheduler=scheduler if isinstance(scheduler, str) else OWN_SCHEDULER,
        conditions=_conditions(source, text, TYPE_NAMES[DTYPES[precision]]),
        invariants=[],
        text=text,
        classes=Classes(config.num_embeds_ada_norm, dict(source.pipeline.labels)) if transformer else None,
        safety=_describe_safety(source.pipeline.feature_extractor) if "safety_checker" in source.networks else None,
        layers=[],
    )
