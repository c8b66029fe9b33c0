"""How each primitive of a cell is written. An export takes the `Part` of each argument, and gives its own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

from ...cell import windows
from ...cell.nodes import Node, pieces_of
from ...cell.primitives import POINTWISE
from ...cell.sizes import Shape, Size, volume
from ...cell.windows import Window
from . import pointwise
from .graph import Value
from .tokens import Part, Tokens, widest


def _lead(*parts: Part) -> Shape:
    return widest(*(part.shape[:2] for part in parts))


def _whole(tokens: Tokens, part: Part, node: Node, lead: Shape | None = None) -> Value:
    """With all the elements of `node` at each token."""
    return tokens.filled(part, (*(lead or part.shape[:2]), *node.shape))


def _generated(tokens: Tokens, node: Node) -> Part:
    g = tokens.g
    if node.number is not None:
        value = g.constant(node.number, node.dtype)
    else:
        value = (
            g.integer(tokens.size(node.detail)) if node.op == "size" else g.arange(*tokens.shape(node.shape))
        )
    return Part(g.unsqueeze(pointwise.held(g, g.cast(value, node.dtype)), [0, 1]), (1, 1, *node.shape))


def _shifted(tokens: Tokens, node: Node) -> Part:
    shift = node.detail
    exists, moved = tokens.neighbour(tokens.load(shift.sequence, node), shift.step)
    return tokens.choose(exists, moved, tokens.load(shift.edge, node))


def _state(tokens: Tokens, node: Node) -> Part:
    """As the first step finds it."""
    return tokens.load(tokens.cell.state_of(node).initial, node)


def _pointwise(tokens: Tokens, node: Node, *args: Part) -> Part:
    g, rank = tokens.g, 2 + node.rank
    if node.op == "unless_zero" or all(arg.number is not None for arg in node.args):
        numbers = [False] * len(args)
    else:  # Bare numbers are what ONNX's Clip takes, and what a runtime's fast paths look for.
        numbers = [arg.number is not None for arg in node.args]
    values = [
        g.squeeze(x.value, [0, 1]) if bare else g.unsqueeze(x.value, range(len(x.shape), rank))
        for x, bare in zip(args, numbers, strict=True)
    ]
    shapes = [(*x.shape, *[1] * (rank - len(x.shape))) for x in args]
    value = pointwise.call(g, node, values)
    return Part(value, shapes[values.index(value)] if value in values else widest(*shapes))


def _reshape(tokens: Tokens, node: Node, x: Part) -> Part:
    shape = (*_lead(x), *node.shape)
    return Part(tokens.g.reshape(_whole(tokens, x, node.args[0]), tokens.shape(shape)), shape)


def _is_plain(window: Window) -> bool:
    """Whether each axis of the whole follows at most one of the part, and no two the same."""
    mentioned = windows.mentioned(window)
    return all(len(pick.steps) <= 1 for pick in window) and len(set(mentioned)) == len(mentioned)


def _places(tokens: Tokens, part: Shape, whole: Shape, window: Window) -> Value:
    """Where each element of a part lies among those of the whole, in C order."""
    g = tokens.g
    offset, strides = windows.flattened(window, windows.strides_of(whole), len(part))
    places = g.integer(tokens.size(offset))
    for length, stride in zip(part, strides, strict=True):
        places = g.unsqueeze(places, [-1]) + g.arange(tokens.size(length)) * tokens.size(stride)
    return places


def _view(tokens: Tokens, node: Node, x: Part) -> Part:
    g, window, (source,), lead = tokens.g, node.detail, node.args, _lead(x)
    if not _is_plain(window):
        flat = g.reshape(_whole(tokens, x, source), tokens.shape((*lead, volume(source.shape))))
        return Part(g.take(flat, _places(tokens, node.shape, source.shape, window), 2), (*lead, *node.shape))
    value = x.value
    sizes: dict[int, Size] = {}
    for axis, pick in enumerate(window, 2):
        ((own, step),) = pick.steps or [(None, 1)]
        length = 1 if own is None or x.shape[axis] == 1 else node.shape[own]
        if own is not None:
            sizes[own] = length
        if x.shape[axis] == 1 or (pick.start, step, length) == (0, 1, x.shape[axis]):
            continue
        start = tokens.size(pick.start)
        if isinstance(step, int) and step > 0:
            value = g.cut(value, axis, start, tokens.size(pick.start + step * length), step)
        else:
            value = g.take(value, g.arange(tokens.size(length)) * tokens.size(step) + start, axis)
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
        for window, x in pieces_of(node):
            expected = (*node.shape[:axis], *x.shape[axis : axis + 1], *node.shape[axis + 1 :])
            if window != windows.shifted_by(node.rank, axis, end) or x.shape != expected:
                break
            end += x.shape[axis]
        else:
            if end == node.shape[axis]:
                return axis
    return None


def _join(tokens: Tokens, node: Node, *args: Part) -> Part:
    g, lead = tokens.g, _lead(*args)
    shape = (*lead, *node.shape)
    values = [_whole(tokens, part, x, lead) for part, x in zip(args, node.args, strict=True)]
    if (axis := _joined_along(node)) is not None:
        return Part(g.concatenate(values, 2 + axis), shape)

    def padded(value: Value, window: Window, x: Node) -> Value:
        if _is_block(window, x.rank):
            ends = zip(window, x.shape, node.shape, strict=True)
            widths = [(tokens.size(p.start), tokens.size(room - p.start - size)) for p, size, room in ends]
            return g.pad(value, [(0, 0), (0, 0), *widths])
        rows = g.arange(tokens.size(volume(lead))) * tokens.size(volume(node.shape))
        places = g.unsqueeze(rows, range(1, 1 + x.rank)) + _places(tokens, x.shape, node.shape, window)
        return g.scatter(g.zeros(tokens.shape(shape), value.dtype), places, value, adds=True)

    terms = (padded(value, *piece) for value, piece in zip(values, pieces_of(node), strict=True))
    return Part(functools.reduce(operator.add, terms), shape)


def _reduction(tokens: Tokens, node: Node, x: Part) -> Part:
    g, value = tokens.g, _whole(tokens, x, node.args[0])
    value = g.reduce(node.op.title(), value, [2 + i for i in node.detail], node.dtype)
    return Part(pointwise.wrapped(g, value, node.dtype), (*_lead(x), *node.shape))


def _indexing(tokens: Tokens, node: Node, x: Part, index: Part) -> Part:
    g, axis, (source, indices) = tokens.g, node.detail, node.args
    if tokens.live:  # a token that is skipped may hold any index
        index = tokens.choose(tokens.live, index)
    lead = _lead(x, index)
    shape, places = (*lead, *node.shape), g.integer(_whole(tokens, index, indices, lead))
    if node.op == "take" and axis == 0 and _lead(x) == (1, 1):
        return Part(g.take(g.squeeze(_whole(tokens, x, source), [0, 1]), places), shape)
    table = source.shape if node.op == "take" else node.shape
    sizes = (
        volume((*lead, *table[:axis])),
        table[axis],
        volume(indices.shape[axis:]),
        volume(table[axis + 1 :]),
    )
    outer, length, count, inner = tokens.shape(sizes)
    places = g.expand(g.reshape(places, [outer, count, 1]), [outer, count, inner])
    value = g.reshape(_whole(tokens, x, source, lead), [outer, length if node.op == "take" else count, inner])
    if node.op == "take":
        value = g.op("GatherElements", value, places, axis=1)
    else:
        zeros, reduction = g.zeros([outer, length, inner], value.dtype), "add" if node.op == "put" else "none"
        value = g.op("ScatterElements", zeros, places, value, axis=1, reduction=reduction)
    return Part(g.reshape(value, tokens.shape(shape)), shape)


def _cumsum(tokens: Tokens, node: Node, x: Part) -> Part:
    g, (axis, backwards) = tokens.g, node.detail
    value = g.op("CumSum", _whole(tokens, x, node), g.integer(2 + axis), reverse=int(backwards))
    return Part(pointwise.wrapped(g, value, node.dtype), (*_lead(x), *node.shape))


def _wholes(tokens: Tokens, node: Node, args: Sequence[Part]) -> list[Value]:
    return [_whole(tokens, part, x) for part, x in zip(args, node.args, strict=True)]


def _matmul(tokens: Tokens, node: Node, *args: Part) -> Part:
    left, right = _wholes(tokens, node, args)
    return Part(left @ right, (*_lead(*args), *node.shape))


def _product(tokens: Tokens, node: Node, *args: Part) -> Part:
    terms = (x @ tokens.matrix(m) for x, m in zip(_wholes(tokens, node, args), node.detail, strict=True))
    return Part(functools.reduce(operator.add, terms), (*_lead(*args), *node.shape))


EXPORTS: Mapping[str, Callable[..., Part]] = {
    **dict.fromkeys(("constant", "size", "iota"), _generated),
    "input": lambda tokens, node: tokens.load(node.detail, node),
    "shifted": _shifted,
    "state": _state,
    **{name: _pointwise for name in POINTWISE if pointwise.is_known(name)},
    "reshape": _reshape,
    "view": _view,
    "join": _join,
    **dict.fromkeys(("sum", "max", "prod"), _reduction),
    **dict.fromkeys(("take", "put", "replace"), _indexing),
    "cumsum": _cumsum,
    "matmul": _matmul,
    "product": _product,
}
