"""Repairs for Keras 1.2.2 and 2.0.0 to 2.3.1."""

import functools
import importlib.util
import re
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from ..importer import after, repair

# Keras 1 wants it only to compare versions of TensorFlow.
edits = repair("keras-pkg-resources")
edits["keras.callbacks"] = {
    "from pkg_resources import parse_version": "",
    "elif parse_version(": "elif (parse_version := __import__('pkg_resources').parse_version)(",
}


def usable_backend(backend: str) -> str:
    """Theano in place of a TensorFlow that is not installed."""
    return "theano" if backend == "tensorflow" and not importlib.util.find_spec("tensorflow") else backend


# Keras writes its default into keras.json, so "tensorflow" there is no sign of a choice. This line comes
# after that file is written, which other environments share, and it reads KERAS_BACKEND, which wins.
edits = repair("keras-backend", usable_backend=usable_backend)
edits["keras.backend"] = edits["keras.backend.load_backend"] = {
    "if 'KERAS_BACKEND' in": "if (_BACKEND := usable_backend(_BACKEND)) and 'KERAS_BACKEND' in"
}


def as_text(value: bytes | str) -> str:
    """An attribute of an HDF5 file as text: h5py 3 has decoded some of them already."""
    return value.decode() if isinstance(value, bytes) else value


_DECODED = {
    f"{value}.decode('{encoding}')": f"as_text({value})"
    for value, encoding in [
        ("model_config", "utf-8"),
        ("training_config", "utf-8"),
        ("model_weights_group['keras_version']", "utf8"),
        ("model_weights_group['backend']", "utf8"),
        ("f.attrs['keras_version']", "utf8"),
        ("f.attrs['backend']", "utf8"),
        ("n", "utf8"),
    ]
}

edits = repair("keras-h5py", as_text=as_text)
edits["keras.engine.saving"] = edits["keras.engine.topology"] = edits["keras.models"] = _DECODED
edits["keras.utils.io_utils"] = {
    "x.decode('utf8')": "as_text(x)",
    "val.dtype.type == np.string_": "val.dtype.type in (np.string_, np.object_)",
    "h5py.File(path,)": "h5py.File(path, mode)",
}

edits = repair("keras-yaml")
edits["keras.models"] = edits["keras.engine.saving"] = {
    "yaml.load(yaml_string)": "yaml.load(yaml_string, Loader=yaml.FullLoader)"
}


def array_of_lists(lists: Sequence[Any]) -> Any:
    """What `np.array` used to make of lists that may differ in length."""
    import numpy as np

    return np.array(lists, dtype=object if len(set(map(len, lists))) > 1 else None)


# These files hold arrays of lists, which NumPy now neither reads nor makes unasked.
edits = repair("keras-datasets", array_of_lists=array_of_lists)
edits["keras.datasets.imdb"] = edits["keras.datasets.reuters"] = {
    "np.load(path)": "np.load(path, allow_pickle=True)",
    "np.array(xs[": "array_of_lists(xs[",
}

# Up to 2.0.5 the dtype that an Embedding stored was that of its input. Later releases give it to the table.
edits = repair("keras-embedding")
edits["keras.layers.embeddings"] = {
    "dtype=self.dtype)": "dtype=K.floatx() if self.dtype == 'int32' else self.dtype)"
}

# A state of width 1 starts as broadcastable, and its next value is not. Keras mends only the first state.
edits = repair("keras-one-unit")
edits["keras.backend.theano_backend"] = {
    "assert ndim >= 3, 'Input should be at least 3D.'": (
        "assert ndim >= 3, 'Input should be at least 3D.'; "
        "initial_states = [T.unbroadcast(state, *range(state.ndim)[:2]) for state in initial_states]"
    )
}

edits = repair("keras-numpy-backend")
edits["keras.backend.numpy_backend"] = {
    "np.int)": "np.int_)",
    "np.bool)": "np.bool_)",
    "np.bool:": "np.bool_:",
}


class _Default(str):
    """An argument that the user did not give."""


def check_gates(layer: Any, version: str) -> str:
    """Up to 2.2 the default gates were `hard_sigmoid`. A file of weights does not name them."""
    has_default = getattr(getattr(layer, "cell", None), "has_default_gates", False)
    if has_default and tuple(map(int, re.findall(r"\d+", version)[:2])) < (2, 3):
        raise ValueError(
            f"Keras {version} wrote these weights, and its default gates were not those that the layer"
            f" {layer.name} has now. Give it recurrent_activation='hard_sigmoid',"
            " or what it was trained with."
        )
    return version


edits = repair("keras-gates", default_gates=_Default("sigmoid"), check_gates=check_gates)
edits["keras.layers.recurrent"] = {
    "     recurrent_activation='sigmoid',": "     recurrent_activation=default_gates,",
    "activations.get(recurrent_activation)": (
        "activations.get(recurrent_activation); "
        "self.has_default_gates = recurrent_activation is default_gates"
    ),
}
edits["keras.engine.saving"] = {
    "if original_keras_version == '1':": "if check_gates(layer, original_keras_version or '2.3') == '1':"
}


@after("keras.engine.saving")
def _name_the_writer(saving: ModuleType) -> None:
    if (stock := getattr(saving, "_deserialize_model", None)) is None:
        return

    @functools.wraps(stock)
    def deserialize(h5dict: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return stock(h5dict, *arguments, **options)
        except (ValueError, TypeError, KeyError) as error:
            version = as_text(h5dict["keras_version"]) if "keras_version" in h5dict else "1"
            if not version.startswith(("0", "1")) or "model_config" not in h5dict:
                raise
            raise ValueError(
                f"Keras {version} wrote this model, and this release cannot read it ({str(error)[:60]})."
                " Install keras==1.2.2."
            ) from None

    vars(saving)["_deserialize_model"] = deserialize


def fails_in_a_scan(layer: Any) -> bool:
    """Whether it, or a layer within it, depends on the learning phase, or is recurrent."""
    inner = [*getattr(layer, "layers", ()), *filter(None, [getattr(layer, "layer", None)])]
    rates = (
        getattr(layer, name, 0) for name in ("rate", "stddev", "dropout", "recurrent_dropout", "momentum")
    )
    is_recurrent = hasattr(layer, "cell") and not layer.stateful
    return is_recurrent or any(isinstance(x, float) and x for x in rates) or any(map(fails_in_a_scan, inner))


# With a fixed batch size the layer runs in a scan, which loses the learning phase, random streams and shapes.
edits = repair("keras-time-distributed", fails_in_a_scan=fails_in_a_scan)
edits["keras.layers.wrappers"] = {
    "if input_shape[0]:\n            # batch size matters": (
        "if input_shape[0] and not fails_in_a_scan(self.layer):\n            # batch size matters"
    )
}


# Theano records 8 frames of where a variable was made. For a scan, Keras's layers alone can take more.
edits = repair("scan-trace")
edits["theano.scan_module.scan"] = {
    "scan_outs = local_op(*scan_inputs)": (
        "scan_outs = local_op(*scan_inputs); 0 < config.traceback.limit < 40 and "
        "[gof.utils.add_tag_trace(first, 40) for first in gof.utils.flatten(scan_outs)[:1]]"
    )
}
