"""Finds, before the loop, the rows of a table that `nonzero` chooses at each step, to read only those.

For a vector a mask is as quick, and needs no list of places.
"""

from __future__ import annotations

import theano.tensor as T

from ..graphs import Variable, like, made_by, nodes_between
from ..scan.step import Step
from .sequences import for_all_steps, known_ahead

_LOOKUPS = T.subtensor.AdvancedSubtensor1, T.subtensor.AdvancedSubtensor


def hoist_nonzero(step: Step) -> Step:
    ready, new, sequences = known_ahead(step), {}, {}
    lookups = (node for node in step.nodes if isinstance(node.op, _LOOKUPS) and node.inputs[0].ndim > 1)
    for node in nodes_between(step.fixed, [index for lookup in lookups for index in lookup.inputs[1:]]):
        chosen = node.outputs[0]
        if made_by(chosen, T.basic.Nonzero) and node.inputs[0] in ready and node.inputs[0].ndim == 1:
            places, count = T.lvector("the places that nonzero chose"), T.lscalar("their number")
            sequences[places], sequences[count] = _compacted(*for_all_steps(step, node.inputs))
            new[chosen] = like(places[:count].dimshuffle("x", 0), chosen)
    return step.replacing(new).with_sequences(sequences) if new else step


def _compacted(masks: Variable) -> tuple[Variable, Variable]:
    """For each row, its places that are not 0, padded with zeros to one length; and how many they are."""
    (flat,) = T.neq(masks, 0).flatten().nonzero()
    rows, columns = flat // masks.shape[1], flat % masks.shape[1]
    counts = T.inc_subtensor(T.zeros((masks.shape[0],), "int64")[rows], 1)
    ranks = T.arange(flat.shape[0]) - (counts.cumsum() - counts)[rows]
    room = T.concatenate([counts, [1]]).max()
    places = T.set_subtensor(T.zeros((masks.shape[0] * room,), "int64")[rows * room + ranks], columns)
    return T.unbroadcast(places.reshape((masks.shape[0], room)), 0, 1), T.unbroadcast(counts, 0)
