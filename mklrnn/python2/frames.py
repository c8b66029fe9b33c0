"""Tells whether a call comes from translated code."""

import os
import random
from types import FrameType

# The built-in name under which translated code finds the helpers.
HELPERS_NAME = "__python2__"

_PASSED_THROUGH = (os.path.dirname(__file__), random.__file__)


def translated_caller(frame: FrameType | None) -> FrameType | None:
    while frame is not None and frame.f_code.co_filename.startswith(_PASSED_THROUGH):
        frame = frame.f_back
    return frame if frame and "xrange" in frame.f_builtins and HELPERS_NAME in frame.f_builtins else None
