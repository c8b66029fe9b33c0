"""Every instruction set's build of the runtime is right, and clean under AddressSanitizer and UBSan."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import random_cells

from mklrnn.kernel.build import libraries
from mklrnn.kernel.build.toolchain import Toolchain
from mklrnn.kernel.lower.codegen import write_kernels
from mklrnn.kernel.lower.stages import lower

pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "x86_64", reason="x86 builds")]

# name: (compiler flags, the processor flag that they need)
BUILDS = {
    "avx512": ("-march=x86-64-v4", "avx512f"),
    "avx512 tiles, emulated": ("-march=x86-64 -DMKLRNN_VECTOR_BYTES=64", "sse2"),
    "avx2": ("-march=x86-64-v3", "avx2"),
    "baseline": ("-march=x86-64", "sse2"),
}
SANITIZE = "-O1 -fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all"

# Only our libraries get the flags: Theano's own modules are not under test.
PROGRAM = """
import os, pathlib, runpy, sys
del os.environ["LD_PRELOAD"]  # which would slow the compiler down
from mklrnn.kernel.build.toolchain import Toolchain
from mklrnn.ops import native
_, flags, folder, *sys.argv = sys.argv
tools = Toolchain("g++", tuple(flags.split()), pathlib.Path(folder))
native.toolchain = lambda: tools
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize("build", BUILDS)
def test_random_cells_under_the_sanitizers(build, tmp_path):
    flags, needed = BUILDS[build]
    if needed not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor has no {needed}")
    found = (
        subprocess.check_output(["g++", f"-print-file-name={name}.so"], text=True)
        for name in ("libasan", "libstdc++")
    )
    environment = {
        **os.environ,
        "LD_PRELOAD": " ".join(map(str.strip, found)),
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    engines = ["simd", "mkl"] if libraries.find_mkl() else ["simd"]
    command = [
        sys.executable,
        "-c",
        PROGRAM,
        f"{flags} {SANITIZE}",
        tmp_path,
        random_cells.__file__,
        "0",
        "8",
        *engines,
    ]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-5000:]
    assert "compared 8" in result.stdout


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("level", "register"), [("v4", "%zmm"), ("v3", "%ymm")])
def test_products_take_the_widest_registers(level, register, dtype, tmp_path):
    cell = libraries.cell_library(
        write_kernels(lower(random_cells.random_layout(seed=0, order=1).cell, dtype)), dtype
    )
    tools = Toolchain("g++", (f"-march=x86-64-{level}",), tmp_path)
    for library in tools.build(libraries.engine_library("simd", dtype), cell):
        listing = subprocess.check_output(["objdump", "-d", library], text=True).splitlines()
        assert any("vfmadd" in line and register in line for line in listing)
