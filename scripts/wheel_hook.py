"""Hatchling's build hook: puts the bundle's bin/ and lib/ inside the wheel's package."""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def platform_tag(binaries: Mapping[str, str]) -> str:
    """The oldest manylinux that has every symbol that `binaries` need. They map files to their paths in the wheel."""
    with tempfile.TemporaryDirectory(prefix="atlas-wheel-") as folder:
        wheel = Path(folder, "binaries-0-py3-none-linux_x86_64.whl")
        with zipfile.ZipFile(wheel, "w") as archive:
            for file, path in binaries.items():
                archive.write(file, path)
            archive.writestr("binaries-0.dist-info/RECORD", "".join(f"{path},,\n" for path in binaries.values()))
        report = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
    # conda-forge's auditwheel has no --json.
    verdict = re.search(r'consistent with the following platform tag: "(manylinux\w+)"', " ".join(report.split()))
    if not verdict:
        raise RuntimeError(f"no manylinux policy admits the wheel's binaries:\n{report}")
    return verdict[1]


class BundleHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # pip's isolation hides every other Python's packages, those of the build's own environment included.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        scripts = Path(self.root, "scripts")
        if version == "editable":  # The package finds the checkout's build tree itself.
            targets = ("atlas-compile", "atlas-run", "atlas_onnxruntime")
            subprocess.run([scripts / "build", *targets], env=environment, check=True)
            subprocess.run([scripts / "build-python-modules"], env=environment, check=True)
            return

        self.stage = tempfile.TemporaryDirectory(prefix="atlas-wheel-")
        stage = Path(self.stage.name)
        subprocess.run([scripts / "bundle", stage / "bundle.tar.gz"], env=environment, check=True)
        subprocess.run(["tar", "--extract", "--file", "bundle.tar.gz"], cwd=stage, check=True)
        binaries = {
            str(path): f"atlas/{path.relative_to(stage)}"
            for path in (*stage.glob("bin/*"), *stage.glob("lib/**/*"))
            if path.is_file() and not path.is_symlink()  # A wheel can't hold a link.
        }
        build_data["force_include"].update(binaries)
        # It has a module for each of CPython 3.10 and 3.11, and one of the stable ABI for the later ones.
        build_data.update(pure_python=False, tag=f"cp310-abi3-{platform_tag(binaries)}")
