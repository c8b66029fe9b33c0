"""The cache of compiled libraries, and the messages for a set-up that is wrong."""

import dataclasses
import errno
import os
import platform
import runpy
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import theano
import theano.tensor as T
from packaging.requirements import Requirement

import mklrnn
from mklrnn.cell.ir import nodes
from mklrnn.cell.ir.description import Cell, per_token, write
from mklrnn.kernel.build import instructions, libraries, machine, settings, toolchain
from mklrnn.kernel.build.toolchain import Library, SetupError, Toolchain
from mklrnn.kernel.lower.codegen import write_kernels
from mklrnn.kernel.lower.stages import lower
from mklrnn.ops import native

ANSWER = Library("answer", '#include "base.h"\nMKLRNN_EXPORT int answer() { return 42; }\n')


def compile_rnn():
    x, wh = T.ftensor3(), T.fmatrix()
    return theano.function([x, wh], mklrnn.simple_rnn(x, None, wh).h)


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def compiler_script(path, body):
    """`body` runs for each library, and not when the compiler is only asked for its macros."""
    return script(path, f'case "$*" in *-dM*) exec g++ "$@";; esac\n{body}')


def test_a_folder_with_spaces_and_quotes_works_and_a_warm_cache_compiles_nothing(tmp_path):
    log = tmp_path / "log"
    compiler = compiler_script(tmp_path / "my compiler", f'echo ran >> "{log}"; exec g++ "$@"')
    for _ in range(2):
        (path,) = Toolchain(compiler, (), tmp_path / "a b'c $(d)").build(ANSWER)
        assert libraries.load(path).answer() == 42
    assert log.read_text() == "ran\n"


def test_a_library_is_rebuilt_for_another_flag_version_or_header(tmp_path, monkeypatch):
    paths = Toolchain("g++", (), tmp_path).build(ANSWER, Library(ANSWER.name, ANSWER.source, version="2"))
    paths += Toolchain("g++", ("-DX",), tmp_path).build(ANSWER)
    monkeypatch.setattr(toolchain, "RUNTIME", shutil.copytree(toolchain.RUNTIME, tmp_path / "runtime"))
    with open(toolchain.RUNTIME / "loop" / "plan.h", "a") as header:
        header.write("\n")
    paths += Toolchain("g++", (), tmp_path).build(ANSWER)
    assert len(set(paths)) == 4


def build_in_a_process(compiler, folder):
    program = (
        "import pathlib, sys; from mklrnn.kernel.build import libraries\n"
        "from mklrnn.kernel.build.toolchain import *\n"
        f"(path,) = Toolchain(sys.argv[1], (), pathlib.Path(sys.argv[2])).build({ANSWER!r})\n"
        "sys.exit(libraries.load(path).answer())"
    )
    return subprocess.run([sys.executable, "-c", program, compiler, folder], timeout=300).returncode


def test_two_processes_can_fill_one_empty_cache(tmp_path):
    # Neither compiler starts before both processes have found the cache empty.
    body = f'touch "{tmp_path}/in.$$"; until [ $(ls "{tmp_path}" | grep -c ^in) = 2 ]; do sleep 0.1; done'
    compiler = compiler_script(tmp_path / "compiler", body + '; exec g++ "$@"')
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(build_in_a_process, [compiler] * 2, [tmp_path / "cache"] * 2)) == [42, 42]


def test_a_process_killed_while_compiling_leaves_nothing_that_is_misread(tmp_path):
    body = f"""[ -e "{tmp_path}/killed" ] && exec g++ "$@"
        touch "{tmp_path}/killed"; while [ "$1" != -o ]; do shift; done; echo half > "$2"; kill -9 $PPID"""
    compiler = compiler_script(tmp_path / "compiler", body)
    assert [build_in_a_process(compiler, tmp_path / "cache") for _ in range(2)] == [-signal.SIGKILL, 42]


def test_no_name_of_the_users_reaches_the_generated_code():
    x = per_token('evil"); system("', 3)
    cell = Cell((), (write(x, nodes.apply("tanh", nodes.read(x))),))
    assert "evil" not in libraries.cell_library(write_kernels(lower(cell, "float32")), "float32").source


def test_a_missing_compiler_gets_the_remedy(tmp_path):
    with pytest.raises(SetupError, match="cannot find the C.. compiler 'no-such-compiler'. Install g"):
        Toolchain("no-such-compiler", (), tmp_path).build(ANSWER)


def test_an_unwritable_cache_gets_the_remedy(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="cannot write to its cache folder .*base_compiledir"):
        Toolchain("g++", (), tmp_path / "file" / "cache").build(ANSWER)


def test_without_mkl_auto_takes_simd_and_a_demand_for_it_gets_the_remedy(monkeypatch):
    monkeypatch.setattr(libraries, "find_mkl", lambda: None)
    monkeypatch.delenv("MKLRNN_ENGINE", raising=False)
    assert native.engine_name() == "simd"
    monkeypatch.setenv("MKLRNN_ENGINE", "mkl")
    with pytest.raises(SetupError, match="MKL is not installed. Install mkl and mkl-include"):
        compile_rnn()


@pytest.mark.parametrize(
    ("name", "value"),
    [("MKLRNN_ENGINE", "fast"), *(("MKLRNN_NUM_THREADS", v) for v in ("0", "-2", "two", "1.5"))],
)
def test_a_bad_environment_variable_is_named(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=f"{name} is '{value}'; set it to"):
        compile_rnn()


def test_threads_come_from_our_variable_then_openmps_then_the_machine(monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "7")
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert settings.thread_count() == 7
    monkeypatch.delenv("MKLRNN_NUM_THREADS")
    assert settings.thread_count() == 5
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert settings.thread_count() == settings.available_cpus()


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a", {"a/cpu.max": "max 100000"}, 16),
        (
            "3:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("3:cpuacct,cpu:/", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        (
            "3:cpuacct,cpu:/x",
            {"cpu,cpuacct/x/cpu.cfs_quota_us": "300000", "cpu,cpuacct/x/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_cgroup_quota_limits_the_threads(cgroup, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16))
    for name, text in {
        "proc/self/cgroup": cgroup,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert settings.available_cpus(tmp_path) == expected


@pytest.mark.parametrize(("mask", "expected"), [(range(16), 8), (range(8), 8), ([0, 8, 1], 2)])
def test_the_hyperthreads_of_a_core_count_once(mask, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: mask)
    for cpu in range(16):
        (folder := tmp_path / f"sys/devices/system/cpu/cpu{cpu}/topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{cpu % 8},{cpu % 8 + 8}\n")
    assert settings.available_cpus(tmp_path) == expected


@pytest.mark.parametrize("engine", ["mkl"], indirect=True)
@pytest.mark.parametrize(("loaded", "threaded"), [("libgomp.so.1", True), ("libomp.so.5", False)])
def test_mkl_keeps_its_threads_unless_its_openmp_would_meet_a_rival(loaded, threaded, engine, monkeypatch):
    monkeypatch.delenv("MKL_THREADING_LAYER", raising=False)
    monkeypatch.setattr(machine, "openmp_runtimes", lambda: [Path("/usr/lib", loaded)])
    assert libraries._prepare_mkl_threads() == threaded


@pytest.mark.parametrize("is_conda", [False, True])
def test_pip_brings_an_mkl_that_has_wheels_for_old_glibc_but_not_into_conda(is_conda, tmp_path, monkeypatch):
    (tmp_path / ("conda-meta" if is_conda else "lib")).mkdir()
    with mock.patch("setuptools.setup") as setup, monkeypatch.context() as patch:
        patch.setattr(sys, "prefix", str(tmp_path))
        runpy.run_path(str(Path(__file__).parents[2] / "setup.py"))
    needs = {
        need.name: need.specifier for need in map(Requirement, setup.call_args.kwargs["install_requires"])
    }
    assert ["2024.2.2" in needs.get(name, ()) for name in ("mkl", "mkl-include")] == [not is_conda] * 2


def test_the_mkl_of_conda_comes_first(tmp_path, monkeypatch):
    for name in ("conda-meta/mkl-include-2025.3.1-h0_1.json", "lib/libmkl_rt.so.2"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    expected = libraries.Mkl(tmp_path / "lib/libmkl_rt.so.2", tmp_path / "include", "2025.3.1")
    assert libraries.find_mkl.__wrapped__() == expected


@pytest.mark.parametrize("length", [0, 2000, None])
def test_a_damaged_library_is_built_again(length, tmp_path):
    tools = Toolchain("g++", (), tmp_path)
    (path,) = tools.build(ANSWER)
    content = path.read_bytes()
    path.write_bytes(content[:length].replace(b"\0", b"\1", 50))
    assert not tools.has(ANSWER) and libraries.load(*tools.build(ANSWER)).answer() == 42


@pytest.mark.parametrize("has_links", [True, False])
def test_joinable_libraries_are_compiled_as_one_and_found_one_by_one(has_links, tmp_path, monkeypatch):
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", mock.Mock(side_effect=PermissionError))
    first = dataclasses.replace(ANSWER, joinable=True, hand_optimised=True)
    second = dataclasses.replace(first, source=first.source.replace("answer", "other").replace("42", "7"))
    tools = Toolchain("g++", (), tmp_path)
    tools.build(first, second)[0].unlink()
    assert len(list(tmp_path.glob("*.cpp"))) == 1 and tools.has(second)
    assert libraries.load(*tools.build(second)).other() == 7
    assert libraries.load(*tools.build(first)).answer() == 42


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names a processor of Intel's")
def test_the_instructions_that_a_cache_needs_are_the_targets_and_not_the_builders(tmp_path):
    def features(target):
        return instructions.required_features(Toolchain("g++", (f"-march={target}",), tmp_path))

    assert features("nehalem") == {"pni", "ssse3", "sse4_1", "sse4_2", "popcnt"}
    assert {"avx512_vnni", "abm", "bmi1"} <= features("cascadelake")
    if "__AMX_TILE__" in Toolchain("g++", ("-march=sapphirerapids",), tmp_path).macros:  # g++ 11 or later
        assert {"amx_tile", "amx_bf16", "avx512_bf16"} <= features("sapphirerapids")


def test_a_full_disk_stops_no_call_of_a_function_that_has_answered(monkeypatch, caplog):
    x, c = T.fmatrices(2)
    sums, _ = theano.scan(lambda x, h: T.tanh(x + T.tanh(c + h).mean(0)), x, c[0])
    tools = dataclasses.replace(native.toolchain())
    monkeypatch.setattr(native, "toolchain", lambda: tools)
    function, rng = theano.function([x, c], [sums, c.T.dot(c)]), np.random.default_rng(0)
    function(*np.ones((2, 2, 40), "float32"))

    attempts = mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
    monkeypatch.setattr(Toolchain, "has", lambda tools, library: False)
    monkeypatch.setattr(Toolchain, "publish", attempts)
    for _ in range(2):
        steps, rows = (rng.standard_normal((n, 40), "float32") for n in (1, 900))
        states, gram = function(steps, rows)
        np.testing.assert_allclose(states, np.tanh(steps + np.tanh(rows + rows[0]).mean(0)), atol=1e-5)
        np.testing.assert_allclose(gram, rows.T @ rows, atol=1e-3)
    assert attempts.call_count == 2  # wide sums, and an engine
    (warning,) = caplog.messages
    assert "runs slowly in Python" in warning and "No space left on device" in warning
    with pytest.raises(SetupError, match="cannot write to its cache folder"):
        compile_rnn()


def test_a_function_that_is_linked_again_keeps_its_settings_and_a_new_one_does_not(monkeypatch):
    function = compile_rnn()
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "many")
    monkeypatch.setenv("MKLRNN_ENGINE", "fast")
    function.maker.linker.make_thunk()
    with pytest.raises(SetupError, match="set it to"):
        function.copy()
