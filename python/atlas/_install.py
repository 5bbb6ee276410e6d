"""Finds the native half of ATLAS: a folder with bin/ and lib/."""

import functools
import importlib.machinery
import os
import platform
import shutil
from collections.abc import Iterator
from pathlib import Path

from atlas._errors import Error

RUNTIME = Path("lib", "libatlas_runtime.so.1")


def _prefixes() -> Iterator[Path]:
    package = Path(__file__).resolve().parent
    yield package  # a wheel
    yield package.parent.parent  # a bundle
    if build := os.environ.get("ATLAS_BUILD_DIR"):
        yield Path(build).resolve()
    for tool in ("atlas-compile", "atlas-run"):
        if path := shutil.which(tool):
            yield Path(path).resolve().parent.parent
    yield package.parent.parent / "build"  # a checkout


@functools.cache
def prefix() -> Path:
    for folder in _prefixes():
        if (folder / RUNTIME).exists():
            return folder
    tried = ", ".join(dict.fromkeys(map(str, _prefixes())))
    raise ImportError(f"{RUNTIME} is in none of {tried}; in a checkout, run scripts/build")


def native_module_folder() -> Path:
    """It has a build of atlas._native for each of Python's ABIs."""
    folder = prefix() / "lib" / "python"
    if not importlib.machinery.PathFinder.find_spec("_native", [str(folder)]):
        python = f"{platform.python_implementation()} {platform.python_version()}"
        raise ImportError(
            f"{folder} has no _native module for {python}; in a checkout, run scripts/build-python-modules"
        )
    return folder


def runtime_library() -> Path:
    return prefix() / RUNTIME


def compiler_library() -> Path:
    return prefix() / "lib" / "libatlas_compiler.so"


def execution_provider_library() -> str:
    """The path of the plugin for ONNX Runtime, as `onnxruntime.register_execution_provider_library` takes it."""
    path = prefix() / "lib" / "libatlas_onnxruntime.so"
    if not path.exists():
        raise Error(f"{path} is missing; in a checkout, run scripts/build", "unavailable")
    return str(path)


def compiler() -> Path:
    path = prefix() / "bin" / "atlas-compile"
    if not path.exists():
        raise Error(f"{path} is missing, so only .atlas files can be run", "unavailable")
    return path
