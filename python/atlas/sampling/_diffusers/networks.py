"""The functions of a pipeline's modules that become programs, as the pipeline's own `__call__` has them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from atlas.sampling._diffusers.compiling import Traced
from atlas.sampling._diffusers.loading import DTYPES, Source
from atlas.sampling._diffusers.tiles import to_bytes, unscale
from atlas.sampling._diffusers.tracing import Dim, Input, Range, Sizes, Trace
from atlas.sampling._pipeline import Description, sized_name
from atlas.sampling._safety import THRESHOLD
from atlas.torch._traced import TYPE_NAMES, example

# The pixels of latents, over all rows, that the kernels are chosen for: those of one guided picture of 512x512.
_USUAL_PIXELS = 2 * 64 * 64
_VARYING = "samples", "timestep"


def dtype_of(source: Source, network: str, precision: str) -> torch.dtype:
    """SDXL's decoder overflows fp16, and its config says so."""
    overflows = network == "vae" and precision == "fp16" and source.is_xl and source.networks["vae"].config.force_upcast
    return torch.float32 if overflows else DTYPES[precision]


def usual_pictures(model: Description) -> int:
    pixels = math.prod(model.size) * (2 if model.conditions else 1)
    return min(max(_USUAL_PIXELS // pixels, 1), model.max_batch)


class Networks:
    def __init__(self, source: Source, model: Description) -> None:
        self._source, self._model, self._dtype = source, model, DTYPES[model.precision]

    def tracers(self) -> dict[str, Callable[[], Traced]]:
        """The denoiser's is first, as it takes the longest to compile. Its findings are its invariants."""
        model = self._model
        wanted = {self._denoiser: True, self._decoder: model.has_decoder, self._text: model.text}
        return {tracer.__name__: tracer for tracer, has in (wanted | {self._safety: model.safety}).items() if has}

    def _modules(self, *names: str) -> torch.nn.Module:
        """Under names that start each weight's."""
        return torch.nn.ModuleDict({name: self._source.networks[name] for name in names})

    def _latents(self, rows: int | Dim) -> Input:
        model = self._model
        sides = [Dim(name, model.side_multiple) for name in ("height", "width")] if model.max_side else model.size
        return torch.float32, (rows, model.channels, *sides)

    def _sizes(self, role: str) -> dict[str, Sizes]:
        """By the name of the program for them."""
        model = self._model
        sizes: dict[str, Sizes] = {sized_name(role, (h, w)): {"height": h, "width": w} for h, w in model.fixed_sizes}
        if model.max_side:
            sizes[role] = {name: Range(model.max_side, side) for name, side in zip(("height", "width"), model.size)}
        return sizes

    def _predict(self, samples: Tensor, timestep: Tensor, *conditions: Tensor) -> list[Tensor]:
        networks, samples = self._source.networks, samples.to(self._dtype)
        if "transformer" in networks:
            result = networks["transformer"](samples, timestep.expand(samples.shape[0]), *conditions).sample
            return [result[:, : self._model.channels].float()]  # The rest is a variance, which the pipeline drops.
        options = {}
        if self._source.is_xl:
            options["added_cond_kwargs"] = {"text_embeds": conditions[1], "time_ids": conditions[2]}
        return [networks["unet"](samples, timestep, *conditions[:1], **options).sample.float()]

    def _denoiser(self) -> Traced:
        model, rows = self._model, Dim("rows")
        name = "transformer" if "transformer" in self._source.networks else "unet"
        conditions: dict[str, Input] = {
            f"condition_{position}": (getattr(torch, spec.dtype), (rows, *spec.shape))
            for position, spec in enumerate(model.conditions)
        }
        inputs = {"samples": self._latents(rows), "timestep": (torch.float32, (1,))} | conditions
        trace = Trace(f"the {name}", self._modules(name), self._predict, inputs, self._dtype)
        invariants = trace.invariants(_VARYING)
        varying, graphs = [trace.inputs[name] for name in _VARYING], {}
        pictures = Range(model.max_batch, usual_pictures(model))
        batch = {"rows": Range(2 * pictures.most, 2 * pictures.hint) if conditions else pictures}
        for program, sizes in self._sizes("network").items():
            if conditions:
                graphs[program] = trace.write_guided(varying, invariants, {**batch, **sizes}, pictures)
            else:
                graphs[program] = trace.write(varying, trace.outputs, {**batch, **sizes})
        if conditions:
            sizes = {**batch, "height": model.size[0], "width": model.size[1]}
            graphs["context"] = trace.write([trace.inputs[name] for name in conditions], invariants, sizes)
        return Traced(graphs, [(TYPE_NAMES[x.dtype], list(map(int, x.shape[1:]))) for x in map(example, invariants)])

    def _decoder(self) -> Traced:
        vae = self._source.networks["vae"]

        def decode(latents: Tensor) -> list[Tensor]:
            image = vae.decoder(unscale(vae, latents, self._source.is_xl))[0].permute(1, 2, 0)
            return [to_bytes(image), image.float().mean()[None]]

        dtype = dtype_of(self._source, "vae", self._model.precision)
        trace = Trace("the vae", self._modules("vae"), decode, {"latents": self._latents(1)}, dtype)
        inputs, programs = list(trace.inputs.values()), self._sizes("decoder")
        return Traced({name: trace.write(inputs, trace.outputs, sizes) for name, sizes in programs.items()})

    def _fixed(
        self, name: str, modules: Sequence[str], function: Callable[..., Any], inputs: dict[str, Input]
    ) -> Traced:
        trace = Trace(f"the {modules[0]}", self._modules(*modules), function, inputs, self._dtype)
        return Traced({name: trace.write(list(trace.inputs.values()), trace.outputs, {})})

    def _encode(self, *tokens: Tensor) -> list[Tensor]:
        encoders = [self._source.networks[name] for name in self._source.text_encoders]
        if not self._source.is_xl:
            return [encoders[0](*tokens)[0]]
        results = [encoder(ids, output_hidden_states=True) for encoder, ids in zip(encoders, tokens)]
        return [torch.cat([result.hidden_states[-2] for result in results], -1), results[-1].text_embeds]

    def _text(self) -> Traced:
        assert self._model.text
        names, tokens = self._source.text_encoders, (torch.int64, (1, self._model.text.length))
        return self._fixed("text", names, self._encode, dict.fromkeys(names, tokens))

    def _score(self, pixels: Tensor) -> list[Tensor]:
        """How far the picture is past the threshold of any concept. Some concepts lower the others' thresholds."""
        checker = self._source.networks["safety_checker"]
        unit = functools.partial(torch.nn.functional.normalize, dim=-1)
        picture = unit(checker.visual_projection(checker.vision_model(pixels.to(self._dtype))[1]).float())

        def excess(concepts: Tensor, thresholds: Tensor) -> Tensor:
            return ((picture * unit(concepts.float())).sum(-1) - thresholds.float()).amax(0, keepdim=True)

        needs_care = excess(checker.special_care_embeds, checker.special_care_embeds_weights) > THRESHOLD
        return [excess(checker.concept_embeds, checker.concept_embeds_weights) + 0.01 * needs_care.float()]

    def _safety(self) -> Traced:
        assert self._model.safety
        pixels = torch.float32, (1, 3, *self._model.safety.crop)
        return self._fixed("safety", ["safety_checker"], self._score, {"pixels": pixels})
