"""Reading from an array, and writing to it, by slices, integers and arrays of integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import theano.tensor as T
from theano import gof
from theano.tensor import subtensor, type_other

from ....cell.ir import nodes, windows
from ....cell.ir.nodes import Node, apply
from ....cell.ir.sizes import Shape, Size, combine, span, volume
from ....cell.ir.windows import Pick, Window, along
from ...declined import unknown_op
from ...graphs import ALL, Variable, constant_of, index_of, made_by, pattern_of
from ..reader import Reader, Rule
from .movement import concatenate, expanded

# Names an axis of a selection: one of the array ("x", axis), or one of the index arrays ("i", axis).
Label = tuple[str, int]


class Selection(NamedTuple):
    """Slices and fixed integers give the part of `shape` at `window`. If there are `places`, the part is
    transposed by `order` and reshaped to `table`, and they take from its `axis`. The result has the
    axes `labels`; NumPy's has `sizes`."""

    shape: Shape
    window: Window
    labels: list[Label]
    sizes: dict[Label, Size]
    places: Node | None = None
    order: Sequence[int] = ()
    table: Shape = ()
    axis: int = 0


def stepped(reader: Reader, length: Size, entry: slice) -> tuple[Size, Size, int]:
    """The start, the length and the step of a slice."""
    start, stop, step = (
        None if x is None else reader.integers.scalar(x) for x in (entry.start, entry.stop, entry.step)
    )
    step = 1 if step is None else step
    if (
        not isinstance(step, int)
        or not step
        or (step < 0 and not all(isinstance(x, int | None) for x in (start, stop)))
    ):
        raise unknown_op("a slice with a symbolic step, or a reversed one with symbolic bounds")
    if step < 0:  # the same slice of the reversed axis
        start, stop = (None if x is None else -1 - x for x in (start, stop))
    first, count = span(length, start, stop)
    count = reader.simplest(combine("//", count + (abs(step) - 1), abs(step)))
    return reader.simplest(first if step > 0 else length - 1 - first), count, step


def _position(reader: Reader, length: Size, entry: Any) -> Size:
    index = reader.integers.scalar(entry)
    at = index + length * combine("==", combine("min", index, -1), index)
    inside = combine("==", combine("max", at, 0), at) * combine("==", combine("min", at, length - 1), at)
    reader.require(inside, 1, "an index in the step is out of bounds", is_index=True)
    return at


def _counting_axis(index: Variable) -> int | None:
    """The axis along which `index` is 0, 1, 2 and so on, if it has no other."""
    wide = [axis for axis, unit in enumerate(pattern_of(index)) if not unit]
    while made_by(index, T.DimShuffle, T.Rebroadcast):
        index = index.owner.inputs[0]
    if isinstance(index, gof.Constant):
        counts = np.array_equal(np.ravel(index.data), np.arange(np.size(index.data)))
    else:
        counts = made_by(index, T.ARange) and [*map(constant_of, index.owner.inputs[::2])] == [0, 1]
    return wide[0] if counts and len(wide) == 1 else None


def select(reader: Reader, x: Variable, entries: Sequence[Any], advanced: bool) -> Selection:
    """In an `advanced` index, every entry but a slice counts as an array."""
    picks: list[Pick] = []
    part: dict[int, Size] = {}  # by the axes of x
    sizes: dict[Label, Size] = {}
    arrays: dict[int, Variable] = {}
    for axis, (length, entry) in enumerate(zip(reader.shape(x), entries, strict=True)):
        if isinstance(entry, slice):
            start, count, step = stepped(reader, length, entry)
            sizes["x", axis] = count
        elif advanced or entry in reader.step.varying:
            start, count, step, arrays[axis] = 0, length, 1, entry
        else:
            start, step = _position(reader, length, entry), 0
        if step and (axis in arrays or not x.broadcastable[axis] or count != 1):
            picks.append(along(len(part), start, step))
            part[axis] = count
        else:
            picks.append(Pick(start))
    window = tuple(pick for pick, unit in zip(picks, x.broadcastable, strict=True) if not unit)
    selection = Selection(tuple(part.values()), window, [("x", axis) for axis in part], sizes)
    return _gathering(reader, selection, x, arrays) if arrays else selection


def _broadcast(reader: Reader, size: Size, other: Size) -> Size:
    """Of two index arrays, one of length 1 is repeated, whatever its type says."""
    if size == 1:
        return other
    return size if reader.sizes.guard(other, size) else size + combine("==", size, 1) * (other - size)


def _gathering(reader: Reader, selection: Selection, x: Variable, arrays: dict[int, Variable]) -> Selection:
    rank = max(len(pattern_of(index)) for index in arrays.values())
    own: dict[Label, Size] = dict.fromkeys((("i", axis) for axis in range(rank)), 1)
    wide: dict[int, list[Label]] = {}
    for axis, index in arrays.items():
        if index.type.dtype not in T.integer_dtypes:
            raise unknown_op("an index that is no integer")
        first = rank - len(pattern_of(index))
        wide[axis] = [("i", first + i) for i, unit in enumerate(pattern_of(index)) if not unit]
    own_dtype = {axis: reader.read(index) for axis, index in arrays.items()}
    values = {
        i: nodes.reshape(nodes.cast(nodes.unreshaped(x), "int64"), x.shape) for i, x in own_dtype.items()
    }
    for axis in arrays:
        for label, size in zip(wide[axis], values[axis].shape, strict=True):
            own[label] = _broadcast(reader, own[label], size)
    for axis, value in values.items():
        shape = tuple(own[label] for label in wide[axis])
        values[axis] = value if all(map(reader.same, shape, value.shape)) else expanded(reader, value, shape)
    side_by_side = max(arrays) - min(arrays) == len(arrays) - 1
    before = {
        label: size for label, size in selection.sizes.items() if side_by_side and label[1] < min(arrays)
    }
    sizes = before | own | selection.sizes

    # In x[arange(n), y] the rows of x and of y go together, so they can be the batch.
    lengths = dict(zip((axis for _, axis in selection.labels), selection.shape, strict=True))
    labels: dict[int, Label] = {axis: ("x", axis) for axis in lengths if axis not in arrays}
    for axis, index in arrays.items():
        is_last = len(lengths) - len(labels) == 1
        if _counting_axis(index) is not None and wide[axis][0] not in labels.values() and not is_last:
            is_batch = x in reader.step.varying or reader.same(lengths[axis], own[wide[axis][0]])
            is_paired = any(wide[axis][0] in others for other, others in wide.items() if other != axis)
            is_whole = reader.same(own[wide[axis][0]], reader.read(index).shape[0])
            if is_batch and is_paired and is_whole and reader.sizes.guard(lengths[axis], own[wide[axis][0]]):
                labels[axis] = wide[axis][0]
    indexed = [axis for axis in arrays if axis not in labels]

    # The table keeps the order that it has in memory, as far as can be, so that it is not copied.
    part = nodes.view(reader.read(x), selection.shape, selection.window)
    mentioned = windows.mentioned(part.window or ())
    axes = list(lengths)
    stored = sorted(axes, key=lambda axis: [*mentioned, axes.index(axis)].index(axes.index(axis)))
    indexed.sort(key=stored.index)
    front = [a for a in stored if a in labels and (a in arrays or stored.index(a) < stored.index(indexed[0]))]
    back = [axis for axis in stored if axis in labels and axis not in front]
    leading = [labels[axis] for axis in front]
    leading += dict.fromkeys(
        label for axis in indexed for label in sorted(wide[axis]) if label not in leading
    )
    shape = tuple(sizes[label] for label in leading)

    def laid_out(axis: int) -> Node:
        return nodes.broadcast(values[axis], shape, [leading.index(label) for label in wide[axis]])

    length = volume(lengths[axis] for axis in indexed)
    return selection._replace(
        labels=leading + [labels[axis] for axis in back],
        sizes=sizes,
        places=nodes.spread(
            _flat_index([(laid_out(axis), lengths[axis]) for axis in indexed], length), shape
        ),
        order=[axes.index(axis) for axis in (*front, *indexed, *back)],
        table=(*(lengths[axis] for axis in front), length, *(lengths[axis] for axis in back)),
        axis=len(front),
    )


def _flat_index(indices: Sequence[tuple[Node, Size]], total: Size) -> Node:
    """One index for several axes. It is out of bounds if any of theirs is."""
    if len(indices) == 1:
        return indices[0][0]
    flat, inside = nodes.constant(0, "int64"), nodes.constant(1, "int64")
    for index, length in indices:
        size = nodes.size_of(length)
        index += apply("lt", index, 0) * size
        flat, inside = flat * size + index, inside * apply("le", 0, index) * apply("lt", index, size)
    return apply("switch", inside, flat, nodes.size_of(total))


def _entries(node: gof.Apply) -> tuple[list[Any], bool]:
    if type(node.op) in (T.Subtensor, T.IncSubtensor):
        return index_of(node), False

    def plain(x: Variable) -> Any:
        if isinstance(x, type_other.SliceConstant):
            return x.data
        if made_by(x, type_other.MakeSlice):
            return slice(
                *(None if isinstance(end.type, type_other.NoneTypeT) else end for end in x.owner.inputs)
            )
        if not isinstance(x.type, T.TensorType):
            raise unknown_op("a new axis beside arrays in an index")
        return x

    reads = type(node.op) in (subtensor.AdvancedSubtensor1, subtensor.AdvancedSubtensor)
    entries = [plain(x) for x in node.inputs[1 if reads else 2 :]]
    return entries + [ALL] * (node.inputs[0].ndim - len(entries)), True


def _as_table(part: Node, selection: Selection) -> Node:
    return nodes.reshape(nodes.transpose(part, selection.order), selection.table)


def selected(x: Node, selection: Selection) -> Node:
    """With all the axes that NumPy gives."""
    part = nodes.view(x, selection.shape, selection.window)
    if places := selection.places:  # a reshape of them comes last, where it hides no batch
        table, index = _as_table(part, selection), places if selection.axis else nodes.unreshaped(places)
        shape = (*places.shape, *table.shape[selection.axis + 1 :])
        part = nodes.reshape(nodes.take(table, index, selection.axis), shape)
    axes = [list(selection.sizes).index(label) for label in selection.labels]
    return nodes.spread(
        nodes.broadcast(part, tuple(selection.sizes.values()), axes), tuple(selection.sizes.values())
    )


def _read(reader: Reader, node: gof.Apply) -> Node:
    x = node.inputs[0]
    return reader.squeezed(selected(reader.read(x), select(reader, x, *_entries(node))), node.outputs[0])


def _write(reader: Reader, node: gof.Apply) -> Node:
    (whole, part), (output,), replaces = node.inputs[:2], node.outputs, node.op.set_instead_of_inc
    if whole.dtype in T.discrete_dtypes and part.dtype not in T.discrete_dtypes:
        raise unknown_op("a float that is written into integers")
    dtype = "int32" if whole.dtype == "bool" and not replaces else whole.dtype
    x, selection = reader.read(whole, dtype), select(reader, whole, *_entries(node))
    y = expanded(reader, reader.full(part, dtype), tuple(selection.sizes.values()))
    labels = selection.labels
    window = tuple(along(labels.index(label)) if label in labels else Pick(0) for label in selection.sizes)
    y = nodes.view(y, tuple(selection.sizes[label] for label in labels), window)

    is_all = selection.shape == x.shape and selection.window == windows.shifted_by(x.rank)

    def placed(values: Node) -> Node:
        """Zeros in the shape of x, with `values` at the slices of the selection."""
        return values if is_all else nodes.join(x.shape, [(selection.window, values)])

    if selection.places:
        old = _as_table(nodes.view(x, selection.shape, selection.window), selection)
        if not replaces and (constant_of(whole) == 0 or not is_all):
            y = nodes.put(y, selection.places, selection.axis, selection.table[selection.axis])
        else:
            y, replaces = nodes.scatter(old, selection.places, y, selection.axis, adds=not replaces), True
        y = nodes.reshape(y, tuple(selection.shape[axis] for axis in selection.order))
        y = nodes.transpose(y, np.argsort(selection.order).tolist())
    if replaces and is_all:
        result = y
    elif not replaces or constant_of(whole) == 0:
        result = x + placed(y)
    elif not (result := _spliced(reader, x, y, selection)):
        result = apply("switch", placed(nodes.spread(nodes.constant(1, dtype), y.shape)), placed(y), x)
    return reader.as_pattern(result, whole.broadcastable, output.broadcastable)


def _spliced(reader: Reader, x: Node, y: Node, selection: Selection) -> Any:
    """x with one run along one axis replaced by y, as a concatenation; None for any other selection."""
    if y.rank != x.rank:
        return None
    cut = [
        i
        for i, pick in enumerate(selection.window)
        if pick.axis != i or not reader.same(y.shape[i], x.shape[i])
    ]
    if len(cut) != 1 or selection.window[cut[0]].steps != ((cut[0], 1),):
        return None
    (axis,) = cut
    start, stop = selection.window[axis].start, selection.window[axis].start + y.shape[axis]
    ends = nodes.cut(x, axis, 0, start), nodes.cut(x, axis, stop, x.shape[axis] - stop)
    before, after = ([end] if reader.simplest(end.shape[axis]) != 0 else [] for end in ends)
    joined = concatenate([*before, y, *after], axis)
    return nodes.join(x.shape, joined.pieces) if before or after else y


RULES: dict[type, Rule] = {
    **dict.fromkeys([T.Subtensor, subtensor.AdvancedSubtensor1, subtensor.AdvancedSubtensor], _read),
    **dict.fromkeys(
        [T.IncSubtensor, subtensor.AdvancedIncSubtensor1, subtensor.AdvancedIncSubtensor], _write
    ),
}
