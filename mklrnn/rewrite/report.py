"""What happened to each scan of a function."""

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from theano import gof
from theano.scan_module.scan_op import Scan

from ..compat.fallbacks import reported_fallbacks
from ..kernel.build import engines
from ..makers import maker_of
from ..ops import native
from ..ops.frozen import is_frozen
from ..outside.native import handed_back
from ..storage import FORMAT_VERSION
from . import arithmetic
from .graphs import nodes_between
from .scan.pairing import forward_of, is_gradient

_ATTRIBUTE = "mklrnn_report"
_LIBRARIES = ("theano", "lasagne", "keras", "blocks", "mklrnn")


class ScanReport(NamedTuple):
    """One scan. `cell` and `engine` are set if it is `fused`; otherwise `reason` and `remedy` are."""

    file: str | None
    line: int | None
    name: str | None
    kind: str  # "forward" or "gradient"
    fused: bool = False
    cell: str = ""
    engine: str = ""
    reason: str = ""
    remedy: str = ""

    def __str__(self) -> str:
        place = f"{_shortened(self.file)}:{self.line}" if self.file else "unknown place"
        scan = f"{place}: {self.kind} scan" + (f" '{self.name}'" if self.name else "")
        if self.fused:
            return f"{scan}: fused ({self.cell}; engine {self.engine})"
        return f"{scan}: left to Theano: {self.reason}" + (f"; {self.remedy}" if self.remedy else "")


class Report(tuple[ScanReport, ...]):
    """The scans of a function; its `arithmetic`, if it has asked for fewer bits; and its `fallbacks`, the
    slower ways that it has taken. Each is a line."""

    arithmetic = ""
    fallbacks: tuple[str, ...] = ()

    def __str__(self) -> str:
        scans = [str(scan) for scan in self] or ["the function has no scan"]
        arithmetic = [f"arithmetic: {self.arithmetic}"] if self.arithmetic else []
        return "\n".join([*scans, *arithmetic, *(f"fallback: {message}" for message in self.fallbacks)])

    __repr__ = __str__


def explain(fn: Any) -> Report:
    """Say of each scan of a function, or of a Keras model's prediction, whether it is fused, or why not."""
    maker, _ = maker_of(fn, optimised=True)
    nodes, report = maker.fgraph.apply_nodes, Report(_scans(maker))
    report.arithmetic = arithmetic.describe(all_nodes(nodes), _engine(maker) != "numpy")
    names = sorted({type(node.op).__name__ for node in nodes if node in handed_back})
    left = (f"{name} has left a call to Theano's code, which takes any input." for name in names)
    report.fallbacks = (*reported_fallbacks(), *left)
    return report


def _scans(maker: Any) -> list[ScanReport]:
    fgraph = maker.fgraph
    if hasattr(fgraph, _ATTRIBUTE):
        return [entry._replace(engine=_engine(maker)) if entry.fused else entry for entry in load(fgraph)]
    reason = "the rewrite did not run on this function"
    remedy = (
        "import mklrnn before compiling, in a fast_run mode that does not exclude 'mklrnn'; "
        "open a pickled function with mklrnn.load, which compiles it again"
    )
    if "mklrnn" in getattr(getattr(maker.mode, "_optimizer", None), "exclude", ()):
        reason, remedy = "the mode excludes 'mklrnn'", "take it out of optimizer_excluding, or of the mode"
    return [entry._replace(reason=reason, remedy=remedy) for entry in all_scans(scans_of(fgraph))]


def _engine(maker: Any) -> str:
    """Not stored, since a pickled function runs on the engine of the process that loads it."""
    in_python = (
        isinstance(maker.linker, gof.PerformLinker) or getattr(maker.linker, "c_thunks", None) is False
    )
    engine = "numpy" if in_python else native.engine_name()
    nodes = all_nodes(maker.fgraph.apply_nodes)
    if engine == "numpy" or not (frozen := [node for node in nodes if is_frozen(node)]):
        return engine
    return engines.for_frozen(arithmetic.frozen_format(frozen)).name


def all_nodes(nodes: Iterable[gof.Apply]) -> list[gof.Apply]:
    """With those in the steps of any scans."""
    found = list(nodes)
    for node in found:  # which grows
        if isinstance(node.op, Scan):
            found += nodes_between((), node.op.outputs)
    return found


def scans_of(fgraph: gof.FunctionGraph) -> list[gof.Apply]:
    if not any(isinstance(node.op, Scan) for node in fgraph.apply_nodes):
        return []
    return [node for node in fgraph.toposort() if isinstance(node.op, Scan)]


def inner_scans(scan: gof.Apply) -> list[gof.Apply]:
    return [node for node in nodes_between((), scan.op.outputs) if isinstance(node.op, Scan)]


def all_scans(scans: Iterable[gof.Apply]) -> list[ScanReport]:
    """An entry for each of `scans`, and for each scan within them."""
    return [entry for scan in scans for entry in (identify(scan), *all_scans(inner_scans(scan)))]


def identify(scan: gof.Apply) -> ScanReport:
    """An entry that says only which scan this is. A gradient has the place of its forward scan."""
    origin = scan
    while is_gradient(origin) and (forward := forward_of(origin)):
        origin = forward
    traces = getattr(origin.outputs[0].tag, "trace", None) or [[]]
    frames = [frame for frame in reversed(traces[0]) if isinstance(frame, tuple)]
    own = [frame for frame in frames if not frame[0].startswith(library_paths())]
    file, line = (own + frames)[0][:2] if frames else (None, None)
    name = scan.op.name.replace("grad_of_", "").replace("_repaired", "")
    return ScanReport(
        file, line, None if name == "scan_fn" else name, "gradient" if is_gradient(scan) else "forward"
    )


def users_line(variables: Iterable[gof.Variable]) -> str:
    """Where the user's code made the first of them that has kept its trace; otherwise empty."""
    paths, traces = library_paths(), (trace for x in variables for trace in getattr(x.tag, "trace", ())[:4])
    frames = (frame for trace in traces for frame in reversed(trace) if isinstance(frame, tuple))
    return next((f"{_shortened(file)}:{n}" for file, n, *_ in frames if not file.startswith(paths)), "")


def library_paths() -> tuple[str, ...]:
    folders = (
        path + os.sep for name in _LIBRARIES for path in getattr(sys.modules.get(name), "__path__", ())
    )
    return (*folders, contextlib.__file__)  # the libraries' decorators


def store(fgraph: gof.FunctionGraph, entries: Iterable[ScanReport]) -> None:
    # Plain data: a pickled function in which nothing was fused loads without mklrnn.
    setattr(fgraph, _ATTRIBUTE, {"format": FORMAT_VERSION, "scans": [entry._asdict() for entry in entries]})


def load(fgraph: gof.FunctionGraph) -> list[ScanReport]:
    stored = getattr(fgraph, _ATTRIBUTE, {"scans": []})["scans"]
    return [ScanReport(**{key: entry[key] for key in ScanReport._fields if key in entry}) for entry in stored]


def _shortened(file: str) -> str:
    return file.removeprefix(os.getcwd() + os.sep)
