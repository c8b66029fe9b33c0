"""Lets our Ops write over inputs that nothing reads afterwards. An update takes its variable's memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from theano import gof

from .native import Native, applied


def _readers(x: gof.Variable) -> list[Any] | None:
    """Of x and of its views. None if x is itself a view, or something overwrites it."""
    if x.owner and x.index in getattr(x.owner.op, "view_map", {}):
        return None
    readers, uses = [], list(x.clients)
    for reader, position in uses:
        op = getattr(reader, "op", None)
        if any(position in inputs for inputs in getattr(op, "destroy_map", {}).values()):
            return None
        readers.append(reader)
        views = [output for output, inputs in getattr(op, "view_map", {}).items() if position in inputs]
        uses += [use for output in views for use in reader.outputs[output].clients]
    return readers


class _Overwriter:
    """Theano's proof that an input may be overwritten walks the whole graph. Mostly it is enough to know one
    order in which the nodes can run: the last reader of a value in that order can have its memory."""

    def __init__(self, fgraph: gof.FunctionGraph) -> None:
        self._fgraph = fgraph
        self._protected = {x for feature in fgraph._features for x in getattr(feature, "protected", ())}
        self._places: dict[Any, int] = {}

    def _place(self, node: Any) -> float:
        if not self._places:
            self._places = {each: i for i, each in enumerate(self._fgraph.toposort())}
        return self._places.get(node, math.inf)

    def overwrite(self, node: gof.Apply, pattern: Mapping[int, int], x: gof.Variable) -> gof.Apply | None:
        """The node with that pattern, which adds x to what it overwrites; or None if it may not."""
        fgraph, readers = self._fgraph, _readers(x)
        is_plain = readers and readers.count(node) == 1 and x not in self._protected
        is_last = is_plain and max(map(self._place, readers or ())) == self._place(node)
        if getattr(x.tag, "indestructible", False) or (is_plain and not is_last and x.owner):
            return None
        if not is_last and fgraph.has_destroyers([x]):
            return None
        outputs = applied(node.op.overwriting(pattern), node.inputs, node.outputs)
        pairs = list(zip(node.outputs, outputs, strict=True))
        try:
            (fgraph.replace_all if is_last else fgraph.replace_all_validate)(pairs, reason="mklrnn")
        except gof.InconsistencyError:
            return None
        if is_last:
            self._places[outputs[0].owner] = self._places[node]
        else:
            self._places.clear()
        return outputs[0].owner


def _choices(fgraph: gof.FunctionGraph, node: gof.Apply, updates: bool) -> list[tuple[int, int]]:
    """Pairs of an output and an input: a variable with its update, or else any that the function computes."""
    mapping = fgraph.update_mapping or {}
    found = []
    for output, candidates in node.op.reusable(node).items():
        y = node.outputs[output]
        updated = [
            fgraph.inputs[mapping[i]] for reader, i in y.clients if reader == "output" and i in mapping
        ]
        for i in candidates:
            x = node.inputs[i]
            if x.type == y.type and node.inputs.index(x) == i and (x in updated if updates else x.owner):
                found.append((output, i))
    return found


def overwrite_inputs(fgraph: gof.FunctionGraph) -> None:
    if not hasattr(fgraph, "destroy_handler"):
        return
    overwriter = _Overwriter(fgraph)
    # Last nodes first, since it is the last reader of a value that can have its memory.
    for updates in (True, False):
        for node in reversed(fgraph.toposort()):
            if not isinstance(node.op, Native):
                continue
            pattern = {output: inputs[0] for output, inputs in getattr(node.op, "destroy_map", {}).items()}
            for output, i in _choices(fgraph, node, updates):
                taken = output in pattern or i in pattern.values()
                if not taken and (new := overwriter.overwrite(node, pattern | {output: i}, node.inputs[i])):
                    node, pattern = new, pattern | {output: i}
    fgraph.validate()
