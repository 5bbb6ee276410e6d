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


def exported(name: str, exporter: str = "dynamo", *, random: bool = False, layers: int | None = None) -> Path:
    """The model's file. With `random` weights it needs no download, and may be cut to at most so many `layers`."""
    if layers is not None and (not random or layers < 1):
        sys.exit("--layers takes a positive number, and needs --random-weights")
    root = Path(os.environ.get("ATLAS_EXPORTS") or Path.home() / ".cache/atlas/exports")
    folder = root / "-".join([name, exporter, *([f"random{layers or ''}"] if random else [])])
    if not folder.exists():
        try:
            import architectures
        except ModuleNotFoundError as error:
            sys.exit(f"cannot export ({error}): run this command under scripts/with-torch")
        print(f"exporting {MODELS[name].repository} to {folder}", file=sys.stderr)
        root.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix="partial-", dir=root))
        try:
            architectures.export(name, exporter, random, layers, partial / "model.onnx")
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # Else another process was first.
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder / "model.onnx"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=MODELS)
    parser.add_argument("--exporter", choices=EXPORTERS, default=EXPORTERS[0])
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    parser.add_argument("--layers", type=int, metavar="N", help="with random weights, at most N layers")
    arguments = parser.parse_args()
    for name in arguments.names:
        print(exported(name, arguments.exporter, random=arguments.random_weights, layers=arguments.layers))


if __name__ == "__main__":
    main()
