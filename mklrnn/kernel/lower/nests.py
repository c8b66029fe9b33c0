"""The C++ of one loop nest. Its innermost axis runs in vectors.

A nest with one axis takes it a block at a time, in passes. Each pass gathers the arguments of the engine's
functions that are ready, so that the engine gets one long array for each. That keeps the vector units busy,
and lets VML do the same job as our own activations. A deeper nest has those functions inline.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple, Protocol

from ...cell import windows
from ...cell.nodes import Node, walk
from ...cell.primitives.pointwise import POINTWISE
from ...cell.primitives.reductions import REDUCTIONS
from ...cell.sizes import Shape, Size
from .prepare import access
from .work import Target, Work

IDENTITIES = {reduction.function: reduction.identity for reduction in REDUCTIONS.values()}


class Names(Protocol):
    """The variables of the kernel that holds the nest."""

    def pointer(self, target: Target) -> str: ...
    def size(self, size: Size) -> str: ...
    def covered(self, target: Target) -> str | None:
        """A test for whether each element of a sum gets exactly one term, if that may be so."""


class Place(NamedTuple):
    target: Target
    offset: Size
    strides: Shape


class Store(NamedTuple):
    value: Node
    place: Place
    fold: str | None = None


def block(head: str, body: Iterable[str], tail: str = "") -> list[str]:
    return [f"{head} {{".lstrip(), *("  " + line for line in body), "}" + tail]


def literal(number: float) -> str:
    if math.isnan(number):
        return '__builtin_nan("")'
    return float(number).hex().replace("inf", "__builtin_inf()")


def nest_code(
    nest: Sequence[Work], stored: Container[Node], names: Names, simplest: Callable[[Size], Size]
) -> list[str]:
    body = [work.value for work in nest if work.window is None]
    stores = [Store(node, Place(*access(node))) for node in body if node in stored]
    for work in nest:
        if work.window is not None:
            spot = windows.flattened(work.window, windows.strides_of(work.whole), work.value.rank)
            stores.append(Store(work.value, Place(work.target, *spot), work.fold))
    inside = set(body)
    loads = {
        arg: Place(base, offset, strides or (0,) * nest[0].value.rank)
        for work in nest
        for arg in work.reads
        if arg not in inside
        for base, offset, strides in [access(arg)]
    }
    places = [*loads.values(), *(store.place for store in stores)]
    domain, strides = _loops(nest[0].value.shape, [place.strides for place in places], simplest)
    moved = {place: place._replace(strides=new) for place, new in zip(places, strides, strict=True)}
    loads = {node: moved[place] for node, place in loads.items()}
    stores = [store._replace(place=moved[store.place]) for store in stores]
    return _Writer(names, domain, loads, body, stores).lines()


def _loops(
    domain: Shape, strides: list[Shape], simplest: Callable[[Size], Size]
) -> tuple[Shape, list[Shape]]:
    """The lengths of the loops, and the strides in them. Axes that run on from each other are one loop, and
    the innermost is the one along which the fewest values have to be gathered."""
    loops: list[tuple[Size, Shape]] = []
    for axis, length in enumerate(map(simplest, domain)):
        steps = tuple(simplest(each[axis]) for each in strides)
        if loops and loops[-1][1] == tuple(simplest(step * length) for step in steps):
            length *= loops.pop()[0]
        loops.append((length, steps))
    if loops:
        inner = min(
            reversed(range(len(loops))), key=lambda i: sum(step not in (0, 1) for step in loops[i][1])
        )
        loops.append(loops.pop(inner))
    return tuple(length for length, _ in loops), [
        tuple(steps[i] for _, steps in loops) for i in range(len(strides))
    ]


class _Writer:
    def __init__(
        self, names: Names, domain: Shape, loads: dict[Node, Place], body: list[Node], stores: list[Store]
    ) -> None:
        self.names, self.domain, self.loads, self.body, self.stores = names, domain, loads, body, stores
        self.values = {node: f"v{i}" for i, node in enumerate([*loads, *body])}
        self.addresses: dict[Place, str] = {}
        self.spills: dict[Node, int] = {}  # the temporary that holds a value from one pass to the next
        self.temporaries = 0

    def lines(self) -> list[str]:
        # Values that are the same all along the innermost axis.
        uniform = dict.fromkeys(node for node, place in self.loads.items() if not _step(place))
        for node in self.body:
            if all(arg in uniform for arg in node.args):
                uniform[node] = None
        lines = [self._define(node) for node in uniform]
        if self.domain:
            lines += self._innermost(uniform)
        else:
            lines += [self._store_one(store, self.values[store.value]) for store in self.stores]
        lines = [
            f"real* const {name} = {self._address(place)};" for place, name in self.addresses.items()
        ] + lines
        for axis in reversed(range(len(self.domain) - 1)):
            lines = block(
                f"for (i64 i{axis} = 0; i{axis} < {self.names.size(self.domain[axis])}; ++i{axis})", lines
            )
        return lines if len(self.domain) > 1 else block("", lines)

    def _innermost(self, uniform: Iterable[Node]) -> list[str]:
        totals = {
            store: f"total{i}" for i, store in enumerate(self.stores) if store.fold and not _step(store.place)
        }
        passes, width = self._passes(set(uniform), totals), self.names.size(self.domain[-1])
        lines = [
            f"Vec {name} = splat({literal(IDENTITIES[store.fold or ''])});" for store, name in totals.items()
        ]
        if self.temporaries:
            lines.append(f"alignas(kVectorBytes) real t[{self.temporaries} * kBlock];")
            sizes = f"const i64 n = least(kBlock, {width} - start), padded = round_up(n, kLanes);"
            lines += block(f"for (i64 start = 0; start < {width}; start += kBlock)", [sizes, *passes])
        else:
            lines += [f"const i64 start = 0, n = {width};", *passes]
        for store, name in totals.items():
            fold = f"[](Vec a, Vec b) {{ return {_folded(store, 'a', 'b')}; }}"
            lines.append(self._store_one(store, f"fold_lanes({name}, {fold})"))
        return lines

    def _passes(self, uniform: set[Node], totals: dict[Store, str]) -> list[str]:
        deferred = [
            n for n in self.body if len(self.domain) == 1 and POINTWISE[n.op].engine and n not in uniform
        ]
        depths = dict.fromkeys(self.loads, 0)
        for node in self.body:
            depths[node] = max(depths[arg] for arg in node.args) + (node in deferred)
        done = {*self.loads, *uniform}
        bodies: list[list[str]] = []
        calls: list[list[str]] = []
        computed_in: dict[Node, int] = {}
        for depth in range(max(depths.values()) + 1):
            ready = [node for node in deferred if depths[node] == depth + 1]
            stores = [store for store in self.stores if depths[store.value] == depth]
            body: list[str] = []
            for node in walk([node.args[0] for node in ready] + [store.value for store in stores], done):
                if node in computed_in and node not in self.spills:
                    bodies[computed_in[node]].append(self._spill(node, node))
                if node not in uniform:
                    body.append(self._define(node))
                if node not in done:
                    computed_in[node] = depth
            body += [self._store(store, totals.get(store)) for store in stores]
            bodies.append(body)
            calls.append(self._gather(ready, body))
            done.update(computed_in, ready)
        return [
            line
            for body, call in zip(bodies, calls, strict=True)
            for line in (block("for_vectors(n, MKLRNN_BODY", body, ");") if body else []) + call
        ]

    def _gather(self, ready: Sequence[Node], body: list[str]) -> list[str]:
        """Add to `body` the stores of the arguments of `ready`, and return the calls that follow it."""
        by_function: dict[str, list[Node]] = defaultdict(list)
        for node in ready:
            by_function[node.op].append(node)
        calls = []
        for function, group in by_function.items():
            calls.append(f"math(Math::{function}, t + {self.temporaries} * padded, {len(group)} * padded);")
            body += [self._spill(node, node.args[0]) for node in group]
        return calls

    def _spill(self, node: Node, value: Node) -> str:
        self.spills[node] = self.temporaries
        self.temporaries += 1
        return f"store(t + {self.spills[node]} * padded + j, {self.values[value]});"

    def _offset(self, place: Place) -> str:
        outer = (f"i{i} * {self.names.size(step)}" for i, step in enumerate(place.strides[:-1]) if step != 0)
        return " + ".join([self.names.size(place.offset), *outer])

    def _address(self, place: Place) -> str:
        return f"{self.names.pointer(place.target)} + ({self._offset(place)})"

    def _at(self, place: Place) -> str:
        """The first arguments of a load or a store."""
        name = self.addresses.setdefault(place, f"a{len(self.addresses)}")
        if _step(place) in (0, 1):
            return f"{name} + start + j" if _step(place) else name
        return f"Strided{{{name}, start + j, {self.names.size(_step(place))}}}"

    def _define(self, node: Node) -> str:
        if node in self.spills:
            value = f"load(t + {self.spills[node]} * padded + j)"
        elif node in self.loads:
            value = self._load(self.loads[node])
        else:
            value = POINTWISE[node.op].code.format(*(self.values[arg] for arg in node.args))
        return f"const Vec {self.values[node]} = {value};"

    def _load(self, place: Place) -> str:
        base, step = place.target, _step(place)
        assert isinstance(base, Node)
        if base.number is not None:
            return f"splat({literal(base.number)})"
        if base.op == "size":
            return f"splat({self.names.size(base.detail)})"
        if base.op == "iota":
            along = f" + counting_from(start + j) * real({self.names.size(step)})" if step else ""
            return f"splat({self._offset(place)}){along}"
        return f"load({self._at(place)}, lanes)" if step else f"splat(*{self._at(place)})"

    def _store(self, store: Store, total: str | None) -> str:
        value = self.values[store.value]
        if total:
            kept = f"only({value}, lanes, {literal(IDENTITIES[store.fold or ''])})"
            return f"{total} = {_folded(store, total, kept)};"
        at = self._at(store.place)
        if store.fold == "add":
            return f"add_to({at}, {value}, lanes, {self.names.covered(store.place.target) or 'false'});"
        return f"store({at}, {_folded(store, f'load({at}, lanes)', value)}, lanes);"

    def _store_one(self, store: Store, value: str) -> str:
        at = self._at(store.place)
        return f"*{at} = ({_folded(store, f'splat(*{at})', value)})[0];"


def _step(place: Place) -> Size:
    return place.strides[-1] if place.strides else 0


def _folded(store: Store, old: str, new: str) -> str:
    return POINTWISE[store.fold].code.format(old, new) if store.fold else new
