"""Repairs for Keras 1.2.2 and 2.0.0 to 2.3.1."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..importer import Repair
from .removed import collections_repair, getargspec_repair

COLLECTIONS = collections_repair(
    "keras-collections",
    {
        "keras.callbacks": ["from collections import Iterable"],
        "keras.callbacks.callbacks": ["from collections import Iterable"],
        "keras.engine.training_utils": [
            f", collections.{name})" for name in ("Container", "Mapping", "Sequence")
        ],
    },
)

GETARGSPEC = getargspec_repair(
    "keras-getargspec",
    [
        "keras.backend.theano_backend",
        "keras.engine.topology",
        "keras.layers.core",
        "keras.layers.wrappers",
        "keras.legacy.interfaces",
        "keras.legacy.layers",
        "keras.preprocessing.image",
        "keras.utils.generic_utils",
        "keras.utils.layer_utils",
        "keras.utils.test_utils",
        "keras.wrappers.scikit_learn",
    ],
)

# Keras 1 wants it only to compare versions of TensorFlow.
PKG_RESOURCES = Repair(
    "keras-pkg-resources",
    edits={
        "keras.callbacks": {
            "from pkg_resources import parse_version": "",
            "elif parse_version(": "elif (parse_version := __import__('pkg_resources').parse_version)(",
        }
    },
)


def usable_backend(backend: str) -> str:
    """Theano in place of a TensorFlow that is not installed."""
    return "theano" if backend == "tensorflow" and not importlib.util.find_spec("tensorflow") else backend


# Keras writes its default into keras.json, so "tensorflow" there is no sign of a choice. This line comes
# after that file is written, which other environments share, and it reads KERAS_BACKEND, which wins.
BACKEND = Repair(
    "keras-backend",
    edits=dict.fromkeys(
        ["keras.backend", "keras.backend.load_backend"],
        {"if 'KERAS_BACKEND' in": "if (_BACKEND := usable_backend(_BACKEND)) and 'KERAS_BACKEND' in"},
    ),
    names={"usable_backend": usable_backend},
)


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

H5PY = Repair(
    "keras-h5py",
    edits={
        "keras.engine.saving": _DECODED,
        "keras.engine.topology": _DECODED,
        "keras.models": _DECODED,
        "keras.utils.io_utils": {
            "x.decode('utf8')": "as_text(x)",
            "val.dtype.type == np.string_": "val.dtype.type in (np.string_, np.object_)",
            "h5py.File(path,)": "h5py.File(path, mode)",
        },
    },
    names={"as_text": as_text},
)

YAML = Repair(
    "keras-yaml",
    edits=dict.fromkeys(
        ["keras.models", "keras.engine.saving"],
        {"yaml.load(yaml_string)": "yaml.load(yaml_string, Loader=yaml.FullLoader)"},
    ),
)


def array_of_lists(lists: Sequence[Any]) -> np.ndarray:
    """What `np.array` used to make of lists that may differ in length."""
    return np.array(lists, dtype=object if len(set(map(len, lists))) > 1 else None)


# These files hold arrays of lists, which NumPy now neither reads nor makes unasked.
DATASETS = Repair(
    "keras-datasets",
    edits=dict.fromkeys(
        ["keras.datasets.imdb", "keras.datasets.reuters"],
        {"np.load(path)": "np.load(path, allow_pickle=True)", "np.array(xs[": "array_of_lists(xs["},
    ),
    names={"array_of_lists": array_of_lists},
)

# Up to 2.0.5 the dtype that an Embedding stored was that of its input. Later releases give it to the table.
EMBEDDING = Repair(
    "keras-embedding",
    edits={
        "keras.layers.embeddings": {
            "dtype=self.dtype)": "dtype=K.floatx() if self.dtype == 'int32' else self.dtype)"
        }
    },
)

# A state of width 1 starts as broadcastable, and its next value is not. Keras mends only the first state.
ONE_UNIT = Repair(
    "keras-one-unit",
    edits={
        "keras.backend.theano_backend": {
            "assert ndim >= 3, 'Input should be at least 3D.'": (
                "assert ndim >= 3, 'Input should be at least 3D.'; "
                "initial_states = [T.unbroadcast(state, *range(state.ndim)[:2]) for state in initial_states]"
            )
        }
    },
)

NUMPY_BACKEND = Repair(
    "keras-numpy-backend",
    edits={
        "keras.backend.numpy_backend": {
            "np.int)": "np.int_)",
            "np.bool)": "np.bool_)",
            "np.bool:": "np.bool_:",
        }
    },
)

KERAS = (
    COLLECTIONS,
    GETARGSPEC,
    PKG_RESOURCES,
    BACKEND,
    H5PY,
    YAML,
    DATASETS,
    EMBEDDING,
    ONE_UNIT,
    NUMPY_BACKEND,
)
