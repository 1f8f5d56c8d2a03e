"""Operators that fold a sliding window of an image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, confined, maximum, minimum, unravel
from cldelegate.codegen.operations import Formula
from cldelegate.codegen.scope import Scope, register_type
from cldelegate.graph import Node, Tensor
from cldelegate.ops.convolution import padding_before
from cldelegate.ops.lowering import Coordinates, Lowering, temporary
from cldelegate.ops.quantization import activation_bounds, clamped, type_range
from cldelegate.ops.reduce import SUM, Folding, extreme
from cldelegate.ops.registry import operator, require
from cldelegate.workloads.reduction import Fold

MAX_TILE = 256  # taps of a pool with positions, which are all unrolled


@dataclass(frozen=True)
class Span:
    """The window along one axis, without the taps that never meet the image."""

    extent: int
    taps: int
    stride: int
    padding: int

    def start(self, at: Index) -> Index:
        return at * self.stride - self.padding

    def covered(self, at: Index) -> Index:
        return minimum(self.start(at) + self.taps, self.extent) - maximum(self.start(at), 0)


class Pool:
    def __init__(self, node: Node) -> None:
        self.source, self.output, options = node.input(0), node.output, node.options
        require(
            len(self.source.shape) == len(self.output.shape) == 4 and self.source.size, "its tensors are not images"
        )
        self.rows = self._span(1, options["filter_height"], options["stride_h"])
        self.columns = self._span(2, options["filter_width"], options["stride_w"])
        self.bounds = activation_bounds(options["fused_activation_function"], self.output)

    def _span(self, axis: int, size: int, stride: int) -> Span:
        extent, outputs = self.source.shape[axis], self.output.shape[axis]
        require(size > 0 and stride > 0 and 0 <= (outputs - 1) * stride < extent, "its window is malformed")
        padding = padding_before(extent, outputs, size, stride)
        unused = max(padding - (outputs - 1) * stride, 0)
        return Span(extent, min(size, padding + extent) - unused, stride, padding - unused)

    def fold(
        self, lowering: Lowering, fold: Fold, dtype: DTypeLike, fill: float, key: Callable[..., Value] | None = None
    ) -> Tensor:
        """Like `Folding.fold`. Taps outside the image hold `fill`."""
        source = self.source
        if self.output.shape[1:3] == (1, 1) and (self.rows.taps, self.columns.taps) == source.shape[1:3]:
            return Folding(source, (1, 2), self.output).fold(lowering, fold, dtype, key)

        def folded(image: Tensor, rows: Span, columns: Span, height: int, key: Callable[..., Value] | None) -> Tensor:
            totals = temporary((image.shape[0], height, *self.output.shape[2:]), dtype)

            def term(scope: Scope, index: Index, tap: Index) -> Value:
                batch, y, x, channel = unravel(index, totals.shape)
                down, across = divmod(tap, columns.taps)
                at = [batch, rows.start(y) + down, columns.start(x) + across, channel]
                value = scope.load_padded(image, at, literal(fill, register_type(image)), (1, 2))
                return key(scope, value, tap) if key else value

            return lowering.reduce([image], totals, rows.taps * columns.taps, term, fold, image.shape[3])

        rows, columns, (_, height, width, _) = self.rows, self.columns, self.output.shape
        # Large windows that overlap share the folds of their lines.
        if key is None and 2 * (rows.stride * columns.taps + rows.taps) <= rows.taps * columns.taps:
            lines = folded(source, Span(rows.extent, 1, 1, 0), columns, rows.extent, None)
            return folded(lines, rows, Span(width, 1, 1, 0), height, None)
        return folded(source, rows, columns, height, key)

    def covered(self, scope: Scope, index: Index) -> Value:
        """How many taps lie inside the image."""
        _, y, x, _ = unravel(index, self.output.shape)
        sides = scope.value_of(self.rows.covered(y)), scope.value_of(self.columns.covered(x))
        return scope.compute("int", "{0} * {1}", *sides)


@operator("MAX_POOL_2D")
def max_pool(node: Node, lowering: Lowering) -> None:
    pool, dtype = Pool(node), node.output.dtype
    low, high = pool.bounds
    largest, ceiling = pool.fold(lowering, extreme(dtype, start=low), dtype, low), extreme(dtype, False, high)
    if dtype.kind != "f" and high == type_range(dtype)[1]:
        lowering.alias(largest, node.output)
    else:
        lowering.pointwise([largest], node.output, lambda s, x: ceiling.combined(s, literal(high, x.type), x), cost=1)


@operator("AVERAGE_POOL_2D")
@operator("L2_POOL_2D", formats="float32")
def average_pool(node: Node, lowering: Lowering) -> None:
    pool, is_real = Pool(node), node.output.dtype.kind == "f"
    mean = "{0} / convert_float$({1})" if is_real else "({0} + ({0} > 0 ? {1} / 2 : -({1} / 2))) / {1}"
    if node.op == "L2_POOL_2D":
        mean = f"sqrt({mean})"
        sums = pool.fold(lowering, SUM, np.float32, 0, lambda scope, x, tap: scope.compute("float", "{0} * {0}", x))
    else:
        sums = pool.fold(lowering, SUM, np.float32 if is_real else np.int32, 0)

    def value(scope: Scope, index: Index) -> Value:
        total = scope.load(sums, index)
        return clamped(scope, scope.compute(total.type, mean, total, pool.covered(scope, index)), pool.bounds)

    lowering.add(Formula((sums,), node.output, value, (sums,), cost=10))


# MediaPipe's pair, as XNNPACK runs it for LiteRT. A position counts through the window column by column, and is
# kept as an int's bits in a float32 tensor.


def _tile(node: Node) -> tuple[int, int]:
    options = node.options
    height, width = options["filter_height"], options["filter_width"]
    require((height, width) == (options["stride_h"], options["stride_w"]), "its window differs from its stride")
    require(0 < height * width <= MAX_TILE and height > 0, "its window is empty or too large")
    require(not options["fused_activation_function"], "it has a fused activation")
    return height, width


@operator("MaxPoolingWithArgmax2D", formats="float32")
def max_pool_with_positions(node: Node, lowering: Lowering) -> None:
    source, (height, width), (values, positions) = node.input(0), _tile(node), node.outputs
    top, left = (padding_before(source.shape[a], values.shape[a], n, n) for a, n in ((1, height), (2, width)))

    def best(scope: Scope, at: Coordinates) -> tuple[Value, Value]:
        ys = [confined(at[1] * height + down - top, source.shape[1]) for down in range(height)]
        xs = [confined(at[2] * width + across - left, source.shape[2]) for across in range(width)]
        largest, *others = (scope.load_at(source, [at[0], y, x, at[3]]) for x in xs for y in ys)
        position = literal(0, "int")
        for number, value in enumerate(others, 1):
            wins = scope.compute("int", "{0} > {1}", value, largest)
            largest, position = scope.select(wins, value, largest), scope.select(wins, literal(number, "int"), position)
        return largest, scope.compute("float", "as_float$({0})", position)

    taps = height * width
    lowering.formula([source], values, lambda scope, at: best(scope, at)[0], taps, 2 * taps)
    # Naming the values as an input puts both outputs in one stage.
    lowering.add(
        Formula((values, source), positions, lambda s, i: best(s, unravel(i, values.shape))[1], (values,), taps, taps)
    )


@operator("MaxUnpooling2D", formats="float32")
def max_unpool(node: Node, lowering: Lowering) -> None:
    (source, positions), (height, width) = node.operands, _tile(node)

    def element(scope: Scope, at: Coordinates) -> Value:
        (y, down), (x, across) = divmod(at[1], height), divmod(at[2], width)
        value, position = (scope.load_at(tensor, [at[0], y, x, at[3]]) for tensor in (source, positions))
        own = scope.value_of(across * height + down)
        return scope.compute("float", "as_int$({0}) == {1} ? {2} : 0.0f", position, own, value)

    lowering.formula(node.operands, node.output, element)
