"""Finds the native half of ATLAS: a folder with bin/ and lib/."""

import functools
import os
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
    raise Error(f"{RUNTIME} is in none of {tried}; in a checkout, run scripts/build", "unavailable")


def runtime_library() -> Path:
    return prefix() / RUNTIME


def compiler_library() -> Path:
    return prefix() / "lib" / "libatlas_compiler.so"


def compiler() -> Path:
    path = prefix() / "bin" / "atlas-compile"
    if not path.exists():
        raise Error(f"{path} is missing, so only .atlas files can be run", "unavailable")
    return path
