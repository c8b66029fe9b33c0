"""The functions of the standard library and NumPy that still exist, but take or give something else."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .containers import adopted, as_plain
from .dicts import grown, ordered
from .files import binary, open_any, open_compressed, open_file
from .indexing import with_whole_sizes
from .operators import is_instance
from .patterns import FLAGS_AT, regular
from .text import decode, from_bytes, is_unicode, to_bytes

ARRAYS = f"{__package__}.arrays:"
HEAPS = f"{__package__}.heaps:"
_BYTE_ARRAYS = f"{__package__}.byte_arrays:"


def on_bytes(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return from_bytes(function(*map(to_bytes, arguments), **options))


def _on_first(
    convert: Callable[[Any], Any], function: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    return function(*map(convert, arguments[:1]), *arguments[1:], **options)


def giving_text(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The bytes that a function returns, alone or in a list or tuple, become byte strings."""
    result = function(*arguments, **options)
    return type(result)(map(from_bytes, result)) if type(result) in (list, tuple) else from_bytes(result)


def _giving_float(function: Callable[[float], int], number: float) -> float:
    return float(function(number) if math.isfinite(number) else number)


def _as_sequence(values: Any) -> Sequence[Any]:
    return values if isinstance(values, Sequence) else list(values)


def _typed_array(function: Callable[..., Any], typecode: str, values: Any = ()) -> Any:
    return function(typecode, values if typecode == "u" else to_bytes(values))


def _lines_of_files(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    as_bytes = {} if "openhook" in options else {"encoding": "ascii", "errors": "surrogateescape"}
    return function(*arguments, **as_bytes | options)


def _unpack(function: Callable[..., Any], layout: str, data: Any, *arguments: Any, **options: Any) -> Any:
    return giving_text(function, layout, to_bytes(data), *arguments, **options)


def _dump(function: Callable[..., None], obj: Any, file: Any, *arguments: Any, **options: Any) -> None:
    function(obj, binary(file), *arguments, **options)


def _open_encoded(
    function: Callable[..., Any], filename: Any, mode: str = "r", *rest: Any, **options: Any
) -> Any:
    if not (rest[0] if rest else options.get("encoding")):
        return open_file(filename, mode)
    mode = mode.replace("U", "").replace("t", "") or "r"
    if mode[0] != "r" and len(rest) < 2:
        options.setdefault("errors", "surrogateescape")
    return function(filename, mode, *rest, **options)


def _stream_codec(function: Callable[..., Any], encoding: str) -> Callable[..., Any]:
    codec = function(encoding)
    return lambda stream, errors="surrogateescape": codec(binary(stream), errors)


def _decoded(value: Any, encoding: str) -> Any:
    if isinstance(value, str):
        return value if is_unicode(value) else decode(value, encoding)
    if isinstance(value, dict):
        return {_decoded(key, encoding): _decoded(item, encoding) for key, item in ordered(value).items()}
    if isinstance(value, list | tuple):
        return value if {int, float}.issuperset(map(type, value)) else [_decoded(x, encoding) for x in value]
    return int(value) if is_instance(value, int) and not isinstance(value, int) else value


def _json(function: Callable[..., Any], *arguments: Any, encoding: str = "utf-8", **options: Any) -> Any:
    """JSON took byte strings for UTF-8, and NumPy's int64 for an `int`."""
    return _on_first(partial(_decoded, encoding=encoding), function, *arguments, **options)


_JSON = json.JSONDecoder(object_pairs_hook=grown)


def _json_load(function: Callable[..., Any], source: Any, encoding: str | None = None, **options: Any) -> Any:
    text = source.read() if function.__name__ == "load" else source
    text = _decoded(from_bytes(text), encoding or "utf-8")
    return adopted(json.loads(text, **options)) if options else _JSON.decode(text)


def _shuffle(function: Callable[..., None], x: Any, random: Callable[[], float] | None = None) -> None:
    if random is None:
        return function(x)
    for i in reversed(range(1, len(x))):
        j = int(random() * (i + 1))
        x[i], x[j] = x[j], x[i]


def each(module: str, names: str, value: Any) -> dict[tuple[str, str], Any]:
    return {(module, name): value for name in names.split()}


# A wrapper is called with today's function, and then the program's arguments. Text is a name to import.
WRAPPED: dict[tuple[str, str], Any] = {
    **each("numpy", "array asarray asanyarray atleast_1d copy full ndim shape size", ARRAYS + "of_ragged"),
    **each(
        "numpy", "append array_split delete insert ravel repeat roll sort take unique", ARRAYS + "of_ragged"
    ),
    **each("numpy", "concatenate hstack", ARRAYS + "join"),
    **each("numpy", "genfromtxt loadtxt recfromcsv recfromtxt", _BYTE_ARRAYS + "read_table"),
    **each("numpy", "argsort", ARRAYS + "argsort"),
    **each("numpy", "fromfile", _BYTE_ARRAYS + "giving_strings"),
    **each("numpy", "histogram histogram2d histogramdd", ARRAYS + "histogram"),
    **each("numpy.random", "choice permutation", ARRAYS + "of_ragged"),
    **each("numpy", "empty eye identity ones zeros", ARRAYS + "of_sizes"),
    **each("numpy", "reshape tile", partial(with_whole_sizes, 1)),
    **each("numpy", "linspace", partial(with_whole_sizes, 2)),
    **each("numpy.random", "rand randn", partial(with_whole_sizes, 0)),
    **each("numpy.random", "binomial normal randint uniform", partial(with_whole_sizes, 2)),
    **each("numpy", "dstack stack vstack", partial(_on_first, _as_sequence)),
    **each("random", "randint randrange", partial(with_whole_sizes, 0)),
    **each("random", "sample", partial(_on_first, _as_sequence)),
    **each("array", "array", _typed_array),
    **each("fileinput", "FileInput input", _lines_of_files),
    **each("numpy", "save savez savez_compressed", ARRAYS + "save"),
    **each("numpy", "savetxt", ARRAYS + "save_text"),
    **each("numpy", "fromstring frombuffer", ARRAYS + "of_bytes"),
    **each("pickle", "dump", _dump),
    **each("pickle", "dumps", giving_text),
    **each("gzip", "open GzipFile", open_compressed),
    **each("bz2", "BZ2File", open_compressed),
    **each("io", "open", open_any),
    **each("tempfile", "NamedTemporaryFile TemporaryFile", open_any),
    **each("codecs", "open", _open_encoded),
    **each("codecs", "getreader getwriter", _stream_codec),
    **each("json", "dump dumps", _json),
    **each("struct", "pack", on_bytes),
    **each("struct", "unpack unpack_from", _unpack),
    **each("base64", "b64decode b64encode urlsafe_b64decode urlsafe_b64encode", on_bytes),
    **each("binascii", "crc32 hexlify unhexlify", on_bytes),
    **each("hashlib", "md5 sha1 sha224 sha256 sha384 sha512", on_bytes),
    **each("zlib", "adler32 compress crc32 decompress", on_bytes),
    **each("subprocess", "check_output", giving_text),
    **each("math", "ceil floor", _giving_float),
    **each("re", " ".join(FLAGS_AT), regular),
    **each("bisect", "bisect bisect_left bisect_right insort insort_left insort_right", HEAPS + "bisecting"),
    **each("random", "shuffle", _shuffle),
    **each("json", "load loads", _json_load),
    **each("marshal", "dump dumps", partial(_on_first, as_plain)),
    **each("pprint", "pformat pprint", partial(_on_first, as_plain)),
    **each("yaml", "dump safe_dump", partial(_on_first, as_plain)),
    **each("theano.tensor", "add cumsum dot neg sub", f"{__package__}.theano_08:counting"),
}
