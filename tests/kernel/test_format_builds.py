"""Each instruction set's products in int8 and bfloat16, against exact arithmetic."""

import itertools
import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from fewer_bits import error_of, in_bfloat16, whole_numbers

from mklrnn.kernel.build import engines, libraries
from mklrnn.kernel.build.instructions import instructions
from mklrnn.kernel.build.toolchain import RUNTIME, Toolchain

pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "x86_64", reason="x86 builds")]

DRIVER = Path(__file__).parents[1] / "support" / "frozen_products.cpp"
PLAIN, ARM = "-DMKLRNN_PLAIN_INSTRUCTIONS", "aarch64-linux-gnu-g++"
BOTH = ("int8", "bfloat16")

# name: (formats, the command that compiles it, what it needs of the processor or the PATH)
BUILDS = {
    "AVX-512 VNNI": (["int8"], "g++ -march=x86-64-v4 -mavx512vnni", "avx512_vnni"),
    "AVX-512 BF16": (["bfloat16"], "g++ -march=x86-64-v4 -mavx512bf16", "avx512_bf16"),
    "AVX-VNNI": (["int8"], "g++ -march=x86-64-v3 -mavxvnni", "avx_vnni"),
    "AVX-512": (BOTH, "g++ -march=x86-64-v4", "avx512bw"),
    "AVX2": (BOTH, "g++ -march=x86-64-v3", "avx2"),
    "AVX": (["int8"], "g++ -march=x86-64-v2 -mavx", "avx"),
    "baseline": (BOTH, "g++ -march=x86-64", "sse2"),
    "plain AVX-VNNI": (["int8"], f"g++ -march=x86-64-v3 {PLAIN} -O1 -fsanitize=address", "avx2"),
    "plain AVX-512": (
        ["bfloat16"],
        f"g++ -march=x86-64-v4 {PLAIN} -O1 -fsanitize=address",
        "avx512bw",
    ),
    "NEON's dot product": (["int8"], f"{ARM} -static -march=armv8.2-a+dotprod", "qemu-aarch64"),
    "NEON": (BOTH, f"{ARM} -static -march=armv8-a", "qemu-aarch64"),
}

# Every shape of tile; every rest of the depth; more than a slab, and than a block of rows.
SHAPES = [
    (count, 21, columns) for count in range(1, 10) for columns in (3, 16, 20, 36, 64, 90, 101, 128, 256)
]
SHAPES += [(7, depth, 70) for depth in range(1, 10)] + [(13, 2500, 135), (203, 70, 50)]


def cases(number_format):
    """The bytes that the driver reads, and the result."""
    random = np.random.default_rng(0)
    for (count, depth, columns), turn in zip(SHAPES, itertools.count()):
        transposed, accumulate = turn % 2, turn // 2 % 2
        rows, scales = (2.0 ** random.integers(-9, 9, n).astype("float32") for n in (depth, columns))
        if number_format == "int8":
            codes, whole = whole_numbers(random, depth, columns), whole_numbers(random, count, depth)
            codes[:, 0], whole[0], whole[:, ::16] = 127, 127, 127  # which would saturate; each slab has one
            x = whole / rows * 2.0 ** random.integers(-9, 9, (count, 1))
            product, codes = (x * rows) @ (codes * scales).astype("float64"), codes.astype("int8")
        else:
            matrix, x = in_bfloat16(random.normal(size=(depth, columns))), random.normal(size=(count, depth))
            product, codes = (
                in_bfloat16(x) @ matrix,
                (matrix.astype("f").view("uint32") >> 16).astype("uint16"),
            )
        start = (product * random.random(product.shape)).astype("float32")
        arrays = [np.array([count, depth, columns, transposed, accumulate]), codes.T if transposed else codes]
        arrays += [rows, scales, x.astype("float32"), start]
        yield b"".join(array.tobytes() for array in arrays), product + accumulate * start


def compiled(engine, command, folder):
    library, source = engine.library("float32"), folder / "driver.cpp"
    source.write_text(f'{library.source}#include "{DRIVER}"\n')
    compiler, *flags = command.split()
    options = ["-O2", "-std=c++17", "-ffp-contract=fast", "-Wno-psabi", "-fno-sanitize-recover=all", *flags]
    subprocess.run(
        [compiler, *options, f"-I{RUNTIME}", source, "-o", folder / "driver", *library.flags], check=True
    )
    return folder / "driver"


def check(command, number_format, **variables):
    inputs, expected = zip(*cases(number_format), strict=True)
    output = subprocess.check_output(command, input=b"".join(inputs), env=os.environ | variables)
    results = np.split(np.frombuffer(output, "float32"), np.cumsum([e.size for e in expected])[:-1])
    for shape, result, wanted in zip(SHAPES, results, expected, strict=True):
        assert error_of(result.reshape(wanted.shape), wanted, axis=1) < 3e-6, shape


@pytest.mark.parametrize(("build", "number_format"), [(b, f) for b in BUILDS for f in BUILDS[b][0]])
def test_each_path_of_the_simd_engine(build, number_format, tmp_path):
    _, command, needed = BUILDS[build]
    emulator = [needed] if command.startswith(ARM) else []
    if not (
        shutil.which(ARM) and shutil.which(needed)
        if emulator
        else needed in Path("/proc/cpuinfo").read_text().split()
    ):
        pytest.skip(f"this machine has no {needed}")
    check(
        [*emulator, compiled(engines.Engine("simd", number_format, True), command, tmp_path)], number_format
    )


@pytest.mark.parametrize("number_format", BOTH)
def test_the_mkl_engine_also_where_it_would_saturate(number_format, tmp_path):
    if not libraries.find_mkl():
        pytest.skip("the mkl package is not installed")
    driver = compiled(engines.Engine("mkl", number_format, True), "g++ -march=native", tmp_path)
    for most in ("AVX512_E4", "AVX512", "AVX2", "SSE4_2"):
        check([driver], number_format, MKL_ENABLE_INSTRUCTIONS=most, MKL_THREADING_LAYER="SEQUENTIAL")


@pytest.mark.parametrize(
    ("flags", "engine", "name", "line"),
    [
        ("-march=x86-64-v3 -mavxvnni", ("int8", True), "AVX-VNNI", r"{vex} vpdpbusd %ymm"),
        ("-march=x86-64-v4 -mavx512bf16", ("bfloat16", False), "AVX-512 BF16", "vdpbf16ps %zmm"),
    ],
)
def test_a_path_has_its_instruction_though_this_processor_may_not(flags, engine, name, line, tmp_path):
    tools = Toolchain("g++", tuple(flags.split()), tmp_path)
    (library,) = tools.build(engines.Engine("simd", *engine).library("float32"))
    assert line in subprocess.check_output(["objdump", "-d", library], text=True)
    assert getattr(instructions(tools), engine[0]) == name


def test_with_amx_bfloat16_training_goes_to_mkl_or_stays_in_float32(tmp_path, monkeypatch):
    tools = Toolchain("g++", ("-march=sapphirerapids",), tmp_path)
    monkeypatch.setattr(engines.machine, "is_intel", lambda: True)
    monkeypatch.setenv("MKLRNN_ENGINE", "auto")
    assert engines.for_bfloat16_training(tools) == (libraries.find_mkl() and ("mkl", "bfloat16", False))
    monkeypatch.setenv("MKLRNN_ENGINE", "simd")
    assert engines.for_bfloat16_training(tools) is None
