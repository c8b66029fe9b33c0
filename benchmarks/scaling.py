"""How speed grows with threads here: `python -m benchmarks.scaling [--threads N] [--seconds S]`."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence

from .cases import INFERENCE, TRAINING, Case
from .pool import Contender, Pool
from .trials import Effort, Entry, Timing

# Work that divides by sequences, work that divides only by columns, and training.
CASES = (
    Case("lstm", INFERENCE, 50, 64, 256),
    Case("lstm", INFERENCE, 25, 1, 1024),
    Case("lstm", TRAINING, 50, 64, 256),
)


def thread_counts(most: int) -> list[int]:
    """The powers of two below `most`, and `most`."""
    return [2**n for n in range((most - 1).bit_length())] + [most]


def curve(pool: Pool, cases: Sequence[Case], most: int, effort: Effort) -> Iterator[str]:
    """The lines of a table."""
    counts = thread_counts(most)
    yield "| steps, batch, width | 1 thread |" + "".join(f" speed on {n} |" for n in counts[1:])
    yield "|---" * (1 + len(counts)) + "|"
    for case in cases:
        entries = {str(n): Entry(Contender("theano_scan", n), case) for n in counts}
        times = Timing(case, entries).run(pool, effort)
        speeds = "".join(f" {times['1'] / times[str(n)]:.2f}x |" for n in counts[1:])
        title = f"{case.cell} {case.task}, {', '.join(map(str, case.shape))}"
        yield f"| {title} | {1e3 * times['1']:.2f} ms |{speeds}"


def print_curve(seconds: float, most: int | None = None) -> None:
    """By default up to the threads that mklrnn would use: one for each physical core."""
    from mklrnn.kernel.build import settings

    with contextlib.closing(Pool()) as pool:
        for line in curve(pool, CASES, most or settings.thread_count(), Effort(60, seconds)):
            print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--threads", type=int, help="the most to try (default: as many as mklrnn uses)")
    parser.add_argument("--seconds", type=float, default=3, help="for each row (default: %(default)s)")
    options = parser.parse_args()
    if options.threads is not None and options.threads < 1:
        parser.error(f"--threads is {options.threads}; it must be 1 or more")
    print_curve(options.seconds, options.threads)


if __name__ == "__main__":
    main()
