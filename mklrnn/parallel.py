"""Runs the compiler several times at once, also while Python is shutting down.

A thread may outlive the script. By then `concurrent.futures` takes no work, and Python 3.12 starts no thread.
"""

import collections
import queue
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def side_by_side(jobs: Sequence[Callable[[], _Result]], threads: int) -> Generator[_Result, None, None]:
    """The results of `jobs`, as they finish. An error, or `close`, drops those that have not begun."""
    waiting = collections.deque(jobs)
    finished: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def run_next() -> bool:
        try:
            job = waiting.popleft()
        except IndexError:
            return False
        try:
            finished.put((job(), None))
        except BaseException as error:
            finished.put((None, error))
        return True

    def work() -> None:
        while run_next():
            pass

    workers: list[threading.Thread] = []
    try:
        for _ in range(min(threads, len(jobs))):
            worker = threading.Thread(target=work, name="mklrnn-compiler")
            try:
                worker.start()
            except RuntimeError:
                break
            workers.append(worker)
        for _ in jobs:
            if not workers:
                run_next()
            result, error = finished.get()
            if error is not None:
                raise error
            yield result
    finally:
        waiting.clear()
        for worker in workers:
            worker.join()
