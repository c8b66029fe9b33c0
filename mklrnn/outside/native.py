"""What the Ops of this package share: their thunks, and how they take the place of Theano's."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import theano
from theano import gof

from ..kernel.build import libraries, settings
from ..kernel.build.toolchain import Library, Toolchain
from ..ops import native
from ..storage import Versioned

Variable = Any  # Theano has no type annotations

ABSENT = -1
REALS = {"float32": "float", "float64": "double"}

_RUNTIME = Path(__file__).with_name("runtime")


@functools.cache
def _runtime_version() -> str:
    return str(zlib.crc32(b"".join(path.read_bytes() for path in sorted(_RUNTIME.glob("*.[hc]*")))))


def library(name: str, source: str, dtype: str) -> Library:
    flags = f"-DMKLRNN_REAL={REALS[dtype]}", f"-I{_RUNTIME}", "-fwrapv"
    return Library(f"{name}-{dtype}", source, flags, _runtime_version())


def shared_libraries(dtype: str) -> list[Library]:
    own, python = library("outside", '#include "binding.cpp"\n', dtype), native.BINDING
    includes = tuple(flag for flag in python.flags if flag.startswith("-I"))
    return [
        replace(own, flags=own.flags + includes, version=own.version + python.version),
        python,
        libraries.LOOP,
    ]


@functools.cache
def _load(toolchain: Toolchain, dtype: str) -> tuple[ModuleType, Any, Path]:
    """The routines, the allocator of large arrays, and the library that has the threads."""
    own, binding, loop = toolchain.build(*shared_libraries(dtype))
    spec = importlib.util.spec_from_file_location("mklrnn_outside", own)
    assert spec is not None
    return importlib.util.module_from_spec(spec), native.import_binding(binding).allocator(), loop


@functools.cache
def _engine(toolchain: Toolchain, name: str, dtype: str) -> int:
    return libraries.engine_address(*toolchain.build(libraries.engine_library(name, dtype)))


class Native:
    """Put before an Op class, it makes the C linkers run `routine`, of runtime/binding.cpp."""

    routine: str

    def details(self, node: gof.Apply) -> Sequence[int]:
        return ()

    def reusable(self, node: gof.Apply) -> Mapping[int, Sequence[int]]:
        """For each output, the inputs whose memory it could take."""
        return {}

    def overwriting(self, inputs: Mapping[int, int]) -> gof.Op:
        """This Op, with these outputs in the memory of these inputs."""
        raise NotImplementedError

    def make_c_thunk(self, node: gof.Apply, storage_map: Any, compute_map: Any, no_recycling: Any) -> Any:
        if not theano.config.cxx:
            raise NotImplementedError("no C++ compiler")
        inputs, outputs = ([storage_map[v] for v in side] for side in (node.inputs, node.outputs))
        dtype, toolchain, details = node.outputs[0].dtype, native.toolchain(), tuple(self.details(node))
        routines, allocator, loop = _load(toolchain, dtype)
        cthunk = routines.make_thunk(
            self.routine,
            details,
            tuple(inputs),
            tuple(outputs),
            [None] * 3,
            _Stock(self._stock_thunk, node, inputs, outputs),
            allocator,
            _engine(toolchain, native.engine_name(), dtype) if self.routine == "product" else 0,
            libraries.run_address(loop, "mklrnn_share"),
            settings.thread_count(),
        )

        def thunk() -> None:
            routines.call_thunk(cthunk)
            for output in node.outputs:
                compute_map[output][0] = True

        vars(thunk).update(cthunk=cthunk, inputs=inputs, outputs=outputs, lazy=False)
        return thunk

    def _stock_thunk(self: Any, node: gof.Apply, storage_map: Any, compute_map: Any) -> Any:
        if not isinstance(self, NewOp):
            with contextlib.suppress(NotImplementedError, gof.utils.MethodNotDefined):
                return gof.Op.make_c_thunk(self, node, storage_map, compute_map, [])
        self.prepare_node(node, storage_map, compute_map, "py")
        return self.make_py_thunk(node, storage_map, compute_map, [])


class _Stock:
    """The thunk that Theano would have made, compiled when it is first needed."""

    def __init__(self, make: Any, node: gof.Apply, inputs: list[list[Any]], outputs: list[list[Any]]) -> None:
        self._make, self._node, self._inputs, self._outputs = make, node, inputs, outputs

    @functools.cached_property
    def _thunk(self) -> Any:
        storage = dict(zip(self._node.inputs + self._node.outputs, self._inputs + self._outputs, strict=True))
        return self._make(self._node, storage, {variable: [True] for variable in storage})

    def __call__(self) -> None:
        for cell in self._outputs:  # which may hold an input of the last call
            cell[0] = None
        self._thunk()


class NewOp(Native, Versioned, gof.Op):
    """One that is no subclass of Theano's. Its `perform` takes what the routine does not."""

    params_type = gof.type.Generic()

    def get_params(self, node: gof.Apply) -> _Caller:
        return _Caller(node)

    def c_code(
        self,
        node: gof.Apply,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        sub: Mapping[str, str],
    ) -> str:
        return native.c_code(inputs, outputs, sub)

    def c_code_cache_version(self) -> tuple[int]:
        return (1,)


@dataclass(frozen=True)
class _Caller:
    """A node as a function, for linker="c", which compiles a whole graph."""

    node: gof.Apply

    @functools.cached_property
    def _thunk(self) -> Any:
        node = self.node
        storage, computed = ({v: [None] for v in node.inputs + node.outputs} for _ in range(2))
        return node.op.make_c_thunk(node, storage, computed, [])

    def __call__(self, *values: Any) -> tuple[Any, ...]:
        thunk = self._thunk
        try:
            for cell, value in zip(thunk.inputs, values, strict=True):
                cell[0] = value
            thunk()
            return tuple(cell[0] for cell in thunk.outputs)
        finally:
            for cell in thunk.inputs + thunk.outputs:
                cell[0] = None


def all_real(variables: Iterable[Variable]) -> bool:
    """Whether they are arrays of one dtype, which the routines have."""
    dtypes = {v.dtype if type(v.type) is theano.tensor.TensorType else None for v in variables}
    return len(dtypes) == 1 and dtypes <= set(REALS)


def are_indices(variables: Iterable[Variable]) -> bool:
    """Whether int64 holds their values."""
    return all(v.dtype in theano.tensor.integer_dtypes and v.dtype != "uint64" for v in variables)


def applied(op: gof.Op, inputs: Sequence[Variable], like: Sequence[Variable]) -> list[Variable]:
    """The outputs of `op`, with the types and the tags of the variables that they stand for."""
    return list(gof.Apply(op, inputs, [variable.clone() for variable in like]).outputs)


def swap_ops(fgraph: gof.FunctionGraph, new_op: Callable[[gof.Apply], gof.Op | None]) -> None:
    """Give each node the Op that `new_op` finds for it, if any, which must overwrite the same inputs."""
    for node in fgraph.toposort():
        if (op := new_op(node)) is not None:
            outputs = applied(op, node.inputs, node.outputs)
            fgraph.replace_all(zip(node.outputs, outputs, strict=True), reason="mklrnn")
