"""Keeps the ops of an optimised graph from overwriting inputs that may become constants."""

import theano.tensor as T
from theano import gof
from theano.compile.ops import DeepCopyOp
from theano.scan_module.scan_op import Scan

from ..outside.abi import ABSENT
from ..storage import Versioned

# The properties by which ops are told to work in place, each with the value that says no.
_IN_PLACE = {"inplace": False, "destructive": False, "overwritten": ABSENT}


class FreshCopy(Versioned, DeepCopyOp):
    """A copy that is made at each call, even of a constant."""

    def do_constant_folding(self, node: gof.Apply) -> bool:
        return False


def spare_inputs(node: gof.Apply) -> None:
    """Give the node an op that overwrites nothing, or failing that, copies to overwrite."""
    if not getattr(node.op, "destroy_map", None):
        return
    node.op = _not_in_place(node)
    for position in {i for inputs in getattr(node.op, "destroy_map", {}).values() for i in inputs}:
        overwritten = node.inputs[position]
        if not (overwritten.owner and isinstance(overwritten.owner.op, FreshCopy)):
            node.inputs[position] = FreshCopy()(overwritten)


def _not_in_place(node: gof.Apply) -> gof.Op:
    """Its op as it was before a rewrite let it overwrite an input, or else its op as it is.

    The op is built again, since a constructor may note in more than one attribute that it works in place.
    """
    op, kind = node.op, type(node.op)
    if kind.__module__.partition(".")[0] not in ("theano", "mklrnn"):
        return op
    if kind is T.Elemwise:
        return T.Elemwise(op.scalar_op)
    if kind is Scan:
        info = {key: value for key, value in op.info.items() if key != "destroy_map"}
        return Scan(op.inputs, op.outputs, info).make_node(*node.inputs).op  # which completes the op
    names = getattr(op, "__props__", ())
    if _IN_PLACE.keys().isdisjoint(names):
        return op
    try:
        return kind(**{name: _IN_PLACE.get(name, getattr(op, name)) for name in names})
    except TypeError:  # its constructor takes other arguments than its properties
        return op
