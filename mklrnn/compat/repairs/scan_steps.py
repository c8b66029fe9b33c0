"""Repairs of a scan's first derivative under `until`, and of the mode in which a step is compiled."""

from typing import Any

from ..importer import Repair

# Theano takes the number of steps from the first output, which for a state has its initial rows too. The
# gradient then meets each step with the sequences of a later one.
UNTIL_GRADIENT = Repair(
    "until-gradient",
    edits={"theano.scan_module.scan_op": {"n_steps = outs[0].shape[0]": "n_steps = grad_steps"}},
)


def inner_mode(mode: Any, op: Any = None) -> Any:
    import theano

    mode = theano.compile.get_mode(mode)
    has_tags = isinstance(mode.provided_optimizer, (str, theano.gof.Query))
    return mode.excluding(*getattr(op, "mklrnn_excluded", ["mklrnn"])) if has_tags else mode


# An inner function does not inherit the mode of the outer one, which may have excluded our rewrites. So it
# gets them only if a rewrite of the outer function has told its Op which to exclude; see outside/steps.py.
INNER_MODE = Repair(
    "inner-mode",
    edits={
        "theano.scan_module.scan_op": {"mode=compilation_mode,": "mode=inner_mode(compilation_mode, self),"},
        "theano.compile.builders": {
            "   **self.kwargs)": "   **{**self.kwargs, 'mode': inner_mode(self.kwargs.get('mode'))})"
        },
    },
    names={"inner_mode": inner_mode},
)
