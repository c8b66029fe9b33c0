"""The repair of Theano's merging of loops that stop by `until`.

Theano merges two loops whose conditions are the same formula, whatever values they apply it to. Both then
stop where the first one does.
"""

from typing import Any

from ..importer import Repair


def stop_together(first: Any, second: Any) -> bool:
    """For two scan nodes: their conditions, and the states that these read, have equal steps and inputs."""
    from theano.gof.graph import inputs
    from theano.scan_module.scan_utils import equal_computations

    def sources(node: Any, place: int) -> tuple[Any, list[int]]:
        """The outer value that an inner input starts from, and the inner outputs that it continues with."""
        maps = node.op.var_mappings
        return node.inputs[maps["outer_inp_from_inner_inp"][place]], maps["inner_out_from_inner_inp"][place]

    a, b = first.op, second.op
    results = [-1]  # The condition is the last.
    seen: set[int] = set()
    for result in results:
        if not equal_computations([a.outputs[result]], [b.outputs[result]], a.inputs, b.inputs):
            return False
        read = {a.inputs.index(x) for x in inputs([a.outputs[result]]) if x in a.inputs}
        for place in read - seen:
            (start, updates), (other_start, other_updates) = sources(first, place), sources(second, place)
            if start is not other_start or updates != other_updates:
                return False
            if updates and a.tap_array != b.tap_array:
                return False
            results += updates
        seen |= read
    return True


SCAN_MERGE = Repair(
    "scan-merge",
    edits={
        "theano.scan_module.scan_opt": {
            "        rep_cond = rep.op.outputs[-1]\n        return ": (
                "        rep_cond = rep.op.outputs[-1]\n        return stop_together(node, rep) and "
            )
        }
    },
    names={"stop_together": stop_together},
)
