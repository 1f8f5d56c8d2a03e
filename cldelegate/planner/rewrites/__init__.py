"""Replaces runs of operators by fewer that give the same values. docs/rewrites.md lists the rules."""

from __future__ import annotations

from cldelegate.graph import Graph
from cldelegate.planner.rewrites.dilation import fold_space_to_batch
from cldelegate.planner.rewrites.editor import Editor
from cldelegate.planner.rewrites.padding import fold_crops, fold_pads, for_litert
from cldelegate.planner.rewrites.transposes import cancel_transposes

__all__ = ["for_litert", "rewrite"]


def rewrite(graph: Graph) -> Graph:
    """`graph` must be prepared, and is left as it is."""
    editor = Editor(graph)
    for rule in (cancel_transposes, fold_space_to_batch, fold_pads, fold_crops):
        rule(editor)
    return editor.graph()
