"""Makes Theano build graphs and compile modules faster. Unlike a repair, it needs `import mklrnn`."""

from .. import compat
from .compile_speed import COMPILE_SPEED
from .compile_together import COMPILE_TOGETHER
from .graph_speed import GRAPH_SPEED


def register() -> None:
    for change in (COMPILE_SPEED, COMPILE_TOGETHER, GRAPH_SPEED):
        compat.install().add(change)
