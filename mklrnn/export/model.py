"""The inputs and outputs of the model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import onnx

from ..ops.recurrence import Variable
from .graph import Graph, Value, describe
from .refusal import Unsupported, refusal
from .rules import RULES
from .translator import Translator, dtype_of, is_array, optimised


def model_of(maker: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> onnx.ModelProto:
    """`inputs` and `outputs` are those of `maker`, with constants for the weights."""
    updated = [given for given in inputs if given.update is not None]
    written = [out.variable for out in outputs] + [given.update for given in updated]
    fgraph = optimised([given.variable for given in inputs], written, maker.mode)
    leaves = dict(zip(inputs, fgraph.inputs, strict=True))
    results, updates = (
        fgraph.outputs[: len(outputs)],
        dict(zip(updated, fgraph.outputs[len(outputs) :], strict=True)),
    )

    # An op that draws is refused. So any generator here is one whose dropout is switched off.
    inputs = [given for given in inputs if not getattr(given.variable.tag, "is_rng", False)]
    updates = {given: updates[given] for given in inputs if given in updates}
    if not (results or updates):
        raise ValueError("fn has no outputs and no updates, and an ONNX model needs one")

    wished = [given.name or f"{'state' if given.shared else 'input'}_{i}" for i, given in enumerate(inputs)]
    names = dict(zip(inputs, _distinct(wished), strict=True))
    keys = maker.output_keys or [out.variable.name or f"output_{i}" for i, out in enumerate(maker.outputs)]
    wished = [*map(str, keys), *(f"next_{names[given]}" for given in updates)]
    all_names = _distinct([*names.values(), *wished])

    g = Graph(all_names)
    arrays = {leaves[given]: name for given, name in names.items() if is_array(leaves[given])}
    translator = Translator(g, RULES, {x: Value(g, name, dtype_of(x)) for x, name in arrays.items()})
    roots = [*results, *updates.values()]
    try:
        values = translator.translate(roots)
    except Unsupported as error:
        raise refusal(error, written) from None
    model = g.model(
        maker.name or "function",
        [_described(name, leaves[given]) for given, name in names.items()],
        list(zip(values, map(_described, all_names[len(names) :], roots), strict=True)),
    )
    model.producer_name = "mklrnn"
    return model


def _distinct(names: Iterable[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        candidates = (name if n == 1 else f"{name}_{n}" for n in range(1, len(found) + 2))
        found.append(next(candidate for candidate in candidates if candidate not in found))
    return found


def _described(name: str, variable: Variable) -> onnx.ValueInfoProto:
    if not is_array(variable):
        raise NotImplementedError(f"to_onnx cannot export {name}: it is a {variable.type}, not a real tensor")
    pattern = getattr(variable.type, "broadcastable", ())
    return describe(
        name, dtype_of(variable), [1 if unit else f"{name}_{i}" for i, unit in enumerate(pattern)]
    )
