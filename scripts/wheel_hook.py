"""Hatchling's build hook: puts the bundle's bin/ and lib/ inside the wheel's package."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # pip's isolation hides every other Python's packages, those of the build's own environment included.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        scripts = Path(self.root, "scripts")
        if version == "editable":  # The package finds the checkout's build tree itself.
            subprocess.run([scripts / "build", "atlas-compile", "atlas-run"], env=environment, check=True)
            return

        self.stage = tempfile.TemporaryDirectory(prefix="atlas-wheel-")
        stage = Path(self.stage.name)
        subprocess.run([scripts / "bundle", stage / "bundle.tar.gz"], env=environment, check=True)
        subprocess.run(["tar", "--extract", "--file", "bundle.tar.gz"], cwd=stage, check=True)
        for path in (*stage.glob("bin/*"), *stage.glob("lib/*")):
            if not path.is_symlink():  # A wheel can't hold one.
                build_data["force_include"][str(path)] = f"atlas/{path.relative_to(stage)}"
        # The package calls its libraries through ctypes, so it suits any Python 3.
        build_data.update(pure_python=False, tag="py3-none-linux_x86_64")
