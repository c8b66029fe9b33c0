"""The graph rewrite that puts a cell in the place of each region."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import theano
import theano.tensor as T
from theano import gof

from ...cell.ir.layout import Check, Layout
from ...cell.ir.sizes import BATCH, STEPS
from ...cell.passes.gradients import shorten_gradients
from ...cell.primitives import primitive
from ...cell.verify import verify
from ...ops.called import Called
from ...ops.recurrence import CellOp
from ...ops.rowwise import Rowwise
from ...outside.layouts import is_private
from ..declined import Declined
from ..graphs import Variable, made_by, nodes_between, reduced_axes, shuffled, substitute, with_pattern
from ..hoist.zeros import KeepZeros
from ..read.translate import read_step
from .regions import REDUCTIONS, VIEWS, Regions, is_total
from .tokens import Tokens

NAME = "mklrnn_rowwise"
# The cell does without these, so the Op takes what they are made from.
_MADE_UP = T.DimShuffle, T.ARange, T.Alloc, T.ScalarFromTensor


class _Result(NamedTuple):
    """`array` of the region, or if there is a `total` of it, the sums of its rows."""

    array: Variable
    total: gof.Apply | None = None

    def made_from(self, array: Variable, leading: int) -> Variable:
        op = self.total and self.total.op
        return array.sum(leading, op.dtype, acc_dtype=op.acc_dtype) if op else array

    def replacement(self, new: Variable) -> tuple[Variable, Variable]:
        if not self.total:
            return self.array, with_pattern(new, self.array.broadcastable)
        op = self.total.op
        return self.total.outputs[0], new.sum(reduced_axes(self.total)[:-1], op.dtype, acc_dtype=op.acc_dtype)


def _results(region: Sequence[gof.Apply], leading: int) -> Iterator[_Result]:
    """What the rest of the function reads. It makes its own views."""
    inside = set(region)

    def readers_outside(y: Variable) -> list[gof.Apply | str]:
        views = (x for x, _ in y.clients if x in inside and type(x.op) in VIEWS)
        return [x for x, _ in y.clients if x not in inside] + [
            x for x in views if readers_outside(x.outputs[0])
        ]

    for y in (y for node in region if type(node.op) not in VIEWS for y in node.outputs):
        readers = readers_outside(y)
        totals = [x for x in readers if is_total(x, leading)]
        yield from (_Result(y, total) for total in totals)
        if len(totals) < len(readers):
            yield _Result(y)


def _shuffled_once(x: Variable) -> Variable:
    """Theano's own rewrites, which would tidy such a chain, have had their turn."""
    order: list[int | str] = list(range(x.ndim))
    while made_by(x, T.DimShuffle, KeepZeros):
        own = getattr(x.owner.op, "new_order", range(x.ndim))
        order, x = [axis if isinstance(axis, str) else own[axis] for axis in order], x.owner.inputs[0]
    return shuffled(x, order)


def _unfused(region: Sequence[gof.Apply], outputs: Sequence[Variable]) -> tuple[Called, list[Variable]]:
    """The region as a function, and its arguments."""
    inside, leaves = set(region), dict[Variable, None]()
    for x in (pending := [x for node in region for x in node.inputs]):
        if made_by(x, *_MADE_UP) and x.owner not in inside:
            pending += x.owner.inputs
        elif x.owner not in inside and not isinstance(x, gof.Constant):
            leaves[x] = None
    if not all(type(x.type) is T.TensorType for x in leaves):
        raise Declined("an index is no tensor")
    inputs = {x: x.type(x.name) for x in leaves}
    copies = dict(inputs)
    return Called([*inputs.values()], [substitute(y, copies) for y in outputs], "rows"), list(leaves)


def _layout(tokens: Tokens, values: Sequence[Variable], leading: int) -> tuple[Layout, list[Variable]]:
    """With its arguments."""
    reading = read_step(tokens.step(values), guarded=False)
    cell, sizes = verify(shorten_gradients(reading.cell)), reading.sizes
    arrays = dict(sorted(reading.arrays.items(), key=lambda entry: entry[0].dtype != reading.dtype))
    if not arrays or next(iter(arrays)).dtype != reading.dtype or len(cell.outputs) != len(values):
        raise Declined("it reads no floats")
    if any(primitive(x).calls_python for x in cell.nodes) or not all(
        x.operand.per_token for x in cell.outputs
    ):
        raise Declined("it needs an Op of Theano's")
    checks = list(sizes.checks)
    for length, axis in tokens.lengths:
        stated = sizes.unknown(("tokens", length), "a length", lambda n=length: T.as_tensor_variable(n))  # type: ignore[misc]
        checks.append(Check(stated, (STEPS, BATCH)[axis - leading], "{0} stands for an axis of {1}"))
    layout = Layout(cell, tuple(arrays), checks=tuple(checks))
    layout = replace(layout, given=tuple(u for u in layout.unknowns if u not in layout.sources))
    if not {STEPS, BATCH}.isdisjoint(layout.given):
        raise Declined("no array has its tokens")
    return layout, [*map(_shuffled_once, arrays.values()), *(sizes.values[u] for u in layout.given)]


def _replacements(region: Sequence[gof.Apply], leading: int) -> list[tuple[Variable, Variable]]:
    results, tokens = list(_results(region, leading)), Tokens(region, leading)
    layout, arguments = _layout(tokens, [x.made_from(tokens.of(x.array), leading) for x in results], leading)
    # A cell's arrays have an axis of time, and none whose length is sure to be 1.
    arrays = [x.made_from(x.array, leading) for x in results]
    orders = [
        ["x"] * (2 - leading) + [i for i, unit in enumerate(y.broadcastable) if not unit] for y in arrays
    ]
    unfused, leaves = _unfused(region, list(map(shuffled, arrays, orders)))
    outputs = Rowwise(layout, unfused)(*arguments, *leaves, return_list=True)
    return [
        result.replacement(shuffled(y, [order.index(i) if i in order else "x" for i in range(array.ndim)]))
        for result, y, array, order in zip(results, outputs, arrays, orders, strict=True)
    ]


def _may_join(node: gof.Apply) -> bool:
    """A cell writes new arrays in C order, which a result of the function might not be."""
    return type(node.op) in REDUCTIONS or node.outputs[0].ndim < 2 or is_private(node)


def fuse_rows(fgraph: gof.FunctionGraph) -> None:
    """Only beside a cell, whose time loop is compiled anyway."""
    if not any(isinstance(node.op, CellOp) for node in fgraph.apply_nodes):
        return
    for leading in (2, 1):
        seen = set[gof.Apply]()
        while _fuse_next(fgraph, leading, seen):
            pass


def _fuse_next(fgraph: gof.FunctionGraph, leading: int, seen: set[gof.Apply]) -> bool:
    regions = Regions(fgraph, leading, _may_join)
    for seed in (node for node in regions.seeds() if node not in seen):
        seen.update(region := regions.around(seed))
        if not regions.pays(region):
            continue
        try:
            with theano.change_flags(compute_test_value="off"):
                pairs = _replacements(region, leading)
        except Declined:
            continue
        copies = {x: x for x in fgraph.variables}
        pairs = [(old, substitute(new, copies)) for old, new in pairs]
        for old, new in pairs:
            gof.opt.copy_stack_trace(
                old, [y for x in nodes_between(fgraph.variables, [new]) for y in x.outputs]
            )
        fgraph.replace_all_validate(pairs[::-1], reason="mklrnn")
        return True
    return False


def register() -> None:
    # Once ops/fusion.py has settled the cells, and before Theano fuses elementwise Ops.
    theano.compile.optdb.register(NAME, gof.optimizer(fuse_rows), 12, "fast_run", "mklrnn")
