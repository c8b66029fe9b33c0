"""A cell with its layout as plain data: a list of records, of which the last is the layout.

A record is a dict of its "type" and its fields. A field is None, a number, a string, a tuple of fields, or
{"record": i} for an earlier record. No class is named, so `_TYPES` is all that ties the format to the code.
"""

from typing import Any

import numpy as np

from ..cell.ir.description import Cell, Output, State
from ..cell.ir.layout import Check, Layout
from ..cell.ir.loops import Loop, Result
from ..cell.ir.nodes import Block, Node, Operand, Shift
from ..cell.ir.sizes import Formula, Unknown
from ..cell.ir.windows import Pick
from ..cell.library.activations import Activation
from ..cell.library.builtin import Options, Recipe
from ..cell.primitives.convolutions import Geometry

Record = dict[str, Any]

# The stored name of each type, its class, and its stored fields. If an attribute is renamed, write
# "stored=attribute". A new field needs a default in the class, which a record without it then gets.
_TYPES: dict[str, tuple[type, str]] = {
    "unknown": (Unknown, "name"),
    "formula": (Formula, "op left right"),
    "pick": (Pick, "start steps"),
    "geometry": (Geometry, "kernel strides dilations before groups channels_first"),
    "operand": (Operand, "name axes shape dtype"),
    "block": (Block, "operand row column rows columns transposed"),
    "shift": (Shift, "sequence edge step"),
    "node": (Node, "op args shape detail dtype"),
    "state": (State, "node initial update lag"),
    "output": (Output, "operand values kind step blocks"),
    "activation": (Activation, "name parameters"),
    "options": (
        Options,
        "gate_order stacking gate_activation candidate_activation cell_activation coupled_gates "
        "reset_before z_weighs_candidate clip_cell clip_preactivations clip_gradients",
    ),
    "recipe": (Recipe, "kind options"),
    "cell": (Cell, "states outputs schedule reverse keys until vanishes recipe keeps_loops"),
    "loop": (Loop, "cell operands steps"),
    "result": (Result, "loop output"),
    "check": (Check, "left right message is_index"),
    "layout": (Layout, "cell operands given checks title max_steps rare"),
}


def _attributes(type_name: str) -> dict[str, str]:
    """The attribute for each stored field."""
    fields = _TYPES[type_name][1].split()
    return {field.partition("=")[0]: field.rpartition("=")[2] for field in fields}


def encode(layout: Layout) -> list[Record]:
    type_names = {kind: name for name, (kind, _) in _TYPES.items()}
    records: list[Record] = []
    references: dict[tuple[type, Any], Record] = {}

    def field(value: Any) -> Any:
        if type(value) in type_names:
            return reference(value)
        if isinstance(value, tuple):
            return tuple(map(field, value))
        return value.item() if isinstance(value, np.generic) else value

    def reference(value: Any) -> Record:
        if (key := (type(value), value)) not in references:
            # Arguments come before results, so that nothing recurses through the graph.
            for node in value.nodes if isinstance(value, Cell) else ():
                reference(node)
            name = type_names[type(value)]
            fields = {stored: field(getattr(value, own)) for stored, own in _attributes(name).items()}
            references[key] = {"record": len(records)}
            records.append({"type": name, **fields})
        return references[key]

    reference(layout)
    return records


def decode(records: list[Record]) -> Layout:
    made: list[Any] = []

    def value(field: Any) -> Any:
        if isinstance(field, dict):
            return made[field["record"]]
        return tuple(map(value, field)) if isinstance(field, tuple) else field

    for record in records:
        fields = dict(record)
        name = fields.pop("type")
        attributes = _attributes(name) if name in _TYPES else {}
        if unknown := fields.keys() - attributes.keys():
            raise ValueError(f"a stored {name} has {min(unknown)!r}, which is new; upgrade mklrnn")
        made.append(_TYPES[name][0](**{attributes[stored]: value(x) for stored, x in fields.items()}))
    return made[-1]
