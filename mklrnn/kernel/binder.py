"""Checks the arguments of a call and plans it. The binding asks for this at shapes that it has not seen."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from ..cell.ir.layout import Layout
from ..cell.ir.sizes import BATCH, evaluate
from .build import machine
from .lower.plan import Plan, make_plan
from .variants import Variants

_MAX_PLANS = 512


class Bound(NamedTuple):
    """What the binding needs to know of one set of shapes."""

    plan_address: int
    steps: int
    batch: int
    output_shapes: tuple[tuple[int, ...], ...]
    input_axes: tuple[bytes, ...]
    output_axes: tuple[bytes, ...]
    plan: Plan


class Binder:
    """If it `looks_ahead`, its next plan also compiles the variants for long calls of those widths."""

    looks_ahead = False

    def __init__(self, layout: Layout, dtype: str, variants: Variants) -> None:
        self._layout, self._dtype, self._variants = layout, dtype, variants
        self._plans: dict[tuple[int, ...], tuple[Layout, Plan]] = {}

    def bind(self, inputs: Sequence[Any], may_take_all: bool = True) -> Bound:
        """The binding says whether a cell with a mask `may_take_all` tokens."""
        sizes = self._layout.bind_arrays(inputs, self._dtype)
        key = may_take_all, *self._variants.key(sizes)
        if (planned := self._plans.get(key)) is None:
            self._layout.check_widths(sizes)
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            if self.looks_ahead:
                self.looks_ahead = False
                self._variants.build_runs(sizes)
            layout, program, kernels = self._variants.choose(sizes, may_take_all)
            plan = make_plan(program, layout.arrays, kernels, sizes, machine.has_slow_denormals())
            planned = self._plans[key] = layout, plan
        layout, plan = planned
        outputs = [out.operand for out in layout.cell.outputs]
        return Bound(
            plan.address,
            sizes[layout.cell.extent],
            sizes[BATCH],
            tuple(tuple(evaluate(size, sizes) for size in array.shape) for array in outputs),
            tuple(array.axes.encode() for array in layout.arrays),
            tuple(array.axes.encode() for array in outputs),
            plan,
        )

    def refuse(self, inputs: Sequence[Any]) -> NoReturn:
        """Say what is wrong with a schedule or with keys that the runtime refused."""
        self._layout.check_integers(inputs, self._layout.bind_arrays(inputs, self._dtype))
        raise RuntimeError(f"{self._layout.arrays[-1].name} was changed by another thread during the call")
