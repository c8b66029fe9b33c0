"""Graph rewrites on cell Ops: run each time loop once, and let it write only what is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import theano
import theano.tensor as T
from theano import gof

from ..cell.description import Output, per_sequence
from ..cell.sizes import BATCH, STEPS, solve
from .recurrence import Call, CellOp, Variable


class FuseRecurrences(gof.Optimizer):
    """Merges applications that share their states, and drops outputs, states and inputs that nobody reads.

    This is how a forward pass comes to save values for its gradient, how the two GRU gradient ops share one
    backward recurrence, and why inference keeps no workspace.
    """

    def add_requirements(self, fgraph: gof.FunctionGraph) -> None:
        fgraph.attach_feature(gof.toolbox.ReplaceValidate())

    def apply(self, fgraph: gof.FunctionGraph) -> None:
        if not any(isinstance(node.op, CellOp) for node in fgraph.apply_nodes):
            return
        changed = True
        while changed:
            changed = False
            for node in reversed(_cell_nodes(fgraph)):
                if node in fgraph.apply_nodes:
                    changed |= _trim(fgraph, node)
            for node in _cell_nodes(fgraph):
                if node in fgraph.apply_nodes:
                    changed |= any(
                        _merge(fgraph, node, other) for other in _cell_nodes(fgraph) if other is not node
                    )


def _cell_nodes(fgraph: gof.FunctionGraph) -> list[gof.Apply]:
    return [node for node in fgraph.toposort() if isinstance(node.op, CellOp)]


def _demands(node: gof.Apply) -> list[tuple[Variable, Output]]:
    """The variables that `node` has to provide, each with the output of its cell that would hold it."""
    cell = node.op.layout_for(node.inputs).cell
    found = []
    for variable, out in zip(node.outputs, cell.outputs, strict=True):
        steps = [_end_step(client) for client, _ in variable.clients]
        if all(steps) and cell.schedule == "dense" and _is_history(out):
            # Only h[-1] or h[0] is read: no history is needed.
            operand = per_sequence("", out.operand.width)
            for (client, _), step in zip(variable.clients, steps, strict=True):
                found.append((client.outputs[0], Output(operand, out.values, "edge", step)))
        elif variable.clients:
            found.append((variable, out))
    return found


def _is_history(out: Output) -> bool:
    return (
        out.kind == "write" and out.operand.axes in ("tb", "tbc") and out.operand.shape[:2] == (STEPS, BATCH)
    )


def _end_step(client: Any) -> int:
    """1 if `client` takes x[-1], -1 if it takes x[0], else 0."""
    if client == "output" or not isinstance(client.op, T.Subtensor):
        return 0
    index = client.op.get_constant_idx(client.inputs, allow_partial=True)
    if len(index) != 1 or isinstance(index[0], (slice, gof.Variable)):
        return 0
    return {-1: 1, 0: -1}.get(int(index[0]), 0)


def _provide(fgraph: gof.FunctionGraph, call: Call, demands: Sequence[tuple[Variable, Output]]) -> None:
    outputs = list(dict.fromkeys(out for _, out in demands))
    new = dict(zip(outputs, call.run(call.layout.cell.producing(outputs)), strict=True))
    pairs = [(old, T.patternbroadcast(new[out], old.broadcastable)) for old, out in demands]
    for old, replacement in pairs:
        gof.opt.copy_stack_trace(old, replacement)
    fgraph.replace_all_validate(pairs, reason="mklrnn_fusion")


def _trim(fgraph: gof.FunctionGraph, node: gof.Apply) -> bool:
    demands = _demands(node)
    if [variable for variable, _ in demands] == node.outputs:
        return False
    _provide(fgraph, node.op.call(node.inputs), demands)
    return True


def _merge(fgraph: gof.FunctionGraph, first: gof.Apply, second: gof.Apply) -> bool:
    """Make one application of two, if the states of `second` are among those of `first`."""
    a, b = first.op.call(first.inputs), second.op.call(second.inputs)
    if not _same_loop(a, b):
        return False
    ancestors = gof.graph.ancestors(first.inputs + second.inputs)
    if not set(first.outputs + second.outputs).isdisjoint(ancestors):
        return False
    limits = [call.layout.max_steps for call in (a, b) if call.layout.max_steps]
    layout = replace(
        a.layout,
        cell=replace(a.layout.cell, outputs=a.layout.cell.outputs + b.layout.cell.outputs),
        operands=tuple(dict.fromkeys(a.layout.operands + b.layout.operands)),
        given=tuple(dict.fromkeys(a.layout.given + b.layout.given)),
        checks=tuple(dict.fromkeys(a.layout.checks + b.layout.checks)),
        max_steps=min(limits, default=None),
    )
    arguments = {**b.arrays, **b.integers, **a.arrays, **a.integers}
    call = Call(layout, [arguments[argument] for argument in (*layout.arrays, *layout.given)])
    _provide(fgraph, call, _demands(first) + _demands(second))
    return True


def _same_loop(a: Call, b: Call) -> bool:
    """Whether `a` runs the recurrence of `b`, and every name that they share means the same in both."""
    one, other = a.layout.cell, b.layout.cell
    same_walk = (one.schedule, one.reverse, one.keys) == (other.schedule, other.reverse, other.keys)
    if not same_walk or not set(other.states) <= set(one.states):
        return False
    named = {array.name: (array, variable) for array, variable in a.arrays.items()}
    shared = [(array, variable) for array, variable in b.arrays.items() if array.name in named]
    if not shared or any(named[array.name] != (array, variable) for array, variable in shared):
        return False
    settled = {solution[0] for array, _ in shared for size in array.shape if (solution := solve(size, 0))}
    settled.update(unknown for unknown, variable in a.integers.items() if b.integers.get(unknown) is variable)
    return set(a.layout.unknowns).intersection(b.layout.unknowns) <= settled


def register() -> None:
    # After `specialize`, when shape inference has removed the uses that need no values, and before any
    # in-place rewrite. It has no "mklrnn" tag: excluding the scan rewrite does not slow down explicit Ops.
    theano.compile.optdb.register("mklrnn_fusion", FuseRecurrences(), 10, "fast_run", "fast_compile")
