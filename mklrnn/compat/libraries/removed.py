"""Repairs of Blocks 0.2, Fuel 0.2 and Keras for what Python, setuptools and NumPy have removed."""

import collections.abc
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from ..importer import repair


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def getargspec(function: Callable[..., Any]) -> ArgSpec:
    return ArgSpec(*inspect.getfullargspec(function)[:4])


_USE_GETARGSPEC = """
blocks.bricks.base blocks.bricks.recurrent.base blocks.extensions.training keras.backend.theano_backend
keras.engine.topology keras.layers.core keras.layers.wrappers keras.legacy.interfaces keras.legacy.layers
keras.preprocessing.image keras.utils.generic_utils keras.utils.layer_utils keras.utils.test_utils
keras.wrappers.scikit_learn
"""
edits = repair("getargspec", old_getargspec=getargspec)
for _module in _USE_GETARGSPEC.split():
    # The first character keeps the `tf_inspect.getargspec` of later releases of Keras as it is.
    edits[_module] = {f"{first}inspect.getargspec(": f"{first}old_getargspec(" for first in " ("}


def _in_abc(*texts: str) -> dict[str, str]:
    """In these, `collections` must become `collections.abc`."""
    return {
        x: x.replace("collections", "collections.abc" if "import" in x else "collections_abc") for x in texts
    }


edits = repair("collections", collections_abc=collections.abc)
edits["blocks.algorithms"] = _in_abc("from collections import Mapping")
edits["blocks.bricks.bn"] = _in_abc("collections.Sequence")
edits["blocks.log.sqlite"] = _in_abc("from collections import MutableMapping")
edits["blocks.utils.containers"] = _in_abc("from collections import MutableSequence")
edits["fuel.datasets.base"] = _in_abc(", collections.Iterable")
edits["fuel.schemes"] = _in_abc("from collections import Iterable")
edits["fuel.utils"] = _in_abc(", collections.Iterator")
edits["keras.callbacks"] = edits["keras.callbacks.callbacks"] = _in_abc("from collections import Iterable")
edits["keras.engine.training_utils"] = _in_abc(
    ", collections.Container)", ", collections.Mapping)", ", collections.Sequence)"
)


edits = repair("fuel-numpy")
edits["fuel.datasets.hdf5"] = {"numpy.bool, 1)": "bool)", "numpy.int64, 1)": "numpy.int64)"}

edits = repair("picklable-itertools-version")
edits["picklable_itertools"] = {
    "from pkg_resources import get_distribution, DistributionNotFound": (
        "from importlib.metadata import distribution as get_distribution, "
        "PackageNotFoundError as DistributionNotFound"
    ),
    "DIST.location": "DIST.locate_file('')",
}
