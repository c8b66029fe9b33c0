"""One rule for each Theano op that a cell can compute.

A rule gets a variable and the axis of it that is the batch, or None if it is the same for all rows. It
works out the batch axis of each input, has the reader read that, and returns a `Value`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import theano
import theano.tensor as T
from theano import gradient, scalar
from theano.ifelse import IfElse

from ..cell import nodes
from ..cell.nodes import Matrix, Node
from ..cell.sizes import BATCH, Size, combine, window
from . import functions
from .declined import Declined
from .graphs import ALL, Variable, constant_of, index_of, made_by
from .interleaved import index_moved_up
from .step import Kind, unknown_op

if TYPE_CHECKING:
    from .reader import Reader

Axis = int | None


class Value(NamedTuple):
    """The row of `node` holds all axes of `shape` but the batch, in C order."""

    node: Node
    shape: tuple[Size, ...]


Rule = Callable[["Reader", Variable, Axis], Value]
RULES: dict[type, Rule] = {}

MIXES_ROWS = (
    "the step mixes the rows of the batch, or a value has no batch axis where the states have one",
    "let each sequence of the batch depend on itself alone",
)
_SCATTERED = (
    "the step takes or reorders columns that are not side by side",
    "lay the gates out in blocks, and cut them with plain slices or reshape((batch, gates, width))",
)
_MOST_BLOCKS = 16  # a loop over more blocks than this is not unrolled


def _rule(*kinds: type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def volume(shape: Sequence[Size]) -> Size:
    return functools.reduce(operator.mul, shape, 1)


def _column_axes(shape: Sequence[Size], batch: Axis) -> list[int]:
    return [i for i, size in enumerate(shape) if i != batch and size != 1]


def _around(shape: Sequence[Size], batch: Axis, axis: int) -> tuple[int, Size]:
    """The number of blocks that a row has before `axis`, and the distance between neighbours along it."""
    blocks = volume([size for i, size in enumerate(shape[:axis]) if i != batch])
    if not isinstance(blocks, int) or not 0 < blocks <= _MOST_BLOCKS:
        raise Declined(*_SCATTERED)
    return blocks, volume([size for i, size in enumerate(shape) if i > axis and i != batch])


def _side_by_side(pieces: Sequence[tuple[Node, Size]]) -> Node:
    """The row made of each (node, width) in turn."""
    placed: list[tuple[Size, Node]] = []
    offset: Size = 0
    for node, width in pieces:
        placed.append((offset, nodes.spread(node, width)))
        offset += width
    return nodes.join(offset, placed) if len(placed) > 1 else placed[0][1]


def _with_size(shape: Sequence[Size], axis: int, size: Size) -> tuple[Size, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _cut(x: Value, batch: Axis, axis: int, start: Size, length: Size) -> Value:
    if axis == batch:
        raise Declined(*MIXES_ROWS)
    blocks, stride = _around(x.shape, batch, axis)
    starts = [(k * x.shape[axis] + start) * stride for k in range(blocks)]
    pieces = [(nodes.columns(x.node, offset, length * stride), length * stride) for offset in starts]
    return Value(_side_by_side(pieces), _with_size(x.shape, axis, length))


def _concatenate(parts: Sequence[Value], batch: Axis, axis: int) -> Value:
    if axis == batch:
        raise Declined(*MIXES_ROWS)
    blocks, stride = _around(parts[0].shape, batch, axis)
    pieces = []
    for k in range(blocks):
        for part in parts:
            width = part.shape[axis] * stride
            pieces.append((nodes.columns(part.node, k * width, width) if blocks > 1 else part.node, width))
    length = functools.reduce(operator.add, (part.shape[axis] for part in parts))
    return Value(_side_by_side(pieces), _with_size(parts[0].shape, axis, length))


def _broadcast(x: Value, shape: Sequence[Size], units: Sequence[bool], batch: Axis) -> Node:
    """`x` repeated along the axes in `units` to fill `shape`. A single number needs no repeating."""
    for axis in reversed(_column_axes(shape, batch)):
        if units[axis] and x.node.width is not None:
            count = shape[axis]
            if not isinstance(count, int) or not 0 < count <= _MOST_BLOCKS:
                raise Declined(
                    "the step broadcasts a value along an axis that is neither the batch nor the whole row",
                    "keep the values of the step two-dimensional; attention over a context is not fused",
                )
            x = _concatenate([x] * count, batch, axis)
    return x.node


def _read_together(reader: Reader, inputs: Sequence[Variable], batch: Axis) -> list[Value]:
    # Recurrent values come first: the others may be sized by their shapes.
    for x in sorted(inputs, key=reader.step.kind, reverse=True):
        reader.read(x, batch)
    return [reader.read(x, batch) for x in inputs]


def _common_size(reader: Reader, inputs: Sequence[Variable], sizes: Sequence[Size], check: bool) -> Size:
    """The one size that Theano demands these to be. Only a recurrent value can vouch for the batch."""

    def rank(pair: tuple[Variable, Size]) -> tuple[bool, bool, bool]:
        return reader.step.kind(pair[0]) == Kind.RECURRENT, pair[1] == BATCH, isinstance(pair[1], int)

    _, best = max(zip(inputs, sizes, strict=True), key=rank, default=(None, 1))
    for size in sizes if check else ():
        reader.require(size, best, "values that the step combines have sizes {0} and {1} on one axis")
    return best


def _pointwise(
    reader: Reader, function: Callable[..., Node], inputs: Sequence[Variable], batch: Axis
) -> Value:
    values = _read_together(reader, inputs, batch)
    ndim = inputs[0].ndim
    columns = [i for i in range(ndim) if i != batch and not all(x.broadcastable[i] for x in inputs)]
    shape = []
    for axis in range(ndim):
        wide = [i for i, x in enumerate(inputs) if not x.broadcastable[axis]]
        # The layout itself compares the widths of whole rows.
        sizes = [values[i].shape[axis] for i in wide]
        shape.append(_common_size(reader, [inputs[i] for i in wide], sizes, check=columns != [axis]))

    def stretched(x: Variable, value: Value) -> Node:
        inside = functools.partial(_broadcast, value, shape, x.broadcastable, batch)
        if reader.step.kind(x) == Kind.RECURRENT or reader.attempt(inside) is not None:
            return inside()
        # Such as one bias for all gates, where their number is no constant: it is repeated outside.
        sizes = [1 if unit else x.shape[axis] for axis, unit in enumerate(x.broadcastable)]
        for axis in columns:
            sizes[axis] = next(y for y in (x, *inputs) if not y.broadcastable[axis]).shape[axis]
        return reader.read(reader.step.admit(T.alloc(x, *sizes)), batch).node

    return Value(function(*map(stretched, inputs, values)), tuple(shape))


def _is_truth(variable: Variable) -> bool:
    """Whether an integer variable is sure to hold only 0 and 1."""
    if variable.dtype == "bool" or constant_of(variable) in (0, 1):
        return True
    if made_by(variable, scalar.Sub):
        return constant_of(variable.owner.inputs[0]) == 1 and _is_truth(variable.owner.inputs[1])
    return made_by(variable, scalar.Cast, scalar.Mul, T.DimShuffle) and all(
        map(_is_truth, variable.owner.inputs)
    )


@_rule(T.Elemwise)
def _elemwise(reader: Reader, variable: Variable, batch: Axis) -> Value:
    op, inputs = variable.owner.op, variable.owner.inputs
    kind = type(op.scalar_op)
    if kind is scalar.Second:
        return _fill(reader, variable, batch)
    if variable.dtype not in T.discrete_dtypes or reader.step.kind(variable) != Kind.RECURRENT:
        reader.check_precision(variable)
        table = functions.ARITHMETIC
    elif kind in functions.COMPARISONS:
        table = functions.COMPARISONS
    elif all(x.dtype == "bool" for x in inputs):
        table = functions.LOGIC
    elif variable.dtype != "bool" and _is_truth(variable):
        table = functions.ARITHMETIC
    else:
        raise Declined("the step computes integers from its states", "keep the recurrence in floating point")
    if kind not in table:
        raise unknown_op(op)
    return _pointwise(reader, table[kind], inputs, batch)


def _fill(reader: Reader, variable: Variable, batch: Axis) -> Value:
    model, x = variable.owner.inputs
    if reader.step.kind(model) == Kind.RECURRENT:
        reader.attempt(lambda: reader.read(model, batch))
    value = reader.read(x, batch)
    shape = reader.integers.shape(model)
    for axis, unit in enumerate(x.broadcastable):
        if not unit and not model.broadcastable[axis]:
            reader.require(value.shape[axis], shape[axis], "a value of size {0} fills an axis of size {1}")
        shape[axis] = shape[axis] if unit else value.shape[axis]
    return Value(_broadcast(value, shape, x.broadcastable, batch), tuple(shape))


@_rule(T.Alloc)
def _alloc(reader: Reader, variable: Variable, batch: Axis) -> Value:
    x, *sizes = variable.owner.inputs
    added = variable.ndim - x.ndim
    value = reader.read(x, None if batch is None or batch < added else batch - added)
    value = Value(value.node, (1,) * added + value.shape)
    shape = tuple(map(reader.integers.scalar, sizes))
    # Alloc also stretches an axis that has size 1 only at run time.
    if any(have not in (1, want) for have, want in zip(value.shape, shape, strict=True)):
        raise unknown_op(variable.owner.op)
    return Value(_broadcast(value, shape, [size == 1 for size in value.shape], batch), shape)


@_rule(IfElse)
def _if_else(reader: Reader, variable: Variable, batch: Axis) -> Value:
    condition, *branches = variable.owner.inputs
    if reader.step.varies(condition):
        raise unknown_op(variable.owner.op)
    test = reader.read(condition, None).node
    pair = branches[variable.index :: len(variable.owner.outputs)]
    return _pointwise(reader, lambda a, b: nodes.apply("switch", test, a, b), pair, batch)


@_rule(theano.compile.ViewOp)
def _view(reader: Reader, variable: Variable, batch: Axis) -> Value:
    return reader.read(variable.owner.inputs[0], batch)


@_rule(T.SpecifyShape)
def _specify_shape(reader: Reader, variable: Variable, batch: Axis) -> Value:
    x = reader.read(variable.owner.inputs[0], batch)
    stated = reader.integers.vector(variable.owner.inputs[1], variable.ndim)
    for size, expected in zip(x.shape, stated, strict=True):
        reader.require(size, expected, "an axis has size {0} where specify_shape states {1}")
    return x


@_rule(T.Rebroadcast)
def _rebroadcast(reader: Reader, variable: Variable, batch: Axis) -> Value:
    x = reader.read(variable.owner.inputs[0], batch)
    for size, unit in zip(x.shape, variable.broadcastable, strict=True):
        if unit:
            reader.require(size, 1, "an axis of size {0} is declared broadcastable")
    return x


@_rule(gradient.ZeroGrad, gradient.DisconnectedGrad, gradient.ConsiderConstant)
def _stop_gradient(reader: Reader, variable: Variable, batch: Axis) -> Value:
    x = reader.read(variable.owner.inputs[0], batch)
    return Value(nodes.apply("stop_grad", x.node), x.shape)


@_rule(gradient.GradScale)
def _scale_gradient(reader: Reader, variable: Variable, batch: Axis) -> Value:
    x, factor = reader.read(variable.owner.inputs[0], batch), variable.owner.op.multiplier
    if not isinstance(factor, (int, float)):
        raise unknown_op(variable.owner.op)
    fixed = nodes.apply("stop_grad", x.node)
    return Value(fixed + (x.node - fixed) * float(T.constant(factor).data), x.shape)


@_rule(gradient.GradClip)
def _clip_gradient(reader: Reader, variable: Variable, batch: Axis) -> Value:
    op, x = variable.owner.op, reader.read(variable.owner.inputs[0], batch)
    low, high = (constant_of(T.as_tensor_variable(b)) for b in (op.clip_lower_bound, op.clip_upper_bound))
    if low is None or high is None:
        raise unknown_op(op)
    # Equal nodes are one node, but two uses of grad_clip each clip their own share of the gradient.
    node, taken = x.node, {value.node for value in reader.values.values()}
    while (clipped := nodes.apply("clip_grad", node, low, high)) in taken:
        node = nodes.apply("copy", node)
    return Value(clipped, x.shape)


@_rule(T.DimShuffle)
def _dimshuffle(reader: Reader, variable: Variable, batch: Axis) -> Value:
    order = variable.owner.op.new_order
    x = reader.read(variable.owner.inputs[0], None if batch is None else order[batch])
    shape = tuple(1 if axis == "x" else x.shape[axis] for axis in order)
    columns = [order[axis] for axis in _column_axes(shape, batch)]
    if columns != sorted(columns):
        raise Declined(*_SCATTERED)
    return Value(x.node, shape)


@_rule(T.Reshape)
def _reshape(reader: Reader, variable: Variable, batch: Axis) -> Value:
    x = variable.owner.inputs[0]
    for source in [None] if batch is None else range(x.ndim):
        if value := reader.attempt(functools.partial(_reshape_from, reader, variable, batch, source)):
            return value
    reader.read(x, None if batch is None else 0)  # if the fault lies further up, that is the reason
    raise Declined(
        "a reshape in the step may move values between the rows of the batch",
        "reshape to (x.shape[0], ...), with the batch as the first axis",
    )


def _reshape_from(reader: Reader, variable: Variable, batch: Axis, source: Axis) -> Value:
    """The reshape, on the assumption that the axis `source` of its input becomes `batch`."""
    x, target = variable.owner.inputs
    if source is not None and x.broadcastable[source]:
        raise Declined(*MIXES_ROWS)
    value = reader.read(x, source)
    shape = reader.integers.vector(target, variable.ndim)
    width = volume([size for i, size in enumerate(value.shape) if i != source])
    new_width = volume([size for i, size in enumerate(shape) if i != batch and size != -1])
    if batch is not None and source is not None:
        rows = value.shape[source]
        if shape[batch] == -1:
            shape[batch] = rows if new_width == width else combine("//", rows * width, new_width)
        leading = volume(value.shape[:source]) == volume(shape[:batch]) == 1
        trailing = volume(value.shape[source + 1 :]) == volume(shape[batch + 1 :]) == 1
        # One reshape whose size is not plain to see must keep the batch, or the new state would have
        # another shape than the old. A second one could undo the first.
        vouched = rows == BATCH and reader.step.kind(x) == Kind.RECURRENT
        if not (leading or trailing) or not (shape[batch] == rows or vouched):
            raise Declined(*MIXES_ROWS)
        reader.require(shape[batch], rows, "a reshape in the step makes {0} rows from a batch of {1}")
    if -1 in shape:
        shape[shape.index(-1)] = combine("//", width, new_width)
    new_width = volume([size for i, size in enumerate(shape) if i != batch])
    reader.require(new_width, width, "a reshape in the step makes rows of {0} values from rows of {1}")
    return Value(value.node, tuple(shape))


def span(reader: Reader, length: Size, entry: Any) -> tuple[Size, Size]:
    """The start and the length of an entry of an index."""
    if isinstance(entry, int):
        start = entry if entry >= 0 else length + entry
        inside = window(length, entry, entry + 1 or None)[1]
        reader.require(inside, 1, f"the index {entry} in the step is out of bounds")
        return start, 1
    if not isinstance(entry, slice):
        raise Declined("the step picks from a state by a symbolic index", "use a constant index, or a slice")
    if entry.step is not None:
        raise Declined(*_SCATTERED)
    ends = (None if end is None else reader.integers.scalar(end) for end in (entry.start, entry.stop))
    return window(length, *ends)


@_rule(T.Subtensor)
def _subtensor(reader: Reader, variable: Variable, batch: Axis) -> Value:
    index = index_of(variable.owner)
    kept = [axis for axis, entry in enumerate(index) if isinstance(entry, slice)]
    source = None if batch is None else kept[batch]
    whole = variable.owner.inputs[0]
    x = reader.read(whole, source)

    def cut(x: Value) -> Value:
        for axis, entry in enumerate(index):
            if entry != ALL:
                x = _cut(x, source, axis, *span(reader, x.shape[axis], entry))
        return Value(x.node, tuple(x.shape[axis] for axis in kept))

    if value := reader.attempt(lambda: cut(x)):
        return value
    on_last_axis = source != whole.ndim - 1 and all(entry == ALL for entry in index[:-1])
    if on_last_axis and reader.step.kind(whole) == Kind.RECURRENT:
        moved = index_moved_up(reader.step, whole, index[-1])
        if moved is not None:
            return reader.read(reader.step.admit(moved), batch)
    return cut(x)  # which says why not


@_rule(T.IncSubtensor)
def _inc_subtensor(reader: Reader, variable: Variable, batch: Axis) -> Value:
    whole, part = variable.owner.inputs[:2]
    index = index_of(variable.owner)
    cut = [axis for axis, entry in enumerate(index) if entry != ALL]
    kept = [axis for axis, entry in enumerate(index) if isinstance(entry, slice)]
    if len(cut) != 1 or cut == [batch] or part.ndim not in (0, len(kept)) or part.dtype != variable.dtype:
        raise unknown_op(variable.owner.op)
    reader.check_precision(variable)
    (axis,), x = cut, reader.read(whole, batch)
    start, length = span(reader, x.shape[axis], index[axis])
    old = _cut(x, batch, axis, start, length)
    new = reader.read(part, kept.index(batch) if part.ndim and batch is not None else None)
    for i, size in zip(kept, new.shape, strict=False):
        if new.node.width is not None or (i == batch and size != 1):
            reader.require(size, old.shape[i], "the step writes a value of size {0} into a slice of size {1}")
    middle = Value(new.node if variable.owner.op.set_instead_of_inc else old.node + new.node, old.shape)
    before = [_cut(x, batch, axis, 0, start)] if start != 0 else []
    rest = x.shape[axis] - (start + length)
    after = [_cut(x, batch, axis, start + length, rest)] if rest != 0 else []
    return Value(_concatenate([*before, middle, *after], batch, axis).node, x.shape)


def _constant_axis(variable: Variable, position: int) -> int:
    axis = constant_of(variable.owner.inputs[position])
    if axis is None:
        raise unknown_op(variable.owner.op)
    return int(axis % variable.ndim)


@_rule(T.Split)
def _split(reader: Reader, variable: Variable, batch: Axis) -> Value:
    node, axis = variable.owner, _constant_axis(variable, 1)
    x = reader.read(node.inputs[0], batch)
    lengths = reader.integers.vector(node.inputs[2], len(node.outputs))
    total = functools.reduce(operator.add, lengths)
    reader.require(total, x.shape[axis], "the step splits {1} columns into parts that add up to {0}")
    start = functools.reduce(operator.add, lengths[: variable.index], 0)
    return _cut(x, batch, axis, start, lengths[variable.index])


@_rule(T.Join)
def _join(reader: Reader, variable: Variable, batch: Axis) -> Value:
    inputs, axis = variable.owner.inputs[1:], _constant_axis(variable, 0)
    parts = _read_together(reader, inputs, batch)
    joined = _concatenate(parts, batch, axis)
    shape = [
        size if i == axis else _common_size(reader, inputs, [part.shape[i] for part in parts], check=True)
        for i, size in enumerate(joined.shape)
    ]
    return Value(joined.node, tuple(shape))


@_rule(T.elemwise.Sum, T.MaxAndArgmax)
def _reduce(reader: Reader, variable: Variable, batch: Axis) -> Value:
    reader.check_precision(variable)
    op, (source,) = variable.owner.op, variable.owner.inputs
    reduced = range(source.ndim) if op.axis is None else [axis % source.ndim for axis in op.axis]
    kept = [axis for axis in range(source.ndim) if axis not in reduced]
    batch = None if batch is None else kept[batch]
    x = reader.read(source, batch)
    shape, is_sum = tuple(x.shape[axis] for axis in kept), type(op) is T.elemwise.Sum
    if is_sum and set(_column_axes(x.shape, batch)) <= set(reduced):
        return Value(nodes.row_sum(x.node), shape)
    count = volume([x.shape[axis] for axis in reduced])
    if not isinstance(count, int) or not 0 < count <= _MOST_BLOCKS:
        raise Declined(
            f"the step takes a {'sum over a part of each row' if is_sum else 'maximum along the row'}",
            f"this is fused only over a constant number of blocks, at most {_MOST_BLOCKS}",
        )
    blocks = [x]
    for axis in reduced:
        blocks = [_cut(block, batch, axis, k, 1) for block in blocks for k in range(cast(int, x.shape[axis]))]
    terms = [block.node for block in blocks]
    return Value(functools.reduce(operator.add, terms) if is_sum else functions.greatest(terms), shape)


@_rule(T.basic.Dot)
def _dot(reader: Reader, variable: Variable, batch: Axis) -> Value:
    reader.check_precision(variable)
    left, right = variable.owner.inputs
    # Which side has the batch, or else varies; that side is read as a row.
    row_is_left = reader.step.varies(left) if batch is None else batch < left.ndim - 1
    row, other = (left, right) if row_is_left else (right, left)
    inner = row.ndim - 1 if row_is_left else 0
    x = reader.read(row, None if batch is None else 1 - inner)
    rows = x.shape[:inner] + x.shape[inner + 1 :]
    if batch is None and volume(rows) != 1:
        raise Declined(*MIXES_ROWS)
    if other.ndim == 1:
        y = reader.read(other, None)
        reader.require(
            x.shape[inner], y.shape[0], "the step takes the product of vectors of sizes {0} and {1}"
        )
        return Value(nodes.row_sum(x.node * y.node), rows)
    if reader.step.varies(other):
        raise Declined(
            "the step multiplies by a matrix that changes from step to step",
            "keep the weights the same for all steps, and scale the product's input or result instead",
        )
    matrix = reader.matrix(other) if row_is_left else reader.matrix(other).T
    shape = (*rows, matrix.columns) if row_is_left else (matrix.columns, *rows)
    return Value(_product(reader, x.node, matrix), shape)


def _product(reader: Reader, x: Node, matrix: Matrix) -> Node:
    """A product for each piece of a concatenation, so that those of sequences can leave the time loop."""
    if x.op != "join" or x.width is None:
        return x @ matrix
    name = matrix.operand.name.replace("{", "{{").replace("}", "}}")
    reader.require(x.width, matrix.rows, f"the step multiplies {{0}} columns by {{1}} rows of {name}")
    pieces = nodes.pieces_of(x)
    return functools.reduce(
        operator.add, (p @ matrix.row_block(offset, p.width or 0) for offset, p in pieces)
    )
