"""The operators that the device runs. Lowering one is also the check that it is supported."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from cldelegate.graph import Node

if TYPE_CHECKING:
    from cldelegate.ops.lowering import Lowering

Lower = Callable[[Node, "Lowering"], object]
REGISTRY: dict[str, Lower] = {}


class UnsupportedError(Exception):
    """The device cannot run this operator exactly. The message is the reason that users see."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def operator(*names: str) -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        REGISTRY.update(dict.fromkeys(names, lower))
        return lower

    return register
