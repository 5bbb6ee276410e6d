"""The sampler, as users see it."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from atlas._errors import Error, reporting_shortages
from atlas.sampling import _budget, _folder, _request, _stages, _update
from atlas.sampling._device import Device
from atlas.sampling._pipeline import Array, Pipeline, ScheduleKey, Size
from atlas.sampling._planner import Plan, Planner
from atlas.sampling._request import Condition, Request, Tokenizers, integer, real
from atlas.sampling._run import Run, Step, start_sampling
from atlas.sampling._weights import NewWeights, Weights

_MAX_INDEX = 2**63 - 1


class Sampler:
    """Makes pictures with a diffusion model. `atlas.create_sampler` makes one. Threads take turns at it."""

    __module__ = "atlas"

    def __init__(self, pipeline: Pipeline, device: str, budget: int | None, threads: int, quiet: bool) -> None:
        self._pipeline, self._model = pipeline, pipeline.description
        self._weights = Weights(pipeline.weights)
        self._device = Device(device, pipeline, self._weights, threads)
        self._tokenizers = self._model.text and Tokenizers(self._model.text, pipeline.tokenizers)
        self._budget, self._quiet = budget, quiet
        self._lock, self._is_busy = threading.RLock(), False
        self.last_plan: Plan | None = None
        """That of the last call of `sample`, with what it changed when memory ran out."""

    def __repr__(self) -> str:
        return f"<atlas.Sampler of a {self._model.name} on {self.device} in {self.precision}>"

    def __reduce__(self) -> Any:
        raise Error("a sampler cannot be copied or pickled; save it")

    @property
    def device(self) -> str:
        return self._device.name

    @property
    def precision(self) -> str:
        return self._model.precision

    @property
    def gpu_memory(self) -> int | str:
        """The budget in bytes, or "auto". It may be set as `create_sampler` takes it, which clears the cache."""
        return "auto" if self._budget is None else self._budget

    @gpu_memory.setter
    def gpu_memory(self, amount: float | str) -> None:
        budget = _budget.parse(amount)
        with self._turn():
            self._device.clear()
            self._budget = budget

    @property
    def memory_bytes(self) -> int:
        """What it holds on the device now."""
        return self._device.held_bytes

    @reporting_shortages
    def sample(
        self,
        count: int | None = None,
        *,
        prompt: str | Sequence[str] | None = None,
        negative_prompt: str | Sequence[str] | None = None,
        class_labels: int | str | Sequence[int | str] | None = None,
        steps: int | None = None,
        seed: int | None = None,
        first_index: int = 0,
        height: int | None = None,
        width: int | None = None,
        guidance_scale: float | None = None,
        guidance_rescale: float = 0.0,
        scheduler: Any = None,
        eta: float = 0.0,
        latents: Any = None,
        batch_size: int | None = None,
        callback: Callable[[Step], object] | None = None,
        progress: bool | None = None,
    ) -> Array:
        """Returns `count` pictures, as uint8 [count, height, width, channels].

        A prompt or a label is one for all pictures, or a list with one for each, which then gives `count`.
        Picture i has the noise of `seed` and of the index `first_index + i`. `latents` replaces its first draw.
        `callback` is called after each step, and may raise to stop. With no `progress`, a terminal gets a bar.
        """
        from tqdm.auto import tqdm

        model = self._model
        if count is None:
            lists = (_request.as_list(value) for value in (prompt, class_labels, negative_prompt))
            count = next((len(values) for values in lists if values is not None), None)
            count = (len(latents) if np.ndim(latents) == 4 else 1) if count is None else count
        count, size = integer("count", count, 1), _request.choose_size(model, height, width)
        scale = self._guidance_scale(guidance_scale)
        if scale <= 1 and (negative_prompt is not None or guidance_rescale):
            unused = "guidance_rescale" if negative_prompt is None else "negative_prompt"
            raise Error(f"{unused} needs guidance: a model that takes a prompt or a class, and a guidance_scale over 1")
        if callback is not None and not callable(callback):
            raise Error(f"callback must be a function, not a {type(callback).__name__}")
        steps = integer("steps", model.steps if steps is None else steps, 1)
        key = ScheduleKey(model.scheduler if scheduler is None else scheduler, steps, real("eta", eta, 0, 1))
        positive, negative = self._conditions(count, prompt, negative_prompt, class_labels)
        with self._turn():
            request = Request(
                count=count,
                size=size,
                seed=_request.choose_seed(seed),
                first_index=integer("first_index", first_index, 0, _MAX_INDEX),
                schedule=self._pipeline.schedule(key),
                positive=positive,
                negative=negative if scale > 1 else [],
                guidance=(scale, real("guidance_rescale", guidance_rescale, 0, 1)),
                latents=None if latents is None else _request.check_latents(model, latents, count, size),
            )
            planner = Planner(model, self._device, size, scale > 1)
            plan, resident = self._plan(planner, count, batch_size)
            if not self._quiet and plan != self.last_plan:
                print(f"atlas: sampling {plan}", file=sys.stderr)
            hides_bar = (self._quiet or None) if progress is None else not progress
            with tqdm(total=count * (len(request.schedule) - 1), unit="step", disable=hides_bar) as bar:
                run = Run(model, self._device, request, planner, plan, resident, callback, bar)
                try:
                    return run.make_pictures()
                finally:
                    self.last_plan = run.plan

    @reporting_shortages
    def plan(
        self,
        count: int = 1,
        *,
        height: int | None = None,
        width: int | None = None,
        guidance_scale: float | None = None,
        batch_size: int | None = None,
    ) -> Plan:
        """What `sample` would pick for these arguments now. No weights are loaded."""
        size, is_guided = _request.choose_size(self._model, height, width), self._guidance_scale(guidance_scale) > 1
        with self._turn():
            planner = Planner(self._model, self._device, size, is_guided)
            return self._plan(planner, integer("count", count, 1), batch_size)[0]

    @reporting_shortages
    def noise(
        self,
        count: int = 1,
        *,
        seed: int,
        first_index: int = 0,
        height: int | None = None,
        width: int | None = None,
        draw: int = 0,
    ) -> Array:
        """The standard normal noise that `sample` uses: the first sample's is draw 0, and step i adds draw i + 1."""
        model, size = self._model, _request.choose_size(self._model, height, width)
        seed, first = integer("seed", seed, 0, 2**64 - 1), integer("first_index", first_index, 0, _MAX_INDEX)
        table = np.zeros((integer("draw", draw, 0, _update.MAX_ROWS - 1) + 1, _update.ROW_LENGTH), np.float32)
        table[draw, _update.NOISE] = 1
        noise = np.empty((integer("count", count, 1), model.channels, *size), np.float32)
        with self._turn():
            self._device.enter(_stages.updating(model, size, 1, 1), self._available()[0])
            for index in range(count):
                start_sampling(self._device, table, draw, (seed, first + index))
                self._device.read("states_1", noise[index])
        return noise

    def get_parameters(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the weights that `set_weights` can replace, by names such as "unet.conv_in.weight"."""
        return self._weights.shapes()

    @reporting_shortages
    def set_weights(self, weights: NewWeights, scale: float | None = None) -> None:
        """Takes a dict of arrays or a .safetensors file, with whole weights or a LoRA adapter. Nothing is compiled.

        An adapter, times `scale`, takes the place of the one before it. A failure changes nothing.
        """
        with self._turn():
            self._weights.replace(weights, None if scale is None else real("scale", scale))

    def reset_weights(self) -> None:
        """Goes back to the model's own weights, with no adapter."""
        with self._turn():
            self._weights.reset()

    def clear_cache(self) -> None:
        """Gives back all of its memory on the device. The next call loads the weights again, and compiles nothing."""
        with self._turn():
            self._device.clear()

    @reporting_shortages
    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        target: str | None = None,
        schedulers: Collection[str] | None = None,
        steps: Collection[int] | None = None,
    ) -> None:
        """Writes a folder that `create_sampler` reads with no PyTorch, with the weights as they are now.

        `target` is as atlas-compile's; by default it is every CPU, or every GPU, as the sampler's device is. The folder
        has coefficients for each of `schedulers` and each count of `steps`, besides those that have been used.
        """
        if isinstance(schedulers, str):
            schedulers = [schedulers]
        if steps is not None:
            steps = [integer("steps", count, 1) for count in _request.as_list(steps) or [steps]]
        with self._turn():
            _folder.save(Path(folder), self._pipeline, self._weights.current, target, schedulers, steps)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if self._is_busy:
                raise Error("a sampler cannot be used from its own callback")
            try:
                self._is_busy = True
                yield
            finally:
                self._is_busy = False

    def _available(self) -> tuple[int, str]:
        self._device.open()
        return _budget.available(self.device, self._budget, self._device.held_bytes)

    def _plan(self, planner: Planner, count: int, batch_size: int | None) -> tuple[Plan, Collection[Any]]:
        if batch_size is not None:
            batch_size = min(integer("batch_size", batch_size, 1), self._model.max_batch)
        return planner.plan(count, *self._available(), batch_size)

    def _check_budget(self) -> None:
        """Refuses one that is too small for any picture, and then says what the model's own size needs."""
        model = self._model
        smallest: Size = model.size if model.max_side is None else (model.side_multiple, model.side_multiple)
        for size in (*model.fixed_sizes[:1], smallest):  # The programs of the first are ready sooner.
            with contextlib.suppress(Error):
                self._plan(Planner(model, self._device, size, is_guided=False), 1, None)
                return
        self.plan()

    def _guidance_scale(self, given: float | None) -> float:
        if given is not None and not self._model.conditions:
            raise Error("the model is unconditional, so it takes no guidance_scale")
        return self._model.guidance_scale if given is None else real("guidance_scale", given)

    def _conditions(
        self, count: int, prompt: Any, negative_prompt: Any, labels: Any
    ) -> tuple[list[Condition], list[Condition]]:
        """Each picture's positive and negative one."""
        text, classes = self._model.text, self._model.classes
        takes = "takes a prompt" if text else "takes class_labels" if classes else "is unconditional"
        if (labels is not None and not classes) or (not text and (prompt is not None or negative_prompt is not None)):
            raise Error(f"the model {takes}, so it has no use for {'class_labels' if text else 'a prompt or a class'}")
        if classes:
            none: list[Condition] = [classes.count] * count
            each = _request.for_each_picture("class_labels", labels, count)
            return none if labels is None else [_request.find_class(classes, label) for label in each], none
        if not text:
            return [], []

        def tokenize(name: str, prompts: Any) -> list[Condition]:
            assert self._tokenizers
            each = _request.for_each_picture(name, "" if prompts is None else prompts, count)
            return [self._tokenizers.encode(name, one) for one in each]

        if negative_prompt is None and text.zeros_for_no_negative:
            return tokenize("prompt", prompt), [None] * count
        return tokenize("prompt", prompt), tokenize("negative_prompt", negative_prompt)
