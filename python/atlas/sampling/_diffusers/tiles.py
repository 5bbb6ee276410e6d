"""Cuts a VAE's decoder into the layers that `_tiles` runs. Each calls the decoder's own modules.

A layer takes some rows, channels last, with one more above and below. `inside` is 0 for those beyond the image, which
a convolution must see as its padding. `moments` has the mean and the variance of each group of the whole image.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from atlas.sampling._diffusers.compiling import Graph
from atlas.sampling._diffusers.tracing import Dim, Input, Range, Trace
from atlas.sampling._pipeline import Layer
from atlas.sampling._planner import MAX_TILE_ROWS
from atlas.torch._traced import TYPE_NAMES

_USUAL_ROWS = 64


def unscale(vae: Any, latents: Tensor, is_xl: bool) -> Tensor:
    """What the pipeline gives to the decoder. Only SDXL's reads the latents' statistics."""
    config = vae.config
    if is_xl and config.latents_mean is not None and config.latents_std is not None:
        mean, deviation = (torch.tensor(values).view(-1, 1, 1) for values in (config.latents_mean, config.latents_std))
        latents = latents * deviation / config.scaling_factor + mean
    else:
        latents = latents / config.scaling_factor
    latents = latents.to(vae.decoder.conv_in.weight.dtype)
    return latents if vae.post_quant_conv is None else vae.post_quant_conv(latents)


def to_bytes(image: Tensor) -> Tensor:
    return ((image.float() / 2 + 0.5).clamp(0, 1) * 255).round().to(torch.uint8)


def _channels_first(rows: Tensor) -> Tensor:
    return rows.permute(2, 0, 1)[None]


def _normalize(norm: Any, rows: Tensor, moments: Tensor) -> Tensor:
    mean, variance = moments[:, :, None].expand(-1, -1, norm.num_channels // norm.num_groups).flatten(1).unbind()
    normal = (rows.float() - mean) * torch.rsqrt(variance + norm.eps)
    return (normal * norm.weight.float() + norm.bias.float()).to(rows.dtype)


def _convolve(conv: Any, x: Tensor, inside: Tensor) -> Tensor:
    return conv(torch.where(inside[:, None] != 0, x, 0))[:, :, 1:-1]


def _activate(norm: Any, activation: Any, tile: Tensor, moments: Tensor) -> Tensor:
    return activation(_channels_first(_normalize(norm, tile, moments)))


def _first_half(block: Any, tile: Tensor, inside: Tensor, moments: Tensor) -> Tensor:
    return _convolve(block.conv1, _activate(block.norm1, block.nonlinearity, tile, moments), inside)


def _second_half(block: Any, tile: Tensor, inside: Tensor, moments: Tensor, residual: Tensor) -> Tensor:
    hidden = _convolve(block.conv2, _activate(block.norm2, block.nonlinearity, tile, moments), inside)
    shortcut = _channels_first(residual)
    return (hidden + (block.conv_shortcut(shortcut) if block.conv_shortcut else shortcut)) / block.output_scale_factor


def _attend(block: Any, tile: Tensor, _: Tensor, moments: Tensor, whole: Tensor) -> Tensor:
    def in_heads(projection: Any, pixels: Tensor) -> Tensor:
        return projection(pixels).unflatten(-1, (block.heads, -1)).transpose(1, 2)

    rows = tile[1:-1]
    own, every = (_normalize(block.group_norm, x, moments).flatten(0, 1)[None] for x in (rows, whole))
    operands = in_heads(block.to_q, own), in_heads(block.to_k, every), in_heads(block.to_v, every)
    mixed = block.to_out[0](torch.nn.functional.scaled_dot_product_attention(*operands).transpose(1, 2).flatten(2))
    return _channels_first((mixed.view(rows.shape) + rows) / block.rescale_output_factor)


def _upsample(block: Any, tile: Tensor, *_: Tensor) -> Tensor:
    return block(_channels_first(tile))[:, :, 2:-2]  # The rows beyond the image are zeros already.


def _finish(decoder: Any, tile: Tensor, inside: Tensor, moments: Tensor) -> Tensor:
    return _convolve(decoder.conv_out, _activate(decoder.conv_norm_out, decoder.conv_act, tile, moments), inside)


def _can_tile(vae: Any) -> bool:
    """Whether the decoder is the usual one, which the functions above spell out."""
    decoder = vae.decoder
    blocks = [type(block).__name__ for block in decoder.up_blocks]
    attentions = [block for block in decoder.mid_block.attentions if block is not None]
    return (
        set(blocks) == {"UpDecoderBlock2D"}
        and isinstance(decoder.conv_norm_out, torch.nn.GroupNorm)
        and all(hasattr(block, "to_q") and block.group_norm and block.residual_connection for block in attentions)
        and all(getattr(module, "padding_mode", "zeros") == "zeros" for module in decoder.modules())
        and not any(module._forward_hooks or module._forward_pre_hooks for module in decoder.modules())
    )


class _Part(NamedTuple):
    module: Any
    function: Callable[..., Tensor]
    layer: Layer
    scale: int
    """Its source's side over the latents'."""


class TiledDecoder:
    """It keeps the decoder's structure, and not its weights."""

    def __init__(self, vae: Any, dtype: torch.dtype, is_xl: bool) -> None:
        shapes = {id(p): torch.nn.Parameter(torch.empty_like(p, device="meta"), False) for p in vae.parameters()}
        self._vae, self._dtype, self._is_xl = copy.deepcopy(vae, shapes), dtype, is_xl
        self._parts: list[_Part] = []
        self._codes: dict[object, str] = {}
        if _can_tile(vae):
            self._cut()
        self.layers = [part.layer for part in self._parts]

    def _start(self, vae: Any, tile: Tensor, inside: Tensor, _: Tensor) -> Tensor:
        return _convolve(vae.decoder.conv_in, unscale(vae, _channels_first(tile), self._is_xl), inside)

    def _cut(self) -> None:
        decoder = self._vae.decoder
        first, last = decoder.mid_block.resnets
        blocks = [first, *filter(None, decoder.mid_block.attentions), last]
        blocks += [part for block in decoder.up_blocks for part in (*block.resnets, *(block.upsamplers or ()))]
        self._add(self._vae, self._start, decoder.conv_in.out_channels)
        for block in blocks:
            if hasattr(block, "conv2"):
                self._add(block, _first_half, block.out_channels)
                self._add(block, _second_half, block.out_channels)
            elif hasattr(block, "to_q"):
                self._add(block, _attend, block.query_dim)
            else:
                self._add(block, _upsample, block.out_channels)
        self._add(decoder, _finish, decoder.conv_out.out_channels)

    def _add(self, module: Any, function: Callable[..., Tensor], channels: int) -> None:
        position, is_last = len(self._parts), function is _finish
        name = next(name for name, known in self._vae.named_modules(prefix="vae") if known is module)
        layer = Layer(
            code=self._codes.setdefault((function, repr(module)), f"tile_{len(self._codes)}"),
            prefix=f"{name}.",
            source=position,
            residual=position - 1 if function is _second_half else None,
            attends=function is _attend,
            upscale=2 if function is _upsample else 1,
            channels=channels,
            dtype="uint8" if is_last else TYPE_NAMES[self._dtype],
            groups=1 if is_last else self._vae.config.norm_num_groups,
        )
        scale = self._parts[-1].scale * self._parts[-1].layer.upscale if self._parts else 1
        self._parts.append(_Part(module, function, layer, scale))

    def graphs(self, usual_side: int, max_side: int) -> Iterator[tuple[str, Graph]]:
        """Layers that differ only in their weights share one. The sides are the latents'."""
        for code, part in {part.layer.code: part for part in self._parts}.items():  # The largest of each.
            trace = self._trace(part)
            side = Range(max_side * part.scale, usual_side * part.scale)
            sizes = {"rows": Range(MAX_TILE_ROWS + 2, _USUAL_ROWS + 2), "height": side, "width": side}
            yield code, trace.write(list(trace.inputs.values()), trace.outputs, sizes)

    def _trace(self, part: _Part) -> Trace:
        layer, rows, width = part.layer, Dim("rows", margin=2), Dim("width")
        before = self.layers[layer.source - 1] if layer.source else None
        dtype = self._dtype if before else torch.float32
        channels = before.channels if before else self._vae.config.latent_channels
        inputs: dict[str, Input] = {
            "tile": (dtype, (rows, width, channels)),
            "inside": (torch.uint8, (rows,)),
            "moments": (torch.float32, (2, before.groups if before else 1)),
        }
        if layer.residual is not None:
            inputs["residual"] = dtype, (Dim("rows"), width, self.layers[layer.residual - 1].channels)
        if layer.attends:
            inputs["whole"] = dtype, (Dim("height"), width, channels)

        def run(*tensors: Tensor) -> list[Tensor]:
            result = part.function(part.module, *tensors)[0].permute(1, 2, 0)
            grouped = result.float().unflatten(-1, (layer.groups, -1))
            mean = grouped.mean((1, 3), keepdim=True)
            moments = torch.stack([mean[:, 0, :, 0], (grouped - mean).square().mean((1, 3))])
            return [to_bytes(result) if part.function is _finish else result, moments]

        return Trace(f"the tiles of {layer.prefix[:-1]}", part.module, run, inputs, self._dtype)
