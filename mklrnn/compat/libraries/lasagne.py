"""Repairs for Lasagne 0.1. Its master branch needs none."""

import os
from types import ModuleType

from ..importer import Repair


def _add_downsample(signal: ModuleType) -> None:
    signal.__path__.append(os.path.join(os.path.dirname(__file__), "theano_signal"))


DOWNSAMPLE = Repair("downsample", after={"theano.tensor.signal": _add_downsample})

VERSION = Repair(
    "lasagne-version",
    edits={
        "lasagne": {
            "import pkg_resources": "from importlib import metadata",
            "pkg_resources.get_distribution(": "metadata.distribution(",
            "del pkg_resources": "del metadata",
        }
    },
)

LASAGNE = (DOWNSAMPLE, VERSION)
