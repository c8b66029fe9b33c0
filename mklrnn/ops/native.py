"""Joins the compiled code to Theano: its settings, its thunks and its linkers."""

from __future__ import annotations

import contextlib
import functools
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import theano
from theano import gof

from ..compat.build import no_compiler
from ..kernel.build import engines, settings
from ..kernel.build.toolchain import NotBuilt, Toolchain

Thunk = Callable[[], None]

# The tag of a node whose large products may round their operands to bfloat16.
ROUNDS = "mklrnn_bfloat16"


def toolchain() -> Toolchain:
    """Theano's compiler, extra flags and compile folder."""
    return _toolchain(theano.config.cxx, theano.config.gcc.cxxflags, theano.config.compiledir)


@functools.cache
def _toolchain(compiler: str, flags: str, folder: str) -> Toolchain:
    record = no_compiler.adopted()
    tools = Toolchain(
        compiler.strip('"'), tuple(shlex.split(flags)), Path(folder, "mklrnn"), record and record.stamp
    )
    if compiler and not record:
        no_compiler.leave_record(tools)
    return tools


@contextlib.contextmanager
def reporting_misses() -> Iterator[None]:
    try:
        yield
    except NotBuilt:
        no_compiler.report_miss()
        raise


def engine_name() -> str:
    """What a scan compiled now runs on: "mkl", "simd", or "numpy" if Theano has no compiler."""
    settings.requested_engine()
    return engines.usual().name if theano.config.cxx else "numpy"


def rounding_engine(node: Any) -> engines.Engine | None:
    """That of a node which the `mklrnn_bfloat16` mode has marked, where it is faster than float32."""
    is_marked = getattr(node.tag, ROUNDS, False) and theano.config.cxx
    return engines.for_bfloat16_training(toolchain()) if is_marked else None


def thunk_of(
    compiled: Callable[..., tuple[ModuleType, Any]],
    node: Any,
    storage_map: Mapping[Any, Any],
    compute_map: Mapping[Any, Any],
    at_first_call: bool = False,
) -> Thunk:
    """A thunk as Theano makes them: its C virtual machine calls `cthunk` with no Python in between.

    `compiled(input storage, output storage)` gives the binding, and a thunk of the binding's.
    """
    inputs, outputs = ([storage_map[x] for x in side] for side in (node.inputs, node.outputs))
    ready = functools.cache(lambda: compiled(tuple(inputs), tuple(outputs)))

    def thunk() -> None:
        module, cthunk = ready()
        module.call_thunk(cthunk)
        for output in node.outputs:
            compute_map[output][0] = True

    vars(thunk).update(inputs=inputs, outputs=outputs, lazy=False)
    if not at_first_call:
        vars(thunk).update(cthunk=ready()[1])
    return thunk


@dataclass(frozen=True)
class NodeFunction:
    """One node as a function of arrays. `impl` is as for `Op.make_thunk`."""

    node: gof.Apply
    impl: str | None = None

    @functools.cached_property
    def _thunk(self) -> Any:
        node = self.node
        storage, computed = ({x: [None] for x in node.inputs + node.outputs} for _ in range(2))
        thunk = node.op.make_thunk(node, storage, computed, [], impl=self.impl)
        thunk.inputs, thunk.outputs = ([storage[x] for x in side] for side in (node.inputs, node.outputs))
        return thunk

    def compiled(self) -> NodeFunction:
        """Compile it now, and not at its first call."""
        _ = self._thunk
        return self

    def __call__(self, *values: Any) -> tuple[Any, ...]:
        thunk = self._thunk
        try:
            for stored, value in zip(thunk.inputs, values, strict=True):
                stored[0] = value
            thunk()
            return tuple(stored[0] for stored in thunk.outputs)
        finally:
            for stored in thunk.inputs + thunk.outputs:
                stored[0] = None


class CallsParams:
    """Put before an Op class whose params are a function of its inputs. linker="c" then calls those."""

    params_type = gof.type.Generic()

    def c_code(
        self,
        node: gof.Apply,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        sub: Mapping[str, str],
    ) -> str:
        stores = "".join(
            f"Py_XSETREF({output}, (PyArrayObject*)Py_NewRef(PyTuple_GET_ITEM(results, {i})));\n"
            for i, output in enumerate(outputs)
        )
        return f"""{{
            PyObject* results = PyObject_CallFunctionObjArgs({sub["params"]}, {", ".join(inputs)}, NULL);
            if (!results) {sub["fail"]}
            {stores}
            Py_DECREF(results);
        }}"""

    def c_code_cache_version(self) -> tuple[int]:
        # Of those few lines alone. The params come from a cache of their own.
        return (1,)
