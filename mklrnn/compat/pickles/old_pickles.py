"""An unpickler for the files of the Theano years: Python 2's strings, GPU arrays, and old Theano's objects.

Theano is imported only when a file names one of its classes.
"""

import contextlib
import io
import pickle
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any, NoReturn

import numpy as np

if TYPE_CHECKING:
    from .old_theano import Upgrader

# A GPU array was stored as a call of one of these on a NumPy array.
GPU_ARRAYS = {
    ("theano.sandbox.cuda.type", "CudaNdarray_unpickler"),
    ("theano.sandbox.gpuarray.type", "GpuArray_unpickler"),
    ("theano.gpuarray.type", "GpuArray_unpickler"),
}

# These took raw bytes in a `str`, as the argument at this place.
_TAKE_RAW_BYTES = {
    ("numpy.core.multiarray", "scalar"): 1,
    **{("datetime", name): 0 for name in ("date", "datetime", "time")},
}


def keep_on_host(array: np.ndarray, context: object = None) -> np.ndarray:
    return array


class _Undecoded(str):
    """A string that is no text in the file's encoding, with one character for each byte."""


_STRINGS = {str, _Undecoded}


class NotPlain(Exception):
    """The unpickler that is written in C cannot read this pickle."""


class _PlainUnpickler(pickle.Unpickler):
    """Reads only what names no class, so that an attempt that fails has had no effect."""

    def find_class(self, module: str, name: str) -> Any:
        raise NotPlain


class Unpickler(pickle._Unpickler):
    """Reads what Python 2 or 3 pickled. It takes the arguments of `pickle.Unpickler`.

    Python 2 had one type for text and bytes. The contents of arrays and dates keep their bytes, and any other
    such string is text in `encoding`. That takes a look at each instruction, which only the unpickler that is
    written in Python allows.
    """

    dispatch = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    memo: dict[int, Any]
    encoding: str
    errors: str

    def __init__(self, file: IO[bytes], *, encoding: str = "utf-8", **options: Any) -> None:
        super().__init__(file, encoding=encoding, **options)
        self._undecoded: dict[int, _Undecoded] = {}  # Those that have not yet turned out to be data.
        self._file = file
        self._file_read = self._read
        self._file_readline = self._read_line
        self._start: bool = True
        self._windows: bool | None = None

    def load(self) -> Any:
        self._start = True
        with contextlib.suppress(NotPlain):
            return self._load_plain_data()
        try:
            result = self._interpret()
            for text in self._undecoded.values():
                self._refuse(text.encode("latin1"))
            if "_theano" in vars(self):
                self._theano.finish()
            return result
        finally:
            vars(self).pop("_theano", None)

    def _interpret(self) -> Any:
        return super().load()

    def _load_plain_data(self) -> Any:
        """A corpus of millions of numbers needs none of the repairs, and is read ten times as fast in C."""
        is_buffered = isinstance(self._file, io.BufferedReader | io.BytesIO)
        if self.memo or not is_buffered or not self._file.seekable():
            raise NotPlain
        start = self._file.tell()
        try:
            if self._file.readline(80).endswith(b"\r\n"):
                raise NotPlain
            self._file.seek(start)
            reader = _PlainUnpickler(self._file, encoding=self.encoding, errors=self.errors)
            result = reader.load()
        except Exception:
            self._file.seek(start)
            raise NotPlain from None
        self.memo.update(reader.memo.copy())
        return result

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size and not self._start:
            raise pickle.UnpicklingError("the pickle is truncated")
        self._start = False
        return data

    def _read_line(self) -> bytes:
        return self._whole(self._file.readline())

    def _whole(self, line: bytes) -> bytes:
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

    def _check_format(self, module: str) -> None:
        if "joblib.numpy_pickle" in module:
            raise pickle.UnpicklingError("it is a file of joblib; joblib.load opens it")

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in GPU_ARRAYS:
            return keep_on_host
        self._check_format(module)
        if module.partition(".")[0] in ("theano", "pygpu", "cuda_ndarray") or ".cuda_convnet." in module:
            return self._theano.find(module, name, super().find_class)
        return super().find_class(module, name)

    def _refuse(self, data: bytes) -> NoReturn:
        raise pickle.UnpicklingError(
            f"its string {data[:40]!r} is not {self.encoding} text; pass the encoding that the program used,"
            ' such as encoding="latin1"'
        )

    def _decode_string(self, value: bytes) -> str | bytes:
        try:
            return super()._decode_string(value)  # type: ignore[misc]
        except UnicodeDecodeError:
            text = _Undecoded(value, "latin1")
            return self._undecoded.setdefault(id(text), text)

    def _raw(self, value: object) -> object:
        """The bytes of a string that turns out to be data."""
        self._undecoded.pop(id(value), None)
        if isinstance(value, _Undecoded):
            return value.encode("latin1")
        return value.encode(self.encoding, self.errors) if isinstance(value, str) else value

    def _as_text(self, strings: Any) -> Any:
        """NumPy's bytes, alone or in an array, were strings like any other."""
        try:
            text = np.char.decode(strings, self.encoding, self.errors)
        except UnicodeDecodeError as error:
            self._refuse(error.object)
        return text.astype(f"U{max(strings.itemsize, 1)}") if isinstance(strings, np.ndarray) else str(text)

    def _load_reduce(self) -> None:
        arguments, function = self.stack.pop(), self.stack[-1]
        place = _TAKE_RAW_BYTES.get((getattr(function, "__module__", ""), getattr(function, "__name__", "")))
        if place is None or not any(isinstance(x, str) for x in arguments[place : place + 1]):
            self.stack[-1] = function(*arguments)
            return
        made = function(*arguments[:place], self._raw(arguments[place]), *arguments[place + 1 :])
        self.stack[-1] = self._as_text(made) if isinstance(made, np.bytes_) else made

    def _load_build(self) -> None:
        instance, state = self.stack[-2:]
        is_array = isinstance(instance, np.ndarray) and isinstance(state, tuple)
        if is_old := is_array and not _STRINGS.isdisjoint(map(type, state[:5])):
            self.stack[-1] = tuple(map(self._raw, state))
        if type(instance).__module__.startswith("theano.") and self._theano.restore(instance, state):
            self.stack.pop()
        else:
            super().load_build()  # type: ignore[misc]
        if is_old and type(instance) is np.ndarray and instance.dtype.kind == "S" and instance.size:
            instance.__setstate__(self._as_text(instance).__reduce__()[2])  # In place: the memo holds it.

    dispatch[pickle.REDUCE[0]] = _load_reduce  # type: ignore[assignment]
    dispatch[pickle.BUILD[0]] = _load_build  # type: ignore[assignment]
