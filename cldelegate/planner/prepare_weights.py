"""Gives each operator its one canonical form: plain weights, a bias, options that agree with the shapes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cldelegate.graph import Node, Steps, Tensor
from cldelegate.planner.nodes import SAME
from cldelegate.reader import limits
from cldelegate.reader.packed import PACKED_TYPES, unpacked
from cldelegate.schema import tflite

# Where the float operand is, in operators whose second input may be quantized weights.
_HYBRID_DATA = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 0, "FULLY_CONNECTED": 0, "BATCH_MATMUL": 0, "TRANSPOSE_CONV": 2}
_TAKES_PACKED = {*_HYBRID_DATA, "EMBEDDING_LOOKUP", "DEQUANTIZE", "GATHER", "CAST"}


class ExpandedWeights:
    """Remembers each constant's new form, so that operators go on sharing it."""

    def __init__(self) -> None:
        self.forms: dict[tuple[Tensor, bool], Tensor] = {}
        self._room = limits.MAX_EXPANDED_BYTES

    def plain(self, tensor: Tensor, to_float: bool) -> Tensor:
        """Weights past the limit stay as they are, and so their operator stays with LiteRT."""
        if (tensor, to_float) not in self.forms:
            needed = tensor.size * (4 if to_float else 1)
            if tensor.data is None or not (to_float or tensor.dtype in PACKED_TYPES) or needed > self._room:
                return tensor
            self._room -= needed
            self.forms[tensor, to_float] = _dequantized(unpacked(tensor)) if to_float else unpacked(tensor)
        return self.forms[tensor, to_float]


def normalized(node: Node, weights: ExpandedWeights) -> Node:
    if node.op == "Convolution2DTransposeBias":
        node = _as_transpose_conv(node)
    if node.op in _TAKES_PACKED and node.output.is_numeric:
        node.inputs = [
            tensor and weights.plain(tensor, position == 1 and _is_hybrid(node))
            for position, tensor in enumerate(node.inputs)
        ]
    if node.op == "DEPTHWISE_CONV_2D":
        _complete_depthwise(node)
    if node.op == "TRANSPOSE_CONV":
        _follow_batch(node)
    if node.op == "CONCATENATION" and not any(tensor.dynamic for tensor in node.operands):
        _drop_empty_parts(node)
    if node.op == "SELECT" and all(x.shape == node.input(0).shape and not x.dynamic for x in node.operands):
        node = replace(node, op="SELECT_V2", version=1)
    return node


def _is_hybrid(node: Node) -> bool:
    weights = node.input(1)
    if weights.quantization is None or node.output.dtype != np.float32:
        return False
    return node.op == "EMBEDDING_LOOKUP" or (
        node.op in _HYBRID_DATA and node.input(_HYBRID_DATA[node.op]).dtype == np.float32
    )


def _dequantized(tensor: Tensor) -> Tensor:
    quantization, data = tensor.quantization, tensor.data
    assert quantization is not None and data is not None
    along_axis = [-1 if axis == quantization.axis else 1 for axis in range(data.ndim)]
    if data.dtype == np.uint8 and not quantization.zero_points.any():
        data = data.view(np.int8)  # the first converters labelled symmetric weights as unsigned
    real = data.astype(np.float32)
    if quantization.zero_points.any():
        real -= quantization.zero_points.reshape(along_axis)
    with np.errstate(over="ignore"):
        real *= quantization.scales.reshape(along_axis)
    has_runs = quantization.scales.size == 1 or quantization.axis == 0
    is_symmetric = data.dtype == np.int8 and not quantization.zero_points.any()
    steps = Steps(data, quantization.scales.astype(np.float32)) if has_runs and is_symmetric else None
    return Tensor(tensor.shape, real.dtype, data=real, name=tensor.name, steps=steps)


def _complete_depthwise(node: Node) -> None:
    """Some of LiteRT's kernels trust the multiplier in the options, and some crash without a bias."""
    data, weights = node.input(0), node.input(1)
    if len(data.shape) != 4 or len(weights.shape) != 4 or not data.shape[3]:
        return
    if not data.dynamic:
        node.options = {**node.options, "depth_multiplier": weights.shape[3] // data.shape[3]}
    if node.optional_input(2) is None:
        dtype = np.float32 if data.dtype.kind == "f" else np.int64 if data.dtype == np.int16 else np.int32
        bias = Tensor.constant(np.zeros(weights.shape[3], dtype))
        if data.quantization and (quantization := weights.quantization):
            scales = quantization.scales * data.quantization.scales[0]
            bias.quantization = replace(
                quantization, scales=scales, zero_points=np.zeros(scales.size, np.int64), axis=0
            )
        node.inputs = [data, weights, bias]


def _follow_batch(node: Node) -> None:
    """After a resize the stored output shape has the old batch. LiteRT's default kernels take the input's."""
    shape, data = node.input(0).data, node.input(2)
    if shape is not None and shape.shape == (4,) and len(data.shape) == 4 and not data.dynamic:
        node.inputs = [Tensor.constant([data.shape[0], *shape[1:]], shape.dtype), *node.inputs[1:]]


def _drop_empty_parts(node: Node) -> None:
    axis, parts = node.options["axis"], node.operands
    rank = len(parts[0].shape)
    if -rank <= axis < rank and all(len(part.shape) == rank for part in parts):
        others = {tuple(np.delete(part.shape, axis)) for part in parts}
        if len(others) == 1:
            node.inputs = [part for part in parts if part.shape[axis]] or node.inputs


def _as_transpose_conv(node: Node) -> Node:
    """MediaPipe's operator has no input for the output's shape; the file's own counts unless it no longer fits."""
    data, weights = node.input(0), node.input(1)
    if len(data.shape) != 4 or len(weights.shape) != 4 or data.dynamic:
        raise RuntimeError(f"{node} failed to prepare: its input and weights must have a known shape of rank 4")
    options = node.options
    size, strides = np.array(data.shape[1:3]), np.array([options["stride_h"], options["stride_w"]])
    is_same = options["padding"] == SAME
    smallest = (size - 1) * strides + (1 if is_same else weights.shape[1:3])
    stored = np.array(node.output.shape[1:3] if len(node.output.shape) == 4 else (0, 0))
    sizes = np.where(
        (smallest <= stored) & (stored < smallest + strides), stored, size * strides if is_same else smallest
    )
    shape = Tensor.constant(np.minimum([data.shape[0], *sizes, weights.shape[0]], limits.MAX_ELEMENTS), np.int32)
    inputs = [shape, weights, data, node.optional_input(2)]
    options = {**tflite.default_options("TRANSPOSE_CONV"), **options}
    return replace(node, op="TRANSPOSE_CONV", inputs=inputs, options=options, custom_options=None, version=3)
