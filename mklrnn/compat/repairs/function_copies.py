"""The repair of `Function.copy`."""

from typing import Any

from ..importer import Repair

# The graph of a copy, or of a frozen function, has been through these rewrites, and its maker says
# `accept_inplace`. A second time they take a shortened buffer for a whole one, and return the wrong steps.
ONLY_ONCE = ("scan_eqopt1", "scan_eqopt2", "scanOp_save_mem")


def keep_order(fgraph: Any) -> None:
    """An op that overwrites its input has to wait for the others that read it."""
    from theano.gof import DestroyHandler

    if any(getattr(node.op, "destroy_map", None) for node in fgraph.apply_nodes):
        fgraph.attach_feature(DestroyHandler())


# The copy's graph is already optimised, and lacked what orders its in-place ops: it gave wrong numbers.
FUNCTION_COPIES = Repair(
    "function-copies",
    edits={
        "theano.compile.function_module": {"update_i = len(outs)": "update_i = len(outs); keep_order(fg_cpy)"}
    },
    names={"keep_order": keep_order},
)
