"""Draws the random numbers of all steps before the loop, in the order in which the steps would draw them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import theano.tensor as T
from theano import gof, scalar
from theano.sandbox.rng_mrg import mrg_uniform
from theano.scan_module.scan_utils import equal_computations
from theano.tensor.raw_random import RandomFunction, RandomStateType

from ...ops.generators import Convert
from ...outside.draws import DrawAhead
from ...storage import Versioned
from ..graphs import Variable, constant_of, made_by, nodes_between
from ..scan.step import Step

# NumPy draws these element by element, so one large draw is the same as many small ones.
BY_ELEMENT = ("uniform", "normal", "binomial", "poisson")


class Reserved(Versioned, gof.Op):
    """The state of a generator, for the draws of one cell. No two of these are equal, so that the cells of
    two branches keep their draws apart. `drawing` finds the draws by it, and removes it."""

    view_map = {0: [0]}  # noqa: RUF012

    def __str__(self) -> str:
        return "a generator"

    def make_node(self, state: Variable) -> gof.Apply:
        return gof.Apply(self, [state], [state.type()])

    def perform(self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        storage[0][0] = inputs[0]

    def infer_shape(self, node: gof.Apply, shapes: Sequence[Any]) -> Sequence[Any]:
        return shapes

    def do_constant_folding(self, node: gof.Apply) -> bool:
        return False

    def connection_pattern(self, node: gof.Apply) -> list[list[bool]]:
        return [[False]]


def is_draw(update: Variable, state: Variable) -> bool:
    """Whether `update` is the state of a generator after one draw from `state`."""
    return (
        made_by(update, mrg_uniform, DrawAhead, RandomFunction)
        and not update.index
        and update.owner.inputs[0] is state
    )


def is_numpys(state: Variable) -> bool:
    return isinstance(state.type, RandomStateType)


def states_its_size(node: gof.Apply) -> bool:
    """Given an empty size, NumPy takes that of the arguments."""
    size = node.inputs[1].owner.inputs[0] if made_by(node.inputs[1], scalar.Cast) else node.inputs[1]
    return (
        node.outputs[1].ndim == node.op.ndim_added or not isinstance(size, gof.Constant) or len(size.data) > 0
    )


def is_by_element(node: gof.Apply) -> bool:
    """Whether `Ahead` can stand for many of this draw, if their arguments are the same."""
    return not isinstance(node.op, RandomFunction) or (node.op.fn in BY_ELEMENT and states_its_size(node))


def scales_raw_numbers(node: gof.Apply) -> bool:
    """Whether NumPy takes the same numbers from its generator for this draw, whatever its arguments are."""
    return node.op.fn in ("uniform", "normal") or (
        node.op.fn == "binomial" and constant_of(node.inputs[2]) == 1
    )


def is_only_draw(update: Variable, state: Variable, roots: Sequence[Variable]) -> bool:
    """Whether `roots` use `state` only for the draw that gives `update`, and for copies of it."""
    readers = (node for node in nodes_between((), roots) if state in node.inputs and node is not update.owner)
    return is_draw(update, state) and all(
        equal_computations(x.outputs, update.owner.outputs) for x in readers
    )


def draws_from(step: Step, state: Variable) -> list[gof.Apply]:
    """The copies of a generator's draw, if `Ahead` can stand for it."""
    update = step.updates[state]
    is_plain = is_only_draw(update, state, step.roots) and is_by_element(update.owner)
    return [node for node in step.nodes if is_plain and state in node.inputs]


def packed(step: Step, state: Variable) -> tuple[Step, Variable]:
    """With a vector, which comes second, as the state in place of one of NumPy's generators."""
    vector, update = Convert()(state).type(), step.updates[state]
    step = replace(
        step,
        generators={x: array for x, array in step.generators.items() if x is not state},
        initial={**step.initial, vector: Convert()(step.generators[state])},
        updates={x: new for x, new in step.updates.items() if x is not state} | {vector: Convert()(update)},
    )
    return step.replacing({state: Convert()(vector, state.type)}), vector


def with_packed_generators(step: Step) -> tuple[Step, dict[Variable, Variable]]:
    """Each of NumPy's generators that cannot draw ahead becomes a state. Their vectors come second."""
    vectors = {}
    for x in [x for x in step.generators if is_numpys(x)]:
        draws = [node for node in step.nodes if x in node.inputs]
        if not is_draw(step.updates[x], x) or not all(
            made_by(node.outputs[0], RandomFunction)
            and is_by_element(node)
            and (step.varying.isdisjoint(node.inputs[2:]) or scales_raw_numbers(node))
            for node in draws
        ):
            step, vectors[x] = packed(step, x)
    # A cell keeps only the states that its results need.
    return replace(step, results=[*step.results, *(step.updates[x] for x in vectors.values())]), vectors


class Ahead(NamedTuple):
    """What each step draws from one generator, in terms of variables outside the step."""

    op: gof.Op
    first: Variable
    shape: Sequence[Variable]
    arguments: Sequence[Variable]

    def draw(self, steps: Variable) -> tuple[Variable, Variable]:
        """The generator's last state, and the numbers of each step."""
        op, sizes = self.op, T.stack([T.cast(size, "int64") for size in (steps, *self.shape)])
        if isinstance(op, mrg_uniform):
            op = DrawAhead(op.output_type.dtype, 1 + op.ndim)
        elif isinstance(op, DrawAhead):  # that of an inner scan
            op = DrawAhead(op.dtype, 1 + op.ndim, 1 + op.step_axes)
        else:
            op = RandomFunction(op.fn, T.TensorType(op.outtype.dtype, (False,) * (1 + len(self.shape))))
        return tuple(op(self.first, sizes, *self.arguments))

    def alone(self, steps: Variable) -> Step:
        """A step that only moves one of MRG's generators on, and whose result is that state."""
        state, size = self.first.type(), T.lvector()
        after, _ = self.op(state, size)
        return Step(
            steps,
            [after],
            initial={state: self.first.owner.inputs[0]},
            updates={state: after},
            invariants={size: T.opt.make_vector(*self.shape)},
        )


class Replay(gof.Op):
    """(index, first, size) -> the numbers of a draw by `op`, so many draws after the state `first`."""

    __props__ = ("op",)

    def __init__(self, op: mrg_uniform) -> None:
        self.op = op

    def make_node(self, index: Variable, first: Variable, size: Variable) -> gof.Apply:
        return gof.Apply(self, [index, first, size], [self.op.output_type()])

    def infer_shape(self, node: gof.Apply, shapes: Sequence[Any]) -> list[Any]:
        return [[T.cast(node.inputs[2][axis], "int64") for axis in range(self.op.ndim)]]
