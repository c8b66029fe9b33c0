"""The graph that computes the outputs of a scan with a cell."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping

import theano.tensor as T
from theano import gof

from ..cell import nodes
from ..cell.description import Cell, Output, final, write
from ..cell.layout import Layout
from ..cell.nodes import Operand
from ..cell.pointwise import is_costly
from ..cell.sizes import BATCH, STEPS, Size, Unknown
from ..functions.layouts import repeat_layout
from ..ops.recurrence import Call, Recurrence
from .declined import Declined
from .graphs import Variable, made_by, nodes_between, shuffled, value_inputs
from .lookups import run_by_table
from .loop import Loop
from .masks import Padding, find_padding
from .rules import Axis
from .states import read_state, read_states
from .step import Kind, Step


class Replacement:
    """For each output of the scan, `histories` has its value at every step and `lasts` at the last one.

    Both are computed from the placeholders of `loop`, of which those in `differentiated` will be asked for
    their gradients.
    """

    def __init__(
        self, loop: Loop, differentiated: Collection[Variable] = (), kept_outside: Collection[Variable] = ()
    ) -> None:
        self.loop, self.step = loop, Step(loop, kept_outside)
        self.reader = reader = read_states(self.step)
        self.states = {x: read_state(reader, x) for x in self.step.updates}
        # The variables that the cell writes, and their batch axes. The rest is computed from them afterwards.
        self._written: dict[Variable, Axis] = {}
        for result in loop.results:
            self._choose_written(result)
        self.padding = self._find_padding(differentiated)

        histories = {x: self._history_output(x, batch) for x, batch in self._written.items()}
        finals = {x: final(reader.initial[x], s.node) for x, s in self.states.items()}
        arrays = self._run([*histories.values(), *finals.values()])
        for x, out in histories.items():
            array = self._with_padding(out, arrays) if self.padding else arrays[out]
            reader.outside.stacked[x] = self._as_variable(array, x, timed=True)
        self.histories = [reader.outside.over_time(result) for result in loop.results]
        lasts = {
            self.step.updates[x]: self._as_variable(arrays[out], x, timed=False) for x, out in finals.items()
        }
        self.lasts = [
            lasts.get(x, history[-1]) for x, history in zip(loop.results, self.histories, strict=True)
        ]
        first_rows = map(T.shape_padleft, loop.initial.values())
        # A state's output also has its initial value, as its first row.
        self.buffers = [T.concatenate(pair) for pair in zip(first_rows, self.histories, strict=False)]

    def describe(self) -> str:
        steps = nodes.walk(s.update for s in self.states.values())
        counts = {"state": len(self.states), "product": sum(node.op == "product" for node in steps)}
        parts = [f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()]
        parts += sorted({node.op for node in steps if is_costly(node)})
        parts += ["input projection included"] * bool(self.loop.projections)
        parts += ["lookup included"] * self._tabulated + ["skips padding"] * bool(self.padding)
        return ", ".join([*parts, self.reader.dtype])

    def _choose_written(self, variable: Variable) -> None:
        pending, seen = [variable], set()
        while pending:
            x = pending.pop()
            if (
                x in seen
                or x in self._written
                or (self.step.kind(x) != Kind.RECURRENT and not self._is_update(x))
            ):
                continue
            seen.add(x)
            if x in self.step.totals:
                pending.append(self.step.totals[x])
            elif not self._write(x) and x.owner:
                pending += value_inputs(x.owner)

    def _is_update(self, variable: Variable) -> bool:
        return variable in self.step.updates.values()

    def _write(self, variable: Variable) -> bool:
        """Have the cell write `variable`, unless it cannot, or it takes a product that feeds no state."""
        reader = self.reader
        if not isinstance(variable.type, T.TensorType):
            return False
        known = {x for x, _ in reader.values}
        unread = nodes_between(known, [variable], value_inputs)
        if any(
            made_by(node.outputs[0], T.basic.Dot) and self.step.kind(node.outputs[0]) == Kind.RECURRENT
            for node in unread
        ):
            return False

        def read(batch: Axis) -> bool:
            shape = reader.read(variable, batch).shape
            if batch is not None and shape[batch] != BATCH and variable not in known:
                raise Declined("an output has no batch axis")
            return True

        axes: list[Axis] = (
            [i for i, unit in enumerate(variable.broadcastable) if not unit] if reader.batched else [None]
        )
        for batch in sorted(axes, key=lambda axis: (variable, axis) not in reader.values):
            if reader.attempt(functools.partial(read, batch)):
                self._written[variable] = batch
                return True
        return False

    def _history_output(self, variable: Variable, batch: Axis) -> Output:
        node, shape = self.reader.read(variable, batch)
        axes: list[tuple[str, Size]] = [("t", STEPS)]
        if not self.reader.batched:
            axes.append(("b", BATCH))
        axes += [
            ("b", BATCH) if i == batch else ("c", shape[i])
            for i, unit in enumerate(variable.broadcastable)
            if not unit
        ]
        letters = "".join(letter for letter, _ in axes)
        # With the width spelt as the node has it, this is the very array that training saves.
        sizes = (
            node.width or 0 if letter == "c" and letters.count("c") == 1 else size for letter, size in axes
        )
        return write(Operand("", letters, tuple(sizes)), node)

    def _as_variable(self, array: Variable, variable: Variable, timed: bool) -> Variable:
        """An output of the cell with the axes and dtype of `variable`, after time if it is `timed`."""
        first = int(timed)
        if not self.reader.batched:
            array, first = T.addbroadcast(array, first), first + 1
        axes = iter(range(first, array.ndim))
        order: list[int | str] = ["x" if unit else next(axes) for unit in variable.broadcastable]
        return T.cast(shuffled(array, [0, *order] if timed else order), variable.dtype)

    def _find_padding(self, differentiated: Collection[Variable]) -> Padding | None:
        outputs = [self._history_output(x, batch) for x, batch in self._written.items()]
        if any(out.operand.axes != "tbc" for out in outputs):
            return None
        masks = [
            operand
            for operand, array in self.reader.arrays.items()
            if operand.axes == "tb" and not _passes_gradient(array, differentiated)
        ]
        return find_padding(list(self.states.values()), [out.values[0] for out in outputs], masks)

    @functools.cached_property
    def _live(self) -> Variable:
        """(steps, batch): the tokens that are not padding."""
        assert self.padding is not None
        tests = []
        for operand, value in self.padding.masks.items():
            array = self.reader.arrays[operand]
            tests.append(T.neq(array if operand.shape[0] == STEPS else array[: self.loop.steps], value))
        return functools.reduce(T.or_, tests)

    def _with_padding(self, out: Output, arrays: Mapping[Output, Variable]) -> Variable:
        """The output, which is 0 at the tokens that were skipped, with the carried state there."""
        assert self.padding is not None
        state = self.padding.outputs[out.values[0]]
        if state is None:
            return arrays[out]
        assert state.initial is not None
        own = next(other for other in arrays if other.kind == "write" and other.values[0] is state.update)
        repeat = Recurrence(repeat_layout(has_initial=True, reverse=False))
        carried = repeat(
            arrays[own], T.cast(self._live, self.reader.dtype), self.reader.arrays[state.initial]
        )
        return carried if out == own else T.switch(self._live[:, :, None], arrays[out], carried)

    def _run(self, outputs: list[Output]) -> dict[Output, Variable]:
        reader = self.reader
        outputs = list(dict.fromkeys(outputs))
        cell = Cell(tuple(self.states.values()), tuple(outputs), "mask" if self.padding else "dense")
        layout = Layout(cell, tuple(reader.arrays), checks=tuple(reader.checks), title="the scan")
        integers: dict[Unknown, Variable] = {u: x for u, x in reader.given.values() if u in layout.unknowns}
        if self.loop.exact.isdisjoint(x for x, _ in reader.values):
            integers[STEPS] = self.loop.steps
        layout = Layout(cell, layout.operands, tuple(integers), layout.checks, layout.title)
        schedule = [self._live] if self.padding else []
        results = Recurrence(layout)(*reader.arrays.values(), *schedule, *integers.values(), return_list=True)
        by_table = run_by_table(Call(layout, results[0].owner.inputs))
        self._tabulated = by_table is not None
        return dict(zip(outputs, by_table or results, strict=True))


def _passes_gradient(variable: Variable, sources: Collection[Variable]) -> bool:
    """Whether the gradient of `variable` reaches one of `sources`."""

    def inputs_of(node: gof.Apply) -> list[Variable]:
        return [] if getattr(node.outputs[0], "dtype", None) in T.discrete_dtypes else value_inputs(node)

    reads = (x for node in nodes_between((), [variable], inputs_of) for x in inputs_of(node))
    return variable in sources or any(x in sources for x in reads)
