"""Programs that test_processes.py runs, each in a process of its own: `python process_cases.py CASE`."""

import contextlib
import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import theano
import theano.tensor as T

import mklrnn
from mklrnn.kernel.build import libraries, settings


def compile_rnn(last_only=False):
    """A function that holds our Op alone, so that Theano has nothing else to compile."""
    x, wx, wh = T.ftensor3("x"), T.fmatrix("wx"), T.fmatrix("wh")
    out = mklrnn.simple_rnn(x, wx, wh)
    return theano.function(
        [x, wx, wh], out.h_last if last_only else out.h, mode=theano.Mode("vm", "fast_run")
    )


def arguments(steps=20, batch=32, width=200):
    rng = np.random.RandomState(0)
    x, w = rng.randn(steps, batch, width), rng.randn(2, width, width) / np.sqrt(width)
    return x.astype("float32"), *w.astype("float32")


def check(function=None, **sizes):
    x, wx, wh = arguments(**sizes)
    got, h = (function or compile_rnn())(x, wx, wh), np.zeros(x.shape[1:])
    for t, row in enumerate(x):
        h = np.tanh(row @ wx + h @ wh)
        np.testing.assert_allclose(got[t], h, atol=1e-4)
    return got.tobytes()


def one_step():
    check(steps=1)


def status(field):
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith(field + ":"))


def usable_threads():
    return min(int(os.environ["MKLRNN_NUM_THREADS"]), len(os.sched_getaffinity(0)))


def pool_workers():
    """Their ids, found by name: a thread that ran the compiler may still be listed after it was joined."""
    workers = []
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/comm") as file:
            workers += [int(task)] * (file.read() == "mklrnn\n")
    return workers


def workers_after(call):
    call()
    return len(pool_workers())


def fork():
    function = compile_rnn()
    expected, stop = check(function), threading.Event()

    def keep_busy(other):
        inputs = arguments()
        while not stop.is_set():
            other(*inputs)

    # Some of the forks happen while another thread is in the middle of a call.
    busy = threading.Thread(target=keep_busy, args=(compile_rnn(),))
    busy.start()
    inputs = arguments()
    for _ in range(10):
        if (child := os.fork()) == 0:
            os._exit(function(*inputs).tobytes() != expected or status("Threads") != usable_threads())
        assert os.waitpid(child, 0)[1] == 0
    stop.set()
    busy.join()


def spawn():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        function = compile_rnn()
        assert pool.apply(check, (function,)) == check(function)


def threads():
    functions, inputs = [compile_rnn() for _ in range(4)], arguments()
    expected = check(functions[0])
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda f: all(f(*inputs).tobytes() == expected for _ in range(10)), functions))


def short_lived_threads():
    function, inputs = compile_rnn(), arguments(steps=4)
    usage = []
    for count in (50, 500):
        for _ in range(count):
            thread = threading.Thread(target=function, args=inputs)
            thread.start()
            thread.join()
        usage.append((status("VmRSS"), status("Threads")))
    assert usage[1][0] - usage[0][0] < 20_000, usage
    deadline = time.monotonic() + 10  # a joined thread may still be on its way out
    while status("Threads") > usage[0][1]:
        assert time.monotonic() < deadline, usage
        time.sleep(0.01)


def ctrl_c():
    """The calls would take days. That the timer thread gets to run shows that they release the GIL."""
    function, sent = compile_rnn(last_only=True), []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it

    def interrupt():
        sent.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    for batch, width in ((1, 8), (1, 600), (64, 200)):
        x, wx, wh = arguments(steps=1, batch=batch, width=width)
        threading.Timer(0.3, interrupt).start()
        try:
            function(np.broadcast_to(x, (10**12, batch, width)), wx, wh)
        except KeyboardInterrupt:
            assert time.process_time() - sent[-1] < 1
        else:
            raise AssertionError("the call was not interrupted")
        np.testing.assert_allclose(function(x, wx, wh), np.tanh(x[0] @ wx), atol=1e-4)


def memory_cap():
    everything, last = compile_rnn(), compile_rnn(last_only=True)
    check(everything)
    x, wx, wh = arguments(steps=1)
    wide = np.zeros((12_000, 12_000), "float32")
    resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") * 1024 + 2**28, resource.RLIM_INFINITY))
    requests = [
        (everything, np.broadcast_to(x, (10**6, 32, 200)), wx, wh),
        (everything, np.broadcast_to(x[:, :1, :1], (2**30, 2**30, 1)), wx[:1], wh),
        (last, np.zeros((8, 8, 1), "float32"), wide[:1], wide),  # only the packed weights are too large
    ]
    for function, *inputs in requests:
        try:
            function(*inputs)
        except MemoryError as error:
            assert "not enough memory" in str(error)
        else:
            raise AssertionError("the call did not run out of memory")
        check(everything)


def last_state_needs_no_history():
    function = compile_rnn(last_only=True)
    x, wx, wh = arguments(steps=1, batch=8, width=16)
    function(np.broadcast_to(x, (1000, 8, 16)), wx, wh)
    before = status("VmHWM")
    function(np.broadcast_to(x, (500_000, 8, 16)), wx, wh)  # whose history would take 256 MB
    assert status("VmHWM") - before < 4_000


def packed_weights_take_no_memory_in_training():
    x, wx, wh = inputs = T.ftensor3("x"), T.fmatrix("wx"), T.fmatrix("wh")
    gradients = T.grad(None, [wx, wh], known_grads={mklrnn.simple_rnn(x, wx, wh).h: x})
    function = theano.function(inputs, gradients, mode=theano.Mode("vm", "fast_run"))
    function(*arguments(2, 2, 8))
    values = arguments(steps=30, batch=8, width=2001)
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # forgets the peak so far
    before = status("VmHWM")
    for _ in range(3):
        function(*values)
    assert (status("VmHWM") - before) * 1024 < 3 * values[
        1
    ].nbytes  # the gradients take 2, and so would copies


def many_calls():
    function, rng, usage = compile_rnn(), np.random.RandomState(0), []
    x, wx, wh = arguments(steps=16, batch=24, width=160)
    for count in (10_000, 100_000):
        for steps, batch, width in rng.randint(1, (17, 25, 161), (count, 3)):
            function(x[:steps, :batch, :width], wx[:width, :width], wh[:width, :width])
        usage.append((status("VmRSS"), status("Threads")))
    assert usage[1][0] - usage[0][0] < 10_000, usage
    assert usage[1][1] == usage[0][1], usage


def thread_count():
    function, small, large = compile_rnn(), arguments(2, 2, 8), arguments(50, 64, 200)
    assert workers_after(lambda: function(*small)) == 0
    assert workers_after(lambda: function(*large)) == usable_threads() - 1


def pinned_by_openmp():
    """libgomp ties its caller to one CPU as it loads, before a function is compiled or after."""
    cpus, cores, function = os.sched_getaffinity(0), settings.available_cpus(), compile_rnn()
    ctypes.CDLL("libgomp.so.1")
    assert len(os.sched_getaffinity(0)) == 1 and settings.available_cpus() == cores
    check(function)
    check()
    workers = pool_workers()
    assert len(workers) == min(2, len(cpus)) - 1
    assert all(os.sched_getaffinity(worker) == cpus - os.sched_getaffinity(0) for worker in workers)


def another_user_of_mkl():
    check()
    mkl = ctypes.CDLL(str(libraries.require_mkl().library))
    assert mkl.MKL_Get_Max_Threads() == 2


def width_zero():
    steps = 10**12
    x, wh, lengths = T.ftensor3(), T.fmatrix(), T.lvector()
    values = np.zeros((steps, 2, 0), "float32"), np.zeros((0, 0), "float32"), [steps, 1]
    for options in ({}, {"lengths": lengths}):
        h = mklrnn.simple_rnn(x, None, wh, **options).h
        function = theano.function([x, wh, lengths], h, on_unused_input="ignore")
        signal.alarm(60)
        assert function(*values).shape == (steps, 2, 0)
        signal.alarm(0)


def beside_other_runtimes():
    """With PyTorch and scikit-learn imported before mklrnn (by the test) or after it."""
    function = compile_rnn()
    expected = check(function)
    import sklearn.cluster
    import torch

    assert (torch.ones(300, 300) @ torch.ones(300, 300)).min() == 300
    assert len(set(sklearn.cluster.KMeans(2, n_init=1).fit_predict(arguments()[0][0]))) == 2
    assert check(function) == expected
    fork()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("done")
