"""Finds the states that can be changed in place, and an order of the work that allows it."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...cell.ir.description import Cell
from ...cell.ir.nodes import Node
from ...cell.passes.in_place import writes_of
from .abi import Phase
from .prepare import access
from .work import Addend, Target, Work


class Order(NamedTuple):
    """`work` can be done in this order. Each write of a state that is `in_place` destroys the version before
    it, and so `waits_for` all that read that one."""

    work: Sequence[Work]
    waits_for: Mapping[Work, Sequence[Work]]
    in_place: Sequence[Sequence[Node]]


def with_overwrites(cell: Cell, listed: Sequence[Work], addends: Sequence[Addend]) -> Order:
    makers: dict[Target, list[Work]] = defaultdict(list)
    readers: dict[Node, list[Work]] = defaultdict(list)
    for work in listed:
        makers[work.target].append(work)
        for arg in work.reads:
            readers[access(arg).base].append(work)
    inputs = {work: [x for arg in work.reads for x in makers[access(arg).base]] for work in listed}
    lasting = _read_after_the_step(cell, addends)

    order = Order(listed, {}, [])
    for state in cell.states:
        writes = writes_of(state)
        versions = [state.node, *writes]
        reads = [work for version in versions for work in readers[version]]
        if not writes or not lasting.isdisjoint(versions) or any(work.phase != Phase.STEP for work in reads):
            continue
        waits_for = dict(order.waits_for)
        for old, write in zip(versions, writes, strict=False):
            (writer,) = makers[write]
            others = list(readers[old])
            others.remove(writer)  # if it also takes its values from the table, it waits for itself: a circle
            waits_for[writer] = others
        graph = {work: [*inputs[work], *waits_for.get(work, ())] for work in listed}
        try:
            in_order = list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError:
            continue
        order = Order(in_order, waits_for, [*order.in_place, writes])
    return order


def _read_after_the_step(cell: Cell, addends: Sequence[Addend]) -> set[Node]:
    """The last step's update stays where it is, so an output may read that."""
    values = [addend.value for addend in addends]
    for out in cell.outputs:
        is_last = out.kind == "edge" and out.step == -cell.previous
        if out.kind != "final" and not (is_last and any(out.values == (s.update,) for s in cell.states)):
            values += out.values
    # Another state may take one of its versions over.
    values += [s.update for s in cell.states if not writes_of(s)]
    return {access(value).base for value in values}
