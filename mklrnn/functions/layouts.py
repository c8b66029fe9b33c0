"""The cells that the functions run, and the shapes of their arguments."""

import functools

from ..cell.ir.description import Cell, Schedule, State, final, per_sequence, per_token, write
from ..cell.ir.layout import Layout
from ..cell.ir.nodes import Operand, apply, read, state
from ..cell.ir.sizes import Size
from ..cell.library.builtin import HIDDEN, INPUTS, PROJECTED, Kind, Options


@functools.lru_cache(maxsize=256)
def function_layout(
    kind: Kind,
    options: Options,
    given: frozenset[str],
    scalars: frozenset[str],
    schedule: Schedule,
    reverse: bool,
) -> Layout:
    """The layout for the arrays named in `given`, of which `scalars` have no axes.

    Each state has two outputs: its value at every token, and its last one.
    """
    gates = len(kind.gates) * HIDDEN
    inputs = INPUTS if "wx" in given else gates
    outputs = PROJECTED if "projection" in given else HIDDEN

    def zoneout(name: str, width: Size) -> Operand:
        return Operand(name, "", ()) if name in scalars else per_token(name, width, schedule)

    operands = (
        per_token("x", inputs, schedule),
        Operand("wx", "mm", (inputs, gates)),
        Operand("wh", "mm", (outputs, gates)),
        Operand("projection", "mm", (HIDDEN, outputs)),
        Operand("b", "c", (gates,)),
        Operand("recurrent_bias", "c", (gates,)),
        Operand("peepholes", "cc", (3, HIDDEN)),
        per_sequence("h0", outputs),
        per_sequence("c0", HIDDEN),
        per_token("resets", None, schedule),
        per_sequence("dropout_x", inputs),
        per_sequence("dropout_h", outputs),
        zoneout("zoneout_h", outputs),
        zoneout("zoneout_c", HIDDEN),
    )
    arrays = {operand.name: operand for operand in operands if operand.name in given}
    step = kind.step(arrays, options)
    results = []
    for s in step.states:
        width = s.node.width
        results += [write(per_token("", width, schedule), s.update), final(per_sequence("", width), s.node)]
    return Layout(step.cell(results, schedule, reverse), tuple(arrays.values()), title=kind.title)


@functools.cache
def repeat_layout(has_initial: bool, reverse: bool) -> Layout:
    """(values, mask, [initial]) -> values, with each masked token replaced by the one visited before it."""
    values, mask = per_token("values", HIDDEN), per_token("mask", None)
    initial = per_sequence("initial", HIDDEN) if has_initial else None
    held = state("held", HIDDEN)
    new = apply("switch", read(mask), read(values), held)
    cell = Cell((State(held, initial, new),), (write(values, new),), reverse=reverse)
    return Layout(cell, (values, mask, initial) if initial else (values, mask))
