"""Cancels the TRANSPOSE pairs that a channels-first export has around each convolution.

    TRANSPOSE -> operators that work in any layout -> TRANSPOSE   =>   those operators, in the outer layout

A connected region of such operators takes the layout that leaves the fewest elements to move at its borders.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from cldelegate.graph import Node, Tensor
from cldelegate.planner.nodes import like, reshape
from cldelegate.planner.rewrites import layouts
from cldelegate.planner.rewrites.editor import Editor, is_plain, same_scale
from cldelegate.planner.rewrites.layouts import Permutation, permuted


def cancel_transposes(editor: Editor) -> None:
    if not any(editor.each("TRANSPOSE")):
        return
    _merge_neighbours(editor)
    visited: set[Node] = set()
    for node in editor.each(*layouts.OPERATORS):
        if node not in visited and layouts.is_free(node):
            region = _region(editor, node)
            visited.update(region)
            if order := _best_order(editor, region):
                _change_layout(editor, region, order)
    _merge_neighbours(editor)
    for node in editor.each("TRANSPOSE"):
        if (order := _order_of(node)) and not _moved_elements(node.input(0), order):
            editor.replace(node, reshape(node.input(0), node.output, node.stands_for))


def _order_of(node: Node | None) -> Permutation:
    """Empty for anything but a TRANSPOSE that is known to keep the values."""
    if node is None or node.op != "TRANSPOSE" or not is_plain(node) or not same_scale(node.input(0), node.output):
        return ()
    order = node.input(1).data
    return () if order is None else tuple((order % order.size).tolist())


def _inverse(order: Permutation) -> Permutation:
    return tuple(np.argsort(order).tolist())


def _transpose(source: Tensor, order: Permutation, output: Tensor | None = None) -> Node:
    output = output or like(source, permuted(source.shape, order))
    return Node("TRANSPOSE", [source, Tensor.constant(order, np.int32)], [output])


def _moved_elements(tensor: Tensor, order: Permutation) -> int:
    """Moving axes of size 1 moves no data."""
    axes = [axis for axis in order if tensor.shape[axis] > 1]
    return 0 if axes == sorted(axes) else tensor.size


def _merge_neighbours(editor: Editor) -> None:
    for node in editor.each("TRANSPOSE"):
        if not (order := _order_of(node)):
            continue
        if earlier := _order_of(writer := editor.writer.get(node.input(0))):
            assert writer is not None
            order = permuted(earlier, order)
            editor.replace(node, node := _transpose(writer.input(0), order, node.output))
        if order == tuple(sorted(order)):
            editor.bypass(node)


def _region(editor: Editor, start: Node) -> list[Node]:
    nodes, found, seen = [start], {start}, set()
    for node in nodes:
        for tensor in (*layouts.images(node), *([] if layouts.drops_axes(node) else node.outputs)):
            if tensor in seen:
                continue
            seen.add(tensor)
            writer = editor.writer.get(tensor)
            for other in (*([writer] if writer and not layouts.drops_axes(writer) else []), *editor.readers[tensor]):
                if other not in found and layouts.is_free(other) and tensor in (*layouts.images(other), *other.outputs):
                    found.add(other)
                    nodes.append(other)
    return editor.in_order(nodes)


def _best_order(editor: Editor, region: list[Node]) -> Permutation:
    """The permutation of the region's tensors that saves the most at its borders; empty if none saves."""
    members = set(region)
    made = dict.fromkeys(tensor for node in region if not layouts.drops_axes(node) for tensor in node.outputs)
    # Each crossing is a tensor, the permutation that it has outside the region, and whether that one is needed anyway.
    crossings: list[tuple[Tensor, Permutation, bool]] = []
    unchanged = tuple(range(len(layouts.images(region[0])[0].shape)))
    for tensor in dict.fromkeys(tensor for node in region for tensor in layouts.images(node) if tensor not in made):
        is_shared = tensor in editor.kept or not members.issuperset(editor.readers[tensor])
        crossings.append((tensor, _inverse(_order_of(editor.writer.get(tensor)) or unchanged), is_shared))
    for tensor in made:
        outside = [_order_of(reader) or unchanged for reader in editor.readers[tensor] if reader not in members]
        outside += [unchanged] * (tensor in editor.kept)
        crossings += [(tensor, order, False) for order in dict.fromkeys(outside)]

    def cost(order: Permutation) -> int:
        total = 0
        for tensor, outer, is_shared in crossings:
            if not (is_shared and order == unchanged):
                total += _moved_elements(like(tensor, permuted(tensor.shape, order)), permuted(_inverse(order), outer))
        reduced = (node.output.size for node in region if layouts.drops_axes(node) and order != unchanged)
        return total + sum(reduced)

    candidates = [order for order, _ in Counter(outer for _, outer, _ in crossings).most_common(4)]
    best = min([unchanged, *candidates], key=cost)
    return () if best == unchanged else best


def _change_layout(editor: Editor, region: list[Node], order: Permutation) -> None:
    """Puts a TRANSPOSE on each side of every node, for `_merge_neighbours` to cancel."""
    for node in region:
        entering = {tensor: _transpose(tensor, order) for tensor in layouts.images(node)}
        changed = layouts.in_layout(node, order, {tensor: entry.output for tensor, entry in entering.items()})
        leaving = []
        for inner, outer in zip(changed.outputs, node.outputs, strict=True):
            leaving.append(_transpose(inner, _inverse(order), None if layouts.drops_axes(node) else outer))
            if layouts.drops_axes(node):
                leaving.append(reshape(leaving[-1].output, outer, node.stands_for))
        editor.replace(node, *entering.values(), changed, *leaving)
