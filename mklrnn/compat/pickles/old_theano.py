"""Turns the objects that Theano 0.7 to 1.0 pickled, on a CPU or a GPU, into those of Theano 1.0.5 on a CPU.

A pickled function holds its graph twice: as it was written, and as it was optimised for its machine. Only
the first is used. The second is full of Ops that are gone, so a class that is not found is no error until a
function needs it.
"""

import pickle
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import theano
from theano import gof
from theano.compile import function_module
from theano.sandbox.rng_mrg import mrg_uniform
from theano.tensor import TensorConstant, TensorType, TensorVariable, fscalar, tensor_copy
from theano.tensor.sharedvar import TensorSharedVariable
from theano.tensor.var import TensorConstantSignature

from ..gpu import NAMES, GpuDnnConvDesc, StandIn, expand
from ..repairs.function_copies import ONLY_ONCE
from ..repairs.threads import is_frozen_maker
from .old_ops import MOVED, inner_outputs, upgrade_node, upgrade_op

_GPU_MODULES = ("theano.sandbox.cuda", "theano.sandbox.gpuarray", "theano.gpuarray", "pygpu", "cuda_ndarray")
_TRANSFERS = ("HostFromGpu", "GpuFromHost", "GpuToGpu")


class MissingOp(gof.Op):
    """Stands in for what this Theano cannot restore. `description` says what it was."""

    description: str

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.__dict__.update(state if isinstance(state, dict) else {})

    def refuse(self, *arguments: object, **options: object) -> None:
        raise pickle.UnpicklingError(f"the graph needs {self.description}")

    make_node = make_thunk = perform = grad = __reduce_ex__ = refuse  # type: ignore[assignment]


class _PureLayout(gof.PureOp):
    """An object can take only a class whose first base has its layout, and a Scan is no `gof.Op`."""


class _GpuType(TensorType):
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = TensorType
        TensorType.__init__(self, state.get("dtype", "float32"), state["broadcastable"], state.get("name"))


# By the end of a GPU class's name.
_CPU_CLASSES = {
    "Type": _GpuType,
    "Variable": TensorVariable,
    "Constant": TensorConstant,
    "SharedVariable": TensorSharedVariable,
    "ConstantSignature": TensorConstantSignature,
    "Signature": TensorConstantSignature,
}
_ON_CPU = {prefix + kind: cpu for prefix in ("CudaNdarray", "GpuArray") for kind, cpu in _CPU_CLASSES.items()}


class Upgrader:
    """Turns the objects of one pickle into today's, as they are read."""

    def __init__(self) -> None:
        # Whether these are wanted is known only at the end: a scan's inner function, for one, is not.
        self._functions: dict[function_module.Function, tuple[Any, list[Any], bool]] = {}
        self._fgraphs: list[gof.FunctionGraph] = []
        self._makers: list[Any] = []
        self._transfers: set[gof.Apply] = set()
        self._gpu_draws: list[gof.Apply] = []
        self._stand_ins: list[gof.Apply] = []

    def find(self, module: str, name: str, lookup: Callable[[str, str], Any]) -> Any:
        """What a name of an old Theano means now."""
        if name == "_constructor_Function":
            return self._function
        if name == "_constructor_FunctionMaker":
            return lambda arguments: SimpleNamespace(**arguments)
        if (module, name) in MOVED:
            return lookup(*MOVED[module, name])
        if module.startswith(_GPU_MODULES) or "cuda_convnet" in module or name.upper().startswith("GPU"):
            found = _ON_CPU.get(name) or NAMES.get(name)
            return found or _missing_op(name, f"{module}.{name}, which runs only on a GPU")
        try:
            return lookup(module, name)
        except (ImportError, AttributeError):
            return _missing_op(name, f"{module}.{name}, which Theano {theano.__version__} does not have")

    def restore(self, instance: Any, state: Any) -> bool:
        """Give `instance` its state, unless it needs nothing but the usual way."""
        if not isinstance(state, dict):
            return False
        if isinstance(instance, gof.Apply):
            vars(instance).update(state)
            if "fgraph" not in state:
                self._upgrade_node(instance)
        elif isinstance(instance, gof.PureOp):
            self._upgrade_op(instance, state)
        elif isinstance(instance, gof.type.CDataType):  # Later releases added attributes.
            vars(instance).update(vars(gof.type.CDataType(state["ctype"])) | state)
        elif isinstance(instance, gof.FunctionGraph):
            vars(instance).update(state)
            self._fgraphs.append(instance)
        else:
            return False
        return True

    def finish(self) -> None:
        for node in self._gpu_draws:
            _draw_on_cpu(node)
        with theano.change_flags(compute_test_value="off"):
            for node in self._stand_ins:
                expand(node)
        unused = {
            maker.fgraph for maker in self._makers if hasattr(maker, "fgraph") and not is_frozen_maker(maker)
        }
        for fgraph in self._fgraphs:
            if fgraph not in unused:
                fgraph.__setstate__({})
        for function, (maker, storage, trust_input) in self._functions.items():
            with theano.change_flags(compute_test_value="off"):
                new_maker = maker if is_frozen_maker(maker) else _rebuild_maker(maker)
                made = new_maker.create(storage)
            vars(function).update(vars(made), trust_input=trust_input)

    def _function(self, maker: Any, storage: list[Any], values: object, trust_input: bool = False) -> Any:
        self._makers.append(maker)
        if not theano.config.unpickle_function:
            return None
        function = function_module.Function.__new__(function_module.Function)
        self._functions[function] = maker, storage, trust_input
        return function

    def _upgrade_op(self, op: Any, state: dict[str, Any]) -> None:
        if inner_outputs(op, state):
            for name in ("fn", "_fn"):
                self._functions.pop(state.pop(name, None), None)
        try:
            upgrade_op(op, state)
        except Exception as error:
            name = type(op).__name__
            missing = _missing_op(name, f"a {name} that cannot be restored: {error!r}")
            op.__class__ = missing if isinstance(op, gof.Op) else type(name, (_PureLayout, missing), {})

    def _upgrade_node(self, node: gof.Apply) -> None:
        # A variable that the reading has entered and not yet left has no attributes.
        node.inputs = [
            x.owner.inputs[0] if getattr(x, "owner", None) in self._transfers else x for x in node.inputs
        ]
        missing = type(node.op).__name__ if isinstance(node.op, MissingOp) else None
        if missing in _TRANSFERS:
            node.op = tensor_copy
            self._transfers.add(node)
        elif missing == "GPU_mrg_uniform":
            self._gpu_draws.append(node)
        elif isinstance(node.op, StandIn) and not isinstance(node.op, GpuDnnConvDesc):
            self._stand_ins.append(node)
        else:
            upgrade_node(node)


def _missing_op(name: str, description: str) -> type:
    return type(name, (MissingOp,), {"description": description})


def _draw_on_cpu(node: gof.Apply) -> None:
    """The first GPU backend had only float32, and kept each stream's six integers in a float vector."""
    state = node.inputs[0]
    if isinstance(state, TensorSharedVariable):
        if state.dtype == "float32":
            # In place: the next state and the containers have the same type object.
            TensorType.__init__(state.type, "int32", (False, False))
            state.container.storage[0] = state.container.storage[0].view("int32").reshape(-1, 6)
        node.op = mrg_uniform(node.op.output_type)


def _ops_in_graph(variables: list[gof.Variable]) -> Iterator[Any]:
    for node in gof.graph.io_toposort([], variables):
        yield node.op
        yield from _ops_in_graph(inner_outputs(node.op, vars(node.op)))


def _variables_of(outputs: Any) -> list[gof.Variable]:
    """`outputs` is what `theano.function` takes: None, one variable or `Out`, or several."""
    return [getattr(x, "variable", x) for x in gof.utils.flatten(outputs) if x is not None]


def _rebuild_maker(stored: Any) -> function_module.FunctionMaker:
    """For the inputs and outputs of a stored maker, in the default mode of this process."""
    outputs = stored.outputs
    if getattr(stored, "return_none", False):
        outputs = None
    elif getattr(stored, "unpack_single", False):
        (outputs,) = outputs
    updates = [x.update for x in stored.inputs if x.update is not None]
    for op in _ops_in_graph(_variables_of(outputs) + updates):
        if isinstance(op, MissingOp):
            raise pickle.UnpicklingError(
                f"a function in the pickle needs {op.description}; "
                "THEANO_FLAGS=unpickle_function=False reads the rest, with None for each function"
            )
    for x in stored.inputs:
        vars(x).setdefault("shared", isinstance(x.variable, theano.compile.SharedVariable))
        # Theano takes a Python float, such as a learning rate, only for a scalar of today's floatX.
        if x.variable.type == fscalar and x.allow_downcast is None and theano.config.floatX != "float32":
            x.allow_downcast = True
    mode = theano.compile.get_default_mode()
    if stored.accept_inplace:
        mode = mode.excluding(*ONLY_ONCE)
    maker_class = getattr(mode, "function_maker", function_module.FunctionMaker)
    return maker_class(
        stored.inputs,
        outputs,
        mode,
        accept_inplace=stored.accept_inplace,
        on_unused_input="ignore",
        output_keys=getattr(stored, "output_keys", None),
        name=getattr(stored, "name", None),
    )
