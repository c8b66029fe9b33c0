"""One module for each library that is timed. Each has `prepare(case, threads) -> Job`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Job(NamedTuple):
    """`call` is what is timed. `arrays` turns its result into arrays in the layouts of `cases`."""

    call: Callable[[], Any]
    arrays: Callable[[Any], Sequence[Any]] = list
