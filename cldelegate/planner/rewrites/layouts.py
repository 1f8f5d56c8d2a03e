"""The operators that work with their axes in any order, and what each needs changed for it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cldelegate.graph import Node, Tensor
from cldelegate.ops.windows import WINDOW_OPTIONS, has_whole_window
from cldelegate.planner.nodes import like
from cldelegate.planner.rewrites.editor import POINTWISE, is_plain, varying_operands
from cldelegate.planner.rewrites.permutations import Permutation, permuted

_REDUCTIONS = {"MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"}
# The positions of inputs that have an entry for each axis, and of those that name axes.
_PER_AXIS_INPUTS = {"PAD": (1,), "PADV2": (1,), "MIRROR_PAD": (1,), "SLICE": (1, 2), "STRIDED_SLICE": (1, 2, 3)}
_AXIS_INPUT = {"SPLIT": 0, "SPLIT_V": 2} | dict.fromkeys(_REDUCTIONS, 1)
_WINDOW = "STABLEHLO_REDUCE_WINDOW"
OPERATORS = {"CONCATENATION", _WINDOW, *POINTWISE, *_PER_AXIS_INPUTS, *_AXIS_INPUT}


def images(node: Node) -> list[Tensor]:
    """The computed inputs whose layout changes with the node's."""
    if node.op in POINTWISE:
        return [tensor for tensor in varying_operands(node) if tensor.size > 1 or tensor.shape == node.output.shape]
    return varying_operands(node)


def drops_axes(node: Node) -> bool:
    return node.op in _REDUCTIONS and not node.options["keep_dims"]


def is_free(node: Node) -> bool:
    if node.op not in OPERATORS or not is_plain(node) or not (sources := images(node)):
        return False
    rank = len(sources[0].shape)
    if rank < 2:
        return False
    if node.op in POINTWISE or node.op == "CONCATENATION":
        return all(len(tensor.shape) == rank for tensor in (*sources, node.output))
    if node.op == _WINDOW and not has_whole_window(node):
        return False
    if any(node.options.get(mask) for mask in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")):
        return False
    per_axis = (node.input(position) for position in _PER_AXIS_INPUTS.get(node.op, ()))
    return sources == [node.input(node.op == "SPLIT")] and all(tensor.shape[:1] == (rank,) for tensor in per_axis)


def in_layout(node: Node, order: Permutation, sources: dict[Tensor, Tensor]) -> Node:
    """The node as it is on `sources`, its images transposed by `order`. A reduction keeps its axes."""
    rank, new_axis = len(order), np.argsort(order)
    inputs, options = [sources.get(tensor, tensor) for tensor in node.operands], dict(node.options)
    shapes = [tensor.shape for tensor in node.outputs]
    for position, tensor in enumerate(node.operands):
        if (data := tensor.data) is None:
            continue
        if position in _PER_AXIS_INPUTS.get(node.op, ()):
            data = data[list(order)]
        elif position == _AXIS_INPUT.get(node.op):
            if node.op in _REDUCTIONS:
                options["keep_dims"] = True
                shapes = [tuple(1 if axis in data % rank else size for axis, size in enumerate(node.input(0).shape))]
            data = np.asarray(new_axis[data], data.dtype)
        elif node.op == "CONCATENATION" or (node.op in POINTWISE and data.size > 1):
            data = data.reshape((1,) * (rank - data.ndim) + data.shape).transpose(order).copy()
        inputs[position] = replace(tensor, shape=data.shape, data=data, index=None)
    if node.op == "CONCATENATION":
        options["axis"] = int(new_axis[options["axis"]])
    for name in WINDOW_OPTIONS if node.op == _WINDOW else ():
        options[name] = tuple(np.reshape(options[name], (rank, -1))[list(order)].ravel().tolist())
    for mask in options.keys() & {"begin_mask", "end_mask"}:
        options[mask] = sum((options[mask] >> axis & 1) << position for position, axis in enumerate(order))
    outputs = [like(tensor, permuted(shape, order)) for tensor, shape in zip(node.outputs, shapes, strict=True)]
    return replace(node, inputs=list(inputs), outputs=outputs, options=options)
