"""The table of primitives. Each entry has its op's traits, shape rule, meaning, derivatives and code."""

from __future__ import annotations

from collections.abc import Mapping

from ..ir.nodes import Node
from .algebra import ALGEBRA
from .base import Primitive
from .calls import Call
from .convolutions import CONVOLUTIONS
from .draws import Mrg
from .leaves import LEAVES
from .loop import InnerLoop
from .movement import MOVEMENT
from .pointwise import POINTWISE, Pointwise
from .product import Product
from .reductions import REDUCTIONS
from .routines import ROUTINES, Routine

PRIMITIVES: Mapping[str, Primitive] = {
    **LEAVES,
    **POINTWISE,
    **MOVEMENT,
    **REDUCTIONS,
    **ROUTINES,
    **CONVOLUTIONS,
    **ALGEBRA,
    "call": Call(),
    "mrg": Mrg(),
    "product": Product(),
    "loop": InnerLoop(),
}


def primitive(node: Node) -> Primitive:
    return PRIMITIVES[node.op]


def routine(node: Node) -> Routine:
    entry = PRIMITIVES[node.op]
    assert isinstance(entry, Routine)
    return entry


def has_weights(node: Node) -> bool:
    if node.holds_loop:
        return bool(node.detail.weights)
    return bool(node.matrices) or getattr(PRIMITIVES.get(node.op), "takes_filters", False)


def is_pointwise(node: Node) -> bool:
    return isinstance(PRIMITIVES[node.op], Pointwise)


def is_costly(node: Node) -> bool:
    entry = POINTWISE.get(node.op)
    return entry is not None and entry.costly


def only_steers_gradient(node: Node) -> bool:
    """Whether its value is that of its first argument."""
    entry = POINTWISE.get(node.op)
    return entry is not None and entry.steers_gradient
