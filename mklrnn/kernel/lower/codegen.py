"""The C++ of a cell's kernels. It holds numbers and our own names only, never a user's text.

Sizes are arguments, so one library serves every width, and both engines. Only a kernel for runs fixes them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...cell.ir.dtypes import item_size, resolved
from ...cell.ir.nodes import Node, Operand
from ...cell.ir.sizes import Size, volume
from ...cell.passes.products import blocks_of
from ...cell.primitives import routine
from ...cell.primitives.convolutions import fixed_filters
from .expressions import block, c_type, literal
from .nests import IDENTITIES, nest_code
from .prepare import access, is_computed
from .runs import MAX_NUMBERS
from .stages import Program, Stage
from .work import Target, Work

_CACHE_LINE = 64


class KernelSource(NamedTuple):
    """`body` takes a row of each of `targets`, and `scratch` bytes. In `sizes`, a join stands for whether
    its pieces cover it exactly, and an array for its place in the call. `float32_runs` are how many terms it
    adds to one float32 in turn."""

    body: list[str]
    targets: list[Target]
    sizes: list[Size | Node | Operand]
    scratch: Size
    float32_runs: list[Size]
    headers: list[str]


def kernel_name(index: int) -> str:
    return f"mklrnn_kernel_{index}"


def source(kernels: Sequence[KernelSource]) -> str:
    headers = dict.fromkeys(["kernel.h", *(header for kernel in kernels for header in kernel.headers)])
    lines = [*(f'#include "{header}"' for header in headers), "using namespace mklrnn;"]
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
        self.real, self._outputs = program.real, program.cell.outputs
        self.simplest: Callable[[Size], Size] = program.sizes.simplest
        self.is_unrolled, self._local = program.in_runs, program.local
        self.pointers: dict[Target, str] = {}
        self.sizes: dict[Size | Node | Operand, str] = {}
        self.float32_runs: list[Size] = []
        self.head: list[str] = []

    def pointer(self, target: Target) -> str:
        return self.pointers.setdefault(target, f"p{len(self.pointers)}")

    def dtype(self, target: Target) -> str:
        return resolved(
            (self._outputs[target].operand if isinstance(target, int) else target).dtype, self.real
        )

    def cast(self, target: Target, address: str) -> str:
        return f"reinterpret_cast<{c_type(self.dtype(target))}*>({address})"

    def declared(self, target: Target, address: str) -> str:
        return f"const auto {self.pointers[target]} = {self.cast(target, address)};"

    def argument(self, key: Size | Node | Operand) -> str:
        return self.sizes.setdefault(key, f"s{len(self.sizes)}")

    def size(self, size: Size) -> str:
        size = self.simplest(size)
        is_literal = isinstance(size, int) and (self.is_unrolled or size in (0, 1))
        return str(size) if is_literal else self.argument(size)

    def is_padded(self, target: Target) -> bool:
        return target in self._local and not self.is_unrolled

    def covered(self, target: Target) -> str | None:
        return self.argument(target) if may_be_covered(target) and not self.is_unrolled else None  # type: ignore[arg-type]


def _write_kernel(program: Program, stage: Stage, begun: set[Target]) -> KernelSource:
    """`begun` has the sums that earlier work has started on."""
    names, stored = _Names(program), program.local.union(program.lifetimes)
    lines: list[str] = []
    for nest in stage.nests:
        for work in nest:
            adds = work.window is not None or (not work.is_loop and routine(work.value).needs_zeros)
            if adds and isinstance(work.target, Node) and work.target not in begun:
                begun.add(work.target)
                lines.append(_start(work.target, work.fold, names))
        lines += nest_code(nest, stored, names) if nest[0].is_loop else _call(nest[0], names)

    body, targets, scratch = (_over_a_run if program.in_runs else _over_tokens)(program, names, lines)
    head = [f"const i64 {name} = sizes[{i}];" for i, name in enumerate(names.sizes.values())]
    head += [
        "[[maybe_unused]] const MathFunction math = tools.engine->math;",
        "[[maybe_unused]] const Whole<1> lanes;",
    ]
    headers = [routine(work.value).header for work in stage.work if not work.is_loop]
    return KernelSource(
        head + names.head + body, targets, list(names.sizes), scratch, names.float32_runs, headers
    )


def _over_tokens(program: Program, names: _Names, lines: list[str]) -> tuple[list[str], list[Target], Size]:
    """The loop around `lines`, the targets whose rows it takes, and its bytes of scratch."""
    targets = [target for target in names.pointers if target not in program.local]
    row = [names.declared(target, f"rows[{i} * count + r]") for i, target in enumerate(targets)]
    scratch: Size = 0
    locals_ = []
    for target in names.pointers:
        if isinstance(target, Node) and target in program.local:
            locals_.append(names.declared(target, f"tools.scratch + {names.size(scratch)}"))
            size = volume(target.shape) * item_size(target.dtype)
            scratch += program.sizes.simplest((size + _CACHE_LINE - 1) // _CACHE_LINE) * _CACHE_LINE
    return locals_ + block("for (i64 r = 0; r < count; ++r)", row + lines), targets, scratch


def _over_a_run(program: Program, names: _Names, lines: list[str]) -> tuple[list[str], list[Target], Size]:
    """The same for a kernel that gets the rows of its first two steps, and finds the others from those."""
    cell, targets = program.cell, [target for target in names.pointers if target not in program.local]
    before, start, end, carry, after = [], [], [], [], []
    for target, name in names.pointers.items():
        kind, first, own = c_type(names.dtype(target)), f"first_{name}", f"first_{name} + r * step_{name}"
        if target in targets:
            i = 2 * targets.index(target)
            before += [
                f"char* const {first} = rows[{i}];",
                f"const i64 step_{name} = rows[{i + 1}] - {first};",
            ]
        array = cell.outputs[target].operand if isinstance(target, int) else target.operand
        state = None if isinstance(target, int) else cell.state_of.get(target)
        shape = (array.width or 1,) if isinstance(target, int) and array else target.shape  # type: ignore[union-attr]
        width = volume(map(names.simplest, shape))
        is_steady = array and "t" not in array.axes and isinstance(width, int) and 0 < width <= MAX_NUMBERS
        if isinstance(target, Node) and is_computed(target):
            start.append(f"{kind} {name}[{width}];")
            end += [f"copy_numbers<{width}>({names.cast(target, own)}, {name});"] * (target in targets)
        elif isinstance(target, int) and is_steady:
            before.append(f"float64 {name}[{width}] = {{}};")
            after.append(f"add_numbers<{width}>({names.cast(target, first)}, {name});")
        elif is_steady or (state and state.lag == 1 and isinstance(width, int)):
            before += [
                f"{kind} {name}[{width}];",
                f"copy_numbers<{width}>({name}, {names.cast(target, first)});",
            ]
            carry += [f"copy_numbers<{width}>({name}, {names.pointers[state.update]});"] if state else []
        else:
            start.append(names.declared(target, own))
    stop = (
        block(f"if (*{names.pointers[cell.until]})", ["tools.steps = r + 1;", "break;"]) if cell.until else []
    )
    return (
        before + block("for (i64 r = 0; r < count; ++r)", start + lines + end + stop + carry) + after,
        targets,
        0,
    )


def _start(target: Node, fold: str, names: _Names) -> str:
    identity = literal(IDENTITIES[fold](target.dtype), target.dtype)
    size = names.size(volume(map(names.simplest, target.shape)))
    if names.is_unrolled:
        return f"fill_numbers<{size}>({names.pointer(target)}, {identity});"
    line = f"fill({names.pointer(target)}, {size}, {identity});"
    return f"if (!{covered}) {line}" if (covered := names.covered(target)) else line


def _call(work: Work, names: _Names) -> list[str]:
    node, entry = work.value, routine(work.value)
    places = (f"{names.pointer(at.base)} + {names.size(at.offset)}" for at in map(access, node.args))
    arrays, sizes = (
        ", ".join([names.pointer(work.target), *places]),
        ", ".join(map(names.size, entry.sizes(node))),
    )
    lines, filters = [], ""
    if fixed := fixed_filters(node):  # they are packed once for all tokens
        filters = f"filters{len(names.head)}, {names.argument(fixed)}, "
        names.head.append(f"Filters filters{len(names.head)};")
    elif entry.takes_filters:
        lines, filters = ["Filters filters;"], "filters, kNone, "
    return block("", [*lines, entry.code.format(op=node.op, arrays=arrays, sizes=sizes, filters=filters)])
