"""Reads the code in CONTRIBUTING.md. `walkthrough.py DIR` writes the files that it creates or adds to, below DIR."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^(From|Create|Add to) `(\S+)`:\n\n```\w+\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(verb):
    """The path and the code of each block that the page introduces with that word."""
    found = BLOCK.findall((ROOT / "CONTRIBUTING.md").read_text())
    return [(path, code) for word, path, code in found if word == verb]


def write(path, text):
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


if __name__ == "__main__":
    for name, code in blocks("Create"):
        write(Path(sys.argv[1], name), code)
    for name, code in blocks("Add to"):
        write(Path(sys.argv[1], name), (ROOT / name).read_text() + code)
