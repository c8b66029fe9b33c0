"""Small questions about Theano graphs, and copying them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import theano
import theano.tensor as T
from theano import gof, scalar
from theano.gradient import GradClip
from theano.tensor.subtensor import get_idx_list

from ..cell.primitives import primitive
from ..ops.recurrence import CellOp

Variable = Any  # Theano has no type annotations
Expansion = Callable[[gof.Op, Sequence[Variable]], list[Variable]]

ALL = slice(None)
REVERSED = slice(None, None, -1)

_SPREADING = (T.DimShuffle, T.Rebroadcast, T.Alloc, scalar.Second, T.ScalarFromTensor, T.TensorFromScalar)
_FOLDED = (scalar.Cast, scalar.Neg, scalar.Identity, scalar.Add, scalar.Sub, scalar.Mul)


def made_by(variable: Variable, *kinds: type) -> bool:
    """Whether an op of exactly one of these classes computes `variable`; a subclass may mean anything.

    An elementwise op also counts as its scalar op.
    """
    op = variable.owner.op if variable.owner else None
    return type(op) in kinds or (op is not None and type(op) is T.Elemwise and type(op.scalar_op) in kinds)


def pattern_of(variable: Variable) -> tuple[bool, ...]:
    """The broadcast pattern; a scalar that is no tensor has none."""
    return tuple(getattr(variable.type, "broadcastable", ()))


def constant_of(variable: Variable, depth: int = 8) -> Any:
    """The Python number that fills `variable`, or None. Theano's own finder is wrong about joins."""
    while made_by(variable, *_SPREADING):
        variable = variable.owner.inputs[made_by(variable, scalar.Second)]
    if isinstance(variable, gof.Constant):
        data = np.ravel(variable.data)
        return (
            data[0].item()
            if data.dtype.kind in "biuf" and data.size and (data[1:] == data[0]).all()
            else None
        )
    if not depth or not made_by(variable, *_FOLDED):
        return None
    numbers = []
    for x in variable.owner.inputs:
        numbers.append(constant_of(x, depth - 1))
        if numbers[-1] is None:
            return None
    return np.asarray(variable.owner.op.scalar_op.impl(*numbers)).astype(variable.dtype).item()


def index_of(node: gof.Apply) -> list[Any]:
    """The index of a Subtensor or IncSubtensor: an entry for each axis, with constants as ints."""

    def plain(entry: Any) -> Any:
        if isinstance(entry, slice):
            start, stop, step = plain(entry.start), plain(entry.stop), plain(entry.step)
            return slice(
                None if start == 0 and step in (None, 1) else start, stop, None if step == 1 else step
            )
        number = constant_of(entry) if isinstance(entry, gof.Variable) else None
        return entry if number is None else int(number)

    inputs = node.inputs[1:] if isinstance(node.op, T.IncSubtensor) else node.inputs
    index = [plain(entry) for entry in get_idx_list(inputs, node.op.idx_list)]
    return index + [ALL] * (node.inputs[0].ndim - len(index))


def index_along(node: gof.Apply, axis: int) -> Any:
    """The entry of the index for `axis` if all other axes are taken whole, else None."""
    index = index_of(node)
    entry = index.pop(axis) if axis < len(index) else None
    return entry if all(other == ALL for other in index) else None


def is_permutation(node: gof.Apply) -> bool:
    return type(node.op) is T.DimShuffle and not node.op.drop and not node.op.augment


def origin_of_axis(variable: Variable, axis: int) -> tuple[Variable, int]:
    """The axis of the same length that is furthest up the graph, through transposes and indexing."""
    while node := variable.owner:
        if made_by(variable, T.DimShuffle) and node.op.new_order[axis] != "x":
            axis = node.op.new_order[axis]
        elif made_by(variable, T.Subtensor):
            kept = [(i, entry) for i, entry in enumerate(index_of(node)) if isinstance(entry, slice)]
            if kept[axis][1] not in (ALL, REVERSED):
                break
            axis = kept[axis][0]
        elif not made_by(variable, scalar.Identity):
            break
        variable = node.inputs[0]
    return variable, axis


def present_size(variable: Variable, axis: int) -> int | None:
    """The size that an axis has now, if it is that of a shared variable."""
    variable, axis = origin_of_axis(variable, axis)
    is_shared = isinstance(variable, theano.compile.SharedVariable)
    return variable.get_value(borrow=True, return_internal_type=True).shape[axis] if is_shared else None


def reduced_axes(node: gof.Apply) -> list[int]:
    """Those of a reduction's input, counted from the first, and in order."""
    rank = node.inputs[0].ndim
    return sorted(range(rank) if node.op.axis is None else (axis % rank for axis in node.op.axis))


def reads_shape_only(node: gof.Apply, position: int) -> bool:
    output = node.outputs[0]
    return made_by(output, T.Shape, theano.compile.Shape_i) or (
        position == 0 and made_by(output, scalar.Second)
    )


def value_inputs(node: gof.Apply) -> list[Variable]:
    return [x for position, x in enumerate(node.inputs) if not reads_shape_only(node, position)]


def nodes_between(
    known: Container[Variable],
    outputs: Iterable[Variable],
    inputs_of: Callable[[gof.Apply], Sequence[Variable]] = lambda node: node.inputs,
) -> Iterator[gof.Apply]:
    """The nodes that compute `outputs` from `known` variables, each after its inputs."""
    seen = set()
    stack = [(variable, False) for variable in reversed(list(outputs))]
    while stack:
        variable, ready = stack.pop()
        if ready:
            yield variable.owner
        elif variable.owner and variable not in known and variable.owner not in seen:
            seen.add(variable.owner)
            stack.append((variable, True))
            stack += [(x, False) for x in reversed(inputs_of(variable.owner))]


def substitute(variable: Variable, copies: dict[Variable, Variable]) -> Variable:
    """A copy of the graph of `variable` down to the keys of `copies`, to which the new variables are added.

    Constants are copied too, since a variable can belong to one function only.
    """

    def copy_of(x: Variable) -> Variable:
        if x not in copies:
            copies[x] = x.clone() if isinstance(x, gof.Constant) else x
        return copies[x]

    for node in list(nodes_between(copies, [variable])):
        new = node.clone_with_new_inputs([copy_of(x) for x in node.inputs])
        for old, output in zip(node.outputs, new.outputs, strict=True):
            copies.setdefault(old, output)
    return copy_of(variable)


def following(old: Variable, given: Mapping[Variable, Variable]) -> Variable:
    """`old`, with a copy of what follows from the keys of `given`."""
    copies = dict(given)
    for node in nodes_between(given, [old] if given else []):
        if not copies.keys().isdisjoint(node.inputs):
            new = node.clone_with_new_inputs([copies.get(x, x) for x in node.inputs])
            copies.update(zip(node.outputs, new.outputs, strict=True))
    return copies.get(old, old)


def inlined(roots: Sequence[Variable], expansion: Expansion | None = None) -> list[Variable]:
    """With what `expansion` gives in place of each op; by default the graph of an `OpFromGraph`."""
    copies: dict[Variable, Variable] = {}
    for node in list(nodes_between((), roots)):
        inputs = [copies.get(x, x) for x in node.inputs]
        if outputs := (expansion or _graph_of)(node.op, inputs):
            copies.update(zip(node.outputs, outputs, strict=True))
        elif inputs != node.inputs:
            copies.update(zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True))
    return [copies.get(root, root) for root in roots]


def _graph_of(op: gof.Op, inputs: Sequence[Variable]) -> list[Variable]:
    """Only if the gradient of `op` is that of its graph."""
    if type(op) is not theano.OpFromGraph or not op._lop_is_default or op._connection_pattern is not None:
        return []
    inner = dict(zip(op.local_inputs, inputs, strict=True))
    return [substitute(y, inner) for y in inlined(op.local_outputs)]


def has_linear_gradient(node: gof.Apply) -> bool:
    op = node.op
    if isinstance(op, CellOp):
        return all(primitive(value).has_linear_gradient for value in op.layout_for(node.inputs).cell.nodes)
    if isinstance(op, theano.scan_module.scan_op.Scan):
        return all(map(has_linear_gradient, nodes_between((), op.outputs)))
    kind = type(op.scalar_op) if type(op) is T.Elemwise else type(op)
    return kind.__module__.startswith("theano.") and kind not in (GradClip, theano.OpFromGraph)


def like(variable: Variable, model: Variable) -> Variable:
    """`variable` with the dtype and broadcast pattern of `model`."""
    if variable.type == model.type:
        return variable
    return with_pattern(T.cast(variable, model.dtype), model.broadcastable)


def with_pattern(variable: Variable, broadcastable: Sequence[bool]) -> Variable:
    same = variable.broadcastable == tuple(broadcastable)
    return variable if same else T.patternbroadcast(variable, broadcastable)


def shuffled(variable: Variable, order: Sequence[int | str]) -> Variable:
    return variable if list(order) == list(range(variable.ndim)) else variable.dimshuffle(list(order))
