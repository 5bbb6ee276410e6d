"""Runs clang-tidy in parallel, and remembers clean results by content: `tidy.py BUILD_DIR FILE...`.

A result is keyed by the preprocessed source (comments included, for NOLINT), the configuration and clang-tidy's
version, so it holds across clones and branches.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "atlas" / "tidy"


def output(*command: str | Path, cwd: str | None = None) -> bytes:
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, check=True).stdout


def content_key(entry: dict[str, str]) -> str:
    command = shlex.split(entry["command"])
    command[command.index("-o") + 1] = "-"
    source = output(*command, "-E", "-P", "-C", "-dD", "-w", cwd=entry["directory"])
    settings = output("clang-tidy", "--version") + output("clang-tidy", "--dump-config", entry["file"], "--")
    return hashlib.sha256(settings + source.replace(bytes(Path.cwd()), b"")).hexdigest()


def is_clean(build: Path, entry: dict[str, str]) -> bool:
    record = CACHE / content_key(entry)
    if record.exists():
        return True
    result = subprocess.run(["clang-tidy", "--quiet", "-p", build, entry["file"]], capture_output=True, text=True)
    if result.returncode:
        print(result.stdout or result.stderr, flush=True)
        return False
    record.touch()
    return True


def main() -> int:
    build, wanted = Path(sys.argv[1]), {Path(name).resolve() for name in sys.argv[2:]}
    database = json.loads((build / "compile_commands.json").read_text())
    entries = {path: entry for entry in database if (path := Path(entry["file"]).resolve()) in wanted}
    for path in sorted(wanted - entries.keys()):
        print(f"{path} is not part of the build: skipped")
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: is_clean(build, entry), entries.values()))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
