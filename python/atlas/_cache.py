"""Keeps compiled models on disk.

An entry is KEY.atlas, and KEY.log for what the compiler warned of. The key covers the contents of the model and of the
files that it names, the options, the GPU's generation and the compiler. Entries are published by renames and carry
checksums, so processes can share the folder. A folder that cannot be written only costs time.
"""

import contextlib
import hashlib
import mmap
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from atlas import _install
from atlas._compiler import Job
from atlas._errors import Error
from atlas._runtime import Model

DEFAULT_LIMIT_MIB = 8 << 10
_ABANDONED_AFTER_S = 24 * 3600

# How protobuf writes the entry that names a tensor's external file, up to the name's length.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def default_folder() -> Path | None:
    for variable, suffix in (("ATLAS_CACHE_DIR", ""), ("XDG_CACHE_HOME", "atlas"), ("HOME", ".cache/atlas")):
        if root := os.environ.get(variable):
            return Path(root, suffix, "models")
    return None


def _limit_bytes() -> int:
    setting = os.environ.get("ATLAS_MODEL_CACHE_MIB") or str(DEFAULT_LIMIT_MIB)
    if not setting.isdecimal():
        raise Error(f"ATLAS_MODEL_CACHE_MIB must be a number, not '{setting}'")
    return int(setting) << 20


@contextlib.contextmanager
def _contents(path: Path) -> Iterator[bytes | mmap.mmap]:
    """Nothing, for what is not a readable file; the compiler says what is wrong with it."""
    with contextlib.ExitStack() as stack:
        data: bytes | mmap.mmap = b""
        with contextlib.suppress(OSError, ValueError):
            if path.is_file():
                data = stack.enter_context(
                    mmap.mmap(stack.enter_context(path.open("rb")).fileno(), 0, prot=mmap.PROT_READ)
                )
        yield data


def _external_files(model: bytes | mmap.mmap) -> list[str]:
    """Found without parsing the model. A weight that looks like such an entry adds a name, which does no harm."""
    names = set()
    for match in _LOCATION.finditer(model):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
        names.add(os.fsdecode(model[match.end() : match.end() + length]))
    return sorted(name for name in names if not os.path.isabs(name) and ".." not in Path(name).parts)


def _file_digests(paths: list[Path]) -> Iterator[object]:
    for path in paths:
        with _contents(path) as data:
            yield hashlib.sha256(data).digest()


def _key_parts(job: Job) -> Iterator[object]:
    for path in (_install.compiler(), _install.compiler_library()):
        with contextlib.suppress(OSError):
            yield str(path), path.stat().st_size, path.stat().st_mtime_ns
    yield job.flags, job.definitions
    # Flags may name files, as --tuning and --bind do.
    yield from _file_digests([Path(flag.rpartition("=")[2]) for flag in job.flags])
    for name, array in job.arrays.items():
        yield name, str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).digest()
    if isinstance(job.source, bytes):
        yield hashlib.sha256(job.source).digest()
        return
    with _contents(job.source) as model:
        yield job.source.name, hashlib.sha256(model).digest()
        names = _external_files(model)
    yield from _file_digests([job.source.parent / name for name in names])


def _trim(folder: Path, limit: int) -> None:
    """Removes the least recently used entries, and what killed processes left."""
    entries = []
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            status = path.stat()
            if re.fullmatch(r"[0-9a-f]{40}\.atlas", path.name):
                entries.append((status.st_mtime, status.st_size, path))
            elif path.name.startswith("partial-") and status.st_mtime < time.time() - _ABANDONED_AFTER_S:
                for file in path.iterdir():
                    file.unlink()
                path.rmdir()
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            path.unlink(missing_ok=True)
            path.with_suffix(".log").unlink(missing_ok=True)


def _find(entry: Path, device: str) -> tuple[Model, str] | None:
    try:
        log = entry.with_suffix(".log").read_text("utf-8", "replace")
        model = Model(entry, device)
    except OSError:
        return None
    except Error as error:
        if error.code in ("io_error", "invalid_artifact"):
            return None
        raise
    with contextlib.suppress(OSError):
        entry.touch()
    return model, log


def _publish(artifact: Path, log: str, entry: Path) -> None:
    limit = _limit_bytes()
    with contextlib.suppress(OSError):
        artifact.with_suffix(".log").write_text(log, "utf-8")
        artifact.with_suffix(".log").replace(entry.with_suffix(".log"))
        artifact.replace(entry)
        _trim(entry.parent, limit)


def _compile(job: Job, device: str, entry: Path | None) -> tuple[Model, str]:
    with tempfile.TemporaryDirectory(prefix="partial-", dir=entry.parent if entry else None) as folder:
        artifact = Path(folder, "model.atlas")
        _, log = job.run(artifact)
        model = Model(artifact, device)  # It maps the file, which may then be moved or removed.
        if entry:
            _publish(artifact, log, entry)
        return model, log


def load(job: Job, device: str, machine: object, folder: Path | None) -> tuple[Model, str]:
    """The job's model, and the compiler's warnings. `machine` is whatever else the artifact depends on."""
    if folder:
        key = hashlib.sha256(ascii([machine, *_key_parts(job)]).encode()).hexdigest()[:40]
        entry = folder / f"{key}.atlas"
        if found := _find(entry, device):
            return found
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            return _compile(job, device, entry)
        except OSError:
            pass
        except Error as error:
            if str(folder) not in str(error):  # Else the compiler could not write there.
                raise
    try:
        return _compile(job, device, None)
    except OSError as error:
        raise Error(f"there is nowhere to write the compiled model: {error}", "io_error") from None
