"""The choices that lowering leaves open. `kernel/variants.py` makes them by the sizes of a call."""

from __future__ import annotations

from typing import NamedTuple

from ...cell.ir.sizes import Size


class Strategy(NamedTuple):
    # Floats are added up in float64, and places counted in int64. That is slower, and only for long axes.
    wide_sums: bool = False
    # A vector holds one element of several tokens, and not several of one; see `across_tokens`. The stages
    # are the same either way, so each kernel can be taken from one program or from the other.
    across_tokens: bool = False
    # These sizes are compiled in. Any other is an argument, so that one library serves all its values.
    literal_sizes: tuple[tuple[Size, int], ...] = ()
    # Loops are unrolled, so that small values can be registers.
    unrolled: bool = False
    # The whole step is one kernel, which takes many steps at a time; see `runs`.
    in_runs: bool = False

    @property
    def has_tiles(self) -> bool:
        """Whether products are tiles of registers within the kernel. In other runs they are loop nests."""
        return self.in_runs and not (self.unrolled or self.across_tokens)
