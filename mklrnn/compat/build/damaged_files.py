"""Finds the damaged files of Theano's cache before they are loaded, which could end the process.

Each library gets a checksum at its end, where the loader does not look. One that fails it is built again, or
passed over if there is no compiler.
"""

import contextlib
import importlib.util
import re
import shutil
import struct
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..importer import around

_SEAL_BYTES = 4
# The offset of the table of sections, the size of an entry, and their number.
_ELF_HEADER = struct.Struct("=4s36xQ10xHH")
_VERSION_FILE = re.compile(rb"_version = ([01]\.\d+)\n_portable = True\n")


class Damaged(Exception):
    """Its argument is the path of a library."""


def _seal(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(_SEAL_BYTES)


def append_seal(library: str) -> None:
    with open(library, "r+b") as file:
        file.write(_seal(file.read()))


def is_whole(library: Path) -> bool:
    try:
        content = library.read_bytes()
        magic, table, entry_size, entries = _ELF_HEADER.unpack_from(content)
    except (OSError, struct.error):
        return False
    if magic == b"\x7fELF" and len(content) == table + entry_size * entries:
        return True  # It has no seal, since it was stripped, or built without mklrnn.
    return content[-_SEAL_BYTES:] == _seal(content[:-_SEAL_BYTES])


@around("theano.gof.cmodule", "dlimport")
def _import_library(_stock: object, path: str) -> ModuleType:
    """Unlike Theano's, it reads no other file of the module's folder."""
    importlib.invalidate_caches()  # Theano goes on to import the packages with fixed names
    library = Path(path)
    spec = importlib.util.spec_from_file_location(f"{library.parent.name}.{library.name.split('.')[0]}", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@around("theano.gof.cmodule", "ModuleCache._get_module")
def _get_module(stock: Callable[..., Any], cache: Any, name: str) -> Any:
    if name not in cache.module_from_name and not is_whole(Path(name)):
        raise Damaged(name)
    return stock(cache, name)


@around("theano.gof.cmodule", "ModuleCache.module_from_key")
def _module_from_key(stock: Callable[..., Any], cache: Any, *arguments: Any, **options: Any) -> Any:
    while True:
        try:
            return stock(cache, *arguments, **options)
        except Damaged as damaged:
            _forget(cache, *damaged.args)


def _forget(cache: Any, library: str) -> None:
    """Its key stays among those that are loaded, so the cache does not take it up again."""
    for digest, data in list(cache.module_hash_to_key_data.items()):
        if data.get_entry() == library:
            data.delete_keys_from(cache.entry_from_key)
            del cache.module_hash_to_key_data[digest]
    with contextlib.suppress(OSError):
        Path(library).with_name("key.pkl").unlink()  # first, so that no other process begins to load it
        shutil.rmtree(Path(library).parent)


def whole_package(cache: str, name: str) -> ModuleType | None:
    """One of the three with fixed names, made without running its Python files; None if it is damaged."""
    folder = Path(cache, name)
    if not is_whole(folder / f"{name}.so"):
        return None
    package = ModuleType(name)
    package.__path__ = [str(folder)]
    if name == "cutils_ext":  # which has no version
        return package
    with contextlib.suppress(OSError):
        if found := _VERSION_FILE.fullmatch((folder / "__init__.py").read_bytes()):
            vars(package).update(_version=float(found[1]), _portable=True)
            return package
    return None


def offer_package(cache: str, name: str) -> None:
    """Put it where Theano's import finds it, or clear what is damaged for Theano to build again."""
    folder = Path(cache, name)
    if not (package := whole_package(cache, name)) and folder.exists():
        with sys.modules["theano.gof.compilelock"].lock_ctx():  # another process may be building it
            if not (package := whole_package(cache, name)):
                (folder / f"{name}.so").unlink(missing_ok=True)
                (folder / "__init__.py").write_bytes(b"")
                shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    if package:
        sys.modules[name] = package
