"""The benchmark suite's arithmetic, its guards and its files. No speed is asserted."""

import contextlib
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from benchmarks import figures, report, scaling, trials  # noqa: E402
from benchmarks.cases import CELLS, Case  # noqa: E402
from benchmarks.pool import Contender, Pool  # noqa: E402
from benchmarks.programs import compound_model_data, fit_data, small_model_data  # noqa: E402
from benchmarks.results import Results, Row  # noqa: E402
from benchmarks.sections import SECTIONS  # noqa: E402

CASE = Case("lstm", "inference", 50, 32, 256)
OURS = Contender("theano_scan", 1).using("cxx=")
ONE_ROUND = trials.Effort(rounds=1, seconds=0)


@pytest.fixture
def pool():
    with contextlib.closing(Pool()) as pool:
        yield pool


def race(case, ours, openvino, pytorch):
    times = {"mklrnn": ours, "OpenVINO": openvino, "PyTorch": pytorch}
    values = {f"{name}/{n}": pair[n - 1] for name, pair in times.items() for n in (1, 2)}
    return Row(case, values | {"FMA": 0.9 * ours[0]})


ROWS = [race(CASE, (2, 1), (16, 8), (20, 4)), race(replace(CASE, batch=16), (2, 2), (1, 2), (3, 3))]


def test_the_flops_are_those_of_two_products_a_step():
    assert CASE.flops == 50 * 2 * (2 * 32 * 256 * 1024) == replace(CASE, task="training").flops / 3


def test_the_scaling_curve_doubles_the_threads_up_to_the_cores(pool, monkeypatch):
    assert [scaling.thread_counts(n) for n in (1, 2, 8, 12)] == [[1], [1, 2], [1, 2, 4, 8], [1, 2, 4, 8, 12]]

    def times(trial, pool, effort):
        return {label: 0.012 / entry.contender.threads for label, entry in trial.entries.items()}

    monkeypatch.setattr(trials.Timing, "run", times)
    header, _, row = scaling.curve(pool, [CASE], 3, ONE_ROUND)
    assert header.endswith("| 1 thread | speed on 2 | speed on 3 |")
    assert row == "| lstm inference, 50, 32, 256 | 12.00 ms | 2.00x | 3.00x |"


def test_half_of_a_padded_batch_is_padding():
    assert CASE.lengths().sum() == 50 * 32 / 2 and CASE.lengths().max() == 50


def test_each_shape_is_held_to_its_own_fastest_peer():
    found = [figure.value for figure in figures.against_peers(ROWS)]
    assert found == pytest.approx([2, 0.5, 2**0.5, 0.5, 0.9, 0.9, 2, 2])


def test_a_frozen_function_is_held_to_the_peers_at_its_precision_or_a_higher_one():
    peers = {"OpenVINO float32/1": 8, "OpenVINO bfloat16/1": 4, "OpenVINO int8/2": 3}
    ours = {"frozen float32/1": 2, "frozen int8/1": 1, "frozen int8/2": 0.5}
    assert figures.frozen_ratios(Row(CASE, peers | ours)) == {
        "float32 vs best peer/1": 4,
        "int8 vs best peer/1": 4,
        "int8 vs best peer/2": 6,
    }


def test_the_summary_of_saved_results_names_the_worst_cases_and_the_losses(tmp_path):
    results = Results({"processor": "abacus"}, {"inference": ROWS})
    results.save(tmp_path / "results.json")
    assert Results.load(tmp_path / "results.json") == results
    summary = report.markdown(results)
    assert "1 thread: worst case | 0.5 |" in summary
    assert "| lstm | inference | 50, 16, 256 | 2 | OpenVINO/1 | 0.50 |\n\n" in summary


@pytest.mark.parametrize("wrong", [[1.0, 2.001], [1.0, np.nan], [[1.0, 2.0]]])
def test_a_peer_with_another_output_is_refused(wrong):
    with pytest.raises(RuntimeError, match="peer: output 0"):
        trials.check_agreement("peer", [np.array(wrong)], [np.array([1.0, 2.0])])


def test_settings_that_slow_numpy_do_not_reach_a_worker(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert not {"OPENBLAS_CORETYPE", "OMP_NUM_THREADS"} & set(Contender("pytorch").environment())
    assert Contender("pytorch", 2).environment()["OMP_NUM_THREADS"] == "2"


def test_a_scan_that_is_left_is_not_timed_as_ours(pool):
    with pytest.raises(RuntimeError, match="1 scans are left with the rewrite"):
        pool.ask(OURS.using("mode=FAST_COMPILE"), "load", [Case("rnn", "inference", 3, 2, 4)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "module", "task"),
    [
        ("torch", "pytorch", "training"),
        ("jax", "jax_scan", "training"),
        ("onnxruntime", "onnx_runtime", "inference"),
        ("openvino", "open_vino", "inference"),
    ],
)
def test_each_peer_computes_what_we_do(pool, package, module, task):
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")
    for cell in CELLS:
        case = Case(cell, task, 5, 3, 7)
        entries = {"ours": trials.Entry(OURS, case), "peer": trials.Entry(Contender(module, 1), case)}
        assert set(trials.Timing(case, entries).run(pool, ONE_ROUND)) == {"ours", "peer"}


def test_a_port_may_use_fewer_threads_and_may_be_left_out():
    row = Row(CASE, {"mklrnn/1": 2, "mklrnn/2": 1, "JAX/1": 3, "JAX/2": 4, "PyTorch/1": 8})
    assert figures.port_ratios(row) == {"vs best port/1": 1.5, "vs best port/2": 3, "2 threads vs 1": 2}


def test_a_section_is_narrowed_to_cells_and_contenders():
    (trial,) = trials.narrowed(SECTIONS["steps"].plan(False), ["crf"], ["JAX/2", "stock"])
    assert (trial.case.cell, list(trial.entries)) == (
        "crf",
        ["JAX/2", "JAX/2 (default loops)", "stock/1", "stock/2"],
    )


def test_the_better_setting_of_a_port_counts_and_a_port_that_is_outrun_stops_early():
    times = {"mklrnn/1": 20, "JAX/1": 3, "JAX/1 (default loops)": 2, "PyTorch/1": 7}
    turns = []

    class Clock:
        def ask_together(self, method, arguments):
            if method != "seconds":
                return []
            turns.extend(contender.module for contender in arguments)
            return [times[turns[-1]]]

    entries = {label: trials.Entry(Contender(label), CASE) for label in times}
    timing = trials.Timing(CASE, entries, fewest_rounds=2, drops_slow_peers=True)
    assert timing.run(Clock(), trials.Effort(5, 60)) == {"mklrnn/1": 20, "JAX/1": 2, "PyTorch/1": 7}
    assert [turns.count(label) for label in times] == [5, 5, 5, 2]


def test_the_summary_of_ported_models_names_the_worst_row_and_compares_the_threads():
    rows = [
        Row(replace(CASE, cell=cell), {"mklrnn/1": 2, "mklrnn/2": 1, "JAX/1": jax})
        for cell, jax in [("dna", 16), ("renewal", 1)]
    ]
    summary = report.markdown(Results({}, {"small-models": rows}))
    assert "vs best port/1: geometric mean | 2 |" in summary
    assert "vs best port/1: worst case (renewal, 50 × 32 × 256) | 0.5 |" in summary
    assert "| time on 2 ÷ on 1 |\n" in summary and "| 8 | 16 | 0.5 |\n" in summary


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "task"), [("crf", "training"), ("viterbi", "inference")])
def test_the_ports_compute_what_theano_does(pool, cell, task):
    ports = [name for name in ("torch", "jax") if find_spec(name)] or pytest.skip("no port is installed")
    case = Case(cell, task, 5, 3, 7, program="step")
    entries = {n: trials.Entry(Contender(f"{n}_program", 1).using("cxx="), case) for n in ("theano", *ports)}
    assert set(trials.Timing(case, entries).run(pool, ONE_ROUND)) == set(entries)


@pytest.mark.slow
@pytest.mark.parametrize("family", [small_model_data, fit_data, compound_model_data])
def test_the_ports_of_whole_models_train_as_theano_does(pool, family):
    ports = [name for name in ("torch", "jax") if find_spec(name)] or pytest.skip("no port is installed")
    theano = Contender("theano_program", 1).using("cxx=", "optimizer=fast_compile")
    contenders = {"theano": theano} | {name: Contender(f"{name}_program", 1) for name in ports}
    for case in {case.cell: replace(case, steps=4, batch=3, width=6) for case in family.CASES}.values():
        # Without a compiler, Theano has no convolution.
        entries = {
            n: trials.Entry(c, case) for n, c in contenders.items() if (case.cell, n) != ("dna", "theano")
        }
        timing = trials.Timing(case, entries, turn_seconds=1e-4, compared_calls=3, tolerance=1e-5)
        assert set(timing.run(pool, ONE_ROUND)) == set(entries)


@pytest.mark.slow
def test_a_section_is_merged_into_earlier_results(tmp_path):
    pytest.importorskip("matplotlib")
    from benchmarks.results import this_machine

    Results(this_machine(), {"inference": ROWS}).save(tmp_path / "results.json")
    arguments = ["--only=memory-growth", f"--output={tmp_path}"]
    subprocess.run([sys.executable, "-m", "benchmarks", *arguments], cwd=ROOT, check=True)
    sections = Results.load(tmp_path / "results.json").sections
    assert sections["inference"] == ROWS
    output_bytes = 10 * 50 * 32 * 256 * 4
    assert output_bytes <= sections["memory-growth"][0].values["10 T"] < 2 * output_bytes
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert "## memory-growth" in (tmp_path / "summary.md").read_text()
