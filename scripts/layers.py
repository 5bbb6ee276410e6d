"""Checks that each source file includes only what its layer may depend on: `layers.py [--root DIR] FILE...`.

`scripts/lint` runs it, and docs/architecture.md describes the layers.
"""

import argparse
import functools
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

# What each folder may include, besides itself. Dependencies are transitive. A file is in the longest folder here that
# holds it. Other projects' headers go by the first word of their paths; any that aren't listed are the system's.
LAYERS: Mapping[str, tuple[str, ...]] = {
    "llvm": (),
    "absl": (),
    "mlir": ("llvm",),
    "onnx": (),
    "runtime/include": (),
    "runtime/support": (),
    "runtime/format": ("runtime/support",),
    "runtime/arrays": ("runtime/include", "runtime/support"),
    "runtime": ("runtime/include", "runtime/format"),
    "include": (),
    "lib/Support": ("llvm", "absl", "runtime/support"),
    "lib/Device": ("lib/Support",),
    "lib/Dialect": ("lib/Support", "mlir"),
    "lib/Analysis": ("lib/Dialect",),
    "lib/Frontend": ("lib/Analysis",),
    "lib/Import": ("lib/Frontend", "onnx", "runtime/arrays"),
    "lib/Builder": ("lib/Frontend", "lib/Device", "include", "runtime/arrays", "runtime/format"),
    "lib/Library": ("lib/Builder",),
    "lib/Codegen": ("lib/Analysis", "lib/Device"),
    "lib/Kernels": ("lib/Analysis", "lib/Device"),
    "lib/Kernels/CUDA": ("lib/Kernels", "lib/Codegen"),
    "lib/Kernels/CPU": ("lib/Kernels", "lib/Codegen"),
    "lib/Transforms": ("lib/Kernels",),
    "lib/Artifact": ("lib/Codegen", "runtime/format"),
    "lib/Compiler": ("lib/Import", "lib/Kernels/CUDA", "lib/Kernels/CPU", "lib/Transforms", "lib/Artifact", "runtime"),
    "tools/common": ("runtime/support",),
    "tools/atlas-run": ("tools/common", "runtime/arrays"),
    "tools": ("tools/common", "lib/Compiler", "lib/Library"),
    "python": ("runtime/include",),
    "plugins": ("runtime/include", "runtime/support"),
}
# Each folder of a back end but Common/ is a kernel family. It depends on its back end, and nothing depends on it.
BACK_ENDS = ("lib/Kernels/CUDA", "lib/Kernels/CPU")
# Files that may include one more layer than their folders.
EXCEPTIONS = {"lib/Builder/OnnxOps.cpp": "lib/Import"}

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]')
# Device headers go by their names alone, also where an emitter has a kernel include one.
DEVICE_HEADER = re.compile(r'"(\w+\.cuh)"')


def layer_of(path: PurePosixPath) -> str | None:
    """None for the system's headers, and for code that may include anything, such as tests."""
    for folder in map(str, path.parents):
        if folder in LAYERS or (str(PurePosixPath(folder).parent) in BACK_ENDS and not folder.endswith("/Common")):
            return folder
    return None


@functools.cache
def reach(layer: str) -> frozenset[str]:
    """The layer, and all that it depends on."""
    direct = LAYERS[layer] if layer in LAYERS else (str(PurePosixPath(layer).parent),)
    return frozenset({layer}.union(*map(reach, direct)))


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.device_headers = {path.name: path for path in self.root.glob("lib/**/*.cuh")}

    def relative(self, path: Path) -> PurePosixPath:
        return PurePosixPath((self.root / path).resolve().relative_to(self.root))

    def resolve(self, name: str, includer: PurePosixPath) -> PurePosixPath:
        """Generated headers and other projects' are not in the tree, and keep their names."""
        for folder in (includer.parent, "include", "runtime/include"):
            if (self.root / folder / name).is_file():
                return self.relative(Path(folder, name))
        return self.relative(self.device_headers[name]) if name in self.device_headers else PurePosixPath(name)

    def violations(self, file: Path) -> Iterator[str]:
        path = self.relative(file)
        layer = layer_of(path)
        if layer is None:
            if path.parts[0] == "lib":
                yield f"{path}: error: its folder is no layer; add it to scripts/layers.py"
            return
        allowed = reach(layer) | reach(EXCEPTIONS.get(str(path), layer))
        for number, line in enumerate((self.root / path).read_text().splitlines(), start=1):
            for name in INCLUDE.findall(line) or DEVICE_HEADER.findall(line.partition("//")[0]):
                used = layer_of(self.resolve(name, path))
                if used is not None and used not in allowed:
                    yield f"{path}:{number}: error: {layer} may not depend on {used}, but includes {name}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1], help="the files' paths start here")
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    tree = Tree(arguments.root)
    violations = [violation for file in arguments.files for violation in tree.violations(file)]
    for violation in violations:
        print(violation, file=sys.stderr)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
