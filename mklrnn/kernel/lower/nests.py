"""The C++ of one loop nest. Its innermost axis runs in vectors.

A nest with one axis takes it a block at a time, in passes. Each pass gathers the arguments of the engine's
functions that are ready, so that the engine gets one long array for each. That keeps the vector units busy,
and lets VML do the same job as our own activations. A deeper nest has those functions inline.

A value that is the same all along the innermost axis is computed in a vector of one lane.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple, Protocol

from ...cell.ir import windows
from ...cell.ir.nodes import Node, walk
from ...cell.ir.sizes import Shape, Size, volume
from ...cell.primitives import is_costly
from ...cell.primitives.pointwise import POINTWISE
from ...cell.primitives.reductions import REDUCTIONS
from .expressions import block, c_type, expression, literal
from .prepare import access
from .work import Target, Work

IDENTITIES = {reduction.function: reduction.identity for reduction in REDUCTIONS.values()}


class Names(Protocol):
    """The variables of the kernel that holds the nest. `real` is the dtype of the engine. A kernel that
    `is_unrolled` knows the lengths of its loops."""

    real: str
    is_unrolled: bool
    simplest: Callable[[Size], Size]
    float32_runs: list[Size]

    def pointer(self, target: Target) -> str: ...
    def dtype(self, target: Target) -> str: ...

    def size(self, size: Size) -> str: ...
    def covered(self, target: Target) -> str | None:
        """A test for whether each element of a sum gets exactly one term, if that may be so."""

    def is_padded(self, target: Target) -> bool:
        """Whether a whole vector may be written past its end."""


class Place(NamedTuple):
    target: Target
    offset: Size
    strides: Shape


class Store(NamedTuple):
    value: Node
    place: Place
    fold: str | None = None


def nest_code(nest: Sequence[Work], stored: Container[Node], names: Names) -> list[str]:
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
    domain, strides = _loops(nest[0].value.shape, [place.strides for place in places], names.simplest)
    moved = {place: place._replace(strides=new) for place, new in zip(places, strides, strict=True)}
    loads = {node: moved[place] for node, place in loads.items()}
    stores = [store._replace(place=moved[store.place]) for store in stores]
    for store in stores:
        target = store.place.target
        if store.fold == "add" and isinstance(target, Node) and target.dtype == "float32":
            # Along the innermost axis, a `Total` keeps the digits.
            outer = zip(domain[:-1], store.place.strides, strict=False)
            names.float32_runs.append(volume(length for length, stride in outer if stride == 0))
    return _Writer(names, domain, nest[0].item_size, loads, body, stores).lines()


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
        self,
        names: Names,
        domain: Shape,
        item_size: int,
        loads: dict[Node, Place],
        body: list[Node],
        stores: list[Store],
    ) -> None:
        self.names, self.domain, self.loads, self.body, self.stores = names, domain, loads, body, stores
        self.lanes = f"kVectorBytes / {item_size}" if domain else "1"
        if domain and names.is_unrolled:
            self.lanes = _unrolled_lanes(domain[-1], item_size, any(map(is_costly, body)))
        self.values = {node: f"v{i}" for i, node in enumerate([*loads, *body])}
        self.addresses: dict[Place, str] = {}
        self.spills: dict[Node, int] = {}  # the temporary that holds a value from one pass to the next
        self.temporaries = 0

    def lines(self) -> list[str]:
        uniform = {node: f"u{i}" for i, (node, place) in enumerate(self.loads.items()) if not _step(place)}
        for node in self.body:
            if all(arg in uniform for arg in node.args):
                uniform[node] = f"u{len(self.loads) + len(uniform)}"
        lines = [f"const auto {name} = {self._single(node, uniform)};" for node, name in uniform.items()]
        if not self.domain:
            lines += [self._store_one(store, f"{uniform[store.value]}[0]") for store in self.stores]
        else:
            lines += self._innermost(uniform)
        lines = [f"const auto {name} = {self._address(at)};" for at, name in self.addresses.items()] + lines
        for axis in reversed(range(len(self.domain) - 1)):
            loop = f"for (i64 i{axis} = 0; i{axis} < {self.names.size(self.domain[axis])}; ++i{axis})"
            lines = block("MKLRNN_UNROLL " * self.names.is_unrolled + loop, lines)
        return lines if len(self.domain) > 1 else block("", lines)

    def _vector(self, dtype: str) -> str:
        return f"Vector<{c_type(dtype)}, {self.lanes}>"

    def _identity(self, store: Store) -> str:
        return literal(IDENTITIES[store.fold or ""](store.value.dtype), store.value.dtype)

    def _innermost(self, uniform: dict[Node, str]) -> list[str]:
        totals = {
            store: f"total{i}" for i, store in enumerate(self.stores) if store.fold and not _step(store.place)
        }
        passes, width = self._passes(set(uniform), totals), self.names.size(self.domain[-1])
        used = [arg for node in self.body if node not in uniform for arg in node.args]
        used += [store.value for store in self.stores]
        lines = [
            f"const auto {self.values[node]} = filled<{self._vector(node.dtype)}>({uniform[node]}[0]);"
            for node in dict.fromkeys(used)
            if node in uniform
        ]
        for store, name in totals.items():
            if store.fold == "add":
                kind = c_type(self.names.dtype(store.place.target))
                lines.append(f"Total<{kind}, {self.lanes}> {name}({width});")
            else:
                lines.append(
                    f"auto {name} = filled<{self._vector(store.value.dtype)}>({self._identity(store)});"
                )
        if self.temporaries:
            lines.append(f"alignas(kVectorBytes) real t[{self.temporaries} * kBlock];")
            sizes = f"const i64 n = min(kBlock, {width} - start), padded = round_up(n, kLanes);"
            lines += block(f"for (i64 start = 0; start < {width}; start += kBlock)", [sizes, *passes])
        else:
            lines += [f"const i64 start = 0, n = {width};", *passes]
        for store, name in totals.items():
            fold = f"[](auto a, auto b) {{ return {_folded(store, 'a', 'b')}; }}"
            result = f"{name}.value()" if store.fold == "add" else f"reduce_lanes({name}, {fold})"
            lines.append(self._store_one(store, result))
        return lines

    def _passes(self, uniform: set[Node], totals: dict[Store, str]) -> list[str]:
        offered = (n for n in self.body if POINTWISE[n.op].engine and n.dtype == self.names.real)
        is_inline = len(self.domain) > 1 or self.names.is_unrolled
        deferred = [node for node in offered if not is_inline and node not in uniform]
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
        loop = f"{'unrolled' if self.names.is_unrolled else 'for'}_lanes<{self.lanes}>(n, MKLRNN_BODY"
        return [
            line
            for body, call in zip(bodies, calls, strict=True)
            for line in (block(loop, body, ");") if body else []) + call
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
        return f"store({self._temporary(node)}, {self.values[value]}, Whole<kLanes>{{}});"

    def _temporary(self, node: Node) -> str:
        return f"reinterpret_cast<{c_type(node.dtype)}*>(t + {self.spills[node]} * padded + j)"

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

    def _single(self, node: Node, uniform: dict[Node, str]) -> str:
        if node not in self.loads:
            return expression(node, (uniform[arg] for arg in node.args))
        place = self.loads[node]
        base, kind = place.target, c_type(node.dtype)
        assert isinstance(base, Node)
        if base.number is not None:
            number = literal(base.number, node.dtype)
        elif base.op in ("size", "iota"):
            number = f"{kind}({self.names.size(base.detail) if base.op == 'size' else self._offset(place)})"
        else:
            number = f"*{self._at(place)}"
        return f"Vector<{kind}, 1>{{{number}}}"

    def _define(self, node: Node) -> str:
        if node in self.spills:
            value = f"load({self._temporary(node)}, Whole<kLanes>{{}})"
        elif node not in self.loads:
            value = expression(node, (self.values[arg] for arg in node.args))
        elif getattr((place := self.loads[node]).target, "op", "") == "iota":
            counted = f"counting_from<{self._vector(node.dtype)}>(start + j)"
            value = f"{counted} * i64({self.names.size(_step(place))}) + i64({self._offset(place)})"
        else:
            value = f"load({self._at(place)}, lanes)"
        return f"const auto {self.values[node]} = {value};"

    def _store(self, store: Store, total: str | None) -> str:
        value = self.values[store.value]
        if total:
            kept = f"only({value}, lanes, {self._identity(store)})"
            return (
                f"{total}.add({kept});"
                if store.fold == "add"
                else f"{total} = {_folded(store, total, kept)};"
            )
        at = self._at(store.place)
        # A load that follows the store of a part of a vector waits long for it.
        lanes = f"Whole<{self.lanes}>{{}}" if self._folds_a_padded_row(store) else "lanes"
        if store.fold != "add":
            return f"store({at}, {_folded(store, f'load({at}, {lanes})', value)}, {lanes});"
        added = f"add_to({at}, {value}, lanes);"
        covered = self.names.covered(store.place.target)
        return f"if ({covered}) store({at}, {value}, lanes); else {added}" if covered else added

    def _folds_a_padded_row(self, store: Store) -> bool:
        target, offset, (*outer, step) = store.place
        if not (store.fold and isinstance(target, Node) and self.names.is_padded(target)):
            return False
        is_whole = offset == 0 and volume(map(self.names.simplest, target.shape)) == self.domain[-1]
        return is_whole and step == 1 and set(outer) == {0}

    def _store_one(self, store: Store, number: str) -> str:
        at, vector = f"*{self._at(store.place)}", f"Vector<{c_type(self.names.dtype(store.place.target))}, 1>"
        if store.fold in (None, "add"):
            return f"{at} {'+=' if store.fold else '='} {number};"
        return f"{at} = ({_folded(store, f'{vector}{{{at}}}', f'{vector}{{{number}}}')})[0];"


def _unrolled_lanes(width: Size, item_size: int, is_costly: bool) -> str:
    """A few numbers stay in registers of their own, unless a function repays putting them in a vector."""
    if not isinstance(width, int) or width <= (2 if is_costly else 8):
        return "1"
    return f"min({1 << (width - 1).bit_length()}, kVectorBytes / {item_size})"


def _step(place: Place) -> Size:
    return place.strides[-1] if place.strides else 0


def _folded(store: Store, old: str, new: str) -> str:
    return POINTWISE[store.fold].code.format(old, new) if store.fold else new
