"""What `run --check` and `doctor` say on machines that are busy, unusual or broken."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
import theano
import theano.tensor as T
import threadpoolctl

from mklrnn.cli import check, doctor, examination, timing
from mklrnn.kernel.build import machine
from mklrnn.kernel.build.toolchain import SetupError

AVX2, AVX512 = {"AVX2": True, "AVX512_SKX": False}, {"AVX2": True, "AVX512_SKX": True}


class Waits(theano.Op):
    """As a call does when others have the CPU."""

    itypes = otypes = [T.dvector]
    threads = []

    def perform(self, node, inputs, outputs):
        time.sleep(0.05)
        outputs[0][0] = inputs[0].copy()

    def make_thunk(self, *arguments, **keywords):
        self.threads.append(os.environ.get("MKLRNN_NUM_THREADS"))
        return super().make_thunk(*arguments, **keywords)


@pytest.mark.parametrize("others", [0, 1], ids=["idle", "busy"])
def test_on_a_busy_machine_the_check_counts_the_cpu_time_of_one_thread(others, monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "7")
    monkeypatch.setattr(timing, "_seconds_of_others", lambda: others * time.perf_counter())
    x = T.dvector()
    function = theano.function([x], Waits()(x), mode=theano.Mode("py", None))
    function.input_storage[0].storage[0] = np.ones(2)
    said = check.compare(function)
    milliseconds = float(said.partition(" against ")[2].split()[0])
    assert ("since the machine is busy" in said) == (milliseconds < 50) == bool(others)
    assert (Waits.threads[-1], os.environ["MKLRNN_NUM_THREADS"]) == ("1" if others else "7", "7")


class SlowerOnSome(theano.Op):
    """As two pools of threads are that spin against each other, or as a large product is on one thread."""

    itypes = otypes = [T.dvector]

    def __init__(self, seconds):
        self.seconds = seconds

    def perform(self, node, inputs, outputs):
        threads = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        time.sleep(self.seconds[threads])
        outputs[0][0] = inputs[0] * threads


@pytest.mark.parametrize("seconds", [{1: 0, 2: 0.1}, {1: 0.1, 2: 0}])
def test_stock_is_timed_at_its_better_number_of_threads(seconds, monkeypatch):
    monkeypatch.setattr(timing, "_seconds_of_others", lambda: 0)
    monkeypatch.setattr(timing, "_MAX_CALLS", 2)
    x = T.dvector()
    functions = (
        theano.function([x], y, mode=theano.Mode("py", None)) for y in (-x, SlowerOnSome(seconds)(x))
    )
    ours, stock = (timing.Rehearsal.of(function, np.ones(1)) for function in functions)
    with threadpoolctl.threadpool_limits(2):
        found = timing.measure(ours, stock)
    assert ("stock on one thread" in str(found)) == (not seconds[1]) and stock.results == [2]


class CountsThreads(theano.Op):
    """As a sum does whose rounding depends on the threads that it was linked with."""

    itypes = otypes = [T.dvector]

    def make_thunk(self, node, storage_map, *arguments, **keywords):
        self.threads = int(os.environ["MKLRNN_NUM_THREADS"])
        return super().make_thunk(node, storage_map, *arguments, **keywords)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] * self.threads


def test_a_busy_machine_does_not_change_the_results_that_are_compared(monkeypatch):
    monkeypatch.setenv("MKLRNN_NUM_THREADS", "7")
    monkeypatch.setattr(timing, "_seconds_of_others", time.perf_counter)
    x = T.dvector()
    function = theano.function([x], CountsThreads()(x), mode=theano.Mode("py", None))
    ours, stock = (timing.Rehearsal.of(function, np.ones(1)) for _ in range(2))
    assert timing.measure(ours, stock).busy
    assert ours.results == stock.results == [7]


def test_the_work_of_another_process_is_seen():
    before = timing._seconds_of_others()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"], check=True)
    assert 0.2 < timing._seconds_of_others() - before, machine.allowed_cpus()


@pytest.mark.parametrize(
    ("core", "features", "better"),
    [
        ("Prescott", AVX512, "SkylakeX"),
        ("Prescott", AVX2, "Haswell"),
        ("Haswell", AVX512, "SkylakeX"),
        ("SkylakeX", AVX512, None),
        ("Zen", AVX2, None),
        ("Nehalem", {"AVX2": False}, None),
    ],
)
def test_openblas_is_judged_by_the_kernels_that_it_runs(core, features, better, monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", core)
    monkeypatch.delenv("OPENBLAS_L2_SIZE", raising=False)
    advice = examination.openblas_advice(core, features)
    assert advice.endswith(f" set OPENBLAS_CORETYPE={better}") if better else advice == ""


@pytest.mark.slow
@pytest.mark.parametrize("op", [T.Elemwise, T.blas.Dot22])
def test_the_self_test_finds_an_op_of_theanos_that_does_not_compile(op, monkeypatch, capsys):
    monkeypatch.setattr(op, "c_code", lambda *arguments: "no_such_function();")
    monkeypatch.setattr(op, "c_code_cache_version_apply", lambda *arguments: ())
    with pytest.raises(SetupError, match="Theano cannot run its own ops .error: .*no_such_function"):
        examination._self_test()
    assert capsys.readouterr().out == ""


def test_a_library_that_ends_the_process_is_quoted(tmp_path, monkeypatch, capsys):
    (tmp_path / "theano.py").write_text("import os; print('FATAL: no threads', flush=True); os._exit(2)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert not doctor.examine()
    fault = capsys.readouterr().out.partition("FAULT")[2]
    assert "ended the process with status 2" in fault and "FATAL: no threads" in fault
