"""Orders the work of a cell into stages: batches of products, and kernels between them.

A kernel takes one token at a time through a sequence of loop nests. Within a nest, values pass in
registers; between the nests of a kernel, through scratch that stays in the cache.
"""

from __future__ import annotations

import enum
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...cell.ir.description import Cell
from ...cell.ir.equalities import Equalities
from ...cell.ir.loops import cell_for, run_of
from ...cell.ir.nodes import Node, descendants, walk
from ...cell.primitives import is_pointwise
from ...cell.verify import fits
from .abi import Lifetime, Phase
from .overwrites import Order, with_overwrites
from .prepare import access, copies_weights, is_computed, is_stored_in_place, prepared
from .strategy import Strategy
from .work import Addend, Target, Work, list_work, phases_of


class StageKind(enum.IntEnum):
    PRODUCTS, KERNEL = range(2)


class Slot(NamedTuple):
    """When some work is done. A phase has rounds of products and then a kernel, whose nests go by `level`."""

    round: int
    kind: StageKind
    level: int = 0


class Stage(NamedTuple):
    """A group of products and one for each inner loop; or a kernel, with one for each nest and routine."""

    phase: Phase
    kind: StageKind
    groups: list[list[Work]]

    @property
    def work(self) -> list[Work]:
        return [work for group in self.groups for work in group]


@dataclass(frozen=True)
class Program:
    """A cell, lowered for an engine that works in the dtype `real`.

    lifetimes      the values that pass between stages
    local          those that pass only between the nests of one kernel
    recurrent      those that depend on a state
    for_next_step  those that nothing but the next step reads
    steady         in runs, the copies of weights, which a run makes once
    in_place       for each state that is changed in place, its writes, which all have one row of memory
    loops          the program of each inner loop, by the results that it computes
    sizes          the sizes that are equal in any call that passes the checks
    """

    cell: Cell
    real: str
    strategy: Strategy
    stages: Sequence[Stage]
    addends: Sequence[Addend]
    lifetimes: Mapping[Node, Lifetime]
    local: frozenset[Node]
    recurrent: frozenset[Node]
    for_next_step: frozenset[Node]
    steady: frozenset[Node]
    in_place: Sequence[Sequence[Node]]
    loops: Mapping[tuple[Node, ...], Program]
    sizes: Equalities

    @property
    def family(self) -> list[Program]:
        """Itself and its inner loops, to any depth, in the order in which their kernels are numbered."""
        return [self, *(program for inner in self.loops.values() for program in inner.family)]

    @functools.cached_property
    def overwritten(self) -> set[Node]:
        """Every version of the states that are changed in place."""
        return {x for writes in self.in_place for x in (*writes, access(writes[0].args[0]).base)}

    @property
    def kernels(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.kind == StageKind.KERNEL]


class _Read(NamedTuple):
    """`value` must be in memory when `phase` comes."""

    value: Node
    phase: Phase


def lower(cell: Cell, real: str, strategy: Strategy = Strategy()) -> Program:  # noqa: B008
    cell = cell.in_dtype(real)
    shapes = ((fit.part, fit.whole) for _, fit in fits(cell) if fit.window is None)
    equal = [pair for part, whole in shapes for pair in zip(part, whole, strict=True)]
    sizes = Equalities([*equal, *strategy.literal_sizes])
    cell = prepared(cell, strategy)
    phases = dict.fromkeys(cell.nodes, Phase.STEP) if strategy.in_runs else phases_of(cell)
    has_team = not cell.carried or any(node.matrices or node.holds_loop for node in cell.nodes)
    work, addends = list_work(cell, phases, adds_after=has_team and not strategy.in_runs)
    recurrent = frozenset(descendants(cell.nodes, (s.node for s in cell.states)))
    order = (
        Order(work, {}, [])
        if strategy.in_runs and strategy.across_tokens
        else with_overwrites(cell, work, addends)
    )
    steady = frozenset(filter(copies_weights, cell.nodes) if strategy.has_tiles else ())
    stages = _stages(order, sizes, steady)
    own, reads = _reads_of_stages(stages, recurrent)
    lifetimes = _lifetimes(cell, [*_reads_of_the_loop(cell, addends, phases), *reads], phases)
    lifetimes |= {write: Lifetime.IN_PLACE for writes in order.in_place for write in writes}
    runs = [tuple(x.value for x in group) for stage in stages for group in stage.groups if group[0].is_task]
    return Program(
        cell=cell,
        real=real,
        strategy=strategy,
        stages=stages,
        addends=addends,
        lifetimes=lifetimes,
        local=frozenset(own.difference(lifetimes)),
        recurrent=recurrent,
        for_next_step=recurrent.difference(walk(_results(cell))),
        steady=steady,
        in_place=order.in_place,
        loops={run: lower(cell_for(run), real, strategy) for run in runs if run[0].holds_loop},
        sizes=sizes,
    )


def is_hoisted(work: Work, left: Node, recurrent: frozenset[Node]) -> bool:
    """Whether this term of a product in the loop is computed ahead of it."""
    return work.is_product and work.phase == Phase.STEP and left not in recurrent


def _results(cell: Cell) -> list[Node]:
    """The values that are written to an output, or that end the loop."""
    written = [value for out in cell.outputs if out.kind != "final" for value in out.values]
    last = [cell.state_of[out.values[0]].update for out in cell.outputs if out.kind == "final"]
    return written + last + ([cell.until] if cell.until else [])


class _Edge(NamedTuple):
    """`reader` takes what `maker` makes: from a register, if they get into one nest and it `can_fuse`."""

    maker: Work
    reader: Work
    can_fuse: bool

    def earliest_for_reader(self, made: Slot) -> Slot:
        if self.reader.is_task:
            return Slot(made.round + 1, StageKind.PRODUCTS)
        if self.maker.is_task:
            return Slot(made.round, StageKind.KERNEL)
        return made if self.can_fuse else made._replace(level=made.level + 1)

    def latest_for_maker(self, made: Slot, read: Slot) -> Slot:
        """For a maker that is in a nest."""
        if self.can_fuse:
            return read
        last_round = read.round - 1 if self.reader.is_task else read.round
        if last_round == made.round:
            return made
        return Slot(last_round, StageKind.KERNEL, 0 if self.reader.is_task else read.level - 1)


def _edges(reader: Work, makers: Mapping[Target, Sequence[Work]]) -> Iterator[_Edge]:
    for arg in reader.reads:
        for maker in makers.get(access(arg).base, ()):
            if maker.phase == reader.phase:
                is_alike = arg.rank == reader.value.rank and maker.item_size == reader.item_size
                yield _Edge(maker, reader, reader.is_loop and is_pointwise(arg) and is_alike)


def _slots(order: Order) -> dict[Work, Slot]:
    """All as early as can be, but pointwise values as late, so that few have to go through memory."""
    slots: dict[Work, Slot] = {}
    makers: dict[Target, list[Work]] = defaultdict(list)
    uses: dict[Work, list[_Edge]] = defaultdict(list)
    for work in order.work:
        slots[work] = Slot(0, StageKind.PRODUCTS if work.is_task else StageKind.KERNEL)
        waits = [_Edge(reader, work, can_fuse=False) for reader in order.waits_for.get(work, ())]
        for edge in (*_edges(work, makers), *waits):
            slots[work] = max(slots[work], edge.earliest_for_reader(slots[edge.maker]))
            uses[edge.maker].append(edge)
        makers[work.target].append(work)
    for work in reversed(order.work):
        if work.window is None and work.is_loop and uses[work]:
            slots[work] = min(edge.latest_for_maker(slots[work], slots[edge.reader]) for edge in uses[work])
    return slots


def _stages(order: Order, sizes: Equalities, steady: frozenset[Node]) -> list[Stage]:
    slots = _slots(order)

    def group_of(work: Work) -> object:
        if work.is_loop and work.target not in steady:
            return slots[work].level, tuple(map(sizes.simplest, work.value.shape)), work.item_size
        if work.is_product:
            return "products"
        return run_of(work.value) if work.is_task else work

    stages: dict[tuple[Phase, int, StageKind], dict[object, list[Work]]] = defaultdict(dict)
    for work in sorted(order.work, key=lambda work: (work.phase, slots[work])):
        groups = stages[work.phase, slots[work].round, slots[work].kind]
        groups.setdefault(group_of(work), []).append(work)
    return [Stage(phase, kind, list(groups.values())) for (phase, _, kind), groups in stages.items()]


def _reads_of_the_loop(
    cell: Cell, addends: Sequence[Addend], phases: Mapping[Node, Phase]
) -> Iterator[_Read]:
    yield from (_Read(s.node, Phase.STEP) for s in cell.states)
    yield from (_Read(addend.value, Phase.AFTER) for addend in addends)
    if cell.until:
        yield _Read(cell.until, Phase.STEP)
    for out in cell.outputs:
        if is_stored_in_place(out):
            yield _Read(out.values[0], phases[out.values[0]])
        elif out.kind == "final":
            yield _Read(cell.state_of[out.values[0]].update, Phase.AFTER)
        elif out.kind != "write":
            yield from (_Read(value, Phase.AFTER) for value in out.values)


def _reads_of_stages(stages: Sequence[Stage], recurrent: frozenset[Node]) -> tuple[set[Node], list[_Read]]:
    """The values that a kernel reads from its own nests, and what stages read from elsewhere."""
    made_in: dict[Target, set[int]] = defaultdict(set)
    for i, stage in enumerate(stages):
        for work in stage.work:
            made_in[work.target].add(i)
    local, reads = set(), []
    for i, stage in enumerate(stages):
        for group in stage.groups:
            registers = {work.value for work in group if work.window is None and work.is_loop}
            pairs = [(work, arg) for work in group for arg in work.reads if arg not in registers]
            for work, arg in pairs:
                base = access(arg).base
                if stage.kind == StageKind.KERNEL and made_in[base] == {i}:
                    local.add(base)
                elif is_hoisted(work, arg, recurrent):
                    reads += [_Read(base, Phase.BEFORE), _Read(work.value, Phase.BEFORE)]
                else:
                    reads.append(_Read(base, stage.phase))
    return local, reads


def _lifetimes(cell: Cell, reads: Sequence[_Read], phases: Mapping[Node, Phase]) -> dict[Node, Lifetime]:
    lifetimes: dict[Node, Lifetime] = {}
    for value, phase in reads:
        node, lifetime = access(value).base, Lifetime(0)
        if state := cell.state_of.get(node):
            node, lifetime = access(state.update).base, Lifetime.UNTIL_NEXT_STEP
        if (phase, phases[node]) != (Phase.STEP, Phase.STEP):
            lifetime |= Lifetime.WHOLE_CHUNK
        if is_computed(node):
            lifetimes[node] = lifetimes.get(node, lifetime) | lifetime
    return lifetimes
