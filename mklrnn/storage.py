"""The format version that everything we pickle carries."""

from __future__ import annotations

from typing import Any

FORMAT_VERSION = 3
_KEY = "mklrnn_format"


class Versioned:
    """Pickles an object's attributes with the format version, and refuses a format from a later release."""

    def __getstate__(self) -> dict[str, Any]:
        return {_KEY: FORMAT_VERSION, **(super().__getstate__() or {})}  # type: ignore[dict-item]

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        version = attributes.pop(_KEY, 2)  # in which the subclasses of Theano's Ops had none
        if version > FORMAT_VERSION:
            raise ValueError(
                f"this {type(self).__name__} was stored in format {version}, and this mklrnn reads formats "
                f"up to {FORMAT_VERSION}; upgrade mklrnn"
            )
        getattr(super(), "__setstate__", vars(self).update)(attributes)
