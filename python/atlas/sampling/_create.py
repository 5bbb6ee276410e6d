"""From a model of any kind to a sampler."""

import dataclasses
import importlib.util
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from atlas import _cache, _native
from atlas._errors import Error, ModelWarning, reporting_shortages
from atlas.sampling import _budget, _folder
from atlas.sampling._pipeline import Pipeline
from atlas.sampling._request import integer
from atlas.sampling._sampler import Sampler

_PRECISIONS = "fp32", "tf32", "fp16", "bf16"
_TO_SAMPLE = "ml_dtypes", "PIL", "safetensors", "tokenizers", "tqdm"
_TO_COMPILE = "diffusers", "torch", "transformers"


def _require(modules: Sequence[str], purpose: str, extra: str) -> None:
    if lacking := [name for name in modules if not importlib.util.find_spec(name)]:
        raise Error(f"{purpose} needs {', '.join(lacking)}; install atlas-compiler[{extra}]", "unavailable")


def _choose_device(device: object, saved_target: str | None) -> str:
    if not isinstance(device, str) or not re.fullmatch("auto|cpu|cuda(:[0-9]{1,4})?", device):
        raise Error(f"unknown device {device!r}; a sampler runs on auto, cpu, cuda or cuda:N")
    if device != "auto":
        _native.device_properties(device)
        return "cuda:0" if device == "cuda" else re.sub(r":0+(\d)", r":\1", device)
    on_cpu = [name.startswith("cpu") for name in saved_target.split(",")] if saved_target else [False, True]
    try:
        _native.device_properties("cuda:0")
        if not all(on_cpu):
            return "cuda:0"
        reason = "the sampler was saved with no code for a GPU"
    except Error as error:
        if error.code != "unavailable" or not any(on_cpu):
            raise
        reason = str(error)
    warnings.warn(f"running on the CPU: {reason}", ModelWarning, stacklevel=4)
    return "cpu"


@reporting_shortages
def create_sampler(
    model: Any,
    device: str = "auto",
    *,
    gpu_memory: float | str = "auto",
    precision: str = "auto",
    scheduler: Any = None,
    sizes: Sequence[tuple[int, int]] | None = None,
    max_size: int | None = None,
    safety_checker: bool = True,
    variant: str | None = None,
    revision: str | None = None,
    target: str | None = None,
    cache: bool | str | os.PathLike[str] = True,
    threads: int = 0,
    quiet: bool = False,
) -> Sampler:
    """Compiles a diffusion model, or finds it in the cache.

    `model` is a name on the Hugging Face Hub, a folder of diffusers, a pipeline of diffusers, or a saved sampler.
    `gpu_memory` is the most that the sampler holds on its device: "auto", bytes, or a size such as "2.5GB".
    `precision` is "fp32", "tf32", "fp16", "bf16", or "auto" for that of the device's profile.
    `scheduler` is a name such as "ddim" or "dpmsolver++", or a scheduler of diffusers. By default it is the model's.
    `sizes` are the heights and widths that get faster programs of their own. On a GPU the default is the model's own.
    `max_size` is the longest side that can be asked for.
    `safety_checker=False` leaves out the one that a model has.
    `variant` and `revision` choose among a model's files, as in diffusers.
    `device`, `target`, `cache` and `threads` are as a Session's. `quiet` prints no plan and no progress bar.
    """
    budget, threads = _budget.parse(gpu_memory), integer("threads", threads, 0, 1024)
    if precision not in ("auto", *_PRECISIONS):
        raise Error(f"unknown precision {precision!r}; use auto, {', '.join(_PRECISIONS)}")
    if isinstance(model, os.PathLike) or (isinstance(model, str) and os.path.exists(os.path.expanduser(model))):
        model = Path(model).expanduser()
    _require(_TO_SAMPLE, "a sampler", "sampling")

    pipeline: Pipeline
    if _folder.is_saved_sampler(model):
        options = {"sizes": sizes, "max_size": max_size, "variant": variant, "revision": revision, "target": target}
        if given := [name for name, value in options.items() if value is not None]:
            raise Error(f"'{given[0]}' is an option of compilation, but this sampler is already compiled")
        pipeline = _folder.SavedPipeline(model, scheduler)
        if precision not in ("auto", pipeline.description.precision):
            raise Error(f"the sampler was saved in {pipeline.description.precision}, and cannot run in {precision}")
        if not safety_checker:
            pipeline.description = dataclasses.replace(pipeline.description, safety=None)
        device = _choose_device(device, pipeline.target)
    else:
        _require(_TO_COMPILE, "a model that is not a saved sampler", "diffusers")
        from atlas.sampling._diffusers import compiling, describing, loading
        from atlas.sampling._diffusers.pipeline import CompiledPipeline

        device = _choose_device(device, None)
        if precision == "auto":
            precision = _native.device_profile(device).precision
        source = loading.load(model, precision, scheduler, safety_checker, variant, revision)
        description = describing.describe(source, precision, device, scheduler, sizes, max_size)
        compiler = compiling.Compiler(device, target, precision, _cache.choose_folder(cache))
        pipeline = CompiledPipeline(source, description, compiler, scheduler)
    sampler = Sampler(pipeline, device, budget, threads, quiet)
    if budget is not None:
        sampler._check_budget()
    return sampler
