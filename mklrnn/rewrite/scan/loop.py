"""What goes into a forward Scan: the user's own arrays, found behind the slices and buffers of `scan`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import theano.tensor as T
from theano import gof, scalar
from theano.compile import DebugMode, MonitorMode
from theano.compile.nanguardmode import NanGuardMode

from ..declined import Declined
from ..graphs import (
    ALL,
    REVERSED,
    Variable,
    constant_of,
    index_along,
    inlined,
    like,
    made_by,
    origin_of_axis,
    shuffled,
    substitute,
)
from ..hoist.draws import is_numpys, is_only_draw
from .lookups import find_lookup
from .projection import Path, Projection, find_projections, is_private, way_to_weights
from .step import Step
from .taps import FirstRows, History


@dataclass(frozen=True, eq=False)
class Source:
    """One use of `variable`, which `path` leads to from input `position` of the scan.

    The replacement is built on `placeholder`, so that each use has a gradient of its own.
    """

    variable: Variable
    placeholder: Variable
    position: int
    path: Path


@dataclass(frozen=True)
class Loop:
    """A forward scan in terms of its sources.

    carried    for each output of the scan, the inputs of `step` that hold it 1, 2 and more steps later
    first_rows  for each output with taps, the values before the first step, oldest first
    arguments  the variable of the function for each placeholder
    """

    node: gof.Apply
    step: Step
    sources: list[Source]
    carried: list[list[Variable]]
    first_rows: list[Variable]
    arguments: dict[Variable, Variable]
    has_projections: bool
    has_lookups: bool


def undo_scan(node: gof.Apply, readers: Collection[gof.Apply] = (), to_tables: bool = False) -> Loop:
    """If `readers` is given, a projection that only these scans read becomes a part of the step. With
    `to_tables`, the source of a sequence that is looked up in a table is that table."""
    if has_own_mode(node.op):
        raise Declined("its own mode inspects the step, or excludes 'mklrnn'", "pass no mode to theano.scan")
    return Undoing(node).loop(readers, to_tables)


class Undoing:
    def __init__(self, node: gof.Apply) -> None:
        self.node = node
        self.sources: list[Source] = []
        self.sequences: dict[Variable, Variable] = {}
        self.invariants: dict[Variable, Variable] = {}
        self.others: dict[Variable, Variable] = {}  # the variable for each placeholder of indices or sizes
        self.has_lookups = False
        self._originals: dict[Variable, Variable] = {}  # the function's own variable, for each stand-in
        self._expansions: dict[Variable, Variable] = {}
        # For the time axis of each of the user's sequences, and of each of the step's, an equally long axis.
        self._time_axes: dict[tuple[Variable, int], tuple[Variable, int]] = {}
        self._lengths: dict[Variable, tuple[Variable, int]] = {}

    def loop(self, readers: Collection[gof.Apply], to_tables: bool) -> Loop:
        node, op = self.node, self.node.op
        if any(rows is not node.inputs[0] for rows in op.outer_nitsot(node.inputs)):
            raise Declined(*NOT_FROM_SCAN)
        self._add_inputs(readers, to_tables)
        initial: dict[Variable, Variable] = {}
        generators: dict[Variable, Variable] = {}
        updates: dict[Variable, Variable] = {}
        inners = iter(op.inputs[op.n_seqs :])
        reads = [{-tap: next(inners) for tap in taps} for taps in op.tap_array]
        rows = [self._first_rows(1 + op.n_seqs + i, i < op.n_mit_sot) for i in range(len(reads))]
        history = History()
        chains = [history.chain(read, own) for read, own in zip(reads, rows, strict=True)]
        copies = self._expansions | history.taps
        results = [substitute(x, copies) for x in op.outputs] if copies else list(op.outputs)
        results = inlined(results)
        until = results.pop() if op.as_while else None
        carried: list[list[Variable]] = [[] for _ in results]
        for i, chain in enumerate(chains):
            carried[i] = list(chain)
            (generators if is_only_draw(results[i], carried[i][0], results) else initial).update(chain)
            updates.update(zip(carried[i], [results[i], *carried[i]], strict=False))
        for k, inner in enumerate(op.inner_shared(op.inputs)):
            i = len(op.tap_array) + op.n_nit_sot + k
            if not is_numpys(inner):
                raise Declined(
                    "the step updates a shared object that is no tensor", "keep that state in a tensor"
                )
            generators[inner] = self._source(1 + op.n_seqs + len(op.tap_array) + k, ())
            carried[i], updates[inner] = [inner], results[i]

        steps = T.lscalar("n_steps")
        exact = frozenset(x for x, axis in self._lengths.items() if axis == self._axis_of(node.inputs[0]))
        step = Step(
            steps=steps,
            results=results,
            sequences=self.sequences,
            exact=exact,
            initial=initial,
            generators=generators,
            updates=updates,
            invariants=self.invariants,
            until=until,
            length_of=self.length_of,
        )
        arguments = {steps: like(self._count(node.inputs[0]), steps), **self.others}
        arguments |= {source.placeholder: source.variable for source in self.sources}
        return Loop(
            node=node,
            step=history.added_to(step),
            sources=self.sources,
            carried=carried,
            first_rows=[own.stacked(max(read)) for read, own in zip(reads, rows, strict=True)],
            arguments=arguments,
            has_projections=bool(self._expansions),
            has_lookups=self.has_lookups,
        )

    def length_of(self, variable: Variable, axis: int) -> object:
        """A token for an axis of an expression of the placeholders. Axes with one token are equally long."""
        variable, axis = origin_of_axis(variable, axis)
        if variable in self._originals:
            return self.length_of(self._originals[variable], axis)
        if made_by(variable, T.Alloc):
            size = variable.owner.inputs[1 + axis]
            origin = self._axis_of(size)
            return self.length_of(*origin) if origin else size
        return variable, axis

    def _add_inputs(self, readers: Collection[gof.Apply], to_tables: bool) -> None:
        node, op = self.node, self.node.op
        for position, inner in enumerate(op.inner_seqs(op.inputs), 1):
            self._add_sequence(position, inner, readers, to_tables)
        non_sequences = op.inner_non_seqs(op.inputs)
        for position, inner in enumerate(non_sequences, len(node.inputs) - len(non_sequences)):
            self.invariants[inner] = self._source(position, ())

    def _source(self, position: int, path: Path) -> Variable:
        variable = self._end(position, path)
        placeholder = variable.type(_name(variable))
        self.sources.append(Source(variable, placeholder, position, path))
        self._originals[placeholder] = variable
        return placeholder

    def _looked_up(self, position: int, path: Path) -> Variable | None:
        variable = self._end(position, path)
        if (lookup := find_lookup(variable)) is None:
            return None
        indices = lookup.indices.type()
        self.others[indices], self.has_lookups = lookup.indices, True
        rows = like(self._source(position, path + lookup.path).take(indices, axis=0), variable)
        rows.name, self._originals[rows] = _name(variable), variable
        return rows

    def _end(self, position: int, path: Path) -> Variable:
        node, i = path[-1] if path else (self.node, position)
        return node.inputs[i]

    def _add_sequence(
        self, position: int, inner: Variable, readers: Collection[gof.Apply], to_tables: bool
    ) -> None:
        # `scan` passes x[0:][:n_steps], with [::-1] between the two if it goes backwards.
        path: Path = ()
        backwards = False
        for expected in ("first steps", REVERSED, ALL):
            variable = self._end(position, path)
            entry = index_along(variable.owner, 0) if made_by(variable, T.Subtensor) else None
            if entry == expected or (expected == "first steps" and self._takes_first_steps(entry)):
                path += ((variable.owner, 0),)
                backwards ^= expected == REVERSED
        variable = self._end(position, path)
        own_axis = origin_of_axis(variable, 0)
        join, projections = find_projections(variable) if readers else (None, [])
        if (
            not projections
            or own_axis in self._time_axes
            or not all(is_private(p, readers) for p in projections)
        ):
            self._add_array(inner, self._array(position, path, to_tables), 0, backwards)
            self._lengths[inner] = self._time_axes.setdefault(own_axis, own_axis)
            return
        values = []
        for projection in projections:
            array = self._array(position, path + projection.path, to_tables)
            if projection.unfolding is None:
                self._time_axes.setdefault(own_axis, origin_of_axis(projection.source, projection.time_axis))
            else:
                sizes = projection.unfolding.type()
                self.others[sizes] = projection.unfolding
                array = array.reshape([sizes[0], sizes[1], array.shape[1]])
            x = self._add_array(None, array, projection.time_axis, backwards != projection.reversed)
            x.name, self._lengths[x] = _name(projection.source), self._time_axes.get(own_axis, own_axis)
            values.append(self._projected(position, path, projection, x))
        self._expansions[inner] = like(T.concatenate(values, inner.ndim - 1) if join else values[0], inner)

    def _array(self, position: int, path: Path, to_tables: bool) -> Variable:
        array = self._looked_up(position, path) if to_tables else None
        return self._source(position, path) if array is None else array

    def _add_array(
        self, inner: Variable | None, array: Variable, time_axis: int, backwards: bool
    ) -> Variable:
        """Returns the variable for a step of `array`, which is `inner` or a new one."""
        array = shuffled(array, [time_axis, *(axis for axis in range(array.ndim) if axis != time_axis)])
        inner = T.TensorType(array.dtype, array.broadcastable[1:])() if inner is None else inner
        self.sequences[inner] = array[::-1] if backwards else array
        return inner

    def _takes_first_steps(self, entry: object) -> bool:
        if not isinstance(entry, slice) or (entry.start, entry.step) != (None, None) or entry.stop is None:
            return False
        steps = self.node.inputs[0]
        if isinstance(entry.stop, int):
            return bool(entry.stop == constant_of(steps))
        return made_by(entry.stop, T.ScalarFromTensor) and entry.stop.owner.inputs[0] is steps

    def _projected(self, position: int, before: Path, projection: Projection, value: Variable) -> Variable:
        """`projection` of one step's `value`."""
        for place in projection.arithmetic:
            node, followed = projection.path[place]
            args = [value] * len(node.inputs)
            for i in range(len(args)):
                if i != followed:
                    is_product = type(node.op) is T.basic.Dot
                    way = way_to_weights(node) if is_product else ((node, i),)
                    source = self._source(position, (*before, *projection.path[:place], *way))
                    outer = source if is_product else shuffled(source, [source.ndim - 1])
                    args[i] = outer.type(source.name)
                    self.invariants[args[i]] = outer
            value = node.op(*args)
        return value

    def _first_rows(self, position: int, has_taps: bool) -> FirstRows:
        # `scan` passes empty((n_steps + len(rows), ...)) with its first rows set. Without taps those are
        # unbroadcast(initial[None], 0).
        buffer = self.node.inputs[position]
        if not self._has_row_for_each_step(buffer, has_taps):
            raise Declined(*NOT_FROM_SCAN)
        path: Path = ()
        if made_by(buffer, T.IncSubtensor) and buffer.owner.op.set_instead_of_inc:
            path, row = ((buffer.owner, 1),), buffer.owner.inputs[1]
            padded = row.owner.inputs[0] if made_by(row, T.Rebroadcast) and not has_taps else row
            if made_by(padded, T.DimShuffle) and padded is not row:
                if list(padded.owner.op.new_order) == ["x", *range(buffer.ndim - 1)]:
                    return FirstRows(
                        self._source(position, (*path, (row.owner, 0), (padded.owner, 0))), False
                    )
        return FirstRows(self._source(position, path), True)

    def _has_row_for_each_step(self, buffer: Variable, has_taps: bool) -> bool:
        """Whether `buffer` is as `scan` made it, or is a direction for one in `Rop`."""
        while made_by(buffer, T.IncSubtensor, T.Rebroadcast, scalar.Second):
            buffer = buffer.owner.inputs[0]
        if not made_by(buffer, T.AllocEmpty, T.Alloc):
            return False
        rows = buffer.owner.inputs[-buffer.ndim]
        if not made_by(rows, scalar.Add) or len(rows.owner.inputs) != 2:
            return False
        steps, extra = rows.owner.inputs
        if steps is not self.node.inputs[0] or not made_by(extra, T.Subtensor):
            return False
        if not made_by(extra.owner.inputs[0], T.Shape):
            return False
        first = extra.owner.inputs[0].owner.inputs[0]
        if has_taps:
            return made_by(first, T.Subtensor)
        return made_by(first, T.Rebroadcast) and first.owner.inputs[0].broadcastable[0]

    def _axis_of(self, count: Variable) -> tuple[Variable, int] | None:
        """The axis whose length `count` is, if it is one."""
        if not (made_by(count, T.Subtensor) and made_by(count.owner.inputs[0], T.Shape)):
            return None
        axis = index_along(count.owner, 0)
        if not isinstance(axis, int):
            return None
        origin = origin_of_axis(count.owner.inputs[0].owner.inputs[0], axis)
        return self._time_axes.get(origin, origin)

    def _count(self, steps: Variable) -> Variable:
        """`steps`, without mention of slices and projections that are no longer computed."""
        if made_by(steps, scalar.Minimum):
            return T.minimum(*map(self._count, steps.owner.inputs))
        axis = self._axis_of(steps)
        return axis[0].shape[axis[1]] if axis else steps


NOT_FROM_SCAN = (
    "its buffers are not the ones that theano.scan makes",
    "compile the graph as theano.scan returned it",
)


def has_own_mode(op: gof.Op) -> bool:
    excluded = getattr(getattr(op.mode, "provided_optimizer", None), "exclude", ())
    return isinstance(op.mode, (MonitorMode, DebugMode, NanGuardMode)) or "mklrnn" in excluded


def _name(variable: Variable) -> str | None:
    """The user's name for `variable`, or for what it is a view of."""
    while not variable.name and made_by(variable, T.DimShuffle, T.Reshape, T.Rebroadcast):
        variable = variable.owner.inputs[0]
    return variable.name
