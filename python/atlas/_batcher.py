"""Merging the requests of many threads."""

from collections.abc import Mapping, Sequence
from typing import Any

from atlas import _arrays, _native
from atlas._errors import Error, reporting_shortages
from atlas._session import Session


class Batcher:
    """Merges concurrent requests to a session's model, along its batch dimension.

    A batch starts at `max_rows` rows, or when its oldest request has waited `max_delay` seconds. While `queue_capacity`
    requests are waiting, `run` raises Error with the code "busy". Where these are 0, the device's profile decides.
    """

    __module__ = "atlas"

    def __init__(
        self, session: Session, *, max_rows: int = 0, max_delay: float = 1e-3, queue_capacity: int = 0, workers: int = 0
    ) -> None:
        if not all(0 <= value < 2**31 for value in (max_rows, max_delay, queue_capacity, workers)):
            raise Error("a batcher's options must be at least 0, and less than 2**31")
        self._program = session._require_general("a batcher")
        limits = max_rows, round(max_delay * 1e6), queue_capacity, workers
        self._batcher = _native.Batcher(self._program.model, *limits, self._program.threads)

    @reporting_shortages
    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """As Session.run, for arrays on the host. The outputs are NumPy's."""
        wanted = self._program.find_outputs(output_names)
        arrays = self._batcher.run(self._program.order_inputs(input_feed), _arrays.NUMPY)
        return [arrays[position] for position in wanted] if wanted else arrays

    def counters(self) -> dict[str, int]:
        """The requests, rows and batches so far, the requests refused, and those queued now."""
        return self._batcher.counters()
