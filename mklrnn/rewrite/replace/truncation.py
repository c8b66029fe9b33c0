"""`truncate_gradient`: the last steps run by themselves, and no gradient reaches the steps before them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import theano.tensor as T
from theano.gradient import disconnected_grad

from ..graphs import Variable, like
from ..scan.step import Step
from .replacement import Replacement, replace_step


def replace_truncated(
    step: Step,
    guarded: bool,
    differentiated: Collection[Variable],
    chains: Sequence[Sequence[Variable]],
    kept: int,
) -> Replacement:
    """Each of `chains` holds one result 1, 2 and more steps later."""
    count = T.maximum(step.steps - kept, 0)
    early = replace_step(
        replace(step, steps=count, sequences={x: a[:count] for x, a in step.sequences.items()}), guarded
    )

    initial = dict(step.initial)
    for chain in chains:
        for lag, x in enumerate(chain):
            if x in initial and x in early.finals:
                # After few early steps, this is still one of the user's values, which gets its gradient.
                own = (
                    T.stack([step.initial[y] for y in chain])[T.maximum(lag - count, 0)]
                    if lag
                    else initial[x]
                )
                initial[x] = like(T.switch(count > lag, disconnected_grad(early.finals[x]), own), x)
    rest = replace(
        step,
        steps=step.steps - count,
        sequences={x: array[count:] for x, array in step.sequences.items()},
        initial=initial,
        generators={x: early.finals[x] for x in step.generators},
    )
    late = replace_step(rest, guarded, differentiated)
    histories = [
        None if first is None else T.concatenate([disconnected_grad(first), second])
        for first, second in zip(early.histories, late.histories, strict=True)
    ]
    return replace(late, histories=histories, summary=[f"gradient of the last {kept} steps", *late.summary])
