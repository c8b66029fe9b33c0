"""A cell as ONNX's Loop, with its schedule and its outputs. cell/reference.py says what they mean."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Mapping, Sequence

from ..cell.ir import nodes
from ..cell.ir.description import Cell, Output
from ..cell.ir.dtypes import resolved
from ..cell.ir.layout import Layout
from ..cell.ir.nodes import Node, Operand
from ..cell.ir.sizes import BATCH, STEPS, Size, Unknown, volume
from ..cell.primitives import only_steers_gradient, primitive
from . import builtin, loopless, reduce
from .graph import END, Graph, Ranked, Value
from .primitives import evaluated
from .refusal import Unsupported
from .scope import TIME, CellScope, Part

_TAKEN = Unknown("the steps that were taken")


def export_cell(
    g: Graph, layout: Layout, arguments: Sequence[Value], wanted: Sequence[int], loops: bool = False
) -> list[Value]:
    """The outputs of `layout.cell` that have these positions. With `loops`, no operator is looked for."""
    if names := {node.op for node in layout.cell.nodes if not primitive(node).is_portable}:
        raise Unsupported(f"its step has a {min(names)}; export the graph as it was before it was compiled")
    scope = CellScope(g, layout, arguments)
    written = layout.cell.producing(layout.cell.outputs[i] for i in wanted).rebuilt(_simplified)
    cell = scope.cell = written.in_dtype(scope.dtype)

    def outputs(histories: Mapping[Node, Part], finals: Mapping[Node, Part]) -> list[Value]:
        return [
            _output(scope, out, histories, finals, _TAKEN if cell.until else TIME) for out in cell.outputs
        ]

    found = None if loops else loopless.export(scope, cell, builtin.match(scope, written))
    results = outputs(found.values, found.finals) if found else outputs(*_run(scope, cell))
    if found and found.condition:
        ranks = [len(out.operand.axes) for out in cell.outputs]
        return g.either(found.condition, ranks, lambda: results, lambda: outputs(*_run(scope, cell)))
    return results


def _simplified(node: Node, args: list[Node]) -> Node:
    """Without what only steers a gradient, and with each term of a product free to leave the loop."""
    if only_steers_gradient(node):
        return nodes.spread(args[0], node.shape)
    if node.matrices:
        terms = (Node("product", (x,), node.shape, (m,)) for x, m in zip(args, node.detail, strict=True))
        return functools.reduce(operator.add, terms)
    return primitive(node).spelt_out(node.with_args(args))


def _before_the_loop(scope: CellScope, cell: Cell) -> dict[Node, Part]:
    """What needs no state, for all steps at once. Of what changes in time, only rows are worth the memory."""
    known: dict[Node, Part] = {}
    for node in cell.nodes:
        if node not in cell.state_of and all(arg in known for arg in node.args):
            varies = any(known[arg].shape[0] != 1 for arg in node.args)
            if not varies or (node.rank <= 1 and not cell.until):
                evaluated(scope, known, node)
    return known


def _run(scope: CellScope, cell: Cell) -> tuple[dict[Node, Part], dict[Node, Part]]:
    """The values that the outputs need at every token, and the last value of each state."""
    g = scope.g
    known = _before_the_loop(scope, cell)
    written = dict.fromkeys(x for out in cell.outputs if out.kind != "final" for x in out.values)
    written = {x: None for x in written if x not in known or cell.until}
    if not (written or cell.states):
        return known, {}
    shapes = {x: (1, BATCH, *x.shape) for x in (*written, *(s.node for s in cell.states))}

    def step(i: Value, carried: list[Value]) -> tuple[Value | None, list[Value], list[Ranked]]:
        time = g.unsqueeze(scope.size(TIME) - 1 - i if cell.reverse else i, [0])

        def now(part: Part) -> Part:
            return part if part.shape[0] == 1 else Part(g.take(part.value, time), (1, *part.shape[1:]))

        here = copy.copy(scope)
        here.live = scope.live and now(scope.live)
        values = {node: now(part) for node, part in known.items()}
        # A state with a lag is carried as a queue of so many rows, the oldest first.
        queues = dict(zip(cell.states, carried, strict=True))
        values |= {
            s.node: Part(g.cut(x, 0, 0, 1) if s.lag > 1 else x, shapes[s.node]) for s, x in queues.items()
        }
        for node in cell.nodes:
            evaluated(here, values, node)
        new = []
        for s in cell.states:
            update = values[s.update]
            update = here.choose(here.live, update, values[s.node]) if here.live else update
            row = here.filled(update, shapes[s.node])
            new.append(g.concatenate([g.cut(queues[s], 0, 1, END), row], 0) if s.lag > 1 else row)
        results = [(here.filled(values[x], shapes[x]), 2 + x.rank) for x in written]
        if cell.until:
            return ~g.any(values[cell.until].value), new, [*results, (i, 0)]
        return None, new, results

    firsts = [scope.filled(evaluated(scope, {}, s.node), (s.lag, BATCH, *s.node.shape)) for s in cell.states]
    initial = [(x, 2 + s.node.rank) for x, s in zip(firsts, cell.states, strict=True)]
    lasts, stacks = g.loop(scope.size(TIME), initial, step)
    if cell.until:
        scope.sizes[_TAKEN] = g.dimension(stacks.pop(), 0)
    for x, stack in zip(written, stacks, strict=True):
        shape = (_TAKEN if cell.until else TIME, BATCH, *x.shape)
        stack = g.reshape(stack, scope.shape(shape))
        known[x] = Part(g.flip(stack, 0) if cell.reverse else stack, shape)
    return known, {s.node: Part(x, shapes[s.node]) for s, x in zip(cell.states, lasts, strict=True)}


def _output(
    scope: CellScope, out: Output, histories: Mapping[Node, Part], finals: Mapping[Node, Part], time: Size
) -> Value:
    g = scope.g

    def history(x: Node) -> Part:
        shape = (time, BATCH, *x.shape)
        part = Part(scope.filled(histories[x], shape), shape)
        return scope.choose(scope.live, part) if scope.live else part

    if out.kind == "outer":
        terms = []
        for left, right, block in out.outer_terms:
            rows = time * BATCH * volume(left.shape[:-1])
            a, b = (g.reshape(history(x).value, scope.shape((rows, x.shape[-1]))) for x in (left, right))
            a, b, block = (b, a, block.T) if block.transposed else (a, b, block)
            ends = zip((block.row, block.column), (block.rows, block.columns), out.operand.shape, strict=True)
            widths = [(scope.size(start), scope.size(room - start - size)) for start, size, room in ends]
            terms.append(g.pad(g.transpose(g.cast(a, scope.dtype), [1, 0]) @ g.cast(b, scope.dtype), widths))
        return functools.reduce(operator.add, terms)

    part = finals[out.values[0]] if out.kind == "final" else history(out.values[0])
    if out.kind == "tail":
        rows = out.operand.shape[out.operand.axes.index("t")]
        part = Part(g.cut(part.value, 0, scope.size(time - rows), END), (rows, *part.shape[1:]))
    elif out.kind == "shifted":
        part = scope.choose(*scope.neighbour(part, -out.step, time))
    elif out.kind == "edge" and scope.live:
        exists, _ = scope.neighbour(part, out.step)
        part = scope.choose(Part(~exists.value, exists.shape), part)
    elif out.kind == "edge":
        part = part._replace(value=g.cut(part.value, 0, *((-1, END) if out.step == 1 else (0, 1))))
    return g.cast(_stored(scope, out.operand, part), resolved(out.operand.dtype, scope.dtype))


def _stored(scope: CellScope, operand: Operand, part: Part) -> Value:
    """The array that `operand` describes, from a value for each token."""
    g, axes, (x, (time, _, *own)) = scope.g, operand.axes, part
    columns = [size for axis, size in zip(axes, operand.shape, strict=True) if axis == "c"]
    if own != columns:
        x = g.reshape(x, [*g.dimensions(x, 2), *scope.shape(tuple(columns))])
    if "k" in axes:
        zeros = g.zeros(scope.shape((operand.shape[axes.index("k")], *columns)), x.dtype)
        x = g.op("ScatterND", zeros, g.unsqueeze(scope.keys, [2]), x, reduction="add")
    elif "n" in axes:
        assert scope.live is not None
        x = g.transpose(x, [1, 0, *range(2, 2 + len(columns))])
        x = g.reshape(x, scope.shape((time * BATCH, *columns)))
        x = g.op("Compress", x, g.reshape(g.transpose(scope.live.value, [1, 0]), [-1]), axis=0)
    else:
        if "t" in axes and (room := operand.shape[axes.index("t")]) not in (time, STEPS) and time != _TAKEN:
            x = g.pad(x, [(0, scope.size(room - time)), *[(0, 0)] * (1 + len(columns))])
        x = reduce.total(x, [i for i, axis in enumerate("tb") if axis not in axes])
    order = sorted(range(len(axes)), key=lambda i: "tnkbc".index(axes[i]))
    return g.transpose(x, [order.index(i) for i in range(len(axes))])
