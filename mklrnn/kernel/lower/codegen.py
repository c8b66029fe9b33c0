"""The C++ of a cell's pointwise kernels. It holds numbers and our own names only, never a user's text.

A kernel takes a row a block of columns at a time, in passes. Each pass gathers the arguments of the costly
functions that are ready, so that the engine gets one long array for each function. That keeps the vector
units busy, lets VML do the same job as our own activations, and makes the code the same for both engines.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...cell.nodes import Node, walk
from ...cell.pointwise import is_costly
from .stages import Stage


def kernel_name(index: int) -> str:
    return f"mklrnn_kernel_{index}"


def source(kernels: Sequence[Stage]) -> str:
    lines = ['#include "pointwise.h"', "using namespace mklrnn;"]
    for index, stage in enumerate(kernels):
        signature = f"void {kernel_name(index)}(char* const* rows, i64 count, i64 width, MathFunction math)"
        lines += ["", *_block(f"MKLRNN_EXPORT {signature}", _Kernel(stage).lines())]
    return "\n".join(lines) + "\n"


def _block(head: str, body: Iterable[str], tail: str = "") -> list[str]:
    return [head + " {", *("  " + line for line in body), "}" + tail]


def _literal(number: float) -> str:
    if math.isnan(number):
        return '__builtin_nan("")'
    return number.hex().replace("inf", "__builtin_inf()")


class _Kernel:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.views = {node: i for i, node in enumerate(stage.loads + stage.stores)}
        self.names = {node: f"v{i}" for i, node in enumerate(stage.loads + stage.body)}
        # Values that are the same all along the row, and can be had before any pass.
        self.uniform = [node for node in stage.loads if node.width is None]
        self.depths = dict.fromkeys(stage.loads, 0)
        for node in stage.body:
            self.depths[node] = max((self.depths[arg] for arg in node.args), default=0) + is_costly(node)
            if node.op != "sum" and not is_costly(node) and all(arg in self.uniform for arg in node.args):
                self.uniform.append(node)
        self.spills: dict[Node, int] = {}  # the temporary that holds a value from one pass to the next
        self.temporaries = 0

    def lines(self) -> list[str]:
        sums = [node for node in self.stage.stores if node.op == "sum"]
        passes = self._passes()
        row = [
            f"real* const p{i} = reinterpret_cast<real*>(rows[{i} * count + r]);" for i in self.views.values()
        ]
        row += [self._define(node) for node in self.uniform]
        row += [f"Vec {self.names[node]} = {{}};" for node in sums]
        block = ["const i64 n = least(kBlock, width - start), padded = round_up(n, kLanes);", *passes]
        row += _block("for (i64 start = 0; start < width; start += kBlock)", block)
        row += [f"*p{self.views[node]} = total({self.names[node]});" for node in sums]
        room = [f"alignas(kVectorBytes) real t[{self.temporaries} * kBlock];"] if self.temporaries else []
        return room + _block("for (i64 r = 0; r < count; ++r)", row)

    def _passes(self) -> list[str]:
        done = {*self.stage.loads, *self.uniform}
        bodies: list[list[str]] = []
        calls: list[list[str]] = []
        computed_in: dict[Node, int] = {}
        for depth in range(max(self.depths.values()) + 1):
            costly = [node for node in self.stage.body if is_costly(node) and self.depths[node] == depth + 1]
            stores = [node for node in self.stage.stores if self.depths[node] == depth]
            body: list[str] = []
            arguments = [arg for node in costly for arg in node.args]
            for node in walk(arguments + stores, done):
                if node in computed_in and node not in self.spills:
                    self.spills[node] = self._temporary()
                    bodies[computed_in[node]].append(self._put(self.spills[node], node))
                if node not in self.uniform:
                    body.append(self._define(node))
                if node not in done:
                    computed_in[node] = depth
            body += [
                f"store(p{self.views[node]} + start + j, {self.names[node]}, lanes);"
                for node in stores
                if node.op != "sum"
            ]
            bodies.append(body)
            calls.append(self._gather(costly, body))
            done.update(computed_in, costly)
        return [
            line
            for body, call in zip(bodies, calls, strict=True)
            for line in _block("for_vectors(n, MKLRNN_BODY", body, ");") + call
        ]

    def _gather(self, costly: Sequence[Node], body: list[str]) -> list[str]:
        """Add to `body` the stores of the arguments of `costly`, and return the calls that follow it."""
        by_function: dict[str, list[Node]] = defaultdict(list)
        for node in costly:
            by_function[node.op].append(node)
        calls = []
        for function, group in by_function.items():
            calls.append(f"math(Math::{function}, t + {self.temporaries} * padded, {len(group)} * padded);")
            self.spills.update((node, self.temporaries + i) for i, node in enumerate(group))
            for args in zip(*(node.args for node in group), strict=True):
                body += [self._put(self._temporary(), arg) for arg in args]
        return calls

    def _temporary(self) -> int:
        self.temporaries += 1
        return self.temporaries - 1

    def _put(self, temporary: int, node: Node) -> str:
        return f"store(t + {temporary} * padded + j, {self.names[node]});"

    def _define(self, node: Node) -> str:
        args = ", ".join(self.names.get(arg, "") for arg in node.args)
        if node in self.spills:
            value = f"load(t + {self.spills[node]} * padded + j)"
        elif node in self.stage.loads:
            pointer = f"p{self.views[node]}"
            value = f"splat(*{pointer})" if node.width is None else f"load({pointer} + start + j, lanes)"
        elif node.number is not None:
            value = f"splat({_literal(node.number)})"
        elif node.op == "sum":
            return f"{self.names[node]} += only({args}, lanes);"
        else:
            value = f"op::{node.op}_({args})"
        return f"const Vec {self.names[node]} = {value};"
