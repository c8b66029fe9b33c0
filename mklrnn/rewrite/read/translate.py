"""Translates a step into a cell, op by op."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import theano.tensor as T
from theano import gof

from ...cell import nodes
from ...cell.description import Cell, Output, State, write
from ...cell.nodes import Node, Operand
from ...cell.sizes import STEPS
from ..graphs import Variable, constant_of, made_by, pattern_of, value_inputs
from ..scan.step import Step
from .reader import Pattern, Reader, Sizes
from .rules import RULES
from .rules.functions import COMPARISONS


@dataclass(frozen=True)
class Reading:
    """`cell` has no batch axis yet. It writes each of `written`, and carries each of `carried`, in order.

    `units` says of each state which of its axes the cell leaves out.
    """

    cell: Cell
    dtype: str
    written: list[Variable]
    carried: list[Variable]
    units: Mapping[Variable, Pattern]
    arrays: Mapping[Operand, Variable]
    sizes: Sizes
    draws: Mapping[Variable, Callable[[Variable], Variable]]


def read_step(step: Step) -> Reading:
    """The step is read twice. The first time finds which sizes are equal, or 1, which the second can use."""
    sizes, dtype = Sizes(step), _dtype(step)
    _read(Reader(step, dtype, sizes, RULES))
    sizes.settle()
    return _read(Reader(step, dtype, sizes, RULES))


def _read(reader: Reader) -> Reading:
    step = reader.step
    firsts = {}
    for x, array in step.initial.items():
        operand, shape, units = reader.add_array(x, array, None)
        firsts[x] = operand, nodes.state(operand.name, shape), units
        reader.values[x] = reader.as_pattern(firsts[x][1], units, pattern_of(x))
    for node in step.nodes:
        if node.outputs[0] in step.varying:
            reader.translate(node)

    states = []
    for x, (operand, old, units) in firsts.items():
        new = reader.as_pattern(reader.rounded(step.updates[x]), pattern_of(step.updates[x]), units)
        for size, expected in zip(new.shape, old.shape, strict=True):
            reader.require(size, expected, "a new state has size {0} on an axis where the old one has {1}")
        states.append(State(old, operand, new))
    drawn = {step.updates[x] for x in step.generators}
    written = [x for x in dict.fromkeys(step.results) if x not in drawn]
    outputs = tuple(_history(reader.rounded(x), x) for x in written)
    until = None if step.until is None else nodes.reduce("max", nodes.apply("ne", reader.read(step.until), 0))
    cell = Cell(tuple(states), outputs, until=until)
    return Reading(
        cell,
        reader.dtype,
        written,
        list(firsts),
        {x: first[2] for x, first in firsts.items()},
        reader.arrays,
        reader.sizes,
        reader.draws,
    )


def _history(value: Node, variable: Variable) -> Output:
    is_integer = variable.dtype in T.discrete_dtypes
    return write(Operand("", "t" + "c" * value.rank, (STEPS, *value.shape), is_integer), value)


def _dtype(step: Step) -> str:
    """The widest in the step. A constant that is only compared does not count, and integers want float64."""

    def counted(node: gof.Apply) -> list[Variable]:
        compares = made_by(node.outputs[0], *COMPARISONS)
        return [x for x in value_inputs(node) if not compares or constant_of(x) is None]

    varying = [node for node in step.nodes if node.outputs[0] in step.varying]
    variables = [*step.roots, *(x for node in varying for x in (*counted(node), *node.outputs))]
    dtypes = {getattr(x.type, "dtype", None) for x in variables}
    return "float32" if "float32" in dtypes and "float64" not in dtypes else "float64"
