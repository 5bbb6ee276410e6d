"""Has diffusers load a pipeline, and refuses what it would pass over: a tensor or a tokenizer that is missing."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import diffusers
import torch
import transformers

from atlas._errors import Error
from atlas.sampling._diffusers import schedulers

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_INDEX = "model_index.json"
_TEXT_TO_IMAGE = {"unet": "UNet2DConditionModel", "vae": "AutoencoderKL", "text_encoder": "CLIPTextModel"}
_NETWORKS = {
    "DDPMPipeline": {"unet": "UNet2DModel"},
    "DDIMPipeline": {"unet": "UNet2DModel"},
    "DiTPipeline": {"transformer": "DiTTransformer2DModel", "vae": "AutoencoderKL"},
    "StableDiffusionPipeline": _TEXT_TO_IMAGE | {"safety_checker": "StableDiffusionSafetyChecker"},
    "StableDiffusionXLPipeline": _TEXT_TO_IMAGE | {"text_encoder_2": "CLIPTextModelWithProjection"},
}
_FORMER_NAMES = {"Transformer2DModel": "DiTTransformer2DModel"}
_WEIGHTS_FILE = re.compile(r"(?:diffusion_|)(?:pytorch_|)model(?:\.(\w+))?(?:-\d+-of-\d+)?\.(safetensors|bin)")


class Source(NamedTuple):
    kind: str
    """The pipeline's class."""
    pipeline: Any
    networks: dict[str, Any]
    is_from_files: bool
    """If not, its modules may have been changed in ways that their configs don't show."""

    @property
    def is_xl(self) -> bool:
        return self.kind == "StableDiffusionXLPipeline"

    @property
    def text_encoders(self) -> list[str]:
        return [name for name in self.networks if name.startswith("text_encoder")]

    @property
    def tokenizers(self) -> list[Any]:
        return [getattr(self.pipeline, name.replace("text_encoder", "tokenizer")) for name in self.text_encoders]


@contextlib.contextmanager
def _reporting(what: object) -> Iterator[None]:
    """The libraries raise errors of many classes, some of which are their own."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise Error(f"cannot load {what}: {error}", "io_error") from error


@contextlib.contextmanager
def _without_progress_bars() -> Iterator[None]:
    shown = [log for log in (diffusers.logging, transformers.logging) if log.is_progress_bar_enabled()]
    try:
        for log in shown:
            log.disable_progress_bar()
        yield
    finally:
        for log in shown:
            log.enable_progress_bar()


def _check_kind(kind: object) -> dict[str, str]:
    if not isinstance(kind, str) or kind not in _NETWORKS:
        raise Error(f"the pipeline {kind} is not supported; these are: {', '.join(_NETWORKS)}")
    return _NETWORKS[kind]


def _check_class(name: str, found: object, wanted: str) -> None:
    if _FORMER_NAMES.get(str(found), found) != wanted:
        raise Error(f"the pipeline's {name} is {f'a {found}' if found else 'missing'}, but must be a {wanted}")


def _read_index(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise Error(f"{path} is missing, so {path.parent} is not a folder of diffusers", "io_error")
    with _reporting(path):
        index = dict(json.loads(path.read_bytes()))
    _check_kind(index.get("_class_name"))
    return index


def _class_in(index: dict[str, Any], component: str) -> Any:
    entry = index.get(component)
    return entry[-1] if isinstance(entry, list) and entry else None


def _download(name: str, wants_checker: bool, variant: str | None, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise Error(f"{name}: there is no such folder", "io_error")
    with _reporting(f"'{name}', which is no folder here, from the Hugging Face Hub"):
        _read_index(Path(hf_hub_download(name, _INDEX, revision=revision)))
        unwanted = {} if wants_checker else {"safety_checker": None}
        return Path(diffusers.DiffusionPipeline.download(name, variant=variant, revision=revision, **unwanted))


def _folder_of(root: Path, component: str) -> Path:
    """The oldest pipelines keep all their files in the root."""
    is_flat = component in ("unet", "scheduler") and (root / "scheduler_config.json").is_file()
    if not (root / component).is_dir() and not is_flat:
        raise Error(f"{root / component} is missing", "io_error")
    return root / component if (root / component).is_dir() else root


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise Error(f"{path} is missing", "io_error")


def _choose_weights(folder: Path, variant: str | None) -> dict[str, Any]:
    """As in diffusers, a network that lacks the variant has its plain weights loaded."""
    files = [match.groups() for path in folder.iterdir() if (match := _WEIGHTS_FILE.fullmatch(path.name))]
    variants = {found for found, _ in files}
    if not files:
        raise Error(f"{folder} has no weights: its .safetensors or .bin file is missing", "io_error")
    if variant not in variants:
        if None not in variants and (variant or len(variants) > 1):
            names = ", ".join(sorted(variants))
            raise Error(f"{folder} has only the variants {names}; name one by variant=", "io_error")
        variant = None if None in variants else min(variants)
    return {"variant": variant, "use_safetensors": (variant, "safetensors") in files}


def _load_network(folder: Path, class_name: str, dtype: torch.dtype, variant: str | None) -> Any:
    from diffusers.pipelines.stable_diffusion import safety_checker

    _require_file(folder / "config.json")
    library = next(module for module in (diffusers, transformers, safety_checker) if hasattr(module, class_name))
    options = _choose_weights(folder, variant) | {"torch_dtype" if library is diffusers else "dtype": dtype}
    with _reporting(folder):
        network, report = getattr(library, class_name).from_pretrained(folder, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise Error(f"the weights in {folder} lack '{missing[0]}', and {len(missing) - 1} more tensors", "io_error")
    return network


def _load_folder(root: Path, precision: str, scheduler: Any, wants_checker: bool, variant: str | None) -> Any:
    if not root.is_dir():
        advice = "\n  note: load one file with diffusers' from_single_file, and pass the pipeline" * root.is_file()
        raise Error(f"{root}: there is no such folder{advice}", "io_error")
    index = _read_index(root / _INDEX)
    kind, networks = index["_class_name"], dict(_NETWORKS[index["_class_name"]])
    given: dict[str, Any] = {"image_encoder": None} if "image_encoder" in index else {}
    if kind == "StableDiffusionXLPipeline":
        given["add_watermarker"] = False
    if "safety_checker" in networks and not (wants_checker and _class_in(index, "safety_checker")):
        del networks["safety_checker"]
        given |= {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    elif "safety_checker" in networks:
        _require_file(_folder_of(root, "feature_extractor") / "preprocessor_config.json")
    for name, class_name in networks.items():
        _check_class(name, _class_in(index, name), class_name)
        if name.startswith("text_encoder"):
            folder = _folder_of(root, name.replace("text_encoder", "tokenizer"))
            for file in () if (folder / "tokenizer.json").is_file() else ("vocab.json", "merges.txt"):
                _require_file(folder / file)
            _require_file(folder / "tokenizer_config.json")
    _require_file(_folder_of(root, "scheduler") / "scheduler_config.json")
    if scheduler is None and kind != "DDIMPipeline":
        schedulers.check_class(_class_in(index, "scheduler"))
    if variant and not any(root.glob(f"**/*.{variant}[.-]*")):
        raise Error(f"{root} has no weights of the variant '{variant}'", "io_error")

    with _without_progress_bars():
        for name, class_name in networks.items():
            dtype = torch.float32 if name == "vae" else DTYPES[precision]  # A decoder may have to stay in fp32.
            given[name] = _load_network(_folder_of(root, name), class_name, dtype, variant)
        with _reporting(root):
            return getattr(diffusers, kind).from_pretrained(root, **given)


def load(
    model: Any, precision: str, scheduler: Any, wants_checker: bool, variant: str | None, revision: str | None
) -> Source:
    """`model` is a name on the Hub, a Path or a pipeline."""
    if revision is not None and not isinstance(model, str):
        raise Error("revision is for a model on the Hub")
    if isinstance(model, str):
        model = _download(model, wants_checker, variant, revision)
    if isinstance(model, Path):
        pipeline = _load_folder(model, precision, scheduler, wants_checker, variant)
    elif not isinstance(pipeline := model, diffusers.DiffusionPipeline):
        kinds = "a name on the Hugging Face Hub, a folder, or a pipeline of diffusers"
        raise Error(f"the model must be {kinds}, not a {type(model).__name__}")
    elif variant is not None:
        raise Error("variant chooses among files, and this pipeline is already loaded")

    networks = {}
    for name, class_name in _check_kind(kind := type(pipeline).__name__).items():
        network = getattr(pipeline, name)
        if name != "safety_checker" or (wants_checker and network is not None):
            _check_class(name, None if network is None else type(network).__name__, class_name)
            networks[name] = network
    return Source(kind, pipeline, networks, isinstance(model, Path))
