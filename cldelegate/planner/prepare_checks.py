"""Shapes and constants that LiteRT does not check when it prepares an operator, or crashes on."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cldelegate.graph import Node, Shape
from cldelegate.planner.prepare_recurrent import RECURRENT_CHECKS
from cldelegate.planner.prepare_stablehlo import STABLEHLO_CHECKS, spread_fault
from cldelegate.reader import limits

type Check = Callable[[Node], str | None]
_SCALAR_INPUTS = {"SPLIT": 0, "SPLIT_V": 2, "ARG_MAX": 1, "ARG_MIN": 1, "EXPAND_DIMS": 1, "CUMSUM": 1, "TOPK_V2": 1}
_NEEDS_ELEMENTS = {"RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "STRIDED_SLICE", "SKIP_GRAM"}
_SHAPE_INPUTS = {
    **dict.fromkeys(("FILL", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"), 0),
    **{"RESHAPE": 1, "BROADCAST_TO": 1, "SPARSE_TO_DENSE": 1, "SCATTER_ND": 2},
}
_CHECKS: dict[str, list[Check]] = {name: [check] for name, check in (STABLEHLO_CHECKS | RECURRENT_CHECKS).items()}


def check_operands(node: Node) -> None:
    for check in _CHECKS.get(node.op, ()):
        if fault := check(node):
            shapes = ", ".join(str(list(tensor.shape)) for tensor in node.operands[:8])
            raise RuntimeError(f"{node} failed to prepare for shapes {shapes}: {fault}")


def check_result(node: Node, shape: Shape | None) -> None:
    """Some operators read their input even if it is empty. A slice with bounds from a run may still take nothing."""
    takes_some = node.op != "STRIDED_SLICE" if shape is None else all(shape)
    if node.op in _NEEDS_ELEMENTS and not node.input(0).size and takes_some:
        raise RuntimeError(f"{node} failed to prepare: its input {list(node.input(0).shape)} has no elements to take")


def _checks(*operators: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        for operator in operators:
            _CHECKS.setdefault(operator, []).append(check)
        return check

    return register


def _values(node: Node, position: int) -> np.ndarray:
    """A constant input as int64; empty if it is not constant."""
    data = node.input(position).data
    return np.zeros(0, np.int64) if data is None else data.astype(np.int64)


@_checks("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "CONV_3D", "CONV_3D_TRANSPOSE")
def _weights(node: Node) -> str | None:
    data, weights = node.input(2 if "TRANSPOSE" in node.op else 0), node.input(1)
    if not weights.size or not weights.shape or not data.shape or not data.shape[-1]:
        return "its weights and channels cannot be empty"
    if node.op == "FULLY_CONNECTED":
        return "its input is no whole number of rows" if data.size % weights.shape[-1] else None
    is_uneven = node.op == "DEPTHWISE_CONV_2D" and weights.shape[-1] % data.shape[-1]
    return "its channels are no multiple of its input's" if is_uneven else None


@_checks("PRELU")
def _slopes(node: Node) -> str | None:
    wanted = "int8" if node.output.dtype == np.int16 else node.output.dtype.name
    return None if node.input(1).dtype == wanted else f"its slopes must be {wanted}"


@_checks("MIRROR_PAD")
def _mirror(node: Node) -> str | None:
    paddings, shape = _values(node, 1), node.input(0).shape
    if node.input(1).shape != (len(shape), 2) or node.options["mode"] not in (0, 1):
        return "it needs a known mode and two paddings for each axis"
    room = np.maximum(np.array(shape)[:, None] - 1 + node.options["mode"], 0)
    fits = not paddings.size or np.all((paddings >= 0) & (paddings <= room))
    return None if fits else "a padding is negative, or larger than the input"


@_checks("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _blocks(node: Node) -> str | None:
    block, borders = _values(node, 1), _values(node, 2)
    fits = np.all((block > 0) & (block < 2**15)) and np.all((borders >= 0) & (borders < 2**24))
    return None if fits else "its block must be positive, and its paddings or crops not negative"


@_checks("CUMSUM", "REVERSE_V2", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
def _axes(node: Node) -> str | None:
    axes, rank = _values(node, 1), len(node.input(0).shape)
    return f"an axis of {axes.tolist()} is out of range" if rank and np.any((axes < -rank) | (axes >= rank)) else None


@_checks("TFLite_Detection_PostProcess")
def _detections(node: Node) -> str | None:
    boxes, scores, anchors = node.operands
    if len(boxes.shape) != 3 or len(scores.shape) != 3 or boxes.shape[2] < 4 or anchors.shape != (boxes.shape[1], 4):
        return "it needs four coordinates and one anchor for each box"
    has_background = scores.shape[2] - node.options["num_classes"]
    return None if scores.shape[:2] == boxes.shape[:2] and has_background in (0, 1) else "it needs each box's scores"


@_checks("TRANSPOSE")
def _permutation(node: Node) -> str | None:
    order = _values(node, 1).ravel()
    return f"{order.tolist()} repeats an axis" if np.unique(order % max(order.size, 1)).size < order.size else None


@_checks("TRANSPOSE", "REVERSE_V2", "MATRIX_SET_DIAG", "LOG_SOFTMAX")
def _not_scalar(node: Node) -> str | None:
    has_axes = node.input(0).shape and all(tensor.size for tensor in node.operands[1:])
    return None if has_axes else "it needs at least one axis"


@_checks("ATAN2", "STABLEHLO_SHIFT_LEFT")
def _alike(node: Node) -> str | None:
    return None if node.input(0).shape == node.input(1).shape else "it does not broadcast"


@_checks(*_SHAPE_INPUTS)
def _rank(node: Node) -> str | None:
    sizes = node.optional_input(_SHAPE_INPUTS[node.op])
    return f"its output's rank is above {limits.MAX_RANK}" if sizes and sizes.size > limits.MAX_RANK else None


@_checks("QUANTIZE", "DEQUANTIZE")
def _channels(node: Node) -> str | None:
    """The file's own shapes have been checked, but the input may have another by now."""
    shape = node.input(0).shape
    for scaling in (node.input(0).quantization, node.output.quantization):
        if scaling and scaling.scales.size > 1 and shape[scaling.axis :][:1] != (scaling.scales.size,):
            return f"it has {scaling.scales.size} scales for axis {scaling.axis}"
    return None


@_checks("REDUCE_WINDOW")
def _window(node: Node) -> str | None:
    sizes = np.concatenate([_values(node, position).ravel() for position in (2, 3, 4)])
    fits = all(tensor.shape == (len(node.input(0).shape),) for tensor in node.operands[2:]) and node.input(1).size
    in_range = np.all((sizes > 0) & (sizes <= limits.MAX_WINDOW))
    return None if fits and in_range else "it needs a positive window, stride and dilation for each axis"


@_checks(*_SCALAR_INPUTS)
def _scalar(node: Node) -> str | None:
    position = _SCALAR_INPUTS[node.op]
    return None if node.input(position).size == 1 else f"input {position} must be a single number"


@_checks("MATRIX_DIAG", "MATRIX_SET_DIAG")
def _diagonal(node: Node) -> str | None:
    if node.output.type_name not in ("float32", "int8", "uint8", "int16", "int32", "int64"):
        return f"it has no {node.output.type_name} form"
    shape = node.input(0).shape
    fits = node.op == "MATRIX_DIAG" or node.input(1).shape == (*shape[:-2], min(shape[-2:]))
    return None if fits else "the diagonal does not fit the matrix"


@_checks("BROADCAST_ARGS")
def _broadcastable(node: Node) -> str | None:
    sizes = zip(_values(node, 0).ravel()[::-1], _values(node, 1).ravel()[::-1], strict=False)
    return None if all(one == other or 1 in (one, other) for one, other in sizes) else "the shapes do not broadcast"


@_checks("DILATE")
def _dilations(node: Node) -> str | None:
    if node.input(1).shape != (len(node.input(0).shape),):
        return "it needs a step for each axis"
    return spread_fault(node.input(0), node.input(2), _values(node, 1).tolist())


@_checks("STRIDED_SLICE")
def _bounds(node: Node) -> str | None:
    if node.options["offset"] and node.input(2).data is None:
        return "its lengths must be constants"
    return None if len({tensor.shape for tensor in node.operands[1:]}) == 1 else "its bounds differ in number"


@_checks("STRIDED_SLICE")
def _lengths(node: Node) -> str | None:
    """With `offset` LiteRT sizes the output by the ends alone, and then writes all that the masks ask for."""
    options, shape = node.options, list(node.input(0).shape)
    if not options["offset"]:
        return None
    ellipsis, count = options["ellipsis_mask"], min(node.input(2).size, 32)
    new_axes = options["new_axis_mask"] & ~ellipsis
    for axis in range(count):
        if new_axes >> axis & 1:
            shape.insert(axis, 1)
    forward = ellipsis | new_axes
    whole = forward | options["end_mask"]
    axes = enumerate(zip(shape, _values(node, 2).ravel(), _values(node, 3).ravel(), strict=False))
    fits = all(
        (end if forward >> axis & 1 else end * np.sign(step)) >= size * (whole >> axis & 1)
        for axis, (size, end, step) in axes
    )
    return None if fits and count == len(shape) else "its lengths disagree with its masks or strides"
