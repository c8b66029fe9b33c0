"""`mklrnn.load`: which kind of file this is, and what is wrong with it if it does not open."""

import contextlib
import errno
import functools
import gzip
import io
import os
import re
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pickle import UnpicklingError
from typing import IO, Any

import numpy as np

from .compat.pickles.arrays import read_array
from .compat.pickles.data_only import DataUnpickler
from .compat.pickles.limits import LimitedUnpickler
from .compat.pickles.streams import MAX_COMPRESSION, Stream, remaining_size

Unpickle = Callable[..., Any]

_GZIP, _ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
_MAX_GZIPS = 4  # One in another: a web server may pack a file again.
_HEAD = 512
_CONTAINER_ERRORS = (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error)

# A protocol's number; or in protocols 0 and 1, a container, a class, or a single value that ends or is long.
_PICKLE = re.compile(
    rb"\x80[\x02-\x05]|[(\]})]|c[\w.]+\r?\n|[ILF][-\d]|S['\"]|N\.|[KMJGUTXV](?:.*\.|.{%d})" % (_HEAD - 1),
    re.S,
)

_OTHER_FILES = {
    rb"\Z": "empty",
    re.escape(_GZIP): f"gzipped more than {_MAX_GZIPS} times",
    rb"\x89HDF": "an HDF5 file; keras.models.load_model or h5py opens it",
    rb"(?s).{257}ustar": "a tar archive; blocks.serialization.load opens the checkpoints of Blocks",
    rb"ZF0x|\x78[\x01\x5e\x9c\xda]": "compressed with zlib, as by joblib; joblib.load opens such files",
    rb"BZh\d": "compressed with bzip2; pass the file that bz2.open gives",
    rb"\xfd7zXZ": "compressed with xz; pass the file that lzma.open gives",
    rb"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the file itself",
    rb"(?i)\s*<(!doctype|html)": "a web page, which a download may have saved in place of the file",
}


# For each open file: the stream that has read ahead in it, and where that left the file.
_streams: weakref.WeakKeyDictionary[Any, tuple[Stream, int | None]] = weakref.WeakKeyDictionary()


def load(
    path_or_file: str | os.PathLike[str] | IO[bytes], *, trusted: bool = False, encoding: str = "utf-8"
) -> Any:
    """Open what Python 2 or 3 stored with NumPy, or with Theano 0.7 to 1.0 on a CPU or a GPU.

    The file is a pickle, an archive of `theano.misc.pkl_utils.dump`, a .npy or an .npz file, and may be
    gzipped. `encoding` is that of Python 2's strings. A file that cannot be read raises
    `pickle.UnpicklingError`, which says why.

    By default it may hold only data: arrays, sparse matrices, numbers, containers, random states, options and
    shared variables. If it is `trusted`, it can run code, like any pickle; each function is compiled again.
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
    unpickle = functools.partial(_unpickle, LimitedUnpickler if trusted else DataUnpickler, encoding)
    file = path_or_file
    start, (stream, left_at) = _position(file), _streams.pop(file, (None, None))
    with _naming_the_fault(file):
        if is_new := stream is None or left_at != start:
            stream = _unpacked(file)
        assert stream is not None
        has_ended = bool(start or not is_new) and not stream.head(1)
        result = None if has_ended else _load(file, stream, unpickle)
        if not stream.is_unpacked:
            stream.hand_back()
        elif stream.head(1) and is_new and start is not None:
            _test_checksum(file, start)
    if stream.is_unpacked or not file.seekable():
        _streams[file] = stream, _position(file)
    if has_ended:
        raise EOFError("the file holds no further pickle")  # As `pickle.load` ends a loop over several.
    return result


def _position(file: IO[bytes]) -> int | None:
    return file.tell() if file.seekable() else None


@contextlib.contextmanager
def _naming_the_fault(file: IO[bytes]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, UnpicklingError):
            fault = str(error)
        elif isinstance(error, _CONTAINER_ERRORS):
            fault = f"it is truncated or damaged ({error})"
        elif isinstance(error, OSError | MemoryError) and getattr(error, "errno", 0) != errno.EINVAL:
            raise
        else:  # EINVAL is among these: a damaged archive asks for a place before the file's start.
            fault = f"it is damaged, or an object in it cannot be restored ({error!r:.300})"
        name = getattr(file, "name", None)
        raise UnpicklingError(
            f"cannot load {name if isinstance(name, str) else 'the file'}: {fault}"
        ) from error


def _unpacked(file: IO[bytes]) -> Stream:
    size = remaining_size(file)
    stream = Stream(weakref.proxy(file), size)
    for _ in range(_MAX_GZIPS):
        if stream.head(2) == _GZIP:
            source = gzip.GzipFile(fileobj=io.BufferedReader(stream), mode="rb")
            stream = Stream(source, size and size * MAX_COMPRESSION, is_unpacked=True)
    return stream


def _test_checksum(file: IO[bytes], start: int) -> None:
    """gzip does so at the end, which a file of several pickles, or a damaged one, has not reached."""
    position = file.tell()
    file.seek(start)
    _unpacked(file).skip_to_end()
    file.seek(position)


def _load(file: IO[bytes], stream: Stream, unpickle: Unpickle) -> Any:
    head = stream.head(2)
    if not head.startswith(b"\x80"):  # Waiting for more could block a pipe that brings short pickles.
        head = stream.head(_HEAD)
    if head.startswith(_ZIP):
        return _load_archive(file, stream, unpickle)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        return read_array(stream, unpickle)
    for pattern, kind in _OTHER_FILES.items():
        if re.match(pattern, head):
            raise UnpicklingError(f"it is {kind}")
    if not _PICKLE.match(head):
        raise UnpicklingError(f"it is not a pickle; it begins with {head[:20]!r}")
    return unpickle(stream)


def _load_archive(file: IO[bytes], stream: Stream, unpickle: Unpickle) -> Any:
    """Its index is at its end, so one that is gzipped or comes through a pipe is copied first."""
    with contextlib.ExitStack() as stack:
        if stream.is_unpacked or not file.seekable():
            file = stack.enter_context(tempfile.TemporaryFile())
            while block := stream.read():
                stream.check_size(stream.position)
                file.write(block)
        stream.hand_back()
        size = file.seek(0, os.SEEK_END)
        stack.callback(file.seek, size)
        archive = stack.enter_context(zipfile.ZipFile(file))
        if sum(entry.compress_size for entry in archive.infolist()) > size:
            raise UnpicklingError("it is damaged: its entries declare more bytes than it has")
        if "pkl" in (names := archive.namelist()):
            arrays = functools.cache(functools.partial(_stored_array, archive, unpickle))
            with _entry(archive, "pkl") as entry:
                return unpickle(entry, arrays)
        if not all(name.endswith(".npy") for name in names):
            raise UnpicklingError("it is a zip archive without the entry 'pkl' that pkl_utils.dump writes")
        return {
            name.removesuffix(".npy"): _stored_array(archive, unpickle, f"ndarray.{name}")
            for name in dict.fromkeys(names)
        }


@contextlib.contextmanager
def _entry(archive: zipfile.ZipFile, name: str) -> Iterator[Stream]:
    info = archive.getinfo(name)
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnpicklingError(f"its entry {name} is compressed in another way than NumPy's and Theano's")
    with archive.open(info) as file:
        stream = Stream(file, info.compress_size * (MAX_COMPRESSION if info.compress_type else 1), True)
        stream.check_size(info.file_size)
        stream.max_size = info.file_size
        yield stream
        stream.skip_to_end()  # There the checksum is tested.


def _stored_array(archive: zipfile.ZipFile, unpickle: Unpickle, key: str) -> np.ndarray:
    """`pkl_utils.dump` stores each array as an entry of its own, and leaves `KIND.ENTRY` in the pickle."""
    kind, name = key.split(".", 1)
    if kind not in ("ndarray", "cuda_ndarray", "gpuarray"):
        raise UnpicklingError(f"it is damaged: it refers to an array of the kind {kind[:20]!r}")
    with _entry(archive, name) as entry:
        if kind == "gpuarray":
            unpickle(entry)  # The name of the GPU.
        return read_array(entry, unpickle)


def _unpickle(kind: type[LimitedUnpickler], encoding: str, stream: Stream, arrays: Any = None) -> Any:
    unpickler = kind(stream, encoding)
    if arrays:
        vars(unpickler)["persistent_load"] = arrays
    return unpickler.load()
