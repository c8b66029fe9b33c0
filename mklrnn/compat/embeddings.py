"""A repair that makes the gradient of an embedding lookup as fast as copying its rows."""

import zlib
from pathlib import Path

from .importer import Repair


def add_rows_code() -> str:
    return Path(__file__).with_name("add_rows.h").read_text()


def add_rows_version() -> int:
    return zlib.crc32(add_rows_code().encode())


# AdvancedIncSubtensor1 goes through NumPy's index iterator, element by element. The sums, and their order,
# stay the same.
ADD_ROWS = Repair(
    "add-rows",
    edits={
        "theano.tensor.subtensor": {
            "        return inc_code()": "        return inc_code() + add_rows_code()",
            "        return (8,)": "        return (8, add_rows_version())",
            "if (inplace_increment(%(out)s,": (
                "if ((%(params)s->set_instead_of_inc || !add_rows(%(out)s, %(idx)s, %(y)s))"
                " && inplace_increment(%(out)s,"
            ),
        }
    },
    names={"add_rows_code": add_rows_code, "add_rows_version": add_rows_version},
)
