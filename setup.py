"""What pyproject.toml cannot say: the checks of the platform, MKL's source, and the hook's .pth file."""

import os
import sys

from setuptools import setup
from setuptools.command.build_py import build_py

if not sys.platform.startswith("linux"):
    sys.exit("mklrnn runs only on Linux; on macOS or Windows, use a Linux container or WSL 2.")
if not (3, 11) <= sys.version_info[:2] <= (3, 12):
    sys.exit(
        "mklrnn needs Python 3.11 or 3.12, and this is Python {}.{}. ".format(*sys.version_info)
        + "Install it in a virtual environment made with `python3.11 -m venv` or `python3.12 -m venv`."
    )

DEPENDENCIES = [
    "Theano==1.0.5",
    "numpy>=1.26,<2",
    "scipy>=1.11,<1.18",
    "tqdm>=4.60",
    "fissix>=24.4",
    "threadpoolctl>=3",
]
# Later releases have no wheel for a glibc older than 2.28.
MKL = [f"{name}>=2024.2; platform_machine == 'x86_64'" for name in ("mkl", "mkl-include")]


def is_for_conda() -> bool:
    """There pip's MKL would overwrite conda's files. uv builds in a virtual environment of its own."""
    is_by_uv = "builds-v" in sys.prefix and os.environ.get("CONDA_PREFIX") == sys.base_prefix
    return is_by_uv or os.path.isdir(os.path.join(sys.prefix, "conda-meta"))


class BuildWithHook(build_py):
    """Puts mklrnn.pth at the top of the wheel, so that it is installed into site-packages."""

    def run(self) -> None:
        super().run()
        # An editable wheel ignores the build folder, and is made of the install folder alone.
        top = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.mkpath(top)
        self.copy_file("mklrnn.pth", os.path.join(top, "mklrnn.pth"))


setup(cmdclass={"build_py": BuildWithHook}, install_requires=DEPENDENCIES + MKL * (not is_for_conda()))
