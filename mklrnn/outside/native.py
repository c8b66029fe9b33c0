"""What the Ops of this package share: their thunks, and how they take the place of Theano's."""

from __future__ import annotations

import contextlib
import copy
import functools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import theano
from theano import gof

from ..cell.ir.dtypes import FLOATS
from ..compat.build import no_compiler
from ..kernel import binding
from ..kernel.build import engines, libraries, settings
from ..kernel.build.toolchain import Library, NotBuilt, Toolchain, source_version
from ..kernel.call import Storage
from ..ops import native
from ..storage import Versioned
from . import abi

Variable = Any  # Theano has no type annotations

# The nodes whose routine has left a call to Theano's code, for `explain`.
handed_back: weakref.WeakSet[gof.Apply] = weakref.WeakSet()

_RUNTIME = Path(__file__).with_name("runtime")
_runtime_version = functools.cache(source_version)


def library(name: str, source: str, dtype: str) -> Library:
    flags = libraries.real_flag(dtype), f"-I{_RUNTIME}", "-fwrapv"
    return Library(f"{name}-{dtype}", source, flags, _runtime_version(_RUNTIME), joinable=True)


def _dtype(node: gof.Apply) -> str:
    return next(str(y.dtype) for y in node.outputs if y.dtype in FLOATS)


def _routine_library(node: gof.Apply) -> Library:
    """A program waits only for the routines that it has."""
    header, function = node.op.routine.split(":")
    source = f'#include "{header}"\nMKLRNN_ROUTINE({function})\n{abi.assertions()}'
    return replace(library("routines", source, _dtype(node)), hand_optimised=True)


_routines: dict[tuple[Toolchain, Library], tuple[Path, int]] = {}


def _routine(toolchain: Toolchain, node: gof.Apply) -> tuple[Path, int]:
    """The binding and the routine's address. The function's other routines are compiled with it."""
    own = _routine_library(node)
    if (toolchain, own) not in _routines:
        others = (
            x for x in getattr(getattr(node, "fgraph", None), "apply_nodes", ()) if isinstance(x.op, Native)
        )
        module, path, *_ = toolchain.build(
            binding.LIBRARY, own, *map(_routine_library, () if toolchain.recorded_stamp else others)
        )
        function = node.op.routine.partition(":")[2]
        _routines[toolchain, own] = module, libraries.address_of(path, f"mklrnn_{function}")
    return _routines[toolchain, own]


def _engine_finder(toolchain: Toolchain, node: gof.Apply) -> Callable[[bool], int]:
    """From whether a product is large to the address of its engine, which is compiled at that time."""
    rounding, dtype = native.rounding_engine(node), _dtype(node)
    usual, large = rounding or engines.usual(), rounding or engines.for_large_products()
    if node.op.multiplies and native.builds_for_any_size():
        toolchain.build(usual.library(dtype), large.library(dtype))

    @functools.cache
    def address(is_large: bool) -> int:
        if is_large:
            with contextlib.suppress(NotBuilt):  # the cache may be from another make of processor
                return large.address(toolchain, dtype)
        return usual.address(toolchain, dtype)

    return address


class Native(Versioned):
    """Put before an Op class, it makes the C linkers run `routine`: a header of runtime/ and its function."""

    routine: str
    multiplies = False  # whether the routine may ask for an engine

    def options(self, node: gof.Apply) -> abi.Options:
        return abi.Options()

    def reusable(self, node: gof.Apply) -> Mapping[int, Sequence[int]]:
        """For each output, the inputs whose memory it could take."""
        return {}

    def overwriting(self, inputs: Mapping[int, int]) -> gof.Op:
        """This Op, with these outputs in the memory of these inputs."""
        raise NotImplementedError

    def make_c_thunk(self, node: gof.Apply, storage_map: Any, compute_map: Any, no_recycling: Any) -> Any:
        def compiled(inputs: Storage, outputs: Storage, on_miss: Any) -> tuple[ModuleType, Any]:
            toolchain, options = native.toolchain(), bytes(self.options(node))
            path, address = _routine(toolchain, node)
            module, stock = binding.load(path), _Stock(node, inputs, outputs)
            engine = _engine_finder(toolchain, node)
            setup = binding.RoutineSetup(address, options, settings.thread_count(), engine, stock)
            return module, module.routine_thunk([None] * 3, setup, inputs, outputs, on_miss)

        with native.linking():
            return native.thunk_of(compiled, node, storage_map, compute_map)


class _Stock:
    """Takes the calls that a routine declines, as Theano would have."""

    def __init__(self, node: gof.Apply, inputs: Storage, outputs: Storage) -> None:
        self._node, self._inputs = node, inputs
        self._compiled = native.SpareThunk(_stock_thunk, node, inputs, outputs)
        self._in_python = native.SpareThunk(native.python_thunk, node, inputs, outputs)

    def __call__(self) -> None:
        # An empty array costs nothing in Python, so it is no cause to warn of a missing compiler.
        if no_compiler.adopted() and not all(np.size(stored[0]) for stored in self._inputs):
            return self._in_python()
        handed_back.add(self._node)
        return self._compiled()


def _stock_thunk(node: gof.Apply, storage_map: Any, compute_map: Any) -> Any:
    if not isinstance(node.op, NewOp):
        try:
            return gof.Op.make_c_thunk(node.op, node, storage_map, compute_map, [])
        except (NotImplementedError, gof.utils.MethodNotDefined):
            pass
        except Exception as error:  # Theano has no class for a compiler that failed, as on a full disk
            native.report_miss(error)
    return native.python_thunk(node, storage_map, compute_map)


class NewOp(Native, native.CallsParams, gof.Op):
    """One that is no subclass of Theano's. Its `perform` takes what the routine does not."""

    def get_params(self, node: gof.Apply) -> native.NodeFunction:
        return native.NodeFunction(node)


def all_real(variables: Iterable[Variable]) -> bool:
    """Whether they are arrays of one dtype, which the routines have."""
    dtypes = {v.dtype if type(v.type) is theano.tensor.TensorType else None for v in variables}
    return len(dtypes) == 1 and dtypes <= set(FLOATS)


def are_indices(variables: Iterable[Variable]) -> bool:
    """Whether int64 holds their values."""
    return all(v.dtype in theano.tensor.integer_dtypes and v.dtype != "uint64" for v in variables)


def applied(op: gof.Op, inputs: Sequence[Variable], like: Sequence[Variable]) -> list[Variable]:
    """The outputs of `op`, with the types and the tags of the variables that they stand for."""
    return list(gof.Apply(op, inputs, [variable.clone() for variable in like]).outputs)


def recast(op: gof.Op, kind: type[Native]) -> gof.Op:
    """`op`, as one of a subclass that stores nothing of its own."""
    new = object.__new__(kind)
    vars(new).update(vars(op))
    return copy.copy(new)  # in whose `__setstate__` a ConvOp works out its hash again


def swap_ops(fgraph: gof.FunctionGraph, new_op: Callable[[gof.Apply], gof.Op | None]) -> None:
    """Give each node the Op that `new_op` finds for it, if any, which must overwrite the same inputs."""
    for node in fgraph.toposort():
        if (op := new_op(node)) is not None:
            outputs = applied(op, node.inputs, node.outputs)
            fgraph.replace_all(zip(node.outputs, outputs, strict=True), reason="mklrnn")
