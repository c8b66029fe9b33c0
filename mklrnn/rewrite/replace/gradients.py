"""The gradients of a replacement, where they are sure to be those of the scan."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator

import theano
import theano.tensor as T
from theano.gradient import GradClip, NullTypeGradError

from ..declined import Declined
from ..graphs import Variable, constant_of, has_linear_gradient, like, nodes_between, value_inputs
from ..scan.inner import with_inner_steps
from ..scan.loop import Loop
from ..scan.pairing import Pairing
from ..scan.step import Step
from .replacement import Replacement
from .views import gradient_terms, without_reversed_copy


def gradient_replacements(
    loop: Loop, replacement: Replacement, pairing: Pairing
) -> Iterator[tuple[Variable, Variable]]:
    """(old, new) for each term of `pairing`."""
    for step in with_inner_steps(loop.step):
        _check_clipping(step)
        _check_invariants(step)
    known: OrderedDict[Variable, Variable] = OrderedDict()
    for i, gradient in pairing.output_gradients.items():
        if loop.node.outputs[i].dtype in T.float_dtypes:
            for variable, term in gradient_terms(loop, replacement, i, gradient):
                # A known gradient hides what else flows into its variable, so each gets a copy of its own.
                known[variable.copy()] = like(term, variable)
    placeholders = [source.placeholder for source in pairing.terms]
    if not known:
        raise Declined("only integers of the scan have a gradient", "wrap them in disconnected_grad")
    try:
        gradients = theano.grad(None, placeholders, known_grads=known, disconnected_inputs="ignore")
    except NullTypeGradError as error:
        raise Declined(f"a part of the step has no gradient outside the scan: {error}") from error
    for terms, gradient in zip(pairing.terms.values(), gradients, strict=True):
        for term in terms:
            yield term, pairing.part(term, without_reversed_copy(gradient))


def _check_clipping(step: Step) -> None:
    for op in (node.op for node in step.nodes if type(node.op) is GradClip):
        low, high = (constant_of(T.as_tensor_variable(b)) for b in (op.clip_lower_bound, op.clip_upper_bound))
        if low is None or high is None or not low <= 0 <= high:
            raise Declined("the bounds of a grad_clip are not constants around 0", "clip to such bounds")


def _check_invariants(step: Step) -> None:
    """Scan takes the gradient of an invariant at each step, and we take it once, of the sum."""
    for node in nodes_between((), step.roots, value_inputs):
        differentiable = any(getattr(x.type, "dtype", None) in T.float_dtypes for x in node.outputs)
        if differentiable and node.outputs[0] not in step.varying and not has_linear_gradient(node):
            raise Declined(
                f"the step applies {node.op} to a value that is the same at every step, "
                "and the gradient of that may not add up over the steps",
                "compute the value before the scan, and pass it in non_sequences",
            )
