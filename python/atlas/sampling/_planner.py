"""Fits the stages of sampling into a budget, by the compiler's own figures for their programs.

The stages run one after another, each for all the pictures, so the least that will do is the largest stage's need. What
is left over first keeps networks on the device, since loading one costs more than a larger batch saves, and then goes
to the batch. Those two leave a little of the budget unused, as the driver rounds allocations up, and holds the code.
"""

import dataclasses
from collections.abc import Iterator

from atlas import _native
from atlas._errors import Error
from atlas.sampling import _budget, _stages
from atlas.sampling._device import Device, Footprint
from atlas.sampling._pipeline import Description, Program, Size

MAX_TILE_ROWS = 512
MIN_TILE_ROWS = 1
_USABLE_SHARE = 0.95


def _usable(budget: int) -> int:
    return int(budget * _USABLE_SHARE)


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a sampler picked for a call."""

    __module__ = "atlas.sampling"

    device: str
    precision: str
    height: int
    width: int
    batch_size: int
    tiled_decoding: bool
    resident: tuple[str, ...]
    """Those of "text encoder", "denoiser", "decoder" and "safety checker" that stay on the device between calls."""
    offloaded: tuple[str, ...]
    """Those that are loaded from the host's memory for their turn."""
    needed_bytes: int
    budget_bytes: int = dataclasses.field(compare=False)

    def __str__(self) -> str:
        choices = [f"batches of {self.batch_size}", *["tiled decoding"] * self.tiled_decoding]
        choices += [f"{what}: {', '.join(names)}" for what, names in self._places() if names]
        memory = f"{_budget.spell(self.needed_bytes)} of {_budget.spell(self.budget_bytes)}"
        return f"{self.height}x{self.width} on {self.device} in {self.precision}, in {memory}; {'; '.join(choices)}"

    @property
    def usable_bytes(self) -> int:
        """The most that the sampler holds, with what it has cached."""
        return max(_usable(self.budget_bytes), self.needed_bytes)

    def _places(self) -> list[tuple[str, tuple[str, ...]]]:
        return [("resident", self.resident), ("loaded in turn", self.offloaded)]


def _halvings(most: int, least: int) -> Iterator[int]:
    yield most
    while most > least:
        yield (most := max((most + 1) // 2, least))


class Planner:
    """For one size of picture."""

    def __init__(self, model: Description, device: Device, size: Size, is_guided: bool) -> None:
        self._model, self._device, self._size, self._is_guided = model, device, size, is_guided
        self._results = _stages.layer_results(model, size)

    def _denoising(self, batch: int) -> Footprint:
        return self._device.footprint(_stages.denoising(self._model, self._size, batch, self._is_guided))

    def _tile(self, layer: int, rows: int) -> Footprint:
        return self._device.footprint(_stages.tile_decoding(self._model, self._size, layer, rows))

    def tile_rows(self, layer: int, budget: int, most: int = MAX_TILE_ROWS) -> int:
        """The most rows of a layer's tile that fit, or else the fewest that it takes."""
        height = self._results[self._model.layers[layer].source].shape[0]
        for rows in _halvings(min(height, most), MIN_TILE_ROWS):
            if self._tile(layer, rows).total() <= _usable(budget):
                break
        return rows

    def _tiles(self, budget: int) -> Footprint:
        """Of the layer that needs the most. Each is loaded for its turn, so there are no programs to keep."""
        layers = range(len(self._model.layers))
        return Footprint({}, max(self._tile(layer, self.tile_rows(layer, budget)).total() for layer in layers), 0)

    def _least_stages(self, budget: int) -> tuple[dict[str, Footprint], bool]:
        """With a batch of 1, and whether the decoder is tiled."""
        model, footprint, is_tiled = self._model, self._device.footprint, False
        stages = {"text encoder": footprint(_stages.encoding(model))} if model.text else {}
        stages["denoiser"] = self._denoising(1)
        checker = {"safety checker": footprint(_stages.checking(model))} if model.safety else {}
        if model.has_decoder:
            whole = footprint(_stages.decoding(model, self._size))
            bound = max(budget, *(stage.total() for stage in (stages | checker).values()))
            stages["decoder"] = whole
            if whole.total() > bound and model.layers and (tiles := self._tiles(bound)).total() < whole.total():
                stages["decoder"], is_tiled = tiles, True
        return stages | checker, is_tiled

    def plan(self, count: int, budget: int, cause: str, batch_size: int | None) -> tuple[Plan, set[Program]]:
        """Also gives the programs that are to stay. `cause` says what the budget comes from."""
        model, (stages, is_tiled) = self._model, self._least_stages(budget)
        height, width = (side * model.scale for side in self._size)
        if batch_size:
            stages["denoiser"] = self._denoising(min(batch_size, count))
        if (least := max(stage.total() for stage in stages.values())) > budget:
            largest = max(stages, key=lambda name: stages[name].total())
            batches = f" in batches of {min(batch_size, count)}" if batch_size else ""
            raise Error(
                f"{cause} is {_budget.spell(budget)}, which is too little for the {largest}\n"
                f"  note: pictures of {height}x{width} in {model.precision}{batches} need at least "
                f"{_budget.spell(least)} ({least} bytes)",
                "out_of_memory",
            )

        def need(kept: dict[Program, int], denoising: Footprint) -> int:
            return max(stage.total(kept) for stage in (stages | {"denoiser": denoising}).values())

        kept: dict[Program, int] = {}
        room = max(_usable(budget), least)
        for name in sorted(stages, key=lambda name: -sum(stages[name].programs.values())):
            if need(more := {**kept, **stages[name].programs}, stages["denoiser"]) <= room:
                kept = more
        most = min(count, batch_size or min(model.max_batch, _native.device_profile(self._device.name).batch_rows))
        batch = next(batch for batch in _halvings(most, 1) if need(kept, self._denoising(batch)) <= room)
        stays = {name: bool(stage.programs) and stage.programs.keys() <= kept.keys() for name, stage in stages.items()}
        plan = Plan(
            device=self._device.name,
            precision=model.precision,
            height=height,
            width=width,
            batch_size=batch,
            tiled_decoding=is_tiled,
            resident=tuple(name for name in stays if stays[name]),
            offloaded=tuple(name for name in stays if not stays[name]),
            needed_bytes=need(kept, self._denoising(batch)),
            budget_bytes=budget,
        )
        return plan, set(kept)
