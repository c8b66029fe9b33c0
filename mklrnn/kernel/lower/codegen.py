"""The C++ of a cell's kernels. It holds numbers and our own names only, never a user's text.

Sizes are arguments, so one library serves every width, and both engines.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...cell.dtypes import item_size, resolved
from ...cell.nodes import Node
from ...cell.passes.products import blocks_of
from ...cell.primitives.routines import ROUTINES
from ...cell.sizes import Size, volume
from .expressions import block, c_type, literal
from .nests import IDENTITIES, nest_code
from .prepare import access
from .stages import Program, Stage
from .work import Target, Work

_CACHE_LINE = 64


class KernelSource(NamedTuple):
    """`body` takes a row of each of `targets`, and `scratch` bytes. In `sizes`, a join stands for whether
    its pieces cover it exactly. `float32_runs` are how many terms it adds to one float32 in turn."""

    body: list[str]
    targets: list[Target]
    sizes: list[Size | Node]
    scratch: Size
    float32_runs: list[Size]


def kernel_name(index: int) -> str:
    return f"mklrnn_kernel_{index}"


def source(kernels: Sequence[KernelSource]) -> str:
    lines = ['#include "kernel.h"', "using namespace mklrnn;"]
    for index, kernel in enumerate(kernels):
        signature = f"void {kernel_name(index)}(char* const* rows, i64 count, const i64* sizes, Tools& tools)"
        lines += ["", *block(f"MKLRNN_EXPORT {signature}", kernel.body)]
    return "\n".join(lines) + "\n"


def write_kernels(program: Program) -> list[KernelSource]:
    begun: set[Target] = set()
    return [_write_kernel(program, stage, begun) for stage in program.kernels]


def may_be_covered(target: Target) -> bool:
    return isinstance(target, Node) and target.rank == 1 and bool(blocks_of(target))


class _Names:
    def __init__(self, program: Program) -> None:
        self.real, self._outputs, self._simplest = program.real, program.cell.outputs, program.sizes.simplest
        self.pointers: dict[Target, str] = {}
        self.sizes: dict[Size | Node, str] = {}
        self.float32_runs: list[Size] = []

    def pointer(self, target: Target) -> str:
        return self.pointers.setdefault(target, f"p{len(self.pointers)}")

    def dtype(self, target: Target) -> str:
        return resolved(
            (self._outputs[target].operand if isinstance(target, int) else target).dtype, self.real
        )

    def declared(self, target: Target, address: str) -> str:
        kind = c_type(self.dtype(target))
        return f"const auto {self.pointers[target]} = reinterpret_cast<{kind}*>({address});"

    def size(self, size: Size) -> str:
        size = self._simplest(size)
        return str(size) if size in (0, 1) else self.sizes.setdefault(size, f"s{len(self.sizes)}")

    def covered(self, target: Target) -> str | None:
        return self.sizes.setdefault(target, f"s{len(self.sizes)}") if may_be_covered(target) else None


def _write_kernel(program: Program, stage: Stage, begun: set[Target]) -> KernelSource:
    """`begun` has the sums that earlier work has started on."""
    names, stored = _Names(program), program.local.union(program.lifetimes)
    lines: list[str] = []
    for nest in stage.nests:
        for work in nest:
            adds = work.window is not None or (not work.is_loop and ROUTINES[work.value.op].needs_zeros)
            if adds and isinstance(work.target, Node) and work.target not in begun:
                begun.add(work.target)
                lines.append(_start(work.target, work.fold, names))
        lines += (
            nest_code(nest, stored, names, program.sizes.simplest)
            if nest[0].is_loop
            else [_call(nest[0], names)]
        )

    targets = [target for target in names.pointers if target not in program.local]
    row = [names.declared(target, f"rows[{i} * count + r]") for i, target in enumerate(targets)]
    scratch: Size = 0
    locals_ = []
    for target in names.pointers:
        if isinstance(target, Node) and target in program.local:
            locals_.append(names.declared(target, f"tools.scratch + {names.size(scratch)}"))
            size = volume(target.shape) * item_size(target.dtype)
            scratch += program.sizes.simplest((size + _CACHE_LINE - 1) // _CACHE_LINE) * _CACHE_LINE
    head = [f"const i64 {name} = sizes[{i}];" for i, name in enumerate(names.sizes.values())]
    head += [
        "[[maybe_unused]] const MathFunction math = tools.engine->math;",
        "[[maybe_unused]] const Whole<1> lanes;",
    ]
    body = head + locals_ + block("for (i64 r = 0; r < count; ++r)", row + lines)
    return KernelSource(body, targets, list(names.sizes), scratch, names.float32_runs)


def _start(target: Node, fold: str, names: _Names) -> str:
    identity = literal(IDENTITIES[fold](target.dtype), target.dtype)
    line = f"fill({names.pointer(target)}, {names.size(volume(target.shape))}, {identity});"
    return f"if (!{covered}) {line}" if (covered := names.covered(target)) else line


def _call(work: Work, names: _Names) -> str:
    places = map(access, work.value.args)
    arguments = [
        names.pointer(work.target),
        *(f"{names.pointer(at.base)} + {names.size(at.offset)}" for at in places),
    ]
    arguments += map(names.size, ROUTINES[work.value.op].sizes(work.value))
    return f"routines::{work.value.op}({', '.join(arguments)}, tools);"
