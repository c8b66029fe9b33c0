"""A draw from Theano's generator MRG31k3p, whose state is a value like any other.

The argument is the state, of (streams, 6). The detail is how many draws there are, and how many numbers each
has. The node is one row of the next state and of those numbers, as integers.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import costs
from ..ir import nodes
from ..ir.nodes import Node
from ..ir.sizes import Shape, Size, volume
from .base import Array, Fit, Reference
from .routines import Routine

WORDS = 6  # of a stream
SCALES: dict[str, Any] = {"float32": np.float32(4.6566126e-10), "float64": np.float64(2.0**-31)}
_MODULI = 2**31 - 1, 2**31 - 21069


def mrg(state: Node, draws: Shape, shape: Shape, dtype: str) -> tuple[Node, Node]:
    """The next state, and uniform numbers of `shape` for each of some `draws`."""
    words, count = volume(state.shape), volume(draws) * volume(shape)
    row = Node("mrg", (state,), (words + count,), (volume(draws), volume(shape)), "int32")
    numbers = nodes.cast(nodes.reshape(nodes.cut(row, 0, words, count), (*draws, *shape)), dtype)
    return nodes.reshape(nodes.cut(row, 0, 0, words), state.shape), numbers * float(SCALES[dtype])


def mrg_in_numpy(first: Array, draws: int, count: int) -> tuple[Array, Array]:
    state, numbers = first.astype("int64"), np.empty((draws, count), "int32")
    for row in numbers:
        for start in range(0, count, len(state)):
            live = state[: count - start]
            x = (2**22 * live[:, 1] + (2**7 + 1) * live[:, 2]) % _MODULI[0]
            y = (2**15 * live[:, 3] + (2**15 + 1) * live[:, 5]) % _MODULI[1]
            live[:] = np.column_stack([x, live[:, :2], y, live[:, 3:5]])
            row[start : start + len(live)] = x - y + (x <= y) * _MODULI[0]
    return state.astype("int32"), numbers


class Mrg(Routine):
    header = "mrg.h"
    contracts = True
    is_light = is_portable = False

    def cost(self, node: Node) -> Size:
        return 4 * node.shape[0] * costs.MOVE

    def sizes(self, node: Node) -> Shape:
        return node.args[0].shape[0], *node.detail

    def fits(self, node: Node) -> Iterator[Fit]:
        (state,) = node.args
        yield Fit("the state of a generator", state.shape, (state.shape[0], WORDS))
        yield Fit("a draw", node.detail, node.detail)

    def compute(self, reference: Reference, node: Node, *args: Array) -> Any:
        rows = (mrg_in_numpy(state, *reference.shape(node.detail)) for state in args[0])
        return np.array([np.concatenate(parts, axis=None) for parts in rows])
