"""Recognises an input projection, `dot(x, W) + b`, that stands just outside a scan."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import theano.tensor as T
from theano import gof, scalar

from ...cell.ir.sizes import Size, Unknown
from ..graphs import (
    REVERSED,
    Variable,
    constant_of,
    index_along,
    is_permutation,
    made_by,
    origin_of_axis,
    present_size,
    reads_shape_only,
)
from ..read.integers import Integers

# A way up a graph: each link is a node and the position of the input that the way goes on through.
Path = tuple[tuple[gof.Apply, int], ...]


@dataclass(frozen=True)
class Projection:
    """`path` leads from the projected sequence to x, whose time is on `time_axis`.

    `arithmetic` holds the places in `path` of the product and of what is done to it, in the order done.
    If x is a matrix of tokens, `unfolding` is a shape whose first two sizes give it time and a batch.
    """

    path: Path
    arithmetic: tuple[int, ...]
    time_axis: int
    reversed: bool
    unfolding: Variable | None = None

    @property
    def source(self) -> Variable:
        node, position = self.path[-1]
        return node.inputs[position]


def find_projections(sequence: Variable) -> tuple[gof.Apply | None, list[Projection]]:
    """The projection that `sequence` is; or the node that joins several side by side, and those."""
    path: list[tuple[gof.Apply, int]] = []
    joined, time_axis = sequence, 0
    while joined.owner and is_permutation(joined.owner) and joined.owner.op.new_order[-1] == joined.ndim - 1:
        path.append((joined.owner, 0))
        joined, time_axis = joined.owner.inputs[0], joined.owner.op.new_order[time_axis]
    if made_by(joined, T.Join) and constant_of(joined.owner.inputs[0]) in (-1, joined.ndim - 1):
        parts = list(enumerate(joined.owner.inputs))[1:]
        join, found = joined.owner, [_follow(x, [*path, (joined.owner, i)], time_axis) for i, x in parts]
    else:
        join, found = None, [_follow(sequence, [], 0)]
    return join, [] if None in found else [projection for projection in found if projection]


def _follow(sequence: Variable, path: list[tuple[gof.Apply, int]], time_axis: int) -> Projection | None:
    arithmetic: list[int] = []
    variable, backwards = sequence, False
    unfolding = None  # the reshape from (tokens, width) to three axes, once the way has passed it
    while variable.owner and variable.ndim in (2, 3) and variable.dtype == sequence.dtype:
        node, position = variable.owner, 0
        if made_by(variable, T.basic.Dot) and all(
            x.ndim == 2 and x.dtype == variable.dtype for x in node.inputs
        ):
            arithmetic.insert(0, len(path))
            path.append((node, 0))
            if unfolding and _undoes(unfolding, node.inputs[0]):
                path.append((node.inputs[0].owner, 0))
            elif unfolding:
                width = plain_integers().vector(unfolding.inputs[1], 3)[2]
                if width != present_size(node.inputs[1], 1):
                    return None
                return Projection(tuple(path), tuple(arithmetic), time_axis, backwards, unfolding.inputs[1])
            return Projection(tuple(path), tuple(arithmetic), time_axis, backwards)
        if made_by(variable, scalar.Add, scalar.Sub, scalar.Mul):
            wide = [i for i, x in enumerate(node.inputs) if not all(x.broadcastable[:-1])]
            if len(wide) != 1:
                return None
            position = wide[0]
            arithmetic.insert(0, len(path))
        elif made_by(variable, T.Rebroadcast, scalar.Identity):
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
            if client in own or made_by(client.outputs[0], T.Subtensor, T.DimShuffle, scalar.Identity):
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
