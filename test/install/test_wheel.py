"""What the wheel's binaries need of a machine, and the platform tag that follows."""

import re
import runpy
import subprocess
from pathlib import Path

import pytest

from atlas import _install, _native

platform_tag = runpy.run_path(Path(__file__).parents[2] / "scripts" / "wheel_hook.py")["platform_tag"]


def test_the_tag_is_that_of_the_latest_symbol_needed():
    library = _install.runtime_library().resolve()
    latest = max(map(int, re.findall(rb"GLIBC_2\.(\d+)", library.read_bytes())))
    assert platform_tag({str(library): "atlas/lib/libatlas_runtime.so.1"}) == f"manylinux_2_{latest}_x86_64"


def test_the_native_module_needs_neither_the_compiler_nor_a_cxx_library():
    needed = subprocess.check_output(["patchelf", "--print-needed", _native.__file__], text=True).split()
    system = {"libc", "libm", "libgcc_s", "ld-linux-x86-64"}
    assert {name.split(".")[0] for name in needed} - system == {"libatlas_runtime"}


def test_a_library_that_the_wheel_lacks_fails_the_build(tmp_path):
    (tmp_path / "user.c").write_text("void atlas_trace_start(void); void use(void) { atlas_trace_start(); }")
    command = ["clang", "-shared", "-fPIC", "user.c", _install.runtime_library(), "-o", "libuser.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with pytest.raises(RuntimeError, match=r"(?s)no manylinux policy.*libatlas_runtime"):
        platform_tag({str(tmp_path / "libuser.so"): "atlas/lib/libuser.so"})
