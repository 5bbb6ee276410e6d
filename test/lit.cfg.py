"""The lit suite: `scripts/run lit -v test/Transforms/fuse.mlir`. Tools are found on PATH."""

import os
import sys
from pathlib import Path

import lit.formats

here = Path(__file__).parent

config.name = "atlas"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(here)
config.test_exec_root = lit_config.params.get("output", str(here.parent / "build" / "test" / "lit"))
config.environment["ATLAS_CACHE_DIR"] = os.path.join(config.test_exec_root, "cache")
# No test may depend on which GPU the machine has.
config.environment["CUDA_VISIBLE_DEVICES"] = ""

# In `%status 2 COMMAND`, the command must exit with just that status; its stderr joins its stdout.
config.substitutions += [
    ("%status", f"sh {here / 'Inputs' / 'status.sh'}"),
    ("%inputs", str(here / "Inputs")),
    ("%examples", str(here.parent / "examples")),
    ("%python", sys.executable),
]
