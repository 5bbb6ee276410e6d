"""The tutorial's commands print what it says that they do."""

import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_tutorial(tmp_path):
    shutil.copy(ROOT / "examples" / "tutorial.mlir", tmp_path)
    blocks = re.findall(
        r"^```console\n(.*?)^```", (ROOT / "docs" / "tutorial.md").read_text(), re.MULTILINE | re.DOTALL
    )
    steps = re.split(r"^\$ ", "".join(blocks), flags=re.MULTILINE)[1:]
    assert steps
    for command, _, shown in (step.partition("\n") for step in steps):
        result = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        pattern = ".*".join(map(re.escape, shown.strip().split("...")))
        assert result.returncode == 0 and re.fullmatch(pattern, result.stdout.strip(), re.DOTALL), (
            command,
            result.stdout,
        )
