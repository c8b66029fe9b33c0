"""The modules that Python 2 had, and the members of modules that are gone or have changed."""

import functools
import importlib
import math
import pkgutil
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .files import binary, in_memory, open_any, open_compressed, open_file
from .indexing import with_whole_sizes
from .operators import divide, is_instance
from .syntax import RENAMED_MODULES, SPLIT_MODULES
from .text import decode, from_bytes, to_bytes

_ARRAYS = f"{__package__}.arrays:"


def _on_bytes(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return from_bytes(function(*map(to_bytes, arguments), **options))


def _on_bytes_first(function: Callable[..., Any], data: Any, *arguments: Any, **options: Any) -> Any:
    return function(to_bytes(data), *arguments, **options)


def giving_text(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The bytes that a function returns, alone or in a list or tuple, become byte strings."""
    result = function(*arguments, **options)
    return type(result)(map(from_bytes, result)) if type(result) in (list, tuple) else from_bytes(result)


def _giving_float(function: Callable[[float], int], number: float) -> float:
    return float(function(number) if math.isfinite(number) else number)


def _unpack(function: Callable[..., Any], layout: str, data: Any, *arguments: Any, **options: Any) -> Any:
    return giving_text(function, layout, to_bytes(data), *arguments, **options)


def _dump(function: Callable[..., None], obj: Any, file: Any, *arguments: Any, **options: Any) -> None:
    function(obj, binary(file), *arguments, **options)


def _open_encoded(
    function: Callable[..., Any], filename: Any, mode: str = "r", *rest: Any, **options: Any
) -> Any:
    if not (rest[0] if rest else options.get("encoding")):
        return open_file(filename, mode)
    mode = mode.replace("U", "").replace("t", "") or "r"
    if mode[0] != "r" and len(rest) < 2:
        options.setdefault("errors", "surrogateescape")
    return function(filename, mode, *rest, **options)


def _wrap_stream(codec: Callable[..., Any], stream: Any, errors: str = "surrogateescape") -> Any:
    return codec(binary(stream), errors)


def _stream_codec(function: Callable[..., Any], encoding: str) -> Callable[..., Any]:
    return functools.partial(_wrap_stream, function(encoding))


def _decoded(value: Any, encoding: str) -> Any:
    if isinstance(value, dict):
        return {_decoded(key, encoding): _decoded(item, encoding) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_decoded(item, encoding) for item in value]
    if isinstance(value, str):
        return decode(value, encoding)
    return int(value) if is_instance(value, int) and not isinstance(value, int) else value


def _json(
    function: Callable[..., Any], value: Any, *arguments: Any, encoding: str = "utf-8", **options: Any
) -> Any:
    """JSON took byte strings for UTF-8, and NumPy's int64 for an `int`."""
    return function(_decoded(value, encoding), *arguments, **options)


# Each function of `re`, and the place of `flags` among the arguments after the pattern.
_FLAGS_AT = {
    "compile": 0,
    "findall": 1,
    "finditer": 1,
    "match": 1,
    "search": 1,
    "split": 2,
    "sub": 3,
    "subn": 3,
}


def _regular(
    function: Callable[..., Any], pattern: Any, *arguments: Any, flags: int = 0, **options: Any
) -> Any:
    """Letters, digits and spaces were those of ASCII, unless the flag UNICODE was given."""
    place = _FLAGS_AT[function.__name__]
    if len(arguments) > place:
        arguments, flags = arguments[:place], arguments[place]
    flags &= ~re.LOCALE
    if isinstance(pattern, str) and not flags & re.UNICODE and not re.search(r"\(\?[a-z]*u", pattern):
        flags |= re.ASCII
    return function(pattern, *arguments, flags=flags, **options)


def _each(module: str, names: str, value: Any) -> dict[tuple[str, str], Any]:
    return {(module, name): value for name in names.split()}


# A wrapper is called with today's function, and then the program's arguments. Text is a name to import.
_WRAPPED: dict[tuple[str, str], Any] = {
    **_each("numpy", "array asarray asanyarray", _ARRAYS + "of_ragged"),
    **_each("numpy.random", "permutation", _ARRAYS + "of_ragged"),
    **_each("numpy", "empty eye identity ones zeros", with_whole_sizes),
    **_each("numpy.random", "rand randn", with_whole_sizes),
    **_each("numpy", "save savez savez_compressed", _ARRAYS + "save"),
    **_each("numpy", "savetxt", _ARRAYS + "save_text"),
    **_each("numpy", "load", _ARRAYS + "load_arrays"),
    **_each("numpy", "fromstring frombuffer", _on_bytes_first),
    **_each("pickle", "dump", _dump),
    **_each("pickle", "dumps", giving_text),
    **_each("gzip", "open GzipFile", open_compressed),
    **_each("bz2", "BZ2File", open_compressed),
    **_each("io", "open", open_any),
    **_each("tempfile", "NamedTemporaryFile TemporaryFile", open_any),
    **_each("codecs", "open", _open_encoded),
    **_each("codecs", "getreader getwriter", _stream_codec),
    **_each("json", "dump dumps loads", _json),
    **_each("struct", "pack", _on_bytes),
    **_each("struct", "unpack unpack_from", _unpack),
    **_each("base64", "b64decode b64encode urlsafe_b64decode urlsafe_b64encode", _on_bytes),
    **_each("binascii", "crc32 hexlify unhexlify", _on_bytes),
    **_each("hashlib", "md5 sha1 sha224 sha256 sha384 sha512", _on_bytes),
    **_each("zlib", "adler32 compress crc32 decompress", _on_bytes),
    **_each("subprocess", "check_output", giving_text),
    **_each("math", "ceil floor", _giving_float),
    **_each("re", " ".join(_FLAGS_AT), _regular),
}

_REPLACED: dict[tuple[str, str], Any] = {
    **{("pickle", name): _ARRAYS + name for name in ("Unpickler", "load", "loads")},
    ("numpy", "divide"): _ARRAYS + "divide",
    ("io", "BytesIO"): in_memory,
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
    **{("string", name): getattr(str, name) for name in "find lower replace split strip upper zfill".split()},
    ("string", "atof"): float,
    ("string", "atoi"): int,
    ("string", "join"): lambda words, sep=" ": sep.join(words),
    ("string", "maketrans"): functools.partial(_on_bytes, bytes.maketrans),
    ("configparser", "SafeConfigParser"): "configparser:ConfigParser",
    ("queue", "heapq"): "heapq:",
    ("StringIO", "StringIO"): in_memory,
    ("cStringIO", "StringIO"): in_memory,
    ("UserDict", "DictMixin"): "collections.abc:MutableMapping",
    **_each("UserDict", "IterableUserDict UserDict", "collections:UserDict"),
    ("sets", "ImmutableSet"): frozenset,
    ("sets", "Set"): set,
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
    **dict.fromkeys(["StringIO", "cStringIO", "UserDict", "imp", "sets", "urllib2"]),
    "exceptions": "builtins",
}

MEMBER_NAMES = {name for _, name in (*_WRAPPED, *_REPLACED)}
_CHANGED_MODULES = {module for module, _ in (*_WRAPPED, *_REPLACED)}


def old_module(name: str) -> ModuleType:
    successor = OLD_MODULES[name]
    return importlib.import_module(successor) if successor else ModuleType(name)


@functools.cache
def _resolved(value: Any) -> Any:
    return pkgutil.resolve_name(value) if isinstance(value, str) else value


def _name_of(module: ModuleType) -> str:
    return "pickle" if module.__name__ == "_pickle" else module.__name__


def member(module: ModuleType, name: str) -> Any:
    """`module.name`, as Python 2 had it."""
    key = _name_of(module), name
    if key in _REPLACED:
        return _resolved(_REPLACED[key])
    if key in _WRAPPED:
        return functools.partial(_resolved(_WRAPPED[key]), getattr(module, name))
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
