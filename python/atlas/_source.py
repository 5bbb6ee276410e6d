"""A model's files, for a compile that comes long after the session was made."""

import contextlib
import os
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from atlas._compiler import Job, path_of
from atlas._errors import Error


class _Version(NamedTuple):
    device: int
    inode: int
    size: int
    modified_ns: int


def _version_of(file: Path | int) -> _Version | None:
    with contextlib.suppress(OSError):
        status = os.stat(file)
        return _Version(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
    return None


class KeptSource:
    """Gives the same model or raises, so that a session never answers from two.

    It holds the model's file open, and so outlasts its removal or its replacement, though not its being rewritten.
    """

    def __init__(self, source: Path | bytes) -> None:
        self._source = source if isinstance(source, bytes) else source.absolute()
        self._others: dict[Path, _Version | None] = {}
        if isinstance(self._source, Path):
            self._descriptor = os.open(self._source, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
            self._version = _version_of(self._descriptor)

    def note_files_read(self, paths: Iterable[str], job: Job) -> None:
        """The files that a compile has read besides, such as external data. Tuning changes only speed."""
        for path in map(Path, set(paths).difference(job.values_of("--tuning"))):
            self._others.setdefault(path.absolute(), _version_of(path))

    def size(self) -> int:
        """The bytes of all the files that are known so far."""
        own = len(self._source) if isinstance(self._source, bytes) else os.fstat(self._descriptor).st_size
        return own + sum(version.size for version in self._others.copy().values() if version)

    def get(self) -> Path | bytes:
        changed = [path for path, version in self._others.copy().items() if _version_of(path) != version]
        if isinstance(self._source, Path) and _version_of(self._descriptor) != self._version:
            changed.insert(0, self._source)
        if changed:
            raise Error(
                f"these inputs need the model to be compiled again, but {changed[0]} has changed\n"
                "  note: make a new session",
                "io_error",
            )
        if isinstance(self._source, bytes) or _version_of(self._source) == self._version:
            return self._source
        return Path(path_of(self._descriptor)).read_bytes()
