"""Theano's softmax and cross-entropy Ops, vectorised, threaded, and able to work in place.

A readout then holds one array of logits, which becomes the softmax and then its gradient.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import theano.tensor as T
from theano import gof
from theano.tensor.nnet import nnet

from .native import ABSENT, Native, all_real, swap_ops


class _Rowwise(Native):
    __props__ = ("overwritten",)
    result = 0  # the output that is a matrix
    matrices: tuple[int, ...] = (0,)  # the inputs of its shape

    def __init__(self, overwritten: int = ABSENT) -> None:
        self.overwritten = overwritten
        self.destroy_map = {} if overwritten == ABSENT else {self.result: [overwritten]}

    def details(self, node: gof.Apply) -> Sequence[int]:
        return self.overwritten, isinstance(self, nnet.LogSoftmax)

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
    routine = "softmax"


class NativeSoftmaxWithBias(_Rowwise, nnet.SoftmaxWithBias):
    __props__ = _Rowwise.__props__
    routine = "softmax"


class NativeLogSoftmax(_Rowwise, nnet.LogSoftmax):
    __props__ = _Rowwise.__props__
    routine = "softmax"


class NativeSoftmaxGrad(_Rowwise, nnet.SoftmaxGrad):
    __props__ = _Rowwise.__props__
    routine, matrices = "softmax_gradient", (0, 1)


class NativeCrossentropy(_Rowwise, nnet.CrossentropySoftmaxArgmax1HotWithBias):
    __props__ = _Rowwise.__props__
    routine, result = "cross_entropy", 1


class NativeCrossentropyDx(_Rowwise, nnet.CrossentropySoftmax1HotWithBiasDx):
    __props__ = _Rowwise.__props__
    routine, matrices = "cross_entropy_gradient", (1,)


_NATIVE = {kind.__bases__[1]: kind for kind in _Rowwise.__subclasses__()}


def _native_op(node: gof.Apply) -> gof.Op | None:
    if type(node.op) not in _NATIVE or not all_real([node.outputs[0], *node.inputs[:2]]):
        return None
    targets_fit = all(x.dtype in T.integer_dtypes and x.dtype != "uint64" for x in node.inputs[2:])
    return _NATIVE[type(node.op)]() if targets_fit else None


def native_softmax(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, _native_op)
