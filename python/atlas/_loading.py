"""From a model of any kind to one that is loaded on a device."""

import contextlib
import dataclasses
import os
import re
from pathlib import Path

from atlas import _cache
from atlas._compiler import CompileOptions, Job
from atlas._errors import Error
from atlas._runtime import Model, device_properties

_MAGIC = b"\x89ATLAS\r\n"
_DEVICE = "(cpu|cuda(:[0-9]{1,4})?)"


def _is_artifact(source: Path | bytes) -> bool:
    if isinstance(source, bytes):
        return source.startswith(_MAGIC)
    with contextlib.suppress(OSError), source.open("rb") as file:
        if file.read(len(_MAGIC)) == _MAGIC:
            return True
    return source.suffix == ".atlas"


def _processor_features() -> tuple[str, str | None]:
    """What `--target cpu_native` depends on."""
    listed = ""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        listed = next((line for line in lines if line.startswith("flags")), "")
    return listed, os.environ.get("ATLAS_HIDE_CPU_FEATURES")


def _compile_for(job: Job, device: str, cache: Path | None) -> tuple[Model, str]:
    """Compiles for the devices named alone, unless the job names its targets."""
    names = "cuda" if device == "ranks" else device.removeprefix("ranks:").removesuffix(",")
    kinds = {name: "cpu" if name == "cpu" else device_properties(name).capability for name in names.split(",")}
    machine = [_processor_features() if kind == "cpu" else kind for kind in kinds.values()]
    if not any(flag.startswith("--target") for flag in job.flags):
        targets = ",".join(dict.fromkeys("cpu_native" if kind == "cpu" else "cuda" for kind in kinds.values()))
        # Ranks must have the same artifact, whatever their processors.
        targets = "cpu" if device == "ranks:cpu" else targets
        job = dataclasses.replace(job, flags=(*job.flags, f"--target={targets}"))
    return _cache.load(job, device, machine, cache)


def load(source: Path | bytes, device: str, cache: Path | None, options: CompileOptions) -> tuple[Model, list[str]]:
    """Returns the model, and what the caller should be warned of."""
    if not isinstance(device, str) or not re.fullmatch(rf"auto|ranks(:{_DEVICE})?|{_DEVICE}(,{_DEVICE})*,?", device):
        raise Error(f"unknown device {device!r}; use auto, cpu, cuda or cuda:N, a list of those, or ranks")
    job, reason, log = Job.describe(source, options), None, ""
    if _is_artifact(source):
        if given := [name for name, value in options.items() if value]:
            raise Error(f"'{given[0]}' is an option of compilation, but this model is already compiled")
        model = Model(source, device)
        reason = model.fallback_reason
    elif device == "auto":
        try:
            model, log = _compile_for(job, "cuda", cache)
        except Error as error:
            if error.code not in ("unavailable", "out_of_memory"):
                raise
            reason = str(error)
            model, log = _compile_for(job, "cpu", cache)
    else:
        model, log = _compile_for(job, device, cache)
    return model, [note for note in (log, reason and f"running on the CPU: {reason}") if note]
