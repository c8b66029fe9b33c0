"""An unpickler that builds only data, for files from strangers.

A file can call whatever it can name, with any arguments, and give any object a state or further items. So
each opcode that does one of these is checked first.
"""

import _compat_pickle
import collections
import math
import pickle
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .arrays import built_dtype
from .data_names import AS_THEY_ARE, STAND_INS, WITH_FIELDS, Shared, built_shared, check_call, refuse
from .limits import MAX_DEPTH, Handler, LimitedUnpickler, Nest
from .old_pickles import Unpickler
from .sparse import entries_of, is_sparse, sparse_class

# Calls and states copy their arguments, and a file can refer to one argument many times.
MAX_GROWTH, FREE_BYTES = 64, 1 << 24
_ITEM_BYTES = 32

_LISTS = (list, collections.deque)
_DICTS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
_SIZED = (bytes, str, np.ndarray)
_REBUILT = (np.dtype, Shared)
_RANDOM = (np.random.RandomState, np.random.Generator, np.random.BitGenerator)
_FREED_BY_RECURSION = (np.ndarray, collections.deque, collections.defaultdict)
_REFUSED = pickle.NEWOBJ_EX + pickle.EXT1 + pickle.EXT2 + pickle.EXT4 + pickle.READONLY_BUFFER


def _check_position(state: Any) -> None:
    """NumPy reads the Mersenne Twister's words from there, unchecked."""
    position = state[2] if type(state) is tuple else state["state"].get("pos", 0)
    if not 0 <= position <= 624:
        refuse("a random state with no such position")


def _filling(opcode: bytes, kinds: tuple[type, ...], count: int | None = None) -> Handler:
    """For an opcode that puts `count` items, or all since the mark, into the container before them."""
    stock = LimitedUnpickler.dispatch[opcode[0]]

    def load(self: "DataUnpickler") -> None:
        stack = self.stack
        holder, items = (stack[-count - 1], stack[-count:]) if count else (self.metastack[-1][-1], stack)
        if type(holder) not in kinds and type(entries_of(holder)) not in kinds:
            refuse(f"items for a {type(holder).__name__}")
        self._hold(holder, items)
        stock(self)

    return load


def _collecting(opcode: bytes) -> Handler:
    """For an opcode that makes a container of all items since the mark."""
    stock = LimitedUnpickler.dispatch[opcode[0]]

    def load(self: "DataUnpickler") -> None:
        items = self.stack
        stock(self)
        self._hold(self.stack[-1], items)

    return load


def _calling(opcode: bytes) -> Handler:
    """For an opcode that follows a callable and a tuple of arguments."""
    stock = LimitedUnpickler.dispatch[opcode[0]]

    def load(self: "DataUnpickler") -> None:
        function, arguments = self.stack[-2:]
        check_call(function, arguments)
        items = self._copied(arguments)
        stock(self)
        self._hold(self.stack[-1], items)

    return load


class DataUnpickler(LimitedUnpickler):
    dispatch = dict(LimitedUnpickler.dispatch)
    max_open = MAX_DEPTH
    _copied_bytes = 0
    _late_depth = 0  # What was added to objects after they were placed in others.

    def find_class(self, module: str, name: str) -> Any:
        module, name = _compat_pickle.NAME_MAPPING.get((module, name), (module, name))
        module = _compat_pickle.IMPORT_MAPPING.get(module, module).replace("numpy._core.", "numpy.core.")
        if found := STAND_INS.get(f"{module}.{name}") or sparse_class(module, name):
            return found
        if name not in AS_THEY_ARE.get(module, "").split():
            self._check_format(module)
            refuse(f"{module}.{name}")
        return super().find_class(module, name)

    def _hold(self, holder: object, items: Iterable[object]) -> None:
        depth, _ = self._place(items)
        if depth == 1 and type(holder) in (list, dict):
            return
        nest = self._nests.get(id(holder))
        if nest is None:
            self._nests[id(holder)] = Nest(holder, depth)
            if type(holder) is frozenset:
                self._measure_tuple(holder)
        elif not nest.is_placed:
            nest.depth = max(nest.depth, depth)
        elif isinstance(holder, _FREED_BY_RECURSION) and (added := depth - nest.depth - nest.late_depth) > 0:
            nest.late_depth += added
            self._late_depth += added
        if depth > 1:
            self._check_depth(depth + self._late_depth)

    def _spend(self, size: int) -> None:
        self._copied_bytes += size
        if self._copied_bytes > FREE_BYTES + MAX_GROWTH * self._stream.position:
            raise pickle.UnpicklingError(f"its objects declare more than {MAX_GROWTH} times its size")

    def _copied(self, arguments: Iterable[Any]) -> list[Any]:
        """Counts the bytes that a copy takes, and returns what it may hold."""
        items, size = [*arguments], 0
        for argument in arguments:
            kind = type(argument)
            if kind is tuple or kind is list or kind in _DICTS:
                size += _ITEM_BYTES * len(argument)
                items += argument
            elif kind is not int and isinstance(argument, _SIZED):
                size += argument.nbytes if isinstance(argument, np.ndarray) else len(argument)
        self._spend(size)
        return items

    def _instantiate(self, klass: Any, arguments: Sequence[Any]) -> None:
        check_call(klass, arguments)
        items = self._copied(arguments)
        super()._instantiate(klass, arguments)  # type: ignore[misc]
        self._hold(self.stack[-1], items)

    def _check_array(self, state: Any) -> None:
        _, shape, dtype, _, data, *_ = state
        if type(shape) is not tuple or len(shape) > 32 or not isinstance(dtype, np.dtype) or dtype.shape:
            refuse("an array without a shape or a dtype")
        size = math.prod(map(int.__index__, shape))
        if dtype.hasobject and len(data) != size:
            refuse("an array that lacks some of its elements")
        self._spend(max(size, 1) * max(dtype.itemsize, 1))

    def _load_build(self) -> None:
        instance, state = self.stack[-2:]
        if type(state) not in (tuple, dict):
            refuse(f"a {type(state).__name__} for a state")
        items = self._copied(state.values() if type(state) is dict else state)
        if isinstance(instance, np.ndarray) and not instance.size:
            self._check_array(state)
            Unpickler._load_build(self)
        elif isinstance(instance, _REBUILT):
            new = built_shared(state) if isinstance(instance, Shared) else built_dtype(instance, state)
            self.stack[-2:] = [new]
            key = next((key for key in reversed(self.memo) if self.memo[key] is instance), None)
            self.memo.update({} if key is None else {key: new})
        elif type(instance) in WITH_FIELDS and type(state) is dict:
            vars(instance).update(self.stack.pop())
        else:
            if isinstance(instance, _RANDOM):
                _check_position(state)
            elif is_sparse(type(instance)):
                lists = state.get("rows", ())  # Those of a `lil_matrix`.
                self._spend(_ITEM_BYTES * (len(lists) + sum(map(len, lists))))
            elif type(instance) is not random.Random:
                refuse(f"a state for a {type(instance).__name__}")
            super()._load_build()
        if not isinstance(instance, np.dtype):  # It has limits of its own.
            self._hold(self.stack[-1], items)

    def _keep_own_attributes(self, matrix: Any, state: dict[str, Any]) -> None:
        """They could be among those that SciPy believes."""

    def _refuse_opcode(self) -> None:
        refuse(f"the opcode {self._opcode!r}")

    dispatch[pickle.BUILD[0]] = _load_build
    dispatch[pickle.APPEND[0]] = _filling(pickle.APPEND, _LISTS, 1)
    dispatch[pickle.APPENDS[0]] = _filling(pickle.APPENDS, _LISTS)
    dispatch[pickle.SETITEM[0]] = _filling(pickle.SETITEM, _DICTS, 2)
    dispatch[pickle.SETITEMS[0]] = _filling(pickle.SETITEMS, _DICTS)
    dispatch[pickle.ADDITEMS[0]] = _filling(pickle.ADDITEMS, (set,))
    dispatch.update({opcode[0]: _collecting(opcode) for opcode in (pickle.LIST, pickle.DICT)})
    dispatch.update({opcode[0]: _calling(opcode) for opcode in (pickle.REDUCE, pickle.NEWOBJ)})
    dispatch.update(dict.fromkeys(_REFUSED, _refuse_opcode))
