"""Tells Python 2 from Python 3: by the error that ends a program, or by a script that both can parse."""

import ast
import os
import re
import traceback
import warnings
from pathlib import Path

from .attributes import LOST_NAMES
from .library import OLD_MODULES
from .namespace import OLD_NAMES, compile_python2


def python2_file(error: BaseException) -> str | None:
    """The file that is Python 2, if that is the cause."""
    if isinstance(error, SyntaxError):
        return error.filename if error.filename and _translates(error.filename) else None
    frames = traceback.extract_tb(error.__traceback__)
    file, name = frames[-1].filename if frames else "", getattr(error, "name", None) or ""
    match error:
        case NameError():
            found = name in OLD_NAMES
        case ModuleNotFoundError():
            sibling = os.path.join(os.path.dirname(file), name)
            found = name in OLD_MODULES or any(
                map(os.path.isfile, [f"{sibling}.py", f"{sibling}/__init__.py"])
            )
        case AttributeError():
            found = name in LOST_NAMES or name in ("decode", "maxint", "izip", "imap", "letters")
        case _:
            found = False
    return file if found else None


def _translates(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            compile_python2(file.read(), path)
    except (OSError, SyntaxError):
        return False
    return True


def _python3_tree(source: bytes) -> ast.AST | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


def is_python3_script(source: bytes, path: str) -> bool:
    """Its first line names python3. Or it calls `print` with several values and uses nothing of Python 2's,
    while a module that it imports has a syntax that only Python 2 reads."""
    if (tree := _python3_tree(source)) is None or re.match(rb"#!.*python2", source):
        return False
    if re.match(rb"#!.*python3", source):
        return True
    words, modules, prints = set[str](), set[str](), False
    for node in ast.walk(tree):
        match node:
            case ast.Name(word) | ast.Attribute(attr=word):
                words.add(word)
            case ast.Import(names):
                modules.update(alias.name for alias in names)
            case ast.ImportFrom(str(module), names):
                modules.update([module, *(f"{module}.{alias.name}" for alias in names)])
            case ast.Call(ast.Name("print"), [_, _, *_]):
                prints = True
    if not prints or words & {*OLD_NAMES, *LOST_NAMES} or modules & {*OLD_MODULES, "__future__"}:
        return False
    places = [Path(path).parent.joinpath(*module.split(".")) for module in modules]
    files = [file for place in places for file in (place.with_suffix(".py"), *place.glob("*.py"))]
    return any(file.is_file() and _python3_tree(file.read_bytes()) is None for file in files)
