"""What the tests of the CPU's kernels share: a back end for each instruction set, and which families ran."""

import functools
import re
from pathlib import Path

import pytest

import harness
from harness import build, draw_inputs, succeed

# For each target, a feature that the others below it lack.
TARGETS = {"cpu_avx512": "avx512vl", "cpu_avx2": "avx2", "cpu_sse2": "sse2"}
BYTE_TARGETS = {"cpu_avx512_vnni": "avx512_vnni", **TARGETS}
FLAGS = "--precision fp32 --checked"


@functools.cache
def processor_has(feature):
    return feature in Path("/proc/cpuinfo").read_text().split()


def backend_for(target, folder):
    if not processor_has(feature := BYTE_TARGETS[target]):
        pytest.skip(f"this processor lacks {feature}")
    return harness.Backend("cpu", target, "cpu", folder)


def listing(artifact):
    source = artifact.path.with_suffix(".onnx")
    return succeed("atlas-compile", source, "--target", artifact.backend.target, "--emit", "mlir", *artifact.flags)


def families(artifact):
    return set(re.findall(r'schedule<"cpu_(\w+)"', listing(artifact)))


def check(cpu, family, text, flags="", sizes=({},), **weights):
    model = build(text, **weights)
    artifact = cpu.compile(model, f"{FLAGS} {flags}")
    assert family in families(artifact)
    for dimensions in sizes:
        artifact.check(draw_inputs(model, **dimensions))
    return artifact
