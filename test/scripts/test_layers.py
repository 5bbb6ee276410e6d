"""scripts/layers.py, on trees of a file or two."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "layers.py"
HEADERS = [
    "lib/Kernels/CUDA/Wgmma/Schedule.h",
    "lib/Kernels/CUDA/Wgmma/wgmma_loop.cuh",
    "lib/Kernels/CUDA/Common/contraction.cuh",
    "include/atlas/builder.h",
    "runtime/include/atlas/runtime.h",
]


def check(root, file, line):
    for path in map(root.joinpath, [*HEADERS, file]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (root / file).write_text(f"// A comment.\n{line}\n")
    return subprocess.run([sys.executable, SCRIPT, "--root", root, file], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("lib/Transforms/Fusion/Tile.cpp", "lib/Support/Expr.h"),
        ("lib/Kernels/CUDA/Wgmma/Emitter.cpp", "lib/Kernels/CUDA/Wgmma/Schedule.h"),
        ("lib/Kernels/CUDA/Mma/Mma.cpp", "lib/Kernels/CUDA/CudaFamily.h"),
        ("lib/Kernels/CUDA/Mma/Mma.cpp", "lib/Codegen/CUDA/KernelWriter.h"),
        ("lib/Kernels/CUDA/Mma/mma_loop.cuh", "contraction.cuh"),
        ("lib/Builder/OnnxOps.cpp", "onnx/defs/schema.h"),
        ("lib/Builder/Api.cpp", "atlas/builder.h"),
        ("runtime/core/Model.cpp", "sys/mman.h"),
        ("test/Support/ExprTest.cpp", "lib/Compiler/Compile.h"),
    ],
)
def test_allowed(tmp_path, file, header):
    result = check(tmp_path, file, f'#include "{header}"')
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("file", "header", "layer"),
    [
        ("lib/Frontend/Tensor.h", "lib/Import/Onnx.h", "lib/Import"),
        ("lib/Frontend/Tensor.cpp", "onnx/onnx_pb.h", "onnx"),
        ("lib/Builder/Builder.h", "lib/Import/Onnx.h", "lib/Import"),
        ("lib/Artifact/Artifact.h", "lib/Compiler/Compile.h", "lib/Compiler"),
        ("lib/Artifact/Artifact.h", "runtime/core/Model.h", "runtime"),
        ("lib/Transforms/Fusion/Tile.cpp", "lib/Kernels/CUDA/Wgmma/Schedule.h", "lib/Kernels/CUDA/Wgmma"),
        ("lib/Transforms/Fusion/Tile.cpp", "lib/Kernels/CUDA/Common/Operands.h", "lib/Kernels/CUDA"),
        ("lib/Kernels/CUDA/Common/Tiles.cpp", "lib/Kernels/CUDA/Wgmma/Schedule.h", "lib/Kernels/CUDA/Wgmma"),
        ("lib/Kernels/CUDA/Mma/Mma.cpp", "../Wgmma/Schedule.h", "lib/Kernels/CUDA/Wgmma"),
        ("lib/Kernels/CUDA/Mma/mma_loop.cuh", "wgmma_loop.cuh", "lib/Kernels/CUDA/Wgmma"),
        ("lib/Kernels/CPU/Dot/Dot.cpp", "lib/Kernels/CUDA/CudaFamily.h", "lib/Kernels/CUDA"),
        ("lib/Dialect/Types.cpp", "atlas/runtime.h", "runtime/include"),
        ("runtime/core/Model.cpp", "absl/status/status.h", "absl"),
        ("tools/atlas-run/Run.cpp", "llvm/ADT/StringRef.h", "llvm"),
    ],
)
def test_refused(tmp_path, file, header, layer):
    result = check(tmp_path, file, f'#include "{header}"')
    assert result.returncode == 1
    assert result.stderr.startswith(f"{file}:2: error: ")
    assert f"may not depend on {layer}, but includes {header}" in result.stderr


def test_an_emitter_may_not_name_the_device_header_of_another_family(tmp_path):
    result = check(tmp_path, "lib/Kernels/CUDA/Mma/Mma.cpp", 'writer.include("wgmma_loop.cuh");')
    assert "may not depend on lib/Kernels/CUDA/Wgmma" in result.stderr


def test_a_new_folder_needs_a_layer(tmp_path):
    result = check(tmp_path, "lib/Autodiff/Reverse.cpp", "")
    assert result.returncode == 1 and "its folder is no layer" in result.stderr
