"""How work is cut for machines of many cores, and that so many workers get it right."""

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import many_cores
import numpy as np
import pytest
import theano
import theano.tensor as T

from mklrnn.kernel.build import libraries
from mklrnn.kernel.build.toolchain import Library
from mklrnn.ops import native

RECORDER = Library("recorder", Path(many_cores.__file__).with_name("tuning_recorder.cpp").read_text())
SHAPES = [
    (100, 1, 64),
    (100, 1, 256),
    (50, 16, 128),
    (50, 32, 256),
    (25, 64, 512),
    (25, 32, 1024),
    (35, 20, 200),
]


class Cut(NamedTuple):
    """Of an LSTM's call; in training, of the backward one. `step_` is of its recurrent product."""

    shards: int
    shard_threads: int
    step_columns: int
    step_rows: int
    shared_bytes: int
    all_bytes: int

    @property
    def threads(self):
        return self.shards * self.shard_threads


@functools.cache
def recording_function(cores, training):
    with mock.patch.object(libraries, "LOOP", RECORDER), mock.patch.dict(os.environ, MKLRNN_ENGINE="simd"):
        return many_cores.compile_lstm(cores, training)


def cut(shape, cores, training):
    steps, batch, width = shape
    shapes = shape, (width, 4 * width), (width, 4 * width), (4 * width,)
    recording_function(cores, training)(*(np.empty(each, "float32") for each in shapes), [steps] * batch)
    return last_cut()


def last_cut():
    library = libraries.load(*native.toolchain().build(RECORDER))
    library.last_record.restype = ctypes.POINTER(ctypes.c_int64 * len(Cut._fields))
    return Cut(*library.last_record().contents)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("cores", [7, 16, 64])
def test_a_cut_fits_the_cores_and_bounds_the_copies_of_the_gradients(cores, training):
    for shape in SHAPES:
        found = cut(shape, cores, training)
        assert found.threads <= cores and found.shards <= shape[1]
        assert found.shards <= 2 or (found.shards - 1) * found.shared_bytes <= found.all_bytes / 4
        if shape[1] >= 32:
            assert found.threads >= 0.85 * cores


def test_many_sequences_take_a_thread_each():
    assert cut((50, 256, 128), 16, training=False)[:2] == (16, 1)


def test_one_wide_sequence_is_cut_by_columns():
    assert cut((25, 1, 1024), 16, training=False)[:4] == (1, 16, 16, 1)


def test_one_narrow_sequence_stays_on_one_thread():
    assert cut((100, 1, 64), 64, training=False).threads == 1


@pytest.mark.parametrize("training", [False, True])
def test_a_middling_batch_is_cut_both_ways(training):
    found = cut((25, 64, 512), 16, training)
    assert found.shards > 1 and found.shard_threads > 1 and found.step_columns > 1


def test_a_product_with_too_few_columns_for_its_team_is_cut_by_rows_too():
    assert cut((10, 96, 200), 64, training=True).step_rows > 1


@pytest.mark.slow
def test_a_few_convolved_sequences_take_a_thread_each():
    x, w = T.ftensor5(), T.ftensor4()
    h, _ = theano.scan(lambda x, h: T.tanh(x + T.nnet.conv2d(h, w, border_mode="half")), x, x[0])
    with mock.patch.object(libraries, "LOOP", RECORDER), mock.patch.dict(os.environ, MKLRNN_NUM_THREADS="2"):
        function = theano.function([x, w], h)
    function(np.zeros((10, 8, 32, 16, 16), "float32"), np.zeros((32, 32, 3, 3), "float32"))
    assert last_cut()[:2] == (2, 1)


def run(*arguments, before=(), **variables):
    command = [sys.executable, *before, many_cores.__file__, *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr[-5000:]
    return result.stdout


@pytest.mark.slow
def test_sixteen_workers_give_the_results_of_one_and_the_same_bits_each_time(engine):
    run("same_results")


@pytest.mark.slow
def test_a_job_for_two_wakes_one_worker_of_fifteen():
    run("only_needed_workers_wake", MKLRNN_ENGINE="simd")


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(50, 32, 256), (25, 64, 512), (25, 32, 1024), (50, 256, 256)])
def test_sixteen_threads_train_in_at_most_half_as_much_memory_again(shape):
    one, sixteen = (int(run("peak_memory", threads, *shape, MKLRNN_ENGINE="simd")) for threads in (1, 16))
    assert sixteen <= 1.5 * one


# Only the time loop, the engine and the cells are instrumented. Python itself runs on one thread.
SANITIZED = """
import os, pathlib, runpy, sys
del os.environ["LD_PRELOAD"]  # which is not for the compiler
from mklrnn.kernel.build.toolchain import Toolchain
from mklrnn.ops import native
_, folder, *sys.argv = sys.argv
tools = Toolchain("g++", ("-O1", "-fsanitize=thread"), pathlib.Path(folder))
native.toolchain = lambda: tools
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.slow
def test_sixteen_workers_under_thread_sanitizer(tmp_path):
    runtime = subprocess.check_output(["g++", "-print-file-name=libtsan.so"], text=True).strip()
    variables = {"LD_PRELOAD": runtime, "TSAN_OPTIONS": "halt_on_error=1", "OPENBLAS_NUM_THREADS": "1"}
    run("same_results", before=["-c", SANITIZED, tmp_path], MKLRNN_ENGINE="simd", **variables)
