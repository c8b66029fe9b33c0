"""Lists what has to be done for each token, and in which phase."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ...cell.ir import windows
from ...cell.ir.description import Cell, Output
from ...cell.ir.dtypes import item_size
from ...cell.ir.loops import siblings
from ...cell.ir.nodes import Node, descendants, walk
from ...cell.ir.sizes import Shape, Size
from ...cell.ir.windows import Window
from ...cell.passes.products import blocks_of
from ...cell.primitives import is_pointwise, primitive
from ...cell.primitives.base import SUM, Reducer
from .abi import Phase
from .prepare import is_computed, is_row, is_stored_in_place

# A value of the cell, or the index of an output that is a sum over tokens.
Target = Node | int


@dataclass(frozen=True, eq=False)
class Work:
    """Computes `value` for `target`. With a `window` the value is found, not computed, and `reducer`
    combines it with that part of the target, which has the shape `whole`."""

    phase: Phase
    value: Node
    target: Target
    window: Window | None = None
    whole: Shape = ()
    reducer: Reducer = SUM

    @property
    def reads(self) -> tuple[Node, ...]:
        return self.value.args if self.window is None else (self.value,)

    @property
    def item_size(self) -> int:
        """That of its widest numbers, or of a float32. It settles how many lanes a vector has."""
        sizes = [item_size(node.dtype) for node in (self.value, *self.reads)]
        return max(4, *sizes) if self.value.shape else 0

    @property
    def is_product(self) -> bool:
        return self.window is None and bool(self.value.matrices)

    @property
    def is_task(self) -> bool:
        """Whether the time loop does it, between kernels: a product, or an inner loop."""
        return self.is_product or (self.window is None and self.value.holds_loop)

    @property
    def is_loop(self) -> bool:
        """Whether it goes through the elements of `value` one by one."""
        return self.window is not None or is_pointwise(self.value)


class Addend(NamedTuple):
    """A row that is added to an output at `offset` after the steps, when threads can share its columns."""

    output: int
    offset: Size
    value: Node


def phases_of(cell: Cell) -> dict[Node, Phase]:
    if not cell.carried:
        return dict.fromkeys(cell.nodes, Phase.BEFORE)
    recurrent, feeding = descendants(cell.nodes, (s.node for s in cell.states)), set(walk(cell.carried))
    runs = siblings(cell.nodes)
    feeding.update(x for node in feeding.intersection(runs) for x in runs[node])
    products = [node for node in cell.nodes if node.matrices or node.holds_loop]
    after = descendants(cell.nodes, (p for p in products if p in recurrent and p not in feeding))
    early = [
        left for p in products if p.matrices and p not in after for left in p.args if left not in recurrent
    ]
    before = set(walk(early + [p for p in products if p not in recurrent]))
    return {
        node: Phase.AFTER if node in after else Phase.BEFORE if node in before else Phase.STEP
        for node in cell.nodes
    }


def list_work(cell: Cell, phases: Mapping[Node, Phase], adds_after: bool) -> tuple[list[Work], list[Addend]]:
    """The work in an order in which it can be done, and the rows that are left to add to outputs.

    If it `adds_after`, a sum over all sequences waits until after the steps.
    """
    uses = cell.count_uses()
    sums: list[Work] = []
    addends: list[Addend] = []
    needed = cell.carried
    for i, out in enumerate(cell.outputs):
        if out.kind == "write" and not is_stored_in_place(out):
            for item in _summed(i, out, uses, phases, adds_after and "b" not in out.operand.axes):
                if isinstance(item, Work):
                    sums.append(item)
                else:
                    addends.append(item)
        else:
            needed += out.values
    needed += [addend.value for addend in addends] + [node for work in sums for node in work.reads]
    return [work for node in walk(needed) for work in _work_for(node, phases[node])] + sums, addends


def _terms(node: Node, phase: Phase, target: Target) -> list[Work]:
    terms = primitive(node).terms(node)
    return [Work(phase, value, target, window, node.shape, reducer) for value, window, reducer in terms]


def _work_for(node: Node, phase: Phase) -> list[Work]:
    return _terms(node, phase, node) or ([Work(phase, node, node)] if is_computed(node) else [])


def _summed(
    index: int, out: Output, uses: Mapping[Node, int], phases: Mapping[Node, Phase], shared: bool
) -> Iterator[Work | Addend]:
    """A large value, or one that is mostly zeros, is never stored: it is added where it is computed."""

    def is_sparse(node: Node) -> bool:
        traits = primitive(node)
        return uses[node] == 1 and (traits.scatters or (traits.sums_rows and any(map(is_sparse, node.args))))

    pending = list(out.values)
    while pending:
        node = pending.pop()
        phase, is_small = phases[node], shared and node.rank <= 1
        if is_sparse(node) and primitive(node).sums_rows and all(arg.shape for arg in node.args):
            pending += node.args
        elif is_sparse(node) and primitive(node).scatters:
            if is_small and (blocks := blocks_of(node)) and all(map(is_row, node.args)):
                yield from (Addend(index, offset, piece) for offset, piece in blocks)
            else:
                yield from _terms(node, phase, index) or [Work(Phase.AFTER if shared else phase, node, index)]
        elif is_small and is_row(node):
            yield Addend(index, 0, node)
        else:
            yield Work(phase, node, index, windows.shifted_by(node.rank), node.shape)
