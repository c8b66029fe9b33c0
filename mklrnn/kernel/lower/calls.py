"""The C++ that calls a routine for one token."""

from __future__ import annotations

from ...cell.ir.dtypes import item_size
from ...cell.ir.nodes import Node
from ...cell.primitives import routine
from ...cell.primitives.convolutions import fixed_filters
from ..build.lapack import lapack_address
from .expressions import block
from .prepare import access
from .symbols import Address, Symbols
from .work import Work


def call_code(work: Work, symbols: Symbols) -> list[str]:
    node, entry = work.value, routine(work.value)
    result = symbols.pointer(work.target)
    arguments = [f"{symbols.pointer(at.base)} + {symbols.size(at.offset)}" for at in map(access, node.args)]
    sizes = list(map(symbols.size, entry.sizes(node)))
    lines, filters = [], ""
    if array := fixed_filters(node):  # they are packed once for all tokens
        name = f"filters{len(symbols.head)}"
        symbols.head.append(f"Filters {name};")
        filters = f"{name}, {symbols.argument(array)}, "
    elif entry.takes_filters:
        lines, filters = ["Filters filters;"], "filters, kNone, "
    call = entry.code.format(
        op=node.op,
        arrays=", ".join([result, *arguments]),
        sizes=", ".join(sizes),
        literals=", ".join(f"Literal<{size}>{{}}" if size.isdigit() else size for size in sizes),
        filters=filters,
        function=_function(node, symbols),
        bytes=entry.calls_python and symbols.size(node.shape[0] * item_size(node.dtype)),
    )
    return block("", [*lines, call])


def _function(node: Node, symbols: Symbols) -> str:
    """The address of the function that a routine calls in turn, if any."""
    entry = routine(node)
    if entry.calls_python:
        return symbols.argument(Address(node.detail[0]))
    return symbols.argument(lapack_address(entry.lapack, node.dtype)) if entry.lapack else "0"
