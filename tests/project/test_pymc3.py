"""The commands of docs/pymc3.md install PyMC3, and its sampler finds the parameters of the example."""

import os
import re
import site
import subprocess
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_documented_commands_sample_a_garch_model(tmp_path):
    # A new environment takes what pip installs, and finds mklrnn and Theano in this one.
    venv.create(tmp_path, with_pip=True)
    (packages,) = tmp_path.glob("lib/python*/site-packages")
    (packages / "outer.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")
    commands = re.search(r"```sh\n(.*?)```", (ROOT / "docs/pymc3.md").read_text("utf-8"), re.DOTALL)[1]
    variables = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    result = subprocess.run(["sh", "-ec", commands], cwd=ROOT, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for line in ("2 chains in 2 jobs", "forward scan: fused", "gradient scan: fused"):
        assert line in result.stderr
    for name, true in {"omega": 0.2, "alpha": 0.3, "beta": 0.5}.items():
        mean, sd, r_hat = map(float, re.search(rf"^{name} (.*)", result.stdout, re.MULTILINE)[1].split())
        assert abs(mean - true) < 3 * sd < 0.2 and r_hat < 1.05
