"""Orders the work of a cell into stages: batches of products, and kernels between them.

A kernel takes one token at a time through a sequence of loop nests. Within a nest, values pass in
registers; between the nests of a kernel, through scratch that stays in the cache.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...cell.ir.description import Cell
from ...cell.ir.equalities import Equalities
from ...cell.ir.nodes import Node, descendants, walk
from ...cell.ir.sizes import Size
from ...cell.primitives import is_pointwise
from ...cell.verify import fits
from .abi import Lifetime, Phase
from .prepare import PASSES, access, is_computed, is_stored_in_place, widen_sums
from .work import Addend, Target, Work, list_work, phases_of


class Slot(NamedTuple):
    """Even stages of a phase are products, and odd ones kernels, whose nests go by `level`."""

    stage: int
    level: int = 0


class Stage(NamedTuple):
    """Products, in one list, or the nests of a kernel."""

    phase: Phase
    nests: list[list[Work]]

    @property
    def work(self) -> list[Work]:
        return [work for nest in self.nests for work in nest]

    @property
    def is_kernel(self) -> bool:
        return not self.nests[0][0].is_product


@dataclass(frozen=True)
class Program:
    """`lifetimes` has the values that pass between stages, and `local` those that pass only between the nests
    of one kernel. Nothing but the next step reads `for_next_step`. `real` is the engine's dtype.
    A program `in_runs` is one kernel; see `runs`."""

    cell: Cell
    real: str
    stages: Sequence[Stage]
    addends: Sequence[Addend]
    lifetimes: Mapping[Node, Lifetime]
    local: frozenset[Node]
    recurrent: frozenset[Node]
    for_next_step: frozenset[Node]
    sizes: Equalities
    in_runs: bool

    @property
    def kernels(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.is_kernel]


def is_hoisted(work: Work, left: Node, recurrent: frozenset[Node]) -> bool:
    """Whether this term of a product in the loop is computed ahead of it."""
    return work.is_product and work.phase == Phase.STEP and left not in recurrent


def lower(
    cell: Cell, real: str, wide_sums: bool = False, fixed: Sequence[tuple[Size, int]] | None = None
) -> Program:
    """With sizes that are `fixed`, the program is in runs."""
    in_runs = fixed is not None
    cell = widen_sums(cell.in_dtype(real)) if wide_sums else cell.in_dtype(real)
    pairs = (zip(fit.part, fit.whole, strict=True) for _, fit in fits(cell) if fit.window is None)
    sizes = Equalities([*(pair for some in pairs for pair in some), *(fixed or ())])
    for rewrite in PASSES:
        cell = rewrite(cell)
    phases = dict.fromkeys(cell.nodes, Phase.STEP) if in_runs else phases_of(cell)
    work, addends = list_work(cell, phases, adds_after=not in_runs)
    stages = _stages(work, sizes)
    recurrent = frozenset(descendants(cell.nodes, (s.node for s in cell.states)))

    # What the loop itself reads, and in which phase.
    kept = [(s.node, Phase.STEP) for s in cell.states] + [(addend.value, Phase.AFTER) for addend in addends]
    kept += [(cell.until, Phase.STEP)] if cell.until else []
    written = [cell.until] if cell.until else []
    for out in cell.outputs:
        for value in out.values:
            value = cell.state_of[value].update if out.kind == "final" else value
            written.append(value)
            if is_stored_in_place(out) or out.kind != "write":
                kept.append((value, phases[value] if is_stored_in_place(out) else Phase.AFTER))
    lifetimes, local = _lifetimes(cell, stages, kept, phases, recurrent)
    for_next_step = recurrent.difference(walk(written))
    return Program(cell, real, stages, addends, lifetimes, local, recurrent, for_next_step, sizes, in_runs)


def _flows(arg: Node, maker: Work, reader: Work) -> bool:
    """Whether `reader` could take `arg` from a register."""
    alike = arg.rank == reader.value.rank and maker.item_size == reader.item_size
    return reader.is_loop and is_pointwise(arg) and alike


def _slots(listed: Sequence[Work]) -> dict[Work, Slot]:
    """All as early as can be, but pointwise values as late, so that few have to go through memory."""
    slots: dict[Work, Slot] = {}
    makers: dict[Target, list[Work]] = defaultdict(list)
    readers: dict[Work, list[tuple[Work, bool]]] = defaultdict(list)
    for work in listed:
        earliest = Slot(0)
        for arg in work.reads:
            for maker in makers[access(arg).base]:
                if maker.phase == work.phase:
                    flows = _flows(arg, maker, work)
                    readers[maker].append((work, flows))
                    stage, level = slots[maker]
                    apart = work.is_product or maker.is_product
                    earliest = max(earliest, Slot(stage + 1) if apart else Slot(stage, level + (not flows)))
        slots[work] = earliest if earliest.stage % 2 != work.is_product else Slot(earliest.stage + 1)
        makers[work.target].append(work)

    def latest(own: Slot, reader: Work, flows: bool) -> Slot:
        stage, level = slots[reader]
        before = Slot(stage - 1) if reader.is_product else Slot(stage, level - 1)
        return slots[reader] if flows else own if own.stage == before.stage else before

    for work in reversed(listed):
        if work.window is None and work.is_loop and readers[work]:
            slots[work] = min(latest(slots[work], *reader) for reader in readers[work])
    return slots


def _stages(listed: Sequence[Work], sizes: Equalities) -> list[Stage]:
    slots = _slots(listed)
    groups: dict[tuple[Phase, int], dict[object, list[Work]]] = defaultdict(lambda: defaultdict(list))
    for work in sorted(listed, key=lambda work: (work.phase, slots[work])):
        domain = tuple(map(sizes.simplest, work.value.shape))
        nest = (
            None if work.is_product else (slots[work].level, domain, work.item_size) if work.is_loop else work
        )
        groups[work.phase, slots[work].stage][nest].append(work)
    return [Stage(phase, list(nests.values())) for (phase, _), nests in groups.items()]


def _lifetimes(
    cell: Cell,
    stages: Sequence[Stage],
    kept: list[tuple[Node, Phase]],
    phases: Mapping[Node, Phase],
    recurrent: frozenset[Node],
) -> tuple[dict[Node, Lifetime], frozenset[Node]]:
    made: dict[Target, set[int]] = defaultdict(set)
    for i, stage in enumerate(stages):
        for work in stage.work:
            made[work.target].add(i)
    local = set()
    for i, stage in enumerate(stages):
        for nest in stage.nests:
            registers = {work.value for work in nest if work.window is None and work.is_loop}
            for work in nest:
                for arg in (arg for arg in work.reads if arg not in registers):
                    base = access(arg).base
                    if stage.is_kernel and made[base] == {i}:
                        local.add(base)
                    else:
                        kept.append((base, Phase.BEFORE if is_hoisted(work, arg, recurrent) else stage.phase))
                if any(is_hoisted(work, left, recurrent) for left in work.reads):
                    kept.append((work.value, Phase.BEFORE))

    lifetimes: dict[Node, Lifetime] = defaultdict(lambda: Lifetime(0))
    for node, reader in kept:
        node, lifetime = access(node).base, Lifetime(0)
        if state := cell.state_of.get(node):
            node, lifetime = state.update, Lifetime.UNTIL_NEXT_STEP
        if is_computed(node):
            lifetimes[node] |= (
                lifetime
                if (reader, phases[node]) == (Phase.STEP, Phase.STEP)
                else lifetime | Lifetime.WHOLE_CHUNK
            )
    return dict(lifetimes), frozenset(local.difference(lifetimes))
