"""The repair that lets threads call one function, whose arguments and values Theano keeps in one place.

A call that finds that storage in use runs on a replica: the same graph and constants, linked to storage of
its own. Only the calls of a frozen function that updates nothing overlap in that way. Those of any other take
turns, so that it needs a replica only when it is called from within its own call, as by a signal handler.
"""

import contextlib
import copy
import os
import threading
import weakref
from types import ModuleType
from typing import Any

from ..importer import after, repair

# Theano links one function at a time, and a fork must not find it in the middle of one.
_linking = threading.RLock()


class Calls:
    """What the calls of one function share."""

    __slots__ = "__weakref__ computed_outputs defaults is_idle last_caller lends replicas turn".split()

    def __init__(self, function: Any) -> None:
        self.is_idle = True  # absent during a call, since of the threads that delete it only one succeeds
        self.turn = None if _may_overlap(function.maker) else threading.RLock()
        self.replicas: list[Any] = []  # the idle ones
        self.defaults = [(i, value) for i, (_, refeed, value) in enumerate(function.defaults) if refeed]
        outputs = zip(function.output_storage, function.maker.fgraph.outputs, strict=True)
        self.computed_outputs = [(container, variable) for container, variable in outputs if variable.owner]
        self.lends = any(out.borrow for out in function.outputs)
        self.last_caller: threading.Thread | None = None
        _all_calls.add(self)


_all_calls: weakref.WeakSet[Calls] = weakref.WeakSet()


def is_frozen_maker(maker: Any) -> bool:
    # A pickle from before format 4 has no mark.
    has_report = hasattr(getattr(maker, "fgraph", None), "mklrnn_report")
    return bool(getattr(maker, "is_frozen", maker.accept_inplace and has_report))


def keep_frozen(function: Any, duplicate: Any) -> None:
    """A copy of a frozen function is frozen."""
    if is_frozen_maker(function.maker):
        duplicate.maker.is_frozen = True
        duplicate._calls = Calls(duplicate)


def inputs_at_rest(function: Any) -> list[Any]:
    """Its containers, without the arguments of a call. Another function may share that of a default."""
    containers, is_busy = list(function.input_storage), not hasattr(function._calls, "is_idle")
    for i, (required, refeed, default) in enumerate(function.defaults):
        if required or (refeed and is_busy):
            containers[i] = copy.copy(containers[i])
            containers[i].storage = [None]
            containers[i].data = default
    return containers


def _may_overlap(maker: Any) -> bool:
    def is_state(given: Any, refeed: bool) -> bool:
        is_written = given.mutable or not (given.implicit or refeed)
        return given.update is not None or (given.value is not None and is_written)

    return is_frozen_maker(maker) and not any(map(is_state, maker.inputs, maker.refeed))


def _call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (turn := self._calls.turn) is None:
        return _call_now(self, args, kwargs)
    with turn:
        return _call_now(self, args, kwargs)


def _call_now(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    calls = function._calls
    try:
        del calls.is_idle
    except AttributeError:
        pass
    else:
        try:
            if calls.lends:
                _give_up_borrowed_outputs(function)
            return function._run(args, kwargs)
        except BaseException:  # Theano would leave this call's arguments as the defaults of the next
            restore_defaults(function)
            raise
        finally:
            calls.is_idle = True
    replica = _idle_replica(function)
    try:
        replica.trust_input = function.trust_input
        return _call_now(replica, args, kwargs)
    finally:
        calls.replicas.append(replica)


def restore_defaults(function: Any) -> None:
    for i, value in function._calls.defaults:
        function[i] = value


def _give_up_borrowed_outputs(function: Any) -> None:
    """A borrowed output lasts until its own thread's next call, so another thread gets other memory."""
    calls, caller = function._calls, threading.current_thread()
    if calls.last_caller not in (caller, None):
        for variable, cell in getattr(function.fn, "storage_map", {}).items():
            if variable.owner:
                cell[0] = None
        for container, _ in calls.computed_outputs:
            container.storage[0] = None
        for given, container in zip(function.maker.inputs, function.input_storage, strict=True):
            if given.update is not None:
                container.storage[0] = copy.copy(container.storage[0])
    calls.last_caller = caller


def _idle_replica(function: Any) -> Any:
    replicas = function._calls.replicas
    with contextlib.suppress(IndexError):
        return replicas.pop()
    with _linking:
        with contextlib.suppress(IndexError):
            return replicas.pop()  # one may have come back meanwhile
        inputs = zip(function.input_storage, function.defaults, strict=True)
        storage = [[None] if required or refeed else x.storage for x, (required, refeed, _) in inputs]
        return _replica(function, storage)


def _replica(function: Any, input_storage: list[list[Any]]) -> Any:
    maker = function.maker
    replica = type(function)(
        *maker.linker.make_thunk(input_storage=input_storage),
        function.indices,
        function.outputs,
        [(required, refeed, value if refeed else None) for required, refeed, value in function.defaults],
        function.unpack_single,
        function.return_none,
        function.output_keys,
        maker,
        function.name,
    )
    replica.profile = function.profile
    return replica


def with_own_step(scan: Any) -> Any:
    """A scan's Op keeps its compiled step, and is shared by a function's copies and replicas."""
    if not vars(scan.fn).get("is_in_use"):
        scan.fn.is_in_use = True
        return scan
    own = object.__new__(type(scan))  # `copy` would have it forget which outputs its step writes in place
    vars(own).update(vars(scan), fn=_replica(scan.fn, [[None] for _ in scan.fn.input_storage]))
    return own


def _after_fork() -> None:
    """The child lacks the threads that had their turns. The storage of their calls stays out of use."""
    _linking.release()
    for calls in _all_calls:
        calls.turn = calls.turn and threading.RLock()


@after("theano.compile.function_module")
def _install(function_module: ModuleType) -> None:
    _call.__doc__ = function_module.Function._run.__doc__
    function_module.Function.__call__ = _call
    os.register_at_fork(before=_linking.acquire, after_in_parent=_linking.release, after_in_child=_after_fork)


_RESTORE_DEFAULTS = """\
        def restore_defaults():
            for i, (required, refeed, value) in enumerate(self.defaults):
                if refeed:
                    if isinstance(value, gof.Container):
                        value = value.storage[0]
                    self[i] = value
"""
_OUTPUTS = f"zip(self.output_storage,\n{' ' * 47}self.maker.fgraph.outputs):"

# A call wins back the time of its turn, since it no longer searches for its defaults and its outputs.
edits = repair(
    "threads",
    **{x.__name__: x for x in (Calls, inputs_at_rest, keep_frozen, restore_defaults, with_own_step)},
)
edits["theano.compile.function_module"] = {
    "def __call__(self, *args, **kwargs):": "def _run(self, args, kwargs):",
    _RESTORE_DEFAULTS: "\n" * _RESTORE_DEFAULTS.count("\n"),
    "restore_defaults()": "self._calls.defaults and restore_defaults(self)",
    "assert len(self.output_storage) == len(self.maker.fgraph.outputs)": "",
    _OUTPUTS: "(\nself._calls.computed_outputs):",
    "self.finder = finder": "self.finder = finder; self._calls = Calls(self)",
    "self.accept_inplace = accept_inplace\n        self.function_builder": (
        "self.accept_inplace = accept_inplace; self.is_frozen = False\n        self.function_builder"
    ),
    "ins = list(f.input_storage)": "ins = inputs_at_rest(f)",
    "[x.data for x in f.input_storage]": "[x.data for x in input_storage]",
    "self.input_storage,\n" + " " * 44 + "f_cpy.": "inputs_at_rest(self),\nf_cpy.",
    "f_cpy.name = name": "f_cpy.name = name; keep_frozen(self, f_cpy)",
}
edits["theano.scan_module.scan_op"] = {
    "        # Analyse the compile inner function": "        self = with_own_step(self)  # Analyse it"
}
