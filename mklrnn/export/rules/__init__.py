"""One rule for each Theano op that can be exported."""

from __future__ import annotations

from collections.abc import Mapping

from ..translator import Rule
from . import control, convolution, elementwise, indexing, movement, products, reductions

RULES: Mapping[type, Rule] = {
    kind: rule
    for module in (control, convolution, elementwise, indexing, movement, products, reductions)
    for kind, rule in module.RULES.items()
}
