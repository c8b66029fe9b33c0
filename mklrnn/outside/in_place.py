"""Lets our Ops write over inputs that nothing reads afterwards. An update takes its variable's memory."""

from __future__ import annotations

from collections.abc import Mapping

from theano import gof

from .native import Native, applied


def _try(fgraph: gof.FunctionGraph, node: gof.Apply, pattern: Mapping[int, int]) -> gof.Apply | None:
    outputs = applied(node.op.overwriting(pattern), node.inputs, node.outputs)
    try:
        fgraph.replace_all_validate(list(zip(node.outputs, outputs, strict=True)), reason="mklrnn")
    except gof.InconsistencyError:
        return None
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
    # Last nodes first, since it is the last reader of a value that can have its memory.
    for updates in (True, False):
        for node in reversed(fgraph.toposort()):
            if not isinstance(node.op, Native):
                continue
            pattern = {output: inputs[0] for output, inputs in getattr(node.op, "destroy_map", {}).items()}
            for output, i in _choices(fgraph, node, updates):
                taken = output in pattern or i in pattern.values() or fgraph.has_destroyers([node.inputs[i]])
                if not taken and (new := _try(fgraph, node, pattern | {output: i})):
                    node, pattern = new, pattern | {output: i}
