"""Turns convolutions between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND into dilated ones.

    SPACE_TO_BATCH_ND -> convolutions, pointwise operators, reshapes -> BATCH_TO_SPACE_ND
    PAD               -> the same, with dilation times the block     -> SLICE

Neighbours in a batch item are a block apart in the image, so both compute the same sums, term by term. The rules in
padding.py then take the PAD and the SLICE into the first and last convolution.
"""

from __future__ import annotations

import math

import numpy as np

from cldelegate.graph import Node, Shape, Tensor
from cldelegate.planner.nodes import like
from cldelegate.planner.rewrites import padding
from cldelegate.planner.rewrites.editor import CONVOLUTIONS, RESHAPES, Editor, is_plain, varying_operands
from cldelegate.reader import limits


def fold_space_to_batch(editor: Editor) -> None:
    visited: set[Node] = set()
    for entry in editor.each("SPACE_TO_BATCH_ND"):
        region = _region(editor, entry, visited)
        if any(node.op in CONVOLUTIONS for node in region) and (replacements := _in_space(entry, region)):
            for old, new in zip([entry, *region], replacements, strict=True):
                editor.replace(old, new, prune=False)


def _region(editor: Editor, entry: Node, visited: set[Node]) -> list[Node]:
    """All that reads the batched image, up to BATCH_TO_SPACE_ND. Empty if it is visible from elsewhere."""
    region: dict[Node, None] = {}
    tensors = [entry.output]
    for tensor in tensors:
        if tensor in editor.kept:
            return []
        for node in editor.readers[tensor]:
            if node in region:
                continue
            is_exit = node.op == "BATCH_TO_SPACE_ND"
            fits = is_exit or node.op in CONVOLUTIONS or node.op in RESHAPES or padding.is_channelwise(node)
            if node in visited or not fits or not is_plain(node):
                return []
            visited.add(node)
            region[node] = None
            tensors += [] if is_exit else node.outputs
    return editor.in_order(region)


def _in_space(entry: Node, region: list[Node]) -> list[Node] | None:
    """The replacement of the entry and of each node of its region."""
    block, paddings = entry.input(1).data, entry.input(2).data
    if block is None or paddings is None:
        return None
    nodes = [padding.pad_node(entry.input(0), np.pad(paddings, ((1, 1), (0, 0))), entry.stands_for)]
    images = {entry.output: nodes[0].output}  # the image that each batched tensor stands for
    blocks: dict[Tensor, Shape] = {entry.output: tuple(block.tolist())}  # along the axes between batch and channels
    for node in region:
        sources = varying_operands(node)
        takes_one = node.op in CONVOLUTIONS or not padding.is_channelwise(node)
        if len({blocks.get(t) for t in sources}) != 1 or (takes_one and sources != [node.input(0)]):
            return None
        image, sizes = images[sources[0]], blocks[sources[0]]
        if node.op == "BATCH_TO_SPACE_ND":
            exit_block, crops = node.input(1).data, node.input(2).data
            if exit_block is None or crops is None or tuple(exit_block.tolist()) != sizes:
                return None
            nodes.append(padding.slice_node(image, np.pad(crops[:, 0], 1), node.output, node.stands_for))
            continue
        if node.op in RESHAPES and not (sizes := _reshaped_block(sources[0].shape, node.output.shape, sizes)):
            return None
        batch, *extents, channels = node.output.shape
        output = like(node.output, (batch // math.prod(sizes), *np.multiply(extents, sizes).tolist(), channels))
        images[node.output], blocks[node.output] = output, sizes
        if node.op not in CONVOLUTIONS:
            nodes.append(padding.remade(node, images, output))
            continue
        height, width = (padding.dilations(node) * sizes).tolist()
        if (node.options["stride_h"], node.options["stride_w"]) != (1, 1) or max(height, width) > limits.MAX_STEP:
            return None
        # Along an axis with one tap, dilation means nothing, and kernels are faster without it.
        rows, columns = node.input(1).shape[1:3]
        options = {"dilation_h_factor": height if rows > 1 else 1, "dilation_w_factor": width if columns > 1 else 1}
        nodes.append(padding.with_padding(node, padding.padding_before(node) * sizes, image, output, **options))
    return nodes


def _reshaped_block(shape: Shape, reshaped: Shape, block: Shape) -> Shape:
    """Follows a sequence into an image of one row or column, and back. Empty for any other reshape."""
    if shape == reshaped:
        return block
    if len(shape) == 3:
        batch, length, channels = shape
        images: dict[Shape, Shape] = {
            (batch, length, 1, channels): (*block, 1),
            (batch, 1, length, channels): (1, *block),
        }
        return images.get(reshaped, ())
    for unit, other in ((1, 2), (2, 1)):
        if shape[unit] == block[unit - 1] == 1 and reshaped == (shape[0], shape[other], shape[3]):
            return (block[other - 1],)
    return ()
