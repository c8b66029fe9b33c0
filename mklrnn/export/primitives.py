"""How each primitive of a cell is written. An export takes the `Part` of each argument, and gives its own."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from ..cell.ir import nodes, windows
from ..cell.ir.nodes import Node
from ..cell.ir.sizes import Shape, Size, volume
from ..cell.ir.windows import Window
from ..cell.primitives import POINTWISE, ROUTINES
from . import pointwise, reduce
from .graph import Value
from .scope import CellScope, Part, widest


def _lead(*parts: Part) -> Shape:
    return widest(*(part.shape[:2] for part in parts))


def _whole(scope: CellScope, part: Part, node: Node, lead: Shape | None = None) -> Value:
    """With all the elements of `node` at each token."""
    return scope.filled(part, (*(lead or part.shape[:2]), *node.shape))


def _generated(scope: CellScope, node: Node, value: Value) -> Part:
    g = scope.g
    return Part(g.unsqueeze(pointwise.held(g, g.cast(value, node.dtype)), [0, 1]), (1, 1, *node.shape))


def _shifted(scope: CellScope, node: Node) -> Part:
    shift = node.detail
    exists, moved = scope.neighbour(scope.load(shift.sequence, node), shift.step)
    return scope.choose(exists, moved, scope.load(shift.edge, node))


def _pointwise(scope: CellScope, node: Node, *args: Part) -> Part:
    g, rank = scope.g, 2 + node.rank
    # Bare numbers are what ONNX's Clip takes, and what a runtime's fast paths look for.
    has_array = any(arg.number is None for arg in node.args)
    numbers = [has_array and arg.number is not None for arg in node.args]
    values = [
        g.squeeze(x.value, [0, 1]) if bare else g.unsqueeze(x.value, range(len(x.shape), rank))
        for x, bare in zip(args, numbers, strict=True)
    ]
    shapes = [(*x.shape, *[1] * (rank - len(x.shape))) for x in args]
    value = pointwise.call(g, node, values)
    if value.data is not None and not value.data.ndim:
        return Part(g.reshape(value, [1] * rank), (1,) * rank)
    return Part(value, shapes[values.index(value)] if value in values else widest(*shapes))


def _on_wholes(export: Callable[..., Value]) -> Callable[..., Part]:
    """For an export that takes and gives plain values, with all the elements at each token."""

    def on_parts(scope: CellScope, node: Node, *args: Part) -> Part:
        wholes = (_whole(scope, part, x) for part, x in zip(args, node.args, strict=True))
        return Part(export(scope, node, *wholes), (*_lead(*args), *node.shape))

    return on_parts


def _reshape(scope: CellScope, node: Node, x: Part) -> Part:
    shape = (*_lead(x), *node.shape)
    return Part(scope.g.reshape(_whole(scope, x, node.args[0]), scope.shape(shape)), shape)


def _is_plain(window: Window) -> bool:
    """Whether each axis of the whole follows at most one of the part, and no two the same."""
    mentioned = windows.mentioned(window)
    return all(len(pick.steps) <= 1 for pick in window) and len(set(mentioned)) == len(mentioned)


def _places(scope: CellScope, part: Shape, whole: Shape, window: Window) -> Value:
    """Where each element of a part lies among those of the whole, in C order."""
    g = scope.g
    offset, strides = windows.flattened(window, windows.strides_of(whole), len(part))
    places = g.integer(scope.size(offset))
    for length, stride in zip(part, strides, strict=True):
        places = g.unsqueeze(places, [-1]) + g.arange(scope.size(length)) * scope.size(stride)
    return places


def _view(scope: CellScope, node: Node, x: Part) -> Part:
    g, window, (source,), lead = scope.g, node.detail, node.args, _lead(x)
    if not _is_plain(window):
        flat = g.reshape(_whole(scope, x, source), scope.shape((*lead, volume(source.shape))))
        return Part(g.take(flat, _places(scope, node.shape, source.shape, window), 2), (*lead, *node.shape))
    value = x.value
    sizes: dict[int, Size] = {}
    for axis, pick in enumerate(window, 2):
        ((own, step),) = pick.steps or [(None, 1)]
        length = 1 if own is None or x.shape[axis] == 1 else node.shape[own]
        if own is not None:
            sizes[own] = length
        if x.shape[axis] == 1 or (pick.start, step, length) == (0, 1, x.shape[axis]):
            continue
        start = scope.size(pick.start)
        if isinstance(step, int) and step > 0:
            value = g.cut(value, axis, start, scope.size(pick.start + step * length), step)
        else:
            value = g.take(value, g.arange(scope.size(length)) * scope.size(step) + start, axis)
    value = g.squeeze(value, [axis for axis, pick in enumerate(window, 2) if not pick.steps])
    value = g.transpose(value, [0, 1, *(2 + list(sizes).index(own) for own in sorted(sizes))])
    value = g.unsqueeze(value, [2 + own for own in range(node.rank) if own not in sizes])
    return Part(value, (*lead, *(sizes.get(own, 1) for own in range(node.rank))))


def _is_block(window: Window, rank: int) -> bool:
    return [pick.steps for pick in window] == [((axis, 1),) for axis in range(rank)]


def _joined_along(node: Node) -> int | None:
    """The axis along which the pieces follow each other and fill the result, if there is one."""
    for axis in range(node.rank):
        end: Size = 0
        for window, x in node.pieces:
            expected = (*node.shape[:axis], *x.shape[axis : axis + 1], *node.shape[axis + 1 :])
            if window != windows.shifted_by(node.rank, axis, end) or x.shape != expected:
                break
            end += x.shape[axis]
        else:
            if end == node.shape[axis]:
                return axis
    return None


def _join(scope: CellScope, node: Node, *args: Part) -> Part:
    g, lead = scope.g, _lead(*args)
    shape = (*lead, *node.shape)
    values = [_whole(scope, part, x, lead) for part, x in zip(args, node.args, strict=True)]
    if (axis := _joined_along(node)) is not None:
        return Part(g.concatenate(values, 2 + axis), shape)

    def padded(value: Value, window: Window, x: Node) -> Value:
        if _is_block(window, x.rank):
            ends = zip(window, x.shape, node.shape, strict=True)
            widths = [(scope.size(p.start), scope.size(room - p.start - size)) for p, size, room in ends]
            return g.pad(value, [(0, 0), (0, 0), *widths])
        rows = g.arange(scope.size(volume(lead))) * scope.size(volume(node.shape))
        places = g.unsqueeze(rows, range(1, 1 + x.rank)) + _places(scope, x.shape, node.shape, window)
        return g.scatter(g.zeros(scope.shape(shape), value.dtype), places, value, adds=True)

    terms = (padded(value, *piece) for value, piece in zip(values, node.pieces, strict=True))
    return Part(functools.reduce(operator.add, terms), shape)


def _reduction(scope: CellScope, node: Node, x: Value) -> Value:
    value = reduce.BY_NAME[node.op](x, [2 + i for i in node.detail], node.dtype)
    return pointwise.wrapped(scope.g, value, node.dtype)


def _index(scope: CellScope, node: Node, x: Part, index: Part, *others: Part) -> tuple[Shape, Value]:
    """The axes of the tokens, and the index for all of those."""
    if scope.live:  # a token that is skipped may hold any index
        index = scope.choose(scope.live, index)
    lead = _lead(x, index, *others)
    return lead, scope.g.integer(_whole(scope, index, node.args[1], lead))


def _in_three_axes(
    scope: CellScope, node: Node, lead: Shape, index: Value
) -> tuple[list[Any], list[Any], Value]:
    """The shapes of the table and of the values, whose middle axis is indexed, and each value's index."""
    first, *others = ROUTINES[node.op].sizes(node)
    outer, length, count, inner = scope.shape((volume(lead) * first, *others))
    places = scope.g.expand(scope.g.reshape(index, [outer, count, 1]), [outer, count, inner])
    return [outer, length, inner], [outer, count, inner], places


def _take(scope: CellScope, node: Node, x: Part, index: Part) -> Part:
    g, (lead, places) = scope.g, _index(scope, node, x, index)
    shape = (*lead, *node.shape)
    if node.detail == 0 and _lead(x) == (1, 1):
        return Part(g.take(g.squeeze(_whole(scope, x, node.args[0]), [0, 1]), places), shape)
    table_shape, _, places = _in_three_axes(scope, node, lead, places)
    table = g.reshape(_whole(scope, x, node.args[0], lead), table_shape)
    return Part(g.reshape(g.op("GatherElements", table, places, axis=1), scope.shape(shape)), shape)


def _scatter(scope: CellScope, node: Node, table: Part | None, index: Part, x: Part, adds: bool) -> Part:
    """With no table, into zeros."""
    g, (lead, places) = scope.g, _index(scope, node, x, index, *([table] if table else []))
    shape = (*lead, *node.shape)
    table_shape, values_shape, places = _in_three_axes(scope, node, lead, places)
    values = g.reshape(_whole(scope, x, node.args[2 if table else 0], lead), values_shape)
    old = table and g.reshape(_whole(scope, table, node, lead), table_shape)
    old = old or g.zeros(table_shape, values.dtype)
    new = g.op("ScatterElements", old, places, values, axis=1, reduction="add" if adds else "none")
    return Part(g.reshape(new, scope.shape(shape)), shape)


def _cumsum(scope: CellScope, node: Node, x: Value) -> Value:
    g, (axis, backwards) = scope.g, node.detail
    return pointwise.wrapped(g, g.op("CumSum", x, g.integer(2 + axis), reverse=int(backwards)), node.dtype)


def _argsort(scope: CellScope, node: Node, x: Value) -> Value:
    axis, end = 1 + node.rank, scope.size(node.detail + node.shape[-1])
    places = reduce.argsort(x, end, axis, axis + 1, node.args[0].dtype)
    return scope.g.cut(places, axis, scope.size(node.detail), end)


def _product(scope: CellScope, node: Node, *args: Value) -> Value:
    terms = (x @ scope.matrix(m) for x, m in zip(args, node.detail, strict=True))
    return functools.reduce(operator.add, terms)


EXPORTS: Mapping[str, Callable[..., Part]] = {
    "constant": lambda scope, node: _generated(scope, node, scope.g.constant(node.number, node.dtype)),
    "size": lambda scope, node: _generated(scope, node, scope.g.integer(scope.size(node.detail))),
    "iota": lambda scope, node: _generated(scope, node, scope.g.arange(*scope.shape(node.shape))),
    "input": lambda scope, node: scope.load(node.detail, node),
    "shifted": _shifted,
    "state": lambda scope, node: scope.load(scope.cell.state_of[node].initial, node),  # at the first step
    **{name: _pointwise for name in POINTWISE if pointwise.is_known(name)},
    "reshape": _reshape,
    "view": _view,
    "join": _join,
    **dict.fromkeys(reduce.BY_NAME, _on_wholes(_reduction)),
    "take": _take,
    "put": lambda scope, node, x, index: _scatter(scope, node, None, index, x, adds=True),
    "scatter": functools.partial(_scatter, adds=False),
    "scatter_add": functools.partial(_scatter, adds=True),
    "cumsum": _on_wholes(_cumsum),
    "argsort": _on_wholes(_argsort),
    "matmul": _on_wholes(lambda scope, node, left, right: left @ right),
    "product": _on_wholes(_product),
}


def evaluated(scope: CellScope, parts: dict[Node, Part], root: Node) -> Part:
    """From `parts`, to which it is added."""
    for node in nodes.walk([root], parts):
        if node not in parts:
            parts[node] = EXPORTS[node.op](scope, node, *(parts[x] for x in node.args))
    return parts[root]
