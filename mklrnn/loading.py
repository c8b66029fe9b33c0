"""`mklrnn.load`: which kind of file this is, and what is wrong with it if it does not open."""

from __future__ import annotations

import gzip
import io
import os
import re
import zipfile
import zlib
from pickle import UnpicklingError
from typing import IO, Any

import numpy as np

from .compat.pickles.old_pickles import Unpickler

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
    rb"BZh\d": "compressed with bzip2; pass the file that bz2.open gives",
    rb"\xfd7zXZ": "compressed with xz; pass the file that lzma.open gives",
    rb"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the file itself",
    rb"(?i)\s*<(!doctype|html)": "a web page, which a download may have saved in place of the file",
}


def load(path_or_file: str | os.PathLike[str] | IO[bytes]) -> Any:
    """Open a pickle that Python 2 or 3 wrote with Theano 0.7 to 1.0, on a CPU or a GPU.

    The file may be plain, gzipped, or made by `theano.misc.pkl_utils.dump`. GPU arrays become NumPy's, and
    each function is compiled again, in the default mode. A file that cannot be read raises
    `pickle.UnpicklingError`, which says why.

    Like `pickle.load`, this runs code from the file: open only files that you trust.
    """
    if isinstance(path_or_file, str | bytes | os.PathLike):
        with open(path_or_file, "rb") as opened:
            return load(opened)
    if not hasattr(path_or_file, "read") or isinstance(path_or_file, io.TextIOBase):
        raise TypeError(
            f"path_or_file is a {type(path_or_file).__name__}; it must be a path, or a file opened with 'rb'"
        )
    name = getattr(path_or_file, "name", None)
    file = path_or_file if path_or_file.seekable() else io.BytesIO(path_or_file.read())
    if file.tell() and not _head(file):
        raise EOFError("the file holds no further pickle")  # As `pickle.load` ends a loop over several.
    try:
        return _load(file)
    except (UnpicklingError, *_CONTAINER_ERRORS) as error:
        fault = error if isinstance(error, UnpicklingError) else f"it is truncated or damaged ({error})"
        raise UnpicklingError(
            f"cannot load {name if isinstance(name, str) else 'the file'}: {fault}"
        ) from error


def _head(file: IO[bytes]) -> bytes:
    start = file.tell()
    head = file.read(_HEAD)
    file.seek(start)
    return head


def _load(file: IO[bytes]) -> Any:
    head = _head(file)
    if head.startswith(_GZIP):
        with gzip.open(file) as unpacked:
            # Read whole, so that the checksum is tested before anything runs.
            return _load(io.BytesIO(unpacked.read()))
    if head.startswith(_ZIP):
        return _load_archive(file)
    for pattern, kind in _OTHER_FILES.items():
        if re.match(pattern, head):
            raise UnpicklingError(f"it is {kind}")
    if not _PICKLE.match(head):
        raise UnpicklingError(f"it is not a pickle; it begins with {head[:20]!r}")
    return _Reader(file).load()


def _load_archive(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        if "pkl" not in archive.namelist():
            arrays = all(name.endswith(".npy") for name in archive.namelist())
            raise UnpicklingError(
                "it is an .npz file; numpy.load opens it"
                if arrays
                else "it is a zip archive without the entry 'pkl' that pkl_utils.dump writes"
            )
        return _ArchiveReader(archive).load()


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


class _ArchiveReader(_Reader):
    """`pkl_utils.dump` stores each array as an entry of its own, and leaves `KIND.ENTRY` in the pickle."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__(io.BytesIO(archive.read("pkl")))
        self._archive = archive
        self._arrays: dict[str, np.ndarray] = {}

    def persistent_load(self, key: str) -> np.ndarray:
        if key not in self._arrays:
            kind, entry = key.split(".", 1)
            with self._archive.open(entry) as file:
                if kind == "gpuarray":
                    Unpickler(file).load()  # The name of the GPU.
                self._arrays[key] = np.lib.format.read_array(
                    file, allow_pickle=True, pickle_kwargs={"encoding": "latin1"}
                )
        return self._arrays[key]
