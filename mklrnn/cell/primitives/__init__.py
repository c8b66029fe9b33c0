"""The table of primitives. Each entry has its op's shape rule, meaning, derivatives and code."""

from __future__ import annotations

from collections.abc import Mapping

from ..nodes import Node
from .base import Primitive
from .leaves import LEAVES
from .movement import MOVEMENT
from .pointwise import POINTWISE, Pointwise
from .product import Product
from .reductions import REDUCTIONS
from .routines import ROUTINES

PRIMITIVES: Mapping[str, Primitive] = {
    **LEAVES,
    **POINTWISE,
    **MOVEMENT,
    **REDUCTIONS,
    **ROUTINES,
    "product": Product(),
}


def is_pointwise(node: Node) -> bool:
    return isinstance(PRIMITIVES[node.op], Pointwise)


def is_costly(node: Node) -> bool:
    return node.op in POINTWISE and POINTWISE[node.op].costly
