"""A gradient scan draws the numbers of its forward scan again, from the history of each generator's state.

A cell takes them from the generator's first state instead, and so needs no history.
"""

from collections.abc import Sequence

import theano.tensor as T
from theano.scan_module.scan_op import Scan

from ..graphs import Variable, index_along, like, made_by, nodes_between, substitute
from ..hoist.draws import Replay, is_draw
from .loop import Undoing, undo_scan
from .pairing import is_gradient


def with_replays(undoing: Undoing, roots: Sequence[Variable]) -> list[Variable]:
    """`roots` are in the step of a gradient scan, to whose `undoing` this adds sequences and invariants."""
    scan, copies = undoing.node, dict[Variable, Variable]()
    arrays = dict(zip(scan.op.inner_seqs(scan.op.inputs), scan.op.outer_seqs(scan.inputs), strict=True))
    for node in list(nodes_between((), roots)):
        state: Variable = next(iter(node.inputs), None)
        if state in arrays and is_draw(node.outputs[0], state) and (origin := _origin(arrays[state])):
            index, first, outside = T.lscalar(), state.type(), [x.type() for x in origin]
            undoing.others |= dict(zip(outside, origin, strict=True))
            undoing.sequences[index], undoing.invariants[first] = outside
            numbers = Replay(node.op)(index, first, substitute(node.inputs[1], copies))
            copies[node.outputs[1]] = like(numbers, node.outputs[1])
    return [substitute(root, copies) for root in roots] if copies else list(roots)


def _origin(states: Variable) -> tuple[Variable, Variable] | None:
    """For some rows of the history of a generator: how many draws led to each, and its first state."""
    cuts = []
    while made_by(states, T.Subtensor) and isinstance(index_along(states.owner, 0), slice):
        cuts.append(states.owner)
        states = states.owner.inputs[0]
    if not made_by(states, Scan) or is_gradient(states.owner):
        return None
    loop = undo_scan(states.owner)
    carried = loop.carried[states.index]
    if len(carried) != 1 or carried[0] not in loop.step.generators:
        return None
    counts = T.arange(states.shape[0])
    for cut in reversed(cuts):
        counts = counts[index_along(cut, 0)]
    return T.unbroadcast(counts, 0), substitute(loop.step.generators[carried[0]], dict(loop.arguments))
