"""Sums the JUnit reports in a folder, and says why tests were skipped. Exits 1 if any failed."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def main() -> int:
    passed, failed, skipped = 0, 0, Counter[str]()
    for report in Path(sys.argv[1]).glob("*.xml"):
        for case in ElementTree.parse(report).iter("testcase"):
            if case.find("failure") is not None or case.find("error") is not None:
                failed += 1
            elif (skip := case.find("skipped")) is None:
                passed += 1
            elif skip.get("type") == "pytest.xfail":
                skipped["expected to fail, with a listed reason"] += 1
            else:
                skipped[skip.get("message", "").strip().split("\n")[-1] or "no reason given"] += 1
    for reason, count in skipped.most_common():
        print(f"skipped {count}: {reason}")
    print(f"{passed} passed, {failed} failed, {skipped.total()} skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
