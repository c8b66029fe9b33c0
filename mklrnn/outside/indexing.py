"""Indexing by arrays of integers, and `set_subtensor` and `inc_subtensor` with such an index."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import theano.tensor as T
from theano import gof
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


def native_indexing(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, _native_op)
