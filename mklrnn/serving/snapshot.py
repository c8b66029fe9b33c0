"""The graph of a function or of a Keras model, with constants in place of its weights."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import theano.tensor as T
from theano import gof
from theano.compile.function_module import Function, FunctionMaker

from ..ops.recurrence import Variable
from . import keras_models
from .overwriting import spare_inputs
from .pruning import pruned
from .weights import thaw


def of(fn: Any, chosen: Sequence[int | str] | None = None) -> tuple[FunctionMaker, list[Any], list[Any]]:
    """The maker of `fn`, and copies of its inputs and of its `chosen` outputs, which a caller may change."""
    function = getattr(fn, "function", fn)
    if isinstance(function, Function):
        maker, storage = function.maker, function.input_storage
    elif keras_models.is_model(fn):
        maker = keras_models.prediction_of(fn)
        storage = [given.value for given in maker.inputs]
    else:
        raise TypeError(
            f"fn is a {type(fn).__name__}; it must be a function made by theano.function, or a Keras model"
        )
    maker = maker if chosen is None else _with_outputs(maker, chosen)
    inputs, outputs = _with_constants(maker, storage)
    return (
        maker,
        _needed(inputs, outputs, keeps_updates=chosen is None, is_optimised=maker.accept_inplace),
        outputs,
    )


def _with_outputs(maker: FunctionMaker, chosen: Sequence[int | str]) -> FunctionMaker:
    keys, count = list(maker.output_keys or ()), len(maker.outputs)

    def place(entry: Any) -> int:
        if (
            isinstance(entry, numbers.Integral)
            and not isinstance(entry, bool)
            and -count <= int(entry) < count
        ):
            return int(entry)
        if entry not in keys:
            raise ValueError(
                f"outputs has {entry!r}; fn has {count} outputs" + f", with the keys {keys}" * bool(keys)
            )
        return keys.index(entry)

    if not isinstance(chosen, list | tuple | range) or not chosen:
        raise ValueError(f"outputs is {chosen!r}; it must be a list of one or more positions, such as [0]")
    places, maker = list(map(place, chosen)), copy.copy(maker)
    maker.outputs, maker.unpack_single = [maker.outputs[i] for i in places], False
    maker.output_keys = [keys[i] for i in places] if keys else None
    return maker


def _needed(inputs: list[Any], outputs: list[Any], keeps_updates: bool, is_optimised: bool) -> list[Any]:
    """Without the shared variables that nothing reads. The outputs and the updates are pruned."""
    leaves = {given.variable: given for given in inputs}
    kept = [x for x, given in leaves.items() if not given.shared or (keeps_updates and not _is_generator(x))]
    while True:
        updated = [leaves[x] for x in kept if leaves[x].update is not None]
        roots = [out.variable for out in outputs] + [given.update for given in updated]
        roots = roots if is_optimised else pruned(roots, leaves)
        if not (more := [x for x in gof.graph.inputs(roots) if x in leaves and x not in kept]):
            break
        kept += more
    inputs = [given for given in inputs if given.variable in kept]
    results = dict(zip([*outputs, *updated], roots, strict=True))
    ordered = [results[each] for each in (*outputs, *inputs) if each in results]
    point_to(inputs, outputs, ordered, {x: x for x in kept})
    return inputs


def _is_generator(x: Variable) -> bool:
    return bool(getattr(x.tag, "is_rng", False))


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
        if hasattr(leaf, "_keras_history") or _is_generator(leaf) or leaf.owner:
            # Through these a pickle would hold the whole model. A shared variable's clone shares its value.
            leaf = kept.variable = leaf.clone()
            leaf.tag.stated_shape = getattr(
                given.variable, "_keras_shape", getattr(leaf.tag, "stated_shape", ())
            )
        # The outputs of a copy that was pickled before format 4 start from the inner variables.
        leaves[given.variable] = leaves[inner] = leaf
        if leaf is kept.variable:
            inputs.append(kept)
    outputs = [copy.copy(out) for out in maker.outputs]
    roots = [out.variable for out in outputs] + [given.update for given in inputs if given.update is not None]
    point_to(inputs, outputs, roots, leaves)
    # The graph of a frozen function is optimised already, and no op may overwrite what has become a constant.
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
