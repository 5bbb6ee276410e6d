"""Prints docs/dialect.md, from the definitions in dialects/: `scripts/run python scripts/describe_dialect.py`."""

import json
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Record = dict[str, Any]

DIALECTS = Path(__file__).resolve().parent.parent / "dialects"
NOTICE = "<!-- Generated: scripts/run python scripts/describe_dialect.py > docs/dialect.md -->"
DISCARDABLE = "Any other name that starts with `atlas.` is an error, as is a value of the wrong type."
PASSES = """\
Each pass runs alone, as in `atlas-opt model.mlir --atlas-fuse='target=sm_80 remarks'`.
`--atlas-pipeline='target=sm_90 precision=fp16'` runs them all, as `atlas-compile` does."""


def read_records() -> Record:
    tablegen = shutil.which("llvm-tblgen") or sys.exit("llvm-tblgen is not on PATH; start this with scripts/run")
    upstream = Path(tablegen).resolve().parent.parent / "include"
    source = "".join(f'include "{path.name}"\n' for path in sorted(DIALECTS.glob("*.td")))
    command = [tablegen, "--dump-json", f"-I{DIALECTS}", f"-I{upstream}"]
    records: Record = json.loads(subprocess.check_output(command, input=source, text=True))
    return records


def defined_here(records: Record, kind: str) -> list[Record]:
    """The dialect's own records of a class, in the order of their files."""
    placed = []
    for name in records["!instanceof"][kind]:
        file, line = records[name]["!locs"][0].rsplit(":", 1)
        if (DIALECTS / file).exists():
            placed.append((file, int(line), name))
    return [records[name] for *_, name in sorted(placed)]


def entry(title: str, record: Record) -> Iterator[str]:
    yield f"### `{title}`"
    yield record["summary"].removesuffix(".") + "."
    if description := textwrap.dedent(record["description"]).strip():
        yield description


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def describe_op(records: Record, op: Record) -> Iterator[str]:
    yield from entry(f"atlas.{op['opName']}", op)
    for argument, name in op["arguments"]["args"]:
        if cases := records[argument["def"]].get("enumerants"):
            yield f"Its `{name}` is one of " + ", ".join(f"`{records[case['def']]['str']}`" for case in cases) + "."


def describe_pass(records: Record, definition: Record) -> Iterator[str]:
    yield from entry(f"--{definition['argument']}", definition)
    options = [records[option["def"]] for option in definition["options"]]
    if options:
        rows = [[f"`{o['argument']}`", o["defaultValue"].strip('"'), o["description"]] for o in options]
        yield table(["option", "default", "meaning"], rows)


def paragraphs(records: Record) -> Iterator[str]:
    dialect = records["Atlas_Dialect"]
    yield from (
        NOTICE,
        "# The ATLAS dialect",
        f"{dialect['summary']}.",
        textwrap.dedent(dialect["description"]).strip(),
    )
    yield "[Ops](#ops) · [Attributes](#attributes) · [Passes](#passes)"
    yield "## Ops"
    for op in defined_here(records, "Op"):
        yield from describe_op(records, op)
    yield "## Attributes"
    for attribute in defined_here(records, "AttrDef"):
        yield from entry(f"#atlas.{attribute['mnemonic']}", attribute)
    yield from ("### Discardable attributes", DISCARDABLE)
    rows = [[f"`{a['name']}`", a["places"], a["meaning"]] for a in defined_here(records, "DiscardableAttr")]
    yield table(["name", "on", "meaning"], rows)
    yield from ("## Passes", PASSES)
    for definition in defined_here(records, "PassBase"):
        yield from describe_pass(records, definition)


if __name__ == "__main__":
    print("\n\n".join(paragraphs(read_records())))
