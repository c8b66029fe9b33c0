"""Writes a region for one token: as the same graph, in which the leading axes have length 1."""

from __future__ import annotations

from collections.abc import Sequence

import theano.tensor as T
from theano import gof, scalar
from theano.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from ..graphs import ALL, Variable, made_by, shuffled, substitute
from ..scan.step import Step
from .regions import counted_length, index_arrays, is_per_token


class Tokens:
    """`lengths` are the integers that must be the length of a leading axis, each with that axis."""

    def __init__(self, region: Sequence[gof.Apply], leading: int) -> None:
        self.lengths: dict[tuple[Variable | int, int], None] = {}
        self._leading = leading
        self._found: dict[Variable, Variable] = {}
        self._inputs: dict[str, dict[Variable, Variable]] = {
            "sequences": {},
            "per_sequence": {},
            "invariants": {},
        }
        self._batched: set[Variable] = set()
        for node in region:
            self._found.update(zip(node.outputs, self._written(node), strict=True))

    def of(self, x: Variable) -> Variable:
        """The value for one token of an array that has the leading axes, or of a single number."""
        if x not in self._found:
            self._found[x] = self._input(x)
        return self._found[x]

    def step(self, results: Sequence[Variable]) -> Step:
        """Its steps and its batch are the two leading axes, or else it has one step."""
        return Step(
            steps=T.constant(1, dtype="int64"),  # unless a sequence says otherwise
            results=results,
            sequences=self._inputs["sequences"],
            exact=frozenset(self._inputs["sequences"]),
            invariants=self._inputs["invariants"],
            per_sequence=self._inputs["per_sequence"],
            batched=frozenset(self._batched),
        )

    def _written(self, node: gof.Apply) -> list[Variable]:
        op, leading = node.op, self._leading
        if type(op) is T.Join:
            return [T.join(leading, *map(self.of, node.inputs[1:]))]
        x = self.of(node.inputs[0])
        if type(op) is T.DimShuffle:
            return [x.dimshuffle(op.new_order)]
        if type(op) is T.elemwise.CAReduce:
            return [T.max(x, leading) if op.scalar_op == scalar.maximum else T.min(x, leading)]
        if type(op) is T.IncSubtensor:
            rank = leading + isinstance(op.idx_list[-1], slice)
            return [op(x, self._aligned(node.inputs[1], rank), *map(self.of, node.inputs[2:]))]
        if type(op) not in (AdvancedSubtensor, AdvancedIncSubtensor):
            return list(op.make_node(*map(self.of, node.inputs)).outputs)
        *counters, places = index_arrays(node)
        for axis, counter in enumerate(counters):
            self.lengths[counted_length(counter, axis, leading), axis] = None
        picked = x[(*[ALL] * leading, self._aligned(places, leading).dimshuffle())]
        if type(op) is AdvancedSubtensor:
            return [picked]
        values = self._aligned(node.inputs[1], leading)
        return [T.inc_subtensor(picked, values, set_instead_of_inc=op.set_instead_of_inc)]

    def _aligned(self, x: Variable, rank: int) -> Variable:
        """As NumPy broadcasts it."""
        return self.of(T.shape_padleft(x, rank - x.ndim) if x.ndim < rank else x)

    def _input(self, x: Variable) -> Variable:
        leading = self._leading
        if isinstance(x, gof.Constant) and all(getattr(x, "broadcastable", ())):
            return substitute(x, {})
        if made_by(x, T.ScalarFromTensor):
            return x.owner.op(self.of(x.owner.inputs[0]))
        if made_by(x, T.Alloc) and is_per_token(x, leading) and all(x.owner.inputs[0].broadcastable):
            number, *shape = x.owner.inputs
            self.lengths |= dict.fromkeys(zip(shape, range(leading), strict=False))
            return T.alloc(self._aligned(number, x.ndim), *[1] * leading, *map(self.of, shape[leading:]))
        units = getattr(x, "broadcastable", ())
        axes = [axis for axis, unit in enumerate(units[:leading]) if not unit]
        if not axes:
            self._inputs["invariants"][own := x.type(x.name)] = x
            return own
        own = T.TensorType(x.dtype, (True,) * leading + units[leading:])(x.name)
        order: list[int | str] = ["x"] if leading == 1 else []
        order += [*axes, *["x"] * leading, *range(leading, x.ndim)]
        self._inputs["sequences" if 0 in axes else "per_sequence"][own] = shuffled(x, order)
        if leading - 1 in axes:
            self._batched.add(own)
        return own
