"""The commands of `python -m mklrnn`."""

import re
import sys


def is_starting() -> bool:
    """Whether Python is now looking for the module of `python -m mklrnn`. `-m` may be joined to its name."""
    return sys.argv[:1] == ["-m"] and bool(re.fullmatch(r"(-\w*m)?mklrnn", sys.orig_argv[-len(sys.argv)]))
