"""Time frozen functions: `python -m benchmarks.serving [--threads N] [--seconds S] [TABLE ...]`."""

import argparse
import contextlib
from collections.abc import Iterator

from .cases import INFERENCE, Case
from .plans import PEERS
from .pool import Contender, Pool
from .trials import Effort, Entry, Timing

_CASES = (
    Case("gru", INFERENCE, 1, 4, 512),
    Case("lstm", INFERENCE, 1, 1, 1024),
    Case("lstm", INFERENCE, 25, 4, 512),
    Case("lstm", INFERENCE, 25, 1, 1024),
    Case("lstm", INFERENCE, 100, 1, 256),
    Case("lstm", INFERENCE, 50, 32, 256),
)


def _trials(table: str, threads: int) -> Iterator[Timing]:
    """The first entry of each is the frozen function."""
    plain = Contender("served", threads)
    frozen, half = (plain.using(FREEZE=precision) for precision in ("float32", "float16"))
    peers = {name: Contender(module, threads) for name, module in PEERS.items()}
    streams = [Case("lstm", INFERENCE, 1, 1, 256, program=name) for name in ("lasagne", "keras")]
    cases, others = {
        "peers": (_CASES, {"not frozen": plain, **peers}),
        "float16": (_CASES, {"float16": half}),
        "one-step": (streams, {"not frozen": plain, "stock": plain.using("optimizer_excluding=mklrnn")}),
    }[table]
    for case in cases:
        entries = {label: Entry(each, case) for label, each in {"frozen": frozen, **others}.items()}
        yield Timing(case, entries, tolerance=2e-3 if table == "float16" else 1e-4)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="peers, float16, one-step; default: all")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="for each row (default: %(default)s)")
    options, known = parser.parse_args(), ["peers", "float16", "one-step"]
    if unknown := set(options.tables).difference(known):
        parser.error(f"no table {unknown.pop()!r}; choose from {', '.join(known)}")
    with contextlib.closing(Pool()) as pool:
        for table in options.tables or known:
            for trial in _trials(table, options.threads):
                times = trial.run(pool, Effort(60, options.seconds))
                case, frozen = trial.case, times.pop("frozen")
                ratios = ", ".join(f"{label} {seconds / frozen:.2f}" for label, seconds in times.items())
                title = f"{case.program} {case.cell} {case.shape}"
                print(f"{title}: frozen {1e6 * frozen:.0f} µs; time over that: {ratios}")


if __name__ == "__main__":
    main()
