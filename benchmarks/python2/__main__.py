"""Times the preparation of data under `run --py2`, beside a real Python 2.7 that has NumPy 1.11.

python -m benchmarks.python2 PATH/TO/python2.7
"""

import argparse
import json
import platform
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
TRANSLATED = [sys.executable, "-m", "mklrnn", "run", "--py2"]


def printed(command: list[str], folder: str) -> list[str]:
    return subprocess.check_output(command, cwd=folder, text=True).split()


def compare(old: list[str], new: list[str], folder: str, repeats: int) -> dict[str, list[float]]:
    """The best CPU seconds and peak MB of each, taken in turns. Their results must be the same."""
    runs = [[printed(command, folder) for command in (old, new)] for _ in range(repeats)]
    if len({checksum for pair in runs for _, _, checksum in pair}) > 1:
        raise SystemExit(f"{old[-1]} gives another result than in Python 2.7")
    return {
        name: [round(min(float(pair[side][column]) for pair in runs), 3) for side in (0, 1)]
        for column, name in enumerate(["seconds", "megabytes"])
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="a Python 2.7 that has NumPy 1.11")
    parser.add_argument("--only", nargs="+", metavar="JOB")
    parser.add_argument("--jobs", type=Path, default=HERE / "jobs.py2")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--output", type=Path, default=HERE.parent / "results" / "python2.json")
    options = parser.parse_args()
    old, new = (
        [*start, str(options.jobs.resolve())] for start in ([str(options.python.absolute())], TRANSLATED)
    )

    jobs, times, sizes = {}, [], []
    with tempfile.TemporaryDirectory() as folder:
        names = printed(old, folder)
        for name in options.only or names:
            job = jobs[name] = compare([*old, name], [*new, name], folder, options.repeats)
            times.append(job["seconds"][1] / job["seconds"][0])
            sizes.append(job["megabytes"][1] / job["megabytes"][0])
            print(f"{name:22} {times[-1]:5.2f}x the time, {sizes[-1]:.2f}x the memory")
    ratios = {"median_time": statistics.median(times), "max_time": max(times), "max_memory": max(sizes)}
    ratios = {name: round(ratio, 2) for name, ratio in ratios.items()}
    print(ratios)
    columns = ["Python 2.7", f"--py2 on Python {platform.python_version()}"]
    options.output.write_text(json.dumps({"columns": columns, "ratios": ratios, "jobs": jobs}) + "\n")


if __name__ == "__main__":
    main()
