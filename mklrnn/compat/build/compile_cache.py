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
from typing import IO, Any

from ..importer import around, repair
from .damaged_files import append_seal


@contextlib.contextmanager
def _temporary_name(path: str) -> Iterator[str]:
    """Yield a temporary name beside `path`, and remove whatever is left under it."""
    partial = f"{path}.{uuid.uuid4().hex}.partial"
    try:
        yield partial
    finally:
        Path(partial).unlink(missing_ok=True)


@contextlib.contextmanager
def write_atomically(path: str) -> Iterator[IO[bytes]]:
    """Open a file for writing, of which readers see the old content until the new one is complete."""
    with _temporary_name(path) as partial:
        with open(partial, "wb") as file:
            yield file
        os.replace(partial, path)


# The one command that builds a module gets a name, for other repairs to wrap.
edits = repair("run-compiler")
edits["theano.gof.cmodule"] = {
    "p_out = output_subprocess_Popen(cmd)": "p_out = run_compiler(cmd)",
    "importlib = None": "importlib, run_compiler = None, output_subprocess_Popen",
}


@around("theano.gof.cmodule", "run_compiler")
def _link_atomically(run: Callable[[list[str]], Any], command: list[str]) -> Any:
    at = command.index("-o") + 1
    with _temporary_name(command[at]) as partial:
        output, errors, status = run([*command[:at], partial, *command[at + 1 :]])
        if status == 0:
            append_seal(partial)
            os.replace(partial, command[at])
    return output, errors, status


# Theano reads keys and libraries without its lock. It deletes a module whose key is being written, and
# crashes on a library that is being linked.
edits = repair("atomic-files", write_atomically=write_atomically)
edits["theano.gof.cmodule"] = {
    "open(self.key_pkl, 'wb')": "write_atomically(self.key_pkl)",
    "os.remove(self.key_pkl)": "pass",
}


class KeyReader(pickle.Unpickler):
    """Reads a cache key, unless that would import mklrnn. Theano passes over a key that it cannot read."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "mklrnn" and "mklrnn" not in sys.modules:
            raise pickle.UnpicklingError("the key is of an Op of mklrnn, which this process does not use")
        return super().find_class(module, name)


# Theano unpickles every key in its cache. One of ours would turn the rewrite on in a program that never
# imported mklrnn.
edits = repair("foreign-keys", KeyReader=KeyReader)
edits["theano.gof.cmodule"] = {"key_data = pickle.load(f)": "key_data = KeyReader(f).load()"}

# An empty `__props__` is taken for a missing version, so Alloc and others are compiled anew by every process.
edits = repair("empty-props")
edits["theano.gof.cc"] = {"if hasattr(node.op, '__props__'):": "if getattr(node.op, '__props__', None):"}


def digest(sources: list[str]) -> int:
    """A hash of an Op's C files that is the same in every process."""
    return int(hashlib.sha256(repr(sources).encode()).hexdigest()[:15], 16)


# The version of DimShuffle and every other COp is a `hash` of text, which differs from process to process.
edits = repair("stable-versions", digest=digest)
edits["theano.gof.op"] = {"hash(tuple(self.func_codes))": "digest(self.func_codes)"}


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
edits = repair("other-users", new_module_folder=new_module_folder)
edits["theano.configdefaults"] = {"os.makedirs(path, 0o770)": "os.makedirs(path, 0o775)"}
edits["theano.gof.cmodule"] = {
    "tempfile.mkdtemp(dir=basedir)": "new_module_folder(basedir)",
    "if not os.path.isdir(root):": "if not (os.path.isdir(root) and os.access(root, os.R_OK)):",
}
