"""Runs a layout on the C++ runtime, for Theano's linkers."""

from __future__ import annotations

import contextlib
import functools
import json
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np
import theano

from ..cell.description import Cell
from ..cell.dtypes import resolved
from ..cell.layout import Layout
from ..cell.sizes import BATCH, Unknown, evaluate
from ..compat.build import no_compiler
from ..kernel import binding
from ..kernel.build import engines, instructions, libraries, machine, settings
from ..kernel.build.toolchain import Library, NotBuilt, Toolchain
from ..kernel.lower import codegen, runs
from ..kernel.lower.plan import Plan, make_plan
from ..kernel.lower.stages import Program, lower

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
    if not record and not (path := tools.folder / f"compiler-{tools.fingerprint}.json").exists():
        tools.publish(path, json.dumps(_record_of(tools)._asdict()).encode())
    return tools


def _record_of(tools: Toolchain) -> no_compiler.Record:
    """For a machine that gets this cache and has no compiler."""
    cmodule, used = theano.gof.cmodule, tools.features()
    cmodule.GCC_compiler.compile_args()  # which finds the processor's flags
    return no_compiler.Record(
        theano.config.cxx,
        cmodule.gcc_version(),
        theano.config.gcc.cxxflags,
        cmodule.GCC_compiler.march_flags,
        cmodule.gcc_llvm(),
        tools.stamp,
        sorted(name for name in no_compiler.processor_features() if name.replace("_", "") in used),
    )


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


class Bound(NamedTuple):
    """What the binding needs to know of one set of shapes."""

    plan_address: int
    steps: int
    batch: int
    output_shapes: tuple[tuple[int, ...], ...]
    input_axes: tuple[bytes, ...]
    output_axes: tuple[bytes, ...]
    plan: Plan


class _Compiled(NamedTuple):
    layout: Layout
    program: Program
    kernels: Sequence[tuple[codegen.KernelSource, int]]  # each with its address

    @staticmethod
    def of(
        tools: Toolchain, layout: Layout, dtype: str, wide_sums: bool = False, fixed: runs.Fixed | None = None
    ) -> _Compiled:
        program, kernels = _lowered(layout.cell, dtype, wide_sums, fixed)
        (library,) = tools.build(libraries.cell_library(kernels, dtype))
        addresses = (libraries.address_of(library, codegen.kernel_name(i)) for i in range(len(kernels)))
        return _Compiled(layout, program, list(zip(kernels, addresses, strict=True)))


class Binder:
    """Checks the arguments of a call and plans it. The binding calls it for shapes that it has not seen."""

    _MOST_PLANS = 512
    # So many terms can be added in float32 with an error below 1e-5. A longer sum needs other kernels.
    _LONGEST_FLOAT32_RUN = 512

    def __init__(self, layout: Layout, dtype: str, tools: Toolchain) -> None:
        self._layout, self._dtype, self._tools = layout, dtype, tools
        self._usual = _Compiled.of(tools, layout, dtype)
        self._plans: dict[tuple[int, ...], tuple[Layout, Plan]] = {}

    @functools.cached_property
    def _with_wide_sums(self) -> _Compiled:
        return _Compiled.of(self._tools, self._layout, self._dtype, wide_sums=True)

    @functools.cached_property
    def _for_runs(self) -> tuple[Layout, Program]:
        layout = runs.without_products(self._layout)
        return layout, lower(layout.cell, self._dtype, fixed=())

    def _compiled(self, sizes: dict[Unknown, int]) -> _Compiled:
        if runs.is_long(sizes) and runs.may_take_runs(self._layout, self._dtype, sizes):
            layout, program = self._for_runs
            if (fixed := runs.fixed_sizes(program, sizes)) is not None:
                with contextlib.suppress(NotBuilt):
                    return _Compiled.of(self._tools, layout, self._dtype, fixed=fixed)
        sums = (evaluate(run, sizes) for kernel, _ in self._usual.kernels for run in kernel.float32_runs)
        return self._with_wide_sums if max(sums, default=0) > self._LONGEST_FLOAT32_RUN else self._usual

    def bind(self, inputs: Sequence[Any]) -> Bound:
        sizes = self._layout.bind_arrays(inputs, self._dtype)
        key = runs.is_long(sizes), *(sizes[unknown] for unknown in self._layout.row_unknowns)
        if (planned := self._plans.get(key)) is None:
            self._layout.check_widths(sizes)
            if len(self._plans) >= self._MOST_PLANS:
                self._plans.clear()
            layout, program, kernels = self._compiled(sizes)
            planned = self._plans[key] = (
                layout,
                make_plan(program, layout.arrays, kernels, sizes, machine.has_slow_denormals()),
            )
        layout, plan = planned
        outputs = [out.operand for out in layout.cell.outputs]
        return Bound(
            plan.address,
            sizes[layout.cell.extent],
            sizes[BATCH],
            tuple(tuple(evaluate(size, sizes) for size in array.shape) for array in outputs),
            tuple(array.axes.encode() for array in layout.arrays),
            tuple(array.axes.encode() for array in outputs),
            plan,
        )

    def refuse(self, inputs: Sequence[Any]) -> NoReturn:
        """Say what is wrong with a schedule or with keys that the runtime refused."""
        self._layout.check_integers(inputs, self._layout.bind_arrays(inputs, self._dtype))
        raise RuntimeError(f"{self._layout.arrays[-1].name} was changed by another thread during the call")


class Setup(NamedTuple):
    """What the binding needs to know of a layout."""

    binder: Binder
    seen: dict[bytes, Bound]
    input_types: tuple[int, ...]
    output_types: tuple[int, ...]
    run_address: int
    engine_address: int
    threads: int


class NativeCall:
    """A layout, compiled on first use. The engine and the thread count are settled then.

    `last_operands` are the arrays for the end of the layout's operands, which a caller leaves out.
    """

    def __init__(
        self,
        layout: Layout,
        dtype: str,
        engine: engines.Engine | None = None,
        threads: int | None = None,
        last_operands: Sequence[Any] = (),
    ) -> None:
        self._layout, self._dtype, self._engine, self._threads = layout, dtype, engine, threads
        self._last_operands = last_operands

    def _completed(self, given: Sequence[Any], rest: Sequence[Any]) -> tuple[Any, ...]:
        place = len(self._layout.operands) - len(rest)
        return (*given[:place], *rest, *given[place:])

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        module, setup = self._compiled
        return tuple(module.call_cell(setup, *self._completed(inputs, self._last_operands)))

    def thunk(self, node: Any, storage_map: Mapping[Any, Any], compute_map: Mapping[Any, Any]) -> Thunk:
        def compiled(inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[ModuleType, Any]:
            module, setup = self._compiled
            inputs = self._completed(inputs, [[array] for array in self._last_operands])
            return module, module.cell_thunk([None] * 3, setup, inputs, outputs)

        return thunk_of(compiled, node, storage_map, compute_map, at_first_call=self._layout.rare)

    @functools.cached_property
    def _compiled(self) -> tuple[ModuleType, Setup]:
        layout, dtype = self._layout, self._dtype
        threads, engine = self._threads or settings.thread_count(), self._engine or engines.usual()
        tools, (_, kernels) = toolchain(), _lowered(layout.cell, dtype, False, None)
        module, loop, *_ = tools.build(
            binding.LIBRARY,
            libraries.LOOP,
            engine.library(dtype),
            libraries.cell_library(kernels, dtype),  # so that it is compiled beside the others
            *(() if tools.recorded_stamp else self._libraries_for_later()),
        )
        return binding.load(module), Setup(
            Binder(layout, dtype, tools),
            {},
            tuple(np.dtype(name).num for name in layout.dtypes(dtype)),
            tuple(np.dtype(resolved(out.operand.dtype, dtype)).num for out in layout.cell.outputs),
            libraries.address_of(loop, "mklrnn_run"),
            self._engine_address(engine, tools),
            threads,
        )

    def _libraries_for_later(self) -> list[Library]:
        return []

    def _engine_address(self, engine: engines.Engine, tools: Toolchain) -> int:
        return engine.address(tools, self._dtype)


def libraries_for_any_size(layout: Layout, dtype: str) -> list[Library]:
    """Those that only a later, larger call or `explain` might need."""
    _, kernels = _lowered(layout.cell, dtype, False, None)
    may_be_long = any(not isinstance(run, int) for kernel in kernels for run in kernel.float32_runs)
    wide = [
        libraries.cell_library(_lowered(layout.cell, dtype, True, None)[1], dtype) for _ in range(may_be_long)
    ]
    return [engines.usual().library(dtype), instructions.LIBRARY, *wide]


@functools.lru_cache(maxsize=64)
def _lowered(
    cell: Cell, dtype: str, wide_sums: bool, fixed: runs.Fixed | None
) -> tuple[Program, list[codegen.KernelSource]]:
    program = lower(cell, dtype, wide_sums, fixed)
    return program, codegen.write_kernels(program)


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


def c_code(inputs: Sequence[str], outputs: Sequence[str], sub: Mapping[str, str]) -> str:
    """The body of an Op whose params are a `NativeCall`, for a linker that compiles a whole graph."""
    stores = "".join(
        f"Py_XSETREF({name}, (PyArrayObject*)Py_NewRef(PyTuple_GET_ITEM(results, {i})));\n"
        for i, name in enumerate(outputs)
    )
    return f"""{{
        PyObject* results = PyObject_CallFunctionObjArgs({sub["params"]}, {", ".join(inputs)}, NULL);
        if (!results) {sub["fail"]}
        {stores}
        Py_DECREF(results);
    }}"""
