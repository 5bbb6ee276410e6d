"""Exports models from Hugging Face to ONNX, with dynamic shapes: `export.py [--exporter E] NAME...`.

Each is exported once, into $ATLAS_EXPORTS or ~/.cache/atlas/exports. Only the first time needs PyTorch.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from catalog import MODELS

EXPORTERS = ("dynamo", "torchscript")


def exported(name: str, exporter: str = "dynamo", random_layers: int | None = None) -> Path:
    """The model's file. With `random_layers`, it has that many layers of random weights, and needs no download."""
    root = Path(os.environ.get("ATLAS_EXPORTS") or Path.home() / ".cache/atlas/exports")
    folder = root / "-".join([name, exporter, *([f"random{random_layers}"] if random_layers else [])])
    if not folder.exists():
        try:
            import architectures
        except ModuleNotFoundError as error:
            sys.exit(f"cannot export ({error}): run this command under scripts/with-torch")
        print(f"exporting {MODELS[name].repository} to {folder}", file=sys.stderr)
        root.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix="partial-", dir=root))
        try:
            architectures.export(name, exporter, random_layers, partial / "model.onnx")
            if not folder.exists():
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder / "model.onnx"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=MODELS)
    parser.add_argument("--exporter", choices=EXPORTERS, default=EXPORTERS[0])
    parser.add_argument("--random-layers", type=int, metavar="N", help="use N layers of random weights")
    arguments = parser.parse_args()
    for name in arguments.names:
        print(exported(name, arguments.exporter, arguments.random_layers))


if __name__ == "__main__":
    main()
