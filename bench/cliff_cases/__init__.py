"""The cliff finder's cases. Each module's `cases(n)` multiplies its batches by n, so that a GPU has enough to do."""

from . import elementwise, movement, products, reductions, regressions, selection, sequences, windows
from .case import Case

NO_REAL_WORK = {
    "only renames its input, or keeps a list of tensors": """Dropout Flatten Identity Optional OptionalGetElement
        OptionalHasElement Reshape SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
        SequenceLength Squeeze Unsqueeze""",
    "depends on shapes and attributes alone": """BlackmanWindow Constant ConstantOfShape EyeLike HammingWindow
        HannWindow MelWeightMatrix Range Shape Size""",
    "only runs the operators of its body": "If SequenceMap",
}
"""The operators of ONNX's own domain that have no case, by the reason."""


def all_cases(n: int) -> dict[str, Case]:
    modules = (regressions, windows, products, selection, sequences, movement, reductions, elementwise)
    cases = [case for module in modules for case in module.cases(n)]
    by_name = {case.name: case for case in cases}
    assert len(by_name) == len(cases), "two cases share a name"
    return by_name
