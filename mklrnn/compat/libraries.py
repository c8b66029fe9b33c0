"""Repairs for Lasagne 0.1 and for Keras 2.2.4 and 2.3.1. Later releases lack the text that is replaced."""

import collections.abc
import importlib.util
import os
from types import ModuleType

from .importer import Repair


def _add_downsample(signal: ModuleType) -> None:
    signal.__path__.append(os.path.join(os.path.dirname(__file__), "theano_signal"))


DOWNSAMPLE = Repair("downsample", after={"theano.tensor.signal": _add_downsample})

LASAGNE_VERSION = Repair(
    "lasagne-version",
    edits={
        "lasagne": {
            "import pkg_resources": "from importlib import metadata",
            "pkg_resources.get_distribution(": "metadata.distribution(",
            "del pkg_resources": "del metadata",
        }
    },
)

_ITERABLE = {"from collections import Iterable": "from collections.abc import Iterable"}

KERAS_COLLECTIONS = Repair(
    "keras-collections",
    edits={
        "keras.callbacks": _ITERABLE,  # 2.2.4
        "keras.callbacks.callbacks": _ITERABLE,  # 2.3.1
        "keras.engine.training_utils": {
            f", collections.{name})": f", abc.{name})" for name in ("Container", "Mapping", "Sequence")
        },
    },
    names={"abc": collections.abc},
)

KERAS_GETARGSPEC = Repair(
    "keras-getargspec",
    edits={"keras.preprocessing.image": {"inspect.getargspec(": "inspect.getfullargspec("}},
)


def default_backend() -> str:
    """The backend for a user who has named none in `KERAS_BACKEND` or keras.json."""
    return "tensorflow" if importlib.util.find_spec("tensorflow") else "theano"


_BACKEND = {"_BACKEND = 'tensorflow'": "_BACKEND = default_backend()"}

KERAS_BACKEND = Repair(
    "keras-backend",
    edits={"keras.backend": _BACKEND, "keras.backend.load_backend": _BACKEND},  # 2.2.4, 2.3.1
    names={"default_backend": default_backend},
)


def as_text(value: bytes | str) -> str:
    """An attribute of an HDF5 file as text: h5py 3 has decoded some of them already."""
    return value.decode() if isinstance(value, bytes) else value


KERAS_H5PY = Repair(
    "keras-h5py",
    edits={
        "keras.engine.saving": {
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
    },
    names={"as_text": as_text},
)

LIBRARIES = (DOWNSAMPLE, LASAGNE_VERSION, KERAS_COLLECTIONS, KERAS_GETARGSPEC, KERAS_BACKEND, KERAS_H5PY)
