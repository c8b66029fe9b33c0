"""The C++ of a loop nest whose vectors lie along its innermost axis.

A nest with one axis takes it a block at a time, in passes. Each pass gathers the arguments of the engine's
functions that are ready, so that the engine gets one long array for each. That keeps the vector units busy,
and lets VML do the same job as our own activations. A deeper nest has those functions inline.

A value that is the same all along the innermost axis is uniform, and is computed in a vector of one lane.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...cell.ir.nodes import Node, walk
from ...cell.ir.sizes import Size, volume, when_large
from ...cell.primitives import primitive
from ...cell.primitives.base import SUM
from ...cell.primitives.pointwise import POINTWISE
from .expressions import block, c_type, combined, expression, identity
from .nests import Nest, Place, Store
from .runs import few_numbers
from .stages import Program
from .symbols import IsTiled, Symbols, may_be_tiled


def ordered(nest: Nest) -> Nest:
    """The innermost loop becomes the one along which the fewest values have to be gathered."""

    def gathers(loop: int) -> int:
        return sum(place.strides[loop] not in (0, 1) for place in nest.places)

    loops = range(len(nest.lengths))
    return nest.with_innermost(min(reversed(loops), key=gathers)) if loops else nest


def float32_terms(nest: Nest) -> list[Size]:
    """For each sum in float32, how many terms are added in turn. Along the innermost axis, a `RowSum` keeps
    the digits."""
    nest, counts = ordered(nest), []
    for _, place, reducer in nest.stores:
        if reducer is SUM and isinstance(place.target, Node) and place.target.dtype == "float32":
            outer = zip(nest.lengths[:-1], place.strides, strict=False)
            counts.append(volume(length for length, stride in outer if stride == 0))
    return counts


def nest_code(nest: Nest, symbols: Symbols) -> list[str]:
    return _Writer(ordered(nest), symbols).lines()


def _lanes(nest: Nest, program: Program) -> str:
    """In runs, a vector is no wider than its row."""
    if not nest.lengths:
        return "1"
    whole, width = f"kVectorBytes / {nest.item_size}", nest.lengths[-1]
    if not program.strategy.in_runs or not isinstance(width, int):
        return whole
    if width <= few_numbers(program):
        return "1"
    return f"min({1 << (width - 1).bit_length()}, {whole})"


def _uniform(nest: Nest) -> list[Node]:
    found = dict.fromkeys(node for node, place in nest.loads.items() if place.is_uniform)
    for node in nest.body:
        if all(arg in found for arg in node.args):
            found[node] = None
    return list(found)


class _Writer:
    def __init__(self, nest: Nest, symbols: Symbols) -> None:
        self._nest, self._symbols = nest, symbols
        self._is_unrolled = symbols.program.strategy.unrolled
        self._lanes = _lanes(nest, symbols.program)
        # The variables: of each value as a vector, of the uniform ones, and of the reductions along the row.
        self._vectors = {node: f"v{i}" for i, node in enumerate([*nest.loads, *nest.body])}
        self._uniform = {node: f"u{i}" for i, node in enumerate(_uniform(nest))}
        reductions = [store for store in nest.stores if store.reducer and store.place.inner_stride == 0]
        self._totals = {store: f"total{i}" for i, store in enumerate(reductions)}
        self._addresses: dict[Place, str] = {}
        self._spills: dict[Node, int] = {}  # the temporary that holds a value from one pass to the next

    def lines(self) -> list[str]:
        nest, size = self._nest, self._symbols.size
        lines = [f"const auto {name} = {self._single(node)};" for node, name in self._uniform.items()]
        if nest.lengths:
            lines += self._innermost_loop()
        else:
            lines += [self._store_one(store, f"{self._uniform[store.value]}[0]") for store in nest.stores]
        addresses = [f"const auto {name} = {self._address(at)};" for at, name in self._addresses.items()]
        lines = addresses + lines
        for axis, length in reversed(list(enumerate(nest.lengths[:-1]))):
            loop = f"for (i64 i{axis} = 0; i{axis} < {size(length)}; ++i{axis})"
            lines = block(f"MKLRNN_UNROLL {loop}" if self._is_unrolled else loop, lines)
        return lines if len(nest.lengths) > 1 else block("", lines)

    def _innermost_loop(self) -> list[str]:
        nest = self._nest
        passes, width = self._passes(), self._symbols.size(nest.lengths[-1])
        used = [arg for node in nest.body if node not in self._uniform for arg in node.args]
        used += [store.value for store in nest.stores]
        lines = [
            f"const auto {self._vectors[node]} = {self._filled(node, f'{self._uniform[node]}[0]')};"
            for node in dict.fromkeys(used)
            if node in self._uniform
        ]
        lines += [self._start_total(store, width) for store in self._totals]
        if self._spills:
            lines.append(f"alignas(kVectorBytes) real t[{len(self._spills)} * kBlock];")
            sizes = f"const i64 n = min(kBlock, {width} - start), padded = round_up(n, kLanes);"
            lines += block(f"for (i64 start = 0; start < {width}; start += kBlock)", [sizes, *passes])
        else:
            lines += [f"const i64 start = 0, n = {width};", *passes]
        return lines + [self._store_one(store, self._total(store)) for store in self._totals]

    def _passes(self) -> list[str]:
        """A value's depth is the number of the engine's functions on the longest way to it."""
        nest, by_engine = self._nest, self._left_to_the_engine()
        depths = dict.fromkeys(nest.loads, 0)
        for node in nest.body:
            depths[node] = max(depths[arg] for arg in node.args) + (node in by_engine)
        done = {*nest.loads, *self._uniform}
        bodies: list[list[str]] = []
        calls: list[list[str]] = []
        computed_in: dict[Node, int] = {}
        for depth in range(max(depths.values()) + 1):
            ready = [node for node in by_engine if depths[node] == depth + 1]
            stores = [store for store in nest.stores if depths[store.value] == depth]
            body: list[str] = []
            for node in walk([node.args[0] for node in ready] + [store.value for store in stores], done):
                if node in computed_in and node not in self._spills:
                    bodies[computed_in[node]].append(self._spill(node, node))
                if node not in self._uniform:
                    body.append(f"const auto {self._vectors[node]} = {self._vector(node)};")
                if node not in done:
                    computed_in[node] = depth
            bodies.append(body + [self._store(store) for store in stores])
            calls.append(self._gather(ready, bodies[-1]))
            done.update(computed_in, ready)

        lines = []
        for body, call in zip(bodies, calls, strict=True):
            lines += (block(self._loop_head(), body, ");") if body else []) + call
        return lines

    def _loop_head(self) -> str:
        if self._symbols.program.strategy.in_runs:
            return f"unrolled_lanes<{self._lanes}>(n, MKLRNN_BODY"
        if boxes := dict.fromkeys(self._box(at) for at in self._nest.loads.values() if any(at.box)):
            return f"for_lanes<{self._lanes}>(n, interior(start, n, {', '.join(boxes)}), MKLRNN_BODY"
        return f"for_lanes<{self._lanes}>(n, MKLRNN_BODY"

    def _box(self, place: Place) -> str:
        """Its part of the innermost loop."""
        box = [part or (0, length) for part, length in zip(place.box, self._nest.lengths, strict=True)]
        is_large = 2 * when_large(volume(length for _, length in box)) > when_large(
            volume(self._nest.lengths)
        )
        start, length = map(self._symbols.size, box[-1])
        return f"Box<{int(is_large)}>{{{start}, {self._symbols.is_inside(place.box[:-1])} ? {length} : 0}}"

    def _left_to_the_engine(self) -> list[Node]:
        if len(self._nest.lengths) > 1 or self._symbols.program.strategy.in_runs:
            return []
        offered = (node for node in self._nest.body if POINTWISE[node.op].engine)
        return [x for x in offered if x.dtype == self._symbols.program.real and x not in self._uniform]

    def _gather(self, ready: Sequence[Node], body: list[str]) -> list[str]:
        """Add to `body` the stores of the arguments of `ready`, and return the calls that follow it."""
        by_function: dict[str, list[Node]] = defaultdict(list)
        for node in ready:
            by_function[node.op].append(node)
        calls = []
        for function, group in by_function.items():
            calls.append(f"math(Math::{function}, t + {len(self._spills)} * padded, {len(group)} * padded);")
            body += [self._spill(node, node.args[0]) for node in group]
        return calls

    def _spill(self, node: Node, value: Node) -> str:
        self._spills[node] = len(self._spills)
        return f"store({self._temporary(node)}, {self._vectors[value]}, Whole<kLanes>{{}});"

    def _temporary(self, node: Node) -> str:
        return f"reinterpret_cast<{c_type(node.dtype)}*>(t + {self._spills[node]} * padded + j)"

    def _offset(self, place: Place) -> str:
        size = self._symbols.size
        outer = (f"i{axis} * {size(stride)}" for axis, stride in enumerate(place.strides[:-1]) if stride != 0)
        return " + ".join([size(place.offset), *outer])

    def _address(self, place: Place) -> str:
        return f"{self._symbols.pointer(place.target)} + ({self._offset(place)})"

    def _at(self, place: Place) -> str:
        """The first argument of a load or a store."""
        name = self._addresses.setdefault(place, f"a{len(self._addresses)}")
        if place.inner_stride == 0:
            return name
        if place.inner_stride == 1:
            return f"{name} + start + j"
        return f"Strided{{{name}, start + j, {self._symbols.size(place.inner_stride)}}}"

    def _filled(self, node: Node, number: str) -> str:
        return f"filled<Vector<{c_type(node.dtype)}, {self._lanes}>>({number})"

    def _single(self, node: Node) -> str:
        """The expression for a uniform value."""
        if (place := self._nest.loads.get(node)) is None:
            return expression(node, (self._uniform[arg] for arg in node.args))
        number = self._symbols.made_up(place.target, self._offset(place)) or f"*{self._at(place)}"
        return f"Vector<{c_type(node.dtype)}, 1>{{{number}}}"

    def _vector(self, node: Node) -> str:
        """The expression for any other."""
        if node in self._spills:
            return f"load({self._temporary(node)}, Whole<kLanes>{{}})"
        if (place := self._nest.loads.get(node)) is None:
            return expression(node, (self._vectors[arg] for arg in node.args))
        lanes, leaf = self._lanes_within(place), place.target
        assert isinstance(leaf, Node)
        if primitive(leaf).counts:
            kind = c_type(node.dtype)
            counted = f"counting_from<Vector<{kind}, {self._lanes}>>(start + j)"
            stride, first = self._symbols.size(place.inner_stride), self._offset(place)
            return f"only({counted} * {kind}({stride}) + {kind}({first}), {lanes})"
        if number := self._symbols.made_up(place.target, self._offset(place)):
            return f"only({self._filled(node, number)}, {lanes})"
        if place.inner_stride == 0:
            return f"repeated({self._at(place)}, {lanes})"
        if any(place.box) and place.inner_stride == 1 and self._is_in_registers(place):
            row, width = self._symbols.pointer(place.target), self._symbols.width(place.target)
            return f"load_shifted<{width}>({row}, {self._offset(place)} + j, {lanes})"
        return f"load({self._at(place)}, {lanes})"

    def _is_in_registers(self, place: Place) -> bool:
        is_row = len(place.strides) == 1 and isinstance(self._symbols.width(place.target), int)
        return is_row and self._symbols.program.strategy.in_runs

    def _lanes_of(self, place: Place) -> str:
        return f"Whole<{self._lanes}>{{}}" if place.has_room else "lanes"

    def _lanes_within(self, place: Place) -> str:
        if any(place.box):
            return f"between(lanes, {self._box(place)}, start + j)"
        array = self._symbols.array(place.target)
        is_sequence = self._symbols.program.strategy.in_runs and array and "t" in array.axes
        return "at_once(lanes)" if is_sequence else self._lanes_of(place)

    def _start_total(self, store: Store, width: str) -> str:
        name = self._totals[store]
        if store.reducer is SUM:
            return (
                f"RowSum<{c_type(self._symbols.dtype(store.place.target))}, {self._lanes}> {name}({width});"
            )
        return f"auto {name} = {self._filled(store.value, identity(store.reducer, store.value.dtype))};"

    def _total(self, store: Store) -> str:
        name = self._totals[store]
        if store.reducer is SUM:
            return f"{name}.value()"
        return f"reduce_lanes({name}, [](auto a, auto b) {{ return {combined(store.reducer, 'a', 'b')}; }})"

    def _store(self, store: Store) -> str:
        (node, place, reducer), value = store, self._vectors[store.value]
        if total := self._totals.get(store):
            live = f"only({value}, lanes, {identity(reducer, node.dtype)})"
            return (
                f"{total}.add({live});" if reducer is SUM else f"{total} = {combined(reducer, total, live)};"
            )
        # A load that follows the store of a part of a vector waits long for it.
        at, lanes = self._at(place), self._lanes_of(place._replace(has_room=self._has_room(store)))
        if reducer is not SUM:
            return f"store({at}, {combined(reducer, f'load({at}, {lanes})', value)}, {lanes});"
        added = f"add_to({at}, {value}, {lanes});"
        if self._is_unrolled or not isinstance(place.target, Node) or not may_be_tiled(place.target):
            return added
        is_tiled = self._symbols.argument(IsTiled(place.target))
        return f"if ({is_tiled}) store({at}, {value}, {lanes}); else {added}"

    def _has_room(self, store: Store) -> bool:
        """Scratch has room for whole vectors too."""
        target, offset, (*outer, inner), *_ = store.place
        program = self._symbols.program
        if not store.reducer or program.strategy.in_runs or target not in program.local:
            return store.place.has_room
        is_whole = offset == 0 and self._symbols.width(target) == self._nest.lengths[-1]
        is_alike = self._symbols.dtype(target) == store.value.dtype
        return is_whole and is_alike and inner == 1 and set(outer) == {0}

    def _store_one(self, store: Store, number: str) -> str:
        at = f"*{self._at(store.place)}"
        if store.reducer is None:
            return f"{at} = {number};"
        if store.reducer is SUM:
            return f"{at} += {number};"
        vector = f"Vector<{c_type(self._symbols.dtype(store.place.target))}, 1>"
        return f"{at} = ({combined(store.reducer, f'{vector}{{{at}}}', f'{vector}{{{number}}}')})[0];"
