"""Makes `import onnxruntime` give this package."""

import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atlas._errors import Error
from atlas.onnxruntime import capi
from atlas.onnxruntime._process import API_VERSION, AtlasOptions, defaults

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NAME = "onnxruntime"


class _Distribution(importlib.metadata.Distribution):
    """Libraries ask importlib.metadata whether ONNX Runtime is there, before they import it."""

    def read_text(self, filename: str) -> str | None:
        return f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {API_VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class _DistributionFinder(importlib.metadata.DistributionFinder):
    def find_spec(self, *arguments: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> list[importlib.metadata.Distribution]:
        return [_Distribution()] if getattr(context, "name", None) == _NAME else []


def install(**options: "Unpack[AtlasOptions]") -> None:
    """Gives this package to all code that imports onnxruntime, whether or not that is installed.

    Modules that have already imported it have their global names rebound. Objects made from it stay what they are.
    `options` are the defaults of every later session, and replace those of an earlier call.
    """
    if unknown := options.keys() - AtlasOptions.__annotations__.keys():
        raise Error(f"unknown option '{min(unknown)}'; there are: {', '.join(AtlasOptions.__annotations__)}")
    defaults.options = options
    if getattr(sys.modules.get(_NAME), "install", None) is install:
        return

    modules = {_NAME: _make_package(), f"{_NAME}.capi": capi}
    modules |= {f"{_NAME}.capi.{name}": getattr(capi, name) for name in capi.__all__}
    originals = {name: module for name in modules if (module := sys.modules.get(name))}
    sys.modules.update(modules)
    sys.meta_path.append(_DistributionFinder())  # Being last, it answers only if nothing else does.
    if originals:
        _rebind({key: new for name, old in originals.items() for key, new in _counterparts(old, modules[name])})


def _make_package() -> types.ModuleType:
    """Other submodules, such as `quantization`, are still found in ONNX Runtime's folder if it is installed."""
    ours = sys.modules["atlas.onnxruntime"]
    original = importlib.machinery.PathFinder.find_spec(_NAME)
    spec = importlib.machinery.ModuleSpec(_NAME, None, origin=ours.__file__, is_package=True)
    spec.submodule_search_locations = list((original and original.submodule_search_locations) or ())
    package = importlib.util.module_from_spec(spec)
    for name, module in list(sys.modules.items()):
        parent, _, child = name.rpartition(".")
        if parent == _NAME:
            setattr(package, child, module)
    for name in (*ours.__all__, "__all__", "__doc__", "__file__", "__version__"):
        setattr(package, name, getattr(ours, name))
    return package


def _counterparts(original: types.ModuleType, replacement: types.ModuleType) -> Iterator[tuple[int, object]]:
    """The id of the module and of each of its classes and functions, with what replaces it."""
    yield id(original), replacement
    for name, value in vars(original).items():
        if callable(value) and hasattr(replacement, name):
            yield id(value), getattr(replacement, name)


def _rebind(replacements: dict[int, object]) -> None:
    """ONNX Runtime's replaced modules are no longer listed, so its existing sessions go on working."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), types.ModuleType):
            names = object.__getattribute__(module, "__dict__")  # A lazy module would load on a plain access.
            names.update(
                {name: replacements[id(value)] for name, value in list(names.items()) if id(value) in replacements}
            )
