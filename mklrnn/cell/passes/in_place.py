"""States that change in a few places at each step: stacks, trees, tables and caches.

The update of such a state is a chain of scatters. `kernel/lower/` keeps all its versions in one row of
memory, and its gradient undoes the writes, so that a step costs what it touches.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import replace

from ..ir import nodes
from ..ir.description import Cell, State
from ..ir.nodes import Node
from ..primitives import is_pointwise, primitive
from ..primitives.routines import Put


def writes_of(state: State) -> list[Node]:
    """The scatters that lead from the old value to the new one, in order; none if anything else does."""
    writes, value = [], nodes.unreshaped(state.update)
    while primitive(value).may_overwrite:
        writes.append(value)
        value = nodes.unreshaped(value.args[0])
    return writes[::-1] if value is state.node and state.lag == 1 else []


def scatter_sums(cell: Cell) -> Cell:
    """Where a state becomes a dense value plus some that are mostly zeros, those are added in place.

    So it is with the gradient of a state from which rows are taken.
    """

    def scattered(update: Node) -> Node:
        terms = terms_of(update)
        sparse = [x for x in map(nodes.unreshaped, terms) if isinstance(primitive(x), Put)]
        dense = [x for x in terms if nodes.unreshaped(x) not in sparse]
        if primitive(write := nodes.unreshaped(update)).may_overwrite:
            table, *others = write.args
            return nodes.reshape(write.with_args([scattered(table), *others]), update.shape)
        if not dense or len(terms) == 1 or not all(x.shape for x in dense):
            return update
        total = functools.reduce(operator.add, (nodes.reshape(scattered(x), update.shape) for x in dense))
        for put in sparse:
            values, index = put.args
            total = nodes.scatter(nodes.reshape(total, put.shape), index, values, put.detail, adds=True)
        return nodes.reshape(total, update.shape)

    states = [replace(s, update=scattered(s.update)) if _may_be_sparse(s) else s for s in cell.states]
    pairs = zip(states, cell.states, strict=True)
    return replace(cell, states=tuple(new if writes_of(new) else old for new, old in pairs))


def _may_be_sparse(state: State) -> bool:
    return any(isinstance(primitive(x), Put) for x in nodes.walk([state.update]))


def terms_of(value: Node) -> list[Node]:
    """Those of a sum, perhaps in other shapes."""
    terms, pending = [], [value]
    while pending:
        source = nodes.unreshaped(term := pending.pop())
        if is_pointwise(source) and primitive(source).sums_rows:
            pending += source.args
        else:
            terms.append(term)
    return terms
