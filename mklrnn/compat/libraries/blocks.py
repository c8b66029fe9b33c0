"""Repairs for Blocks 0.2, Fuel 0.2 and the picklable_itertools that both import."""

from ..importer import Repair
from .removed import collections_repair, getargspec_repair

COLLECTIONS = collections_repair(
    "blocks-collections",
    {
        "blocks.algorithms": ["from collections import Mapping"],
        "blocks.bricks.bn": ["collections.Sequence"],
        "blocks.log.sqlite": ["from collections import MutableMapping"],
        "blocks.utils.containers": ["from collections import MutableSequence"],
    },
)

GETARGSPEC = getargspec_repair(
    "blocks-getargspec", ["blocks.bricks.base", "blocks.bricks.recurrent.base", "blocks.extensions.training"]
)

FUEL_COLLECTIONS = collections_repair(
    "fuel-collections",
    {
        "fuel.datasets.base": [", collections.Iterable"],
        "fuel.schemes": ["from collections import Iterable"],
        "fuel.utils": [", collections.Iterator"],
    },
)

FUEL_NUMPY = Repair(
    "fuel-numpy", edits={"fuel.datasets.hdf5": {"numpy.bool, 1)": "bool)", "numpy.int64, 1)": "numpy.int64)"}}
)

ITERTOOLS_VERSION = Repair(
    "picklable-itertools-version",
    edits={
        "picklable_itertools": {
            "from pkg_resources import get_distribution, DistributionNotFound": (
                "from importlib.metadata import distribution as get_distribution, "
                "PackageNotFoundError as DistributionNotFound"
            ),
            "DIST.location": "DIST.locate_file('')",
        }
    },
)

BLOCKS = (COLLECTIONS, GETARGSPEC, FUEL_COLLECTIONS, FUEL_NUMPY, ITERTOOLS_VERSION)
