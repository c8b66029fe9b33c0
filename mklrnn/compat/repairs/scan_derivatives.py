"""The repairs of scan's second and higher derivatives, and of its gradient in float64.

A gradient scan keeps each state's gradient in a buffer that a step both reads and overwrites (a "mit-mot"):
`g[t + 1] = f(g[t]) + g[t + 1]`. No other scan has such a buffer, and Theano's derivatives mishandle it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..importer import around, repair

# Ends the name of a scan that the repaired code built. Of all that a scan holds besides its graph, only the
# name outlasts Theano's rewrites.
_MARK = "_repaired"

_STOCK_FAULT = (
    "This second derivative of a scan was built by stock Theano, which counts a term twice, and then "
    "pickled. Build it again from the cost with theano.grad."
)
_TRUNCATION_FAULT = (
    "This second derivative goes through a scan with truncate_gradient={0} and more than {0} steps, which "
    "Theano cannot differentiate twice. Remove truncate_gradient (in Lasagne, gradient_steps), or take the "
    "second derivative with theano.tensor.Rop."
)


def is_higher_derivative(scan: Any) -> bool:
    """Only from the second derivative on does a step overwrite tap 0."""
    return any(0 in taps for taps in scan.mit_mot_out_slices)


def has_stock_fault(scan: Any) -> bool:
    return is_higher_derivative(scan) and _MARK not in scan.name


def name_suffix(scan: Any) -> str:
    """For the name of the gradient of `scan`."""
    return _MARK if scan.n_mit_mot and not has_stock_fault(scan) else ""


def merged_name(nodes: Sequence[Any]) -> str:
    """A faulty scan does not get the mark by being merged with a sound one."""
    name = "&".join(node.op.name for node in nodes)
    return name.replace(_MARK, "") if any(has_stock_fault(node.op) for node in nodes) else name


def _check_call(scan: Any, arguments: list[Any]) -> None:
    if has_stock_fault(scan):
        raise ValueError(_STOCK_FAULT)
    # A buffer has a row for each step of the forward scan, however few of them this scan takes.
    for buffer, taps in zip(scan.outer_mitmot(arguments), scan.mitmot_taps(), strict=True):
        forward_steps = len(buffer) - (max(taps) - min(taps))
        if scan.truncate_gradient != -1 and forward_steps > scan.truncate_gradient:
            raise ValueError(_TRUNCATION_FAULT.format(scan.truncate_gradient))


@around("theano.scan_module.scan_op", "Scan.make_thunk")
def _refuse_wrong_values(stock: Callable[..., Any], scan: Any, *arguments: Any, **options: Any) -> Any:
    """The error comes as the value is computed, so all else in the same graph or pickle can be used."""
    thunk = stock(scan, *arguments, **options)

    @functools.wraps(thunk)
    def checked() -> Any:
        _check_call(scan, [cell[0] for cell in thunk.inputs])
        return thunk()

    return checked if is_higher_derivative(scan) else thunk


@around("theano.scan_module.scan_op", "Scan.L_op")
def _refuse_truncation(
    stock: Callable[..., Any], scan: Any, inputs: Any, outputs: Any, gradients: Any
) -> Any:
    """The derivatives of a scan without a state have no buffer, and a rewrite may remove their loops."""
    import theano.tensor as T

    if "grad_of_" in scan.name and scan.truncate_gradient != -1 and scan.n_nit_sot and not scan.n_mit_mot:
        check = T.opt.Assert(_TRUNCATION_FAULT.format(scan.truncate_gradient))
        is_whole = scan.outer_nitsot(inputs)[0] <= scan.truncate_gradient
        gradients = [check(x, is_whole) if isinstance(x.type, T.TensorType) else x for x in gradients]
    return stock(scan, inputs, outputs, gradients)


@around("theano.scan_module.scan_op", "Scan.L_op")
def _keep_float64(stock: Callable[..., Any], scan: Any, inputs: Any, outputs: Any, gradients: Any) -> Any:
    """Theano carries the gradient of a state that the cost does not read in floatX, whatever its dtype."""
    import theano

    is_float64 = {y.dtype for y in outputs if "float" in getattr(y, "dtype", "")} == {"float64"}
    with theano.change_flags(floatX="float64" if is_float64 else theano.config.floatX):
        return stock(scan, inputs, outputs, gradients)


edits = repair("scan-derivatives", name_suffix=name_suffix, merged_name=merged_name)
edits["theano.scan_module.scan_op"] = {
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
edits["theano.scan_module.scan_opt"] = {"'&'.join([nd.op.name for nd in nodes])": "merged_name(nodes)"}
