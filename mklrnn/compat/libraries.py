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


def usable_backend(backend: str) -> str:
    """Theano in place of a TensorFlow that is not installed."""
    return "theano" if backend == "tensorflow" and not importlib.util.find_spec("tensorflow") else backend


# Keras writes its default into keras.json, so "tensorflow" there is no sign of a choice. This line comes
# after that file is written, which other environments share, and before KERAS_BACKEND is read, which wins.
_BACKEND = {"# Set backend based on KERAS_BACKEND": "_BACKEND = usable_backend(_BACKEND)  #"}

KERAS_BACKEND = Repair(
    "keras-backend",
    edits={"keras.backend": _BACKEND, "keras.backend.load_backend": _BACKEND},  # 2.2.4, 2.3.1
    names={"usable_backend": usable_backend},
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
        },
        "keras.utils.io_utils": {
            "x.decode('utf8')": "as_text(x)",
            "val.dtype.type == np.string_": "val.dtype.type in (np.string_, np.object_)",
        },
    },
    names={"as_text": as_text},
)

# Theano records 8 frames of where a variable was made. For a scan, Keras's layers alone can take more.
SCAN_TRACE = Repair(
    "scan-trace",
    edits={
        "theano.scan_module.scan": {
            "scan_outs = local_op(*scan_inputs)": (
                "scan_outs = local_op(*scan_inputs); 0 < config.traceback.limit < 40 and "
                "[gof.utils.add_tag_trace(first, 40) for first in gof.utils.flatten(scan_outs)[:1]]"
            )
        }
    },
)

LIBRARIES = (
    DOWNSAMPLE,
    LASAGNE_VERSION,
    KERAS_COLLECTIONS,
    KERAS_GETARGSPEC,
    KERAS_BACKEND,
    KERAS_H5PY,
    SCAN_TRACE,
)
