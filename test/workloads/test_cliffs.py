"""The cliff finder, bench/cliffs.py: what it covers, and what it reports. No time is judged here."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "bench"))

import cliffs  # noqa: E402
from cliff_cases import NO_REAL_WORK, all_cases  # noqa: E402
from cliff_cases.trial import Outcome, difference  # noqa: E402

CASES = all_cases(1)


def find(*arguments):
    command = [sys.executable, ROOT / "bench/cliffs.py", "cpu", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_every_operator_has_a_case_or_does_no_real_work():
    table = (ROOT / "docs/operators.md").read_text().split("## Supported")[1].split("\n## ")[0]
    supported = set(re.findall(r"^\| ([A-Z]\w+) \|", table, re.MULTILINE))
    exempt = {operator for names in NO_REAL_WORK.values() for operator in names.split()}
    # An operator that only helps another's case is not covered by it.
    covered = {
        node.op_type
        for case in CASES.values()
        for node in case.graph().graph.node
        if case.name.split("_")[0] == node.op_type
    }
    assert supported - exempt == covered


@pytest.mark.parametrize(
    ("outcome", "compile_s", "on_cpu", "on_gpu"),
    [
        (Outcome(1490, 1000), 1, "ok", "ok"),
        (Outcome(1510, 1000), 1, "cliff", "cliff"),
        (Outcome(190, 10), 1, "short", "cliff"),
        (Outcome(9, 2), 1, "short", "short"),
        (Outcome(1, 1000), 3.1, "slow compile", "slow compile"),
        (Outcome(1, 1000, wrong="integers differ by 1"), 1, "wrong", "wrong"),
        (Outcome(), None, "not reached", "not reached"),
    ],
)
def test_verdicts(outcome, compile_s, on_cpu, on_gpu):
    row = cliffs.Row(CASES["fold"], compile_s, outcome)
    assert (row.verdict("cpu"), row.verdict("cuda")) == (on_cpu, on_gpu)


def test_one_wrong_element_is_found():
    right = np.linspace(-1, 1, 100_000, dtype=np.float32)
    assert difference(CASES["Abs"], right * np.float32(1 + 1e-6), right, 1e-4) is None
    for bad in (0.01, np.nan):
        wrong = right.copy()
        wrong[7] += bad
        assert difference(CASES["Abs"], wrong, right, 1e-4)
    codes = np.arange(1, 200, dtype=np.uint8)
    assert difference(CASES["BitShift"], codes - 1, codes, 1e-4)
    assert difference(CASES["QLinearMatMul"], codes - 1, codes, 1e-4) is None
    assert difference(CASES["QLinearMatMul"], codes + 2, codes, 1e-4)


def test_a_case_that_fails_does_not_stop_the_rest(tmp_path):
    (tmp_path / "Abs.atlas").write_bytes(b"no artifact")
    (tmp_path / "Abs.seconds").write_text("0.1")
    result = find("Abs", "Ne?", "--artifacts", tmp_path, "--json", tmp_path / "rows.json")
    failed, timed = map(json.loads, (tmp_path / "rows.json").read_text().splitlines())
    assert (result.returncode, failed["verdict"], timed["name"]) == (1, "failed", "Neg")
    assert timed["ours_us"] > 0 and timed["peer_us"] > 0 and not timed["wrong"]
    assert result.stdout.index("| Abs |") < result.stdout.index("| Neg |")


def test_cases_past_the_time_limit_fail_the_run():
    result = find("Abs", "--seconds", "0")
    assert result.returncode == 1
    assert "1 not reached" in result.stdout
