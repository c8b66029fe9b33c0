"""The process of one contender: `python -m benchmarks.worker MODULE THREADS SOCKET`."""

import ctypes
import gc
import importlib
import multiprocessing
import os
import re
import signal
import sys
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from .cases import Case
from .contenders import Job

_PR_SET_PDEATHSIG = 1


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class Server:
    """Its public methods are the requests that `pool` sends."""

    def __init__(self, module: str, threads: int) -> None:
        self._module, self._threads = module, threads
        self._jobs: dict[Case, Job] = {}

    def load(self, cases: list[Case]) -> None:
        self._jobs.clear()
        contender = importlib.import_module(f"{__package__}.contenders.{self._module}")
        self._jobs = {case: contender.prepare(case, self._threads) for case in cases}

    def outputs(self, case: Case) -> list[np.ndarray]:
        job = self._jobs[case]
        return [np.asarray(array) for array in job.arrays(job.call())]

    def seconds(self, case: Case, duration: float) -> float:
        """The mean time of a call. The first finds the caches cold, and counts only if it is the only one."""
        call = self._jobs[case].call
        ends: list[float] = []
        cores = os.sched_getaffinity(0)
        if self._threads == 1:  # the cores of a shared machine are not equally fast
            os.sched_setaffinity(0, [min(cores)])
        gc.disable()
        start = time.perf_counter()
        while not ends or ends[-1] - start < duration:
            call()
            ends.append(time.perf_counter())
        gc.enable()
        os.sched_setaffinity(0, cores)
        return (ends[-1] - ends[0]) / (len(ends) - 1) if ends[1:] else ends[0] - start

    def cpu_seconds(self) -> float:
        """So far, with those of the compilers."""
        return sum(os.times()[:4])

    def peak_bytes(self, case: Case) -> int:
        """How far two calls raise resident memory, in a fork: no earlier peak or kept buffer hides any."""
        reader, writer = multiprocessing.Pipe(duplex=False)

        def measure() -> None:
            before = _status_bytes("VmRSS") - _status_bytes("RssFile")
            for _ in range(2):
                self._jobs[case].call()
            writer.send(_status_bytes("VmHWM") - _status_bytes("RssFile") - before)

        child = multiprocessing.get_context("fork").Process(target=measure)
        child.start()
        writer.close()
        child.join()
        return int(reader.recv())


def main() -> None:
    # A stopped process would never notice that its parent has gone.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    module, threads, socket = sys.argv[1:]
    server, connection = Server(module, int(threads)), Connection(int(socket))
    while True:
        method, arguments = connection.recv()
        try:
            connection.send(getattr(server, method)(*arguments))
        except Exception:
            connection.send(RuntimeError(traceback.format_exc()))


if __name__ == "__main__":
    main()
