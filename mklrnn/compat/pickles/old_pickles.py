"""An unpickler for the files of the Theano years: Python 2's strings, GPU arrays, and old Theano's objects.

Theano is imported only when a file names one of its classes.
"""

import io
import pickle
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from .old_theano import Upgrader

# A GPU array was stored as a call of one of these on a NumPy array.
_GPU_ARRAYS = {
    ("theano.sandbox.cuda.type", "CudaNdarray_unpickler"),
    ("theano.sandbox.gpuarray.type", "GpuArray_unpickler"),
    ("theano.gpuarray.type", "GpuArray_unpickler"),
}

# The constructors of these modules took raw bytes in a `str`, and now accept them as Latin-1 text.
_TAKE_RAW_BYTES = ("numpy.core.multiarray", "datetime")


def _keep_on_host(array: np.ndarray, context: object = None) -> np.ndarray:
    return array


class _NotPlain(Exception):
    pass


class _PlainUnpickler(pickle.Unpickler):
    """Reads only what names no class, so that an attempt that fails has had no effect."""

    def find_class(self, module: str, name: str) -> Any:
        raise _NotPlain


class Unpickler(pickle._Unpickler):
    """Reads what Python 2 or 3 pickled. It takes the arguments of `pickle.Unpickler`.

    Python 2 had one type for text and bytes. Unless an `encoding` is given, such a string is read as UTF-8 if
    it is valid UTF-8, and else as Latin-1; the contents of arrays and dates keep their bytes either way.
    That takes a look at each instruction, which only the unpickler that is written in Python allows.
    """

    dispatch = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    memo: dict[int, Any]
    encoding: str

    def __init__(self, file: IO[bytes], *, encoding: str | None = None, **options: Any) -> None:
        super().__init__(file, encoding=encoding or "latin1", **options)
        self._tries_utf8 = encoding is None
        self._utf8: dict[int, str] = {}  # By identity: an equal `unicode` has no raw bytes.
        self._file = file
        self._file_read = self._read
        self._file_readline = self._read_line
        self._start: bool = True
        self._windows: bool | None = None

    def load(self) -> Any:
        self._start = True
        try:
            return self._load_plain_data()
        except _NotPlain:
            pass
        try:
            result = super().load()
            if "_theano" in vars(self):
                self._theano.finish()
            return result
        finally:
            vars(self).pop("_theano", None)

    def _load_plain_data(self) -> Any:
        """A corpus of millions of numbers needs none of the repairs, and is read ten times as fast in C."""
        if (
            self.memo
            or not isinstance(self._file, io.BufferedReader | io.BytesIO)
            or not self._file.seekable()
        ):
            raise _NotPlain
        start = self._file.tell()
        try:
            if self._file.readline(80).endswith(b"\r\n"):
                raise _NotPlain
            self._file.seek(start)
            reader = _PlainUnpickler(self._file, encoding="ascii" if self._tries_utf8 else self.encoding)
            result = reader.load()
        except Exception:
            self._file.seek(start)
            raise _NotPlain from None
        self.memo.update(reader.memo.copy())
        return result

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size and not self._start:
            raise pickle.UnpicklingError("the pickle is truncated")
        self._start = False
        return data

    def _read_line(self) -> bytes:
        line = self._file.readline()
        if not line.endswith(b"\n"):
            raise pickle.UnpicklingError("the pickle is truncated")
        # Python 2 on Windows ended lines with CR LF, if the file was opened as text.
        if self._windows is None:
            self._windows = line.endswith(b"\r\n")
        return line.replace(b"\r\n", b"\n") if self._windows else line

    @cached_property
    def _theano(self) -> "Upgrader":
        from .old_theano import Upgrader

        return Upgrader()

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _GPU_ARRAYS:
            return _keep_on_host
        if module.partition(".")[0] in ("theano", "pygpu", "cuda_ndarray"):
            return self._theano.find(module, name, super().find_class)
        return super().find_class(module, name)

    def _decode_string(self, value: bytes) -> str | bytes:
        if self._tries_utf8 and not value.isascii():
            try:
                text = value.decode()
            except UnicodeDecodeError:
                return value.decode("latin1")
            self._utf8[id(text)] = text
            return text
        return super()._decode_string(value)  # type: ignore[misc]

    def _raw(self, value: object) -> object:
        """A string that was taken for UTF-8 and turns out to be data, with one character for each byte."""
        return (
            value.encode().decode("latin1") if isinstance(value, str) and id(value) in self._utf8 else value
        )

    def _load_reduce(self) -> None:
        arguments, function = self.stack.pop(), self.stack[-1]
        if getattr(function, "__module__", None) in _TAKE_RAW_BYTES:
            arguments = tuple(map(self._raw, arguments))
        self.stack[-1] = function(*arguments)

    def _load_build(self) -> None:
        instance, state = self.stack[-2:]
        if isinstance(instance, np.ndarray) and isinstance(state, tuple):
            state = tuple(map(self._raw, state))
            if isinstance(instance, np.ma.MaskedArray):  # Its mask is not accepted as text.
                state = tuple(x.encode("latin1") if isinstance(x, str) else x for x in state)
            self.stack[-1] = state
        if type(instance).__module__.startswith("theano.") and self._theano.restore(instance, state):
            self.stack.pop()
        else:
            super().load_build()  # type: ignore[misc]

    dispatch[pickle.REDUCE[0]] = _load_reduce  # type: ignore[assignment]
    dispatch[pickle.BUILD[0]] = _load_build  # type: ignore[assignment]
