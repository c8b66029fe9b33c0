"""The way every part of the rewrite says no."""

from __future__ import annotations

import theano.tensor as T


class Declined(Exception):
    """A scan, or a part of one, stays with Theano. `explain` shows the reason and the remedy."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason, remedy)
        self.reason, self.remedy = reason, remedy


class UnknownOp(Declined):
    """No rule can translate it, but a cell may be able to call it."""


class SharedByBranches(Declined):
    """A cell cannot compute these branches, but it can call them."""


def unknown_op(op: object) -> Declined:
    """`op` may be a description."""
    name = op.scalar_op if isinstance(op, T.Elemwise) else op
    return UnknownOp(
        f"the step uses {name}, which a cell cannot compute",
        "compute that before or after the scan, or write it with the operations that docs/rewrite.md lists",
    )
