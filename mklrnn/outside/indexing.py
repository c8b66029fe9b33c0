"""Indexing by arrays of integers, and `set_subtensor` and `inc_subtensor` with such an index."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import theano.tensor as T
from theano import gof
from theano.compile.ops import Shape_i, shape_i
from theano.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from .abi import MAX_AXES, IndexOptions
from .native import Native, Variable, all_real, are_indices, swap_ops


def _is_array(x: Variable) -> bool:
    return type(x.type) is T.TensorType


def _indexed_axes(index: Sequence[Variable]) -> int:
    return sum(_is_array(x) << axis for axis, x in enumerate(index))


class NativeAdvancedSubtensor(Native, AdvancedSubtensor):
    routine = "indexing.h:read_at"

    def options(self, node: gof.Apply) -> IndexOptions:
        return IndexOptions(indexed_axes=_indexed_axes(node.inputs[1:]))


class NativeAdvancedIncSubtensor(Native, AdvancedIncSubtensor):
    routine = "indexing.h:write_at"

    def __init__(self, inplace: bool = False, set_instead_of_inc: bool = False) -> None:
        self.inplace, self.set_instead_of_inc = inplace, set_instead_of_inc
        self.destroy_map = {0: [0]} if inplace else {}

    def options(self, node: gof.Apply) -> IndexOptions:
        axes = _indexed_axes(node.inputs[2:])
        return IndexOptions(indexed_axes=axes, adds=not self.set_instead_of_inc, in_place=self.inplace)

    def reusable(self, node: gof.Apply) -> Mapping[int, Sequence[int]]:
        return {0: [0]}

    def overwriting(self, inputs: Mapping[int, int]) -> gof.Op:
        return NativeAdvancedIncSubtensor(True, self.set_instead_of_inc)


def has_routine(node: gof.Apply, reals: int) -> bool:
    """Whether its inputs are so many arrays of reals, and then arrays of integers and whole axes."""
    table, index = node.inputs[0], node.inputs[reals:]
    arrays = list(filter(_is_array, index))
    others = (getattr(x, "data", None) for x in index if not _is_array(x))
    return (
        all_real(node.inputs[:reals])
        and len(index) <= table.ndim <= MAX_AXES
        and are_indices(arrays)
        and any(x.ndim for x in arrays)
        and all(x == slice(None) for x in others)
    )


def _native_op(node: gof.Apply) -> gof.Op | None:
    if type(node.op) is AdvancedSubtensor and has_routine(node, 1):
        return NativeAdvancedSubtensor()
    if type(node.op) is AdvancedIncSubtensor and has_routine(node, 2):
        return NativeAdvancedIncSubtensor(False, node.op.set_instead_of_inc)
    return None


@gof.local_optimizer([Shape_i])
def shape_without_reading(node: gof.Apply) -> list[Variable] | None:
    """Theano knows the shape of x[i, j] only for two vectors, and else picks the numbers to measure them."""
    picked = node.inputs[0] if type(node.op) is Shape_i else None
    if picked is None or not picked.owner or type(picked.owner.op) is not AdvancedSubtensor:
        return None
    table, *index = picked.owner.inputs
    if not all(map(_is_array, index)) or not are_indices(index):
        return None
    if (axis := node.op.i - max(x.ndim for x in index)) >= 0:
        return [shape_i(table, len(index) + axis, node.fgraph)]
    wide = (x for x in index if x.ndim + axis >= 0 and not x.broadcastable[axis])
    lengths = [shape_i(x, x.ndim + axis, node.fgraph) for x in wide] or [T.constant(1, dtype="int64")]
    return [T.cast(functools.reduce(lambda a, b: T.switch(T.eq(a, 1), b, a), lengths), "int64")]


def native_indexing(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, _native_op)
