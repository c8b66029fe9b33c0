"""Joins the compiled code to Theano: its settings, its thunks and its linkers."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import shlex
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import theano
from theano import gof

from ..cell.ir.layout import Layout
from ..compat.build import no_compiler
from ..compat.fallbacks import report_fallback
from ..compat.repairs.threads import is_frozen_maker
from ..kernel.build import engines, instructions, settings
from ..kernel.build.toolchain import NotBuilt, NotWritten, SetupError, Toolchain
from ..kernel.call import Storage
from ..kernel.variants import Promises
from .formats import CodedConstant

Thunk = Callable[[], None]

# The tag of a node whose large products may round their operands to bfloat16.
ROUNDS = "mklrnn_bfloat16"

# The graph of the frozen function that is being linked, if any.
_frozen_graph = contextvars.ContextVar[Any]("frozen_graph", default=None)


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
        with contextlib.suppress(OSError):  # only another machine needs it
            _leave_record(tools)
    return tools


def register() -> None:
    stock_create, stock_link = theano.compile.FunctionMaker.create, gof.LocalLinker.make_thunk
    settings_of: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()

    @functools.wraps(stock_create)
    def create(maker: Any, *arguments: Any, **options: Any) -> Any:
        toolchain()  # so that a function with no Op of ours leaves a record too
        settings_of.pop(maker.linker, None)
        # The step of a scan is linked within its function.
        token = _frozen_graph.set(maker.fgraph if is_frozen_maker(maker) else _frozen_graph.get())
        try:
            return stock_create(maker, *arguments, **options)
        finally:
            _frozen_graph.reset(token)

    @functools.wraps(stock_link)
    def make_thunk(linker: Any, *arguments: Any, **options: Any) -> Any:
        # A function is linked again for each further thread that calls it, which must get the same bits.
        with settings.settled_in(settings_of.setdefault(linker, {})):
            return stock_link(linker, *arguments, **options)

    theano.compile.FunctionMaker.create, gof.LocalLinker.make_thunk = create, make_thunk


def _leave_record(tools: Toolchain) -> None:
    if not no_compiler.read_record(path := tools.folder / f"compiler-{tools.fingerprint}.json"):
        features = instructions.required_features(tools)
        if tools.is_native:  # an old kernel does not name all that the processor has
            features &= no_compiler.processor_features()
        tools.publish(path, no_compiler.new_record(tools.stamp, features))


def builds_for_any_size() -> bool:
    """Whether the cache may be meant for a server with no compiler.

    That is so if the function is frozen, or if the flags name a processor. Any other function compiles only
    what its calls need, and so gives its first result sooner.
    """
    tools = toolchain()
    return not tools.recorded_stamp and (_frozen_graph.get() is not None or not tools.is_native)


def promises(layout: Layout, node: gof.Apply) -> Promises:
    """A frozen function has the sizes that its constants settle. In any other, each shape may change."""
    if (graph := _frozen_graph.get()) is None:
        return Promises()
    constants = {i: x.data for i, x in enumerate(node.inputs) if isinstance(x, gof.Constant)}
    return Promises(layout.settled_by(constants), any(isinstance(x, CodedConstant) for x in graph.variables))


@contextlib.contextmanager
def linking() -> Iterator[None]:
    """Around the making of a C thunk. On a `NotImplementedError`, Theano takes the Op's `perform`."""
    if not theano.config.cxx:
        raise NotImplementedError("no C++ compiler")
    try:
        yield
    except NotWritten as error:
        raise SetupError(*error.args) from None
    except NotBuilt as error:
        report_miss(error)
        raise


def report_miss(error: Exception) -> None:
    if no_compiler.adopted():
        no_compiler.report_miss()
    else:
        report_fallback("not-in-the-cache", f"a part of this function runs slowly in Python: {error}")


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
    node: gof.Apply,
    storage_map: Mapping[Any, Any],
    compute_map: Mapping[Any, Any],
    at_first_call: bool = False,
) -> Thunk:
    """A thunk as Theano makes them: its C virtual machine calls `cthunk` with no Python in between.

    `compiled` is as `NativeCall.on_storage`. A call for which the cache lacks a library takes `perform`.
    """
    inputs, outputs = (tuple(storage_map[x] for x in side) for side in (node.inputs, node.outputs))
    in_python = SpareThunk(python_thunk, node, inputs, outputs)

    def on_miss(error: Exception) -> None:
        if not isinstance(error, NotBuilt):
            raise error
        report_miss(error)
        in_python()

    ready = functools.cache(lambda: compiled(inputs, outputs, on_miss))

    def thunk() -> None:
        try:
            module, cthunk = ready()
            module.call_thunk(cthunk)
        except NotBuilt as error:
            on_miss(error)
        for output in node.outputs:
            compute_map[output][0] = True

    vars(thunk).update(inputs=list(inputs), outputs=list(outputs), lazy=False)
    if not at_first_call:
        vars(thunk).update(binding=ready()[0], cthunk=ready()[1])
    return thunk


def python_thunk(node: gof.Apply, storage_map: Any, compute_map: Any) -> Any:
    return node.op.make_thunk(node, storage_map, compute_map, [], impl="py")


class SpareThunk:
    """Another thunk for a node, on the same storage. `make`, as `python_thunk`, runs at the first call."""

    def __init__(self, make: Callable[..., Any], node: gof.Apply, inputs: Storage, outputs: Storage) -> None:
        self._make, self._node, self._inputs, self._outputs = make, node, inputs, outputs

    @functools.cached_property
    def _thunk(self) -> Any:
        storage = dict(zip(self._node.inputs + self._node.outputs, self._inputs + self._outputs, strict=True))
        return self._make(self._node, storage, {variable: [True] for variable in storage})

    def __call__(self) -> None:
        for stored in self._outputs:  # which may hold an input of the last call
            stored[0] = None
        self._thunk()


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
