"""The module from which older scripts import `SimpleRNN_bw`. One of that name beside a script comes first."""

from mklrnn import SimpleRNN_bw

__all__ = ["SimpleRNN_bw"]
