"""The measurements of a run, as they are kept in JSON."""

from __future__ import annotations

import json
import platform
import re
import subprocess
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from mklrnn.kernel.build.settings import available_cpus
from mklrnn.ops.native import engine_name

from .cases import Case

_PACKAGES = (
    "mklrnn",
    "Theano",
    "numpy",
    "mkl",
    "openvino",
    "onnxruntime",
    "torch",
    "jax",
    "Lasagne",
    "Keras",
)


class Row(NamedTuple):
    """What one trial measured, by label."""

    case: Case
    values: dict[str, float]


@dataclass
class Results:
    machine: dict[str, str] = field(default_factory=dict)
    sections: dict[str, list[Row]] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Results:
        stored = json.loads(path.read_text())
        sections = {
            name: [Row(Case(**row["case"]), row["values"]) for row in rows]
            for name, rows in stored["sections"].items()
        }
        return cls(stored["machine"], sections)

    def save(self, path: Path) -> None:
        """One line for each row."""

        def line(row: Row) -> str:
            values = {label: float(f"{value:.5g}") for label, value in row.values.items()}
            return json.dumps({"case": asdict(row.case), "values": values})

        sections = ",\n".join(
            f'"{name}": [\n' + ",\n".join(map(line, rows)) + "\n]" for name, rows in self.sections.items()
        )
        path.write_text(f'{{"machine": {json.dumps(self.machine)},\n"sections": {{\n{sections}\n}}}}\n')


def this_machine() -> dict[str, str]:
    cpu = Path("/proc/cpuinfo").read_text()
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    return {
        "processor": next(iter(re.findall(r"model name\s*: (.*)", cpu)), platform.machine()),
        "cores": str(available_cpus()),
        "vectors": next((name for flag, name in vectors.items() if flag in cpu.split()), "baseline"),
        "default engine": engine_name(),
        "g++": subprocess.check_output(["g++", "-dumpfullversion"], text=True).strip(),
        "Python": platform.python_version(),
    } | {name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)}
