"""One artifact that is loaded, and the contexts that run it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from atlas import _arrays
from atlas._containers import Containers
from atlas._errors import Error
from atlas._locks import ProcessLock
from atlas._native import ContextPool, Model
from atlas._signature import Signature, refuse_names
from atlas._tiling import Tiling

Feed = Mapping[str, Any]
State = dict[str, np.ndarray[Any, Any]]


class Program:
    """Takes tensors by name. Threads may share it."""

    def __init__(self, model: Model, threads: int, frozen: Collection[str] = ()) -> None:
        """`frozen` are the inputs of a feed that the artifact has as constants."""
        self.model, self.threads, self._frozen = model, threads, frozen
        self.inputs = Signature(model.inputs, "input")
        self.outputs = Signature(model.outputs, "output")
        self.results = Containers(self.outputs.tensors)
        self._named_results = Signature(self.results.values, "output")
        self.states = Signature(model.states, "state")
        self.contexts = ContextPool(model, threads, ProcessLock())

    def fork(self) -> "Program":
        """The same code and weights, with a fresh state."""
        return Program(self.model, self.threads, self._frozen)

    def takes(self, shapes: Mapping[str, Sequence[int]]) -> bool:
        """Whether inputs of these shapes pass the checks that come before a run."""
        return self.model.takes([shapes[name] for name in self.inputs.positions])

    def run(
        self,
        feed: Feed,
        output_names: Sequence[str] | None,
        out: Feed | None,
        tiling: Tiling | None,
        library: _arrays.Library | None,
    ) -> list[Any]:
        """If a `library` is given, it makes the outputs whatever the inputs are, and the run is waited for."""
        wanted, values = self.find_outputs(output_names), self.order_inputs(feed)
        given = {self.outputs.position(name): array for name, array in out.items()} if out else {}
        if out and (packed := [name for name in out if not self.results.is_plain(name)]):
            raise Error(f"output '{packed[0]}' is not a tensor of one rank, so it cannot be written to an array")
        if tiling is not None and not isinstance(tiling, Tiling):
            raise Error(f"tiling must be an atlas.Tiling or None, not a {type(tiling).__name__}")
        library, waits = (library, True) if library else _arrays.choose_library([*values, *given.values()])
        tiles = tiling._describe() if tiling else None
        arrays = self.contexts.run(values, given, library, library.stream(), waits, tiles)
        if self.results.companions:
            arrays = self.results.unpack(arrays)
        return [arrays[position] for position in wanted] if wanted else arrays

    def benchmark(self, feed: Feed) -> float:
        values = self.order_inputs(feed)
        library, _ = _arrays.choose_library(values)
        return self.contexts.benchmark(values, library, library.stream())

    def reset_state(self) -> None:
        self.contexts.reset_state()

    def get_state(self) -> State:
        return dict(zip(self.states.positions, self.contexts.read_state(_arrays.NUMPY)))

    def set_state(self, state: Feed) -> None:
        if given := {self.states.position(name): array for name, array in state.items()}:
            self.contexts.write_state(given, _arrays.NUMPY)

    def find_outputs(self, names: Sequence[str] | None) -> list[int]:
        if isinstance(names, str):
            raise Error(f"output_names must be a list or None, as in [{names!r}]")
        return list(map(self._named_results.position, names)) if names else []

    def order_inputs(self, feed: Feed) -> list[Any]:
        names = self.inputs.positions
        # The test for a dict is much the faster.
        if not isinstance(feed, (dict, Mapping)) or (
            feed.keys() != names.keys() and feed.keys() - self._frozen != names.keys()
        ):
            refuse_names(feed, names, self.states.positions)
        return list(map(feed.__getitem__, names))
