"""Rewrites a cell into the form that the time loop runs. Values do not change; gradients are not kept."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import NamedTuple

from ...cell.ir import nodes, windows
from ...cell.ir.description import Cell, Output
from ...cell.ir.dtypes import item_size
from ...cell.ir.nodes import Node
from ...cell.ir.sizes import Shape, Size
from ...cell.passes.products import drop_repeated_joins, fuse_sums
from ...cell.passes.selects import index_by_selects
from ...cell.passes.shifts import inline_shifts
from ...cell.passes.sorts import sort_values
from ...cell.passes.views import push_views
from ...cell.primitives import only_steers_gradient, primitive
from ...cell.primitives.base import SUM
from ...cell.primitives.leaves import Loaded
from ...cell.primitives.pointwise import Copy
from ...cell.primitives.reductions import Argmax
from .strategy import Strategy


class Access(NamedTuple):
    """Where a value lies in the row of `base`, in elements."""

    base: Node
    offset: Size
    strides: Shape


def access(node: Node) -> Access:
    if not primitive(node).is_alias:
        return Access(node, 0, windows.strides_of(node.shape))
    base, offset, strides = access(node.args[0])
    start, steps = primitive(node).place(node, strides)
    return Access(base, offset + start, steps)


def is_computed(node: Node) -> bool:
    """Whether some task works `node` out, as opposed to finding it."""
    return bool(node.args or node.holds_loop) and not primitive(node).is_alias


def is_in_memory(node: Node) -> bool:
    """A kernel makes any other leaf up itself."""
    return is_computed(node) or isinstance(primitive(node), Loaded)


def is_stored_in_place(out: Output) -> bool:
    """Whether the value of `out` is written straight into its array."""
    return out.kind == "write" and out.operand.per_token


def is_row(node: Node) -> bool:
    """Whether `node` is in memory, with its elements side by side."""
    base, _, strides = access(node)
    return is_in_memory(base) and strides == windows.strides_of(node.shape)


def copies_weights(node: Node) -> bool:
    """Whether it rearranges an array that is the same at every step."""
    array = access(node.args[0]).base.operand if isinstance(primitive(node), Copy) else None
    return array is not None and set(array.axes) == {"c"}


def drop_gradient_marks(cell: Cell) -> Cell:
    def make(node: Node, args: list[Node]) -> Node:
        if only_steers_gradient(node):
            return nodes.spread(args[0], node.shape)
        return primitive(node).rebuilt(node, args)

    return cell.rebuilt(make)


def widen_sums(cell: Cell) -> Cell:
    """Adds floats up in float64, as Theano does."""

    def make(node: Node, args: list[Node]) -> Node:
        if primitive(node).reducer is not SUM or node.dtype != "float32":
            return node.with_args(args)
        return nodes.cast(Node("sum", tuple(args), node.shape, node.detail, "float64"), "float32")

    return cell.rebuilt(make)


def insert_copies(cell: Cell) -> Cell:
    """Products, routines and transfers take rows. An output or a state is computed where it belongs."""
    placed: set[Node] = set()
    serial = itertools.count()

    def row(node: Node) -> Node:
        return node if is_row(node) else Node("copy", (node,), node.shape)

    def own(node: Node) -> Node:
        return node if is_computed(nodes.unreshaped(node)) else Node("copy", (node,), node.shape)

    def lasting(node: Node) -> Node:
        """A copy that nothing else reads, so that it can have a ring of rows to itself."""
        return Node("copy", (node,), node.shape, "lagging")

    def make(node: Node, args: list[Node]) -> Node:
        return node.with_args([row(arg) for arg in args] if primitive(node).takes_rows else args)

    def output(out: Output) -> Output:
        if not is_stored_in_place(out):
            return replace(out, values=tuple(map(row, out.values)))
        (value,) = out.values
        value = own(nodes.unreshaped(value))
        if value in placed:
            value = Node("copy", (value,), value.shape, next(serial))
        placed.add(value)
        return replace(out, values=(value,))

    cell = cell.rebuilt(make)
    states = tuple(replace(s, update=own(s.update) if s.lag == 1 else lasting(s.update)) for s in cell.states)
    outputs = tuple(map(output, cell.outputs))
    until = cell.until and own(nodes.cast(cell.until, "bool"))
    return replace(cell, states=states, outputs=outputs, until=until)


def spell_out_argmax(cell: Cell, wide: bool) -> Cell:
    """A place is as wide as the numbers that it is chosen by, so that both have as many lanes."""

    def make(node: Node, args: list[Node]) -> Node:
        if not isinstance(entry := primitive(node), Argmax):
            return node.with_args(args)
        is_wide = wide or item_size(args[0].dtype) == 8
        return entry.spelt_out(node.with_args(args), "int64" if is_wide else "int32")

    return cell.rebuilt(make)


def prepared(cell: Cell, strategy: Strategy) -> Cell:
    cell = spell_out_argmax(cell, strategy.wide_sums)
    if strategy.wide_sums:
        cell = widen_sums(cell)
    if strategy.in_runs and strategy.across_tokens:
        cell = index_by_selects(cell)
    for rewrite in PASSES:
        cell = rewrite(cell)
    return cell


PASSES = (
    drop_repeated_joins,
    drop_gradient_marks,
    sort_values,
    fuse_sums,
    push_views,
    inline_shifts,
    insert_copies,
)
