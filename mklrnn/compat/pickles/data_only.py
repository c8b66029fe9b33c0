"""An unpickler that builds only data, for files from strangers.

A file can call whatever it can name, with any arguments, and give any object a state. So each name is listed
exactly, and stands for something that is safe with all arguments. Where the real thing is not, as NumPy's
arrays and dtypes trust their states and Theano's types reach the compiler, a stand-in checks the fields and
builds the object anew.
"""

import _compat_pickle
import argparse
import collections
import math
import optparse
import pickle
import random
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .old_pickles import GPU_ARRAYS, Unpickler


def _refuse(what: str) -> NoReturn:
    raise pickle.UnpicklingError(
        f"it holds {what}, which is more than data. If you trust the file to run code, pass trusted=True"
    )


class _Name:
    """A class that a file may mention, and not call."""

    def __init__(self, kind: type) -> None:
        self._kind = kind

    def __call__(self, *arguments: Any) -> NoReturn:
        _refuse(f"a call of {self._kind.__name__}")


def _kind_of(name: Any) -> Any:
    if type(name) is not _Name:
        _refuse("an array of another class")
    return name._kind


def _empty_array(kind: Any, shape: Any, dtype: Any) -> np.ndarray:
    return np.ndarray.__new__(_kind_of(kind), (0,), "b")


def _empty_masked_array(kind: Any, base: Any, shape: Any, dtype: Any) -> np.ndarray:
    return np.ma.MaskedArray(np.empty(0, "b"), np.empty(0, bool))


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any) -> np.ndarray:
    if type(data) not in (bytes, bytearray):
        _refuse("a view of an array")
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _latin1(text: Any, encoding: Any) -> bytes:
    return (
        str.encode(text, "latin1") if encoding in ("latin1", "latin-1") else _refuse(f"the codec {encoding}")
    )


def _bit_generator(name: Any = "MT19937") -> Any:
    if name not in ("MT19937", "PCG64", "PCG64DXSM", "SFC64"):
        _refuse(f"the generator {name}")
    return getattr(np.random, name)(0)


def _check_position(state: Any) -> None:
    """NumPy reads the Mersenne Twister's words from there, unchecked."""
    position = state[2] if type(state) is tuple else state["state"].get("pos", 0)
    if not 0 <= position <= 624:
        _refuse("a random state with no such position")


def _built_dtype(plain: np.dtype[Any], state: Any) -> np.dtype[Any]:
    """From its description alone. The state also has sizes and flags, which NumPy would believe."""
    _, order, subarray, names, fields, size, *rest = state
    if subarray is not None:
        return np.dtype(subarray)
    if names is not None:
        formats, offsets = ([fields[name][i] for name in names] for i in (0, 1))
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
    if plain.kind in "mM":
        unit, count = rest[-1][1][:2]
        unit = unit.decode() if isinstance(unit, bytes) else unit
        plain = plain if unit == "generic" else np.dtype(f"{plain.kind}8[{count}{unit}]")
    return plain.newbyteorder(order)


class _Fields:
    """The type, the container or the tag of a shared variable. It stays inert."""


class _Shared:
    """Gives way to the shared variable, of whose state only the name, the type and the value are read."""


def _built_shared(state: dict[str, Any]) -> Any:
    import theano

    kind, container, name = vars(state["type"]), vars(state["container"]), state.get("name")
    (value,), name = container["storage"], name if name is None else str(name)
    if "broadcastable" in kind:
        pattern = tuple(map(bool, kind["broadcastable"]))
        is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"
        if not is_array or value.dtype.name != kind.get("dtype", "float32"):
            _refuse("a shared variable whose value is not of its type")
        downcasts = container.get("allow_downcast")
        options = {"strict": bool(container.get("strict")), "allow_downcast": downcasts and True}
        if not pattern:
            return theano.shared(value[()], name, **options)
        return theano.shared(value, name, borrow=True, broadcastable=pattern, **options)
    return theano.shared(value, name)


_NUMBERS = (
    "bool_ float16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
)
_AS_THEY_ARE = {
    "builtins": "bool bytearray bytes complex dict float frozenset int list object range set slice str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "copyreg": "_reconstructor",
    "argparse": "Namespace",
    "optparse": "Values",
    "types": "SimpleNamespace",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "array": "array _array_reconstructor",
    "random": "Random",
    "numpy": f"dtype {_NUMBERS}",
    "numpy.core.multiarray": "scalar",
}
_GPU_MODULES = ("theano.sandbox.gpuarray.type", "theano.gpuarray.type")
_STAND_INS: dict[tuple[str, str], Callable[..., Any]] = {
    ("_codecs", "encode"): _latin1,
    **{("numpy", kind.__name__): _Name(kind) for kind in (np.ndarray, np.matrix, np.recarray)},
    ("numpy.matrixlib.defmatrix", "matrix"): _Name(np.matrix),
    ("numpy.core.multiarray", "_reconstruct"): _empty_array,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("numpy.ma.core", "MaskedArray"): _Name(np.ma.MaskedArray),
    ("numpy.ma.core", "_mareconstruct"): _empty_masked_array,
    ("numpy.random", "__RandomState_ctor"): lambda: np.random.RandomState(0),
    ("numpy.random._pickle", "__bit_generator_ctor"): _bit_generator,
    ("numpy.random._pickle", "__randomstate_ctor"): lambda name, _=None: np.random.RandomState(
        _bit_generator(name)
    ),
    ("numpy.random._pickle", "__generator_ctor"): lambda name, _=None: np.random.Generator(
        _bit_generator(name)
    ),
    **dict.fromkeys(GPU_ARRAYS, lambda array, _=None: array),
    **dict.fromkeys(
        [
            ("theano.compile.sharedvalue", "SharedVariable"),
            ("theano.tensor.sharedvar", "TensorSharedVariable"),
            ("theano.tensor.sharedvar", "ScalarSharedVariable"),
            ("theano.tensor.shared_randomstreams", "RandomStateSharedVariable"),
            ("theano.sandbox.cuda.var", "CudaNdarraySharedVariable"),
            *((module, "GpuArraySharedVariable") for module in _GPU_MODULES),
        ],
        _Shared,
    ),
    **dict.fromkeys(
        [
            ("theano.gof.link", "Container"),
            ("theano.gof.type", "Generic"),
            ("theano.gof.utils", "scratchpad"),
            ("theano.gof.utils", "ValidatingScratchpad"),
            ("theano.tensor.basic", "TensorType"),
            ("theano.tensor.type", "TensorType"),
            ("theano.tensor.raw_random", "RandomStateType"),
            ("theano.sandbox.cuda.type", "CudaNdarrayType"),
            *((module, "GpuArrayType") for module in _GPU_MODULES),
        ],
        _Fields,
    ),
}
_WITH_FIELDS = (_Fields, argparse.Namespace, optparse.Values, types.SimpleNamespace, collections.OrderedDict)
_RANDOM = (np.random.RandomState, np.random.Generator, np.random.BitGenerator)


class DataUnpickler(Unpickler):
    dispatch = dict(Unpickler.dispatch)

    def find_class(self, module: str, name: str) -> Any:
        module, name = _compat_pickle.NAME_MAPPING.get((module, name), (module, name))
        module = _compat_pickle.IMPORT_MAPPING.get(module, module).replace("numpy._core.", "numpy.core.")
        if (module, name) in _STAND_INS:
            return _STAND_INS[module, name]
        if name not in _AS_THEY_ARE.get(module, "").split():
            self._check_format(module)
            _refuse(f"{module}.{name}")
        return super().find_class(module, name)

    def _load_reduce(self) -> None:
        function, arguments = self.stack[-2:]
        sized = (range, int) if function is bytes or function is bytearray else range
        if any(isinstance(x, sized) for x in arguments):
            _refuse("a call that could fill the memory")
        super()._load_reduce()

    def _load_build(self) -> None:
        instance, state = self.stack[-2:]
        if isinstance(instance, np.dtype | _Shared):
            new = _built_shared(state) if isinstance(instance, _Shared) else _built_dtype(instance, state)
            self.stack[-2:] = [new]
            key = next((key for key in reversed(self.memo) if self.memo[key] is instance), None)
            self.memo.update({} if key is None else {key: new})
        elif type(instance) in _WITH_FIELDS and type(state) is dict:
            vars(instance).update(self.stack.pop())
        else:
            if isinstance(instance, _RANDOM):
                _check_position(state)
            elif isinstance(instance, np.ndarray) and not instance.size:
                _, shape, dtype, _, data, *_ = state
                if dtype.hasobject and len(data) != math.prod(shape):
                    _refuse("an array that lacks some of its elements")
            elif type(instance) is not random.Random:
                _refuse(f"a state for a {type(instance).__name__}")
            super()._load_build()

    dispatch[pickle.REDUCE[0]] = _load_reduce  # type: ignore[assignment]
    dispatch[pickle.BUILD[0]] = _load_build  # type: ignore[assignment]
