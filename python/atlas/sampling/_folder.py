"""A saved sampler. Its folder has these files:

sampler.json            the format's version, the description, and each program's parameters
NAME.atlas              the code of each program, with no weights
weights.safetensors     filters have their input channels last
schedules.safetensors   tables of `_update`'s rows, named SCHEDULER/ETA/STEPS
tokenizer_N.json
"""

import contextlib
import dataclasses
import json
import re
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from atlas._errors import Error
from atlas.sampling import _update
from atlas.sampling._pipeline import Array, Code, Description, Pipeline, ScheduleKey
from atlas.sampling._weights import read_safetensors

MANIFEST = "sampler.json"
VERSION = 1
_FORMAT = "atlas.sampler"
_WEIGHTS, _SCHEDULES = "weights.safetensors", "schedules.safetensors"


def is_saved_sampler(model: object) -> bool:
    return isinstance(model, Path) and any((model / name).exists() for name in (MANIFEST, "update.atlas"))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Error(f"{path}: {error.strerror}", "io_error") from None


def _damaged(path: Path, reason: object) -> Error:
    return Error(f"{path} is damaged: {reason}", "invalid_artifact")


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest: dict[str, Any] = json.loads(_read(path))
        if manifest["format"] != _FORMAT:
            raise _damaged(path, "it is not a sampler's")
        if (version := manifest["version"]) > VERSION:
            raise Error(
                f"{folder} has the format version {version}, but this ATLAS reads up to {VERSION}; upgrade ATLAS",
                "invalid_artifact",
            )
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(path, repr(error)) from None
    return manifest


def _spell_counts(counts: Collection[int]) -> str:
    """Such as "1 to 100, 250"."""
    starts, ends = ([count for count in sorted(counts) if count + side not in counts] for side in (-1, 1))
    return ", ".join(f"{start}" if start == end else f"{start} to {end}" for start, end in zip(starts, ends))


class SavedPipeline(Pipeline):
    """It reads every file at once, so the folder may then change."""

    def __init__(self, folder: Path, scheduler: object) -> None:
        manifest = _read_manifest(folder)
        self.weights, _ = read_safetensors(folder / _WEIGHTS)
        tables, _ = read_safetensors(folder / _SCHEDULES)
        try:
            self.description = Description.from_json(manifest["model"])
            self.target: str = manifest["target"]
            self._codes = {
                name: Code(_read(folder / f"{Path(name).name}.atlas"), parameters)
                for name, parameters in manifest["programs"].items()
            }
            count = len(self.description.text.padding) if self.description.text else 0
            self.tokenizers = [_read(folder / f"tokenizer_{number}.json").decode() for number in range(count)]
            self._schedules = {}
            for name, table in tables.items():
                scheduler_name, eta, steps = name.split("/")
                if table.dtype != "float32" or table.shape[1:] != (_update.ROW_LENGTH,):
                    raise _damaged(folder / _SCHEDULES, f"'{name}' is no table of coefficients")
                self._schedules[ScheduleKey(scheduler_name, int(steps), float(eta))] = table
            self._check_weights(folder)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise _damaged(folder, repr(error)) from None
        if scheduler is not None:
            self._check_scheduler(scheduler)
            self.description = dataclasses.replace(self.description, scheduler=str(scheduler))

    def _check_weights(self, folder: Path) -> None:
        tiled = {(layer.code, layer.prefix) for layer in self.description.layers}
        whole = {(name, "") for name in self._codes.keys() - {code for code, _ in tiled}}
        for code, prefix in sorted(tiled | whole):
            if lacking := {prefix + name for name in self._codes[code].parameters} - self.weights.keys():
                raise _damaged(folder / _WEIGHTS, f"it lacks '{min(lacking)}'")

    def _check_scheduler(self, scheduler: object) -> None:
        if scheduler not in (names := sorted({key.scheduler for key in self._schedules})):
            asked = f"'{scheduler}'" if isinstance(scheduler, str) else "an object of diffusers"
            raise Error(f"the sampler was saved with the schedulers {', '.join(names)}; not with {asked}")

    def code(self, name: str) -> Code:
        if name not in self._codes:
            raise Error(f"the saved sampler lacks the program '{name}'", "invalid_artifact")
        return self._codes[name]

    def schedule(self, key: ScheduleKey) -> Array:
        self._check_scheduler(key.scheduler)
        if key not in self._schedules:
            counts = {saved.steps for saved in self._schedules if saved._replace(steps=key.steps) == key}
            has = (
                f"for {_spell_counts(counts)} steps, and not for {key.steps}" if counts else f"with no eta of {key.eta}"
            )
            raise Error(f"the scheduler '{key.scheduler}' was saved {has}\n  note: save the sampler again, for that")
        return self._schedules[key]

    def codes_to_save(self, target: str | None) -> tuple[dict[str, Code], str]:
        if target not in (None, self.target):
            raise Error(f"the sampler is compiled for {self.target} already; for {target}, create it from its model")
        return self._codes, self.target

    def schedules_to_save(
        self, schedulers: Collection[str] | None, steps: Collection[int] | None
    ) -> dict[ScheduleKey, Array]:
        for scheduler in schedulers or [self.description.scheduler]:
            self._check_scheduler(scheduler)
            for count in steps or ():
                self.schedule(ScheduleKey(scheduler, count, 0.0))
        return self._schedules


def _check_replaceable(folder: Path) -> None:
    """Only an empty folder may be replaced, or a saved sampler that holds nothing else."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    own = set()
    with contextlib.suppress(Error, KeyError, TypeError):
        own = {MANIFEST, _WEIGHTS, _SCHEDULES, *(f"{name}.atlas" for name in _read_manifest(folder)["programs"])}
    if not own:
        raise Error(f"{folder} exists, and is not a sampler that this ATLAS saved; name a new folder", "io_error")
    for path in folder.iterdir():
        if not path.is_file() or not (path.name in own or re.fullmatch(r"tokenizer_\d\.json", path.name)):
            raise Error(f"{folder} has {path.name}, which saving would remove; name a new folder", "io_error")


def _publish(written: Path, folder: Path) -> None:
    """If there is a sampler there, it moves aside first, and comes back unless the new one takes its place."""
    former = written.with_name("former")
    try:
        if folder.exists():
            shutil.copymode(folder, written)
            folder.rename(former)
        written.rename(folder)
    finally:
        if former.exists() and not folder.exists():
            former.rename(folder)


def save(
    folder: Path,
    pipeline: Pipeline,
    weights: Mapping[str, Array],
    target: str | None,
    schedulers: Collection[str] | None,
    steps: Collection[int] | None,
) -> None:
    """The folder appears whole or not at all."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    try:
        folder = folder.resolve()
        _check_replaceable(folder)
        schedules = pipeline.schedules_to_save(schedulers, steps)
        codes, target = pipeline.codes_to_save(target)
        manifest = {
            "format": _FORMAT,
            "version": VERSION,
            "target": target,
            "model": dataclasses.asdict(pipeline.description),
            "programs": {name: code.parameters for name, code in codes.items()},
        }
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as temporary:
            (written := Path(temporary, "new")).mkdir()
            (written / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
            for name, code in codes.items():
                (written / f"{name}.atlas").write_bytes(code.artifact)
            for number, definition in enumerate(pipeline.tokenizers):
                (written / f"tokenizer_{number}.json").write_bytes(definition.encode())
            tables = {f"{key.scheduler}/{key.eta!r}/{key.steps}": table for key, table in schedules.items()}
            for name, tensors in ((_WEIGHTS, dict(weights)), (_SCHEDULES, tables)):
                save_file(tensors, written / name)
                shutil.copymode(written / MANIFEST, written / name)  # The library lets only the owner read it.
            _check_replaceable(folder)
            _publish(written, folder)
    except (OSError, ValueError, SafetensorError) as error:
        raise Error(f"cannot save to {folder}: {error}", "io_error") from None
