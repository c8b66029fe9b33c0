"""Graph rewrites on cell Ops: run each time loop once, and let it write only what is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import theano
import theano.tensor as T
from theano import gof

from ..cell.ir.description import Output
from ..cell.ir.sizes import BATCH, STEPS, combine, solve
from .recurrence import Application, CellOp, Variable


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
            for node in _cell_nodes(fgraph):
                if node in fgraph.apply_nodes:
                    changed |= any(
                        _merge(fgraph, node, other) for other in _cell_nodes(fgraph) if other is not node
                    )
            for node in reversed(_cell_nodes(fgraph)):  # after the merges, which go by the arguments
                if node in fgraph.apply_nodes:
                    changed |= _trim(fgraph, node)


def _cell_nodes(fgraph: gof.FunctionGraph) -> list[gof.Apply]:
    return [node for node in fgraph.toposort() if isinstance(node.op, CellOp)]


class _Demand(NamedTuple):
    """`variable` is what `way` makes of `out`; each node of it takes the result of the one before."""

    variable: Variable
    out: Output
    way: tuple[gof.Apply, ...] = ()


def _demands(node: gof.Apply) -> list[_Demand]:
    """What `node` has to provide. Where only a history's first or last steps are read, no more is kept."""
    cell = node.op.layout_for(node.inputs).cell
    found = []
    for variable, out in zip(node.outputs, cell.outputs, strict=True):
        is_history = out.kind == "write" and out.operand.per_token and out.operand.shape[0] == STEPS
        ways = list(_ways(variable)) if is_history and cell.schedule == "dense" else []
        firsts, shape = [_first_step(way[-1]) for way in ways], out.operand.shape[1:]
        if ways and all(
            first in (0, -1) and way[-1].outputs[0].ndim < way[-1].inputs[0].ndim
            for first, way in zip(firsts, ways, strict=True)
        ):
            operand = replace(out.operand, axes=out.operand.axes[1:], shape=shape)
            for first, way in zip(firsts, ways, strict=True):
                found.append(
                    _Demand(way[-1].outputs[0], Output(operand, out.values, "edge", 1 if first else -1), way)
                )
        elif (
            ways
            and all(first is not None and first < 0 for first in firsts)
            and not (cell.reverse or cell.until)
        ):
            rows = combine("min", STEPS, max(-first for first in firsts if first))
            tail = Output(replace(out.operand, shape=(rows, *shape)), out.values, "tail")
            found += [_Demand(way[-1].outputs[0], tail, way) for way in ways]
        elif variable.clients:
            found.append(_Demand(variable, out))
    return found


def _ways(variable: Variable) -> Iterator[tuple[Any, ...]]:
    """To each use of a history, through the ops that leave its steps where they are."""
    for client, position in variable.clients:
        op = getattr(client, "op", None)
        keeps_steps = (
            (isinstance(op, T.DimShuffle) and op.new_order[0] == 0)
            or (isinstance(op, T.Rebroadcast) and 0 not in op.axis)
            or (isinstance(op, T.Elemwise) and isinstance(op.scalar_op, theano.scalar.Cast))
        )
        if keeps_steps:
            yield from ((client, *way) for way in _ways(client.outputs[0]))
        else:
            yield (client if position == 0 else "output",)


def _first_step(client: Any) -> int | None:
    """The index k if `client` takes x[k], or x[k:] for a negative k."""
    if client == "output" or not isinstance(client.op, T.Subtensor):
        return None
    entry = client.op.get_constant_idx(client.inputs, allow_partial=True)[0]
    is_rest = isinstance(entry, slice) and entry.stop is None and entry.step in (None, 1)
    first = entry.start if is_rest else entry
    return int(first) if isinstance(first, Integral) and (not is_rest or int(first) < 0) else None


def _provide(fgraph: gof.FunctionGraph, call: Application, demands: Sequence[_Demand]) -> None:
    outputs = list(dict.fromkeys(demand.out for demand in demands))
    new = dict(zip(outputs, call.run(call.layout.cell.producing(outputs)), strict=True))
    pairs = []
    for old, out, way in demands:
        array = new[out]
        if out.kind == "edge" and way:
            is_plain = len(way) == 1 and len(way[0].op.idx_list) == 1
            array, way = (array, ()) if is_plain else (T.unbroadcast(T.shape_padleft(array), 0), way)
        for node in way:
            array = node.op(array, *node.inputs[1:])
        pairs.append((old, T.patternbroadcast(array, old.broadcastable)))
        gof.opt.copy_stack_trace(*pairs[-1])
    fgraph.replace_all_validate(pairs, reason="mklrnn_fusion")


def _trim(fgraph: gof.FunctionGraph, node: gof.Apply) -> bool:
    demands = _demands(node)
    if [demand.variable for demand in demands] == node.outputs:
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
    call = Application(layout, [arguments[argument] for argument in (*layout.arrays, *layout.given)])
    _provide(fgraph, call, _demands(first) + _demands(second))
    return True


def _same_loop(a: Application, b: Application) -> bool:
    """Whether `a` runs the recurrence of `b`, and every name that they share means the same in both."""
    one, other = a.layout.cell, b.layout.cell
    same_walk = all(getattr(one, x) == getattr(other, x) for x in ("schedule", "reverse", "keys", "until"))
    if not same_walk or a.layout.rare != b.layout.rare or not set(other.states) <= set(one.states):
        return False
    named = {array.name: (array, variable) for array, variable in a.arrays.items()}
    shared = [(array, variable) for array, variable in b.arrays.items() if array.name in named]
    if not shared or any(named[array.name] != (array, variable) for array, variable in shared):
        return False
    settled = {solution[0] for array, _ in shared for size in array.shape if (solution := solve(size, 0))}
    settled.update(BATCH for array, _ in shared if "b" in array.axes)
    settled.update(unknown for unknown, variable in a.integers.items() if b.integers.get(unknown) is variable)
    return set(a.layout.unknowns).intersection(b.layout.unknowns) <= settled


def register() -> None:
    # After `specialize`, when shape inference has removed the uses that need no values, and before any
    # in-place rewrite. It has no "mklrnn" tag: excluding the scan rewrite does not slow down explicit Ops.
    theano.compile.optdb.register("mklrnn_fusion", FuseRecurrences(), 10, "fast_run", "fast_compile")
