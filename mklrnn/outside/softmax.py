"""Theano's softmax and cross-entropy Ops, vectorised, threaded, and able to work in place.

A readout then holds one array of logits, which becomes the softmax and then its gradient.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import theano.tensor as T
from theano import gof
from theano.tensor.nnet import nnet

from .abi import ABSENT, SoftmaxOptions
from .native import Native, NewOp, Variable, all_real, applied, are_indices, swap_ops
from .rows import is_zeros


class _Rowwise(Native):
    __props__ = ("overwritten",)
    result = 0  # the output that is a matrix
    matrices: tuple[int, ...] = (0,)  # the inputs of its shape

    def __init__(self, overwritten: int = ABSENT) -> None:
        self.overwritten = overwritten
        self.destroy_map = {} if overwritten == ABSENT else {self.result: [overwritten]}

    def options(self, node: gof.Apply) -> SoftmaxOptions:
        return SoftmaxOptions(overwritten=self.overwritten, gives_logarithm=isinstance(self, nnet.LogSoftmax))

    def reusable(self, node: gof.Apply) -> Mapping[int, Sequence[int]]:
        return {self.result: self.matrices}

    def overwriting(self, inputs: Mapping[int, int]) -> gof.Op:
        return type(self)(inputs[self.result])

    def perform(self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        super().perform(node, inputs, storage)  # type: ignore[misc]
        if self.destroy_map:
            inputs[self.overwritten][...] = storage[self.result][0]
            storage[self.result][0] = inputs[self.overwritten]


class NativeSoftmax(_Rowwise, nnet.Softmax):
    __props__ = _Rowwise.__props__
    routine = "softmax.h:softmax"


class NativeSoftmaxWithBias(_Rowwise, nnet.SoftmaxWithBias):
    __props__ = _Rowwise.__props__
    routine = "softmax.h:softmax"


class NativeLogSoftmax(_Rowwise, nnet.LogSoftmax):
    __props__ = _Rowwise.__props__
    routine = "softmax.h:softmax"


class NativeSoftmaxGrad(_Rowwise, nnet.SoftmaxGrad):
    __props__ = _Rowwise.__props__
    routine, matrices = "softmax.h:softmax_gradient", (0, 1)


class NativeCrossentropy(_Rowwise, nnet.CrossentropySoftmaxArgmax1HotWithBias):
    __props__ = _Rowwise.__props__
    routine, result = "softmax.h:cross_entropy", 1


class NativeCrossentropyDx(_Rowwise, nnet.CrossentropySoftmax1HotWithBiasDx):
    __props__ = _Rowwise.__props__
    routine, matrices = "softmax.h:cross_entropy_gradient", (1,)


_NATIVE = {kind.__bases__[1]: kind for kind in _Rowwise.__subclasses__()}


def _native_op(node: gof.Apply) -> gof.Op | None:
    if type(node.op) not in _NATIVE or not all_real([node.outputs[0], *node.inputs[:2]]):
        return None
    return _NATIVE[type(node.op)]() if are_indices(node.inputs[2:]) else None


class PickedSoftmaxGrad(NewOp):
    """The gradient of `softmax(x).flatten()[places]`, without its array of zeros.

    The inputs are the softmax, the slopes at the places, the places, and the size and shape of those zeros.
    """

    __props__ = ("inplace",)
    routine = "softmax.h:picked_softmax_gradient"

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace
        self.destroy_map = {0: [0]} if inplace else {}

    def make_node(self, *inputs: Variable) -> gof.Apply:
        return gof.Apply(self, list(inputs), [inputs[0].type()])

    def options(self, node: gof.Apply) -> SoftmaxOptions:
        return SoftmaxOptions(overwritten=0 if self.inplace else ABSENT)

    def reusable(self, node: gof.Apply) -> Mapping[int, Sequence[int]]:
        return {0: [0]}

    def overwriting(self, inputs: Mapping[int, int]) -> gof.Op:
        return PickedSoftmaxGrad(True)

    def perform(
        self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]], params: Any = None
    ) -> None:
        y, slopes, places, size, shape = inputs
        dy = np.zeros(size, y.dtype)
        np.add.at(dy, places, slopes)
        terms = dy.reshape(shape) * y
        storage[0][0] = np.subtract(terms, terms.sum(1, keepdims=True) * y, out=y if self.inplace else None)


def _picks(node: gof.Apply) -> list[Variable] | None:
    """The inputs of `PickedSoftmaxGrad`, if this node is one."""
    if type(node.op) is not nnet.SoftmaxGrad or not all_real(node.inputs):
        return None
    dy, y = (x.owner for x in node.inputs)
    if not (y and type(y.op) in (nnet.Softmax, nnet.SoftmaxWithBias) and dy and type(dy.op) is T.Reshape):
        return None
    flat = dy.inputs[0].owner
    if not flat or type(flat.op) is not T.subtensor.AdvancedIncSubtensor1 or flat.op.set_instead_of_inc:
        return None
    zeros, slopes, places = flat.inputs
    if not (is_zeros(zeros) and zeros.ndim == 1 and slopes.type == zeros.type and are_indices([places])):
        return None
    return [y.outputs[0], slopes, places, zeros.owner.inputs[1], dy.inputs[1]]


def native_softmax(fgraph: gof.FunctionGraph) -> None:
    for node in fgraph.toposort():
        if inputs := _picks(node):
            fgraph.replace(node.outputs[0], *applied(PickedSoftmaxGrad(), inputs, node.outputs), "mklrnn")
    swap_ops(fgraph, _native_op)
