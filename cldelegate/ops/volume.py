"""Convolutions in three dimensions, as two-dimensional ones whose channels hold all taps in depth."""

from __future__ import annotations

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import inside
from cldelegate.codegen.scope import Scope
from cldelegate.graph import Node
from cldelegate.ops.convolution import convolution, padding_before, transposed_convolution
from cldelegate.ops.lowering import Coordinates, Lowering, temporary
from cldelegate.ops.registry import operator, require


@operator("CONV_3D", "CONV_3D_TRANSPOSE", formats="float32")
def convolve_volume(node: Node, lowering: Lowering) -> None:
    is_transposed, options, output, weights = node.op != "CONV_3D", node.options, node.output, node.input(1)
    source, bias = node.input(2 * is_transposed), node.optional_input(2 + is_transposed)
    require(len(source.shape) == len(weights.shape) == len(output.shape) == 5, "its tensors are not of rank 5")
    require(source.dtype == weights.dtype and source.shape[0] == output.shape[0], "its operands do not match")
    is_dilated = options["dilation_h_factor"] > 1 or options["dilation_w_factor"] > 1
    require(not (is_transposed and is_dilated), "it is dilated in height or width")
    (images, depth, *size, channels), planes, taps = source.shape, output.shape[1], weights.shape[0]
    stride, dilation = options["stride_d"], options["dilation_d_factor"]
    require(
        stride > 0 and dilation > 0 and max(stride * max(depth, planes), dilation * taps) < 2**29,
        "its window is malformed",
    )
    forward = (planes, depth) if is_transposed else (depth, planes)
    padding = padding_before(*forward, (taps - 1) * dilation + 1, stride)

    def element(scope: Scope, at: Coordinates) -> Value:
        image, plane, y, x, tap, channel = at
        zero = literal(0, "float")
        if not is_transposed:
            return scope.load_padded(
                source, [image, plane * stride + tap * dilation - padding, y, x, channel], zero, [1]
            )
        z, phase = divmod(plane + padding - tap * dilation, stride)
        value = scope.load_padded(source, [image, z, y, x, channel], zero, [1])
        return scope.select(scope.value_of(inside(phase, 1)), value, zero)

    stacked = lowering.formula([source], temporary((images, planes, *size, taps, channels), source.dtype), element)
    stacked = lowering.reshaped(stacked, (images * planes, *size, taps * channels))
    filters = lowering.transposed(weights, (3, 1, 2, 0, 4) if is_transposed else (4, 1, 2, 0, 3))
    require(filters.shape[4] == channels, "its weights do not match its input's channels")
    filters = lowering.reshaped(filters, (*filters.shape[:3], taps * channels))
    flat = temporary((images * planes, *output.shape[2:]), output.dtype)
    if is_transposed:
        transposed_convolution(Node("TRANSPOSE_CONV", [None, filters, stacked, bias], [flat], options), lowering)
    else:
        convolution(Node("CONV_2D", [stacked, filters, bias], [flat], options), lowering)
    lowering.alias(flat, output)
