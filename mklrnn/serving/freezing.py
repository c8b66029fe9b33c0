"""`freeze`: a function compiled again, with constants in place of its weights."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import theano
import theano.tensor as T
from theano import gof
from theano.compile.function_module import Function, FunctionMaker, std_fgraph

from ..ops.frozen import FrozenRecurrence, HalfConstant, constant_matrices
from ..ops.recurrence import CellOp, Variable
from ..rewrite import report
from . import keras_models, products

_LARGEST_HALF = float(np.finfo("float16").max)


def freeze(fn: Any, *, weights: str | None = None) -> Any:
    """A new compiled function with the inputs and outputs of `fn`, for weights that no longer change.

    fn       a function made by `theano.function` or by Keras, or a Keras model, which gives its prediction
    weights  "float16" rounds the matrices of products to that type, and still computes in float32

    Each shared variable that `fn` does not update is copied as it is now. What depends on those alone is
    computed once, and matrices are packed once. The variables that `fn` updates stay shared with it.
    """
    if not (weights is None or (isinstance(weights, str) and weights == "float16")):
        raise ValueError(f"weights is {weights!r}; it must be None or 'float16'")
    function = getattr(fn, "function", fn)
    if not (isinstance(function, Function) or keras_models.is_model(fn)):
        raise TypeError(
            f"fn is a {type(fn).__name__}; it must be a function made by theano.function, or a Keras model"
        )
    with theano.change_flags(compute_test_value="off"):
        if isinstance(function, Function):
            maker, storage = function.maker, function.input_storage
        else:
            maker = keras_models.prediction_of(fn)
            storage = [given.value for given in maker.inputs]
        inputs, outputs = _with_constants(maker, storage)
        mode = theano.compile.get_mode(maker.mode)
        optimised = _optimised(inputs, outputs, mode, maker.accept_inplace)
        _keep_matrices_packed(optimised, half=weights is not None)

        # The graph as written, and what the rewrites noted, hold the weights as they were before folding.
        # Only the result is kept, which halves the memory and the pickle.
        leaves = {inner: given.variable for inner, given in zip(optimised.inputs, inputs, strict=True)}
        _point_to(inputs, outputs, optimised.outputs, leaves)
        fgraph, _ = std_fgraph(inputs, outputs, accept_inplace=True)
        report.store(fgraph, report.load(optimised))
        frozen = FunctionMaker(
            inputs,
            None if maker.return_none else outputs[0] if maker.unpack_single else outputs,
            theano.Mode() if isinstance(mode, theano.compile.DebugMode) else mode,
            accept_inplace=True,
            on_unused_input="ignore",
            fgraph=fgraph,
            output_keys=maker.output_keys,
            name=maker.name,
        ).create([given.value for given in inputs])
    frozen.trust_input = getattr(function, "trust_input", False)
    return frozen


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
    _point_to(inputs, outputs, roots, leaves)
    # The graph of a copy is optimised already, and Theano cannot fold a constant that an op overwrites.
    updates = [given.update for given in inputs if given.update is not None]
    for node in gof.graph.io_toposort([], [out.variable for out in outputs] + updates):
        if isinstance(node.op, T.Elemwise) and node.op.inplace_pattern:
            node.op = T.Elemwise(node.op.scalar_op)
    return inputs, outputs


def _optimised(inputs: list[Any], outputs: list[Any], mode: Any, accept_inplace: bool) -> gof.FunctionGraph:
    optimizer = mode._optimizer
    if isinstance(optimizer, gof.Query):
        optimizer = optimizer.register((gof.opt.in2out(products.constant_product), products.POSITION))
    mode = theano.Mode("vm", optimizer)  # it is never linked
    return FunctionMaker(inputs, outputs, mode, accept_inplace, on_unused_input="ignore").fgraph


def _point_to(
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


def _keep_matrices_packed(fgraph: gof.FunctionGraph, half: bool) -> None:
    prepared: dict[Variable, Variable] = {}
    for node in fgraph.toposort():
        if isinstance(node.op, CellOp) and (matrices := constant_matrices(node)):
            for position, matrix in matrices.items():
                if matrix not in prepared:
                    prepared[matrix] = _in_half(matrix) if half else _without_gaps(matrix)
                fgraph.change_input(node, position, prepared[matrix], reason="mklrnn_freeze")
            node.op = FrozenRecurrence(node.op.layout_for(node.inputs), half)


def _without_gaps(matrix: Variable) -> Variable:
    """The runtime would copy any other array at each call, and not know the copy."""
    if matrix.data.flags.forc:
        return matrix
    return T.TensorConstant(matrix.type, matrix.data.copy(), matrix.name)


def _in_half(matrix: Variable) -> Variable:
    name = matrix.name or f"a matrix of shape {matrix.data.shape}"
    if matrix.dtype != "float32":
        raise ValueError(f"weights is 'float16', which is for float32 models, and {name} is {matrix.dtype}")
    if not (largest := np.abs(matrix.data).max(initial=0)) <= _LARGEST_HALF:
        raise ValueError(f"{name} holds {largest:g}, and weights='float16' allows at most {_LARGEST_HALF:g}")
    return HalfConstant.of(matrix)
