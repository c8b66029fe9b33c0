"""`run --profile`. Theano times each call anyway; its Ops are timed in a random sample of the calls."""

import atexit
import contextlib
import os
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from ..compat.importer import Repair, RepairFinder
from ..compat.repairs.threads import is_frozen_maker

KINDS = FUSED, OURS, STOCK = "fused scans", "mklrnn's other Ops", "stock Theano's Ops"
_OVERHEAD = 0.003  # the share of a function's time that its samples may take
_SAMPLE_SECONDS, _NODE_SECONDS = 30e-6, 0.5e-6  # what a sample costs, and each of its nodes

_booked = defaultdict(float, {"importing Theano": 0.0, "compiling": 0.0})
_is_booking = ContextVar("is_booking", default=False)
_accounts: list["Account"] = []
_threads: set[int] = set()
_random = random.Random(0)  # the program's own stream stays as it is


class Account:
    """The calls of one function, which never overlap: a further thread calls a replica."""

    def __init__(self) -> None:
        self.calls, self.seconds, self.last_sample, self.next_sample = 0, 0.0, 0, 1
        self.seconds_at_sample = 0.0
        self.pauses: list[float] = []  # for compiling, within this call
        self.sampled: dict[tuple[str, str], float] = defaultdict(float)  # by kind, and Op with its line

    def start_sample(self, function: Any) -> None:
        self.pauses = []
        if hasattr(function.fn, "call_times") and not function.profile:  # whose timers these are otherwise
            function.fn.call_times[:] = [0.0] * len(function.fn.call_times)
            function.fn.time_thunks = True

    def end_sample(self, function: Any, seconds: float) -> None:
        times = []
        if hasattr(function.fn, "call_times") and not function.profile:
            times, function.fn.time_thunks = function.fn.call_times, False
        if not self.last_sample:
            if _is_booking.get() or len(list(_calls_under_way())) > 1:  # counted already
                self.next_sample = sys.maxsize
                return
            self.name = str(function.name or "a function").removeprefix(os.getcwd() + os.sep)
            self.name += ", frozen" if is_frozen_maker(function.maker) else ""
            self.labels = list(_labels(function.fn.nodes if times else []))  # text keeps no graph alive
            _accounts.append(self)
        _threads.add(threading.get_ident())
        for pause in self.pauses:
            if long_enough := [x for x in times if x >= pause]:
                times[times.index(min(long_enough))] -= pause
        # It stands for the calls since the last, but not for far more time: it may have been interrupted.
        seconds, window = max(seconds - sum(self.pauses), 1e-9), self.seconds - self.seconds_at_sample
        weight = min(self.calls - self.last_sample, 3 * window / seconds)
        self.last_sample, self.seconds_at_sample = self.calls, self.seconds
        rest = ("arguments, results and dispatch" if any(times) else "Ops that were not timed", "")
        for label, x in [*zip(self.labels, times, strict=True), (rest, seconds - sum(times))]:
            self.sampled[label] += weight * max(x, 1e-12)
        gap = (_SAMPLE_SECONDS + _NODE_SECONDS * len(times)) / (_OVERHEAD * max(self.seconds, 1e-9))
        self.next_sample = self.calls + round(self.calls * min(gap, 0.1) * _random.uniform(0, 2))


def start(finder: RepairFinder) -> None:
    """Before Theano is imported. It is edited, since a wrapper would cost a tiny call a tenth of its time."""
    count = "account = self._account; account.calls += 1; is_sample = account.calls >= account.next_sample"
    end = "account.seconds += dt_call; is_sample and account.end_sample(self, dt_call)"
    edits = {
        "self.inv_finder = inv_finder": "self.inv_finder = inv_finder; self._account = Account()",
        "t0_fn = time.time()": f"{count}; is_sample and account.start_sample(self); t0_fn = time.time()",
        "mode.call_time += dt_call": f"mode.call_time += dt_call; {end}",
    }
    finder.add(Repair("profile", {"theano.compile.function_module": edits}, {"Account": Account}))
    began, process = time.perf_counter(), os.getpid()
    atexit.register(lambda: _show(time.perf_counter() - began) if os.getpid() == process else None)


@contextlib.contextmanager
def booked(row: str) -> Iterator[None]:
    """Its time goes to `row`, and not to a function within whose call it passes."""
    token, began = _is_booking.set(True), time.perf_counter()
    try:
        yield
    finally:
        _is_booking.reset(token)
        if not _is_booking.get():
            _booked[row] += (pause := time.perf_counter() - began)
            for account in _calls_under_way():
                account.seconds -= pause
                account.pauses.append(pause)


def _calls_under_way() -> Iterator[Account]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_name == "_run" and isinstance(account := frame.f_locals.get("account"), Account):
            yield account


def _labels(nodes: list[Any]) -> Iterator[tuple[str, str]]:
    """A node that has lost its line takes that of an input."""
    from ..ops.frozen import is_frozen
    from ..ops.recurrence import CellOp
    from ..rewrite.report import all_nodes, users_line

    lines: dict[Any, str] = {}
    for node in nodes:
        own = users_line(x for part in all_nodes([node]) for x in part.outputs)
        line = own or next(filter(None, map(lines.get, node.inputs)), "") or users_line(node.inputs)
        lines.update(dict.fromkeys(node.outputs, line))
        op, name = getattr(node.op, "op", node.op), type(node.op).__name__  # Drawing holds a cell's Op
        kind = FUSED if isinstance(op, CellOp) else OURS if op.__module__.startswith("mklrnn.") else STOCK
        if is_frozen(node) and not op.layout.cell.states:
            kind, name = OURS, "a frozen product"
        yield kind, f"{name} {'at' if own else 'near'} {line}" if line else name


def _show(total: float) -> None:
    def row(seconds: float, whole: float, text: str) -> None:
        print(f"{max(seconds, 0):10.3f} s {max(seconds, 0) / (whole or 1):6.1%}  {text}", file=sys.__stderr__)

    functions: Any = Counter()
    calls, kinds = Counter[str](), defaultdict[str, Any](Counter, {kind: Counter() for kind in KINDS})
    for account in _accounts:
        functions[account.name] += account.seconds
        calls[account.name] += account.calls
        scale = account.seconds / (sum(account.sampled.values()) or 1)
        for (kind, text), seconds in account.sampled.items():
            kinds[kind][text] += scale * seconds
    print(f"mklrnn: profile of {total:.3f} s", file=sys.__stderr__)
    within = functions.total()
    outside = "outside Theano, at least: threads are added up" if len(_threads) > 1 else "outside Theano"
    rest = {outside: total - sum(_booked.values()) - within, "in functions": within}
    for name, seconds in (_booked | rest).items():
        row(seconds, total, name)
    for name, seconds in functions.most_common(8):
        row(seconds, total, f"  {name}: {calls[name]:,} {'call' if calls[name] == 1 else 'calls'}")
    print("within functions:", file=sys.__stderr__)
    for kind, ops in kinds.items():
        row(ops.total(), within, kind)
        for text, seconds in ops.most_common(5):
            if text and seconds > within / 100:
                row(seconds, within, f"  {text}")
