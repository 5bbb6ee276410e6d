"""The pages under docs/ agree with the product, and with each other."""

import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path for pattern in ("*.md", "docs/*.md", "bench/*.md", "examples/**/*.md") for path in ROOT.glob(pattern)
)


def output(*command):
    return subprocess.check_output(command, text=True)


def links(page):
    """The files that a page links to, each with the heading that the link names, if any."""
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", text):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_dialect_page_is_current():
    current = output(sys.executable, ROOT / "scripts" / "describe_dialect.py")
    assert (ROOT / "docs" / "dialect.md").read_text() == current, "run the command in the page's first line"


@pytest.mark.skipif(not onnx.__version__.startswith("1.22."), reason="the page lists the operators of ONNX 1.22")
def test_operator_page_is_current():
    current = output(sys.executable, ROOT / "scripts" / "describe_operators.py")
    assert (ROOT / "docs" / "operators.md").read_text() == current, "run the command in the page's first line"


@pytest.mark.parametrize("tool", ["atlas-compile", "atlas-run"])
def test_every_flag_is_documented(tool):
    page = (ROOT / "docs" / "command-line.md").read_text()
    section = re.search(rf"^## {tool}\n.*?(?=^## )", page, re.MULTILINE | re.DOTALL).group()
    documented = " ".join(re.findall(r"^\| (`-.*?) \|", section, re.MULTILINE))
    flag = r"(?<![\w-])--?[a-z][a-z-]*"
    assert set(re.findall(flag, documented)) == set(re.findall(flag, output(tool, "--help")))


def test_readme_lists_every_page():
    assert set(ROOT.glob("docs/*.md")) - {file for file, _ in links(ROOT / "README.md")} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file)
