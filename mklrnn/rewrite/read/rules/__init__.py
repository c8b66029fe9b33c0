"""One rule for each Theano op that a cell can compute. A rule gives the node of each output of the op."""

from __future__ import annotations

from collections.abc import Mapping

from ..reader import Rule
from . import (
    algebra,
    branches,
    calls,
    convolutions,
    draws,
    elementwise,
    indexing,
    loops,
    movement,
    products,
    reductions,
)

_PLAIN = algebra, convolutions, elementwise, indexing, movement, products, reductions

RULES: Mapping[type, Rule] = {
    kind: rule for module in (*_PLAIN, branches, calls, draws, loops) for kind, rule in module.RULES.items()
}
