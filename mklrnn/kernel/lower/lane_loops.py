"""Writes the loops of one nest, for vectors that lie across tokens; see across_tokens.py."""

from __future__ import annotations

import itertools
import re

from ...cell.ir.dtypes import item_size
from ...cell.ir.nodes import Node
from ...cell.primitives import primitive
from ...cell.primitives.base import SUM
from ...cell.primitives.reductions import MAX
from .expressions import block, c_type, combined, expression, identity
from .nests import Nest, Place, Store
from .prepare import is_in_memory
from .stages import Program
from .symbols import IsTiled, Symbols, may_be_tiled
from .work import Target

# So many reductions go at a time, if a term takes at most so many operations.
_TURNS, _SHORT_BODY = 4, 6


def is_shared(program: Program, target: Target) -> bool:
    """Whether all tokens have the same row of it."""
    if isinstance(target, Node) and not target.operand:
        return not is_in_memory(target)
    array = program.cell.outputs[target].operand if isinstance(target, int) else target.detail
    return set(array.axes).isdisjoint("tnbk")


def ordered(nest: Nest) -> Nest:
    """The loops along which the most stores reduce go innermost."""

    def reductions(loop: int) -> int:
        return sum(store.place.strides[loop] == 0 for store in nest.stores)

    return nest.with_loops(sorted(range(len(nest.lengths)), key=reductions))


def depth_of(place: Place) -> int:
    """Within how many loops it is settled."""
    moves = (stride != 0 or part for stride, part in itertools.zip_longest(place.strides, place.box))
    return max((loop + 1 for loop, has_moved in enumerate(moves) if has_moved), default=0)


def whole_reductions(nest: Nest) -> set[Target]:
    """The reductions of which a register takes all the terms of a number, so that they need no start."""
    places = (store.place for store in nest.stores)
    return {
        at.target
        for at in places
        if isinstance(at.target, Node)
        and primitive(at.target).reducer
        and 0 not in at.strides[: depth_of(at)]
    }


def loops(nest: Nest, symbols: Symbols) -> list[str]:
    """Short reductions go several at a time, which share their loads and do not wait for each other."""
    own, last = _Writer(nest, symbols), len(nest.lengths) - 1
    unroll = "MKLRNN_UNROLL " if symbols.program.strategy.unrolled else ""

    def loop(depth: int, body: list[str], start: str = "0") -> list[str]:
        length = symbols.size(nest.lengths[depth])
        return block(f"{unroll}for (i64 i{depth} = {start}; i{depth} < {length}; ++i{depth})", body)

    def within(depth: int, *turns: _Writer) -> list[str]:
        """The body of so many loops."""
        if depth > last:
            inner = []
        elif depth == last - 1 and own.after[last] and not unroll and len(nest.body) <= _SHORT_BODY:
            length = symbols.size(nest.lengths[depth])
            several = within(last, *(_Writer(nest, symbols, turn) for turn in range(_TURNS)))
            head = f"for (i64 i{depth} = 0; i{depth} + {_TURNS} <= {length}; i{depth} += {_TURNS})"
            inner = block(head, several) + loop(depth, within(last, own), f"{length} / {_TURNS} * {_TURNS}")
        else:
            inner = loop(depth, within(depth + 1, *turns))
        before = [line for turn in turns for line in turn.before[depth]]
        return before + inner + [line for turn in turns for line in turn.after[depth]]

    widest = max(item_size(node.dtype) for node in [*nest.loads, *nest.body])
    head = [f"constexpr int N = min(kGroup, kVectorBytes / {widest});", "constexpr Whole<N> lanes;"]
    return block("", head + block(f"{unroll}for (i64 j = 0; j < kGroup; j += N)", within(0, own)))


class _Writer:
    """Each value is computed, and each reduction begun, in the outermost loop that settles it.

    The index of the last loop but one is `turn` further on.
    """

    def __init__(self, nest: Nest, symbols: Symbols, turn: int = 0) -> None:
        self._nest, self._symbols, self._turn = nest, symbols, turn
        # For each number of loops, the lines before the next loop and after it.
        self.before: list[list[str]] = [[] for _ in range(len(nest.lengths) + 1)]
        self.after: list[list[str]] = [[] for _ in self.before]
        self._names: dict[Node, str] = {}
        depths = {node: depth_of(place) for node, place in nest.loads.items()}
        for i, node in enumerate([*nest.loads, *nest.body]):
            if node in nest.loads:
                value = self._load(node, nest.loads[node])
            else:
                depths[node] = max(depths[arg] for arg in node.args)
                value = expression(node, (self._names[arg] for arg in node.args))
            self._names[node] = self._name(f"v{i}", depths[node])
            self.before[depths[node]].append(f"const auto {self._names[node]} = {value};")
        for i, store in enumerate(nest.stores):
            self._store(store, self._name(f"total{i}", depth_of(store.place)))

    def _name(self, name: str, depth: int) -> str:
        return f"{name}_{self._turn}" if self._turn and depth >= len(self._nest.lengths) - 1 else name

    def _in_turn(self, code: str) -> str:
        index = f"i{len(self._nest.lengths) - 2}"
        return re.sub(rf"\b{index}\b", f"({index} + {self._turn})", code) if self._turn else code

    def _offset(self, place: Place) -> str:
        size = self._symbols.size
        terms = (f"i{loop} * {size(stride)}" for loop, stride in enumerate(place.strides) if stride != 0)
        return self._in_turn(" + ".join([size(place.offset), *terms]))

    def _at(self, place: Place) -> str:
        return f"{self._symbols.pointer(place.target)} + ({self._offset(place)}) * kGroup + j"

    def _load(self, node: Node, place: Place) -> str:
        if any(place.box):
            within, zeros = self._load(node, place._replace(box=())), f"Vector<{c_type(node.dtype)}, N>{{}}"
            return f"{self._in_turn(self._symbols.is_inside(place.box))} ? {within} : {zeros}"
        if not is_shared(self._symbols.program, place.target):
            return f"load({self._at(place)}, lanes)"
        offset = self._offset(place)
        number = self._symbols.made_up(place.target, offset)
        number = number or f"{self._symbols.pointer(place.target)}[{offset}]"
        return f"filled<Vector<{c_type(node.dtype)}, N>>({number})"

    def _store(self, store: Store, total: str) -> None:
        (node, _, reducer), depth = store, depth_of(store.place)
        value, innermost = self._names[node], self.before[-1]
        if reducer is None or depth == len(self._nest.lengths):
            innermost.append(self._combine(store, value))
        elif reducer is MAX:
            self.before[depth].append(
                f"Maximum<{c_type(node.dtype)}, N> {total}({identity(MAX, node.dtype)});"
            )
            innermost.append(f"{total}.add({value});")
            self.after[depth].append(self._combine(store, f"{total}.value()"))
        else:
            first = f"filled<Vector<{c_type(node.dtype)}, N>>({identity(reducer, node.dtype)})"
            self.before[depth].append(f"auto {total} = {first};")
            innermost.append(f"{total} = {combined(reducer, total, value)};")
            self.after[depth].append(self._combine(store, total))

    def _combine(self, store: Store, value: str) -> str:
        target, at = store.place.target, self._at(store.place)
        if target in whole_reductions(self._nest):
            return f"store({at}, {value}, lanes);"
        if store.reducer is not SUM:
            return f"store({at}, {combined(store.reducer, f'load({at}, lanes)', value)}, lanes);"
        if is_shared(self._symbols.program, target):  # the lanes beyond the group repeat its last token
            return f"add_to({at}, only({value}, First<N>{{group.size - j}}), lanes);"
        if not isinstance(target, Node) or not may_be_tiled(target):
            return f"add_to({at}, {value}, lanes);"
        is_tiled = self._symbols.argument(IsTiled(target))
        return f"if ({is_tiled}) store({at}, {value}, lanes); else add_to({at}, {value}, lanes);"
