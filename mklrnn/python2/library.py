"""The modules that Python 2 had, and the members of modules that are gone or have changed."""

import hashlib
import importlib
import pkgutil
import sys
from functools import cache, partial, update_wrapper
from types import ModuleType
from typing import Any

from .dicts import Counter, Dict, defaultdict
from .files import MemoryFile, open_file
from .objects import InstanceType, is_method
from .operators import divide
from .sets import FrozenSet, Set
from .syntax import RENAMED_MODULES, SPLIT_MODULES
from .wrappers import ARRAYS, HEAPS, WRAPPED, each, on_bytes

_CLASSES = f"{__package__}.classes:"
_OF_HEAPQ = "heapify heappop heappush heappushpop heapreplace nlargest nsmallest".split()
_OF_STR = (
    "count find index ljust lower lstrip replace rfind rjust rsplit rstrip split strip upper zfill".split()
)

# The members that are gone, or are replaced outright. Text is a name to import.
_REPLACED: dict[tuple[str, str], Any] = {
    **{("pickle", name): ARRAYS + name for name in ("Unpickler", "load", "loads")},
    ("numpy", "load"): ARRAYS + "load_arrays",
    ("numpy", "divide"): ARRAYS + "divide",
    ("io", "BytesIO"): MemoryFile,
    ("os", "fdopen"): open_file,
    ("os", "getcwdu"): "os:getcwd",
    ("sys", "maxint"): sys.maxsize,
    ("sys", "setdefaultencoding"): lambda encoding: None,
    ("operator", "div"): divide,
    ("operator", "isCallable"): callable,
    ("itertools", "ifilter"): filter,
    ("itertools", "ifilterfalse"): "itertools:filterfalse",
    ("itertools", "imap"): map,
    ("itertools", "izip"): zip,
    ("itertools", "izip_longest"): "itertools:zip_longest",
    **{("string", name): f"string:ascii_{name}" for name in ("letters", "lowercase", "uppercase")},
    **{("string", name): getattr(str, name) for name in _OF_STR},
    ("string", "atof"): float,
    **each("string", "atoi atol", int),
    ("string", "join"): lambda words, sep=" ": sep.join(words),
    ("string", "maketrans"): partial(on_bytes, bytes.maketrans),
    **{
        ("configparser", name): _CLASSES + name
        for name in ("ConfigParser", "RawConfigParser", "SafeConfigParser")
    },
    ("subprocess", "Popen"): _CLASSES + "Popen",
    ("collections", "Counter"): Counter,
    ("collections", "defaultdict"): defaultdict,
    **{("heapq", name): HEAPS + name for name in _OF_HEAPQ},
    ("queue", "PriorityQueue"): HEAPS + "PriorityQueue",
    **{("types", f"{kind.__name__.title()}Type"): kind for kind in (float, int, list, slice, tuple, type)},
    **each("types", "DictType DictionaryType", Dict),
    **each("types", "ClassType", type),
    **each("types", "InstanceType", InstanceType),
    **each("inspect", "ismethod", is_method),
    **each("md5", "md5 new", partial(on_bytes, hashlib.md5)),
    **each("sha", "new sha", partial(on_bytes, hashlib.sha1)),
    **each("types", "BooleanType", bool),
    **each("types", "LongType", int),
    **each("types", "StringType UnicodeType", str),
    **each("types", "StringTypes", (str,)),
    ("queue", "heapq"): "heapq:",
    ("StringIO", "StringIO"): MemoryFile,
    ("cStringIO", "StringIO"): MemoryFile,
    ("UserDict", "DictMixin"): "collections.abc:MutableMapping",
    **each("UserDict", "IterableUserDict UserDict", "collections:UserDict"),
    ("sets", "ImmutableSet"): FrozenSet,
    ("sets", "Set"): Set,
    ("imp", "load_source"): f"{__package__}.loader:load_source",
    ("imp", "reload"): "importlib:reload",
    **{
        (old, name): f"{new}:{name}"
        for old, parts in SPLIT_MODULES.items()
        for new, names in parts
        for name in names
        if not name.startswith("_")
    },
}

# The modules that are gone, each with the one that took its place. With None, it has only the members above.
OLD_MODULES: dict[str, str | None] = {
    **RENAMED_MODULES,
    **dict.fromkeys(["StringIO", "cStringIO", "UserDict", "imp", "md5", "sets", "sha", "urllib2"]),
    "exceptions": "builtins",
}

MEMBER_NAMES = {name for _, name in (*WRAPPED, *_REPLACED)}
_CHANGED_MODULES = {module for module, _ in (*WRAPPED, *_REPLACED)}


def old_module(name: str) -> ModuleType:
    successor = OLD_MODULES[name]
    return importlib.import_module(successor) if successor else ModuleType(name)


@cache
def resolved(value: Any) -> Any:
    return pkgutil.resolve_name(value) if isinstance(value, str) else value


@cache
def _wrapped(wrapper: Any, function: Any) -> Any:
    """The same object each time, with the function's name: programs compare and print their functions."""
    return update_wrapper(partial(resolved(wrapper), function), function, updated=())


def _name_of(module: ModuleType) -> str:
    return "pickle" if module.__name__ == "_pickle" else module.__name__


def member(module: ModuleType, name: str) -> Any:
    """`module.name`, as Python 2 had it."""
    key = _name_of(module), name
    if key in _REPLACED:
        return resolved(_REPLACED[key])
    if key in WRAPPED:
        return _wrapped(WRAPPED[key], getattr(module, name))
    return getattr(module, name)


def for_import_from(module: ModuleType) -> Any:
    """What `from module import` takes its names from."""
    if not isinstance(module, ModuleType) or _name_of(module) not in _CHANGED_MODULES:
        return module

    class Members:
        def __getattribute__(self, name: str) -> Any:
            if name != "__all__":
                return member(module, name)
            public = getattr(module, name, [name for name in vars(module) if not name.startswith("_")])
            return [*public, *(name for owner, name in _REPLACED if owner == _name_of(module))]

    return Members()
