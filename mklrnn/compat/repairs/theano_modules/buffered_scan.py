"""`theano.sandbox.scan`, which took a buffer for each state, with the initial values at its front."""

from typing import Any

import theano
import theano.tensor as T


def scan(
    fn: Any,
    sequences: Any = None,
    states: Any = None,
    params: Any = None,
    n_steps: Any = None,
    mode: Any = None,
    name: str | None = None,
    profile: bool = False,
    allow_gc: bool | None = None,
) -> tuple[Any, Any]:
    """Each output is its buffer, holding as many of the latest values as fit, the initial ones included."""
    described = [state if isinstance(state, dict) else {"membuf": state} for state in _as_list(states)]
    initial = [_initial(state) for state in described]
    outputs, updates = theano.scan(
        fn, sequences, initial, params, n_steps, mode=mode, name=name, profile=profile, allow_gc=allow_gc
    )
    outputs = _as_list(outputs)
    for index, state in enumerate(described):
        if (buffer := state.get("membuf")) is not None:
            history = T.concatenate([buffer[: _depth(state)], outputs[index]])
            outputs[index] = T.set_subtensor(buffer[: history.shape[0]], history[-buffer.shape[0] :])
        elif "steps" in state:
            outputs[index] = outputs[index][-state["steps"] :]
    return outputs[0] if len(outputs) == 1 else outputs or None, updates


def _as_list(values: Any) -> list[Any]:
    return [] if values is None else theano.gof.utils.flatten(values)


def _depth(state: dict[str, Any]) -> int:
    return -min(state.get("taps") or [-1])


def _initial(state: dict[str, Any]) -> Any:
    buffer, depth = state.get("membuf"), _depth(state)
    if buffer is None:
        return None
    return buffer[0] if depth == 1 else {"initial": buffer[:depth], "taps": state["taps"]}
