"""Repairs of scans that stop by `until`, of the mode in which a step is compiled, and of checkpoints."""

from typing import Any

from ..importer import repair

# Theano takes the number of steps from the first output, which for a state has its initial rows too. The
# gradient then meets each step with the sequences of a later one.
edits = repair("until-gradient")
edits["theano.scan_module.scan_op"] = {"n_steps = outs[0].shape[0]": "n_steps = grad_steps"}


def inner_mode(mode: Any, op: Any = None) -> Any:
    import theano

    mode = theano.compile.get_mode(mode)
    has_tags = isinstance(mode.provided_optimizer, (str, theano.gof.Query))
    return mode.excluding(*getattr(op, "mklrnn_excluded", ["mklrnn"])) if has_tags else mode


# An inner function does not inherit the mode of the outer one, which may have excluded our rewrites. So it
# gets them only if a rewrite of the outer function has told its Op which to exclude; see outside/steps.py.
edits = repair("inner-mode", inner_mode=inner_mode)
edits["theano.scan_module.scan_op"] = {"mode=compilation_mode,": "mode=inner_mode(compilation_mode, self),"}
edits["theano.compile.builders"] = {
    "   **self.kwargs)": "   **{**self.kwargs, 'mode': inner_mode(self.kwargs.get('mode'))})"
}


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


# Theano merges two loops whose conditions are the same formula, whatever values they apply it to. Both then
# stop where the first one does.
edits = repair("scan-merge", stop_together=stop_together)
edits["theano.scan_module.scan_opt"] = {
    "        rep_cond = rep.op.outputs[-1]\n        return ": (
        "        rep_cond = rep.op.outputs[-1]\n        return stop_together(node, rep) and "
    )
}


# `theano.scan_checkpoints` fails on any sequence.
edits = repair("scan-checkpoints")
edits["theano.scan_module.scan_checkpoints"] = {
    # Each sequence is cut to the steps, and filled up to whole blocks. The caller's list stays.
    "    # Pad the sequences if needed": "    sequences = [s[:n_steps] for s in sequences]",
    "n = s.shape[0] % save_every_N": "n = -s.shape[0] % save_every_N",
    "zeros((n, s.shape[1:]),": "zeros([n, *(s.shape[k] for k in range(1, s.ndim))],",
    "join = Join(view=0)": "join = Join()",
    "join(0, [s, z])": "join(0, s, z)",
    "s.shape[0] / save_every_N": "s.shape[0] // save_every_N",
    # There may be no non-sequences, and an output without a state may come first.
    "args[len(o_sequences):-len(o_nonsequences)]": "args[len(o_sequences):]",
    "args[-len(o_nonsequences):]": "args[len(args) - len(o_nonsequences):]",
    "i_prev_outputs + [None, ] * len(new_nitsots)": (
        "[None if info is None else i_prev_outputs.pop(0) for info in outputs_info]"
    ),
}
