"""The inputs and outputs of the model."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
import theano.tensor as T
from theano import gof
from theano.ifelse import IfElse

from ..cell.ir.sizes import Unknown
from ..ops.recurrence import CellOp, Variable
from ..rewrite.graphs import nodes_between, origin_of_axis
from ..serving.snapshot import Snapshot
from . import rules  # noqa: F401
from .graph import Graph, Value, describe
from .refusal import Unsupported, refusal
from .translator import Translator, dtype_of, is_array, optimised


def model_of(graph: Snapshot, loops: bool) -> onnx.ModelProto:
    maker, inputs, outputs = graph
    fgraph = optimised([given.variable for given in inputs], graph.roots, maker.mode)
    leaves, results = dict(zip(inputs, fgraph.inputs, strict=True)), fgraph.outputs[: len(outputs)]
    updates = dict(zip(graph.updated, fgraph.outputs[len(outputs) :], strict=True))

    # An op that draws is refused. So any generator here is one whose draws a rewrite has dropped.
    inputs = [given for given in inputs if not getattr(given.variable.tag, "is_rng", False)]
    updates = {given: updates[given] for given in inputs if given in updates}
    if not (results or updates):
        raise ValueError("fn has no outputs and no updates, and an ONNX model needs one")

    preferred = [
        given.name or f"{'state' if given.shared else 'input'}_{i}" for i, given in enumerate(inputs)
    ]
    names = dict(zip(inputs, _distinct(preferred), strict=True))
    keys = maker.output_keys or [out.variable.name or f"output_{i}" for i, out in enumerate(maker.outputs)]
    preferred = [*map(str, keys), *(f"next_{names[given]}" for given in updates)]
    all_names = _distinct([*names.values(), *preferred])

    g = Graph(all_names)
    arrays = {leaves[given]: name for given, name in names.items() if is_array(leaves[given])}
    translator = Translator(g, {x: Value(g, name, dtype_of(x)) for x, name in arrays.items()}, loops)
    roots = [*results, *updates.values()]
    try:
        values = translator.translate(roots)
    except Unsupported as error:
        raise refusal(error, graph.roots) from None
    sizes = _known_sizes(fgraph)
    for given in inputs:
        stated = enumerate(getattr(given.variable.tag, "stated_shape", ()))
        sizes |= {(leaves[given], axis): n for axis, n in stated if n is not None}
    model = g.model(
        maker.name or "function",
        [_described(name, leaves[given], sizes) for given, name in names.items()],
        list(zip(values, map(_described, all_names[len(names) :], roots), strict=True)),
    )
    model.producer_name = "mklrnn"
    return model


def _known_sizes(fgraph: gof.FunctionGraph) -> dict[tuple[Variable, int], int]:
    """The lengths of axes that the weights leave no choice of, outside any `ifelse`."""
    sizes = {}
    certain = nodes_between((), fgraph.outputs, lambda x: x.inputs[:1] if type(x.op) is IfElse else x.inputs)
    for node in certain:
        shapes = {i: np.shape(x.data) for i, x in enumerate(node.inputs) if isinstance(x, T.TensorConstant)}
        if type(node.op) is T.basic.Dot and 1 in shapes:
            sizes[origin_of_axis(node.inputs[0], node.inputs[0].ndim - 1)] = shapes[1][0]
        elif isinstance(node.op, CellOp):
            layout = node.op.layout_for(node.inputs)
            every = [(i, *axis) for i, array in enumerate(layout.arrays) for axis in enumerate(array.shape)]
            axes = [(i, axis, n) for i, axis, n in every if isinstance(n, Unknown)]
            known = layout.implied({n: shapes[i][axis] for i, axis, n in axes if i in shapes})
            for i, axis, n in axes:
                if layout.arrays[i].axes[axis] == "c" and n in known:
                    sizes[origin_of_axis(node.inputs[i], axis)] = known[n]
    return sizes


def _distinct(names: Iterable[str]) -> list[str]:
    """Keras begins a name with a slash, and Lasagne puts a dot in it."""
    found: list[str] = []
    for name in (re.sub(r"\W+", "_", name.strip("/")) for name in names):
        candidates = (name if n == 1 else f"{name}_{n}" for n in range(1, len(found) + 2))
        found.append(next(candidate for candidate in candidates if candidate not in found))
    return found


def _described(name: str, variable: Variable, sizes: Mapping[Any, int] | None = None) -> onnx.ValueInfoProto:
    if not is_array(variable):
        raise NotImplementedError(f"to_onnx cannot export {name}: it is a {variable.type}, not a real tensor")
    pattern = getattr(variable.type, "broadcastable", ())
    shape = [1 if unit else (sizes or {}).get((variable, i), f"{name}_{i}") for i, unit in enumerate(pattern)]
    return describe(name, dtype_of(variable), shape)
