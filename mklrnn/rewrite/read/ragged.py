"""Gives fixed shapes to a step in which a length changes, as with x[:t] or x[mask.nonzero()].

Such a value is padded to the most that it can hold, and carries a mask of the elements that are there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import theano.tensor as T
from theano import gof, scalar
from theano.tensor import nnet, subtensor

from ..declined import Declined
from ..graphs import ALL, Variable, index_of, made_by, shuffled, value_inputs, with_pattern
from ..scan.projection import plain_integers
from ..scan.step import Step


class Padded(NamedTuple):
    """The elements of `array` along `axis` at which the vector `live` is true. If those are its first ones,
    `length` is their number."""

    array: Variable
    axis: int
    live: Variable
    length: Variable | None = None

    def filled(self, value: Any) -> Variable:
        order: list[int | str] = [0 if axis == self.axis else "x" for axis in range(self.array.ndim)]
        return T.switch(shuffled(self.live, order), self.array, T.cast(value, self.array.dtype))


def _declined() -> Declined:
    return Declined(
        "a slice or a shape in the step changes from step to step, in a way that a mask cannot stand for",
        "keep shapes fixed, and pass what changes as a sequence or a mask",
    )


def fix_shapes(step: Step) -> Step:
    new: dict[Variable, Any] = {}
    varying = set(step.varying)
    for node in step.nodes:
        args = [new.get(x, x) for x in node.inputs]
        if any(isinstance(x, Padded) for x in args) or _has_varying_shape(node, varying):
            if type(node.op) not in _RULES or any(isinstance(x, Padded) and x.axis < 0 for x in args):
                raise _declined()
            found = _RULES[type(node.op)](node, args, varying)
            results = found if isinstance(found, list) else [found]
            for output, result in zip(node.outputs, results, strict=True):
                new[output] = (
                    result if isinstance(result, Padded) else with_pattern(result, output.broadcastable)
                )
            varying.update(node.outputs)
        elif any(x in new for x in node.inputs):
            new.update(zip(node.outputs, node.clone_with_new_inputs(args).outputs, strict=True))
            varying.update(node.outputs if not varying.isdisjoint(value_inputs(node)) else ())
    roots = [new.get(x, x) for x in step.roots]
    if any(isinstance(x, Padded) for x in roots):
        raise _declined()
    return step.with_roots(roots)


def _has_varying_shape(node: gof.Apply, varying: set[Variable]) -> bool:
    output, sizes = node.outputs[0], []
    if made_by(output, T.Subtensor, T.IncSubtensor):
        sizes = [x for s in index_of(node) if isinstance(s, slice) for x in (s.start, s.stop, s.step)]
    elif made_by(output, T.Reshape, T.Alloc, T.Split):
        sizes = node.inputs[1:]
    elif made_by(output, T.basic.Nonzero, T.ARange, T.type_other.MakeSlice):
        sizes = node.inputs
    return any(isinstance(x, gof.Variable) and x in varying for x in sizes)


def _prefix(array: Variable, axis: int, length: Variable) -> Padded:
    return Padded(array, axis, T.arange(array.shape[axis]) < length, length)


def _along(axis: int, entry: Any) -> tuple[Any, ...]:
    return (ALL,) * axis + (entry,)


def _resized(array: Variable, axis: int, room: Variable) -> Variable:
    """Cut, or padded with zeros, to `room` elements along `axis`."""
    zeros = T.zeros([room if i == axis else array.shape[i] for i in range(array.ndim)], array.dtype)
    common = _along(axis, slice(T.minimum(room, array.shape[axis])))
    return with_pattern(T.inc_subtensor(zeros[common], array[common]), array.broadcastable)


def _agreeing(length: Variable, other: Variable) -> Variable:
    """`length`, or an IndexError unless `other` is the same."""
    return length if length is other else length + T.zeros((1,), "int64")[abs(length - other)]


def _aligned(values: Sequence[Any], axes: Sequence[int]) -> tuple[list[Variable], Padded]:
    """Values that are equally long along `axes`, with equal room; and one of them, for its mask."""
    model = next(x for x in values if isinstance(x, Padded))
    room, arrays = model.array.shape[model.axis], []
    for x, axis in zip(values, axes, strict=True):
        if isinstance(x, Padded) and x.axis != axis:
            raise _declined()
        if isinstance(x, Padded) and x.live is model.live:
            arrays.append(x.array)
        elif not isinstance(x, Padded) and x.broadcastable[axis]:
            arrays.append(x)
        else:
            array, length = (x.array, x.length) if isinstance(x, Padded) else (x, x.shape[axis])
            if length is None or model.length is None:
                raise _declined()
            arrays.append(_resized(array, axis, room))
            model = _prefix(model.array, model.axis, _agreeing(model.length, length))
    return arrays, model


def _elementwise(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Padded:
    axis = next(x.axis for x in args if isinstance(x, Padded))
    arrays, model = _aligned(args, [axis] * len(args))
    if made_by(node.outputs[0], scalar.IntDiv, scalar.Mod) and not arrays[1].broadcastable[axis]:
        arrays[1] = model._replace(array=arrays[1]).filled(1)  # a 0 in the padding must raise no error
    return model._replace(array=node.op(*arrays))


def _dimshuffle(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Padded:
    order = list(node.op.new_order)
    return args[0]._replace(array=shuffled(args[0].array, order), axis=order.index(args[0].axis))


def _rebroadcast(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Padded:
    return args[0]._replace(array=node.op(args[0].array))


def _shape(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Variable:
    (x,) = args
    length = x.live.sum() if x.length is None else x.length
    return T.stack(
        [T.cast(length if i == x.axis else x.array.shape[i], "int64") for i in range(x.array.ndim)]
    )


def _nonzero(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Padded:
    (x,) = args
    if isinstance(x, Padded) or x.ndim != 1:
        raise _declined()
    return Padded(T.arange(x.shape[0])[None, :], 1, T.neq(x, 0))


def _cut_of(node: gof.Apply, args: list[Any], varying: set[Variable]) -> tuple[int, list[Any]]:
    """The axis whose length changes, and the index in the new variables."""
    new = dict(zip(node.inputs, args, strict=True))

    def renewed(x: Any) -> Any:
        if isinstance(x, slice):
            return slice(renewed(x.start), renewed(x.stop), renewed(x.step))
        return T.as_tensor_variable(new[x]) if isinstance(x, gof.Variable) else x

    index = index_of(node)
    axes = {i for i, s in enumerate(index) if isinstance(s, slice) and {s.start, s.stop, s.step} & varying}
    axes |= {args[0].axis} if isinstance(args[0], Padded) else set()
    if len(axes) != 1 or not isinstance(entry := index[min(axes)], slice) or entry.step is not None:
        raise _declined()
    return min(axes), [renewed(entry) for entry in index]


def _bounds(x: Any, axis: int, entry: slice) -> tuple[Variable, Any, Variable]:
    """The array, and where a slice starts and how long it is."""
    array, length = (x.array, x.length) if isinstance(x, Padded) else (x, x.shape[axis])
    if length is None:
        raise _declined()

    def bound(index: Any) -> Variable:
        return T.clip(index + length * T.lt(index, 0), 0, length)

    stop = length if entry.stop is None else bound(entry.stop)
    start = 0 if entry.start is None else bound(entry.start)
    return array, start, stop if entry.start is None else T.maximum(stop - start, 0)


def _subtensor(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Padded:
    axis, index = _cut_of(node, args, varying)
    entry, others = index[axis], (*index[:axis], ALL, *index[axis + 1 :])
    kept = sum(isinstance(x, slice) for x in index[:axis])
    if entry == ALL:
        return args[0]._replace(array=args[0].array[others], axis=kept)
    array, start, length = _bounds(args[0], axis, entry)
    array = array[others]
    if isinstance(entry.start, int) and entry.start > 0:
        array = array[_along(kept, slice(entry.start, None))]
    elif entry.start is not None:
        room, old = array.shape[kept], index_of(node)[axis]
        if old.stop is not None:  # a window, which is worth fusing only if it is known to be narrow
            integers = plain_integers()
            room = integers.scalar(old.stop) - integers.scalar(old.start)
            if not isinstance(room, int) or room < 0:
                raise _declined()
        array = array.take(T.minimum(start + T.arange(room), array.shape[kept] - 1), axis=kept)
    return _prefix(T.unbroadcast(array, kept), kept, length)


def _inc_subtensor(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Any:
    (x, y), (axis, index) = args[:2], _cut_of(node, args, varying)
    if any(entry != ALL for i, entry in enumerate(index) if i != axis):
        raise _declined()
    array, start, length = _bounds(x, axis, index[axis])
    room, places = array.shape[axis], T.arange(array.shape[axis])
    if not isinstance(y, Padded):
        y = T.shape_padleft(y, array.ndim - y.ndim)
        y = y if y.broadcastable[axis] else _prefix(y, axis, y.shape[axis])
    if isinstance(y, Padded):
        if y.axis != axis or y.array.ndim != array.ndim or y.length is None:
            raise _declined()
        length, y, first = _agreeing(length, y.length), _resized(y.array, axis, room), index[axis].start
        if isinstance(first, int) and first > 0:
            y = T.inc_subtensor(
                y.zeros_like()[_along(axis, slice(first, None))], y[_along(axis, slice(-first))]
            )
        elif first is not None:
            y = y.take(T.maximum(places - start, 0), axis=axis)
    y = T.cast(y, array.dtype)
    inside = Padded(
        y if node.op.set_instead_of_inc else array + y, axis, (places >= start) & (places < start + length)
    )
    result = with_pattern(inside.filled(array), array.broadcastable)
    return x._replace(array=result) if isinstance(x, Padded) else result


def _rows(x: Any, index: Any) -> tuple[Variable, Variable]:
    """The array, and an index into its first axis that is valid wherever the given one is dead."""
    places = index.array if isinstance(index, Padded) else index
    if isinstance(x, Padded):
        if x.axis or x.length is None:
            raise _declined()
        places = places + x.length * T.lt(places, 0)
        x, places = x.array, T.switch((places >= 0) & (places < x.length), places, x.array.shape[0])
    return x, index._replace(array=places).filled(0) if isinstance(index, Padded) else places


def _check_density(table: Variable, index: Any, varying: set[Variable]) -> None:
    """A cell would read every row of a table, and `nonzero` may choose very few."""
    has_holes = isinstance(index, Padded) and index.length is None
    is_given = table not in varying or not table.owner
    if has_holes and is_given and table.ndim > 1:
        raise Declined(
            "the step takes the rows of a table that `nonzero` chose by a state, which may be few of many",
            "multiply all the rows by a mask",
        )


def _take(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Any:
    if len(args) != 2:
        raise _declined()
    _check_density(node.inputs[0], args[1], varying)
    array, places = _rows(*args)
    return args[1]._replace(array=array[places]) if isinstance(args[1], Padded) else array[places]


def _put(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Any:
    x, y, index = args
    if node.op.set_instead_of_inc or node.inputs[1].ndim != node.inputs[0].ndim:
        raise _declined()
    if isinstance(index, Padded):
        (_, y), model = _aligned([index, y], [0, 0])
        y = model._replace(array=y).filled(0)
    elif isinstance(y, Padded):
        raise _declined()
    array, places = _rows(x, index)
    result = T.inc_subtensor(array[places], y)
    return x._replace(array=result) if isinstance(x, Padded) else result


def _join(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Padded:
    axis = next(x.axis for x in args if isinstance(x, Padded))
    if T.extract_constant(args[0]) != axis or any(isinstance(x, Padded) and x.axis != axis for x in args):
        raise _declined()
    parts = [x if isinstance(x, Padded) else _prefix(x, axis, x.shape[axis]) for x in args[1:]]
    return Padded(T.join(axis, *(x.array for x in parts)), axis, T.join(0, *(x.live for x in parts)))


def _reduce(node: gof.Apply, args: list[Any], varying: set[Variable]) -> list[Any]:
    (x,) = args
    axes = [axis % x.array.ndim for axis in (range(x.array.ndim) if node.op.axis is None else node.op.axis)]
    if x.axis not in axes:
        kept = x.axis - sum(axis < x.axis for axis in axes)
        return [x._replace(array=result, axis=kept) for result in node.op(x.array, return_list=True)]
    if type(node.op) is T.elemwise.Sum:
        return [node.op(x.filled(0))]
    top, place = node.op(x.filled(-np.inf if x.array.dtype in T.float_dtypes else x.array.min()))
    # With holes, a place in the padded array is no place in the value; nothing may read it.
    return [top, place if x.length is not None and len(axes) == 1 else Padded(place, -1, x.live)]


def _softmax(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Padded:
    (x,) = args
    return x._replace(array=node.op(x.filled(-np.inf if x.axis else 0)))


def _dot(node: gof.Apply, args: list[Any], varying: set[Variable]) -> Any:
    inner = [node.inputs[0].ndim - 1, 0]
    free = [i for i, x in enumerate(args) if isinstance(x, Padded) and x.axis != inner[i]]
    if not free:
        arrays, model = _aligned(args, inner)
        return T.dot(
            *(model._replace(array=x, axis=axis).filled(0) for x, axis in zip(arrays, inner, strict=True))
        )
    if isinstance(args[1 - free[0]], Padded):
        raise _declined()
    product = T.dot(*(x.filled(0) if isinstance(x, Padded) else x for x in args))
    return args[free[0]]._replace(array=product, axis=(product.ndim - 1) * free[0])


_RULES: dict[type, Callable[[gof.Apply, list[Any], set[Variable]], Any]] = {
    T.Elemwise: _elementwise,
    T.DimShuffle: _dimshuffle,
    T.Rebroadcast: _rebroadcast,
    T.Shape: _shape,
    T.basic.Nonzero: _nonzero,
    T.Subtensor: _subtensor,
    T.IncSubtensor: _inc_subtensor,
    subtensor.AdvancedSubtensor1: _take,
    subtensor.AdvancedSubtensor: _take,
    subtensor.AdvancedIncSubtensor1: _put,
    T.Join: _join,
    T.elemwise.Sum: _reduce,
    T.MaxAndArgmax: _reduce,
    nnet.Softmax: _softmax,
    T.basic.Dot: _dot,
}
