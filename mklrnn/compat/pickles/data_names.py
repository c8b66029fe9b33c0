"""What a file of data may name, and with which arguments it may call it.

Each name is listed exactly. Where the real thing is not safe with all arguments of the listed types, as
NumPy's arrays and dtypes trust their states and Theano's types reach the compiler, a stand-in checks the
fields and builds the object anew.
"""

import argparse
import array
import collections
import copyreg
import datetime
import decimal
import fractions
import importlib
import optparse
import pathlib
import pickle
import random
import re
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .old_pickles import GPU_ARRAYS, keep_on_host
from .sparse import is_sparse


def refuse(what: str) -> NoReturn:
    raise pickle.UnpicklingError(
        f"it holds {what}, which is more than data. If you trust the file to run code, pass trusted=True"
    )


def _empty_array(kind: type, shape: object, dtype: object) -> np.ndarray:
    if kind not in (np.ndarray, np.matrix, np.recarray, np.memmap, np.char.chararray):
        refuse("an array of another class")
    return np.ndarray.__new__(kind, (0,), "S1" if kind is np.char.chararray else "b")


def _empty_masked_array(kind: type, base: type, shape: object, dtype: object) -> np.ndarray:
    return np.ma.MaskedArray(np.empty(0, "b"), np.empty(0, bool))


def _from_buffer(data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], order: str) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape, order=order)  # type: ignore[call-overload]


def _latin1(text: str, encoding: str) -> bytes:
    return text.encode("latin1") if encoding in ("latin1", "latin-1") else refuse(f"the codec {encoding}")


def _bit_generator(name: str = "MT19937") -> Any:
    if name not in ("MT19937", "PCG64", "PCG64DXSM", "SFC64"):
        refuse(f"the generator {name}")
    return getattr(np.random, name)(0)


def _random_state(name: str = "MT19937", constructor: object = None) -> Any:
    return np.random.RandomState(_bit_generator(name))


def _generator(name: str, constructor: object = None) -> Any:
    return np.random.Generator(_bit_generator(name))


class Fields:
    """The type, the container or the tag of a shared variable. It stays inert."""


class Shared:
    """Gives way to the shared variable, of whose state only the name, the type and the value are read."""


def built_shared(state: dict[str, Any]) -> Any:
    import theano

    kind, container, name = vars(state["type"]), vars(state["container"]), state.get("name")
    (value,) = container["storage"]
    if not isinstance(name, str | None):
        refuse("a shared variable whose name is no text")
    if is_sparse(type(value)):
        return importlib.import_module("theano.sparse").shared(value, name, borrow=True)
    if "broadcastable" in kind:
        pattern = tuple(map(bool, kind["broadcastable"]))
        is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"
        if not is_array or value.dtype.name != kind.get("dtype", "float32"):
            refuse("a shared variable whose value is not of its type")
        downcasts = container.get("allow_downcast")
        options = {"strict": bool(container.get("strict")), "allow_downcast": downcasts and True}
        if not pattern:
            return theano.shared(value[()], name, **options)
        return theano.shared(value, name, borrow=True, broadcastable=pattern, **options)
    return theano.shared(value, name, **({"borrow": True} if isinstance(value, np.ndarray) else {}))


_NUMBERS = (
    "bool_ float16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
)
AS_THEY_ARE = {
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
    "numpy": f"chararray dtype matrix memmap ndarray recarray record {_NUMBERS}",
    "numpy.core.multiarray": "scalar",
    "numpy.ma.core": "MaskedArray",
}
_PATHS = {
    "PosixPath": pathlib.PosixPath,
    "PurePosixPath": pathlib.PurePosixPath,
    "WindowsPath": pathlib.PureWindowsPath,  # The other cannot be made here.
    "PureWindowsPath": pathlib.PureWindowsPath,
}


def _each(value: Callable[..., Any], *names: str) -> dict[str, Callable[..., Any]]:
    return dict.fromkeys(names, value)


_GPU_MODULES = ("theano.sandbox.gpuarray.type", "theano.gpuarray.type")
STAND_INS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": _latin1,
    **{f"{module}.{x}": _PATHS[x] for module in ("pathlib", "pathlib._local", "pathlib2") for x in _PATHS},
    "numpy.matrixlib.defmatrix.matrix": np.matrix,
    "numpy.core.memmap.memmap": np.memmap,
    "numpy.core.records.record": np.record,
    **_each(np.recarray, "numpy.core.records.recarray", "numpy.rec.recarray"),
    **_each(np.char.chararray, "numpy.core.defchararray.chararray", "numpy.char.chararray"),
    "numpy.ma.MaskedArray": np.ma.MaskedArray,
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.ma.core._mareconstruct": _empty_masked_array,
    **_each(_random_state, "numpy.random.__RandomState_ctor", "numpy.random._pickle.__randomstate_ctor"),
    "numpy.random._pickle.__bit_generator_ctor": _bit_generator,
    "numpy.random._pickle.__generator_ctor": _generator,
    **_each(keep_on_host, *map(".".join, GPU_ARRAYS)),
    **_each(Shared, "theano.compile.sharedvalue.SharedVariable"),
    **_each(Shared, *(f"theano.tensor.sharedvar.{kind}SharedVariable" for kind in ("Tensor", "Scalar"))),
    **_each(Shared, "theano.tensor.shared_randomstreams.RandomStateSharedVariable"),
    **_each(Shared, "theano.sparse.sharedvar.SparseTensorSharedVariable"),
    **_each(Shared, "theano.sandbox.cuda.var.CudaNdarraySharedVariable"),
    **_each(Shared, *(f"{module}.GpuArraySharedVariable" for module in _GPU_MODULES)),
    **_each(Fields, "theano.gof.link.Container", "theano.gof.type.Generic"),
    **_each(Fields, "theano.gof.utils.scratchpad", "theano.gof.utils.ValidatingScratchpad"),
    **_each(Fields, "theano.tensor.basic.TensorType", "theano.tensor.type.TensorType"),
    **_each(Fields, "theano.sparse.type.SparseType", "theano.tensor.raw_random.RandomStateType"),
    **_each(Fields, "theano.sandbox.cuda.type.CudaNdarrayType"),
    **_each(Fields, *(f"{module}.GpuArrayType" for module in _GPU_MODULES)),
}
WITH_FIELDS = (Fields, argparse.Namespace, optparse.Values, types.SimpleNamespace, collections.OrderedDict)
_BLANK = (object, Shared, Fields, argparse.Namespace, optparse.Values, types.SimpleNamespace)


def _text(pattern: str) -> type:
    """A type whose instances are the strings that match."""

    class Matching(type):
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, str) and bool(re.fullmatch(pattern, value))

    return Matching("Text", (), {})


_RAW, _ITEMS, _NONE = (bytes, str), (list, tuple), type(None)
_SCALAR = np.float32(0).__reduce__()[0]
_INDEX = (int, float, str, np.generic, _NONE)

# The types of each argument. None of them stands for a size, or for more items
# than it holds, as a `range` does. What is not here may be mentioned, and not called.
_SIGNATURES: dict[Any, tuple[Any, ...]] = {
    **dict.fromkeys([*_BLANK, random.Random], ()),
    **dict.fromkeys([set, frozenset, collections.OrderedDict], (_ITEMS,)),
    **dict.fromkeys([bytes, bytearray], ((list, *_RAW), _text("latin-?1"))),
    **dict.fromkeys([datetime.date, datetime.datetime, datetime.time], (_RAW, datetime.tzinfo)),
    **dict.fromkeys([range, datetime.timedelta], (int, int, int)),
    **dict.fromkeys(_PATHS.values(), (str,) * 1000),
    **dict.fromkeys([_bit_generator, _random_state, _generator], (str, object)),
    complex: (float, float),
    slice: (_INDEX, _INDEX, _INDEX),
    collections.Counter: (dict,),
    collections.defaultdict: (object,),
    collections.deque: (_ITEMS, (int, _NONE)),
    copyreg._reconstructor: (type, type, (dict, _NONE)),  # type: ignore[attr-defined]
    datetime.timezone: (datetime.timedelta, str),
    decimal.Decimal: (str,),
    fractions.Fraction: ((int, _text(r"-?\d+(/\d+)?")), int),
    array.array: (str, (list, *_RAW)),
    array._array_reconstructor: (type, str, int, bytes),  # type: ignore[attr-defined]
    np.dtype: ((_text(r"[a-zA-Z]\d{0,8}"), type), int, int),
    _SCALAR: (np.dtype, (*_RAW, np.ndarray)),
    _latin1: (str, str),
    _empty_array: (type, object, object),
    _empty_masked_array: (type, type, object, object),
    _from_buffer: ((bytes, bytearray), np.dtype, tuple, str),
    keep_on_host: (np.ndarray, object),
}


def check_call(function: Any, arguments: Any) -> None:
    if not callable(function) or type(arguments) not in _ITEMS:
        raise pickle.UnpicklingError(f"it is damaged: it calls a {type(function).__name__}")
    signature = _SIGNATURES.get(function)
    if signature is None and not (isinstance(function, type) and is_sparse(function) and not arguments):
        refuse(f"a call of {function.__name__}")
    if len(arguments) > len(signature or ()) or not all(map(isinstance, arguments, signature or ())):
        refuse(f"a call of {function.__name__} that could fill the memory")
    if function is _SCALAR and (len(arguments) < 2 or getattr(arguments[1], "size", 1) != 1):
        refuse("a number without its value")
    if function is copyreg._reconstructor:  # type: ignore[attr-defined]
        kind, base, _ = arguments
        if not (kind in _BLANK or is_sparse(kind)) or base not in (object, dict):
            refuse(f"a {kind.__name__} that is made from a {base.__name__}")
