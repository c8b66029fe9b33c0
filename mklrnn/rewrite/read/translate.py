"""Translates a step into a cell, op by op."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import theano

from ...cell.ir import nodes
from ...cell.ir.description import Cell, Output, State, write
from ...cell.ir.dtypes import FLOATS
from ...cell.ir.nodes import Node, Operand
from ...cell.ir.sizes import BATCH, STEPS
from ..graphs import Variable, made_by, pattern_of
from ..hoist.draws import Ahead, is_numpys
from ..scan.inner import with_inner_steps
from ..scan.step import Step
from .reader import Pattern, Reader
from .rules import RULES, convolutions, products
from .sizes import Sizes


@dataclass(frozen=True)
class Reading:
    """`cell` writes each of `written`, and carries each of `carried`, in order.

    `units` says of each state which of its axes the cell leaves out.
    """

    cell: Cell
    dtype: str
    written: list[Variable]
    carried: list[Variable]
    units: Mapping[Variable, Pattern]
    arrays: Mapping[Operand, Variable]
    sizes: Sizes
    draws: Mapping[Variable, Ahead]


def read_step(step: Step, guarded: bool) -> Reading:
    """The step is read twice. The first time finds which sizes are equal, or 1, which the second can use."""
    sizes, dtype = Sizes(step, guarded), _dtype(step)
    _read(Reader(step, dtype, sizes, RULES))
    sizes.settle()
    return _read(Reader(step, dtype, sizes, RULES))


def _read(reader: Reader) -> Reading:
    step = reader.step
    firsts = {}
    for x, array in step.initial.items():
        operand, shape, units = reader.add_array(x, array, None)
        firsts[x] = operand, nodes.state(operand.name, shape, operand.dtype), units
        reader.values[x] = reader.as_pattern(firsts[x][1], units, pattern_of(x))
    for node in step.nodes:
        if node.outputs[0] in step.varying:
            reader.translate(node)

    states = []
    for x, (operand, old, units) in firsts.items():
        new = reader.as_pattern(reader.read(step.updates[x], old.dtype), pattern_of(step.updates[x]), units)
        for size, expected in zip(new.shape, old.shape, strict=True):
            reader.require(size, expected, "a new state has size {0} on an axis where the old one has {1}")
        states.append(State(old, operand, new, step.lags.get(x, 1)))
    drawn = {step.updates[x] for x in step.generators}
    written = [x for x in dict.fromkeys(step.results) if x not in drawn and not is_numpys(x)]
    outputs = tuple(_history(reader.read(x), bool(step.batched or step.lengths)) for x in written)
    until = None if step.until is None else nodes.reduce("max", reader.read(step.until, "bool"))
    cell = Cell(tuple(states), outputs, until=until)
    return Reading(
        cell,
        reader.dtype,
        written,
        list(firsts),
        {x: first[2] for x, first in firsts.items()},
        reader.arrays,
        reader.sizes,
        {x: drawn.ahead for x, drawn in reader.draws.items()},
    )


def _history(value: Node, has_batch: bool) -> Output:
    axes, shape = ("tb", (STEPS, BATCH)) if has_batch else ("t", (STEPS,))
    return write(Operand("", axes + "c" * value.rank, (*shape, *value.shape), value.dtype), value)


def _dtype(step: Step) -> str:
    """The float that the engine works in: the widest of the products, or else of the states or results."""
    varying = [x for each in with_inner_steps(step) for x in each.varying]
    multiplied = [x for x in varying if made_by(x, *products.RULES, *convolutions.CONVOLUTIONS)]
    for variables in (multiplied, step.initial, varying):
        if floats := {getattr(x.type, "dtype", "") for x in variables}.intersection(FLOATS):
            return max(floats)
    return str(theano.config.floatX) if theano.config.floatX in FLOATS else "float32"
