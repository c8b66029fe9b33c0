"""What the rules share while they translate a step: its values, its arrays and its sizes.

The node of a variable has an axis for each of the variable's that is not broadcastable. Only an inner scan
has a batch yet. Otherwise a token is the whole step.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import theano
import theano.tensor as T
from theano import gof, scalar

from ...cell.ir import nodes
from ...cell.ir.dtypes import DTYPES
from ...cell.ir.nodes import Block, Node, Operand
from ...cell.ir.sizes import BATCH, STEPS, Shape, Size, Unknown
from ...cell.ir.windows import Pick, along
from ..declined import Declined, UnknownOp, unknown_op
from ..graphs import Variable, constant_of, made_by, nodes_between, pattern_of, shuffled, substitute
from ..hoist.draws import Ahead, is_numpys
from ..hoist.zeros import keeping_zeros
from ..scan.step import Step
from .integers import Integers
from .sizes import Sizes
from .stable import Choose, Steer

Rule = Callable[["Reader", gof.Apply], Node | Sequence[Node | None]]
Pattern = Sequence[bool]


class Drawn(NamedTuple):
    ahead: Ahead
    shape: Sequence[Size]
    value: Node


class Reader:
    """`arrays` has the variable for each operand. `draws` has what is drawn ahead from each generator.
    `dtype` is that of the products."""

    def __init__(self, step: Step, dtype: str, sizes: Sizes, rules: Mapping[type, Rule]) -> None:
        self.step, self.dtype, self.sizes, self._rules = step, dtype, sizes, rules
        self.integers = Integers(self._dimension, self._opaque, step.varying)
        self.require, self.same, self.simplest = (
            sizes.require,
            sizes.equalities.same,
            sizes.equalities.simplest,
        )
        self.values: dict[Variable, Node] = {}
        self.arrays: dict[Operand, Variable] = {}
        self.draws: dict[Variable, Drawn] = {}
        self.matrices: dict[Variable, Block] = {}
        self.guarded: dict[Node, Node] = {}  # the form that a node has within a branch
        self._outside = sizes.invariants
        self._has_switch = any(made_by(node.outputs[0], scalar.Switch, Choose) for node in step.nodes)

    def with_inner(self, step: Step) -> Reader:
        """For the `step` of an inner scan, which may use our variables. Its inputs need `values`."""
        moving = {**self.step.initial, **step.initial, **step.sequences}
        both = replace(self.step, results=[*self.step.results, *step.roots], initial=moving)
        reader = Reader(both, self.dtype, self.sizes, self._rules)
        reader.values, reader.arrays, reader.matrices = self.values, self.arrays, self.matrices
        return reader

    def translate(self, node: gof.Apply) -> None:
        call = self._rules[gof.Op]
        try:
            found = self._rules.get(type(node.op), call)(self, node)
        except UnknownOp as unknown:
            try:
                found = call(self, node)
            except Declined:
                raise unknown from None
        for output, value in zip(node.outputs, [found] if isinstance(found, Node) else found, strict=True):
            if value is not None and is_numpys(output):  # whose node is the vector of its state
                self.values[output] = value
            elif value is not None:
                assert value.rank == pattern_of(output).count(False), f"{node.op} gave {value}"
                self.values[output] = nodes.cast(value, output.type.dtype)

    def read(self, variable: Variable, dtype: str | None = None) -> Node:
        """In its own dtype, or cast to another."""
        if variable not in self.values:
            step = self.step
            if variable in step.sequences:
                is_exact = variable in step.exact and step.until is None
                self.values[variable] = self.load(variable, step.sequences[variable], is_exact)
            elif variable in step.per_sequence:
                self.values[variable] = self.load(variable, step.per_sequence[variable])
            elif not step.generators.keys().isdisjoint([variable, *getattr(variable.owner, "inputs", ())]):
                raise UnknownOp(
                    "the step hands the state of its generator on, as to an inner scan in a branch",
                    "draw before the scan, and pass the numbers as a sequence",
                )
            elif variable in step.varying:
                raise unknown_op(variable.owner.op)
            else:
                self._read_invariant(variable)
        return nodes.cast(self.values[variable], dtype or getattr(variable.type, "dtype", "int32"))

    def shape(self, variable: Variable) -> Shape:
        """With a size for every axis of `variable`."""
        return tuple(self.integers.shape(variable))

    def as_pattern(self, x: Node, old: Pattern, new: Pattern) -> Node:
        """The node of a variable with the broadcast pattern `old`, for one with `new`."""
        if list(old) == list(new):
            return x
        sizes = iter(x.shape)
        shape = [1 if unit else next(sizes) for unit in old]
        for size, unit in zip(shape, new, strict=True):
            if unit:
                self.require(size, 1, "an axis of size {0} is declared broadcastable")
        kept = [axis for axis, unit in enumerate(new) if not unit]
        window = tuple(
            along(kept.index(i)) if i in kept else Pick(0) for i, unit in enumerate(old) if not unit
        )
        return nodes.view(x, tuple(shape[axis] for axis in kept), window)

    def full(self, variable: Variable, dtype: str | None = None) -> Node:
        """`read`, with every axis of `variable`."""
        return self.as_pattern(
            self.read(variable, dtype), pattern_of(variable), [False] * len(pattern_of(variable))
        )

    def squeezed(self, x: Node, variable: Variable) -> Node:
        """The node of `variable`, from one that has all its axes."""
        return self.as_pattern(x, [False] * x.rank, pattern_of(variable))

    def outside(self, variable: Variable) -> Variable:
        """The value of an invariant, which may need the shapes of varying values."""
        known = self.step.varying.union(self._outside)
        for node in nodes_between(known, [variable]):
            if type(node.op) is Steer:
                self._outside[node.outputs[0]] = node.op.op(substitute(node.inputs[0], self._outside))
            elif not self.step.varying.isdisjoint(node.inputs):
                (output,), sizes = node.outputs, [self.sizes.outside(n) for n in self.shape(node.inputs[0])]
                if made_by(output, scalar.Second):
                    value = T.fill(T.zeros(sizes, "int8"), substitute(node.inputs[1], self._outside))
                else:
                    value = T.opt.make_vector(*sizes) if made_by(output, T.Shape) else sizes[node.op.i]
                self._outside[output] = T.patternbroadcast(value, output.broadcastable)
        return substitute(variable, self._outside)

    def load(
        self, variable: Variable, array: Variable, exact: bool | None = None, stated: Sequence[Size] = ()
    ) -> Node:
        """The node of `variable`, which `array` holds: for each step, unless `exact` is None.

        Its shape may be `stated`.
        """
        operand, shape, units = self.add_array(variable, array, exact, stated)
        if self._has_switch:
            self.arrays[operand] = keeping_zeros(self.arrays[operand])
        return self.as_pattern(nodes.read(operand, shape), units, pattern_of(variable))

    def add_array(
        self, variable: Variable, array: Variable, exact: bool | None, stated: Sequence[Size] = ()
    ) -> tuple[Operand, Shape, Pattern]:
        """The operand, the shape of a token's value, and which axes of `variable` that leaves out."""
        if array.dtype not in DTYPES:
            raise unknown_op(f"the dtype {array.dtype}")
        leading = ("" if exact is None else "t") + ("b" if variable in self.step.batched else "")
        first = len(leading)
        name = self.name_for(array, variable, "a sequence" if "t" in leading else "a non-sequence")
        axes = dict(enumerate(pattern_of(variable), first))
        sizes = {
            axis: stated[axis - first] if stated else self.sizes.of_axis(array, axis, name)
            for axis, unit in axes.items()
            if not unit
        }
        sizes = {axis: size for axis, size in sizes.items() if self.simplest(size) != 1}
        outer: list[Size] = [STEPS if axis == "t" else BATCH for axis in leading]
        if exact is False:
            outer[0] = self.sizes.unknown((array, "time"), f"{name}.shape[0]", lambda: array.shape[0])
        operand = Operand(name, leading + "c" * len(sizes), (*outer, *sizes.values()), array.dtype)
        if units := [axis for axis in axes if axis not in sizes and not array.broadcastable[axis]]:
            array = T.addbroadcast(array, *units)
        self.arrays[operand] = shuffled(array, [*range(first), *sizes])
        return operand, tuple(map(self.simplest, sizes.values())), [axis not in sizes for axis in axes]

    def name_for(self, array: Variable, variable: Variable, default: str) -> str:
        """A name that no operand has yet. A schedule's array is called mask."""
        name = array.name or (variable.name or default).removesuffix("[t]")
        taken = {operand.name for operand in self.arrays} | {"mask"}
        candidates = (name if n == 1 else f"{name} ({n})" for n in range(1, len(taken) + 2))
        return next(candidate for candidate in candidates if candidate not in taken)

    def _read_invariant(self, variable: Variable) -> None:
        number = constant_of(variable) if all(pattern_of(variable)) else None
        size = None if pattern_of(variable) else self.integers.formula(variable)
        if isinstance(number, (int, float)) and variable.type.dtype in DTYPES:
            self.values[variable] = nodes.constant(number, variable.type.dtype)
        elif size is not None and self.sizes.is_of_shapes(size):
            self.values[variable] = nodes.cast(nodes.size_of(size), variable.type.dtype)
        elif (length := self._counted(variable)) is not None:
            self.values[variable] = nodes.cast(nodes.iota(length), variable.dtype)
        elif _is_free(variable):
            self.translate(variable.owner)
        else:
            self.values[variable] = self.load(variable, T.as_tensor_variable(self.outside(variable)))

    def _counted(self, variable: Variable) -> Size | None:
        """n, if `variable` is arange(n) for the length n of some axis."""
        if not made_by(variable, T.ARange) or any(variable.broadcastable):
            return None
        start, stop, step = variable.owner.inputs
        length = self.integers.formula(stop) if (constant_of(start), constant_of(step)) == (0, 1) else None
        return length if isinstance(length, Unknown) and self.sizes.is_of_shapes(length) else None

    def _dimension(self, variable: Variable, axis: int) -> Size:
        is_read = variable in self.step.varying or variable in self.values
        if is_read or _is_free(variable) or self._counted(variable) is not None:
            size = self.read(variable).shape[pattern_of(variable)[:axis].count(False)]
        elif isinstance(variable, gof.Constant):
            size = variable.data.shape[axis]
        else:
            array = self.outside(variable)
            size = self.sizes.of_axis(array, axis, array.name or variable.name or "a non-sequence")
        return self.simplest(size)

    def _opaque(self, variable: Variable) -> Size:
        if variable in self.step.varying or any(x in self.step.varying for x in _sources(variable)):
            raise UnknownOp(
                "a size in the step changes from step to step", "use the largest size, and a mask"
            )
        key = (variable.owner.op, *variable.owner.inputs) if variable.owner else variable
        return self.simplest(
            self.sizes.unknown(key, "a size", lambda: T.as_tensor_variable(self.outside(variable)))
        )


def _sources(variable: Variable) -> Sequence[Any]:
    """For an entry that `Integers` has picked from a vector, that vector."""
    return variable.owner.inputs[:1] if made_by(variable, T.Subtensor) else ()


def _is_free(variable: Variable) -> bool:
    """Whether an invariant is better made within the cell, where that takes no memory and no Theano node."""
    if made_by(variable, T.Subtensor):
        return variable.owner.inputs[0].ndim == variable.ndim == 1 and variable.dtype in T.float_dtypes
    if made_by(variable, scalar.Cast):
        return all(variable.broadcastable) and variable.owner.inputs[0].dtype in T.integer_dtypes
    return made_by(variable, T.DimShuffle, T.Rebroadcast, T.Alloc, scalar.Second, theano.compile.ViewOp)
