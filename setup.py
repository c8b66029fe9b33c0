"""What pyproject.toml cannot say: the check of the Python version, and the start-up hook's .pth file."""

import os
import sys

from setuptools import setup
from setuptools.command.build_py import build_py

if not (3, 11) <= sys.version_info[:2] <= (3, 12):
    sys.exit(
        "mklrnn needs Python 3.11 or 3.12, and this is Python {}.{}. ".format(*sys.version_info)
        + "Install it in a virtual environment made with `python3.11 -m venv` or `python3.12 -m venv`."
    )


class BuildWithHook(build_py):
    """Puts mklrnn.pth at the top of the wheel, so that it is installed into site-packages."""

    def run(self) -> None:
        super().run()
        # An editable wheel ignores the build folder, and is made of the install folder alone.
        top = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.mkpath(top)
        self.copy_file("mklrnn.pth", os.path.join(top, "mklrnn.pth"))


setup(cmdclass={"build_py": BuildWithHook})
