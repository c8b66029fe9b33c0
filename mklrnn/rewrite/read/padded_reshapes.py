"""Reshapes of a value whose first axis changes in length, such as `T.dot` makes of x[:t] with three axes."""

import theano.tensor as T
from theano import gof

from ...cell.ir.sizes import Size, Unknown, combine, evaluate, unknowns, volume
from ...ops.recurrence import SYMBOLIC_ARITHMETIC
from ..graphs import Variable, origin_of_axis
from .integers import Integers
from .padded import Extent, Padded, no_mask_serves, prefix
from .padded_rules import Known


def reshape(node: gof.Apply, args: list[Padded], known: Known) -> Padded:
    """The first axis must be a multiple of one changing length, before and after, and no other may change."""
    values: dict[Size, Variable] = {}
    extents: dict[Size, Extent] = {}
    names: dict[object, Unknown] = {}

    def named(key: object, value: Variable) -> Unknown:
        values[names.setdefault(key, Unknown(str(len(names))))] = T.cast(value, "int64")
        return names[key]

    def dimension(variable: Variable, axis: int) -> Size:
        extent = known[variable].extents.get(axis)
        size = named(
            extent.live if extent else origin_of_axis(variable, axis), known[variable].array.shape[axis]
        )
        extents.update({size: extent} if extent else {})
        return size

    def opaque(variable: Variable) -> Size:
        if variable in known.varying or not known.varying.isdisjoint(getattr(variable.owner, "inputs", ())):
            raise no_mask_serves()
        return named(variable, known[variable].array)

    def value(size: Size) -> Variable:
        return T.cast(evaluate(size, values, SYMBOLIC_ARITHMETIC), "int64")

    x, integers = args[0], Integers(dimension, opaque)
    if x.extents.keys() != {0} or x.has_holes(0) or not node.op.ndim:
        raise no_mask_serves()
    old, (first, *rest) = integers.shape(node.inputs[0]), integers.vector(node.inputs[1], node.op.ndim)
    first = combine("//", volume(old), volume(rest)) if first == -1 else first
    changing = [size for size in unknowns(first) if size in extents]
    factor = combine("//", first, changing[0]) if changing else 0
    is_multiple = changing and factor * changing[0] == first
    if not is_multiple or not extents.keys().isdisjoint(unknowns(factor, *rest)):
        raise no_mask_serves()
    extent, origins = extents[changing[0]], known.multiples
    origin = origins.get(extent.live, extent.live)
    if extent.length is None or origin is not origins.get(x.extents[0].live, x.extents[0].live):
        raise no_mask_serves()
    if factor != 1:
        extent = prefix(value(first), extent.length * value(factor))
        origins[extent.live] = origin
    array = x.array.reshape([value(size) for size in (first, *rest)], node.op.ndim)
    return Padded(T.patternbroadcast(array, (False, *node.outputs[0].broadcastable[1:])), {0: extent})
