"""Every instruction set's build of the runtime is right, and clean under AddressSanitizer and UBSan."""

import platform
import subprocess
from pathlib import Path

import pytest
import random_cells
import sanitized

from mklrnn.kernel.build import libraries
from mklrnn.kernel.build.toolchain import Toolchain
from mklrnn.kernel.lower.codegen import write_kernels
from mklrnn.kernel.lower.stages import lower
from mklrnn.outside import native

pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "x86_64", reason="x86 builds")]

TESTS = Path(__file__).parents[1]

# name: (compiler flags, the processor flag that they need)
BUILDS = {
    "avx512": ("-march=x86-64-v4", "avx512f"),
    "avx512 tiles, emulated": ("-march=x86-64 -DMKLRNN_VECTOR_BYTES=64", "sse2"),
    "avx2": ("-march=x86-64-v3", "avx2"),
    "baseline": ("-march=x86-64", "sse2"),
}


@pytest.mark.parametrize("build", BUILDS)
def test_random_cells_under_the_sanitizers(build, tmp_path):
    flags, needed = BUILDS[build]
    if needed not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor has no {needed}")
    engines = ["simd", "mkl"] if libraries.find_mkl() else ["simd"]
    output = sanitized.run([random_cells.__file__, "0", "8", *engines], tmp_path, flags)
    assert "compared 8" in output


def test_the_routines_the_frozen_engine_and_the_draws_under_the_sanitizers(tmp_path):
    tests = [
        *sorted(str(path) for path in TESTS.glob("outside/test_*.py") if "interrupts" not in path.name),
        f"{TESTS}/serving/test_freeze.py::test_matrices_are_folded_and_then_packed_once_for_every_shape_of_call",
        f"{TESTS}/serving/test_half_scales.py",
        f"{TESTS}/serving/test_fewer_bits.py::test_lookup_tables_shrink_and_each_row_keeps_its_accuracy",
        f"{TESTS}/compat/repairs/test_repairs.py::test_gemm_calls_the_blas_of_numpy_for_every_shape_and_layout",
    ]
    assert " passed" in sanitized.run(
        ["-m", "pytest", "-x", "-m", "not slow", "--capture=sys", *tests], tmp_path
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("level", "register"), [("v4", "%zmm"), ("v3", "%ymm")])
def test_products_take_the_widest_registers(level, register, dtype, tmp_path):
    cell = libraries.cell_library(
        write_kernels(lower(random_cells.random_layout(seed=0, order=1).cell, dtype)), dtype
    )
    tools = Toolchain("g++", (f"-march=x86-64-{level}",), tmp_path)
    engine, kernels = (
        subprocess.check_output(["objdump", "-d", library], text=True).splitlines()
        for library in tools.build(libraries.engine_library("simd", dtype), cell)
    )
    assert any("vfmadd" in line and register in line for line in engine)
    assert any(register in line for line in kernels)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("march", ["x86-64", "x86-64-v3", "x86-64-v4"])
def test_the_routines_compile_for_processors_that_the_machine_may_lack(march, dtype, tmp_path):
    headers = sorted(Path(native.__file__).with_name("runtime").glob("*.h"))
    library = native.library("routines", "".join(f'#include "{path.name}"\n' for path in headers), dtype)
    (built,) = Toolchain("g++", (f"-march={march}",), tmp_path).build(library)
    assert built.stat().st_size
