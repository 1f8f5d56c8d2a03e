"""Moves a PAD before a convolution, and a SLICE after it, into the convolution's addressing.

    PAD -> [reshapes] -> convolution                    =>  convolution with more padding
    convolution -> [reshapes, pointwise] -> SLICE       =>  convolution with less, or negative, padding

Such a convolution has the option `padding_before`, a (top, left) pair; its output's shape says the rest.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cldelegate.graph import Node, Shape, Tensor
from cldelegate.planner.nodes import SAME, VALID, like, reshape
from cldelegate.planner.rewrites.editor import (
    CONVOLUTIONS,
    POINTWISE,
    RESHAPES,
    Editor,
    is_plain,
    same_scale,
    varying_operands,
)


def padding_before(convolution: Node) -> np.ndarray:
    if "padding_before" in convolution.options:
        return np.array(convolution.options["padding_before"])
    missing = _extent_read(convolution) - convolution.input(0).shape[1:3]
    return np.maximum(missing, 0) // 2 * (convolution.options["padding"] == SAME)


def with_padding(convolution: Node, before: np.ndarray, data: Tensor, output: Tensor, **options: int) -> Node:
    return replace(
        convolution,
        inputs=[data, *convolution.inputs[1:]],
        outputs=[output],
        options={**convolution.options, **options, "padding": VALID, "padding_before": tuple(before.tolist())},
    )


def pad_node(data: Tensor, paddings: np.ndarray, stands_for: tuple[str, ...]) -> Node:
    padded = like(data, tuple((paddings.sum(axis=1) + data.shape).tolist()))
    return Node("PAD", [data, Tensor.constant(paddings, np.int32)], [padded], stands_for=stands_for)


def slice_node(data: Tensor, begin: np.ndarray, output: Tensor, stands_for: tuple[str, ...]) -> Node:
    bounds = Tensor.constant(begin, np.int32), Tensor.constant(output.shape, np.int32)
    return Node("SLICE", [data, *bounds], [output], stands_for=stands_for)


def spelled_out(node: Node) -> list[Node]:
    """Spells `padding_before` out again, for a convolution that the device has refused."""
    data, before, extent = node.input(0), padding_before(node), _extent_read(node)
    paddings = np.zeros((4, 2), int)
    paddings[1:3] = np.maximum([before, extent - before - data.shape[1:3]], 0).T
    nodes = []
    if paddings.any():
        nodes.append(pad_node(data, paddings, node.stands_for))
        data = nodes[-1].output
    window = like(data, (data.shape[0], *extent.tolist(), data.shape[3]))
    if window.shape != data.shape:
        nodes.append(slice_node(data, np.pad(np.maximum(-before, 0), 1), window, node.stands_for))
        data = window
    options = {option: value for option, value in node.options.items() if option != "padding_before"}
    return [*nodes, replace(node, inputs=[data, *node.inputs[1:]], options=options)]


def fold_pads(editor: Editor) -> None:
    for convolution in editor.each(*CONVOLUTIONS):
        while found := _pad_before(editor, convolution.input(0)):
            pad, paddings = found
            data, shape = pad.input(0), tuple((convolution.input(0).shape - paddings.sum(axis=1)).tolist())
            reshapes = [reshape(data, like(data, shape), ("RESHAPE",))] if shape != data.shape else []
            before = padding_before(convolution) + paddings[1:3, 0]
            folded = with_padding(convolution, before, reshapes[0].output if reshapes else data, convolution.output)
            folded.stands_for = (*pad.stands_for, *convolution.stands_for)
            editor.replace(convolution, *reshapes, folded)
            convolution = folded


def _pad_before(editor: Editor, image: Tensor) -> tuple[Node, np.ndarray] | None:
    """A PAD that gives this image zeros at its borders, and its paddings along the image's axes."""
    node = editor.writer.get(image)
    while node and node.op in RESHAPES and is_plain(node):
        node = editor.writer.get(node.input(0))
    if node is None or node.op not in ("PAD", "PADV2") or not is_plain(node) or (stored := node.input(1).data) is None:
        return None
    zero = image.quantization.zero_point if image.quantization else 0
    filler = node.optional_input(2)
    if filler is not None and (filler.data is None or np.any(filler.data != zero)):
        return None
    if not (same_scale(node.input(0), image) and same_scale(node.output, image)):
        return None
    paddings = _along_axes(stored.reshape(-1, 2), node.output.shape, image.shape)
    return None if paddings is None or paddings[[0, 3]].any() else (node, paddings)


def fold_crops(editor: Editor) -> None:
    for crop in editor.each("SLICE"):
        if (begin := crop.input(1).data) is not None and same_scale(crop.input(0), crop.output):
            end = np.subtract(crop.input(0).shape, crop.output.shape) - begin
            if nodes := _cropped_writers(editor, crop.input(0), np.stack([begin, end], axis=1)):
                nodes[0].stands_for += crop.stands_for
                nodes[-1].outputs = [crop.output]
                editor.replace(crop, *nodes)


def _cropped_writers(editor: Editor, tensor: Tensor, crops: np.ndarray | None) -> list[Node]:
    """The nodes from a convolution to `tensor`, remade to compute only what the crops leave; or none."""
    chain: list[tuple[Node, Tensor]] = []
    while crops is not None and editor.is_private(tensor) and (node := editor.writer.get(tensor)) and is_plain(node):
        output = like(tensor, tuple((tensor.shape - crops.sum(axis=1)).tolist()))
        if node.op in CONVOLUTIONS and not crops[[0, 3]].any():
            before = padding_before(node) - crops[1:3, 0] * _strides(node)
            nodes = [with_padding(node, before, node.input(0), output)]
            for later, result in reversed(chain):
                nodes.append(remade(later, {varying_operands(later)[0]: nodes[-1].output}, result))
            return nodes
        sources = set(varying_operands(node))
        if len(sources) != 1:
            break
        chain.append((node, output))
        tensor = sources.pop()
        if node.op in RESHAPES and tensor is node.input(0):
            crops = _along_axes(crops, node.output.shape, tensor.shape)
        elif not is_channelwise(node) or crops[-1].any():
            break
    return []


def is_channelwise(node: Node) -> bool:
    """Whether it does the same to every pixel, so that pixels may be moved or dropped around it."""
    return node.op in POINTWISE and all(
        tensor.shape == node.output.shape
        if tensor.data is None
        else tensor.shape[:-1].count(1) == len(tensor.shape[:-1])
        for tensor in node.operands
    )


def remade(node: Node, sources: dict[Tensor, Tensor], output: Tensor) -> Node:
    """A reshape or a channelwise operator, on tensors with other pixels."""
    if node.op in RESHAPES:
        return reshape(sources[node.input(0)], output, node.stands_for)
    return replace(node, inputs=[sources.get(tensor, tensor) for tensor in node.operands], outputs=[output])


def _along_axes(borders: np.ndarray, shape: Shape, reshaped: Shape) -> np.ndarray | None:
    """Carries each axis's borders through a reshape that only adds or drops axes of size 1."""
    before, after = np.array(shape, int), np.array(reshaped, int)
    if not np.array_equal(before[before > 1], after[after > 1]):
        return None
    moved = np.zeros((len(after), 2), int)
    moved[after > 1] = borders[before > 1]
    return moved


def _strides(convolution: Node) -> np.ndarray:
    return np.array([convolution.options["stride_h"], convolution.options["stride_w"]])


def dilations(convolution: Node) -> np.ndarray:
    return np.array([convolution.options["dilation_h_factor"], convolution.options["dilation_w_factor"]])


def _extent_read(convolution: Node) -> np.ndarray:
    """The height and width of the padded input that its windows cover."""
    steps, taps = np.subtract(convolution.output.shape[1:3], 1), np.subtract(convolution.input(1).shape[1:3], 1)
    return np.asarray(steps * _strides(convolution) + taps * dilations(convolution) + 1)
