"""A pipeline that is compiled from diffusers' modules. Once made, it refers to none of them."""

import contextlib
import copy
import dataclasses
import hashlib
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from atlas._arrays import numpy_dtype
from atlas._errors import Error
from atlas.sampling import _update
from atlas.sampling._diffusers import networks, schedulers
from atlas.sampling._diffusers.compiling import Compiler, Graph, Traced
from atlas.sampling._diffusers.describing import OWN_SCHEDULER
from atlas.sampling._diffusers.loading import Source
from atlas.sampling._diffusers.tiles import TiledDecoder
from atlas.sampling._pipeline import Array, Code, Description, Pipeline, ScheduleKey, Spec
from atlas.sampling._weights import CHANNELS_LAST
from atlas.torch._traced import TYPE_NAMES

_USUAL_STEPS = *range(1, 51), 60, 75, 80, 100, 150, 200, 250, 500, 1000
_USUAL_SCHEDULERS = "ddpm", "ddim", "euler", "dpmsolver++"


def _identity(source: Source, model: Description) -> object:
    """All that the graphs depend on, or None where that cannot be told."""
    if not source.is_from_files:
        return None
    package = Path(__file__).parents[2]
    code = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(package.rglob("*.py"))]
    parts: list[object] = [code, torch.__version__, diffusers.__version__, transformers.__version__]
    for network in source.networks.values():
        config = network.config.to_dict() if hasattr(network.config, "to_dict") else network.config
        parts.append(sorted((name, str(value)) for name, value in config.items() if not name.startswith("_")))
        parts += [hashlib.sha256(buffer.double().contiguous().numpy()).hexdigest() for buffer in network.buffers()]
    return ascii([*parts, dataclasses.replace(model, scheduler="")])


def _to_array(weight: torch.Tensor, dtype: torch.dtype) -> Array:
    ordered = weight.detach().permute(CHANNELS_LAST) if weight.ndim == len(CHANNELS_LAST) else weight.detach()
    dense = torch.empty(ordered.shape, dtype=dtype, device="cpu").copy_(ordered)
    array: Array = dense.reshape(-1).view(torch.uint8).numpy().view(numpy_dtype(TYPE_NAMES[dtype]))
    return array.reshape(ordered.shape)


@contextlib.contextmanager
def _evaluating(source: Source) -> Iterator[None]:
    """As `from_pretrained` leaves them. A module that was built by hand is in training mode, with dropout."""
    training = [module for network in source.networks.values() for module in network.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


class CompiledPipeline(Pipeline):
    def __init__(self, source: Source, model: Description, compiler: Compiler, scheduler: Any) -> None:
        self.description, self._compiler = model, compiler
        self._own_config = dict(source.pipeline.scheduler.config)
        self._schedules: dict[ScheduleKey, Array] = {}
        is_given = scheduler is not None and not isinstance(scheduler, str)
        self._own_scheduler = copy.deepcopy(scheduler if is_given else source.pipeline.scheduler)
        self._scheduler(model.scheduler)
        self.tokenizers = [tokenizer.backend_tokenizer.to_str() for tokenizer in source.tokenizers]
        self.weights = {}
        self._key = _identity(source, model)
        self._graphs: dict[str, Graph] = {}
        self._tiles: TiledDecoder | None = None
        with _evaluating(source):
            if vae := source.networks.get("vae"):
                self._tiles = TiledDecoder(vae, networks.dtype_of(source, "vae", model.precision), source.is_xl)
                self.description = dataclasses.replace(model, layers=self._tiles.layers)
            # The programs for all other sizes are half of the work, and the first picture seldom needs them.
            later = ("network", "decoder") if model.fixed_sizes else ()
            first = ((name, graph) for name, graph in self._trace(source) if name not in later)
            self._codes = compiler.compile(first, meanwhile=lambda: self._copy_weights(source))
        self._later = {name: self._graphs[name] for name in later if name in self._graphs}
        self._background = threading.Thread(target=self._compile_later, name="atlas-sampler-compiler")
        self._background.start()

    def _compile_later(self) -> None:
        """The call that needs a program tries again, and reports the failure."""
        with contextlib.suppress(Exception):
            self._codes.update(self._compiler.compile(self._later.items()))

    def _trace(self, source: Source) -> Iterator[tuple[str, Graph]]:
        model = self.description
        for name, tracer in networks.Networks(source, model).tracers().items():
            graphs, invariants = self._compiler.remember(self._key and (self._key, name), tracer)
            if invariants:
                specs = [Spec(dtype, tuple(shape)) for dtype, shape in invariants]
                self.description = dataclasses.replace(self.description, invariants=specs)
            self._graphs |= graphs
            yield from graphs.items()
        hint = networks.usual_pictures(model), *model.size
        update = _update.build(model.channels, model.max_batch, hint, bool(model.conditions))
        self._graphs["update"] = Graph(update.to_bytecode(), [])
        yield "update", self._graphs["update"]

    def _copy_weights(self, source: Source) -> None:
        for component, network in source.networks.items():
            dtype = networks.dtype_of(source, component, self.description.precision)
            for name, weight in network.named_parameters(prefix=component):
                if weight.is_meta:
                    raise Error(f"the weight '{name}' has no value; pass a pipeline that is not offloaded")
                if not name.startswith(("vae.encoder.", "vae.quant_conv.")):
                    self.weights[name] = _to_array(weight, dtype)

    def _trace_tiles(self) -> dict[str, Graph]:
        """Few calls need them, so they wait for the first that does."""
        model, tiles = self.description, self._tiles
        if not tiles or not model.layers:
            return {}
        if model.layers[0].code not in self._graphs:
            sides = max(model.size), model.max_side or max(model.size)
            key = self._key and (self._key, "tiles")
            self._graphs |= self._compiler.remember(key, lambda: Traced(dict(tiles.graphs(*sides)))).graphs
        return {layer.code: self._graphs[layer.code] for layer in model.layers}

    def code(self, name: str) -> Code:
        if name in self._later:
            self._background.join()
        if name not in self._codes:
            graphs = self._later if name in self._later else self._trace_tiles()
            self._codes.update(self._compiler.compile(graphs.items()))
        return self._codes[name]

    def codes_to_save(self, target: str | None) -> tuple[dict[str, Code], str]:
        target = target or self._compiler.target or ("cpu" if self._compiler.device == "cpu" else "cuda")
        self._trace_tiles()
        return self._compiler.compile(self._graphs.items(), target), target

    def _scheduler(self, wanted: Any) -> Any:
        wanted = self._own_scheduler if isinstance(wanted, str) and wanted == OWN_SCHEDULER else wanted
        return schedulers.choose(wanted, self._own_config, self.description.has_decoder)

    def schedule(self, key: ScheduleKey) -> Array:
        if not isinstance(key.scheduler, str):
            return schedulers.tabulate(self._scheduler(key.scheduler), key.steps, key.eta)
        if key not in self._schedules:
            self._schedules[key] = schedulers.tabulate(self._scheduler(key.scheduler), key.steps, key.eta)
        return self._schedules[key]

    def schedules_to_save(
        self, schedulers: Collection[str] | None, steps: Collection[int] | None
    ) -> dict[ScheduleKey, Array]:
        """Of those that the caller has not named, it leaves out what the model or the scheduler cannot take."""
        own, tables = self.description.scheduler, dict(self._schedules)
        for name in dict.fromkeys([own, *(_USUAL_SCHEDULERS if schedulers is None else schedulers)]):
            if not isinstance(name, str):
                raise Error("schedulers must be names; give an object of diffusers to create_sampler")
            is_required, failure = name == own or schedulers is not None, None
            for count in _USUAL_STEPS if steps is None else steps:
                key = ScheduleKey(name, count, 0.0)
                try:
                    tables[key] = self.schedule(key)
                except Error as error:
                    if is_required and steps is not None:
                        raise
                    failure = error
            if is_required and failure and not any(key.scheduler == name for key in tables):
                raise failure
        return tables
