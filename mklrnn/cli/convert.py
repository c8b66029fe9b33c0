"""`convert`: a Keras file or a pickled function, as a frozen function or an ONNX model."""

import contextlib
import importlib.util
import json
import os
import pickle
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from .. import freeze, load, to_onnx
from ..compat.build.compile_cache import write_atomically
from ..compat.libraries.keras import as_text
from ..makers import is_model, maker_of
from ..ops.formats import FORMATS
from ..serving.snapshot import stated_shape
from .check import difference
from .timing import Rehearsal, best_times

_REBUILD = "build the model with its own code, give it its weights, and pickle what mklrnn.freeze returns"


def convert(model: str, out: str, weights: str | None, inputs: str | None, trusted: bool) -> None:
    path, is_onnx = Path(out).resolve(), out.endswith(".onnx")
    if weights not in (None, *FORMATS):
        raise ValueError(f"--weights is {weights!r}; it must be one of {', '.join(FORMATS)}")
    if not (is_onnx or out.endswith(".pkl")):
        raise ValueError(f"OUT is {out}; it must end in .onnx, or in .pkl for a frozen function")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ValueError(f"cannot write {out}: its folder is missing or read-only")
    if path.exists() and (path.samefile(model) or not (path.is_file() and os.access(path, os.W_OK))):
        raise ValueError(f"cannot write {out}: it is the model itself, a folder, or read-only")
    for package in ("onnx", "onnxruntime") if inputs else ("onnx",):
        if is_onnx and not importlib.util.find_spec(package):
            raise ValueError(f"{out} needs a package that is missing: pip install {package}")
    source = _model(model, trusted)
    original = _original(source, inputs) if inputs else None
    frozen = freeze(source, weights=weights) if weights or not is_onnx else source
    content = to_onnx(frozen).SerializeToString() if is_onnx else pickle.dumps(frozen)
    if original:
        given = list(zip(original.maker.inputs, original.values, strict=True))
        arguments = [x for i, x in given if not i.shared]
        new = _Session(content, given) if is_onnx else Rehearsal.of(frozen, *arguments)
        before, after = best_times([original, new], time.perf_counter)
        worst = max(map(difference, new.results, original.results[: len(original.maker.outputs)]), default=0)
        print(f"difference  {worst:.1e} of an output's largest value")
        print(f"size        {os.path.getsize(model):,} bytes before, {len(content):,} after")
        print(f"one call    {1e3 * before:.3f} ms before, {1e3 * after:.3f} ms after")
    with write_atomically(str(path)) as file:
        file.write(content)


def _model(path: str, trusted: bool) -> Any:
    with open(path, "rb") as file:
        found = _keras_model(path, trusted) if file.read(4) == b"\x89HDF" else load(path, trusted=trusted)
    if hasattr(function := getattr(found, "function", found), "maker") or is_model(found):
        return function
    raise ValueError(f"{path} holds no architecture and no compiled function; if it has weights, {_REBUILD}")


def _keras_model(path: str, trusted: bool) -> Any:
    """None for weights alone. The loss and the optimizer, which may be the user's own, are not read."""
    import h5py

    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    with file:
        config, version = (as_text(file.attrs.get(key, "")) for key in ("model_config", "keras_version"))

        def is_elsewhere(name: str, link: Any) -> Any:
            is_link = not isinstance(link, h5py.HardLink)
            return is_link or any(getattr(file[name], key, 0) for key in ("external", "is_virtual")) or None

        if not trusted and file.visititems_links(is_elsewhere):
            raise ValueError(f"{path} refers to other files. If you trust it, pass --trusted")
    if not config:
        return None
    # A Lambda says how each of its functions is stored, and so does the Merge of Keras 1.
    if not trusted and re.search(r'_type": "(lambda|function)"', json.dumps(json.loads(config))):
        raise ValueError(f"{path} holds code, as a Lambda layer does. If you trust it, pass --trusted")
    try:
        # A file can also name Keras's reader of bytecode as if it were a layer.
        with contextlib.nullcontext() if trusted else mock.patch("keras.utils.generic_utils.marshal", None):
            model = importlib.import_module("keras.models").model_from_json(config)
        model.load_weights(path)
    except Exception as error:
        remedy = f"Install that release. For layers of your own, or a Lambda of another Python, {_REBUILD}"
        raise ValueError(
            f"Keras {version or 1} wrote {path}, which fails: {error!r:.200}. {remedy}"
        ) from error
    return model


def _original(source: Any, path: str) -> Rehearsal:
    """Its call on the arrays of the file, which are named as in an ONNX model, or numbered by NumPy."""
    if not isinstance(arrays := load(path), dict):
        raise ValueError(f"{path} is not an .npz file; write it with numpy.savez")
    maker, storage = maker_of(source, optimised=True)
    values = [container and container.storage[0] for container in storage]
    explicit = {i: given for i, given in enumerate(maker.inputs) if not given.implicit}
    names = [re.sub(r"\W+", "_", (given.name or f"input_{i}").strip("/")) for i, given in explicit.items()]
    keys = [f"arr_{i}" for i in explicit] if "arr_0" in arrays or len(set(names)) < len(names) else names
    places = dict(zip(keys, explicit, strict=True))
    if not {key for key, i in places.items() if explicit[i].value is None} <= set(arrays) <= set(keys):
        raise ValueError(
            f"{path} has {list(arrays)}; the model takes {names}, or unnamed arrays in that order"
        )
    for key, array in arrays.items():
        values[places[key]] = _argument(np.asarray(array), explicit[places[key]].variable, f"{key} in {path}")
    try:
        (rehearsal := Rehearsal(maker, values)).seconds(time.perf_counter)
    except (ValueError, IndexError, AssertionError) as error:
        shapes, cause = [np.shape(x) for x in arrays.values()], str(error).partition("\n")[0]
        raise ValueError(f"the model fails on {path}, whose shapes are {shapes}: {cause}") from None
    return rehearsal


def _argument(array: np.ndarray, variable: Any, title: str) -> Any:
    if not hasattr(variable, "broadcastable"):
        raise ValueError(f"{title} is an array; the model takes a {variable.type}")
    shape = stated_shape(variable) or tuple(1 if unit else None for unit in variable.broadcastable)
    if array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        raise ValueError(
            f"{title} has shape {array.shape}; the model takes {str(shape).replace('None', 'any')}"
        )
    if array.dtype.kind in "biuf":
        if (cast := array.astype(variable.dtype)).dtype.kind == "f" or np.array_equal(cast, array):
            return variable.type.filter(cast)
    raise ValueError(f"{title} has {array.dtype} values that the model's {variable.dtype} cannot hold")


class _Session:
    """A `Rehearsal` of an ONNX model, which takes the arguments and the states, but no random stream."""

    def __init__(self, content: bytes, given: list[tuple[Any, Any]]) -> None:
        self._session = importlib.import_module("onnxruntime").InferenceSession(content)
        given = [(i, x) for i, x in given if not getattr(i.variable.tag, "is_rng", False)]
        values = [np.asarray(x) for i, x in given if not i.shared or i.update is not None]
        self._feed = dict(zip((x.name for x in self._session.get_inputs()), values, strict=True))

    def seconds(self, clock: Callable[[], float]) -> float:
        start, self.results = clock(), self._session.run(None, self._feed)
        return clock() - start


def main(options: dict[str, Any]) -> None:
    try:
        convert(**options)
    except (ValueError, OSError, RuntimeError, ImportError, pickle.UnpicklingError) as error:
        sys.exit(f"mklrnn convert: {error}".replace("pass trusted=True", "pass --trusted"))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
