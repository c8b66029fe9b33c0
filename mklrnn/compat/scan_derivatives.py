"""The repair of scan's second and higher derivatives.

A gradient scan keeps each state's gradient in a buffer that a step both reads and overwrites (a "mit-mot"):
`g[t + 1] = f(g[t]) + g[t + 1]`. No other scan has such a buffer, and Theano's derivatives mishandle it.
"""

import warnings
from types import ModuleType
from typing import Any

from .importer import Repair

# Ends the name of a scan that the repaired code built. Of all that a scan holds besides its graph, only the
# name outlasts Theano's rewrites.
_MARK = "_repaired"


def name_suffix(scan: Any) -> str:
    """For the name of the gradient of `scan`. Warns of the case that has no right answer."""
    if not scan.n_mit_mot:
        return ""
    if scan.truncate_gradient != -1:
        warnings.warn(
            f"This second derivative goes through a scan with truncate_gradient={scan.truncate_gradient}, "
            "and is wrong for any longer sequence. Remove truncate_gradient (in Lasagne, gradient_steps).",
            stacklevel=2,
        )
    return _MARK


def _warn_of_stored_faults(scan_op: ModuleType) -> None:
    restore = scan_op.Scan.__setstate__

    def restore_and_check(scan: Any, state: dict[str, Any]) -> None:
        restore(scan, state)
        # Only from the second derivative on does a step overwrite tap 0.
        if any(0 in taps for taps in scan.mit_mot_out_slices) and _MARK not in scan.name:
            warnings.warn(
                "This pickle holds a second derivative of a scan as stock Theano builds it, which is wrong "
                "unless the cost is linear in the scan's outputs. Build it again with theano.grad.",
                stacklevel=2,
            )

    scan_op.Scan.__setstate__ = restore_and_check


SCAN_DERIVATIVES = Repair(
    "scan-derivatives",
    edits={
        "theano.scan_module.scan_op": {
            # What a step overwrites reaches the cost only through that step. Theano also kept the gradient
            # of the new value as one of the old, and so counted it twice.
            "= inner_inp_mitmot[-replacement_idx]": "= inner_inp_mitmot[-replacement_idx].zeros_like()",
            # With several taps, one buffer has several outputs in the step. Theano counted one for each.
            "idx_nitsot_start = (self.info['n_mit_mot'] +": "idx_nitsot_start = (self.n_mit_mot_outs +",
            "dC_douts[idx].type, DisconnectedType):\n                    continue": (
                "dC_douts[get_out_idx(idx)].type, DisconnectedType):\n                    continue"
            ),
            "safe_new(dC_douts[idx][0])": "safe_new(dC_douts[get_out_idx(idx)][0])",
            "isinstance(dC_douts[i].type": "isinstance(dC_douts[get_out_idx(i)].type",
            "'grad_of_' + self.name": "'grad_of_' + self.name + name_suffix(self)",
            # R_op gave a buffer and its tangent one list of taps, from which each later removes its own.
            "self.mit_mot_out_slices * 2": "[list(taps) for taps in self.mit_mot_out_slices * 2]",
        }
    },
    names={"name_suffix": name_suffix},
    after={"theano.scan_module.scan_op": _warn_of_stored_faults},
)
