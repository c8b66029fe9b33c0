"""Put Python 3.12 from conda-forge into a folder: `get_python.py FOLDER [MORE PACKAGES...]`.

The Makefile runs this on any Python from 3.8 on, which may have no pip. Nothing else is changed.
"""

from __future__ import annotations

import asyncio
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path


def pip_command(folder: str) -> list[str]:
    """The machine's pip, or else one that runs from its wheel."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    page = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/pip/"
    with urllib.request.urlopen(page) as response:
        link = re.findall(r'href="([^"]*pip-25\.0\.1-py3-none-any\.whl)', response.read().decode())[0]
    wheel, _ = urllib.request.urlretrieve(urllib.parse.urljoin(page, link), os.path.join(folder, "pip.whl"))
    return [sys.executable, os.path.join(wheel, "pip")]


async def create(prefix: Path, packages: list[str], cache: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=cache)
    virtual = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, gateway=gateway, virtual_packages=virtual)
    await rattler.install(records, prefix, cache_dir=cache, show_progress=False)


def main() -> int:
    prefix, packages = Path(sys.argv[1]).resolve(), ["python 3.12.*", *sys.argv[2:]]
    print(f"Fetching {' and '.join(packages)} from conda-forge into {sys.argv[1]}", flush=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent, prefix=prefix.name) as folder:
        try:
            subprocess.check_call(
                [*pip_command(folder), "install", "--quiet", "--target", folder, "py-rattler"]
            )
            sys.path.insert(0, folder)
            asyncio.run(create(prefix, packages, Path(folder, "cache")))
        except Exception as error:
            shutil.rmtree(prefix, ignore_errors=True)
            print(
                f"That failed ({error}). Install Python 3.11 or 3.12, with its headers and g++ 9 or later.",
                file=sys.stderr,
            )
            return 1
    return 0


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # rattler's threads can crash an interpreter that is shutting down
