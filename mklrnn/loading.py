"""`mklrnn.load`: which kind of file this is, and what is wrong with it if it does not open."""

from __future__ import annotations

import functools
import gzip
import io
import os
import re
import weakref
import zipfile
import zlib
from collections.abc import Callable
from pickle import UnpicklingError
from typing import IO, Any

import numpy as np

from .compat.pickles.data_only import DataUnpickler
from .compat.pickles.old_pickles import Unpickler

Reader = Callable[[IO[bytes]], Unpickler]

_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
_HEAD = 512
_CONTAINER_ERRORS = (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error)

# A protocol's number; or in protocols 0 and 1, a container, a class, or a single value and its end.
_PICKLE = re.compile(rb"\x80[\x02-\x05]|[(\]})]|c[\w.]+\r?\n|[ILF][-\d]|S['\"]|N\.|[KMJGUTXV].*\.", re.S)

_OTHER_FILES = {
    rb"\Z": "empty",
    rb"\x93NUMPY": "a .npy file; numpy.load opens it",
    rb"\x89HDF": "an HDF5 file; keras.models.load_model or h5py opens it",
    rb"(?s).{257}ustar": "a tar archive; blocks.serialization.load opens the checkpoints of Blocks",
    rb"ZF0x|\x78[\x01\x5e\x9c\xda]": "compressed with zlib, as by joblib; joblib.load opens such files",
    rb"BZh\d": "compressed with bzip2; pass the file that bz2.open gives",
    rb"\xfd7zXZ": "compressed with xz; pass the file that lzma.open gives",
    rb"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the file itself",
    rb"(?i)\s*<(!doctype|html)": "a web page, which a download may have saved in place of the file",
}


# For an open file that is gzipped or a pipe: its unread contents, and where it stood when they were taken.
_rests: weakref.WeakKeyDictionary[Any, tuple[io.BytesIO, int | None]] = weakref.WeakKeyDictionary()


def load(
    path_or_file: str | os.PathLike[str] | IO[bytes], *, trusted: bool = False, encoding: str = "utf-8"
) -> Any:
    """Open a pickle that Python 2 or 3 wrote with Theano 0.7 to 1.0, on a CPU or a GPU.

    The file may be plain, gzipped, or made by `theano.misc.pkl_utils.dump`. `encoding` is that of Python 2's
    strings. A file that cannot be read raises `pickle.UnpicklingError`, which says why.

    By default it may hold only data: arrays, numbers, containers, random states, options and shared
    variables. If it is `trusted`, it can run code, like any pickle; each function is compiled again.
    """
    if not isinstance(trusted, bool):
        raise TypeError(f"trusted is {trusted!r}; it must be True or False")
    "".encode(encoding)  # raises for a name that is no text encoding
    if isinstance(path_or_file, str | bytes | os.PathLike):
        with open(path_or_file, "rb") as opened:
            return load(opened, trusted=trusted, encoding=encoding)
    if not hasattr(path_or_file, "read") or isinstance(path_or_file, io.TextIOBase):
        raise TypeError(
            f"path_or_file is a {type(path_or_file).__name__}; it must be a path, or a file opened with 'rb'"
        )
    name = getattr(path_or_file, "name", None)
    try:
        file = _contents(path_or_file)
        if not file.tell() or _head(file):
            return _load(file, functools.partial(_Reader if trusted else _DataReader, encoding=encoding))
    except (UnpicklingError, *_CONTAINER_ERRORS) as error:
        fault = error if isinstance(error, UnpicklingError) else f"it is truncated or damaged ({error})"
        raise UnpicklingError(
            f"cannot load {name if isinstance(name, str) else 'the file'}: {fault}"
        ) from error
    raise EOFError("the file holds no further pickle")  # As `pickle.load` ends a loop over several.


def _contents(source: IO[bytes]) -> IO[bytes]:
    """Unpacked, and open to seeking. A checksum is tested before anything runs."""

    def position() -> int | None:
        return source.tell() if source.seekable() else None

    if source in _rests and _rests[source][1] == position():
        return _rests[source][0]
    if source.seekable() and not _head(source).startswith(_GZIP):
        return source
    data = source.read()
    while data.startswith(_GZIP):
        data = gzip.decompress(data)
    _rests[source] = io.BytesIO(data), position()
    return _rests[source][0]


def _head(file: IO[bytes]) -> bytes:
    start = file.tell()
    head = file.read(_HEAD)
    file.seek(start)
    return head


def _load(file: IO[bytes], reader: Reader) -> Any:
    head = _head(file)
    if head.startswith(_ZIP):
        return _load_archive(file, reader)
    for pattern, kind in _OTHER_FILES.items():
        if re.match(pattern, head):
            raise UnpicklingError(f"it is {kind}")
    if not _PICKLE.match(head):
        raise UnpicklingError(f"it is not a pickle; it begins with {head[:20]!r}")
    return reader(file).load()


def _load_archive(file: IO[bytes], reader: Reader) -> Any:
    with zipfile.ZipFile(file) as archive:
        if "pkl" not in archive.namelist():
            arrays = all(name.endswith(".npy") for name in archive.namelist())
            raise UnpicklingError(
                "it is an .npz file; numpy.load opens it"
                if arrays
                else "it is a zip archive without the entry 'pkl' that pkl_utils.dump writes"
            )
        unpickler = reader(io.BytesIO(archive.read("pkl")))
        vars(unpickler)["persistent_load"] = functools.cache(functools.partial(_array_of, archive, reader))
        return unpickler.load()


def _array_of(archive: zipfile.ZipFile, reader: Reader, key: str) -> np.ndarray:
    """`pkl_utils.dump` stores each array as an entry of its own, and leaves `KIND.ENTRY` in the pickle."""
    kind, entry = key.split(".", 1)
    with archive.open(entry) as file:
        if kind == "gpuarray":
            reader(file).load()  # The name of the GPU.
        start, is_short = file.tell(), np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
        if read_header(file)[2].hasobject:
            return reader(file).load()
        file.seek(start)
        return np.lib.format.read_array(file)


class _Reader(Unpickler):
    """Turns whatever stops the reading into an error that names its cause."""

    def load(self) -> Any:
        try:
            return super().load()
        except (UnpicklingError, OSError, MemoryError, *_CONTAINER_ERRORS):
            raise
        except Exception as error:
            raise UnpicklingError(
                f"it is damaged, or an object in it cannot be restored ({error!r})"
            ) from error

    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError) as error:
            remedy = (
                "define it in your script" if module == "__main__" else "install it, or add it to sys.path"
            )
            raise UnpicklingError(f"it needs {module}.{name} ({error}); {remedy}") from error


class _DataReader(_Reader, DataUnpickler):
    """The same, for data alone."""
