"""The graph of a function or of a Keras model, with constants in place of its weights."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import theano.tensor as T
from theano import gof
from theano.compile.function_module import Function, FunctionMaker

from ..ops.recurrence import Variable
from . import keras_models
from .overwriting import spare_inputs
from .weights import thaw


def of(fn: Any) -> tuple[FunctionMaker, list[Any], list[Any]]:
    """The maker of `fn`, and copies of its inputs and outputs that a caller may change."""
    function = getattr(fn, "function", fn)
    if isinstance(function, Function):
        return function.maker, *_with_constants(function.maker, function.input_storage)
    if not keras_models.is_model(fn):
        raise TypeError(
            f"fn is a {type(fn).__name__}; it must be a function made by theano.function, or a Keras model"
        )
    maker = keras_models.prediction_of(fn)
    return maker, *_with_constants(maker, [given.value for given in maker.inputs])


def _with_constants(maker: FunctionMaker, storage: Sequence[gof.Container]) -> tuple[list[Any], list[Any]]:
    """Its inputs and outputs, once the shared variables that it does not update are constants."""
    inputs, leaves = [], {}
    for given, inner, container in zip(maker.inputs, maker.fgraph.inputs, storage, strict=True):
        leaf, kept = given.variable, copy.copy(given)
        if given.update is not None and given.value is not None:
            kept.value = container
        elif given.shared and isinstance(leaf.type, T.TensorType):
            leaf = T.TensorConstant(leaf.type, container.storage[0].copy("K"), leaf.name)
        elif given.shared:  # a sparse matrix, say
            kept.value = gof.Container(leaf.type, copy.deepcopy(container.storage))
        if hasattr(leaf, "_keras_history") or getattr(leaf.tag, "is_rng", False):
            # Through these a pickle would hold the whole model. A shared variable's clone shares its value.
            leaf = kept.variable = leaf.clone()
        # The outputs of a function that `copy` made start from the inner variables.
        leaves[given.variable] = leaves[inner] = leaf
        if leaf is kept.variable:
            inputs.append(kept)
    outputs = [copy.copy(out) for out in maker.outputs]
    roots = [out.variable for out in outputs] + [given.update for given in inputs if given.update is not None]
    point_to(inputs, outputs, roots, leaves)
    # The graph of a copy is optimised already, and no op may overwrite what has become a constant.
    updates = [given.update for given in inputs if given.update is not None]
    for node in gof.graph.io_toposort([], [out.variable for out in outputs] + updates):
        spare_inputs(node)
        thaw(node)
    return inputs, outputs


def point_to(
    inputs: Sequence[Any], outputs: Sequence[Any], roots: list[Variable], leaves: Mapping[Variable, Variable]
) -> None:
    """Make the outputs, and then the updates, copies of `roots` that start from other `leaves`."""
    copies = dict(leaves)
    for node in gof.graph.io_toposort(list(leaves), roots):
        arguments = [copies[x] if x in copies else copies.setdefault(x, x.clone()) for x in node.inputs]
        copies.update(zip(node.outputs, node.clone_with_new_inputs(arguments).outputs, strict=True))
    new = (copies[root] if root in copies else root.clone() for root in roots)
    for out in outputs:
        out.variable = next(new)
    for given in inputs:
        if given.update is not None:
            given.update = next(new)
