"""Builds a float64 graph again so that it computes in float32."""

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import theano
import theano.tensor as T
from theano import gof
from theano.scan_module.scan_op import Scan
from theano.tensor.basic import ARange, Dot

from ..ops.recurrence import Variable

_FLOAT32 = np.finfo("float32")


def narrow(roots: Sequence[Variable]) -> list[Variable]:
    """They keep their dtypes, as the inputs do."""
    return list(map(_restored, roots, _rebuilt(roots, {}, functools.cache(_narrowed))))


def _rebuilt(
    roots: Sequence[Variable], leaves: Mapping[Variable, Variable], narrowed: Callable[[Variable], Variable]
) -> list[Variable]:
    """A value that was in float64 is now in either float."""
    new = dict(leaves)
    for node in gof.graph.io_toposort(list(leaves), roots):
        inputs = [new.get(x, x) for x in node.inputs]
        outputs = None
        if _is_known(node.op) and not _stays(node, inputs):
            # An Op that takes only float64 says so in one of these ways.
            with contextlib.suppress(TypeError, AssertionError, NotImplementedError):
                outputs = _applied(node, [narrowed(x) for x in inputs], narrowed)
        if outputs is None:
            outputs = node.clone_with_new_inputs(list(map(_restored, node.inputs, inputs))).outputs
        new.update(zip(node.outputs, outputs, strict=True))
    return [new.get(x, x) for x in roots]


def _is_wide(x: Variable) -> bool:
    return isinstance(x.type, T.TensorType) and x.dtype == "float64"


def _is_known(op: gof.Op) -> bool:
    """A user's Op may compute in float64 whatever its types say."""
    return type(op).__module__.startswith(("theano.", "mklrnn."))


def _stays(node: gof.Apply, inputs: Sequence[Variable]) -> bool:
    """Whether it is as exact as it was, at no cost. Sizes and indices are often worked out in float64."""
    if any(new.type != old.type for new, old in zip(inputs, node.inputs, strict=True)):
        return False
    makes_arrays = any(_is_wide(y) and y.ndim for y in node.outputs)
    return not makes_arrays or isinstance(node.op, ARange)


def _applied(
    node: gof.Apply, inputs: list[Variable], narrowed: Callable[[Variable], Variable]
) -> list[Variable]:
    op = node.op
    if isinstance(op, theano.OpFromGraph):
        return _rebuilt(op.local_outputs, dict(zip(op.local_inputs, inputs, strict=True)), narrowed)
    if isinstance(op, Scan):
        leaves = {x: x.type.clone(dtype="float32")(x.name) if _is_wide(x) else x.clone() for x in op.inputs}
        results = map(narrowed, _rebuilt(op.outputs, leaves, narrowed))
        op = Scan(list(leaves.values()), list(results), dict(op.info))
    elif getattr(op, "scalar_op", None) == theano.scalar.convert_to_float64:
        return [T.cast(inputs[0], "float32")]
    elif getattr(op, "dtype", None) == "float64":
        op = copy.copy(op)
        op.dtype = "float32"
    outputs = op.make_node(*inputs).outputs
    if isinstance(op, (T.Elemwise, Dot)) and _is_wide(outputs[0]):  # because of integers
        outputs = op.make_node(*(T.cast(x, "float32") for x in inputs)).outputs
    return [_like(old, new) for old, new in zip(node.outputs, outputs, strict=True)]


def _like(old: Variable, new: Variable) -> Variable:
    if new.type != old.type and not _is_wide(old):
        raise TypeError(f"{old.type} has become {new.type}")
    new.name, new.tag = old.name, copy.copy(old.tag)
    return T.patternbroadcast(new, old.broadcastable) if _is_wide(old) else new


def _restored(old: Variable, new: Variable) -> Variable:
    return T.cast(new, "float64") if _is_wide(old) else new


def _narrowed(x: Variable) -> Variable:
    if not _is_wide(x):
        return x
    if not isinstance(x, gof.Constant):
        return T.cast(x, "float32")
    values = x.data
    if (unfit := values[np.isfinite(values) & (np.abs(values) > _FLOAT32.max)]).size:
        raise ValueError(f"{x.name or 'a constant'} holds {unfit[0]}, which is too large for float32")
    if values.size == 1 and 0 < abs(values) < _FLOAT32.tiny:  # an epsilon must not become 0
        values = np.copysign(_FLOAT32.tiny, values)
    return T.TensorConstant(x.type.clone(dtype="float32"), np.asarray(values, "float32"), x.name)
