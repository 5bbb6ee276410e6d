"""Runs clang-tidy in parallel, with the build's flags, and remembers clean results by content.

A result is keyed by the flags, by every file that the source includes, and by clang-tidy's version and settings, with
the clone's paths left out. So it holds across branches and clones.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "atlas" / "tidy"


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]

    @property
    def prelude(self) -> str | None:
        """The upstream headers to parse once for all such sources."""
        if "-DATLAS_COMPILER" in self.flags:
            return (ROOT / "cmake" / "Precompiled.h").read_text()
        return "#include <bits/stdc++.h>\n" if "-std=c++20" in self.flags else None


def output(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@functools.cache
def toolchain_flags(compiler: str) -> tuple[str, ...]:
    """Points another clang at the headers that the build's compiler finds by itself."""
    prefix = Path(compiler).parent.parent
    gcc = Path(output(compiler, "-print-libgcc-file-name").strip()).parent.resolve()
    sysroots = [f"--sysroot={path}" for path in prefix.glob("*/sysroot")]
    return ("--no-default-config", f"-isystem{prefix / 'include'}", f"--gcc-install-dir={gcc}", *sysroots)


def read_sources(build: Path) -> dict[Path, Source]:
    sources = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *words = shlex.split(entry["command"])
        words = words[: words.index("-o")]
        # The build's own precompiled header is for its own compiler.
        flags = [word for word, before in zip(words, ["", *words]) if "-Xclang" not in (word, before)]
        path = Path(entry["file"]).resolve()
        sources[path] = Source(path, (*toolchain_flags(compiler), *flags))
    return sources


def scan_includes(tools: Path, sources: list[Source], scratch: Path) -> dict[Path, list[str]]:
    database = scratch / "compile_commands.json"
    commands = [
        {
            "directory": str(ROOT),
            "file": str(s.path),
            "arguments": [str(tools / "clang-22"), *s.flags, "-c", str(s.path)],
        }
        for s in sources
    ]
    database.write_text(json.dumps(commands))
    scan = json.loads(
        output(tools / "clang-scan-deps", "-format=experimental-full", f"-compilation-database={database}")
    )
    units = (command for unit in scan["translation-units"] for command in unit["commands"])
    return {Path(unit["input-file"]): unit["file-deps"] for unit in units}


@functools.cache
def digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes().replace(bytes(ROOT), b"")).digest()


def record_of(source: Source, includes: list[str], settings: str) -> Path:
    """The file whose existence says that this source is clean."""
    flags = [flag for flag in source.flags if "/" not in flag]
    nested = [str(path) for folder in source.path.parents if (path := folder / ".clang-tidy").exists()]
    key = hashlib.sha256(repr((settings, flags, source.path.relative_to(ROOT))).encode())
    key.update(b"".join(map(digest, includes + nested)))
    return CACHE / key.hexdigest()


def precompile(tools: Path, sources: list[Source], scratch: Path) -> dict[str | None, Path]:
    headers: dict[str | None, Path] = {}
    for source in sources:
        if source.prelude and source.prelude not in headers:
            text = scratch / f"{len(headers)}.h"
            text.write_text(source.prelude)
            headers[source.prelude] = header = text.with_suffix(".pch")
            flags = [flag for flag in source.flags if not flag.startswith("-D")]
            output(tools / "clang-22", *flags, "-fpch-instantiate-templates", "-xc++-header", "-c", text, "-o", header)
    return headers


def findings(tools: Path, source: Source, header: Path | None) -> str:
    extra = ["-include-pch", str(header), "-Xclang", "-fno-validate-pch"] if header else []
    command = [str(tools / "clang-tidy"), "--quiet", str(source.path), "--", *source.flags, *extra]
    result = subprocess.run(command, capture_output=True, text=True)
    return "" if result.returncode == 0 else result.stdout or result.stderr or f"{source.path}: clang-tidy failed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help="the folder of clang-tidy")
    parser.add_argument("--build", type=Path, required=True, help="the folder of compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    known, wanted = read_sources(args.build), [path.resolve() for path in args.files]
    for path in wanted:
        if path not in known:
            print(f"{path.relative_to(ROOT)} is not part of the build: skipped")
    sources = [known[path] for path in wanted if path in known]
    settings = output(args.tools / "clang-tidy", "--version")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        includes = scan_includes(args.tools, sources, Path(folder)) if sources else {}
        records = {source: record_of(source, includes[source.path], settings) for source in sources}
        pending = [source for source in sources if not records[source].exists()]
        headers = precompile(args.tools, pending, Path(folder))
        clean = True
        for source, text in zip(pending, pool.map(lambda s: findings(args.tools, s, headers.get(s.prelude)), pending)):
            if text:
                print(text, flush=True)
                clean = False
            else:
                records[source].touch()
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
