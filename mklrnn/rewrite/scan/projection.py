"""Recognises an input projection, `dot(x, W) + b`, that stands just outside a scan."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import theano.tensor as T
from theano import gof, scalar

from ...cell.sizes import Size, Unknown
from ..graphs import (
    REVERSED,
    Variable,
    index_along,
    is_permutation,
    made_by,
    origin_of_axis,
    reads_shape_only,
)
from ..read.integers import Integers

# A way up a graph: each link is a node and the position of the input that the way goes on through.
Path = tuple[tuple[gof.Apply, int], ...]


@dataclass(frozen=True)
class Projection:
    """`path` leads from the projected sequence to x, whose time is on `time_axis`.

    `arithmetic` holds the places in `path` of the product and of what is done to it, in the order done.
    """

    path: Path
    arithmetic: tuple[int, ...]
    time_axis: int
    reversed: bool

    @property
    def source(self) -> Variable:
        node, position = self.path[-1]
        return node.inputs[position]


def find_projection(sequence: Variable) -> Projection | None:
    path: list[tuple[gof.Apply, int]] = []
    arithmetic: list[int] = []
    variable, time_axis, backwards = sequence, 0, False
    unfolding = None  # the reshape from (tokens, width) to three axes, once the way has passed it
    while variable.owner and variable.ndim in (2, 3) and variable.dtype == sequence.dtype:
        node, position = variable.owner, 0
        if made_by(variable, T.basic.Dot) and all(
            x.ndim == 2 and x.dtype == variable.dtype for x in node.inputs
        ):
            arithmetic.insert(0, len(path))
            path.append((node, 0))
            if unfolding:
                if not _undoes(unfolding, node.inputs[0]):
                    return None
                path.append((node.inputs[0].owner, 0))
            return Projection(tuple(path), tuple(arithmetic), time_axis, backwards)
        if made_by(variable, scalar.Add, scalar.Sub, scalar.Mul):
            wide = [i for i, x in enumerate(node.inputs) if not all(x.broadcastable[:-1])]
            if len(wide) != 1:
                return None
            position = wide[0]
            arithmetic.insert(0, len(path))
        elif made_by(variable, T.Rebroadcast):
            pass
        elif unfolding:
            return None
        elif made_by(variable, T.Subtensor) and index_along(node, time_axis) == REVERSED:
            backwards = not backwards
        elif is_permutation(node) and node.op.new_order[-1] == variable.ndim - 1:
            time_axis = node.op.new_order[time_axis]
        elif made_by(variable, T.Reshape) and (variable.ndim, node.inputs[0].ndim) == (3, 2):
            unfolding = node
        else:
            return None
        path.append((node, position))
        variable = node.inputs[position]
    return None


def is_private(projection: Projection, scans: Collection[gof.Apply]) -> bool:
    """Whether only `scans` read the product, so that it is not computed once they are gone."""
    own = {node for node, _ in projection.path}
    pending = [projection.path[projection.arithmetic[0]][0].outputs[0]]
    while pending:
        for client, position in pending.pop().clients:
            if client == "output":
                return False
            if client in own or type(client.op) in (T.Subtensor, T.DimShuffle):
                pending += client.outputs
            elif client not in scans and not reads_shape_only(client, position):
                return False
    return True


def way_to_weights(product: gof.Apply) -> Path:
    """The way from a product to its matrix, past the reshape to its own shape that `tensordot` gives it."""
    matrix = product.inputs[1]
    if made_by(matrix, T.Reshape):
        integers, (weights, shape) = plain_integers(), matrix.owner.inputs
        if weights.type == matrix.type and integers.vector(shape, 2) == integers.shape(weights):
            return (product, 1), (matrix.owner, 0)
    return ((product, 1),)


def plain_integers() -> Integers:
    names: dict[object, Size] = {}

    def name(key: object) -> Size:
        return names.setdefault(key, Unknown(str(len(names))))

    return Integers(lambda x, axis: name(origin_of_axis(x, axis)), name)


def _undoes(unfolding: gof.Apply, tokens: Variable) -> bool:
    """Whether `tokens` is an array with its first two axes folded into one, which `unfolding` parts again."""
    if not made_by(tokens, T.Reshape) or tokens.owner.inputs[0].ndim != 3:
        return False
    integers = plain_integers()
    first, second, width = integers.shape(tokens.owner.inputs[0])
    rows, columns = integers.vector(tokens.owner.inputs[1], 2)
    folded = rows in (first * second, second * first) or columns == width
    return folded and integers.vector(unfolding.inputs[1], 3)[:2] == [first, second]
