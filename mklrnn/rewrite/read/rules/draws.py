"""Random draws. Their raw numbers are a sequence, which the step shapes by what it has computed."""

from __future__ import annotations

import theano.tensor as T
from theano import gof
from theano.sandbox.multinomial import MultinomialFromUniform
from theano.sandbox.rng_mrg import mrg_uniform
from theano.tensor.raw_random import RandomFunction

from ....cell.ir import nodes
from ....cell.ir.nodes import Node, apply
from ....outside.draws import DRAWN, DrawAhead
from ...declined import Declined
from ...graphs import Variable, constant_of
from ...hoist.draws import draw, is_by_element
from ..reader import Reader, Rule
from .movement import expanded
from .reductions import along_rows, positions, rows_of

_USE_MRG = "draw with MRG_RandomStreams, or before the scan"


def _drawn(reader: Reader, node: gof.Apply, op: gof.Op, arguments: list[Variable]) -> Node:
    (state, size), samples = node.inputs[:2], node.outputs[1]
    if state not in reader.step.generators or samples.dtype == "float16":
        raise Declined(
            "the step draws in float16, or twice from one state of a generator", "draw before the scan"
        )
    shape = reader.integers.vector(size, samples.ndim)
    sizes = list(map(reader.sizes.outside, shape))

    def ahead(steps: Variable) -> tuple[Variable, Variable]:
        return draw(op, reader.step.generators[state], steps, sizes, arguments)

    last, numbers = ahead(reader.step.steps)
    reader.draws[state] = lambda steps: last if steps is reader.step.steps else ahead(steps)[0]
    numbers.name = DRAWN
    return reader.load(samples, numbers, reader.step.until is None, shape)


def _numpy_draw(reader: Reader, node: gof.Apply) -> list[Node | None]:
    op, arguments, samples = node.op, node.inputs[2:], node.outputs[1]
    if not is_by_element(node):
        raise Declined(f"the step draws from NumPy's {getattr(op.fn, '__name__', op.fn)}", _USE_MRG)
    if reader.step.varying.isdisjoint(arguments):
        return [None, _drawn(reader, node, op, list(map(reader.outside, arguments)))]
    if op.fn == "poisson" or (op.fn == "binomial" and constant_of(arguments[0]) != 1):
        raise Declined(f"how many numbers NumPy's {op.fn} takes depends on the step's values", _USE_MRG)
    kind = "normal" if op.fn == "normal" else "uniform"
    standard = RandomFunction(kind, op.outtype.clone(dtype="float64"))
    raw = _drawn(reader, node, standard, [T.constant(0.0), T.constant(1.0)])
    shape = reader.as_pattern(raw, samples.broadcastable, [False] * samples.ndim).shape
    a, b = (
        apply("stop_grad", reader.squeezed(expanded(reader, reader.full(x, "float64"), shape), samples))
        for x in arguments
    )
    if op.fn == "binomial":  # NumPy inverts the distribution of the rarer outcome
        return [None, apply("switch", apply("le", b, 0.5), apply("lt", 1 - b, raw), apply("le", raw, b))]
    return [None, a + (b if op.fn == "normal" else b - a) * raw]


def _multinomial(reader: Reader, node: gof.Apply) -> Node:
    """One-hot at the first place where the running total passes the uniform number."""
    chances, uniform, *count = node.inputs
    if count and constant_of(count[0]) != 1:
        raise Declined("the step draws a multinomial with n above 1", "add up several draws with n=1")
    rows = nodes.cast(apply("stop_grad", rows_of(reader, chances)), "float64")
    numbers = reader.as_pattern(reader.read(uniform, "float64"), uniform.broadcastable, [rows.rank == 1])
    for size, expected in zip(numbers.shape, rows.shape, strict=False):
        reader.require(size, expected, "a multinomial has {0} uniform numbers for {1} rows")
    passed = apply("lt", along_rows(numbers, rows), nodes.cumsum(rows, rows.rank - 1))
    first = -nodes.reduce(
        "max", -apply("switch", passed, positions(rows), nodes.size_of(rows.shape[-1])), [rows.rank - 1]
    )
    one_hot = apply("eq", positions(rows), along_rows(first, rows))
    return reader.as_pattern(one_hot, (rows.rank == 1, False), node.outputs[0].broadcastable)


RULES: dict[type, Rule] = {
    mrg_uniform: lambda reader, node: [None, _drawn(reader, node, node.op, [])],
    DrawAhead: lambda reader, node: [None, _drawn(reader, node, node.op, [])],
    RandomFunction: _numpy_draw,
    MultinomialFromUniform: _multinomial,
}
