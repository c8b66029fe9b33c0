"""Finds the values of a cell's masks at which a step changes nothing, so that it can be skipped."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...cell.ir.description import State
from ...cell.ir.nodes import Node, Operand
from ...cell.passes.masks import with_masks_known

_MAX_MASKS = 4  # the search is exponential in their number


@dataclass(frozen=True)
class Padding:
    """Where the operands have the values in `masks`, the states stay as they are, and each output is the
    state given in `outputs`, or 0 for None."""

    masks: Mapping[Operand, int]
    outputs: Mapping[Node, State | None]


def find_padding(
    states: Sequence[State], outputs: Sequence[Node], candidates: Sequence[Operand]
) -> Padding | None:
    roots = [s.update for s in states] + list(outputs)
    by_node = {s.node: s for s in states}
    candidates = candidates[:_MAX_MASKS]
    for count in range(1, len(candidates) + 1):
        for chosen in itertools.combinations(candidates, count):
            for values in itertools.product((0, 1), repeat=count):
                masks = dict(zip(chosen, values, strict=True))
                idle = with_masks_known(roots, masks)
                if all(idle[s.update] is s.node for s in states) and all(
                    idle[out] in by_node or idle[out].number == 0 for out in outputs
                ):
                    return Padding(masks, {out: by_node.get(idle[out]) for out in outputs})
    return None
