"""Repairs that let Theano's compile cache last, and be shared by processes that may be killed at any time."""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from ..importer import Repair
from .damaged_files import append_seal


@contextlib.contextmanager
def _temporary_name(path: str) -> Iterator[str]:
    """Yield a temporary name beside `path`, and remove whatever is left under it."""
    partial = f"{path}.{uuid.uuid4().hex}.partial"
    try:
        yield partial
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


@contextlib.contextmanager
def write_atomically(path: str) -> Iterator[IO[bytes]]:
    """Open a file for writing, of which readers see the old content until the new one is complete."""
    with _temporary_name(path) as partial:
        with open(partial, "wb") as file:
            yield file
        os.replace(partial, path)


def _link_atomically(cmodule: ModuleType) -> None:
    run: Callable[[list[str]], Any] = cmodule.run_compiler

    def run_compiler(command: list[str]) -> Any:
        at = command.index("-o") + 1
        with _temporary_name(command[at]) as partial:
            output, errors, status = run([*command[:at], partial, *command[at + 1 :]])
            if status == 0:
                append_seal(partial)
                os.replace(partial, command[at])
        return output, errors, status

    vars(cmodule)["run_compiler"] = run_compiler


# Theano reads keys and libraries without its lock. It deletes a module whose key is being written, and
# crashes on a library that is being linked.
ATOMIC_FILES = Repair(
    "atomic-files",
    edits={
        "theano.gof.cmodule": {
            "open(self.key_pkl, 'wb')": "write_atomically(self.key_pkl)",
            "os.remove(self.key_pkl)": "pass",
        }
    },
    names={"write_atomically": write_atomically},
    after={"theano.gof.cmodule": _link_atomically},
)


class KeyReader(pickle.Unpickler):
    """Reads a cache key, unless that would import mklrnn. Theano passes over a key that it cannot read."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "mklrnn" and "mklrnn" not in sys.modules:
            raise pickle.UnpicklingError("the key is of an Op of mklrnn, which this process does not use")
        return super().find_class(module, name)


# Theano unpickles every key in its cache. One of ours would turn the rewrite on in a program that never
# imported mklrnn.
FOREIGN_KEYS = Repair(
    "foreign-keys",
    edits={"theano.gof.cmodule": {"key_data = pickle.load(f)": "key_data = KeyReader(f).load()"}},
    names={"KeyReader": KeyReader},
)

# An empty `__props__` is taken for a missing version, so Alloc and others are compiled anew by every process.
EMPTY_PROPS = Repair(
    "empty-props",
    edits={"theano.gof.cc": {"if hasattr(node.op, '__props__'):": "if getattr(node.op, '__props__', None):"}},
)


def digest(sources: list[str]) -> int:
    """A hash of an Op's C files that is the same in every process."""
    return int(hashlib.sha256(repr(sources).encode()).hexdigest()[:15], 16)


# The version of DimShuffle and every other COp is a `hash` of text, which differs from process to process.
STABLE_VERSIONS = Repair(
    "stable-versions",
    edits={"theano.gof.op": {"hash(tuple(self.func_codes))": "digest(self.func_codes)"}},
    names={"digest": digest},
)


def is_writable(cache: Path) -> bool:
    try:
        tempfile.TemporaryFile(dir=cache).close()
    except OSError:
        return False
    return True


def new_module_folder(cache: str) -> str:
    folder = os.path.join(cache, f"tmp{uuid.uuid4().hex[:16]}")
    os.mkdir(folder, 0o775)
    return folder


# Theano closes its folders to other users whatever the umask, and stops at one that is closed to it.
OTHER_USERS = Repair(
    "other-users",
    edits={
        "theano.configdefaults": {"os.makedirs(path, 0o770)": "os.makedirs(path, 0o775)"},
        "theano.gof.cmodule": {
            "tempfile.mkdtemp(dir=basedir)": "new_module_folder(basedir)",
            "if not os.path.isdir(root):": "if not (os.path.isdir(root) and os.access(root, os.R_OK)):",
        },
    },
    names={"new_module_folder": new_module_folder},
)

COMPILE_CACHE = (ATOMIC_FILES, OTHER_USERS, FOREIGN_KEYS, EMPTY_PROPS, STABLE_VERSIONS)
