"""Random draws. Their raw numbers are a sequence, which the step shapes by what it has computed. Where the
numbers that a step takes depend on its values, the generator is a state of the cell.
"""

import theano.tensor as T
from theano import gof
from theano.sandbox.multinomial import MultinomialFromUniform
from theano.sandbox.rng_mrg import mrg_uniform
from theano.scan_module.scan_utils import equal_computations
from theano.tensor.raw_random import RandomFunction, multinomial_helper, permutation_helper

from ....cell.ir import nodes
from ....cell.ir.nodes import Node, apply
from ....cell.ir.sizes import Size, combine
from ....cell.primitives import calls, draws
from ....ops.generators import WORDS, Convert, NumPyDraw
from ....outside.draws import DrawAhead
from ...declined import Declined, unknown_op
from ...graphs import Variable, constant_of
from ...hoist.draws import Ahead, Replay, Reserved, states_its_size
from ..reader import Drawn, Reader, Rule
from .movement import expanded
from .reductions import along_rows, positions, rows_of

_NAME = "the random numbers"


def _shape(reader: Reader, size: Variable, samples: Variable, added: int = 0) -> list[Size]:
    if samples.dtype == "float16":
        raise Declined("the step draws in float16", "draw in float32")
    return reader.integers.vector(size, samples.ndim - added)


def _drawn(reader: Reader, node: gof.Apply, op: gof.Op, arguments: list[Variable]) -> Node:
    (state, size), samples = node.inputs[:2], node.outputs[1]
    shape = _shape(reader, size, samples)
    if known := reader.draws.get(state):  # a step often holds two copies of one draw
        if known.ahead.op != op or not equal_computations(known.ahead.arguments, arguments):
            raise Declined("the step draws twice from one state of a generator", "draw before the scan")
        for sizes in zip(known.shape, shape, strict=True):
            reader.require(*sizes, "two draws from one state of a generator have sizes {0} and {1}")
        return known.value
    first = Reserved()(reader.step.generators[state])
    ahead = Ahead(op, first, list(map(reader.sizes.outside, shape)), arguments)
    _, numbers = ahead.draw(reader.step.steps)
    numbers.name = _NAME
    reader.draws[state] = Drawn(ahead, shape, reader.load(samples, numbers, reader.step.until is None, shape))
    return reader.draws[state].value


def _mrg_draw(reader: Reader, node: gof.Apply) -> list[Node | None]:
    if node.inputs[0] in reader.step.generators:
        return [None, _drawn(reader, node, node.op, [])]
    state, shape = reader.full(node.inputs[0]), _shape(reader, node.inputs[1], node.outputs[1])
    reader.require(state.shape[1], draws.WORDS, "a generator has {0} numbers for each stream, and needs {1}")
    reader.require(combine("min", state.shape[0], 1), 1, "a generator has no streams")
    axes = getattr(node.op, "step_axes", 0)
    results = draws.mrg(state, tuple(shape[:axes]), tuple(shape[axes:]), node.outputs[1].dtype)
    return list(map(reader.squeezed, results, node.outputs))


def _replay(reader: Reader, node: gof.Apply) -> Node:
    (index, first, size), (samples,) = node.inputs, node.outputs
    shape, indices = _shape(reader, size, samples), reader.step.over_time(index)
    ahead = Ahead(node.op.op, reader.outside(first), list(map(reader.sizes.outside, shape)), ())
    numbers = ahead.draw(T.concatenate([[0], indices + 1]).max())[1][indices]
    numbers.name = _NAME
    return reader.load(samples, numbers, True, shape)


def _called(reader: Reader, node: gof.Apply) -> list[Node | None]:
    op, (state, size, *arguments), samples = node.op, node.inputs, node.outputs[1]
    shape = _shape(reader, size, samples, op.ndim_added)
    if op.fn is multinomial_helper:
        added = reader.shape(arguments[1])[-1:]
    elif op.fn is permutation_helper:
        added = (reader.integers.scalar(arguments[0]),)
    else:
        added = ()
    if len(added) != op.ndim_added or not states_its_size(node):
        raise Declined(f"the step draws by {op}, whose shape a cell cannot compute", "draw before the scan")
    values = [reader.read(state), *map(nodes.size_of, shape), *map(reader.full, arguments)]
    after, numbers = calls.call(NumPyDraw(op), values, [(WORDS,), (*shape, *added)])
    return [nodes.cast(after, "int32"), apply("stop_grad", reader.squeezed(numbers, samples))]


def _numpy_draw(reader: Reader, node: gof.Apply) -> list[Node | None]:
    op, arguments, samples = node.op, node.inputs[2:], node.outputs[1]
    if node.inputs[0] not in reader.step.generators:
        return _called(reader, node)
    if reader.step.varying.isdisjoint(arguments):
        return [None, _drawn(reader, node, op, list(map(reader.outside, arguments)))]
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
        raise unknown_op(node.op)  # so the cell calls it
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
    mrg_uniform: _mrg_draw,
    DrawAhead: _mrg_draw,
    Replay: _replay,
    **dict.fromkeys((Convert, Reserved), lambda reader, node: reader.read(node.inputs[0])),
    RandomFunction: _numpy_draw,
    MultinomialFromUniform: _multinomial,
}
