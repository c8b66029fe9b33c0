"""The structs and enums of runtime/loop/plan.h, which explains them."""

import ctypes
import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

NONE = -1
SCHEDULES = ("dense", "lengths", "mask", "starts")


class TaskKind(enum.IntEnum):
    MULTIPLY, KERNEL, COPY, ADD, ADD_LAST, OUTER, LOOP = range(7)


class Phase(enum.IntEnum):
    BEFORE, STEP, AFTER, NO_STEPS = range(4)


class Lifetime(enum.IntFlag):
    UNTIL_NEXT_STEP, WHOLE_CHUNK, IN_PLACE = 1, 2, 4


class Runs(enum.IntEnum):
    NO_RUNS, OF_A_SEQUENCE, OF_A_GROUP = range(3)


class Role(enum.IntEnum):
    INPUT, TOKEN_OUTPUT, ROW_SUM, SHARED_SUM, COVERED_SUM = range(5)


def integers(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names.split()]


class Span(ctypes.Structure):
    _fields_ = [("items", ctypes.c_void_p), *integers("size")]


class Number(ctypes.Structure):
    _fields_ = integers("size is_float")


class Location(ctypes.Structure):
    _fields_ = integers("storage offset step edge edge_offset")


class Block(ctypes.Structure):
    _fields_ = integers("array row column rows columns transposed")


class Term(ctypes.Structure):
    _fields_ = [("left", Location), *integers("block")]


class Product(ctypes.Structure):
    _fields_ = [("location", Location), *integers("width"), ("terms", Span), *integers("accumulate")]


class Task(ctypes.Structure):
    _fields_ = [
        *integers("kind width cost repeats"),
        ("products", Span),
        ("locations", Span),
        ("kernel", ctypes.c_void_p),
        ("sizes", Span),
        *integers("scratch serial across_tokens for_next_step flushes"),
        ("number", Number),
        ("inner", ctypes.c_void_p),
    ]


class Buffer(ctypes.Structure):
    _fields_ = integers("bytes lifetime lag")


class ArrayUse(ctypes.Structure):
    _fields_ = [*integers("role row_bytes keyed"), ("number", Number)]


class Plan(ctypes.Structure):
    _fields_ = [
        *integers("schedule schedule_array keys_array reverse runs widest"),
        ("until", Location),
        ("arrays", Span),
        ("buffers", Span),
        ("blocks", Span),
        ("tasks", Span * len(Phase)),
    ]


def assertions() -> str:
    """C++ that compiles only if these structs and enums are laid out as those of plan.h."""
    constants = {str(member.name): member.value for member in (*TaskKind, *Phase, *Lifetime, *Runs, *Role)}
    constants |= {name: i for i, name in enumerate(SCHEDULES)}
    return layout_assertions(
        (Number, Location, Block, Term, Product, Task, Buffer, ArrayUse, Plan), constants
    )


def layout_assertions(structs: Iterable[type[ctypes.Structure]], constants: Mapping[str, int]) -> str:
    """A struct has the same name in C++, and a constant such as `ADD_LAST` is `kAddLast`."""
    tests = [f"mklrnn::k{name.title().replace('_', '')} == {int(value)}" for name, value in constants.items()]
    for struct in structs:
        name = f"mklrnn::{struct.__name__}"
        tests.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        tests += [f"offsetof({name}, {f}) == {getattr(struct, f).offset}" for f, *_ in struct._fields_]
    return "#include <stddef.h>\n" + "".join(f"static_assert({test});\n" for test in tests)


class Memory:
    """Owns the arrays that the spans of one plan point into."""

    def __init__(self) -> None:
        self._arrays: list[ctypes.Array[ctypes.c_char]] = []

    def span(self, items: Sequence[Any]) -> Span:
        content = b"".join(map(bytes, items))
        self._arrays.append(ctypes.create_string_buffer(content, len(content)))
        return Span(ctypes.addressof(self._arrays[-1]), len(items))
