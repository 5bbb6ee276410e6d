"""Runs the feeds that a model's general artifact does not take, on artifacts that are compiled for them.

Each feed gets the least specialisation that takes it, so that one artifact serves as many later feeds as it can:

1. What its shapes call for (a rank, an extent of 0, axes that differ though they share a name), and what the compiler
   then asks for (a dimension or an input's value).
2. While a guard refuses the run, also the dimensions that it names. Those that are 1 go first, as they may broadcast or
   change a rank whatever the others are.

A feed that the model itself can't take must not cost those compiles. So after a refused run, the model is first only
imported for the feed's shapes.
"""

import collections
import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from atlas import _loading
from atlas._cache import Compiled
from atlas._compiler import Job, Needs, Refusal
from atlas._errors import Error
from atlas._locks import ProcessLock
from atlas._program import Feed, Program
from atlas._source import KeptSource
from atlas._specialization import Interface, Shapes, Specialization

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_Layout = tuple[tuple[str, tuple[int, ...]], ...]
"""The names and the shapes of a feed."""

# Each artifact has its own copy of the weights.
_MAX_WEIGHT_BYTES = 1 << 30
_MIN_PROGRAMS, _MAX_PROGRAMS = 2, 32
_MAX_RECORDS = 1024
# A failed guard has this note if the artifact needs it, and the model may not.
_ADVICE = "note: compile the model with"


class _Recent(Generic[_Key, _Value]):
    """Keeps the most recently used entries. Threads may share it."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self._lock = capacity, ProcessLock()
        self._entries: collections.OrderedDict[_Key, _Value] = collections.OrderedDict()

    def get(self, key: _Key) -> _Value | None:
        with self._lock.get():
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: _Key, value: _Value) -> None:
        with self._lock.get():
            self._entries[key] = value
            while len(self._entries) > self.capacity:
                self._entries.popitem(last=False)

    def items(self) -> list[tuple[_Key, _Value]]:
        with self._lock.get():
            return list(self._entries.items())


class _Refused(NamedTuple):
    """The compiler's answer, without an exception's hold on the feed that led to it."""

    message: str
    needs: Needs


class _Request(NamedTuple):
    feed: Feed
    shapes: Shapes


def _is_about_sizes(error: Error, program: Program, shapes: Shapes) -> bool:
    if error.code != "invalid_argument":
        return False
    return _ADVICE in str(error) or not program.takes(shapes)


def _guard_of(error: Error) -> str:
    """The same text for all sizes that fail one guard, but for 0 and 1, which models treat apart."""
    return re.sub(r"(?<= )(\d\d+|[2-9])\b", "N", str(error).splitlines()[0])


class Specializer:
    """Threads may share it, and so may the forks of a session."""

    def __init__(
        self,
        source: KeptSource,
        interface: Interface,
        job: Job,
        device: str,
        cache: Path | None,
        threads: int,
        general: Compiled | Refusal,
    ) -> None:
        self.interface = interface
        self._source, self._job, self._device, self._cache, self._threads = source, job, device, cache, threads
        self._programs: _Recent[Specialization, Program] = _Recent(_MIN_PROGRAMS)
        self._refusals: _Recent[Specialization, _Refused] = _Recent(_MAX_RECORDS)
        self._models_guards: _Recent[str, bool] = _Recent(_MAX_RECORDS)
        """Those that an import has shown to be the model's own."""
        self._routes: _Recent[_Layout, Specialization] = _Recent(_MAX_RECORDS)
        """What the last feed of each layout ran on."""
        self._compiling = ProcessLock()
        self.refusal = str(general) if isinstance(general, Refusal) else None
        """Why there is no general artifact."""
        if isinstance(general, Refusal):
            self._remember(Specialization(), general)
        else:
            source.note_files_read(general.files_read, job)

    def loaded(self) -> list[tuple[Specialization, Program]]:
        return self._programs.items()

    def run(self, feed: Feed, action: Callable[[Program], _Value], refused: tuple[Program, Error] | None) -> _Value:
        """Calls `action` with a program that takes the feed. `refused` is the general one and its error, if it exists.

        If none takes it, this raises the error of the most general.
        """
        if refused and refused[1].code != "invalid_argument":
            raise refused[1]
        if program := self._usual_program(feed):
            try:
                return action(program)
            except Error as error:
                # Data may have led it to a branch with other guards. The search tells that from a wrong feed.
                if error.code != "invalid_argument":
                    raise
        if refused and self.interface.is_overridden_by(feed):
            refused = None
        try:
            request = _Request(feed, self.interface.check(feed))
        except Error as error:
            raise (refused[1] if refused else error) from None
        if refused and not _is_about_sizes(refused[1], refused[0], request.shapes):
            raise refused[1]

        return self._search(request, action, refused[1] if refused else None)

    def _usual_program(self, feed: Feed) -> Program | None:
        """That of the last such feed, which spares a run the search."""
        try:
            assumed = self._routes.get(tuple((name, value.shape) for name, value in feed.items()))
        except (AttributeError, TypeError):  # It is not a dict of arrays.
            return None
        return self._programs.get(assumed) if assumed is not None and assumed.has_constants_of(feed) else None

    def _search(self, request: _Request, action: Callable[[Program], _Value], general: Error | None) -> _Value:
        """`general` is the general artifact's error."""
        first = failure = general
        assumed: Specialization | None = self.interface.least_for(request.shapes)
        # Whether `failure` is of a program that assumed all that the shapes call for.
        assumed_least = general is not None and assumed == Specialization()
        if general and assumed_least:
            assumed = self._past(general, Specialization(), request.shapes)
        is_checked = False
        while assumed is not None:
            assumed, found = self._find(assumed, request, may_compile=False)
            if found is None and failure and not is_checked:
                is_checked = True
                if not self._may_be_valid(request, failure if assumed_least else None):
                    break
            if found is None:
                assumed, found = self._find(assumed, request, may_compile=True)
            if not isinstance(found, Program):
                raise first or Error(found.message if found else "") from None
            try:
                result = action(found)
                self._routes.put(tuple(request.shapes.items()), assumed)
                return result
            except Error as error:
                if not _is_about_sizes(error, found, request.shapes):
                    raise
                first, failure, assumed_least = first or error, error.with_traceback(None), True
            assumed = self._past(failure, assumed, request.shapes)
        assert first
        raise first from None

    def _past(self, failure: Error, assumed: Specialization, shapes: Shapes) -> Specialization | None:
        """What may get a run past the guard that it failed."""
        extents = self.interface.extents(shapes, assumed).items()
        named = [(name, extent) for name, extent in extents if f"--dim {name}={extent} " in str(failure)]
        # Without that advice, the fault may as well lie in the state, of which the shapes tell nothing.
        suspects = named or ([] if self.interface.states else list(extents))
        ones = [(name, extent) for name, extent in suspects if extent == 1]
        return assumed.fixing(ones or suspects) if suspects else None

    def _may_be_valid(self, request: _Request, failure: Error | None) -> bool:
        """Whether the model may take the feed's shapes. `failure` is of a program that assumed all they call for."""
        guard = _guard_of(failure) if failure and _ADVICE not in str(failure) else None
        if guard and self._models_guards.get(guard):
            return False
        least = self.interface.least_for(request.shapes)
        exact = least.fixing(self.interface.extents(request.shapes, least).items())
        if not (refusal := self._refusals.get(exact)):
            try:
                self._job_for(exact).check()
                return True
            except Error as error:
                if guard and error.code != "compile_error":
                    return False  # The guard's own error is the likelier cause.
                refusal = self._remember(exact, error)
        if guard and not any(refusal.needs):
            self._models_guards.put(guard, True)
        return any(refusal.needs)

    def _find(
        self, assumed: Specialization, request: _Request, may_compile: bool
    ) -> tuple[Specialization, Program | _Refused | None]:
        """Adds what the compiler asks for, until it asks for no more."""
        while True:
            found = self._programs.get(assumed) or self._refusals.get(assumed)
            if found is None and may_compile:
                found = self._compile(assumed)
            if not isinstance(found, _Refused):
                return assumed, found
            more = self.interface.meeting(found.needs, assumed, *request)
            if more == assumed:
                return assumed, found
            assumed = more

    def _compile(self, assumed: Specialization) -> Program | _Refused:
        with self._compiling.get():
            if found := self._programs.get(assumed) or self._refusals.get(assumed):
                return found  # Another thread was quicker.
            try:
                compiled = _loading.compile_for(job := self._job_for(assumed), self._device, self._cache)
            except Error as error:
                return self._remember(assumed, error)
            if self._source.get() != job.source:
                raise Error("the model's file was replaced while it was being compiled; run again", "io_error")
            self._source.note_files_read(compiled.files_read, self._job)
            copies = _MAX_WEIGHT_BYTES // self._source.size()
            self._programs.capacity = min(max(copies, _MIN_PROGRAMS), _MAX_PROGRAMS)
            self._programs.put(assumed, program := Program(compiled.model, self._threads, assumed.frozen))
            return program

    def _job_for(self, assumed: Specialization) -> Job:
        return assumed.applied_to(dataclasses.replace(self._job, source=self._source.get()))

    def _remember(self, assumed: Specialization, error: Error) -> _Refused:
        """Raises a failure that need not recur, such as a shortage of memory."""
        if error.code != "compile_error":
            raise error
        refusal = _Refused(str(error), error.needs if isinstance(error, Refusal) else Needs())
        self._refusals.put(assumed, refusal)
        return refusal
