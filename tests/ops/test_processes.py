"""Forks, threads, signals, memory limits and other libraries: nothing hangs, crashes or leaks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).parents[1] / "support" / "process_cases.py"


def run_case(case, before="", **environment):
    program = (
        ["-c", f"{before}; import runpy; runpy.run_path({str(CASES)!r}, run_name='__main__')"]
        if before
        else [CASES]
    )
    environment = {**os.environ, "MKLRNN_NUM_THREADS": "2", **environment}
    result = subprocess.run(
        [sys.executable, *program, case], env=environment, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stderr
    assert "done" in result.stdout
    return result.stdout


@pytest.mark.parametrize("engine", ["simd", pytest.param("mkl", marks=pytest.mark.slow)], indirect=True)
@pytest.mark.parametrize(
    "case",
    [
        "fork",
        "spawn",
        "threads",
        "short_lived_threads",
        "ctrl_c",
        "memory_cap",
        "last_state_needs_no_history",
    ],
)
def test_case(case, engine):
    run_case(case)


def test_packed_weights_take_no_memory_in_training():
    run_case("packed_weights_take_no_memory_in_training", MKLRNN_ENGINE="simd")


@pytest.mark.slow
def test_memory_and_threads_stay_flat_over_100_000_calls_with_changing_shapes(engine):
    run_case("many_calls")


@pytest.mark.parametrize("threads", ["1", "5"])
def test_large_work_takes_the_threads_asked_for_up_to_the_cores_and_small_work_none(threads):
    run_case("thread_count", MKLRNN_NUM_THREADS=threads)


@pytest.mark.parametrize("engine", ["mkl"], indirect=True)
def test_the_mkl_engine_calls_gemm_batch(engine):
    assert "SGEMM_BATCH" in run_case("one_step", MKL_VERBOSE="1")


@pytest.mark.parametrize("engine", ["mkl"], indirect=True)
@pytest.mark.parametrize(
    "setting", ["MKL_INTERFACE_LAYER=ILP64", "MKL_THREADING_LAYER=GNU", "MKL_THREADING_LAYER=TBB"]
)
@pytest.mark.slow
def test_mkl_works_and_forks_under_any_layer(setting, engine):
    run_case(
        "fork", "import ctypes; ctypes.CDLL('libgomp.so.1', ctypes.RTLD_GLOBAL)", **dict([setting.split("=")])
    )


@pytest.mark.parametrize("engine", ["mkl"], indirect=True)
def test_another_user_of_mkl_keeps_its_threads(engine):
    run_case("another_user_of_mkl", MKL_NUM_THREADS="2", MKL_DYNAMIC="false")


def test_a_caller_that_openmp_has_pinned_still_gets_workers():
    run_case("pinned_by_openmp", OMP_PROC_BIND="true", MKLRNN_ENGINE="simd")


def test_any_number_of_steps_of_width_zero_takes_no_time():
    run_case("width_zero")


@pytest.mark.slow
@pytest.mark.parametrize("before", ["", "import torch, sklearn.cluster"], ids=["after", "before"])
def test_pytorch_and_scikit_learn_can_be_imported(before, engine):
    pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    run_case("beside_other_runtimes", before)
