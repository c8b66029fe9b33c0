"""The rule for an op that has no other: the cell calls it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

import theano.tensor as T
from theano import gof
from theano.compile import Shape_i
from theano.sandbox.multinomial import ChoiceFromUniform, MultinomialFromUniform
from theano.scan_module.scan_op import Scan

from ....cell.ir.dtypes import DTYPES
from ....cell.ir.nodes import Node
from ....cell.primitives import calls
from ....ops.called import Called
from ...declined import Declined, unknown_op
from ...graphs import Variable, inlined, nodes_between, substitute, value_inputs
from ...hoist.draws import Replay
from ...scan.inner import InnerScan
from ..reader import Reader, Rule
from ..stable import Choose, Steer

_HALF = 2**32


class Region(gof.Op):
    """A part of a step (see ../regions.py). It takes its `inputs`, and then sizes."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], name: str) -> None:
        self.inputs, self.outputs, self.name = inputs, outputs, name

    def __str__(self) -> str:
        return self.name

    def make_node(self, *inputs: Variable) -> gof.Apply:
        return gof.Apply(self, list(inputs), [y.type() for y in self.outputs])

    def do_constant_folding(self, node: gof.Apply) -> bool:
        return False

    def infer_shape(self, node: gof.Apply, shapes: Sequence[Any]) -> list[list[Variable]]:
        return self.split(node.inputs)[0]

    def split(self, inputs: Sequence[Variable]) -> tuple[list[list[Variable]], list[Variable]]:
        """The shapes of the outputs, which hold if the other sizes are equal in pairs."""
        sizes = iter(inputs[len(self.inputs) :])
        return [[next(sizes) for _ in range(y.ndim)] for y in self.outputs], list(sizes)

    @staticmethod
    def graph(op: gof.Op, inputs: Sequence[Variable]) -> list[Variable]:
        if type(op) is not Region:
            return []
        copies = dict(zip(op.inputs, inputs, strict=False))
        return [substitute(y, copies) for y in op.outputs]

    @staticmethod
    def graph_with_shapes(op: gof.Op, inputs: Sequence[Variable]) -> list[Variable]:
        """Outside a cell it may be only a shape that is wanted, and Theano then computes nothing."""
        pairs = zip(Region.graph(op, inputs), op.split(inputs)[0] if type(op) is Region else (), strict=True)
        return [T.specify_shape(y, shape) if shape else y for y, shape in pairs]


def name_of(op: gof.Op) -> str:
    return str(getattr(op, "scalar_op", op))


def can_be_held(x: Variable) -> bool:
    return isinstance(x.type, T.TensorType) and x.dtype in DTYPES


def not_held(name: str, x: Variable) -> Declined:
    return Declined(
        f"the step uses {name} on a {x.type}, which a cell cannot hold",
        "use dense tensors of float32, float64, integers or booleans",
    )


def unknown_shape(op: gof.Op) -> Declined:
    if hasattr(op, "infer_shape") or type(op).__module__.startswith(("theano.tensor", "mklrnn")):
        cause, remedy = "changes from step to step", "write that output into zeros of a fixed shape"
    else:
        cause, remedy = "a cell cannot compute", "give that Op an infer_shape method"
    return Declined(f"an output of the step follows from {name_of(op)}, whose shape {cause}", remedy)


def call(reader: Reader, node: gof.Apply) -> list[Node | None]:
    step, name = reader.step, name_of(node.op)
    given = list(dict.fromkeys(x for x in node.inputs if not isinstance(x, gof.Constant)))
    read = {*step.roots, *(x for other in step.nodes for x in other.inputs)}
    used = [y for y in node.outputs if y in read]
    if step.batched or type(node.op) in (Scan, InnerScan, Steer, Choose):
        raise unknown_op(node.op)
    for x in given + used:
        if not can_be_held(x):
            raise not_held(name, x)
    known = [[Shape_i(i)(x) for i in range(getattr(x, "ndim", 0))] for x in node.inputs]
    sizes = inferred_shapes(node, known, step.varying)
    if any(None in sizes[y.index] for y in used):
        raise unknown_shape(node.op)
    shapes = {y: tuple(map(reader.integers.scalar, sizes[y.index])) for y in used}

    equal = list(
        map(reader.integers.scalar, node.op.split(node.inputs)[1] if type(node.op) is Region else ())
    )
    for size, other in zip(equal[::2], equal[1::2], strict=True):
        reader.sizes.has_branches = True
        reader.require(size, other, "the branches of an ifelse have sizes {0} and {1} on one axis")

    inputs = {x: x.type() for x in given}
    outputs = node.clone_with_new_inputs([inputs.get(x) or x.clone() for x in node.inputs]).outputs
    outputs = inlined(outputs, Region.graph)
    if any(type(each.op) is Replay for each in nodes_between((), outputs)):
        raise Declined("the step draws in a shape that a cell cannot compute", "draw before the scan")
    leaves = gof.graph.inputs(outputs)
    inputs = {x: copy for x, copy in inputs.items() if copy in leaves}
    # Results of several dtypes travel in float64, which holds a long integer in two halves.
    is_mixed = len({y.dtype for y in used}) > 1
    parts = {
        y: _halves(outputs[y.index]) if is_mixed and y.dtype.endswith("int64") else [outputs[y.index]]
        for y in used
    }
    function = Called(list(inputs.values()), [part for y in used for part in parts[y]], name)
    results = iter(
        calls.call(function, list(map(reader.full, inputs)), [shapes[y] for y in used for _ in parts[y]])
    )
    values = {y: next(results) if len(parts[y]) == 1 else next(results) * _HALF + next(results) for y in used}
    return [reader.squeezed(values[y], y) if y in values else None for y in node.outputs]


def _halves(y: Variable) -> list[Variable]:
    half = T.constant(_HALF, dtype=y.dtype)
    return [y // half, y % half]


def inferred_shapes(
    node: gof.Apply,
    shapes: Sequence[Sequence[Variable]],
    varying: Container[Variable],
    ragged: Container[Variable] = (),
) -> list[list[Variable | None]]:
    """The sizes of each output, with None for one that is unknown or changes. The values of `varying` change,
    and so do the shapes of `ragged`."""
    given = [tuple(own) if hasattr(x, "ndim") else None for x, own in zip(node.inputs, shapes, strict=True)]
    try:
        inferred = node.op.infer_shape(node, given) if hasattr(node.op, "infer_shape") else None
    except (T.ShapeError, NotImplementedError):
        inferred = None
    if (
        type(node.op) in (MultinomialFromUniform, ChoiceFromUniform) and len(node.inputs) == 3
    ):  # which have none
        inferred = [(shapes[0][0], node.inputs[2] if type(node.op) is ChoiceFromUniform else shapes[0][1])]

    def if_fixed(size: Any) -> Variable | None:
        size = T.cast(T.as_tensor_variable(size), "int64")
        steps = list(nodes_between(varying, [size]))
        changes = any(x in varying for x in (size, *(x for step in steps for x in value_inputs(step))))
        is_unknown = any(x in ragged or x.owner is node for step in steps for x in step.inputs)
        return None if changes or is_unknown else size

    return [
        [None] * getattr(y, "ndim", 0) if own is None else list(map(if_fixed, own))
        for y, own in zip(node.outputs, inferred or [None] * len(node.outputs), strict=True)
    ]


RULES: dict[type, Rule] = {gof.Op: call}
