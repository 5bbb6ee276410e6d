"""From a model of any kind to one that is loaded on a device."""

import contextlib
import dataclasses
import os
import re
from pathlib import Path
from typing import NamedTuple

from atlas import _cache
from atlas._cache import Compiled
from atlas._compiler import CompileOptions, Job, Refusal
from atlas._devices import gpu_names
from atlas._errors import Error
from atlas._native import Model, device_properties

_MAGIC = b"\x89ATLAS\r\n"
_DEVICE = "(cpu|cuda(:[0-9]{1,4})?)"


def is_artifact(source: Path | bytes) -> bool:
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


def _card_identity(name: str) -> tuple[object, str]:
    """What `--target cuda_native` depends on: cards of one capability may have device files of their own."""
    card = device_properties(name)
    return card.capability, card.name


def identity_of(device: str) -> object:
    """What the code for "cpu" or "cuda:N" alone depends on."""
    return _processor_features() if device == "cpu" else _card_identity(device)


def _with_targets(job: Job, *targets: str) -> Job:
    return dataclasses.replace(job, flags=(*job.flags, f"--target={','.join(targets)}"))


def _devices_named(device: str) -> list[str]:
    names = "cuda" if device == "ranks" else device.removeprefix("ranks:").removesuffix(",")
    return list(dict.fromkeys("cuda:0" if name == "cuda" else name for name in names.split(",")))


def compile_for(job: Job, device: str, cache: Path | None) -> Compiled:
    """Compiles for the devices named alone, unless the job names its targets."""
    names = _devices_named(device)
    cards = [name for name in names if name != "cpu"]
    machine = [identity_of(name) for name in names]
    targets = list(dict.fromkeys("cuda_native" if name in cards else "cpu_native" for name in names))
    # Ranks must have the same artifact, whichever of the processors and cards each one has.
    if device == "ranks:cpu":
        targets = ["cpu"]
    gpus = gpu_names() if cards and device.startswith("ranks") else cards
    job, key = dataclasses.replace(job, gpus=tuple(gpus)), (machine, [_card_identity(name) for name in gpus])
    if any(flag.startswith("--target") for flag in job.flags):
        return _cache.load(job, device, key, cache)
    # ONNX Runtime's CPU provider computes 16-bit floats in fp32, and converted models may overflow if it is not so.
    if not cards and not any(flag.startswith(("--precision", "--state")) for flag in job.flags):
        job = dataclasses.replace(job, flags=(*job.flags, "--precision=fp32"))
    try:
        return _cache.load(_with_targets(job, *targets), device, key, cache)
    except Error as error:
        # Only loading a kernel shows whether the card takes its clusters.
        if "refuses its clusters" not in str(error):
            raise
    # sm_80's code has none. As the first target, it is also the one to be tuned.
    return _cache.load(_with_targets(job, "sm_80", *targets), device, key, cache)


class Loaded(NamedTuple):
    general: Compiled | Refusal
    """The model for all that the options allow, or why there is none."""
    device: str
    """With "auto" resolved."""
    fallback_reason: str | None = None


def _try_compiling(job: Job, device: str, cache: Path | None) -> Loaded:
    try:
        return Loaded(compile_for(job, device, cache), device)
    except Refusal as refusal:
        return Loaded(refusal.with_traceback(None), device)


def load(job: Job, device: str, cache: Path | None, options: CompileOptions) -> Loaded:
    """`options` are those that the job was described by."""
    if not isinstance(device, str) or not re.fullmatch(rf"auto|ranks(:{_DEVICE})?|{_DEVICE}(,{_DEVICE})*,?", device):
        raise Error(f"unknown device {device!r}; use auto, cpu, cuda or cuda:N, a list of those, or ranks")
    if is_artifact(job.source):
        if given := [name for name, value in options.items() if value]:
            raise Error(f"'{given[0]}' is an option of compilation, but this model is already compiled")
        model = Model(job.source, device)
        return Loaded(Compiled(model, "", []), model.device, model.fallback_reason)
    if device != "auto":
        return _try_compiling(job, "cuda:0" if device == "cuda" else device, cache)
    try:
        return _try_compiling(job, "cuda:0", cache)
    except Error as error:
        if error.code not in ("unavailable", "out_of_memory"):
            raise
        reason = str(error)
    return _try_compiling(job, "cpu", cache)._replace(fallback_reason=reason)
