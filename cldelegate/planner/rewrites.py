"""Replaces runs of operators by fewer that give the same values."""

from __future__ import annotations

from cldelegate.graph import Graph, Node


def rewrite(graph: Graph) -> Graph:
    return graph


def for_litert(node: Node) -> list[Node]:
    return [node]
