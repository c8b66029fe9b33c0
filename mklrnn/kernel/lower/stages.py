"""Orders the values of a simplified cell into stages: joins, batches of products and pointwise kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...cell.description import Cell
from ...cell.nodes import Node, walk
from ...cell.pointwise import FUNCTIONS, is_costly
from ...cell.sizes import Size
from .abi import Life, Phase
from .simplify import is_computed, is_stored_in_place, simplify

# Each value gets a slot within its phase, and slots take turns among the three kinds of stage.
JOIN, PRODUCTS, POINTWISE = KINDS = range(3)


@dataclass
class Stage:
    """Values that are computed together. A pointwise stage has a kernel, whose views are `loads + stores`."""

    phase: Phase
    kind: int
    members: list[Node]
    body: list[Node] = field(default_factory=list)  # all that the kernel computes, arguments first
    loads: list[Node] = field(default_factory=list)
    stores: list[Node] = field(default_factory=list)

    @property
    def width(self) -> Size | None:
        return _span(self.members[0])


class Program:
    """`cell` in `stages`. `lives` has the values that must be in memory, and for how long."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell = simplify(cell)
        self.recurrent = _descendants(cell, (s.node for s in cell.states))
        self.phases = self._phases()
        self.lives: dict[Node, Life] = {}
        self.stages = self._stages()

        for s in cell.states:
            self._keep(s.node, Phase.STEP)
        written = []
        for out in cell.outputs:
            for value in out.values:
                if out.kind == "final":
                    value = cell.state_of(value).update
                self._keep(value, self.phases[value] if is_stored_in_place(out) else Phase.AFTER)
                written.append(value)
        self.for_next_step = self.recurrent.difference(walk(written))
        for stage in reversed(self.stages):
            self._connect(stage)
        self.stages = [stage for stage in self.stages if stage.members]
        for stage in self.kernels:
            stage.stores = [node for node in stage.members if node in self.lives]

    @property
    def kernels(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.kind == POINTWISE]

    def is_hoisted(self, product: Node, left: Node) -> bool:
        """Whether this term of a product in the loop is computed ahead of it."""
        return self.phases[product] == Phase.STEP and left not in self.recurrent

    def _phases(self) -> dict[Node, Phase]:
        products = [node for node in self.cell.nodes if node.op == "products"]
        feeding = set(walk(s.update for s in self.cell.states))
        after = _descendants(self.cell, (p for p in products if p in self.recurrent and p not in feeding))
        early = [left for p in products if p not in after for left in p.args if left not in self.recurrent]
        before = set(walk(early + [p for p in products if p not in self.recurrent]))
        return {
            node: Phase.AFTER if node in after else Phase.BEFORE if node in before else Phase.STEP
            for node in self.cell.nodes
        }

    def _slots(self) -> dict[Node, int]:
        """Products as early as can be; pointwise values as late, so that few have to go through memory."""
        slots: dict[Node, int] = {}
        readers: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
        for node in filter(is_computed, self.cell.nodes):
            earliest = 0
            for arg in node.args:
                source = _base(arg)
                if source in slots and self.phases[source] == self.phases[node]:
                    same_kernel = _kind(node) == POINTWISE and _flows_within_kernel(arg)
                    readers[source].append((node, not same_kernel))
                    earliest = max(earliest, slots[source] + (not same_kernel))
            slots[node] = earliest + (_kind(node) - earliest) % len(KINDS)
        for node in reversed(slots):
            if _kind(node) == POINTWISE and readers[node]:
                latest = min(slots[reader] - gap for reader, gap in readers[node])
                slots[node] = latest - (latest - POINTWISE) % len(KINDS)
        return slots

    def _stages(self) -> list[Stage]:
        classes = _width_classes(self.cell)
        groups: dict[tuple[Phase, int, Size | None], list[Node]] = defaultdict(list)
        for node, slot in self._slots().items():
            width = classes.get(_span(node), _span(node)) if _kind(node) == POINTWISE else None
            groups[self.phases[node], slot, width].append(node)
        order = sorted(groups, key=lambda key: key[:2])
        return [Stage(key[0], key[1] % len(KINDS), groups[key]) for key in order]

    def _connect(self, stage: Stage) -> None:
        """Find what `stage` reads from memory."""
        if stage.kind != POINTWISE:
            for node in stage.members:
                hoists = node.op == "products" and any(self.is_hoisted(node, left) for left in node.args)
                self._keep(node, Phase.BEFORE if hoists else stage.phase)
                for arg in node.args:
                    ahead = node.op == "products" and self.is_hoisted(node, arg)
                    self._keep(arg, Phase.BEFORE if ahead else stage.phase)
            return
        # Cheap arithmetic on single numbers is redone by each kernel that needs it.
        stage.members = [node for node in stage.members if not _is_inlined(node) or node in self.lives]
        inside = set(stage.members)
        outside = {
            n for n in self.cell.nodes if n not in inside and not _is_inlined(n) and n.op != "constant"
        }
        for node in walk(stage.members, outside):
            (stage.loads if node in outside else stage.body).append(node)
        for node in stage.loads:
            self._keep(node, stage.phase)

    def _keep(self, node: Node, reader: Phase) -> None:
        node, life = _base(node), Life(0)
        if node.op == "state":
            node, life = self.cell.state_of(node).update, Life.UNTIL_NEXT_STEP
        if is_computed(node):
            if (reader, self.phases[node]) != (Phase.STEP, Phase.STEP):
                life |= Life.WHOLE_CHUNK
            self.lives[node] = self.lives.get(node, Life(0)) | life


def _base(node: Node) -> Node:
    return node.args[0] if node.op == "slice" else node


def _kind(node: Node) -> int:
    return {"join": JOIN, "products": PRODUCTS}.get(node.op, POINTWISE)


def _span(node: Node) -> Size | None:
    """The number of columns that a kernel goes through to compute `node`."""
    return node.args[0].width if node.op == "sum" else node.width


def _is_inlined(node: Node) -> bool:
    return node.width is None and node.op in FUNCTIONS and not is_costly(node)


def _flows_within_kernel(node: Node) -> bool:
    return _is_inlined(node) or (node.op in FUNCTIONS and node.width is not None)


def _descendants(cell: Cell, sources: Iterable[Node]) -> set[Node]:
    found = set(sources)
    for node in cell.nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def _width_classes(cell: Cell) -> dict[Size | None, Size | None]:
    """One name for all the widths that the layout's checks make equal."""
    pairs = [(s.node.width, s.update.width) for s in cell.states]
    pairs += [(node.width, arg.width) for node in cell.nodes if node.op in FUNCTIONS for arg in node.args]
    classes: dict[Size | None, Size | None] = {}
    for one, other in pairs:
        if one is not None and other is not None:
            keep, drop = classes.setdefault(one, one), classes.setdefault(other, other)
            if keep != drop:
                classes = {width: keep if name == drop else name for width, name in classes.items()}
    return classes
