"""Python 2's classes: how one is made, what its special methods meant, and the classic ones."""

import operator
import sys
import types
import weakref
from collections.abc import Callable, Mapping, Set
from typing import Any

# By the `id` of each class that translated code has made, whether it is classic: not derived from `object`.
IS_CLASSIC: dict[int, bool] = {}

_METHODS: weakref.WeakSet[Any] = weakref.WeakSet()
_BRIDGES: set[int] = set()


def make_class(name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
    """The metaclass of every `class` statement, which finds the real one."""
    cell, path = members.pop("__classcell__", None), members.pop("__qualname__", name)
    of_module = None if bases else sys._getframe(1).f_globals.get("__metaclass__")
    metaclass = members.get("__metaclass__", of_module)
    is_classic = metaclass is None and all(IS_CLASSIC.get(id(base)) for base in bases)
    parents = bases
    if is_classic:
        parents = tuple(x for i, x in enumerate(bases) if not any(issubclass(y, x) for y in bases[i + 1 :]))
        for ignored in "__getattribute__", "__new__", "__slots__":
            members.pop(ignored, None)
        properties = {key: x for key, x in members.items() if type(x) is property}
        members |= {key: _ClassicProperty(x.fget, x.fset, x.fdel) for key, x in properties.items()}
    slots = members.get("__slots__")
    if isinstance(slots, list | tuple) and members.keys() & slots:  # A member took the place of its slot.
        members["__slots__"] = [slot for slot in slots if slot not in members]
    refuses_hash = members.get("__hash__", True) is None

    def fill(namespace: Any) -> None:
        for key, value in members.items():
            namespace[key] = value

    cls = types.new_class(name, parents, {"metaclass": metaclass} if metaclass else {}, fill)
    if cell is not None:
        cell.cell_contents = cls
    if isinstance(cls, type) and id(cls) not in IS_CLASSIC:
        if cls.__name__ == name:
            type.__setattr__(cls, "__qualname__", path)
        if slots is not None:
            type.__setattr__(cls, "__slots__", slots)
        if is_classic and len(bases) > 1:
            _search_depth_first(cls, bases)
        old_class(cls, is_classic, refuses_hash)
    return cls


def _search_depth_first(cls: type, bases: tuple[type, ...]) -> None:
    """In a diamond, the first base and all that it inherits came before the second."""
    for name in {name for base in cls.__mro__[1:-1] for name in vars(base)} - vars(cls).keys():
        first = next(filter(None, (_definer(base, name) for base in bases)), None)
        if first is not None and first is not _definer(cls, name):
            setattr(cls, name, vars(first)[name])


def _definer(cls: type, name: str) -> type | None:
    """The class whose own source gave `cls` this member."""
    return next((x for x in cls.__mro__[:-1] if name in vars(x) and id(vars(x)[name]) not in _BRIDGES), None)


class _ClassicProperty(property):
    """An assignment passed the setter by, and the value then hid the getter."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        is_hidden = isinstance(instance, InstanceType) and self.name in vars(instance)
        return vars(instance)[self.name] if is_hidden else super().__get__(instance, owner)

    def __set__(self, instance: Any, value: Any) -> None:
        if isinstance(instance, InstanceType):
            vars(instance)[self.name] = value
        else:
            super().__set__(instance, value)


def _bridge(function: Any) -> Any:
    """Marks a method that stands for Python 2's rules, and so gives way to one of the program's."""
    _BRIDGES.add(id(function))
    return function


def _comparing(compare: Callable[[Any, Any], Any]) -> Any:
    def by_cmp(left: Any, right: Any) -> Any:
        if hasattr(type(left), "__cmp__"):
            order = left.__cmp__(right)
            return order if order is NotImplemented else compare(order, 0)
        pair = left.__coerce__(right) if hasattr(type(left), "__coerce__") else None
        return compare(*pair) if isinstance(pair, tuple) and pair[0] is not left else NotImplemented

    return _bridge(by_cmp)


def _delegating(name: str, otherwise: Callable[..., Any]) -> Any:
    def delegate(self: Any, *arguments: Any) -> Any:
        try:
            method = self.__getattr__(name)
        except Exception:
            method = None
        return method(*arguments) if callable(method) else otherwise(self, *arguments)

    return _bridge(delegate)


_COMPARISONS = {f"__{name}__": _comparing(getattr(operator, name)) for name in "eq ne lt le gt ge".split()}
_RENAMED = {
    "next": ("__next__", lambda method: method),
    "__nonzero__": ("__bool__", lambda method: lambda self: bool(self.__nonzero__())),
}
_length = _delegating("__len__", lambda self: 1)
# A classic class asked its `__getattr__` for special methods too. These are the ones that have a default.
_DELEGATED = {
    **{x: _delegating(x, getattr(object, x)) for x in ("__hash__", "__repr__", "__str__")},
    **{name: _delegating(name, bridge) for name, bridge in _COMPARISONS.items()},
    "__bool__": _delegating("__bool__", lambda self: bool(getattr(type(self), "__len__", _length)(self))),
}
_item_of_error = _bridge(lambda self, index: self.args[index])
OLD_METHODS = {*_RENAMED, "__cmp__", "__coerce__", "__eq__"}


def old_class(cls: Any, is_classic: bool = False, refuses_hash: bool = False) -> Any:
    """Give a class the special methods that mean what its old ones meant."""
    if not isinstance(cls, type):
        return cls
    if id(cls) not in IS_CLASSIC:
        IS_CLASSIC[id(cls)] = is_classic
        weakref.finalize(cls, IS_CLASSIC.pop, id(cls)).atexit = False
        if "__eq__" in vars(cls) and vars(cls).get("__hash__", True) is None and not refuses_hash:
            type.__delattr__(cls, "__hash__")  # Defining equality did not take the hash away.
    _METHODS.update(value for value in vars(cls).values() if type(value) is types.FunctionType)
    added = {"__getitem__": _item_of_error} if issubclass(cls, BaseException) else {}
    if _definer(cls, "__cmp__") or _definer(cls, "__coerce__"):
        added |= _COMPARISONS
    elif hasattr(cls, "__getattr__") and IS_CLASSIC[id(cls)]:
        added |= _DELEGATED
    elif id(_definer(cls, "__eq__")) in IS_CLASSIC and not issubclass(cls, Mapping | Set):
        added["__ne__"] = _COMPARISONS["__ne__"]  # `!=` did not ask `__eq__`.
    for name in {*added, *_COMPARISONS}:
        definer = _definer(cls, name)
        if name in added and definer in (None, int):  # An `int` had only `__cmp__`.
            type.__setattr__(cls, name, added[name])
        elif definer is not None and id(getattr(cls, name)) in _BRIDGES:
            type.__setattr__(cls, name, vars(definer)[name])
    for old, (new, adapted) in _RENAMED.items():
        if callable(vars(cls).get(old)) and _definer(cls, new) is not cls:
            type.__setattr__(cls, new, adapted(vars(cls)[old]))
    return cls


def is_method(value: object) -> bool:
    """`inspect.ismethod`. A function was a method when it was taken from its class, too."""
    return isinstance(value, types.MethodType) or (type(value) is types.FunctionType and value in _METHODS)


def name_of_class(cls: type) -> str:
    """`str(cls)`, by which programs tell types apart."""
    name = f"{cls.__module__}.{cls.__name__}"
    if id(cls) in IS_CLASSIC:
        return name if IS_CLASSIC[id(cls)] else f"<class '{name}'>"
    if cls.__module__.startswith(("builtins", __package__)):
        return f"<type '{cls.__name__}'>"
    return f"<type '{name}'>" if cls.__module__ == "numpy" else repr(cls)


class _Checking(type):
    def __instancecheck__(cls, value: object) -> bool:
        return IS_CLASSIC.get(id(type(value)), False)


InstanceType = _Checking("instance", (), {})


class StandardError(Exception):
    """In an `except`, it stands for `STANDARD_ERRORS`, which leave out a program's own exceptions."""


_BUILT_IN = [x for x in Exception.__subclasses__() if x.__module__ == "builtins"]
STANDARD_ERRORS = (StandardError, *(x for x in _BUILT_IN if x.__name__.endswith("Error")))


def slice_method(verb: str, owner: Any) -> Callable[..., Any]:
    """`__getslice__` and its like, of a built-in sequence. `owner` may also be its type, or a `super`."""
    name = f"__{verb}item__"
    owner = getattr(owner, "__self__", owner) if isinstance(owner, super) else owner
    cls = owner if isinstance(owner, type) else type(owner)
    base = next((x for x in cls.__mro__ if id(x) not in IS_CLASSIC and name in vars(x)), dict)
    if not (issubclass(base, list | tuple | str) or base.__module__ == "numpy"):
        raise AttributeError(name)

    def method(self: Any, start: int, stop: int, *value: Any) -> Any:
        return getattr(base, name)(self, slice(max(start, 0), max(stop, 0)), *value)

    return method if owner is cls else method.__get__(owner)


class Sliced:
    """Sends `owner[i:j]` to the slice methods, or else to `plain`. An omitted end is 0 or `maxint`."""

    def __init__(self, owner: Any, plain: Any) -> None:
        self._owner, self._plain = owner, plain

    def _send(self, verb: str, key: slice, *value: Any) -> Any:
        owner, plain = self._owner, getattr(operator, f"{verb}item")
        ends = [0 if key.start is None else key.start, sys.maxsize if key.stop is None else key.stop]
        is_classic = isinstance(owner, InstanceType)
        name = f"__{verb}slice__"
        method = getattr(owner, name) if hasattr(type(owner), name) else None
        if method is None and isinstance(owner, list | tuple | str):
            method = slice_method(verb, owner)
        if not (method or is_classic) or not all(hasattr(end, "__index__") for end in ends):
            return plain(self._plain, key, *value)
        if hasattr(owner, "__len__"):
            ends = [end + len(owner) if end < 0 else end for end in map(operator.index, ends)]
        return method(*ends, *value) if method else plain(owner, slice(*ends), *value)

    def __getitem__(self, key: slice) -> Any:
        return self._send("get", key)

    def __setitem__(self, key: slice, value: Any) -> None:
        self._send("set", key, value)

    def __delitem__(self, key: slice) -> None:
        self._send("del", key)
