"""Other delegates, which get the operators that are left to LiteRT."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ai_edge_litert import interpreter as litert


class Delegate(litert.Delegate):
    _library = None  # or LiteRT's destructor prints a second traceback when the library is missing


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> Delegate:
    """Raises OSError for a library that cannot be loaded, and ValueError for one that declines."""
    try:
        return Delegate(os.fspath(library), options)
    except ValueError as error:
        raise ValueError(f"Failed to load delegate from {library}: {error}") from error
