"""Keeps compiled models on disk.

An entry is KEY.atlas, and the record KEY.log of what the compiler warned of. The key covers the model, the options, the
GPU's generation, the compiler, and the contents of every other file that the compile read, such as external data or a
custom op's headers. Only the compiler knows those files, so the record JOB.files lists them for the next look-up.
A job that needs further flags has a record alone, which says so.

The folder may be the user's, so nothing is removed for its name alone: a record holds its own name. Artifacts carry
checksums, so processes can share the folder. A folder that cannot be written only costs time.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from atlas import _files, _install
from atlas._compiler import UNNAMED_OUTPUT, Job, Needs, Refusal, path_of
from atlas._errors import Error
from atlas._native import Model

DEFAULT_LIMIT_MIB = 8 << 10

# These choose the compilers, and the headers that a custom op's source finds.
_VARIABLES = ("CXX", "CPATH", "CPLUS_INCLUDE_PATH", "ATLAS_NVRTC")


def default_folder() -> Path | None:
    for variable, suffix in (("ATLAS_CACHE_DIR", ""), ("XDG_CACHE_HOME", "atlas"), ("HOME", ".cache/atlas")):
        if root := os.environ.get(variable):
            return Path(root, suffix, "models")
    return None


def choose_folder(cache: bool | str | os.PathLike[str]) -> Path | None:
    """For the option `cache`: a folder, True for the usual one, or False for none."""
    return default_folder() if cache is True else Path(cache).absolute() if cache else None


def _limit_bytes() -> int:
    setting = os.environ.get("ATLAS_MODEL_CACHE_MIB") or str(DEFAULT_LIMIT_MIB)
    if not setting.isdecimal():
        raise Error(f"ATLAS_MODEL_CACHE_MIB must be a number, not '{setting}'")
    return int(setting) << 20


def _digest(path: Path) -> bytes | None:
    """None for what is not a readable file; the compiler says what is wrong with it."""
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():
            digest = hashlib.sha256()
            with path.open("rb") as file:
                while piece := file.read(1 << 20):
                    digest.update(piece)
            return digest.digest()
    return None


def _key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]


def _compiler_parts() -> Iterator[object]:
    for path in (_install.compiler(), _install.compiler_library()):
        with contextlib.suppress(OSError):
            yield str(path), path.stat().st_size, path.stat().st_mtime_ns


def _job_parts(job: Job) -> Iterator[object]:
    yield from _compiler_parts()
    yield job.flags, job.definitions, [os.environ.get(name) for name in _VARIABLES]
    for name, array in job.arrays.items():
        yield name, str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).digest()
    if isinstance(job.source, bytes):
        yield hashlib.sha256(job.source).digest()
    else:
        yield job.source.name, _digest(job.source)


def _changed_since(paths: Iterable[Path], time_ns: int) -> bool:
    for path in paths:
        with contextlib.suppress(OSError):
            if path.is_file() and max(path.stat().st_ctime_ns, path.lstat().st_ctime_ns) > time_ns:
                return True
    return False


def _read_record(path: Path) -> Any:
    """Its value, or None unless it is an intact record."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        if path.is_file() and not path.is_symlink():
            record = json.loads(path.read_bytes())
            return record["value"] if record["atlas_cache_record"] == path.name else None
    return None


def _write_record(path: Path, value: object) -> None:
    path.write_text(json.dumps({"atlas_cache_record": path.name, "value": value}))


def _trim(folder: Path, limit: int) -> None:
    """Removes the least recently used records, with their artifacts."""
    entries = []
    for record in folder.iterdir():
        if re.fullmatch(r"[0-9a-f]{40}\.(log|files)", record.name):
            with contextlib.suppress(OSError):
                files = [path for path in (record.with_suffix(".atlas"), record) if path.exists()]
                entries.append((record.stat().st_mtime_ns, sum(path.stat().st_size for path in files), files))
    total = 0
    for _, size, files in sorted(entries, reverse=True):
        total += size
        if total > limit and _read_record(files[-1]) is not None:
            for path in files:
                path.unlink(missing_ok=True)


class Compiled(NamedTuple):
    model: Model
    log: str
    """The compiler's warnings."""
    files_read: list[str]


class _Slot:
    """Where a job's artifacts are kept: one for each state of the other files that it reads."""

    def __init__(self, folder: Path, job: Job, machine: object) -> None:
        self.folder, self._started_ns = folder, time.time_ns()
        self._source = [job.source] if isinstance(job.source, Path) else []
        self._job_key = _key(machine, *_job_parts(job))
        # The same model in another folder has other external data.
        self._list = folder / f"{_key(self._job_key, self._source)}.files"

    def _entry(self, paths: list[str]) -> Path:
        return self.folder / f"{_key(self._job_key, *((path, _digest(Path(path))) for path in paths))}.atlas"

    def find(self, device: str) -> Compiled | None:
        paths = _read_record(self._list) or []
        entry = self._entry(paths)
        if (log := _read_record(entry.with_suffix(".log"))) is None:
            return None
        if isinstance(log, dict):
            self._touch(entry)
            raise Refusal(log["message"], Needs(*log["needs"]))
        try:
            model = Model(entry, device)
        except Error as error:
            if error.code in ("io_error", "invalid_artifact"):
                return None
            raise
        self._touch(entry)
        return Compiled(model, log, paths)

    def _touch(self, entry: Path) -> None:
        for record in (entry.with_suffix(".log"), self._list):
            with contextlib.suppress(OSError):
                os.utime(record)

    def store_refusal(self, refusal: Refusal) -> None:
        """The other files are left out of its key: more flags than a model needs cost only time."""
        if not _changed_since(self._source, self._started_ns):
            with contextlib.suppress(OSError):
                _write_record(self._entry([]).with_suffix(".log"), {"message": str(refusal), "needs": refusal.needs})
                _trim(self.folder, _limit_bytes())

    def store(self, artifact: IO[bytes], log: str, paths: list[str]) -> None:
        limit, entry = _limit_bytes(), self._entry(paths)
        # The key may not be of what the compiler saw, if a file has changed, or has a name that JSON couldn't carry.
        if _changed_since([*self._source, *map(Path, paths)], self._started_ns) or "\ufffd" in "".join(paths):
            return
        with contextlib.suppress(OSError):
            _write_record(entry.with_suffix(".log"), log)
            try:
                with entry.open("wb") as file:
                    shutil.copyfileobj(artifact, file, 1 << 20)
            except BaseException:
                for path in (entry, entry.with_suffix(".log")):
                    path.unlink(missing_ok=True)
                raise
            if paths:
                _write_record(self._list, paths)
            _trim(self.folder, limit)


def _compile(job: Job, device: str, slot: _Slot | None) -> Compiled:
    with tempfile.TemporaryFile(dir=slot.folder if slot else None) as artifact:
        summary, log = job.run(artifact)
        model = Model(Path(path_of(artifact.fileno())), device)
        if slot:
            slot.store(artifact, log, summary["files_read"])
        return Compiled(model, log, summary["files_read"])


def _find_or_compile(job: Job, device: str, machine: object, folder: Path | None) -> Compiled:
    if folder:
        slot = _Slot(folder, job, machine)
        if found := slot.find(device):
            return found
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            return _compile(job, device, slot)
        except OSError:
            pass
        except Refusal as refusal:
            slot.store_refusal(refusal)
            raise
        except Error as error:
            if f"{UNNAMED_OUTPUT}: cannot write" not in str(error):  # Else the folder's disk is full.
                raise
    try:
        return _compile(job, device, None)
    except OSError as error:
        raise Error(f"there is nowhere to write the compiled model: {error}", "io_error") from None


def load(job: Job, device: str, machine: object, folder: Path | None) -> Compiled:
    """`machine` is whatever else the artifact depends on."""
    compiled = _find_or_compile(job, device, machine, folder)
    _files.note_sources(compiled.model, map(Path, compiled.files_read))
    return compiled


def remember(folder: Path | None, parts: object, make: Callable[[], tuple[bytes, Any]]) -> tuple[bytes, Any]:
    """What `make` gives: bytes, and a value for JSON. They must follow from `parts` and the compiler alone."""
    if not folder:
        return make()
    entry = folder / f"{_key('remembered', parts, *_compiler_parts())}.atlas"
    record, limit = entry.with_suffix(".log"), _limit_bytes()
    with contextlib.suppress(OSError, TypeError, ValueError):
        digest, value = _read_record(record)
        if hashlib.sha256(data := entry.read_bytes()).hexdigest() == digest:
            with contextlib.suppress(OSError):
                os.utime(record)
            return data, value
    data, value = make()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write_record(record, [hashlib.sha256(data).hexdigest(), value])
        entry.write_bytes(data)
        _trim(folder, limit)
    return data, value


def load_artifact(job: Job, machine: object, folder: Path | None) -> tuple[bytes, str]:
    """The artifact of a job that reads no other file, and the compiler's warnings."""

    def compile_it() -> tuple[bytes, str]:
        try:
            with tempfile.TemporaryFile() as artifact:
                _, log = job.run(artifact)
                return artifact.read(), log
        except OSError as error:
            raise Error(f"there is nowhere to write the compiled model: {error}", "io_error") from None

    return remember(folder, (machine, *_job_parts(job)), compile_it)
