"""What an inner scan draws becomes one draw of the outer step, or else the generator becomes a state."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import theano.tensor as T
from theano import gof

from ...ops.generators import Convert
from ..graphs import Variable, constant_of, index_of, like, nodes_between, substitute, with_pattern
from ..hoist.draws import Ahead, draws_from, is_numpys, packed
from .step import Step

# A longer chain would draw far more numbers at once than its scan has in memory.
_LONGEST_CHAIN = 64

# The last state of a generator, given those of the states of the scan.
Last = Callable[[Mapping[Variable, Variable]], Variable]


def without_generators(step: Step, count: Variable, outer: Step) -> tuple[Step, dict[Variable, Last]]:
    """`count` is the number of steps, as a variable of `outer`."""
    is_chain = all(array.ndim == 1 for array in step.sequences.values())
    is_short = not is_chain or (constant_of(count) or _LONGEST_CHAIN + 1) <= _LONGEST_CHAIN
    may_draw_ahead = is_short and step.until is None and not _changes(count, outer)
    lasts = {}
    # The size of a draw may be that of an earlier one.
    in_order = [x for node in step.nodes for x in node.inputs if x in step.generators]
    for state in dict.fromkeys([*in_order, *step.generators]):
        draws = draws_from(step, state)
        if may_draw_ahead and draws and step.varying.isdisjoint(draws[0].inputs[1:]):
            step, lasts[state] = _drawn_ahead(step, state, draws)
        else:
            step, lasts[state] = _carried(step, state, draws)
    return step, lasts


def _changes(count: Variable, outer: Step) -> bool:
    def sizes_of(node: gof.Apply) -> list[Variable]:
        if type(node.op) is T.Subtensor:
            return [x for s in index_of(node) if isinstance(s, slice) for x in (s.start, s.stop, s.step)]
        return node.inputs if type(node.op) in (T.ARange, T.basic.Nonzero) else []

    return not outer.varying.isdisjoint(
        [count, *(x for node in nodes_between((), [count]) for x in sizes_of(node))]
    )


def _at_first_step(step: Step, node: gof.Apply) -> tuple[list[Variable], list[Variable]]:
    """The shape and the arguments of a draw."""
    first = step.arrays | {x: like(array[0], x) for x, array in step.sequences.items()}
    size, *arguments = (substitute(x, first) for x in node.inputs[1:])
    return [size[axis] for axis in range(node.outputs[1].ndim)], arguments


def _drawn_ahead(step: Step, state: Variable, draws: list[gof.Apply]) -> tuple[Step, Last]:
    last, numbers = Ahead(draws[0].op, step.generators[state], *_at_first_step(step, draws[0])).draw(
        step.steps
    )
    row = draws[0].outputs[1].type()
    step = replace(
        step,
        generators={x: array for x, array in step.generators.items() if x is not state},
        updates={x: new for x, new in step.updates.items() if x is not state},
        sequences={**step.sequences, row: with_pattern(numbers, (False, *row.broadcastable))},
    )
    return step.replacing({node.outputs[1]: row for node in draws}), lambda finals: last


def _carried(step: Step, state: Variable, draws: list[gof.Apply]) -> tuple[Step, Last]:
    if is_numpys(state):
        step, vector = packed(step, state)
        return step, lambda finals: Convert()(finals[vector], state.type)
    # Of MRG's streams, which are often thousands, a draw moves on at most one for each of its numbers.
    streams = whole = step.generators[state]
    if draws and step.varying.isdisjoint(draws[0].inputs[1:]):
        count = T.constant(1, dtype="int64")
        for size in _at_first_step(step, draws[0])[0]:
            count *= T.maximum(size, 1)
        streams = whole[:count]
    generators = {x: array for x, array in step.generators.items() if x is not state}
    step = replace(step, generators=generators, initial={**step.initial, state: like(streams, state)})
    return step, lambda finals: finals[state] if streams is whole else T.set_subtensor(streams, finals[state])
