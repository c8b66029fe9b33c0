"""Tells whether the error that ends a program under plain `run` is that of Python 2 code."""

import os
import traceback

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
