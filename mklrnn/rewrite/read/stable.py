"""Gives a step the forms that Theano's own rewrites give it, since users rely on their values.

Those rewrites expect the gradient to have been taken. So the ops that only steer a gradient are hidden from
them, and `cell/derive/chain.py` does what they would do to the gradient.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import theano
import theano.tensor as T
from theano import gof, gradient, scalar
from theano.ifelse import IfElse
from theano.scalar import basic_scipy
from theano.scan_module.scan_utils import equal_computations
from theano.tensor import nnet
from theano.tensor.nnet import sigm

from ..graphs import Variable, has_linear_gradient, made_by, substitute
from ..scan.step import Step

STOPS = (gradient.ZeroGrad, gradient.DisconnectedGrad, gradient.ConsiderConstant, gradient.UndefinedGrad)
STEERING = (*STOPS, gradient.GradClip, gradient.GradScale)
_SELECTIONS = (
    T.DimShuffle,
    T.Reshape,
    T.Rebroadcast,
    T.Subtensor,
    T.subtensor.AdvancedSubtensor1,
    T.subtensor.AdvancedSubtensor,
)
_ENDS_OF_FORMS = (scalar.Log, scalar.Log1p, scalar.TrueDiv, scalar.Inv, nnet.CrossentropyCategorical1Hot)
_WITHIN_FORMS = (*_ENDS_OF_FORMS, *_SELECTIONS, scalar.Add, scalar.Sub, scalar.Neg, T.elemwise.Sum)

# Theano's passes that can change a value, in its order.
PASSES = (
    "useless",
    "canonicalize",
    "stabilize",
    "local_log_sum_exp",
    "mklrnn_shift_once",
    "specialize",
    "crossentropy_to_crossentropy_with_softmax",
    "specialize_device",
)
# Their rewrites that change no value, and would hide a size or the batch axis, or undo a shared product.
SKIPPED = (
    "conv_opts",
    "local_IncSubtensor_serialize",
    "local_elemwise_alloc",
    "local_fill_to_alloc",
    "local_lift_transpose_through_dot",
    "local_pow_specialize_device",
    "local_shape_to_shape_i",
    "local_subtensor_merge",
    "local_subtensor_of_alloc",
    "local_subtensor_of_dot",
    "local_sumsqr2dot",
    "local_track_shape_i",
    "local_useless_reshape",
    "local_useless_subtensor",
    "local_useless_topk",  # which drops the indices that the gradient needs
)


class Steer(gof.Op):
    """Stands for one use of `op`. No two are equal, since each grad_clip clips its own share."""

    def __init__(self, op: gof.Op) -> None:
        self.op = op

    def make_node(self, x: Variable) -> gof.Apply:
        return gof.Apply(self, [x], [x.type()])

    def infer_shape(self, node: gof.Apply, shapes: Sequence[Any]) -> Sequence[Any]:
        return shapes

    def do_constant_folding(self, node: gof.Apply) -> bool:
        return False


class Twins(gof.Op):
    """The value of its first input, with the gradient of its second."""

    __props__ = ()

    def make_node(self, value: Variable, steered: Variable) -> gof.Apply:
        return gof.Apply(self, [value, steered], [value.type()])

    def infer_shape(self, node: gof.Apply, shapes: Sequence[Any]) -> Sequence[Any]:
        return shapes[:1]

    def do_constant_folding(self, node: gof.Apply) -> bool:
        return False


class Choose(gof.Op):
    """Stands for an `ifelse` whose branches have one shape."""

    __props__ = ()

    def make_node(self, test: Variable, *sides: Variable) -> gof.Apply:
        return gof.Apply(self, [test, *sides], [x.type() for x in sides[: len(sides) // 2]])

    def infer_shape(self, node: gof.Apply, shapes: Sequence[Any]) -> Sequence[Any]:
        return shapes[1 : 1 + len(node.outputs)]

    def do_constant_folding(self, node: gof.Apply) -> bool:
        return False


def _hide_steering(step: Step, copies: dict[Variable, Variable]) -> None:
    """Stock drops these ops before it stabilises, so a stable form may span one: log(grad_clip(sigmoid(x))).
    Such a formula is written twice: without the op for its value, and with it for its gradient."""
    plain: dict[Variable, Variable] = {}
    called = [node for node in step.nodes if not has_linear_gradient(node)]
    for node in step.nodes:
        x, y = node.inputs[0] if node.inputs else None, node.outputs[0]
        if type(node.op) is IfElse and y in step.varying:
            chosen = Choose().make_node(*(substitute(x, copies) for x in node.inputs))
            copies.update(zip(node.outputs, chosen.outputs, strict=True))
        elif type(node.op) in STEERING:
            copies[y] = Steer(node.op)(substitute(x, copies))
            if x in plain or _may_begin_a_form(x):
                plain[y] = plain.get(x, copies[x])
        elif y in step.varying and (_reads_what_was_set(node) or _repeats(node, called)):
            # Theano's rewrites see through this node for its value, but its gradient was taken before.
            apart = [_apart(substitute(x, copies)) for x in node.inputs]
            for old, new in zip(node.outputs, node.clone_with_new_inputs(apart).outputs, strict=True):
                copies[old] = (
                    Twins()(substitute(old, copies), new) if _is_float(old) else substitute(old, copies)
                )
        elif made_by(y, *_WITHIN_FORMS) and not plain.keys().isdisjoint(node.inputs):
            arguments = [plain[x] if x in plain else substitute(x, copies) for x in node.inputs]
            value = node.clone_with_new_inputs(arguments).outputs[0]
            if made_by(y, *_ENDS_OF_FORMS):
                copies[y] = Twins()(value, substitute(y, copies))
            else:
                plain[y] = value


def _is_float(x: Variable) -> bool:
    return isinstance(x.type, T.TensorType) and x.dtype in T.float_dtypes


def _apart(x: Variable) -> Variable:
    """`x`, which no rewrite merges with another use."""
    return Steer(gradient.GradClip(-math.inf, math.inf))(x) if _is_float(x) else x


def _repeats(node: gof.Apply, nodes: list[gof.Apply]) -> bool:
    earlier = nodes[: nodes.index(node)] if node in nodes else []
    return any(other.op == node.op and equal_computations(other.inputs, node.inputs) for other in earlier)


def _reads_what_was_set(node: gof.Apply) -> bool:
    """Theano then takes the rows as they were given, even for a repeated index."""
    if type(node.op) is not T.subtensor.AdvancedSubtensor1:
        return False
    x, index = node.inputs
    is_set = made_by(x, T.subtensor.AdvancedIncSubtensor1) and x.owner.op.set_instead_of_inc
    return is_set and equal_computations([index], [x.owner.inputs[2]])


def _may_begin_a_form(x: Variable, depth: int = 4) -> bool:
    if made_by(x, sigm.ScalarSigmoid, scalar.Exp, basic_scipy.Erfc, nnet.Softmax):
        return True
    passes = depth > 0 and made_by(x, scalar.Add, scalar.Sub, scalar.Neg, T.elemwise.Sum, *_SELECTIONS)
    return passes and any(_may_begin_a_form(each, depth - 1) for each in x.owner.inputs)


def stabilise(step: Step) -> Step:
    inputs = {x: x.type(x.name) for x in step.inputs}
    copies = dict(inputs)
    _hide_steering(step, copies)
    roots = [substitute(root, copies) for root in step.roots]
    fgraph = gof.FunctionGraph(list(inputs.values()), roots, clone=False)
    fgraph.attach_feature(T.opt.ShapeFeature())
    with theano.change_flags(compute_test_value_opt="off"):
        _optimizer().optimize(fgraph)
    originals = {copy: x for x, copy in inputs.items()}
    return step.with_roots([substitute(root, originals) for root in fgraph.outputs])


@functools.cache
def _optimizer() -> gof.Optimizer:
    query = gof.Query(include=["fast_run"], exclude=[*SKIPPED, "mklrnn"])
    passes = [theano.compile.optdb[name] for name in PASSES]
    passes = [each.query(query) if isinstance(each, gof.DB) else each for each in passes]
    first = gof.opt.out2in(_stop_after_function, _log_before_selection)
    return gof.SeqOptimizer(gof.MergeOptimizer(), first, *passes, failure_callback=None)


@gof.local_optimizer([T.Elemwise])
def _stop_after_function(node: gof.Apply) -> list[Variable] | None:
    """f(zero_grad(x)) is zero_grad(f(x)), where f can meet what made x, as it does in stock Theano."""
    x = node.inputs[0] if type(node.op) is T.Elemwise and len(node.inputs) == 1 else None
    if x is None or not made_by(x, Steer) or type(x.owner.op.op) not in STOPS:
        return None
    return [Steer(x.owner.op.op)(node.op(*x.owner.inputs))]


@gof.local_optimizer([T.log])
def _log_before_selection(node: gof.Apply) -> list[Variable] | None:
    """log(softmax(x)[index]). Theano stabilises forms of this, by shapes that it does not see here."""
    x = node.inputs[0] if node.op == T.log else None
    while x is not None and made_by(x, *_SELECTIONS):
        x = x.owner.inputs[0]
    if x is None or not made_by(x, nnet.Softmax):
        return None
    copies = {variable: variable for variable in node.fgraph.variables}
    way = node.inputs[0]
    while way is not x:
        del copies[way]
        way = way.owner.inputs[0]
    return [substitute(node.inputs[0], copies | {x: nnet.logsoftmax(*x.owner.inputs)})]
