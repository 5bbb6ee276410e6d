"""Makes the pictures of one call, a stage at a time. What is finished is on the host, and outlasts a shortage."""

import dataclasses
import warnings
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np

from atlas._arrays import numpy_dtype
from atlas._errors import Error, ModelWarning
from atlas.sampling import _safety, _stages, _tiles, _update
from atlas.sampling._device import Device
from atlas.sampling._pipeline import Array, Description, Program
from atlas.sampling._planner import MAX_TILE_ROWS, MIN_TILE_ROWS, Plan, Planner
from atlas.sampling._request import Condition, Request

_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True)
class Step:
    """What a callback is told, once a step of a batch has ended."""

    __module__ = "atlas.sampling"

    index: int
    total: int
    """The network's runs for a picture. Some schedulers make more of those than `steps`."""
    pictures: range
    """The batch's positions in the result."""
    _read: Callable[[], Array] = dataclasses.field(repr=False)

    def latents(self) -> Array:
        """A copy of the batch's samples. Call it within the callback; the device then waits for the host."""
        return self._read()


def start_sampling(device: Device, table: Array, position: int, origin: tuple[int, int]) -> None:
    """Runs the first update, which leaves its samples in `states_1`."""
    device.write("table", table)
    device.write("position_0", [position])
    device.write("origin", origin)
    device.start("update_0")


class Run:
    def __init__(
        self,
        model: Description,
        device: Device,
        request: Request,
        planner: Planner,
        plan: Plan,
        resident: Collection[Program],
        callback: Callable[[Step], object] | None,
        bar: Any,
    ) -> None:
        self._model, self._device, self._request, self._planner = model, device, request, planner
        self._resident, self._callback, self._bar = resident, callback, bar
        self.plan = plan
        """With what shortages have changed."""
        self._max_tile_rows = MAX_TILE_ROWS
        self._is_short = self._is_in_callback = False

    def make_pictures(self) -> Array:
        model, request = self._model, self._request
        pictures = np.empty((request.count, self.plan.height, self.plan.width, model.picture_channels), np.uint8)
        latents = np.empty((request.count, model.channels, *request.size), np.float32)
        conditions = dict.fromkeys((*request.negative, *request.positive))
        encoded = {condition: self._persist(self._encode, condition) for condition in conditions}
        done = 0
        while done < request.count:
            done = self._persist(self._denoise, done, encoded, latents, give_way=self._halve_batch)
        for index in range(request.count):
            self._persist(self._decode, latents[index], pictures[index], give_way=self._shrink_tiles)
        if model.safety and (flagged := [i for i in range(request.count) if self._persist(self._flags, pictures[i])]):
            pictures[flagged] = 0
            warnings.warn(f"the safety checker flagged the pictures {flagged}, which are black", ModelWarning, 4)
        return pictures

    # Shortages

    def _enter(self, stage: _stages.Stage) -> None:
        """After a shortage, the device holds nothing that the stage does not need."""
        self._device.enter(stage, 0 if self._is_short else self.plan.usable_bytes, self._resident)

    def _persist(
        self, work: Callable[..., _Result], *arguments: Any, give_way: Callable[[bool], str | None] = lambda _: None
    ) -> _Result:
        """Does `work`, again if memory runs out, for as long as `give_way` finds something to change."""
        is_first = True
        while True:
            try:
                return work(*arguments)
            except Error as error:
                if error.code != "out_of_memory" or self._is_in_callback:
                    raise
                cause = str(error)
            # The traceback, which may have held a program, is gone by now.
            self._device.clear()
            if not (remedy := give_way(is_first)) and not is_first:
                raise Error(f"{cause}\n  note: the sampler had nothing left to give up", "out_of_memory")
            is_first, self._is_short = False, True
            self.plan = dataclasses.replace(self.plan, resident=(), offloaded=self.plan.resident + self.plan.offloaded)
            warnings.warn(f"out of memory ({cause}); {remedy or 'going on with nothing cached'}", ModelWarning, 5)

    def _halve_batch(self, _: bool) -> str | None:
        if self.plan.batch_size == 1:
            return None
        self.plan = dataclasses.replace(self.plan, batch_size=(self.plan.batch_size + 1) // 2)
        return f"going on in batches of {self.plan.batch_size}"

    def _shrink_tiles(self, is_first: bool) -> str | None:
        if is_first or not self._model.layers or self._max_tile_rows == MIN_TILE_ROWS:
            return None
        self._max_tile_rows = max(min(self._max_tile_rows, self.plan.height) // 2, MIN_TILE_ROWS)
        self.plan = dataclasses.replace(self.plan, tiled_decoding=True)
        return f"decoding in tiles of at most {self._max_tile_rows} rows"

    # Stages

    def _encode(self, condition: Condition) -> list[Array]:
        """The network's conditions for one row."""
        if isinstance(condition, int):
            return [np.array(condition)]
        assert self._model.text
        stage = _stages.encoding(self._model)
        call = stage.calls["run"]
        if condition is None:
            specs = [stage.buffers[name] for name in call.outputs]
            encoded = [np.zeros(spec.shape[1:], numpy_dtype(spec.dtype)) for spec in specs]
        else:
            self._enter(stage)
            for name, tokens in zip(call.inputs, condition):
                self._device.write(name, tokens)
            self._device.start("run")
            encoded = [self._device.read(name)[0] for name in call.outputs]
        size = self.plan.height, self.plan.width
        return [*encoded, np.array([*size, 0, 0, *size])] if self._model.text.takes_size else encoded

    def _denoise(self, first: int, encoded: dict[Condition, list[Array]], latents: Array) -> int:
        """One batch. Returns where the next one starts."""
        device, request = self._device, self._request
        batch = slice(first, min(first + self.plan.batch_size, request.count))
        table, count = request.schedule, batch.stop - first
        self._enter(_stages.denoising(self._model, request.size, count, bool(request.negative)))
        if rows := [encoded[condition] for condition in (*request.negative[batch], *request.positive[batch])]:
            for position, values in enumerate(zip(*rows)):
                device.write(f"condition_{position}", np.stack(values))
            device.start("context")
        if request.latents is not None:
            device.write("states_0", request.latents[batch])
            table = table.copy()
            table[0, [0, _update.NOISE]] = table[0, [_update.NOISE, 0]]
        device.write("guidance", request.guidance)
        start_sampling(device, table, 0, (request.seed, request.first_index + first))

        steps = len(table) - 1
        self._bar.update(first * steps - self._bar.n)
        for step in range(steps):
            device.start("network")
            # While that runs, the host learns that the step before has ended, and enqueues the next run.
            if step:
                self._report(step - 1, steps, batch)
            device.start(f"update_{(step + 1) % 2}")
        self._report(steps - 1, steps, batch)
        self._check_finite(np.isfinite(device.read(f"states_{(steps + 1) % 2}", latents[batch])).all(), "denoiser")
        return batch.stop

    def _report(self, step: int, steps: int, batch: slice) -> None:
        pictures = range(batch.start, batch.stop)
        self._device.wait_for(_stages.UPDATE)
        self._bar.update(len(pictures))
        if not self._callback:
            return
        is_current = True

        def read() -> Array:
            if not is_current:
                raise Error("a step's latents can be read only within its callback")
            shape = len(pictures), self._model.channels, *self._request.size
            return self._device.read(f"states_{step % 2}", np.empty(shape, np.float32))

        self._is_in_callback = True
        try:
            self._callback(Step(step, steps, pictures, read))
        finally:
            is_current = False
        self._is_in_callback = False

    def _decode(self, latents: Array, picture: Array) -> None:
        if not self._model.has_decoder:
            picture[...] = np.round(np.clip(latents / 2 + 0.5, 0, 1) * 255).transpose(1, 2, 0)
        elif self.plan.tiled_decoding:

            def tile_rows(layer: int) -> int:
                return self._planner.tile_rows(layer, self.plan.budget_bytes, self._max_tile_rows)

            picture[...], is_finite = _tiles.decode(self._model, self._device, latents, tile_rows, self._enter)
            self._check_finite(is_finite, "decoder")
        else:
            self._enter(_stages.decoding(self._model, self._request.size))
            self._device.write("latents", latents)
            self._device.start("run")
            self._device.read("picture", picture)
            self._check_finite(np.isfinite(self._device.read("mean")).all(), "decoder")

    def _flags(self, picture: Array) -> bool:
        assert self._model.safety
        self._enter(_stages.checking(self._model))
        self._device.write("pixels", _safety.prepare(picture, self._model.safety))
        self._device.start("run")
        (score,) = self._device.read("score")
        self._check_finite(np.isfinite(score), "safety checker")
        return bool(score > _safety.THRESHOLD)

    def _check_finite(self, is_finite: object, network: str) -> None:
        if not is_finite:
            advice = '\n  note: it may overflow fp16; try precision="bf16" or "fp32"' * (
                self._model.precision == "fp16"
            )
            raise Error(f"the {network} gave values that are not finite{advice}")
