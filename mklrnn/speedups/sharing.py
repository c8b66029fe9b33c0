"""Decides by the clock whether the short calls of a function share their work with other threads.

Data takes several times as long between some pairs of cores as between others, and a virtual machine's cores
move. What that costs shows only in the whole call, since the next Op reads what the other thread wrote.
The work is cut in the same way whoever does it, so the choice changes no bit.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# So many calls are timed as they are. The other way then gets one call to warm up, and so many more at most.
_USUAL_CALLS, _TRIAL_CALLS = 8, 5
_FIRST_WAIT, _MIN_WAIT, _MAX_WAIT = 16, 100, 1000  # calls, before a trial
_TRIALS_COST = 0.005  # as a share of all the time
_LONGEST_SECONDS = 0.005  # a longer call always gains from sharing
_CLEAR_LOSS, _ALIKE = 1.3, 1.25  # ratios: of two times, and of the work of two calls that can be compared


class Sample(NamedTuple):
    seconds: float
    work: float  # that could have been shared


class Sharing:
    """`work_alone` is the binding's. A call must go through `timed` unless it is one of the `plain_calls`."""

    __slots__ = "_clock _is_alone _samples _wait _work_alone plain_calls".split()

    def __init__(
        self, work_alone: Callable[[bool], float], clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._work_alone, self._clock = work_alone, clock
        self._settle(False, _FIRST_WAIT)

    def timed(self, run: Callable[..., Any], *arguments: Any) -> Any:
        self._work_alone(self._is_alone)
        start = self._clock()
        try:
            results = run(*arguments)
        finally:
            work = self._work_alone(False)
        if self._wait:
            self._wait -= 1
        else:
            self._note(Sample(self._clock() - start, work))
        return results

    def _settle(self, is_alone: bool, wait: int) -> None:
        self._is_alone, self._samples = is_alone, list[Sample]()
        self._wait, self.plain_calls = (wait, 0) if is_alone else (0, wait)

    def _note(self, sample: Sample) -> None:
        self._samples.append(sample)
        usual, trial = self._samples[:_USUAL_CALLS], self._samples[_USUAL_CALLS + 1 :]
        if len(self._samples) == _USUAL_CALLS:
            if any(work and seconds < _LONGEST_SECONDS for seconds, work in usual):
                self._is_alone = not self._is_alone
            else:
                self._settle(False, _MAX_WAIT)
        elif len(trial) >= 2:
            ratio = _time_ratio(trial, usual)
            if ratio is not None and (ratio > _CLEAR_LOSS or len(trial) >= _TRIAL_CALLS):
                loss = (max(ratio, 1 / ratio) - 1) * (1 + len(trial))
                wait = min(max(round(loss / _TRIALS_COST), _MIN_WAIT), _MAX_WAIT)
                self._settle(self._is_alone == (ratio < 1), wait)
            elif len(trial) >= _TRIAL_CALLS:
                self._settle(False, _MAX_WAIT)


def _time_ratio(trial: Sequence[Sample], usual: Sequence[Sample]) -> float | None:
    """Of the times for the same work. None if no two calls had about the same."""
    ratios = [
        (one.seconds / one.work) / (other.seconds / other.work)
        for one in trial
        for other in usual
        if one.seconds and other.seconds and other.work / _ALIKE < one.work < other.work * _ALIKE
    ]
    return statistics.median(ratios) if ratios else None
