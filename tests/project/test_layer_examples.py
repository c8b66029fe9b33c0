"""The examples of truncated backpropagation, streaming and data-parallel training do what they say."""

import os
import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from api_support import TOLERANCE, assert_close, only_our_ops_compile  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"


def main_of(name):
    return runpy.run_path(str(EXAMPLES / name))["main"]


@pytest.mark.slow
def test_truncated_backpropagation_learns_what_only_the_carried_state_knows():
    # Without the state, 2 steps in each window of 5 are a guess, which costs 0.4.
    assert main_of("truncated_backprop.py")(epochs=3)[-1] < 0.1


def test_streamed_frames_give_the_outputs_of_whole_sequences(dtype):
    assert main_of("streaming.py")() < TOLERANCE[dtype] / 10


@pytest.fixture
def mpiexec():
    found = shutil.which(
        "mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    )
    if not (found and find_spec("mpi4py")):
        pytest.skip("needs mpi4py and an MPI runtime")
    return found


@pytest.mark.slow
def test_the_ranks_keep_the_users_threads_and_all_end_when_one_fails(mpiexec):
    program = f"""
import os, runpy, sys
from mpi4py import MPI
class Failing:
    def find_spec(self, name, *rest):
        if name == "mklrnn" and MPI.COMM_WORLD.rank == 1:
            raise RuntimeError([os.environ.get(f"{{x}}_NUM_THREADS") for x in ("OMP", "MKLRNN", "OPENBLAS")])
sys.meta_path.insert(0, Failing())
runpy.run_path({str(EXAMPLES / "data_parallel.py")!r}, run_name="__main__")
"""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    result = subprocess.run(
        [mpiexec, "-n", "2", sys.executable, "-c", program],
        env=environment | {"OMP_NUM_THREADS": "3"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode and "RuntimeError: ['3', None, None]" in result.stderr


@pytest.mark.slow
def test_two_ranks_divide_the_threads_and_arrive_at_the_weights_of_one_process(mpiexec, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    weights = []
    for ranks in (1, 2):
        path = tmp_path / f"{ranks}.npz"
        command = [mpiexec, "-n", str(ranks), sys.executable, EXAMPLES / "data_parallel.py", path]
        output = subprocess.check_output(command, env=environment, text=True, timeout=900).splitlines()
        assert (
            output[-1] == f"ranks: {ranks}; threads for each: {max(1, len(os.sched_getaffinity(0)) // ranks)}"
        )
        assert float(output[-2].split()[-1]) < float(output[0].split()[-1]) / 2
        weights.append(list(np.load(path).values()))
    assert_close(*weights)
