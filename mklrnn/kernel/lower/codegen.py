"""The C++ of a cell's kernels. It holds numbers and our own names only, never a user's text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...cell.ir.sizes import Size
from ...cell.primitives import routine
from . import across_tokens, along_rows, frames
from .calls import call_code
from .expressions import block, c_type, identity
from .nests import Nest, Start, Statement, statements_of
from .stages import Program
from .symbols import Argument, IsTiled, Symbols, may_be_tiled
from .work import Target, Work


class KernelSource(NamedTuple):
    """`body` takes a row of each of `targets`, its `arguments`, and `scratch` bytes."""

    body: list[str]
    targets: list[Target]
    arguments: list[Argument]
    scratch: Size
    headers: list[str]
    is_across_tokens: bool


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
    return [_write_kernel(each, statements) for each in program.family for statements in statements_of(each)]


def float32_terms(program: Program) -> list[Size]:
    """For each sum in float32, how many terms the kernels add to one number in turn."""
    kernels = (statements for each in program.family for statements in statements_of(each))
    nests = (x for statements in kernels for x in statements if isinstance(x, Nest))
    return [count for nest in nests for count in along_rows.float32_terms(nest)]


def _write_kernel(program: Program, statements: Sequence[Statement]) -> KernelSource:
    symbols = Symbols(program)
    strategy, headers = program.strategy, [routine(x.value).header for x in statements if isinstance(x, Work)]
    if strategy.across_tokens:
        frame = across_tokens.write(symbols, statements)
        headers.append("lanes.h")
    elif strategy.in_runs:
        run = frames.Run(symbols, [along_rows.ordered(x) if isinstance(x, Nest) else x for x in statements])
        first = [x for x in run.statements if _is_steady(program, x)]
        others = [x for x in run.statements if not _is_steady(program, x)]
        frame = run.frame(_lines(first, symbols), _lines(others, symbols))
    else:
        frame = frames.over_tokens(symbols, _lines(statements, symbols))
    head = [f"const i64 {name} = sizes[{i}];" for i, name in enumerate(symbols.arguments.values())]
    head += [
        "[[maybe_unused]] const MathFunction math = tools.engine->math;",
        "[[maybe_unused]] const Whole<1> lanes;",
    ]
    body = head + symbols.head + frame.lines
    return KernelSource(
        body, frame.targets, list(symbols.arguments), frame.scratch, headers, strategy.across_tokens
    )


def _is_steady(program: Program, statement: Statement) -> bool:
    return isinstance(statement, Nest) and bool(statement.body) and program.steady.issuperset(statement.body)


def _lines(statements: Sequence[Statement], symbols: Symbols) -> list[str]:
    return [line for statement in statements for line in _code(statement, symbols)]


def _code(statement: Statement, symbols: Symbols) -> list[str]:
    if isinstance(statement, Start):
        return [_start_code(statement, symbols)]
    if isinstance(statement, Nest):
        return along_rows.nest_code(statement, symbols)
    return call_code(statement, symbols)


def _start_code(start: Start, symbols: Symbols) -> str:
    target, number = start.target, identity(start.reducer, start.target.dtype)
    width = symbols.size(symbols.room.get(target) or symbols.width(target))
    if symbols.program.strategy.unrolled:
        return f"fill_numbers<{width}>({symbols.pointer(target)}, {number});"
    if target in symbols.program.local and not symbols.program.strategy.in_runs:  # for `along_rows._has_room`
        width = f"round_up({width}, kMaxLanes<{c_type(target.dtype)}>)"
    line = f"fill({symbols.pointer(target)}, {width}, {number});"
    return f"if (!{symbols.argument(IsTiled(target))}) {line}" if may_be_tiled(target) else line
