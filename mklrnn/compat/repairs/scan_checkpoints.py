"""The repair of `theano.scan_checkpoints`, which fails on any sequence."""

from ..importer import Repair

SCAN_CHECKPOINTS = Repair(
    "scan-checkpoints",
    edits={
        "theano.scan_module.scan_checkpoints": {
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
    },
)
