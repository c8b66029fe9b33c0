"""The way every part of the rewrite says no."""

from __future__ import annotations


class Declined(Exception):
    """A scan, or a part of one, stays with Theano. `explain` shows the reason and the remedy."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason, remedy)
        self.reason, self.remedy = reason, remedy
