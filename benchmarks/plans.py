"""What each section compares. A label that ends in /1 or /2 gives the number of threads.

Of labels that differ only in what follows them in parentheses, the fastest counts.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mklrnn.kernel.build.libraries import require_mkl
from mklrnn.kernel.build.settings import available_cpus

from .cases import CELLS, INFERENCE, TASKS, TRAINING, Case, Shape
from .pool import Contender
from .programs import model_data
from .trials import TOLERANCE, Entry, FirstCall, PeakMemory, Timing, Trial, with_stock

THREADS = (1, 2)
PEERS = {"OpenVINO": "open_vino", "ONNX Runtime": "onnx_runtime", "PyTorch": "pytorch", "JAX": "jax_scan"}
_PEERS_IN = {INFERENCE: ("OpenVINO", "ONNX Runtime", "PyTorch"), TRAINING: ("PyTorch", "JAX")}
PADDED = ("lengths", "starts", "mask", "masked scan")
OWN_CELLS = ("mgu", "layer-norm lstm")
BUILDS = {"AVX2": "x86-64-v3", "baseline": "x86-64"}
LARGE_BATCH = 16
PRECISIONS = ("float32", "bfloat16", "int8")  # from the highest

_IN_BFLOAT16 = "optimizer_including=mklrnn_bfloat16"
_ROUNDED_TOLERANCE = 0.1

_USUAL = (50, 32, 256)
_ROUND_SHAPES = ((100, 1, 64), (100, 1, 256), (50, 16, 128), _USUAL, (25, 64, 512), (25, 32, 1024))
_ODD_SHAPES = ((80, 3, 100), (35, 20, 200), (30, 37, 333))
GRID_SHAPES = _ROUND_SHAPES + _ODD_SHAPES
_QUICK_SHAPES = ((100, 1, 256), (35, 20, 200), _USUAL)

# Sizes from DeepBench's code/kernels/rnn_problems.h, which lists them as (width, batch, steps).
_DEEPBENCH = (
    Case("rnn", INFERENCE, 672, 1, 32),
    Case("rnn", INFERENCE, 96, 1, 64),
    Case("lstm", INFERENCE, 150, 1, 256),
    Case("lstm", INFERENCE, 25, 4, 512),
    Case("lstm", INFERENCE, 25, 1, 1024),
    Case("gru", INFERENCE, 1, 4, 512),
    Case("lstm", TRAINING, 150, 16, 256),
    Case("lstm", TRAINING, 25, 16, 512),
    Case("gru", TRAINING, 1, 32, 512),
)


_EXAMPLES = (
    Case("imdb_cnn_lstm", TRAINING, 100, 30, 70),
    Case("conv_lstm", TRAINING, 5, 2, 40),
    Case("ctc_batch_cost", TRAINING, 100, 32, 20),
    Case("beam_search", INFERENCE, 25, 5, 256),
)

_AWKWARD = (
    Case("congruential generator", INFERENCE, 20_000, 1, 1),
    Case("chosen rows", INFERENCE, 100, 20_000, 100),
    Case("narrower table", INFERENCE, 20, 200_000, 100),
    Case("early stop", INFERENCE, 10**6, 1, 100),
    Case("gibbs chain", INFERENCE, 600, 100, 500),
    Case("tall product", INFERENCE, 1, 50_000, 784),
    Case("convolution", TRAINING, 64, 16, 64),
    Case("long tap", TRAINING, 2000, 1, 4),
)
_AWKWARD_PAIR = {
    "mklrnn": Contender("awkward"),
    "stock": Contender("awkward").using("optimizer_excluding=mklrnn"),
}


def _ours(threads: int = 0) -> Contender:
    return Contender("theano_scan", threads)


def _stock(threads: int = 0) -> Contender:
    return _ours(threads).using("optimizer_excluding=mklrnn")


def _frozen(threads: int, weights: str = "float32") -> Contender:
    return Contender("served", threads).using(PRECISION=weights)


_FMA = Contender("fma_limit", 1)


def _grid(task: str, quick: bool) -> list[Case]:
    shapes = _QUICK_SHAPES if quick else GRID_SHAPES
    return [Case(cell, task, *shape) for cell in CELLS for shape in shapes]


def _race(case: Case, contenders: dict[str, Contender]) -> Timing:
    return Timing(case, {label: Entry(contender, case) for label, contender in contenders.items()})


def _jax(module: str, threads: int) -> dict[str, Contender]:
    jax = Contender(module, threads)
    return {f"JAX/{threads}": jax, f"JAX/{threads} (default loops)": jax.using(SMALL_LOOP="")}


def _with_peers(case: Case) -> dict[str, Contender]:
    contenders = {}
    for n in THREADS:
        contenders[f"mklrnn/{n}"] = _ours(n)
        contenders |= {f"{peer}/{n}": Contender(PEERS[peer], n) for peer in _PEERS_IN[case.task]}
        if case.task == TRAINING:
            contenders |= _jax(PEERS["JAX"], n)
    return contenders


def against_peers(task: str, quick: bool) -> Iterator[Trial]:
    for case in _grid(task, quick):
        stock = {} if quick else {"stock/1": _stock(1)}
        yield _race(case, _with_peers(case) | stock | ({"FMA": _FMA} if case.batch >= LARGE_BATCH else {}))


def has_bfloat16() -> bool:
    """Without the instructions, the peers' bfloat16 is many times slower than their float32."""
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()


def frozen(quick: bool) -> Iterator[Trial]:
    """Only where a peer has the cell in int8 is it timed in that."""
    in_int8 = {"lstm": ("ONNX Runtime", "PyTorch"), "gru": ("PyTorch",), "rnn": ()}
    more = [case for case in _DEEPBENCH if case.task == INFERENCE] + [
        Case(cell, INFERENCE, 1, 1, 300) for cell in CELLS
    ]
    for case in _grid(INFERENCE, quick) + ([] if quick else more):
        peers = {
            "float32": _PEERS_IN[INFERENCE],
            "bfloat16": ("OpenVINO", "PyTorch") if has_bfloat16() else (),
            "int8": in_int8[case.cell],
        }
        contenders = {}
        for n, precision in itertools.product(THREADS, PRECISIONS):
            contenders[f"frozen {precision}/{n}"] = _frozen(n, precision)
            for peer in peers[precision]:
                contenders[f"{peer} {precision}/{n}"] = Contender(PEERS[peer], n).using(PRECISION=precision)
        yield replace(_race(case, contenders), tolerance=_ROUNDED_TOLERANCE)


def frozen_one_step(quick: bool) -> Iterator[Trial]:
    contenders = {}
    for n in THREADS:
        contenders[f"frozen float32/{n}"] = _frozen(n)
        contenders |= {f"{peer} float32/{n}": Contender(PEERS[peer], n) for peer in _PEERS_IN[INFERENCE]}
    for cell, width in itertools.product(CELLS, (40, 120, 300)):
        yield _race(Case(cell, INFERENCE, 1, 1, width, program="stream"), contenders)


def decoder_step(quick: bool) -> Iterator[Trial]:
    contenders = {}
    for n, precision in itertools.product(THREADS, PRECISIONS):
        contenders[f"frozen {precision}/{n}"] = ours = Contender("decoder", n).using(PRECISION=precision)
        if precision != "bfloat16":
            contenders[f"ONNX Runtime {precision}/{n}"] = ours.using(EXPORT="1")
    yield replace(_race(Case("decoder", INFERENCE, 1, 5, 512), contenders), tolerance=_ROUNDED_TOLERANCE)


def exported(quick: bool) -> Iterator[Trial]:
    node = Contender("exported", 1)
    contenders = {"node": node, "Loop": node.using(LOOP="1"), "quantised": node.using(PRECISION="int8")}
    for shape in [(100, 1, 256), _USUAL]:
        yield replace(_race(Case("lstm", INFERENCE, *shape), contenders), tolerance=_ROUNDED_TOLERANCE)


def bfloat16_training(quick: bool) -> Iterator[Trial]:
    for case in _grid(TRAINING, quick) if has_bfloat16() else ():
        contenders = {}
        for n in THREADS:
            contenders[f"mklrnn/{n}"] = _ours(n).using(_IN_BFLOAT16)
            contenders[f"PyTorch/{n}"] = Contender("pytorch", n).using(PRECISION="bfloat16")
        yield replace(_race(case, contenders), tolerance=_ROUNDED_TOLERANCE)


def bfloat16_models(quick: bool) -> Iterator[Trial]:
    contenders = {}
    for n in THREADS:
        contenders[f"float32/{n}"] = ours = Contender("theano_program", n)
        contenders[f"mklrnn/{n}"] = ours.using(_IN_BFLOAT16)
    for case in model_data.CASES if has_bfloat16() else ():
        if case.task == TRAINING:
            yield replace(_race(case, contenders), fewest_rounds=2, compared_calls=3, tolerance=1e-2)


def deepbench(quick: bool) -> Iterator[Trial]:
    return (_race(case, _with_peers(case)) for case in _DEEPBENCH[:: 3 if quick else 1])


def _ports() -> dict[str, Contender]:
    contenders = {}
    for n in THREADS:
        contenders[f"mklrnn/{n}"] = Contender("theano_program", n)
        contenders |= _jax("jax_program", n) | {f"PyTorch/{n}": Contender("torch_program", n)}
    return contenders


def against_ports(cases: Sequence[Case], quick: bool) -> Iterator[Trial]:
    """The losses of three updates in a row are compared, so the gradients and the optimizers are too."""
    for case in cases:
        trial = replace(_race(case, _ports()), fewest_rounds=2, drops_slow_peers=True)
        yield replace(trial, tolerance=1e-3) if case.program == "step" else replace(trial, compared_calls=3)


def against_ports_and_stock(cases: Sequence[Case], quick: bool) -> Iterator[Trial]:
    return with_stock(against_ports(cases, quick))


def table_growth(kind: type[Timing | PeakMemory], quick: bool) -> Iterator[Trial]:
    """A recursive net's table has two rows for each step."""
    case, ours = Case("recursive-net", TRAINING, 100, 1, 50, program="small_model"), _ports()["mklrnn/1"]
    yield kind(case, {"usual": Entry(ours, case), "10 T": Entry(ours, replace(case, steps=10 * case.steps))})


def model_memory(quick: bool) -> Iterator[Trial]:
    ours = _ports()["mklrnn/1"]
    stock = ours.using("optimizer_excluding=mklrnn")
    for case in model_data.CASES + model_data.CONVOLUTIONAL:
        yield PeakMemory(case, {"mklrnn": Entry(ours, case), "stock": Entry(stock, case)})


def examples(quick: bool) -> Iterator[Trial]:
    contenders = {}
    for n in THREADS:
        contenders[f"mklrnn/{n}"] = ours = Contender("examples", n)
        contenders[f"stock/{n}"] = ours.using("optimizer_excluding=mklrnn")
    return (replace(_race(case, contenders), fewest_rounds=2, tolerance=1e-3) for case in _EXAMPLES)


def _against_stock(program: str, task: str, cells: Sequence[str], shapes: Sequence[Shape]) -> list[Trial]:
    cases = [Case(cell, task, *shape, program=program) for cell in cells for shape in shapes]
    return [_race(case, {"mklrnn": _ours(), "stock": _stock()}) for case in cases]


def language_model(quick: bool) -> list[Trial]:
    shapes = [(60, 32, 256), (60, 24, 512)]
    return _against_stock("language model", TRAINING, CELLS[: 1 if quick else 2], shapes[: 1 if quick else 2])


def framework(name: str, quick: bool) -> list[Trial]:
    return _against_stock(name, TRAINING, CELLS[: 1 if quick else 2], [(60, 32, 256)])


def one_step(quick: bool) -> list[Trial]:
    return _against_stock("stream", INFERENCE, CELLS[: 1 if quick else 3], [(1, 1, 64), (1, 1, 512)])


def frozen_step(quick: bool) -> Iterator[Trial]:
    contenders: dict[str, Contender] = {}
    for n in THREADS:
        stock = Contender("served", n).using("optimizer_excluding=mklrnn")
        contenders |= {f"frozen/{n}": _frozen(n), f"stock/{n}": stock}
    for library in ("lasagne", "keras"):
        yield _race(Case("lstm", INFERENCE, 1, 1, 256, program=library), contenders)


def float16(quick: bool) -> Iterator[Trial]:
    contenders: dict[str, Contender] = {}
    for n in THREADS:
        contenders |= {f"frozen/{n}": _frozen(n), f"float16/{n}": _frozen(n, "float16")}
    for shape in [(1, 1, 1024), (25, 1, 1024), (25, 4, 512), (100, 1, 256), _USUAL][: 2 if quick else None]:
        yield replace(_race(Case("lstm", INFERENCE, *shape), contenders), tolerance=2e-3)


def mkl(quick: bool) -> Iterator[Trial]:
    library = require_mkl().library
    contenders = {}
    for n in THREADS:
        contenders[f"mklrnn/{n}"] = _ours(n).using(MKLRNN_ENGINE="mkl")
        contenders[f"stock/{n}"] = _stock(n).using(f"blas.ldflags=-L{library.parent} -l:{library.name}")
    # The slowest section. Its figures are means over all shapes, which even out the noise of each.
    return (
        replace(_race(case, contenders), fewest_rounds=1) for task in TASKS for case in _grid(task, quick)
    )


def padding(quick: bool) -> Iterator[Trial]:
    for cell in CELLS[: 1 if quick else 2]:
        for task in TASKS:
            full = Case(cell, task, *_USUAL, program="built-in")
            padded = {program: Entry(_ours(1), replace(full, program=program)) for program in PADDED}
            yield Timing(full, {"full": Entry(_ours(1), full)} | padded)


def own_cells(quick: bool) -> Iterator[Trial]:
    for task in TASKS:
        lstm = Case("lstm", task, *_USUAL, program="built-in")
        own = {cell: Entry(_ours(1), Case(cell, task, *_USUAL)) for cell in OWN_CELLS}
        yield Timing(lstm, {"built-in": Entry(_ours(1), lstm)} | own)


def _tenfold(case: Case) -> dict[str, Entry]:
    cases = {
        "usual": case,
        "10 T": replace(case, steps=10 * case.steps),
        "10 B": replace(case, batch=10 * case.batch),
    }
    return {label: Entry(_ours(1), each) for label, each in cases.items()}


def time_growth(quick: bool) -> Iterator[Trial]:
    return (Timing(case, _tenfold(case)) for case in (Case("lstm", task, *_USUAL) for task in TASKS))


def memory_growth(quick: bool) -> Iterator[Trial]:
    return (PeakMemory(case, _tenfold(case)) for case in (Case("lstm", task, *_USUAL) for task in TASKS))


def memory(quick: bool) -> Iterator[Trial]:
    for cell in CELLS:
        for shape in [_USUAL] if quick else [(100, 1, 256), _USUAL, (25, 64, 512), (25, 32, 1024)]:
            case = Case(cell, TRAINING, *shape)
            yield PeakMemory(case, {"mklrnn": Entry(_ours(1), case), "stock": Entry(_stock(1), case)})


def builds(quick: bool) -> Iterator[Trial]:
    """Each build of the simd engine, beside the FMA limit of the same instructions and precision."""
    for task in TASKS:
        case = Case("lstm", task, *_USUAL)
        simd, double = _ours(1).using(MKLRNN_ENGINE="simd"), replace(case, dtype="float64")
        entries = {"native": Entry(simd, case), "native FMA": Entry(_FMA, case)}
        entries |= {"float64": Entry(simd, double), "float64 FMA": Entry(_FMA, double)}
        for name, march in BUILDS.items():
            entries[name] = Entry(simd.using(f"gcc.cxxflags=-march={march}"), case)
            entries[f"{name} FMA"] = Entry(_FMA.using(FMA_MARCH=march), case)
        yield Timing(case, entries)


def crowding(quick: bool) -> Iterator[Trial]:
    cores = available_cpus()
    crowded = _ours(cores).using(MKLRNN_NUM_THREADS=str(4 * cores))
    for case in (Case("lstm", INFERENCE, 100, 1, 512), Case("lstm", TRAINING, *_USUAL)):
        entries = {
            "alone": Entry(_ours(cores), case),
            "two jobs": Entry(_ours(cores), case, jobs=2),
            "4 threads a core": Entry(crowded, case),
        }
        yield Timing(case, entries, turn_seconds=0.3, statistic=statistics.median)


def first_call(quick: bool) -> Iterator[Trial]:
    yield FirstCall(Case("lstm", TRAINING, *_USUAL), _ours(), _stock().using(MKLRNN_PRECOMPILED_HEADER="0"))


def awkward(quick: bool) -> Iterator[Trial]:
    return (
        replace(_race(case, _AWKWARD_PAIR), tolerance=2e-2 if "gibbs" in case.cell else TOLERANCE)
        for case in _AWKWARD
    )


def awkward_memory(quick: bool) -> Iterator[Trial]:
    for case in _AWKWARD:
        yield PeakMemory(case, {name: Entry(contender, case) for name, contender in _AWKWARD_PAIR.items()})


def awkward_first_call(quick: bool) -> Iterator[Trial]:
    for case in (_AWKWARD[-1], Case("logistic regression", TRAINING, 1, 20, 784)):
        yield FirstCall(case, *_AWKWARD_PAIR.values())
