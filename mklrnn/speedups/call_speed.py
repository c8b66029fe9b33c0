"""A shorter way through the call of a function that has Ops of ours.

Theano's own takes every kind of call, and so needs longer than a small cell does. It still takes any call
with keywords, defaults or a bad argument, and any that is profiled.
"""

import functools
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..compat.importer import Repair
from .sharing import Sharing


class _Argument(NamedTuple):
    """An aligned array with this dtype and rank needs no other check."""

    cell: list[Any]
    dtype: np.dtype[Any] | None
    rank: int
    container: Any


def _sharing(function: Any) -> Sharing | None:
    """None if no thunk is ours."""
    bindings = (getattr(thunk, "binding", None) for thunk in getattr(function.fn, "thunks", ()))
    return next((Sharing(binding.work_alone) for binding in bindings if binding), None)


def _arguments(function: Any) -> list[_Argument] | None:
    """None if every call needs Theano's way. `run --profile` gives a function an account."""
    from theano.tensor import TensorType

    required = [container for container in function.input_storage if container.required]
    if required != function.input_storage[: len(required)] or any(x.implicit for x in required):
        return None
    if function._calls.defaults or function._check_for_aliased_inputs or function.output_keys is not None:
        return None
    if getattr(function.fn, "need_update_inputs", True) or hasattr(function, "_account"):
        return None
    return [
        _Argument(x.storage, x.type.numpy_dtype, x.type.ndim, x)
        if type(x.type) is TensorType and not any(x.type.broadcastable)
        else _Argument(x.storage, None, 0, x)
        for x in required
    ]


def _store_converted(container: Any, x: Any) -> bool:
    """False for what Theano takes in a way of its own, or refuses."""
    if x is None:
        return False
    try:
        container.storage[0] = container.type.filter(
            x, strict=container.strict, allow_downcast=container.allow_downcast
        )
    except Exception:
        return False
    return True


def _install(function_module: ModuleType) -> None:
    kind, ndarray = function_module.Function, np.ndarray
    stock = kind._run

    def run_directly(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = function._arguments
        if arguments is None or kwargs or len(args) != len(arguments) or function.profile:
            return stock(function, args, kwargs)
        i = 0  # `zip` would take a tenth of the time of a small call
        for cell, dtype, rank, container in arguments:
            x, i = args[i], i + 1
            if (
                type(x) is ndarray and x.dtype is dtype and x.ndim == rank and x.flags.aligned
            ) or function.trust_input:
                cell[0] = x
            elif not _store_converted(container, x):
                return stock(function, args, kwargs)
        machine = function.fn
        try:
            outputs = machine()
        except Exception:
            failed = machine.position_of_error
            function_module.gof.link.raise_with_op(
                machine.nodes[failed], machine.thunks[failed], storage_map=machine.storage_map
            )
        for argument in arguments:
            argument[0][0] = None
        if machine.allow_gc:
            for container, _ in function._calls.computed_outputs:
                container.storage[0] = None
        if function.return_none:
            return None
        count = function.n_returned_outputs
        return outputs[0] if function.unpack_single and count == 1 else outputs[:count]

    @functools.wraps(stock)
    def run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (sharing := function._sharing) is None:
            return stock(function, args, kwargs)
        if not sharing.plain_calls:
            return sharing.timed(run_directly, function, args, kwargs)
        sharing.plain_calls -= 1
        return run_directly(function, args, kwargs)

    kind._run = run
    for found in (_sharing, _arguments):  # at the first call, when a copy of a function is complete too
        setattr(kind, found.__name__, once := functools.cached_property(found))
        once.__set_name__(kind, found.__name__)


def _quicken_choices(ifelse: ModuleType) -> None:
    """A guard on a cell's sizes is an `ifelse`, which nearly always takes its first branch."""
    stock = ifelse.IfElse.make_thunk

    @functools.wraps(stock)
    def make_thunk(op: Any, node: Any, storage_map: Any, compute_map: Any, *rest: Any, **options: Any) -> Any:
        general = stock(op, node, storage_map, compute_map, *rest, **options)
        test, has_test = storage_map[node.inputs[0]], compute_map[node.inputs[0]]
        firsts = [(i, compute_map[x]) for i, x in enumerate(node.inputs[1 : 1 + op.n_outs], 1)]
        pairs = zip(node.inputs[1:], node.outputs, strict=False)
        moves = [(storage_map[x], storage_map[y], compute_map[y]) for x, y in pairs]

        def thunk() -> Any:
            if not has_test[0]:
                return [0]
            if not test[0]:
                return general()
            if missing := [i for i, is_computed in firsts if not is_computed[0]]:
                return missing
            for first, result, has_result in moves:
                if not op.as_view and type(first[0]) is not np.ndarray:
                    return general()
                result[0], has_result[0] = first[0] if op.as_view else first[0].copy(), 1
            return []

        vars(thunk).update(vars(general))
        return thunk

    ifelse.IfElse.make_thunk = make_thunk


CALL_SPEED = Repair(
    "call-speed", after={"theano.compile.function_module": _install, "theano.ifelse": _quicken_choices}
)
