"""A gradient scan as a loop of its own, for where it is more than the gradient of a fused scan.

That is so if it is differentiated again, if the gradient of a state is read at every step, or if no cell has
that gradient. Such a scan has three kinds of output. It updates the gradients of states in a window that
slides over a buffer (a "mit-mot"), it adds up those of non-sequences, and it writes those of sequences.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import theano.tensor as T
from theano import gof
from theano.scan_module.scan_op import Scan

from ...compat.repairs.scan_derivatives import has_stock_fault, is_higher_derivative
from ...ops.called import Unfused
from ..declined import Declined
from ..graphs import (
    REVERSED,
    Variable,
    constant_of,
    index_along,
    inlined,
    like,
    made_by,
    nodes_between,
    reads_shape_only,
    value_inputs,
)
from .loop import NOT_FROM_SCAN, Loop, Undoing, has_own_mode
from .pairing import forward_of
from .replays import with_replays
from .step import Step
from .sums import Sums, summands

# Leaves a step only values of fixed shapes, given an input with the shape of each result.
Prepare = Callable[[Step, Sequence[Variable]], Step]


@dataclass(frozen=True)
class GradientLoop(Loop):
    """The formulas are in the placeholders, in the states of the step, which stand for their last values, and
    in `histories`, which stand for those of the step's results.

    outputs  the formula for each output of the scan that is read, but for the sums
    sums     the formula for the last row of each of those that is read
    fits     what must be true, or the scan would raise an error
    """

    histories: Mapping[Variable, int]
    outputs: Mapping[int, Variable]
    sums: Mapping[int, Variable]
    fits: Sequence[Variable]


def can_be_a_loop(scan: gof.Apply) -> bool:
    """Whether a gradient scan is as `theano.grad` makes it. Its forward scan must be there."""
    forward, op = forward_of(scan), scan.op
    if forward is None or op.as_while or op.n_mit_sot or op.n_shared_outs:
        return False
    counts = [scan.inputs[0]] if forward.op.as_while else [scan.inputs[0], forward.inputs[0]]
    has_rows = op.truncate_gradient != -1 or all(rows in counts for rows in op.outer_nitsot(scan.inputs))
    return has_rows and not (has_stock_fault(op) or has_own_mode(op))


def last_rows(output: Variable) -> list[Variable]:
    cuts = (client for client, position in output.clients if client != "output" and position == 0)
    return [cut.outputs[0] for cut in cuts if type(cut.op) is T.Subtensor and index_along(cut, 0) == -1]


def undo_gradient(node: gof.Apply, prepare: Prepare) -> GradientLoop:
    return _GradientUndoing(node).gradient_loop(prepare)


class _GradientUndoing(Undoing):
    def __init__(self, node: gof.Apply) -> None:
        super().__init__(node)
        self.steps = T.lscalar("n_steps")
        self.initial: dict[Variable, Variable] = {}
        self.updates: dict[Variable, Variable] = {}
        self.lags: dict[Variable, int] = {}
        self.is_truncated = node.op.truncate_gradient != -1
        self.results: list[Variable] = []
        self.models: list[Variable] = []
        self.histories: dict[Variable, int] = {}

    def gradient_loop(self, prepare: Prepare) -> GradientLoop:
        node, op = self.node, self.node.op
        self._add_inputs((), to_tables=False)
        inners, written = iter(op.inputs[op.n_seqs :]), iter(with_replays(self, inlined(op.outputs)))
        outputs, terms, fits = {}, {}, []
        for i in range(op.n_mit_mot):
            first = min(op.tap_array[i])
            old = {tap - first: next(inners) for tap in op.tap_array[i]}
            new = {tap - first: next(written) for tap in op.mit_mot_out_slices[i]}
            outputs[i] = self._buffer(1 + op.n_seqs + i, old, new)
            if self.is_truncated and is_higher_derivative(op):
                fits.append(node.inputs[1 + op.n_seqs + i].shape[0] - max(old) <= op.truncate_gradient)
        for i in range(op.n_mit_mot, op.n_mit_mot + op.n_sit_sot):
            terms[i] = self._terms(i, next(inners), next(written))
        # Each `Rop` repeats the gradients of the forward scan's sequences, which are the first inputs.
        sequences = op.n_nit_sot // 2 ** op.name.partition("grad_of_")[0].count("rop_of_")
        for i, result in enumerate(written, op.n_mit_mot + op.n_sit_sot):
            if node.outputs[i].clients:
                sequence = op.inputs[(i - op.n_mit_mot - op.n_sit_sot) % sequences]
                outputs[i] = self._padded(self._history(result, sequence), node.inputs[1 + op.n_seqs + i])

        step = Step(
            steps=self.steps,
            results=[*self.results, *self.updates.values()],
            sequences=self.sequences,
            initial=self.initial,
            updates=self.updates,
            invariants=self.invariants,
            length_of=self.length_of,
            lags=self.lags,
        )
        whole = replace(step, results=[*step.results, *(term for own in terms.values() for term in own)])
        read = {x for each in nodes_between((), whole.roots, value_inputs) for x in value_inputs(each)}
        if not read.union(whole.roots).isdisjoint(op.inner_sitsot(op.inputs)):
            raise Declined(*NOT_FROM_SCAN)
        zeros = dict(enumerate(op.inner_sitsot(op.inputs), op.n_mit_mot))
        models = [*self.models, *self.updates, *(zeros[i] for i, own in terms.items() for _ in own)]
        whole = prepare(whole.replacing(self._expansions), models)
        prepared = iter(whole.results[len(step.results) :])
        terms = {i: [next(prepared) for _ in own] for i, own in terms.items()}
        step = replace(whole, results=whole.results[: len(step.results)])
        sums = Sums(whole)
        totals = {i: sums.of_all(own, self.invariants[zeros[i]]) for i, own in terms.items() if own}
        step = sums.added_to(step)
        self.histories |= {history: step.results.index(x) for x, history in sums.histories.items()}
        arguments = {self.steps: like(node.inputs[0], self.steps), **self.others}
        return GradientLoop(
            node=node,
            step=step,
            sources=self.sources,
            carried=[],
            first_rows=[],
            arguments=arguments | {source.placeholder: source.variable for source in self.sources},
            has_projections=False,
            has_lookups=False,
            histories=self.histories,
            outputs=outputs,
            sums=totals,
            fits=fits,
        )

    def _history(self, result: Variable, model: Variable) -> Variable:
        history = T.TensorType(result.dtype, (False, *result.broadcastable))()
        self.histories[history] = len(self.results)
        self.results.append(result)
        self.models.append(model)
        return history

    def _padded(self, history: Variable, rows: Variable) -> Variable:
        """With zeros for the steps that a truncated gradient does not take."""
        if not self.is_truncated:
            return history
        self.others[count := rows.type()] = rows
        zeros = T.zeros(
            [count - self.steps, *(history.shape[i] for i in range(1, history.ndim))], history.dtype
        )
        return T.concatenate([history, zeros])

    def _buffer(self, position: int, old: Mapping[int, Variable], new: Mapping[int, Variable]) -> Variable:
        """Step t reads rows t + k into `old[k]`, and sets them to `new[k]`. The last row of that window comes
        from a sequence, the first goes to a history, and the others are carried to the next tap."""
        depth = max(old)
        if not set(new) <= set(old):
            raise Declined(*NOT_FROM_SCAN)
        terms = [term for x in new.values() for term in summands(x) if term not in old.values()]
        if all(constant_of(x) == 0 for x in (self.node.inputs[position], *terms)):
            # Such is the gradient of an integer, as of the state of a generator.
            self.others[zeros := self.node.inputs[position].type()] = self.node.inputs[position]
            self.invariants |= {x: like(zeros[0], x) for x in old.values()}
            return zeros
        is_passed_on = depth == 1 and list(new) == [1] and Counter(summands(new[1])) == Counter(old.values())
        if is_passed_on and not self.is_truncated and (row := self._only_row(position)) is not None:
            # The gradient of a sum is the same at every step, so a cell can take it for weights.
            self.invariants |= {old[0]: like(row, old[0]), old[1]: like(row.zeros_like(), old[1])}
            return T.alloc(row, self.steps + 1, *(row.shape[axis] for axis in range(row.ndim)))
        buffer = self._source(position, ())
        self.sequences[old[depth]] = buffer[depth:]
        after = {k: like(new.get(k, x), x) for k, x in old.items()}
        rows = [self._history(after[0], old[depth])]
        for low, high in itertools.pairwise(sorted(old)):
            state, lag = old[low], high - low
            if lag == 1:
                self.initial[state] = like(buffer[low], state)
                rows.append(T.shape_padleft(state))
            else:
                # The first steps read the buffer, and the others what was written `lag` steps before.
                state, early, is_early = state.type(), state.type(), T.TensorType("bool", ())()
                self.sequences |= {early: buffer[low:], is_early: T.arange(self.steps) < lag}
                self.initial[state], self.lags[state] = like(buffer[low].zeros_like(), state), lag
                self._expansions[old[low]] = like(T.switch(is_early, early, state), state)
                rows.append(
                    T.concatenate([buffer[low:high], self._history(after[high], old[depth])[-lag:]])[-lag:]
                )
            self.updates[state] = like(after[high], state)
        if self.is_truncated:
            rows.append(buffer[self.steps + depth :])
        return T.concatenate(rows)

    def _only_row(self, position: int) -> Variable | None:
        """The first row of a buffer, if all the others are zeros."""
        buffer = self.node.inputs[position]
        if constant_of(buffer) == 0:
            return self._zero_row(buffer)
        if not made_by(buffer, T.Subtensor) or index_along(buffer.owner, 0) != REVERSED:
            return None
        rows = buffer.owner.inputs[0]
        if not made_by(rows, T.IncSubtensor) or constant_of(rows.owner.inputs[0]) != 0:
            return None
        is_last = (
            index_along(rows.owner, 0) == -1 and rows.owner.inputs[1].broadcastable == rows.broadcastable[1:]
        )
        return (
            T.cast(self._source(position, ((buffer.owner, 0), (rows.owner, 1))), rows.dtype)
            if is_last
            else None
        )

    def _zero_row(self, zeros: Variable) -> Variable:
        row = zeros[0]
        self.others[placeholder := row.type()] = row
        return placeholder

    def _terms(self, i: int, old: Variable, new: Variable) -> list[Variable]:
        """What a step adds to output `i`, if anything reads that sum."""
        output, zeros = self.node.outputs[i], self.node.inputs[1 + self.node.op.n_seqs + i]
        lasts, terms = last_rows(output), list(summands(new))
        if constant_of(zeros) != 0 or _has_readers(output, lasts) or (lasts and old not in terms):
            raise Declined(*NOT_FROM_SCAN)
        if old.owner is None:
            self.invariants[old] = like(self._zero_row(zeros), old)
        if not lasts:
            return []
        terms.remove(old)
        return terms or [old.zeros_like()]


def _has_readers(variable: Variable, ignored: Collection[Variable]) -> bool:
    """Whether the values matter to anything. A gradient scan is also given outputs that it never reads."""
    for client, position in variable.clients:
        if client == "output":
            return True
        if reads_shape_only(client, position) or client.outputs[0] in ignored:
            continue
        op = client.op.scan if type(client.op) is Unfused else client.op
        if made_by(client.outputs[0], T.Subtensor):
            is_read = _has_readers(client.outputs[0], ignored)
        elif type(op) is Scan and 0 < position <= op.n_seqs:
            inner, step = op.inputs[position - 1], nodes_between((), op.outputs, value_inputs)
            is_read = inner in op.outputs or any(inner in value_inputs(node) for node in step)
        else:
            is_read = True
        if is_read:
            return True
    return False
