"""Cancels the TRANSPOSE pairs that a channels-first export has around each convolution.

    TRANSPOSE -> operators that work in any layout -> TRANSPOSE   =>   those operators, in the outer layout

A connected region of such operators takes the layout that leaves the fewest elements to move at its borders.
Reshapes that split or join axes may lie between, as they do around a 1-D convolution or a group normalization.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from cldelegate.graph import Node, Shape, Tensor
from cldelegate.planner.nodes import like, reshape
from cldelegate.planner.rewrites import layouts
from cldelegate.planner.rewrites.editor import RESHAPES, Editor, is_plain, same_scale
from cldelegate.planner.rewrites.permutations import Permutation, across_reshape, inverse, moved_elements, permuted

MAX_ROUNDS = 4  # a region's best layout depends on its neighbours'


def cancel_transposes(editor: Editor) -> None:
    if not any(editor.each("TRANSPOSE")):
        return
    _merge_neighbours(editor)
    for _ in range(MAX_ROUNDS):
        if not _change_layouts(editor):
            break
        _merge_neighbours(editor)
    for node in editor.each("TRANSPOSE"):
        if (order := _order_of(node)) and not moved_elements(node.input(0).shape, order):
            editor.replace(node, reshape(node.input(0), node.output, node.stands_for))


def _change_layouts(editor: Editor) -> bool:
    visited: set[Node] = set()
    has_changed = False
    for node in editor.each(*layouts.OPERATORS):
        if node not in visited and layouts.is_free(node):
            region = _region(editor, node)
            visited.update(region)
            if order := _best_order(editor, region):
                _change_layout(editor, region, order)
                has_changed = True
    return has_changed


def _order_of(node: Node) -> Permutation:
    """Empty for anything but a TRANSPOSE that is known to keep the values."""
    if node.op != "TRANSPOSE" or not _keeps_values(node):
        return ()
    order = node.input(1).data
    return () if order is None else tuple((order % order.size).tolist())


def _keeps_values(node: Node) -> bool:
    return is_plain(node) and same_scale(node.input(0), node.output)


def _is_reshape(node: Node) -> bool:
    return node.op in RESHAPES and _keeps_values(node)


def _origin(editor: Editor, tensor: Tensor) -> tuple[Tensor, Permutation]:
    """What `tensor` is a transposition of, but for reshapes, and by which order."""
    while (writer := editor.writer.get(tensor)) and _is_reshape(writer):
        tensor = writer.input(0)
    return (writer.input(0), order) if writer and (order := _order_of(writer)) else (tensor, ())


def _order_back(source: Tensor, order: Permutation, tensor: Tensor) -> Permutation:
    """The one that takes `tensor` back to the layout of its origin."""
    return across_reshape(inverse(order), permuted(source.shape, order), tensor.shape)


def _orders_ahead(editor: Editor, tensor: Tensor, readers: list[Node]) -> Iterator[Permutation]:
    """Those in which these readers want `tensor`."""
    for reader in readers:
        if _is_reshape(reader) and reader.output not in editor.kept:
            readers += editor.readers[reader.output]
        else:
            order = _order_of(reader)
            yield order and across_reshape(order, reader.input(0).shape, tensor.shape)


def _transpose(source: Tensor, order: Permutation, output: Tensor | None = None) -> Node:
    output = output or like(source, permuted(source.shape, order))
    return Node("TRANSPOSE", [source, Tensor.constant(order, np.int32)], [output])


def _merge_neighbours(editor: Editor) -> None:
    """Those that follow each other, and those that do the same."""
    known: dict[tuple[Tensor, Permutation], Node] = {}
    for node in editor.each("TRANSPOSE"):
        if not (order := _order_of(node)):
            continue
        source, earlier = _origin(editor, node.input(0))
        if back := _order_back(source, earlier, node.input(0)):
            shape, order = permuted(node.input(0).shape, back), permuted(inverse(back), order)
            node = _move_instead(editor, node, source, shape, order)
        elif earlier and (later := across_reshape(order, node.input(0).shape, permuted(source.shape, earlier))):
            node = _move_instead(editor, node, source, source.shape, order := permuted(earlier, later))
        if order == tuple(sorted(order)):
            editor.bypass(node)
        elif (twin := known.get((node.input(0), order))) and twin in editor.readers[node.input(0)]:
            editor.replace(node, copy := reshape(twin.output, node.output, ()))
            editor.bypass(copy)
        else:
            known[node.input(0), order] = node


def _move_instead(editor: Editor, node: Node, source: Tensor, shape: Shape, order: Permutation) -> Node:
    """Replaces `node` by a TRANSPOSE of `source` as it is in `shape`, and gives that."""
    before = [] if shape == source.shape else [reshape(source, source := like(source, shape), ())]
    fits = permuted(shape, order) == node.output.shape
    moving = _transpose(source, order, node.output if fits else None)
    editor.replace(node, *before, moving, *([] if fits else [reshape(moving.output, node.output, ())]))
    return moving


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
        is_shared = tensor in editor.kept or not all(x in members or _is_reshape(x) for x in editor.readers[tensor])
        crossings.append((tensor, _order_back(*_origin(editor, tensor), tensor) or unchanged, is_shared))
    for tensor in made:
        readers = [reader for reader in editor.readers[tensor] if reader not in members]
        outside = [order or unchanged for order in _orders_ahead(editor, tensor, readers)]
        outside += [unchanged] * (tensor in editor.kept)
        crossings += [(tensor, order, False) for order in dict.fromkeys(outside)]

    def cost(order: Permutation) -> int:
        total = 0
        for tensor, outer, is_shared in crossings:
            if not (is_shared and order == unchanged):
                total += moved_elements(permuted(tensor.shape, order), permuted(inverse(order), outer))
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
            leaving.append(_transpose(inner, inverse(order), None if layouts.drops_axes(node) else outer))
            if layouts.drops_axes(node):
                leaving.append(reshape(leaving[-1].output, outer, node.stands_for))
        editor.replace(node, *entering.values(), changed, *leaving)
