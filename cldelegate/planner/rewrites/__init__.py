"""Replaces runs of operators by fewer that give the same values. docs/rewrites.md lists the rules."""

from __future__ import annotations

from cldelegate.graph import Graph, Node
from cldelegate.planner.rewrites import detection, padding
from cldelegate.planner.rewrites.dilation import fold_space_to_batch
from cldelegate.planner.rewrites.editor import Editor
from cldelegate.planner.rewrites.transposes import cancel_transposes


def rewrite(graph: Graph) -> Graph:
    """`graph` must be prepared, and is left as it is."""
    editor = Editor(graph)
    for rule in (cancel_transposes, fold_space_to_batch, padding.fold_pads, padding.fold_crops):
        rule(editor)
    detection.rank_classes_first(editor)
    return editor.graph()


def for_litert(node: Node) -> list[Node]:
    """A rewritten node that is left to the CPU, in operators that LiteRT has."""
    if "padding_before" in node.options:
        return padding.spelled_out(node)
    return detection.spelled_out(node) if "classes_ranked" in node.options else [node]
