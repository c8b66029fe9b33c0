"""What each op gives for padded values, or for a shape that changes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import theano.tensor as T
from theano import gof, scalar
from theano.tensor import nnet, subtensor

from ..declined import Declined
from ..graphs import (
    ALL,
    REVERSED,
    Variable,
    constant_of,
    index_along,
    index_of,
    made_by,
    reduced_axes,
    shuffled,
    with_pattern,
)
from ..scan.projection import plain_integers
from .padded import Extent, Padded, agreeing, aligned, aligned_throughout, along, no_mask_serves, prefix
from .stable import STEERING


@dataclass(frozen=True)
class Known:
    """Of the variables of a step so far: the value of each that was rebuilt, and those that vary.

    `multiples` has, for the mask of an axis into which others were folded, the mask of the first of them.
    """

    values: dict[Variable, Padded | None]
    varying: set[Variable]
    multiples: dict[Variable, Variable] = field(default_factory=dict)

    def __getitem__(self, x: Variable) -> Padded:
        if (value := self.values.get(x, Padded(x))) is None:
            raise no_mask_serves()
        return value

    def measured(self, size: Variable) -> tuple[Padded, int] | None:
        """The value and the axis whose length `size` is."""
        shape = size.owner.inputs[0] if made_by(size, T.Subtensor) else None
        if shape is None or not made_by(shape, T.Shape):
            return None
        if not isinstance(axis := index_along(size.owner, 0), int):
            return None
        return self[shape.owner.inputs[0]], axis % shape.owner.inputs[0].ndim

    def upper_bound(self, size: Variable) -> Variable | None:
        """A bound on `size` that does not vary."""
        if size not in self.varying:
            return T.as_tensor_variable(self[size].array)
        if found := self.measured(size):
            return found[0].array.shape[found[1]]
        inputs = size.owner.inputs if size.owner else []
        if made_by(size, T.ScalarFromTensor, T.TensorFromScalar, scalar.Cast):
            return self.upper_bound(inputs[0])
        if made_by(size, scalar.Minimum):
            bounds = [bound for bound in map(self.upper_bound, inputs) if bound is not None]
            return functools.reduce(T.minimum, bounds) if bounds else None
        positive = [(constant_of(x) or 0) > 0 for x in inputs]
        grows = (
            made_by(size, scalar.Add, scalar.Maximum)
            or (made_by(size, scalar.Sub) and inputs[1] not in self.varying)
            or (made_by(size, scalar.Mul) and positive.count(False) == 1)
            or (made_by(size, scalar.IntDiv) and positive[1])
        )
        if grows and None not in (bounds := [*map(self.upper_bound, inputs)]):
            return size.owner.op(*bounds)
        return None

    def room(self, size: Variable) -> Variable:
        if (bound := self.upper_bound(size)) is None:
            raise no_mask_serves()
        return bound


def _elementwise(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    values, extents = aligned_throughout(args)
    arrays = [x.array for x in values]
    if made_by(node.outputs[0], scalar.IntDiv, scalar.Mod):
        arrays[1] = values[1].filled(1)  # a 0 in the padding must raise no error
    return Padded(node.op(*arrays), extents)


def _dimshuffle(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    (x,), order = args, list(node.op.new_order)
    return Padded(shuffled(x.array, order), {order.index(axis): own for axis, own in x.extents.items()})


def _shape(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    (x,) = args
    sizes = [x.extents[i].live.sum() if x.has_holes(i) else x.length(i) for i in range(x.array.ndim)]
    return Padded(T.stack([T.cast(size, "int64") for size in sizes]))


def _alloc(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    if not all(node.inputs[0].broadcastable):
        raise no_mask_serves()
    rooms = [known.room(size) for size in node.inputs[1:]]
    axes = [axis for axis, size in enumerate(node.inputs[1:]) if size in known.varying]
    array = T.unbroadcast(T.alloc(args[0].array, *rooms), *axes)
    return Padded(array, {axis: prefix(rooms[axis], args[1 + axis].array) for axis in axes})


def _arange(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    start, stop, step = node.inputs
    if start in known.varying or constant_of(step) != 1 or node.op.dtype not in T.integer_dtypes:
        raise no_mask_serves()
    array = node.op(args[0].array, known.room(stop), 1)
    return Padded(array, {0: prefix(array.shape[0], T.maximum(args[1].array - args[0].array, 0))})


def _nonzero(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    (x,) = args
    axes = range(x.array.ndim)
    if any(map(x.has_holes, axes)):
        raise no_mask_serves()
    live = T.neq(x.filled(0), 0)
    if len(axes) == 1:
        return Padded(T.arange(live.shape[0])[None, :], {1: Extent(live)})
    counts = (shuffled(T.arange(live.shape[i]), [0 if i == j else "x" for j in axes]) for i in axes)
    return Padded(T.stack([T.fill(live, count).flatten() for count in counts]), {1: Extent(live.flatten())})


def _index(node: gof.Apply, known: Known) -> tuple[list[Any], list[int]]:
    """The index in the new variables, and the axes whose length changes before it or after."""

    def renewed(x: Any) -> Any:
        if isinstance(x, slice):
            return slice(renewed(x.start), renewed(x.stop), renewed(x.step))
        return T.as_tensor_variable(known[x].array) if isinstance(x, gof.Variable) else x

    index = index_of(node)
    cut = {
        i for i, s in enumerate(index) if isinstance(s, slice) and {s.start, s.stop, s.step} & known.varying
    }
    return [renewed(entry) for entry in index], sorted(cut.union(known[node.inputs[0]].extents))


def _bounds(length: Variable, entry: Any) -> tuple[Any, Variable]:
    """Where a slice starts, and how long it is."""
    if not isinstance(entry, slice) or entry.step is not None:
        raise no_mask_serves()

    def bound(index: Any) -> Variable:
        return T.clip(index + length * T.lt(index, 0), 0, length)

    stop = length if entry.stop is None else bound(entry.stop)
    start = 0 if entry.start is None else bound(entry.start)
    return start, stop if entry.start is None else T.maximum(stop - start, 0)


def _sliced(x: Padded, axis: int, entry: Any, old: Any) -> Padded:
    """x at one `entry` of an index, which is `old` in the step's own variables."""
    array, room = x.array, x.array.shape[axis]
    if not isinstance(entry, slice):
        return Padded(array[along(axis, x.checked(axis, entry))], x.extents_without([axis]))
    if entry == ALL:
        return x
    if entry == REVERSED:
        return x.holding(array.take(T.maximum(x.length(axis) - 1 - T.arange(room), 0), axis=axis))
    start, length = _bounds(x.length(axis), entry)
    if isinstance(entry.start, int) and entry.start > 0:
        array = array[along(axis, slice(entry.start, None))]
    elif entry.start is not None:
        if old.stop is not None:  # a window, which is worth fusing only if it is known to be narrow
            integers = plain_integers()
            room = integers.scalar(old.stop) - integers.scalar(old.start)
            if not isinstance(room, int) or room < 0:
                raise no_mask_serves()
        array = array.take(T.minimum(start + T.arange(room), array.shape[axis] - 1), axis=axis)
    return x.holding(T.unbroadcast(array, axis)).cut(axis, prefix(array.shape[axis], length))


def _subtensor(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    index, cut = _index(node, known)
    others = [ALL if axis in cut else entry for axis, entry in enumerate(index)]
    gone = [axis for axis, entry in enumerate(others) if not isinstance(entry, slice)]
    x = Padded(args[0].array[tuple(others)], args[0].extents_without(gone))
    for axis in reversed(cut):
        x = _sliced(x, axis - sum(i < axis for i in gone), index[axis], index_of(node)[axis])
    return x


def _inc_subtensor(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    (x, y), (index, cut) = args[:2], _index(node, known)
    if len(cut) != 1 or any(entry != ALL for i, entry in enumerate(index) if i not in cut):
        raise no_mask_serves()
    (axis,), array, missing = cut, x.array, x.array.ndim - y.array.ndim
    start, length = _bounds(x.length(axis), index[axis])
    room, places = array.shape[axis], T.arange(array.shape[axis])
    y = Padded(T.shape_padleft(y.array, missing), {i + missing: own for i, own in y.extents.items()})
    if y.extents.keys() - {axis}:
        raise no_mask_serves()
    part, first = y.array, index[axis].start
    if not part.broadcastable[axis]:
        length, part = agreeing(length, y.length(axis)), y.resized(axis, room)
        if isinstance(first, int) and first > 0:
            later = part.zeros_like()[along(axis, slice(first, None))]
            part = T.inc_subtensor(later, part[along(axis, slice(-first))])
        elif first is not None:
            part = part.take(T.maximum(places - start, 0), axis=axis)
    part, inside = T.cast(part, array.dtype), Extent((places >= start) & (places < start + length))
    written = Padded(part if node.op.set_instead_of_inc else array + part, {axis: inside})
    return x.holding(with_pattern(written.filled(array), array.broadcastable))


def _places(x: Padded, axis: int, index: Padded) -> Variable:
    """An index into the array of x, which is valid wherever the given one is dead."""
    return index.holding(x.checked(axis, index.array)).filled(0)


def _check_density(table: Variable, index: Padded, known: Known) -> None:
    """A cell would read every row of a table, and `nonzero` may choose very few."""
    if index.has_holes(0) and (table not in known.varying or not table.owner) and table.ndim > 1:
        raise Declined(
            "the step takes the rows of a table that `nonzero` chose by a state, which may be few of many",
            "multiply all the rows by a mask",
        )


def _take(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    x, *indices = args
    rank = getattr(indices[0].array, "ndim", None)
    if rank is None or any(getattr(index.array, "ndim", None) != rank for index in indices):
        raise no_mask_serves()
    _check_density(node.inputs[0], indices[0], known)
    equal, extents = aligned_throughout(indices)
    array = x.array[tuple(_places(x, axis, index) for axis, index in enumerate(equal))]
    rest = x.extents_without(range(len(indices)))
    return Padded(array, extents | {axis + rank: own for axis, own in rest.items()})


def _put(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    x, y, index = args
    if y.array.ndim != x.array.ndim or (x.extents.keys() | y.extents.keys()) - {0}:
        raise no_mask_serves()
    (index, y), extent = aligned([index, y], [0, 0])
    index, y, room = index.cut(0, extent), y.cut(0, extent), x.array.shape[0]
    if not node.op.set_instead_of_inc:
        return x.holding(T.inc_subtensor(x.array[_places(x, 0, index)], y.filled(0)))
    # Dead rows go to a spare one, and an index that is out of bounds goes beyond that.
    places = x.cut(0, prefix(room, x.length(0))).checked(0, index.array)
    places = index.holding(places + T.eq(places, room)).filled(room)
    return x.holding(T.set_subtensor(x.resized(0, room + 1)[places], y.array)[:-1])


def _join(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    if (stated := constant_of(node.inputs[0])) is None:
        raise no_mask_serves()
    axis, parts = stated % node.outputs[0].ndim, args[1:]
    if not any(axis in x.extents for x in parts):
        values, extents = aligned_throughout(parts)
        return Padded(T.join(axis, *(x.array for x in values)), extents)
    if any(x.extents.keys() - {axis} for x in parts):
        raise no_mask_serves()
    lives = (x.extents[axis].live if x.extents else T.ones((x.length(axis),), "bool") for x in parts)
    return Padded(T.join(axis, *(x.array for x in parts)), {axis: Extent(T.join(0, *lives))})


_NEUTRAL = {T.elemwise.Sum: 0, T.elemwise.Prod: 1, T.elemwise.Any: 0, T.elemwise.All: 1}


def _reduce(node: gof.Apply, args: list[Padded], known: Known) -> list[Padded | None]:
    (x,) = args
    axes = reduced_axes(node)
    kept = x.extents_without(axes)
    if type(node.op) in _NEUTRAL:
        return [Padded(node.op(x.filled(_NEUTRAL[type(node.op)], axes)), kept)]
    top, place = node.op(x.filled(-np.inf if x.array.dtype in T.float_dtypes else x.array.min(), axes))
    for axis in x.extents.keys() & axes:  # the maximum of no numbers is an error
        has_any = agreeing(T.constant(1, dtype="int64"), T.cast(x.extents[axis].live.any(), "int64"))
        top, place = (T.switch(has_any, y, T.cast(0, y.dtype)) for y in (top, place))
    # With holes, or over several axes, a place in the array is no place in the value; nothing may read it.
    is_true = x.extents.keys().isdisjoint(axes) or (len(axes) == 1 and not x.has_holes(axes[0]))
    return [Padded(top, kept), Padded(place, kept) if is_true else None]


def _softmax(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    (x,) = args
    return x.holding(node.op(x.holding(x.filled(-np.inf, [1])).filled(0, [0])))


def _dot(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    last = args[0].array.ndim - 1
    (left, right), extent = aligned(args, [last, 0])
    product = T.dot(left.cut(last, extent).filled(0), right.cut(0, extent).filled(0))
    columns = {axis + last: own for axis, own in right.extents_without([0]).items()}
    return Padded(product, left.extents_without([last]) | columns)


RULES: dict[type, Callable[[gof.Apply, list[Padded], Known], Any]] = {
    T.Elemwise: _elementwise,
    T.DimShuffle: _dimshuffle,
    **dict.fromkeys(
        [T.Rebroadcast, *STEERING], lambda node, args, known: args[0].holding(node.op(args[0].array))
    ),
    T.Shape: _shape,
    T.Alloc: _alloc,
    T.ARange: _arange,
    T.basic.Nonzero: _nonzero,
    T.Subtensor: _subtensor,
    T.IncSubtensor: _inc_subtensor,
    subtensor.AdvancedSubtensor1: _take,
    subtensor.AdvancedSubtensor: _take,
    subtensor.AdvancedIncSubtensor1: _put,
    T.Join: _join,
    **dict.fromkeys([*_NEUTRAL, T.MaxAndArgmax], _reduce),
    nnet.Softmax: _softmax,
    T.basic.Dot: _dot,
}
