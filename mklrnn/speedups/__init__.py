"""Makes Theano build graphs, compile modules and call faster. Unlike a repair, it needs `import mklrnn`."""

from .. import compat
from .call_speed import CALL_SPEED
from .compile_speed import COMPILE_SPEED
from .compile_together import COMPILE_TOGETHER
from .graph_speed import GRAPH_SPEED


def register() -> None:
    for change in (COMPILE_SPEED, COMPILE_TOGETHER, GRAPH_SPEED, CALL_SPEED):
        compat.install().add(change)
