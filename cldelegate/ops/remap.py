"""Operators that only move elements."""

from __future__ import annotations

from cldelegate.graph import Node
from cldelegate.ops.lowering import Lowering
from cldelegate.ops.registry import operator


@operator("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def reshape(node: Node, lowering: Lowering) -> None:
    lowering.alias(node.input(0), node.output)
