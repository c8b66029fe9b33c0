"""The rule for an op that has no other: the cell calls it."""

from __future__ import annotations

import theano.tensor as T
from theano import gof
from theano.compile import Shape_i
from theano.scan_module.scan_op import Scan

from ....cell.ir.dtypes import DTYPES
from ....cell.ir.nodes import Node
from ....cell.ir.sizes import Shape
from ....cell.primitives import calls
from ....ops.called import Called
from ...declined import Declined, unknown_op
from ...graphs import Variable, nodes_between, substitute, value_inputs
from ...scan.inner import InnerScan
from ..reader import Reader, Rule
from ..stable import Choose, Steer

_HALF = 2**32


def call(reader: Reader, node: gof.Apply) -> list[Node | None]:
    step, name = reader.step, str(getattr(node.op, "scalar_op", node.op))
    given = list(dict.fromkeys(x for x in node.inputs if not isinstance(x, gof.Constant)))
    read = {*step.roots, *(x for other in step.nodes for x in other.inputs)}
    used = [y for y in node.outputs if y in read]
    if step.batched or type(node.op) in (Scan, InnerScan, Steer, Choose):
        raise unknown_op(node.op)
    for x in given + used:
        if not isinstance(x.type, T.TensorType) or x.dtype not in DTYPES:
            raise Declined(
                f"the step uses {name} on a {x.type}, which a cell cannot hold",
                "use tensors of float32, float64, integers or booleans",
            )

    inputs = {x: x.type() for x in given}
    outputs = node.clone_with_new_inputs([inputs.get(x) or x.clone() for x in node.inputs]).outputs
    shapes = _shapes(reader, outputs[0].owner, {copy: x for x, copy in inputs.items()}, name, used)
    # Results of several dtypes travel in float64, which holds a long integer in two halves.
    is_mixed = len({y.dtype for y in used}) > 1
    parts = {
        y: _halves(outputs[y.index]) if is_mixed and y.dtype.endswith("int64") else [outputs[y.index]]
        for y in used
    }
    function = Called(list(inputs.values()), [part for y in used for part in parts[y]], name)
    results = iter(
        calls.call(function, list(map(reader.full, given)), [shapes[y] for y in used for _ in parts[y]])
    )
    values = {y: next(results) if len(parts[y]) == 1 else next(results) * _HALF + next(results) for y in used}
    return [reader.squeezed(values[y], y) if y in values else None for y in node.outputs]


def _halves(y: Variable) -> list[Variable]:
    half = T.constant(_HALF, dtype=y.dtype)
    return [y // half, y % half]


def _shapes(
    reader: Reader, node: gof.Apply, originals: dict[Variable, Variable], name: str, used: list[Variable]
) -> dict[Variable, Shape]:
    """`node` is a copy, and `originals` has the step's variable for each of its inputs."""
    shapes = [
        tuple(Shape_i(i)(x) for i in range(x.ndim)) if isinstance(x.type, T.TensorType) else None
        for x in node.inputs
    ]
    try:
        inferred = node.op.infer_shape(node, shapes) if hasattr(node.op, "infer_shape") else None
    except (T.ShapeError, NotImplementedError):
        inferred = None
    if inferred is None or any(inferred[y.index] is None for y in used):
        raise Declined(
            f"the step uses {name}, whose shape a cell cannot compute",
            "give that Op an infer_shape method, or apply it before or after the scan",
        )
    sizes = {
        y: [substitute(T.cast(T.as_tensor_variable(n), "int64"), originals) for n in inferred[y.index]]
        for y in used
    }
    roots, varying = [n for y in used for n in sizes[y]], reader.step.varying
    sources = [x for other in nodes_between(varying, roots) for x in value_inputs(other)]
    if not varying.isdisjoint(roots + sources):
        raise Declined(
            f"the step uses {name}, whose shape changes from step to step",
            "keep the shape fixed, with a mask",
        )
    return {y: tuple(map(reader.integers.scalar, sizes[y])) for y in used}


RULES: dict[type, Rule] = {gof.Op: call}
