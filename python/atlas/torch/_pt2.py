"""What atlas-compile runs for a .pt2 file. The arguments are that file, and one to write MLIR's bytecode to."""

import contextlib
import importlib
import io
import logging
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch

from atlas._errors import Error
from atlas.torch._export import lower

_REFUSED = 3
"""As in lib/Compiler/ExportedProgram.cpp."""


def _import_containers(path: Path) -> None:
    """PyTorch loads a program only once the classes that hold its inputs and outputs have been registered."""
    with zipfile.ZipFile(path) as archive:
        descriptions = (archive.read(name) for name in archive.namelist() if name.endswith(".json"))
        modules = {name for text in descriptions for name in re.findall(rb'\\"type\\": \\"([\w.]+)\.\w+\\"', text)}
    for name in sorted(modules):
        with contextlib.suppress(ImportError):  # Loading then names the class.
            importlib.import_module(name.decode())


def load(path: Path) -> Any:
    try:
        _import_containers(path)
        return torch.export.load(path)
    except OSError as error:
        raise Error(f"cannot read the file: {error.strerror}", "io_error") from None
    except Exception as error:  # PyTorch's errors have no base of their own.
        raise Error(f"PyTorch {torch.__version__} cannot load it: {error}", "compile_error") from None


def main() -> None:
    source, output = map(Path, sys.argv[1:])
    logging.disable()
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            output.write_bytes(lower(load(source)).to_bytecode())
    except Error as error:
        print(error, file=sys.stderr)
        sys.exit(_REFUSED)
