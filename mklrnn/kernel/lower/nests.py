"""What a kernel does, in order: it starts sums, calls routines, and runs loop nests over places in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...cell.ir import windows
from ...cell.ir.nodes import Node
from ...cell.ir.sizes import Shape, Size
from ...cell.primitives import primitive, routine
from ...cell.primitives.base import Reducer
from .prepare import access
from .stages import Program
from .work import Target, Work


class Place(NamedTuple):
    """The elements of `target` from `offset` on, with a stride for each loop.

    It may have a `box`, which for each loop is None, or the start and the length outside which it reads as 0.
    If it `has_room`, its innermost loop may end with a whole vector.
    """

    target: Target
    offset: Size
    strides: Shape
    box: tuple[tuple[Size, Size] | None, ...] = ()
    has_room: bool = False

    @property
    def is_uniform(self) -> bool:
        """Whether it is the same all along the innermost loop."""
        return self.inner_stride == 0 and not any(self.box)

    @property
    def inner_stride(self) -> Size:
        return self.strides[-1] if self.strides else 0


class Store(NamedTuple):
    """Writes `value` to `place`, or with a `reducer` combines it with what is there."""

    value: Node
    place: Place
    reducer: Reducer | None = None


@dataclass(frozen=True)
class Nest:
    """Loops of `lengths`, outermost first. For each element they load, compute the `body`, and store.

    `item_size` is that of its widest numbers, and settles how many lanes a vector has.
    """

    lengths: Shape
    loads: dict[Node, Place]
    body: list[Node]
    stores: list[Store]
    item_size: int

    @property
    def places(self) -> list[Place]:
        return [*self.loads.values(), *(store.place for store in self.stores)]

    def with_loops(self, order: Sequence[int]) -> Nest:
        """With only these loops, in this order."""

        def moved(place: Place) -> Place:
            box = tuple(place.box[loop] for loop in order if place.box)
            return place._replace(strides=tuple(place.strides[loop] for loop in order), box=box)

        return replace(
            self,
            lengths=tuple(self.lengths[loop] for loop in order),
            loads={node: moved(place) for node, place in self.loads.items()},
            stores=[store._replace(place=moved(store.place)) for store in self.stores],
        )

    def with_innermost(self, loop: int) -> Nest:
        return self.with_loops([*(other for other in range(len(self.lengths)) if other != loop), loop])


class Start(NamedTuple):
    """Fills `target` with the identity of `reducer`."""

    target: Node
    reducer: Reducer


# `Work` stands for the call of a routine.
Statement = Start | Nest | Work


def in_routines(statements: Sequence[Statement]) -> set[Target]:
    calls = [statement for statement in statements if isinstance(statement, Work)]
    return {target for work in calls for target in (work.target, *(access(x).base for x in work.reads))}


def statements_of(program: Program) -> list[list[Statement]]:
    """Those of each kernel."""
    started: set[Target] = set()

    def statements(group: Sequence[Work]) -> Iterator[Statement]:
        for work in group:
            combines = work.window is not None or (not work.is_loop and routine(work.value).needs_zeros)
            if combines and isinstance(work.target, Node) and work.target not in started:
                started.add(work.target)
                yield Start(work.target, work.reducer)
        yield _nest(program, group) if group[0].is_loop else group[0]

    return [[x for group in stage.groups for x in statements(group)] for stage in program.kernels]


def _nest(program: Program, group: Sequence[Work]) -> Nest:
    simplest, shape = program.sizes.simplest, group[0].value.shape

    def place(target: Target, offset: Size, strides: Shape) -> Place:
        return Place(target, offset, tuple(map(simplest, strides)) or (0,) * len(shape))

    def loaded(node: Node) -> Place:
        box = [(simplest(start), simplest(length)) for start, length in primitive(node).box(node)]
        parts = (
            None if part == (0, simplest(whole)) else part for part, whole in zip(box, shape, strict=False)
        )
        return place(*access(node))._replace(box=tuple(parts))

    body = [work.value for work in group if work.window is None]
    in_memory = [node for node in body if node in program.local or node in program.lifetimes]
    stores = [Store(node, place(*access(node))) for node in in_memory]
    for work in group:
        if work.window is not None:
            offset, strides = windows.flattened(work.window, windows.strides_of(work.whole), len(shape))
            stores.append(Store(work.value, place(work.target, offset, strides), work.reducer))
    computed = set(body)
    loads = {arg: loaded(arg) for work in group for arg in work.reads if arg not in computed}
    nest = Nest(tuple(map(simplest, shape)), loads, body, stores, group[0].item_size)

    for loop in reversed(range(len(shape) - 1)):
        nest = _joined(nest, loop, program) or nest
    return nest


def _joined(nest: Nest, outer: int, program: Program) -> Nest | None:
    """Two loops are one if in every place the first goes on where the second ends.

    Along rows and outside runs, the first may have a box, as in a stencil over pixels of a few channels.
    """
    simplest, inner = program.sizes.simplest, outer + 1
    is_plain = not (program.strategy.across_tokens or program.strategy.in_runs)
    length, whole = nest.lengths[inner], inner if is_plain else outer
    for at in nest.places:
        if any(at.box[whole : inner + 1]) or at.strides[outer] != simplest(at.strides[inner] * length):
            return None

    def joined(at: Place) -> Place:
        if not (part := at.box and at.box[outer]):
            return at
        start, count = (simplest(size * length) for size in part)
        return at._replace(box=(*at.box[:inner], (start, count), *at.box[inner + 1 :]))

    lengths = (*nest.lengths[:inner], length * nest.lengths[outer], *nest.lengths[inner + 1 :])
    both = replace(nest, lengths=lengths, loads={node: joined(at) for node, at in nest.loads.items()})
    return both.with_loops([loop for loop in range(len(lengths)) if loop != outer])
