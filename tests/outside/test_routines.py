"""A function may have any of the routines, and they are compiled as one."""

import re
import subprocess
from pathlib import Path

from mklrnn import outside
from mklrnn.kernel.build.toolchain import RUNTIME


def test_all_the_routines_can_be_in_one_library():
    folder = Path(outside.__file__).parent
    text = "".join(path.read_text() for path in folder.glob("*.py"))
    routines = sorted(set(re.findall(r'"(\w+\.h):(\w+)"', text)))
    assert len(routines) > 20
    source = "".join(f'#include "{header}"\nMKLRNN_ROUTINE({function})\n' for header, function in routines)
    flags = "-std=c++17", "-fsyntax-only", "-DMKLRNN_REAL=float", f"-I{RUNTIME}", f"-I{folder / 'runtime'}"
    result = subprocess.run(["g++", *flags, "-xc++", "-"], input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
