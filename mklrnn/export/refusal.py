"""The error for an op that cannot be exported."""

from collections.abc import Iterator, Sequence

from theano import gof
from theano.scan_module.scan_op import Scan

from ..ops.recurrence import Variable
from ..rewrite.graphs import nodes_between
from ..rewrite.report import library_paths

_GENERATORS = ("rng_mrg", "raw_random", "multinomial", "draws", "drawing", "generators")
DRAWS = "it draws random numbers; export the deterministic graph, or make the noise an input"


class Unsupported(Exception):
    """Raised by a rule, with the reason. The translator fills in the `node`."""

    node: gof.Apply | None = None


def refusal(error: Unsupported, written: Sequence[Variable]) -> NotImplementedError:
    """Names the op and the user's line. A rewrite loses that line, but the graph as `written` has it."""
    node = error.node
    assert node is not None
    inner = _within(node.op.outputs) if isinstance(node.op, Scan) else ()
    draws = error.args == (DRAWS,) or any(map(_draws, (node, *inner)))
    alike = [other for other in _within(written) if (_draws(other) if draws else other.op == node.op)]
    candidates = [*alike, node] if draws else [node, *alike]
    frames = [(each, frame) for each in candidates for frame in _frames(each)]
    own = [(each, frame) for each, frame in frames if not frame.startswith(library_paths())]
    node, place = (*own, *frames, (node, "an unknown place"))[0]
    return NotImplementedError(
        f"to_onnx cannot export {node.op}, made at {place}: {DRAWS if draws else error}"
    )


def _draws(node: gof.Apply) -> bool:
    return type(node.op).__module__.rpartition(".")[2] in _GENERATORS


def _within(outputs: Sequence[Variable]) -> Iterator[gof.Apply]:
    """The nodes of a graph, and of the steps of its scans."""
    for node in nodes_between((), outputs):
        yield node
        if isinstance(node.op, Scan):
            yield from _within(node.op.outputs)


def _frames(node: gof.Apply) -> list[str]:
    """Each as file:line, the innermost first."""
    traces = [trace for y in node.outputs for trace in getattr(y.tag, "trace", None) or ()]
    frames = [frame for trace in traces for frame in trace[::-1] if isinstance(frame, tuple)]
    return [f"{file}:{line}" for file, line, function, *_ in frames if function != "make_node"]
