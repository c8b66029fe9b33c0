"""The ops that hold a graph: cells, the scans that stay, `ifelse` and OpFromGraph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import theano
from theano import gof
from theano.ifelse import IfElse
from theano.scan_module.scan_op import Scan

from ...ops.recurrence import CellOp, Variable
from ..cells import export_cell
from ..graph import END, Ranked, Value
from ..refusal import Unsupported
from ..translator import Translator, dtype_of, optimised, rank_of, rule


@rule(CellOp)
def _cell(t: Translator, node: gof.Apply, *args: Value) -> Sequence[Value | None]:
    wanted = [i for i, y in enumerate(node.outputs) if y.clients]
    values = export_cell(t.g, node.op.layout_for(node.inputs), args, wanted, t.loops)
    found = dict(zip(wanted, values, strict=True))
    return [found.get(i) for i in range(len(node.outputs))]


def _inner(
    t: Translator, inputs: Sequence[Variable], outputs: Sequence[Variable], mode: Any
) -> Callable[..., list[Value]]:
    """Theano rewrites an inner graph only as it compiles it, and with none of our rewrites."""
    fgraph = optimised(inputs, outputs, theano.compile.get_mode(mode).excluding("mklrnn"))
    return lambda *args: t.child(dict(zip(fgraph.inputs, args, strict=True))).translate(fgraph.outputs)


@rule(theano.OpFromGraph)
def _op_from_graph(t: Translator, node: gof.Apply, *args: Value) -> Sequence[Value]:
    return _inner(t, node.op.local_inputs, node.op.local_outputs, node.op.kwargs.get("mode"))(*args)


@rule(IfElse)
def _ifelse(t: Translator, node: gof.Apply, test: Value, *_: Value | None) -> Sequence[Value]:
    first, second = node.inputs[1 : 1 + len(node.outputs)], node.inputs[1 + len(node.outputs) :]
    if test.data is not None:
        return t.translate(first if test.data else second)

    branches = (functools.partial(t.child(t.values).translate, results) for results in (first, second))
    return t.g.either(t.g.cast(test, "bool"), list(map(rank_of, first)), *branches)


@rule(Scan)
def _scan(t: Translator, node: gof.Apply, steps: Value, *args: Value) -> Sequence[Value]:
    """An output with taps is a buffer that starts with the initial values. It may keep only the last rows."""
    g, op, given = t.g, node.op, iter(args)
    counts = op.n_seqs, op.n_mit_mot, op.n_mit_sot + op.n_sit_sot, op.n_shared_outs, op.n_nit_sot
    sequences, sums, buffers, shared, lengths = ([next(given) for _ in range(n)] for n in counts)
    invariants, steps = list(given), g.integer(steps)
    step = _inner(t, op.inputs, op.outputs, op.mode_instance)
    sum_taps, taps = op.tap_array[: len(sums)], op.tap_array[len(sums) :]
    depths, ranks = [-min(own) for own in taps], [rank_of(y) for y in node.outputs]
    buffer_ranks, shared_ranks = ranks[len(sums) :][: len(buffers)], ranks[len(ranks) - len(shared) :]

    # What is carried: the whole of each buffer that a gradient sums into, the last rows of the others, and
    # the shared variables.
    initial = list(zip(sums, ranks, strict=False))
    for x, depth, rank in zip(buffers, depths, buffer_ranks, strict=True):
        initial += [(g.take(x, row), rank - 1) for row in range(depth)]
    initial += zip(shared, shared_ranks, strict=True)
    if not all(isinstance(x, Value) for x in shared):
        raise Unsupported("its step updates a variable that is not a tensor")

    def body(i: Value, carried: list[Value]) -> tuple[Value | None, list[Value], list[Ranked]]:
        old = iter(carried)
        wholes = [next(old) for _ in sums]
        pasts = [[next(old) for _ in range(depth)] for depth in depths]
        arguments = [g.take(x, i) for x in sequences]
        arguments += [
            g.take(x, i + (tap - min(own))) for x, own in zip(wholes, sum_taps, strict=True) for tap in own
        ]
        arguments += [past[tap] for past, own in zip(pasts, taps, strict=True) for tap in own]
        found = iter(step(*arguments, *old, *invariants))
        new = []
        for x, own, written in zip(wholes, sum_taps, op.mit_mot_out_slices, strict=False):
            for tap in written:
                row = g.unsqueeze(g.cast(next(found), x.dtype), [0])
                x = g.op("ScatterND", x, g.unsqueeze(i + (tap - min(own)), [0, 1]), row)
            new.append(x)
        kept = node.outputs[len(sums) :][: len(buffers) + len(lengths)]
        rows = [(g.cast(next(found), dtype_of(y)), y.ndim - 1) for y in kept]
        new += [x for past, (row, _) in zip(pasts, rows, strict=False) for x in (*past[1:], row)]
        new += [next(found) for _ in shared]
        return ~g.any(next(found)) if op.as_while else None, new, [*rows, (i, 0)]

    lasts, (*stacks, numbers) = g.loop(steps, initial, body)
    taken, outputs = g.dimension(numbers, 0), lasts[: len(sums)]
    for k, stack in enumerate(stacks):
        rank = ranks[len(sums) + k]
        if k < len(buffers):
            room, *shape = g.dimensions(buffers[k], rank)
            stack = g.concatenate([g.cut(buffers[k], 0, 0, depths[k]), g.reshape(stack, [taken, *shape])], 0)
        else:
            room = g.integer(lengths[k - len(buffers)])
        filled = g.dimension(stack, 0)
        spare = g.max(room - filled - (steps - taken), 0)
        stack = g.cut(stack, 0, g.max(filled - room, 0), END)
        outputs.append(g.pad(stack, [(0, spare), *[(0, 0)] * (rank - 1)]))
    return outputs + lasts[len(lasts) - len(shared) :]
