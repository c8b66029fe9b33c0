"""The built-ins of translated code: Python 2's functions, its `import`, and its `exec`."""

import ast
import builtins
import contextlib
import ctypes
import functools
import importlib
import itertools
import re
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import PathFinder
from types import CodeType, FrameType, ModuleType
from typing import Any

from .attributes import get_attribute, has_attribute, set_attribute
from .containers import plain_kinds
from .dicts import Dict, literal, ordered
from .files import file, open_file, print_function
from .formatting import format_value
from .frames import HELPERS_NAME
from .hashes import old_hash
from .library import OLD_MODULES, for_import_from, old_module
from .objects import StandardError
from .operators import cmp, extreme, is_instance, round_to_float, sorted_list
from .semantics import HELPERS, keep_meaning
from .sets import FrozenSet, Set
from .syntax import parse_python2
from .text import as_str, buffer, character, code_of, to_bytes, unicode

# The `__future__` features of each file that has been translated.
_features: dict[str, frozenset[str]] = {}

# Data, which programs read through `eval` a line at a time, and which means the same in Python 3.
_DATA = re.compile(
    r"""(?:[-+\d\s,.:()\[\]{}]|(?<=[\d.])e|True|False|None|u?(['"])(?:[^'"\\]++|\\['"\\nrt]|(?!\1)['"])*+\1)++"""
)


def _displayed(value: Any) -> Any:
    if type(value) is set:
        raise SyntaxError("its order is lost")
    if type(value) is dict:
        return literal({key: _displayed(item) for key, item in value.items()}, len(value))
    return type(value)(map(_displayed, value)) if type(value) in (list, tuple) else value


def compile_python2(source: bytes, path: str, mode: str = "exec", inherited: Iterable[str] = ()) -> CodeType:
    source = source.strip() if mode == "eval" else source
    return compile_tree(*parse_python2(source, path, inherited), path, mode)


def compile_tree(module: ast.Module, features: frozenset[str], path: str, mode: str = "exec") -> CodeType:
    _features[path] = features
    tree: ast.Module | ast.Expression = keep_meaning(module, features)
    if mode == "eval":
        match module.body:
            case [ast.Expr(value)]:
                tree = ast.Expression(value)
            case _:
                raise SyntaxError("invalid syntax", (path, 1, None, None))
    return compile(tree, path, "eval" if mode == "eval" else "exec", dont_inherit=True)


def _run(caller: FrameType, mode: str, code: Any, path: str, scope: Any = None, local: Any = None) -> Any:
    if hasattr(code, "read"):
        code = code.read()
    if not isinstance(code, CodeType):
        inherited = _features.get(caller.f_code.co_filename, ()) if path == "<string>" else ()
        code = compile_python2(to_bytes(code), path, mode, inherited)
    if scope is not None:
        scope.setdefault("__builtins__", BUILTINS)
        return eval(code, scope, local)
    if local is None and caller.f_code.co_name == "<listcomp>" and caller.f_back:  # It had no scope.
        local = caller.f_back.f_locals | caller.f_locals
    try:
        return eval(code, caller.f_globals, caller.f_locals if local is None else local)
    finally:
        if mode == "exec" and local is None:  # It could assign to the variables of a function.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(caller), 0)


def _exec(code: Any, scope: Any = None, local: Any = None) -> None:
    _run(sys._getframe(1), "exec", code, "<string>", scope, local)


def _eval(code: Any, scope: Any = None, local: Any = None) -> Any:
    if type(code) is str and code.isascii() and _DATA.fullmatch(code):
        with contextlib.suppress(SyntaxError):
            return _displayed(eval(code.strip(), {})) if "{" in code else eval(code.strip(), {})
    return _run(sys._getframe(1), "eval", code, "<string>", scope, local)


def _execfile(path: str, scope: Any = None, local: Any = None) -> None:
    with open(path, "rb") as source:
        _run(sys._getframe(1), "exec", source, path, scope, local)


def _input(prompt: object = "") -> Any:
    return _run(sys._getframe(1), "eval", input(prompt), "<string>")


def _compile(source: Any, filename: str, mode: str, *flags: Any, **options: Any) -> Any:
    if flags or options or not isinstance(source, str):
        return compile(source, filename, mode, *flags, **options)
    return compile_python2(to_bytes(source), filename, mode)


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = None, level: int = 0) -> Any:
    if fromlist == []:  # That is how C code asks, `pickle` for one, and it means the name as it is.
        return __import__(name, globals, locals, fromlist, max(level, 0))
    if level <= 0:
        level = int(_is_sibling(name.partition(".")[0], globals or {}))
    if name == "__builtin__":
        return _MODULE
    if not level and name in OLD_MODULES and not PathFinder.find_spec(name):
        module = old_module(name)
    else:
        module = __import__(name, globals, locals, fromlist, level)
    return for_import_from(module) if fromlist else module


def _is_sibling(name: str, importer: dict[str, Any]) -> bool:
    """A module of the importer's own package came before any other of that name."""
    package = sys.modules.get(importer.get("__package__") or "")
    if package is None or "absolute_import" in _features.get(importer.get("__file__", ""), ()):
        return False
    spec = PathFinder.find_spec(name, list(package.__path__))
    return name != "__future__" and spec is not None and spec.origin is not None


def _reload(module: ModuleType) -> ModuleType:
    return module if module is sys else importlib.reload(module)


def _range(*bounds: int) -> list[int]:
    return [*range(*bounds)]


def _zip(*sequences: Iterable[Any]) -> list[Any]:
    return [*zip(*map(ordered, sequences))]  # noqa: B905 (the keyword is slow)


def _map(function: Callable[..., Any] | None, *sequences: Iterable[Any]) -> list[Any]:
    """The shorter sequences are filled up with None."""
    function = as_str if function is str else function
    if len(sequences) == 1:
        return [*(ordered(sequences[0]) if function is None else map(function, ordered(sequences[0])))]
    rows = itertools.zip_longest(*map(ordered, sequences))
    return [*(rows if function is None else itertools.starmap(function, rows))]


def _filter(function: Callable[[Any], Any] | None, values: Iterable[Any]) -> Any:
    kept = list(filter(function, ordered(values)))
    return "".join(kept) if isinstance(values, str) else tuple(kept) if isinstance(values, tuple) else kept


OLD_NAMES = {
    "StandardError": StandardError,
    "apply": lambda function, arguments=(), keywords=None: function(*arguments, **keywords or {}),
    "basestring": str,
    "buffer": buffer,
    "cmp": cmp,
    "execfile": _execfile,
    "file": file,
    "intern": sys.intern,
    "long": int,
    "raw_input": input,
    "reduce": functools.reduce,
    "reload": _reload,
    "unichr": chr,
    "unicode": unicode,
    "xrange": range,
}

_CHANGED = {
    "__import__": _import,
    "bytes": str,
    "chr": character,
    "compile": _compile,
    "dict": Dict,
    "eval": _eval,
    "exec": _exec,
    "filter": _filter,
    "format": format_value,
    "frozenset": FrozenSet,
    "getattr": get_attribute,
    "hasattr": has_attribute,
    "hash": old_hash,
    "input": _input,
    "isinstance": is_instance,
    "issubclass": lambda kind, kinds: issubclass(kind, plain_kinds(kinds)),
    "map": _map,
    "max": extreme(max),
    "min": extreme(min),
    "oct": lambda number: oct(number).replace("o", "") if number else "0",
    "open": open_file,
    "ord": code_of,
    "print": print_function,
    "range": _range,
    "round": round_to_float,
    "set": Set,
    "setattr": set_attribute,
    "sorted": sorted_list,
    "zip": _zip,
}

# `import __builtin__` gives this, so a program can still add a name for all its modules.
_MODULE = ModuleType("__builtin__")
BUILTINS = vars(_MODULE)
BUILTINS.update(vars(builtins) | OLD_NAMES | _CHANGED | {HELPERS_NAME: HELPERS})
