"""Run the benchmarks, and write results.json, summary.md and the charts."""

import argparse
import contextlib
import sys
import time
from pathlib import Path

from tqdm import tqdm

from . import report, scaling
from .pool import Pool
from .results import Results, Row, this_machine
from .sections import QUICK, SECTIONS
from .trials import Effort, Trial, beside, narrowed, with_stock

_ROOT = Path(__file__).parents[1]


def _names(text: str) -> list[str]:
    return text.split(",")


def _section_names(text: str) -> list[str]:
    names = _names(text)
    if unknown := [name for name in names if name not in SECTIONS]:
        raise argparse.ArgumentTypeError(f"no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    return names


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help=f"a few shapes of {', '.join(QUICK)}, or of --only")
    add("--only", type=_section_names, metavar="SECTION,...", help=f"rerun some of: {', '.join(SECTIONS)}")
    add(
        "--cells",
        type=_names,
        default=[],
        metavar="NAME,...",
        help="only these cells or models; saves nothing",
    )
    add(
        "--contenders",
        type=_names,
        default=[],
        metavar="NAME,...",
        help="only these, as JAX or JAX/1; saves nothing",
    )
    add(
        "--baseline", type=Path, metavar="FOLDER", help="also time the mklrnn of this checkout; saves nothing"
    )
    add("--stock", action="store_true", help="also time stock Theano on the whole models that leave it out")
    add("--report", action="store_true", help="measure nothing; write the summary and the chart again")
    add("--rounds", type=int, default=60, help="the most rounds of a comparison (default: %(default)s)")
    add(
        "--seconds",
        type=float,
        help="the time after which a few rounds will do (default: 1.5 to 8; --quick: 1)",
    )
    add("--output", type=Path, help="default: benchmarks/results, or build/bench-quick with --quick")
    options = parser.parse_args()
    options.output = options.output or _ROOT / (
        "build/bench-quick" if options.quick else "benchmarks/results"
    )
    if options.seconds is None and options.quick:
        options.seconds = 1
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; it must be 1 or more")
    options.is_part = bool(options.cells or options.contenders or options.baseline)
    if options.is_part and not options.only:
        parser.error("--cells, --contenders and --baseline need --only")
    if options.report and not (options.output / "results.json").exists():
        parser.error(f"--report needs the results.json of an earlier run in {options.output}")
    return options


def _plan(name: str, options: argparse.Namespace) -> list[Trial]:
    trials = SECTIONS[name].plan(options.quick)
    return list(with_stock(trials) if options.stock else trials)


def _rows(name: str, trials: list[Trial], title: str, pool: Pool, options: argparse.Namespace) -> list[Row]:
    effort = Effort(options.rounds, SECTIONS[name].seconds if options.seconds is None else options.seconds)
    return [
        Row(trial.case, trial.run(pool, effort)) for trial in tqdm(trials, title, leave=False, disable=None)
    ]


def _measure(options: argparse.Namespace, results: Results, path: Path) -> list[str]:
    """Run the sections, saving after each. Return the names of those that failed."""
    names, failed = options.only or (QUICK if options.quick else SECTIONS), []
    with contextlib.closing(Pool()) as pool:
        for number, name in enumerate(names, 1):
            start, title = time.perf_counter(), f"{number}/{len(names)} {name}"
            results.sections.pop(name, None)
            try:
                results.sections[name] = _rows(name, _plan(name, options), title, pool, options)
                print(f"{title}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
            except RuntimeError as error:
                print(f"{title} failed: {error}", file=sys.stderr)
                failed.append(name)
                pool.close()  # other workers may hold answers that nobody has read
            results.save(path)
    return failed


def _print_part(options: argparse.Namespace) -> None:
    """Measure the chosen cells and contenders, and print their tables."""
    plans = {
        name: list(narrowed(_plan(name, options), options.cells, options.contenders)) for name in options.only
    }
    if options.baseline:
        plans = {name: list(beside(trials, options.baseline.resolve())) for name, trials in plans.items()}
    if not any(plans.values()):
        sys.exit(f"Nothing in {', '.join(options.only)} has these cells and contenders.")
    with contextlib.closing(Pool()) as pool:
        for name, trials in plans.items():
            print(report.details(SECTIONS[name], _rows(name, trials, name, pool, options)))


def main() -> None:
    options = _parse_arguments()
    if options.is_part:
        return _print_part(options)
    options.output.mkdir(parents=True, exist_ok=True)
    path, failed = options.output / "results.json", []
    results = Results.load(path) if path.exists() and (options.only or options.report) else Results()
    if not options.report:
        machine = this_machine()
        if any(results.machine.get(name, value) != value for name, value in machine.items()):
            sys.exit(
                f"{path} is from another machine or other versions. Run every section, or give --output."
            )
        results.machine |= machine
        failed = _measure(options, results, path)
    (options.output / "summary.md").write_text(report.markdown(results), encoding="utf-8")
    from . import chart  # Matplotlib is slow to import

    chart.draw(results, options.output / "chart.png")
    chart.draw_models(results, options.output / "models.png")
    for name in options.only or ():
        if rows := results.sections.get(name):
            print(f"{report.details(SECTIONS[name], rows)}\n")
    print(f"{report.figures_table(results)}\n\nThe results are in {options.output}.")
    if options.quick and not (options.only or options.report):
        print()
        scaling.print_curve(options.seconds)
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
