"""Convolutions and matrix products."""

from __future__ import annotations

import numpy as np

from cldelegate.graph import Node, Tensor
from cldelegate.ops.lowering import Lowering
from cldelegate.ops.products import Layer, Rounding
from cldelegate.ops.registry import operator, require
from cldelegate.workloads.addressing import Pair, Phases, Product, Window

SAME = 0
INT32_BIAS = 2  # TensorType


def _size(tensor: Tensor) -> Pair:
    return tensor.shape[1], tensor.shape[2]


def padding_before(input_size: int, output_size: int, reach: int, stride: int) -> int:
    """An odd cell goes to the end."""
    return max((output_size - 1) * stride + reach - input_size, 0) // 2


def _window(node: Node, groups: int = 1) -> Window:
    options, source, output, kernel = node.options, node.input(0), node.output, _size(node.input(1))
    strides = options["stride_h"], options["stride_w"]
    dilations = options["dilation_h_factor"], options["dilation_w_factor"]
    top, left = options.get("padding_before") or (
        padding_before(
            _size(source)[axis], _size(output)[axis], (kernel[axis] - 1) * dilations[axis] + 1, strides[axis]
        )
        for axis in range(2)
    )
    down, across = (max(abs(p), k * d) for p, k, d in zip((top, left), kernel, dilations, strict=True))
    require((down * source.shape[2] + across) * source.shape[3] < 2**29, "the window is too large")
    columns = output.shape[3] // groups
    return Window(
        source.shape[0], _size(source), _size(output), kernel, strides, dilations, (top, left), columns, groups
    )


def _finish_convolution(node: Node, layer: Layer) -> None:
    is_wide = node.output.dtype == np.int16 and node.options.get("quantized_bias_type") != INT32_BIAS
    layer.finish(node.options["fused_activation_function"], Rounding.WIDE if is_wide else Rounding.TWICE)


def _convolution_layer(node: Node, lowering: Lowering, source: Tensor, bias: Tensor | None, channel_axis: int) -> Layer:
    weights = node.input(1)
    require(len(source.shape) == len(weights.shape) == len(node.output.shape) == 4, "its tensors are not of rank 4")
    require(source.dtype == node.output.dtype, "its input and output differ in type")
    require(weights.shape[channel_axis] == node.output.shape[3], "its weights do not match its output's channels")
    require(bias is None or bias.size == node.output.shape[3], "its bias does not match its output's channels")
    require(source.dtype != np.int16 or weights.dtype == np.int8, "there is no kernel for int16 weights")
    if weights.dtype == np.int8 and weights.quantization is not None:
        require(not weights.quantization.zero_points.any(), "its int8 weights have a zero point")
    return Layer(lowering, source, weights, bias, node.output)


@operator("CONV_2D")
def convolution(node: Node, lowering: Lowering) -> None:
    layer = _convolution_layer(node, lowering, node.input(0), node.optional_input(2), 0)
    depth = node.input(1).shape[3]
    groups, spare_inputs = divmod(node.input(0).shape[3], depth)
    require(groups and not spare_inputs and node.output.shape[3] % groups == 0, "its channels do not form groups")
    window = _window(node, groups)
    addressing = Product(window.rows, window.columns) if window.is_pointwise and groups == 1 else window
    if depth == 1 < groups:  # how Keras and PyTorch often write a depthwise convolution
        layer.convolve_depthwise(_window(node), channel_axis=0)
    elif not layer.convolve_by_winograd(window):
        layer.contract(lambda x: lowering.reshaped(x, (groups, window.columns, window.taps, depth)), addressing)
    _finish_convolution(node, layer)


@operator("DEPTHWISE_CONV_2D")
def depthwise_convolution(node: Node, lowering: Lowering) -> None:
    layer = _convolution_layer(node, lowering, node.input(0), node.optional_input(2), 3)
    require(node.output.shape[3] % node.input(0).shape[3] == 0, "its output's channels are no multiple of its input's")
    require(node.input(1).shape[0] == 1, "its weights have a batch")
    layer.convolve_depthwise(_window(node), channel_axis=3)
    _finish_convolution(node, layer)


@operator("TRANSPOSE_CONV")
def transposed_convolution(node: Node, lowering: Lowering) -> None:
    source, output = node.input(2), node.output
    layer = _convolution_layer(node, lowering, source, node.optional_input(3), 0)
    columns, height, width, depth = node.input(1).shape
    require((source.shape[0], source.shape[3]) == (output.shape[0], depth), "its shapes do not match")
    kernel, strides = (height, width), (node.options["stride_h"], node.options["stride_w"])
    top, left = (padding_before(_size(output)[a], _size(source)[a], kernel[a], strides[a]) for a in range(2))
    phases = Phases(source.shape[0], _size(source), _size(output), kernel, strides, (top, left), columns)

    def matrices(weights: Tensor) -> Tensor:
        ys, xs = phases.kernel_positions(0), phases.kernel_positions(1)
        weights = lowering.extended(weights, (columns, max(height, ys.max() + 1), max(width, xs.max() + 1), depth))
        weights = lowering.taken(lowering.taken(weights, 1, ys.reshape(-1)), 2, xs.reshape(-1))
        weights = lowering.reshaped(weights, (columns, *ys.shape, *xs.shape, depth))
        weights = lowering.transposed(weights, (1, 3, 0, 2, 4, 5))
        return lowering.reshaped(weights, (phases.batches, columns, phases.taps, depth))

    layer.contract(matrices, phases)
    _finish_convolution(node, layer)


@operator("FULLY_CONNECTED")
def fully_connected(node: Node, lowering: Lowering) -> None:
    source, weights, bias, output = node.input(0), node.input(1), node.optional_input(2), node.output
    require(len(weights.shape) == 2 and not node.options["weights_format"], "its weights are not a plain matrix")
    columns, depth = weights.shape
    require(source.size * columns == output.size * depth and source.size % depth == 0, "its shapes do not match")
    require(bias is None or bias.size == columns, "its bias does not match its weights")
    require(source.dtype == output.dtype, "its input and output differ in type")
    layer = Layer(lowering, source, weights, bias, output)
    layer.multiply(source.size // depth, columns)
    rounding = Rounding.WIDE if weights.dtype == np.int16 else Rounding.AS_DOUBLE
    layer.finish(node.options["fused_activation_function"], rounding)


@operator("BATCH_MATMUL", formats="float32 int8 int16")
def batch_matmul(node: Node, lowering: Lowering) -> None:
    left, right, output = node.input(0), node.input(1), node.output
    require(left.dtype == right.dtype == output.dtype, "its tensors differ in type")
    require(right.quantization is None or right.quantization.scales.size == 1, "it has a scale for each channel")

    def swapped(tensor: Tensor) -> Tensor:
        rank = len(tensor.shape)
        result = lowering.transposed(tensor, [*range(rank - 2), rank - 1, rank - 2])
        result.quantization = tensor.quantization
        return result

    left = swapped(left) if node.options["adj_x"] else left
    (rows, depth), columns = left.shape[-2:], output.shape[-1]
    batches = right.size // (depth * columns)

    def matrices(weights: Tensor) -> Tensor:
        return lowering.reshaped(weights if node.options["adj_y"] else swapped(weights), (batches, columns, 1, depth))

    layer = Layer(lowering, left, right, None, output)
    if batches == 1:
        layer.contract(matrices, Product(left.size // depth, columns))
    else:
        layer.contract(matrices, Product(rows, columns, left.shape[:-2], right.shape[:-2]))
    layer.finish(None, Rounding.WIDE if output.dtype == np.int16 else Rounding.TWICE, np.float32)
