"""Runs published applications on ONNX Runtime and on ATLAS, and prints a table of their answers' distance and times.

    compare.py [NAME...]

It installs them into .env-applications, or into the folder that ATLAS_APPLICATIONS_ENV names.
"""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np

from applications import APPLICATIONS

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
# The numbers are probabilities, scores and samples, all within [-1, 1]. Piper's pass through a deep vocoder. Magika's
# scores in ONNX Runtime can be 6e-4 from those in float64.
MAX_DIFFERENCE = {"piper": 2e-3, "magika": 2e-3}
USUAL_MAX_DIFFERENCE = 1e-4


class CannotInstallError(Exception):
    pass


def install(name):
    """The Python of an environment that has the application, beside this one's packages."""
    folder = Path(os.environ.get("ATLAS_APPLICATIONS_ENV") or ROOT / ".env-applications")
    python, wanted, record = folder / "bin" / "python", HERE / "requirements" / f"{name}.txt", folder / f"{name}.txt"
    if not python.exists():
        venv.create(folder, system_site_packages=True, symlinks=True)
    if not record.exists() or record.read_text() != wanted.read_text():
        print(f"installing {name} into {folder}", file=sys.stderr)
        command = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--requirement", wanted]
        if (result := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
            raise CannotInstallError(f"pip could not install {name}: {result.stderr.strip()}")
        shutil.copy(wanted, record)
    return python


@dataclasses.dataclass
class Outcome:
    """Of one call, on each engine."""

    label: str
    theirs: dict
    ours: dict

    @property
    def difference(self):
        """The largest between their numbers, or infinity if what must be equal is not."""
        ours, theirs = self.ours["close"], self.theirs["close"]
        if self.ours["exact"] != self.theirs["exact"] or len(ours) != len(theirs):
            return np.inf
        return np.abs(np.subtract(ours, theirs)).max()


def run(name, engine, cache):
    with tempfile.NamedTemporaryFile() as results:
        command = [install(name), HERE / "applications.py", name, engine, results.name]
        subprocess.run(command, env=os.environ | {"ATLAS_CACHE_DIR": str(cache)}, check=True)
        return json.load(results)


def compare(name, cache):
    """ATLAS keeps what it compiles in the folder `cache`."""
    theirs, ours = run(name, "onnxruntime", cache), run(name, "atlas", cache)
    return [Outcome(label, theirs[label], ours[label]) for label in theirs]


def agrees(name, outcome):
    return outcome.difference <= MAX_DIFFERENCE.get(name, USUAL_MAX_DIFFERENCE)


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def milliseconds(seconds):
    return f"{seconds * 1e3:,.{int(seconds < 0.1)}f}"


def main(names):
    if unknown := set(names) - APPLICATIONS.keys():
        sys.exit(f"there is no application {min(unknown)!r}; there are: {', '.join(APPLICATIONS)}")
    titles = ["application", "input", "largest difference", "first call, ms: ONNX Runtime", "ATLAS, compiling"]
    titles += ["ATLAS, from its cache", "later calls, ms: ONNX Runtime", "ATLAS"]
    print_row(*titles)
    print_row(*["---"] * len(titles))
    failures = []
    for name in names or APPLICATIONS:
        try:
            with tempfile.TemporaryDirectory() as cache:
                outcomes, cached = compare(name, cache), run(name, "atlas", cache)
        except (CannotInstallError, subprocess.CalledProcessError) as error:
            failures.append(f"{name}: {error}")
            continue
        for outcome in outcomes:
            firsts = [results["first_s"] for results in (outcome.theirs, outcome.ours, cached[outcome.label])]
            times = map(milliseconds, (*firsts, outcome.theirs["later_s"], outcome.ours["later_s"]))
            print_row(name if outcome is outcomes[0] else "", outcome.label, f"{outcome.difference:.0e}", *times)
            if not agrees(name, outcome):
                failures.append(f"{name} differs from ONNX Runtime on {outcome.label}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main(sys.argv[1:])
