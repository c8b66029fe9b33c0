"""Long-lived worker processes. One with no request is stopped, so that its threads cannot spin on a core."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

_THREADS = ("MKLRNN_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# The two OpenBLAS settings can halve NumPy's speed, and with it stock scan's.
_UNSET = (*_THREADS, "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


@dataclass(frozen=True)
class Contender:
    """A module of `contenders`, and the settings of its process. No threads: each library's default."""

    module: str
    threads: int = 0
    theano_flags: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    copy: int = 0  # tells apart processes that are otherwise alike
    checkout: Path = Path(__file__).parents[1]

    def using(self, *theano_flags: str, **variables: str) -> Contender:
        flags = self.theano_flags + theano_flags
        return replace(self, theano_flags=flags, variables=(*self.variables, *variables.items()))

    def environment(self) -> dict[str, str]:
        result = {name: value for name, value in os.environ.items() if name not in _UNSET}
        if self.threads:
            result |= dict.fromkeys(_THREADS, str(self.threads))
        result["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self.checkout), result.get("PYTHONPATH")]))
        flags = filter(None, [result.get("THEANO_FLAGS"), "floatX=float32", *self.theano_flags])
        return result | {"THEANO_FLAGS": ",".join(flags), "KERAS_BACKEND": "theano"} | dict(self.variables)


class _Worker:
    def __init__(self, contender: Contender) -> None:
        self._name = contender.module
        self._connection, theirs = multiprocessing.Pipe()
        arguments = contender.module, str(contender.threads), str(theirs.fileno())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.worker", *arguments],
                cwd=contender.checkout,
                env=contender.environment(),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def send(self, method: str, arguments: tuple[Any, ...]) -> None:
        self._process.send_signal(signal.SIGCONT)
        self._connection.send((method, arguments))

    def receive(self) -> Any:
        try:
            answer = self._connection.recv()
        except (EOFError, OSError):
            raise RuntimeError(f"the {self._name} worker ended with status {self._process.wait()}") from None
        self._process.send_signal(signal.SIGSTOP)
        if isinstance(answer, RuntimeError):
            raise answer
        return answer

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # with any compiler that it has started
        self._process.wait()
        self._connection.close()


class Pool:
    """Starts a contender's worker at its first request. `close` ends them all; the pool stays usable."""

    def __init__(self) -> None:
        self._workers: dict[Contender, _Worker] = {}

    def ask(self, contender: Contender, method: str, *arguments: Any) -> Any:
        return self.ask_together(method, {contender: arguments})[0]

    def ask_together(self, method: str, arguments: Mapping[Contender, tuple[Any, ...]]) -> list[Any]:
        """Call a method of `worker.Server` in several processes at once."""
        for contender in arguments:
            if contender not in self._workers:
                self._workers[contender] = _Worker(contender)
            self._workers[contender].send(method, arguments[contender])
        return [self._workers[contender].receive() for contender in arguments]

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
