"""docs/operators.md agrees with the compiler."""

import re
from pathlib import Path

import onnx
import pytest

from harness import assert_refused, build

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
# ONNX defines these by operators that are not supported, which shows only once a node is expanded.
REFUSED_ON_EXPANSION = {"Bernoulli", "LinearAttention", "SequenceMap"}


@pytest.mark.skipif(not onnx.__version__.startswith("1.22."), reason="the page lists the operators of ONNX 1.22")
def test_page_lists_every_operator_on_the_right_side(tmp_path):
    operators = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    model = build("(float x) => (float x) {}", onnx.defs.onnx_opset_version())
    model.graph.node.extend(onnx.helper.make_node(name, [], [name]) for name in sorted(operators))
    refused = set(re.findall(r"(\w+) is used by", assert_refused(tmp_path, model))) | REFUSED_ON_EXPANSION

    _, supported, unsupported, *_ = PAGE.read_text().split("\n## ")
    assert operators & set(re.findall(r"\w+", supported)) == operators - refused
    assert operators & set(re.findall(r"\w+", unsupported)) == refused
