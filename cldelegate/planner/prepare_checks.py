"""What LiteRT does not check when it prepares an operator."""

from __future__ import annotations

from cldelegate.graph import Node, Shape


def check_operands(node: Node) -> None:
    """Runs before LiteRT sees the node."""


def check_results(node: Node, shapes: list[Shape | None]) -> None:
    """Runs once LiteRT has accepted the node."""
