"""How our Ops and layers are pickled: with a format version, and with each cell as plain data."""

from typing import Any

from ..cell.ir.layout import Layout
from . import cells, earlier

FORMAT_VERSION = 4
_KEY = "mklrnn_format"


class Versioned:
    """Pickles an object's attributes with the format version, and refuses a format from a later release."""

    def __getstate__(self) -> dict[str, Any]:
        state = {_KEY: FORMAT_VERSION, **(super().__getstate__() or {})}  # type: ignore[dict-item]
        if isinstance(layout := state.get("layout"), Layout):
            state["layout"] = cells.encode(layout)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        version = attributes.pop(_KEY, None)
        if version is None or version < FORMAT_VERSION:
            attributes = earlier.upgraded(attributes, version)
        elif version > FORMAT_VERSION:
            raise ValueError(
                f"this {type(self).__name__} was stored in format {version}, and this mklrnn reads formats "
                f"up to {FORMAT_VERSION}; upgrade mklrnn"
            )
        elif "layout" in attributes:
            attributes["layout"] = cells.decode(attributes["layout"])
        getattr(super(), "__setstate__", vars(self).update)(attributes)
