"""The cells that need no Loop: those that one of ONNX's operators runs, and those that only hold a value.

A mask may choose the tokens at which the states stay as they are.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..cell.ir import nodes
from ..cell.ir.description import Cell, Output, State
from ..cell.ir.nodes import Node
from ..cell.ir.sizes import BATCH
from ..cell.passes.masks import with_masks_known
from ..cell.primitives import primitive
from . import nonfinite
from .graph import Value
from .operators import Operator, Visits
from .primitives import evaluated
from .recognition import recognise
from .scope import TIME, CellScope, Part


class Histories(NamedTuple):
    """The values that the outputs need at every token, and the last value of each state.

    They are right if `condition` holds, or there is none.
    """

    values: dict[Node, Part]
    finals: dict[Node, Part]
    condition: Value | None = None


def export(scope: CellScope, cell: Cell, built_in: Operator | None) -> Histories | None:
    """`built_in` is the operator for its step, if that is known."""
    if not cell.states or cell.until or any(s.lag > 1 or s.node.rank != 1 for s in cell.states):
        return None
    masks = [x for x in nodes.walk(cell.carried) if x.operand and x.operand.per_token and not x.rank]
    for mask in masks:
        idle = with_masks_known(cell.roots, {mask.detail: 0})
        if all(idle[s.update] is s.node for s in cell.states):
            return _export(scope, cell, mask, None)
    return _export(scope, cell, None, built_in)


def _export(scope: CellScope, cell: Cell, mask: Node | None, built_in: Operator | None) -> Histories | None:
    g, parts, everything = scope.g, dict[Node, Part](), {x: x for x in cell.nodes}
    idle, busy = (with_masks_known(cell.roots, {mask.detail: n}) if mask else everything for n in (0, 1))
    states = [replace(s, update=nodes.spread(busy[s.update], s.node.shape)) for s in cell.states]

    known = functools.partial(evaluated, scope, parts)

    def first(s: State) -> Value:
        return scope.filled(scope.load(s.initial, s.node), (1, BATCH, *s.node.shape))

    if (found := _match(scope, states, known, built_in)) is None:
        return None
    operator, new, core = found
    if operator and not operator.has_finite_weights:
        return None
    c = core[1] if len(core) == 2 else None
    last_c = [out for out in cell.outputs if c and _is_last(cell, out, c.node)]
    written = [x for out in cell.outputs if out.kind != "final" and out not in last_c for x in out.values]
    # The operator has no c but the last, and no new h at a token that the mask skips.
    reads = nodes.walk([busy[x] for x in written], [new])
    if c and c.node in (reads + nodes.walk(idle[x] for x in written) if mask else reads):
        return None

    if operator and last_c and (mask or scope.live) and "sigmoid" not in operator.activations[0].name:
        return None

    chosen = mask and Part(g.cast(known(mask).value, "bool"), (TIME, BATCH))
    lives = [scope.filled(part, (TIME, BATCH)) for part in (chosen, scope.live) if part]
    visits = Visits(scope, lives[0] & lives[1] if len(lives) == 2 else next(iter(lives), None), cell.reverse)
    finals, holders, shape = {}, dict[Node, Part](), (TIME, BATCH, *new.shape)

    def step(other: CellScope, olds: Sequence[Value]) -> list[Value]:
        given = parts | {s.node: Part(x, shape) for s, x in zip(core, olds, strict=True)}
        return [other.filled(evaluated(other, given, s.update), shape) for s in core]

    if operator:
        firsts = [first(s) for s in core]
        values, ends, heeded, is_finite = nonfinite.run(scope, visits, operator, firsts, step, bool(last_c))
    else:
        values = visits.gathered(scope.filled(known(new), shape))
        is_finite = g.all_finite(*(g.cast(x, "float32") for x in (values, *map(first, states))))
    for s in (s for s in states if s is not c):
        before, after, last = visits.held(first(s), values)
        parts[s.node], finals[s.node] = Part(before, shape), Part(last, (1, *shape[1:]))
        holders[s.node] = Part(after, shape)
    known_if_idle = functools.partial(evaluated, scope, dict(parts))
    parts[new] = Part(after, shape)

    def c_by_formula() -> list[Value]:
        assert c is not None
        olds = (Part(g.constant([[[n]]], "float32"), (1, 1, 1)) for n in (0, 1))
        terms, sums = (scope.filled(evaluated(scope, parts | {c.node: x}, c.update), shape) for x in olds)
        return [visits.summed(first(c), sums - terms, terms)]

    if c and last_c:
        (end,) = g.either(heeded, [3], lambda: ends, c_by_formula) if lives else ends
        finals[c.node] = Part(end, (1, *shape[1:]))

    def history(x: Node) -> Part:
        if busy[x] is new and idle[x] in holders:
            return holders[idle[x]]
        taken = known(nodes.spread(busy[x], x.shape))
        if not chosen:
            return taken
        return scope.choose(chosen, taken, known_if_idle(nodes.spread(idle[x], x.shape)))

    histories = {x: history(x) for x in written}
    histories |= {out.values[0]: finals[c.node] for out in last_c if c and out.kind != "final"}
    if mask is None or _is_only_tested(cell, mask):
        return Histories(histories, finals)
    # A product with the mask is a choice only if the mask is 0 or 1 and the other factor is finite.
    numbers = known(mask).value
    is_choice = is_finite & ~g.any(g.cast(numbers, "bool") & ~g.op("Equal", numbers, 1))
    return Histories(histories, finals, is_choice)


def _match(
    scope: CellScope, states: list[State], known: Callable[[Node], Part], built_in: Operator | None
) -> tuple[Operator | None, Node, list[State]] | None:
    """The operator, the new value of every state but an LSTM's c, and the operator's own states."""
    updates, read = {s.update for s in states}, set(nodes.walk(s.update for s in states))
    core = [s for s in states if s.node in read]
    if not core:
        return (None, states[0].update, []) if len(updates) == 1 else None
    if scope.dtype != "float32" or len(core) > 2 or len(updates) != len(core):  # ONNX Runtime has no float64
        return None
    if built_in:
        return built_in, states[0].update, states
    for order in itertools.permutations(core):
        h, c = order[0], next(iter(order[1:]), None)
        are_held = all(s.update is h.update for s in states if s not in core)
        if are_held and (operator := recognise(scope, h, c, known)):
            return operator, h.update, list(order)
    return None


def _is_last(cell: Cell, out: Output, state: Node) -> bool:
    is_at_end = out.kind == "edge" and out.step == -cell.previous and cell.schedule == "dense"
    wanted = state if out.kind == "final" else cell.state_of[state].update if is_at_end else None
    return out.values[0] is wanted


def _is_only_tested(cell: Cell, mask: Node) -> bool:
    """Whether every value but 0 means the same."""
    carriers = {mask}
    for node in cell.nodes:
        uses = [i for i, x in enumerate(node.args) if x in carriers]
        is_test = node.op == "switch" or (node.op == "ne" and node.args[1].number == 0)
        if uses and (primitive(node).is_alias or node.op == "copy"):
            carriers.add(node)
        elif uses and not (is_test and uses == [0]):
            return False
    return carriers.isdisjoint(cell.roots)
