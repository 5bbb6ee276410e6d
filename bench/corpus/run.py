"""Runs public ONNX files in ONNX Runtime and in a default atlas.Session on the CPU, and compares the outputs.

It exits with 1 if a result is wrong, if a session crashes or hangs, or if under 98% of the files match.
"""

import argparse
import collections
import dataclasses
import fnmatch
import hashlib
import json
import logging
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx

import derive
import sources
from feeds import Hint, make_feeds
from fetch import fetch
from isolation import Failed, isolated
from trial import Grounds, Result, Verdict, try_file

TARGET = 0.98
FAULTS = (Verdict.WRONG, Verdict.CRASH, Verdict.TIMEOUT)
APART = (Verdict.NOT_TENSORS, Verdict.NO_REFERENCE)


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    source: Path
    hint: Hint
    recipe: str = ""


def list_entries(files: dict[str, Path]) -> Iterator[Entry]:
    """A file that several sources hold counts once."""
    digests = set()
    for name, path in files.items():
        if (digest := hashlib.sha256(path.read_bytes()).digest()) in digests:
            continue
        digests.add(digest)
        hint = next((hint for pattern, hint in sources.HINTS.items() if fnmatch.fnmatch(name, pattern)), Hint())
        yield Entry(name, path, hint)
        for pattern, recipes in sources.RECIPES.items():
            if fnmatch.fnmatch(name, pattern):
                yield from (Entry(f"{name}+{recipe}", path, hint, recipe) for recipe in recipes.split())


def make_file(entry: Entry, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # The quantisers write beside their input.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        source, partial = Path(shutil.copy(entry.source, scratch)), Path(scratch, "derived.onnx")
        graph = onnx.load(source).graph
        derive.RECIPES[entry.recipe](source, partial, make_feeds(graph, entry.hint))
        if onnx.load(partial).graph == graph:
            raise ValueError("the recipe changes nothing")
        partial.replace(target)


def try_entry(entry: Entry, cache: Path, limit_s: float) -> Result:
    path = cache / "derived" / f"{entry.name}.onnx" if entry.recipe else entry.source
    if not path.exists():
        try:
            isolated(lambda: make_file(entry, path), limit_s)
        except (Failed, TimeoutError) as error:
            return Result(Verdict.NO_REFERENCE, f"cannot derive it: {error}")
    return try_file(path, entry.hint, cache / "references", limit_s)


def describe(name: str, result: Result) -> str:
    notes = [f"{result.seconds:.1f} s", *result.detail.splitlines()[:1]]
    notes += ["specialised"] * result.specialised + [result.grounds.value] * (result.grounds is not Grounds.CLOSE)
    return f"{result.verdict.value}: {name} ({'; '.join(notes)})"


def report(results: dict[str, Result]) -> bool:
    """Prints the figures, and returns whether they meet the target."""
    counts = collections.Counter(result.verdict for result in results.values())
    matches = [result for result in results.values() if result.verdict is Verdict.MATCH]
    counted = len(results) - sum(counts[verdict] for verdict in APART)
    print()
    for name, result in results.items():
        if result.verdict in (Verdict.REFUSED, *FAULTS):
            print(describe(name, result))
    print("\nThe slowest:")
    for name in sorted(results, key=lambda name: -results[name].seconds)[:5]:
        print(f"{results[name].seconds:6.1f} s  {name}")
    print(f"\nOf {len(results)} files, {sum('+' in name for name in results)} of them derived:")
    for verdict in Verdict:
        print(f"{counts[verdict]:6}  {verdict.value}")
    print(f"\n{len(matches)} of {counted} match. Of those:")
    print(f"{sum(match.specialised for match in matches):6}  specialised")
    for grounds in Grounds:
        print(f"{sum(match.grounds is grounds for match in matches):6}  {grounds.value}")
    return len(matches) >= TARGET * counted and not any(counts[verdict] for verdict in FAULTS)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/test-corpus", description=__doc__)
    parser.add_argument("words", nargs="*", help="try only the files whose names hold one of these patterns")
    parser.add_argument("--failed", action="store_true", help="keep the matches of earlier runs, and try the others")
    parser.add_argument("--jobs", type=int, default=1, help="how many files to try at once")
    parser.add_argument("--limit", type=float, default=600, help="the seconds that each step of a file may take")
    parser.add_argument(
        "--cache", type=Path, default=Path.home() / ".cache/atlas/corpus", help="where files and results are kept"
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    logging.disable(logging.INFO)  # which importing the quantisers turns on
    cache: Path = arguments.cache
    entries = [
        entry
        for entry in list_entries(fetch(cache / "published"))
        if any(fnmatch.fnmatch(entry.name, f"*{word}*") for word in arguments.words or [""])
    ]
    if not entries:
        sys.exit("no file has such a name")
    (cache / "references").mkdir(exist_ok=True)
    (log := cache / "results.jsonl").touch()
    results = {
        name: Result(**fields | {"verdict": Verdict(fields["verdict"]), "grounds": Grounds(fields["grounds"])})
        for name, fields in map(json.loads, log.read_text().splitlines())
    }
    settled = {name for name, result in results.items() if arguments.failed and result.verdict is Verdict.MATCH}
    with ProcessPoolExecutor(arguments.jobs) as pool, log.open("a", buffering=1) as lines:
        waiting = [entry for entry in entries if entry.name not in settled]
        count = len(waiting)
        for entry, result in zip(waiting, pool.map(try_entry, waiting, [cache] * count, [arguments.limit] * count)):
            results[entry.name] = result
            print(json.dumps([entry.name, dataclasses.asdict(result)]), file=lines)
            print(describe(entry.name, result), flush=True)
    return 0 if report({entry.name: results[entry.name] for entry in entries}) else 1


if __name__ == "__main__":
    sys.exit(main())
