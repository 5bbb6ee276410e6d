"""Every operator gives PyTorch's result. Without --long, a seeded part of the operators and of their samples runs."""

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

OPERATORS = {op.full_name: op for op in op_db if not op.name.startswith("jiterator")}  # That is for CUDA alone.
NOT_NATIVE = {line.split()[0] for line in Path(__file__).with_name("not_native.txt").read_text().splitlines()[1:]}


@functools.cache
def core_operators():
    """Those with `out=` become their plain forms in tracing."""
    names = (
        name.removeprefix("aten::").partition(".")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::")
    )
    overloads = (getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in names)
    return {str(op): op for op in overloads if torch.Tag.core in op.tags and op._overloadname != "out"}


def test_the_core_operators_are_native_but_for_the_list(record_property):
    core = core_operators()
    lacking = {
        name for name, op in core.items() if not (op in LOWERINGS or op in decompositions() or op._can_decompose())
    }
    record_property("core operators that are native", len(core) - len(lacking))
    assert lacking == NOT_NATIVE and len(NOT_NATIVE) <= 10


def operators(config, dtype, one_in):
    names = (name for name, op in OPERATORS.items() if dtype in op.supported_dtypes("cpu"))
    return [name for name in names if config.getoption("long") or zlib.crc32(f"{name}{dtype}".encode()) % one_in == 0]


def pytest_generate_tests(metafunc):
    if metafunc.function is test_float32:
        metafunc.parametrize("name", operators(metafunc.config, torch.float32, 10))
    elif metafunc.function is test_gradients:
        names = operators(metafunc.config, torch.float32, 50)
        metafunc.parametrize("name", [name for name in names if OPERATORS[name].supports_autograd])
    elif metafunc.function is test_other_types_and_dynamic_shapes:
        dtypes = torch.float32, torch.float16, torch.float64, torch.int64, torch.uint8, torch.bool
        cases = [(name, dtype) for dtype in dtypes for name in operators(metafunc.config, dtype, 50)]
        metafunc.parametrize(("name", "dtype"), cases, ids=str)


def some(count):
    return lambda samples: random.Random(0).sample(samples, min(len(samples), count))


def test_other_types_and_dynamic_shapes(name, dtype):
    if name == "topk" and dtype not in (torch.float32, torch.float64):
        pytest.skip("the samples have ties, whose order PyTorch leaves open")
    if dtype == torch.float16 and name in ("linspace.tensor_overload", "nn.functional.soft_margin_loss"):
        pytest.skip("PyTorch's kernel rounds each step to 16 bits")
    outcome = opinfo.check(OPERATORS[name], some(4), dtype, dynamic=dtype == torch.float32)
    assert not outcome.faults, "\n".join(outcome.faults)


def test_gradients(name):
    if name == "index_fill":
        pytest.skip("PyTorch traces its gradient's `unique` with a wrong size, so ATLAS refuses the run")
    faults = opinfo.check_gradients(OPERATORS[name], some(2))
    assert not faults, "\n".join(faults)


def test_float32(name, pytestconfig, record_property):
    outcome = opinfo.check(OPERATORS[name], list if pytestconfig.getoption("long") else some(8))
    record_property("operators", 1)
    record_property("samples in ATLAS alone", outcome.native)
    record_property("samples in graphs that left something to PyTorch", outcome.mixed)
    record_property("samples that PyTorch cannot trace", outcome.untraceable)
    record_property("samples that are wrong, or fail", len(outcome.faults))
    assert not outcome.faults, "\n".join(outcome.faults[:5])
    for left in outcome.left_to_pytorch.keys() & core_operators().keys() - NOT_NATIVE:
        assert "complex" in outcome.left_to_pytorch[left], f"{left}: {outcome.left_to_pytorch[left]}"
