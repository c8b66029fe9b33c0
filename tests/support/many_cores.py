"""Sixteen real workers on a machine of any size: `python many_cores.py CASE`, in a process of its own."""

import os
import sys

import numpy as np
import theano
import theano.tensor as T
from process_cases import pool_workers, status

import mklrnn
from mklrnn.kernel import binding
from mklrnn.ops import native

WORKERS = 16


def claim_cpus():
    """The pool runs no more threads than it has CPUs, so it is told of some that do not exist."""
    cpus = sorted(os.sched_getaffinity(0))[:WORKERS]
    cpus += range(1000, 1000 + WORKERS - len(cpus))
    binding.load(*native.toolchain().build(binding.LIBRARY)).use_cpus(*cpus)


def compile_lstm(threads, training=True):
    """A function that holds our Ops alone. It takes the arrays of `arguments`."""
    x, wx, wh, b, lengths = inputs = [T.ftensor3(), T.fmatrix(), T.fmatrix(), T.fvector(), T.lvector()]
    h = mklrnn.lstm(x, wx, wh, b, lengths=lengths).h
    outputs = T.grad(None, [x, wx, wh, b], known_grads={h: x}) if training else [h]
    os.environ["MKLRNN_NUM_THREADS"] = str(threads)
    return theano.function(inputs, outputs, mode=theano.Mode("vm", "fast_run"))


def arguments(steps, batch, width, ragged=False):
    rng = np.random.default_rng(0)
    shapes = (steps, batch, width), (width, 4 * width), (width, 4 * width), (4 * width,)
    x, wx, wh, b = (rng.standard_normal(shape, "float32") for shape in shapes)
    lengths = rng.integers(steps + 1, size=batch) if ragged else np.full(batch, steps)
    return x, wx / width**0.5, wh / width**0.5, b, lengths


def same_results():
    """Shapes that are cut by sequences, by columns, by both, and by the rows of a product."""
    claim_cpus()
    for training in (False, True):
        alone, together = (compile_lstm(threads, training) for threads in (1, WORKERS))
        for shape in [(20, 64, 45), (6, 2, 530), (12, 40, 150), (3, 100, 70), (40, 5, 100), (1, 150, 90)]:
            for ragged in (False, True):
                values = arguments(*shape, ragged)
                first, again = together(*values), together(*values)
                for got, repeated, want in zip(first, again, alone(*values), strict=True):
                    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())
                    assert got.tobytes() == repeated.tobytes()
    assert len(pool_workers()) == WORKERS - 1


def only_needed_workers_wake():
    claim_cpus()
    compile_lstm(WORKERS)(*arguments(12, 40, 150))
    workers = pool_workers()
    pair, values = compile_lstm(2), arguments(12, 40, 150)

    def switches_once_asleep(worker):
        fields = {"State": ""}
        while not fields["State"].strip().startswith("S"):
            with open(f"/proc/self/task/{worker}/status") as file:
                fields = dict(line.split(":", 1) for line in file)
        return fields["voluntary_ctxt_switches"]

    earlier = {worker: switches_once_asleep(worker) for worker in workers}
    for _ in range(5):
        pair(*values)
    assert len(workers) == WORKERS - 1
    assert sum(switches_once_asleep(worker) != earlier[worker] for worker in workers) == 1


def peak_memory(threads, *shape):
    """Prints the kilobytes that training takes, with its arguments."""
    claim_cpus()
    function, values = compile_lstm(threads), arguments(*map(int, shape))
    function(*arguments(2, 2, 8))
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # forgets the peak so far
    before = status("VmRSS")
    for _ in range(2):
        function(*values)
    print(status("VmHWM") - before + sum(value.nbytes for value in values) // 1024)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
