"""One module for each library that is timed. Each has `prepare(case, threads) -> Job`."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# The number format that a contender is to compute in.
PRECISION = os.environ.get("PRECISION", "float32")


class Job(NamedTuple):
    """`call` is what is timed. `arrays` turns its result into arrays in the layouts of `cases`."""

    call: Callable[[], Any]
    arrays: Callable[[Any], Sequence[Any]] = list
