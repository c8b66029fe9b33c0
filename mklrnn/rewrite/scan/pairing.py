"""Proves that a scan is Theano's own gradient of a forward scan, and finds what it computes.

Theano's gradient is built again, from the output gradients that the candidate seems to have been given,
and carried on from the scan's inputs to its sources. A variable of the function that equals one of the
results is the gradient for that source, whoever made it.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import theano
import theano.tensor as T
from theano import gof, scalar
from theano.gradient import DisconnectedType
from theano.scan_module.scan_op import Scan

from ...cell.ir.dtypes import FLOATS
from ...compat.pickles.same_step import find_or_append
from ..declined import Declined
from ..graphs import Variable, index_along, made_by, nodes_between
from .loop import Loop, Source
from .projection import Path

_MAX_GUESSES = 64
# Such a scan goes on to be a loop of its own.
MORE_THAN_FIRST = Declined(
    "it is more than the first derivative of a cell", "build it again from the cost with theano.grad"
)


def is_gradient(scan: gof.Apply) -> bool:
    return bool(scan.op.n_mit_mot or scan.op.name.replace("rop_of_", "").startswith("grad_of_"))


def is_tangent(scan: gof.Apply) -> bool:
    return bool(scan.op.name.startswith("rop_of_"))


def forward_of(scan: gof.Apply) -> gof.Apply | None:
    """The scan that a gradient scan claims to belong to: it takes its number of steps from an output."""
    variable = scan.inputs[0]
    while made_by(variable, T.Elemwise, T.Subtensor, T.Shape):
        variable = variable.owner.inputs[0]
    return variable.owner if made_by(variable, Scan) else None


@dataclass(frozen=True)
class Pairing:
    """`terms` are the variables of the function that hold the gradient for each source, if the outputs of
    the forward scan have `output_gradients`. Nothing else needs the gradient scan. Some terms hold only the
    rows that the scan takes of a sequence, which `slices` lead to."""

    output_gradients: dict[int, Variable]
    terms: dict[Source, list[Variable]]
    slices: dict[Variable, Path]

    def part(self, term: Variable, gradient: Variable) -> Variable:
        """The value of `term`, given the gradient for its source."""
        for node, _ in reversed(self.slices.get(term, ())):
            gradient = node.op(gradient, *node.inputs[1:])
        return gradient


class Pairer:
    """Valid until the function's graph changes."""

    def __init__(self, fgraph: gof.FunctionGraph, forward: gof.Apply) -> None:
        self._fgraph, self._forward = fgraph, forward
        self._rebuilt: dict[gof.Apply, tuple[dict[int, Variable], list[Variable]] | None] = {}
        self._numbers: _Numbering | None = None

    def pair(self, loop: Loop, backward: gof.Apply) -> Pairing:
        op = self._forward.op
        # A truncated gradient needs the number of steps beforehand, and the last value of every state.
        if op.truncate_gradient != -1 and (op.as_while or loop.step.lags or is_gradient(self._forward)):
            raise Declined(*MORE_THAN_FIRST.args)
        numbers = self._numbers = self._numbers or _Numbering(self._fgraph)
        if backward not in self._rebuilt:
            self._rebuilt[backward] = self._rebuild(backward, numbers)
        if (rebuilt := self._rebuilt[backward]) is None:
            raise Declined(
                "it is not the gradient that T.grad makes of the forward scan",
                "take the gradient after any change to the graph, such as theano.clone",
            )
        output_gradients, input_gradients = rebuilt
        terms = {}
        slices: dict[Variable, Path] = {}
        for source in loop.sources:
            if getattr(source.variable.type, "dtype", None) not in T.float_dtypes:
                continue
            own = input_gradients[source.position]
            if (gradient := _carried_back(own, source)) is None:
                continue
            if found := numbers.equal_to(gradient):
                terms[source] = found
            elif all(type(node.op) is T.Subtensor for node, _ in source.path):
                # A second derivative adds another term before the gradient is carried through the slices.
                if found := numbers.equal_to(own):
                    terms[source] = found
                    slices |= dict.fromkeys(found, source.path)
        if _is_needed(backward, {term for found in terms.values() for term in found}):
            raise Declined(*MORE_THAN_FIRST.args)
        return Pairing(output_gradients, terms, slices)

    def _rebuild(
        self, backward: gof.Apply, numbers: _Numbering
    ) -> tuple[dict[int, Variable], list[Variable]] | None:
        forward = self._forward
        # Scan's gradient depends on what floatX was when it was taken.
        for dtype in sorted(FLOATS, key=lambda dtype: dtype != theano.config.floatX):
            for given in itertools.islice(_guesses(forward, backward), _MAX_GUESSES):
                arguments = [given.get(i) or DisconnectedType()() for i in range(len(forward.outputs))]
                try:
                    with theano.change_flags(floatX=dtype):
                        gradients = forward.op.L_op(forward.inputs, forward.outputs, arguments)
                except (TypeError, ValueError):  # the types of a wrong guess need not fit
                    continue
                scans = (
                    node for node in nodes_between(self._fgraph.variables, gradients) if type(node.op) is Scan
                )
                if any(backward.outputs[0] in numbers.equal_to(scan.outputs[0]) for scan in scans):
                    return given, gradients
        return None


def _guesses(forward: gof.Apply, backward: gof.Apply) -> Iterator[dict[int, Variable]]:
    """The gradients of the forward outputs that `backward` may have been built from."""
    op = forward.op
    states = len(op.tap_array)
    outputs = states + op.n_nit_sot
    if backward.op.n_mit_mot != states:
        return
    buffers = enumerate(map(_before_reversal, backward.op.outer_mitmot(backward.inputs)))
    of_states = {i: g for i, g in buffers if g is not None}
    # The sequences are: the forward ones, the old states, these gradients, and all forward outputs.
    sequences = backward.op.outer_seqs(backward.inputs)
    sequences = sequences[op.n_seqs + sum(map(len, op.tap_array)) : len(sequences) - outputs + op.n_mit_mot]
    others = [_before_reversal(x.owner.inputs[0]) if made_by(x, T.Subtensor) else None for x in sequences]
    choices = [_outputs_for(g, forward) or range(states, outputs) for g in others]
    likely = [[own[0] for own in choices]] if all(len(own) == 1 for own in choices) else []
    for places in itertools.chain(likely, itertools.combinations(range(states, outputs), len(others))):
        given = of_states | dict(zip(places, others, strict=True))
        if given and all(g is not None and g.ndim == forward.outputs[i].ndim for i, g in given.items()):
            yield given


def _outputs_for(gradient: Variable | None, forward: gof.Apply) -> list[int]:
    """The gradient of a slice is written into zeros like the output that it is for."""
    while gradient is not None and made_by(gradient, scalar.Add, scalar.Second, T.IncSubtensor):
        gradient = gradient.owner.inputs[0]
    return [i for i, output in enumerate(forward.outputs) if output is gradient]


def _before_reversal(variable: Variable) -> Variable | None:
    entry = index_along(variable.owner, 0) if made_by(variable, T.Subtensor) else None
    return variable.owner.inputs[0] if isinstance(entry, slice) and entry.step == -1 else None


def _carried_back(gradient: Variable, source: Source) -> Variable | None:
    """What T.grad makes of the gradient of a scan input on the way to `source`."""
    for node, position in source.path:
        if not isinstance(gradient.type, T.TensorType):
            break
        (output,) = node.outputs
        gradient = gradient if output.dtype in T.discrete_dtypes else gradient.astype(output.dtype)
        gradient = node.op.L_op(node.inputs, node.outputs, [gradient])[position]
    return gradient if isinstance(gradient.type, T.TensorType) else None


def _is_needed(node: gof.Apply, replaced: set[Variable]) -> bool:
    """Whether an output of the function still depends on `node` once `replaced` no longer do."""
    return node in nodes_between(replaced, node.fgraph.outputs)


class _Numbering:
    """Gives equal numbers to variables that are computed in the same way from the same inputs."""

    def __init__(self, fgraph: gof.FunctionGraph) -> None:
        self._numbers: dict[Variable, int] = {}
        self._keys: dict[Hashable, int] = {}
        # Ops are compared and not hashed: the hash of a Scan depends on Theano's settings when it was made.
        self._ops: dict[Hashable, list[gof.Op]] = defaultdict(list)
        self._variables: dict[int, list[Variable]] = defaultdict(list)
        for node in fgraph.toposort():
            for output in node.outputs:
                self._variables[self._number(output)].append(output)

    def equal_to(self, variable: Variable) -> list[Variable]:
        return self._variables[self._number(variable)]

    def _number(self, variable: Variable) -> int:
        for node in list(nodes_between(self._numbers, [variable])):
            application = (type(node.op), *map(self._number, node.inputs))
            place = find_or_append(self._ops[application], node.op)
            for i, output in enumerate(node.outputs):
                self._numbers[output] = self._intern((application, place, i))
        if variable not in self._numbers:
            self._numbers[variable] = self._intern(_leaf_key(variable))
        return self._numbers[variable]

    def _intern(self, key: Hashable) -> int:
        return self._keys.setdefault(key, len(self._keys))


def _leaf_key(variable: Variable) -> Any:
    numeric = isinstance(variable, (T.TensorConstant, theano.scalar.ScalarConstant))
    return ("constant", variable.signature()) if numeric else variable
