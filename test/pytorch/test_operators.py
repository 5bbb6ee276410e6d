"""Every operator gives PyTorch's result. Without --long, a seeded tenth of the operators runs, on 8 samples each."""

import functools
import random
import zlib
from pathlib import Path

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import opinfo
from atlas.torch._decompositions import decompositions
from atlas.torch._operators import LOWERINGS

OPERATORS = {
    op.full_name: op
    for op in op_db
    if torch.float32 in op.supported_dtypes("cpu") and not op.name.startswith("jiterator")  # That is for CUDA alone.
}
NOT_NATIVE = {line.split()[0] for line in Path(__file__).with_name("not_native.txt").read_text().splitlines()[1:]}


@functools.cache
def core_operators():
    """Those with `out=` become their plain forms in tracing."""
    names = (name.removeprefix("aten::").partition(".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    overloads = (getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in names)
    return {str(op): op for op in overloads if torch.Tag.core in op.tags and op._overloadname != "out"}


def test_the_core_operators_are_native_but_for_the_list(record_property):
    core = core_operators()
    lacking = {name for name, op in core.items() if not (op in LOWERINGS or op in decompositions() or op._can_decompose())}
    record_property("core operators that are native", len(core) - len(lacking))
    assert lacking == NOT_NATIVE and len(NOT_NATIVE) <= 10


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        every = 1 if metafunc.config.getoption("long") else 10
        metafunc.parametrize("name", [name for name in OPERATORS if zlib.crc32(name.encode()) % every == 0])


def test_opinfo_samples(name, pytestconfig, record_property):
    def some(samples):
        return random.Random(name).sample(samples, min(len(samples), 8))

    outcome = opinfo.check(OPERATORS[name], list if pytestconfig.getoption("long") else some)
    record_property("operators", 1)
    record_property("samples in ATLAS alone", outcome.native)
    record_property("samples in graphs that left something to PyTorch", outcome.mixed)
    record_property("samples that PyTorch cannot trace", outcome.untraceable)
    record_property("samples that are wrong, or fail", len(outcome.faults))
    assert not outcome.faults, "\n".join(outcome.faults[:5])
    for left in outcome.left_to_pytorch.keys() & core_operators().keys() - NOT_NATIVE:
        assert "complex" in outcome.left_to_pytorch[left], f"{left}: {outcome.left_to_pytorch[left]}"
