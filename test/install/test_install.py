"""The installed runtime, as a program outside the checkout meets it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(shutil.which("atlas-run")).resolve().parents[1]

pytestmark = pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="only a build tree can be installed")


def output(*command, **variables):
    return subprocess.check_output(command, text=True, env=os.environ | variables)


def test_programs_find_link_and_run_it(tmp_path):
    output("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    artifact = tmp_path / "mnist.atlas"
    flags = ("--dim", "batch=1:64", "--target", "cpu_native", "-o", artifact)
    output(tmp_path / "first/bin/atlas-compile", ROOT / "examples/mnist/model.onnx", *flags)

    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    source = shutil.copytree(ROOT / "examples/embedding", tmp_path / "source")
    assert "us a run" in output(prefix / "bin/atlas-run", artifact, "--bench")

    compilers = {"CC": "clang", "CXX": "clang++"}
    output("cmake", "-S", source, "-B", tmp_path / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", **compilers)
    output("cmake", "--build", tmp_path / "build")
    assert output(tmp_path / "build/classify", artifact) == "the digit is 7, on cpu\n"
    served = re.match(r"1600 of 1600 answers were right, in (\d+) batches", output(tmp_path / "build/serve", artifact))
    assert int(served[1]) < 1600

    (folder,) = prefix.glob("lib*/pkgconfig")
    words = output("pkg-config", "--cflags", "--libs", "atlas-runtime", PKG_CONFIG_PATH=str(folder)).split()
    output("clang", "-std=c99", "-pedantic-errors", source / "classify.c", *words, "-o", tmp_path / "classify")
    assert "is 7" in output(tmp_path / "classify", artifact, LD_LIBRARY_PATH=str(folder.parent))


@pytest.mark.parametrize("tool", ["atlas-compile", "atlas-opt", "atlas-run"])
def test_tools_load_no_library_from_the_users_folder(tool, tmp_path):
    for name in ("libc.so.6", "libm.so.6", "libstdc++.so.6"):
        (tmp_path / name).write_text("not a library")
    finished = subprocess.run([tool, "--help"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
