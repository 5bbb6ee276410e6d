"""The wheel's commands, each of which becomes the native tool of its name."""

import os
import signal
import sys
from typing import NoReturn

from atlas import _install


def _become(tool: str) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execv(_install.prefix() / "bin" / tool, [tool, *sys.argv[1:]])


def atlas_compile() -> NoReturn:
    os.environ.setdefault("ATLAS_PYTHON", sys.executable)  # For a .pt2 file.
    _become("atlas-compile")


def atlas_run() -> NoReturn:
    _become("atlas-run")
