"""What convolutions and matrix products share: number formats, weight packing, bias and the final rescaling."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from cldelegate.codegen.body import Value
from cldelegate.codegen.operations import Narrowing
from cldelegate.codegen.scope import Scope, register_type
from cldelegate.graph import Tensor
from cldelegate.ops.compact_weights import compacted, is_bound_by_weights
from cldelegate.ops.lowering import Lowering, temporary
from cldelegate.ops.quantization import activation_bounds, clamped, fixed_point, grid
from cldelegate.ops.reduce import SUM, Folding
from cldelegate.ops.registry import require
from cldelegate.workloads.addressing import Addressing, Product, Window
from cldelegate.workloads.contraction import Contraction, Operands
from cldelegate.workloads.cpu_contraction import CpuContraction
from cldelegate.workloads.depthwise import Depthwise
from cldelegate.workloads.engines import Engine, choose_engine, split_weights
from cldelegate.workloads.sweep import ceil_div
from cldelegate.workloads.winograd import InputTransform, OutputTransform, worthwhile_patches

FORMATS = {("float32", "float32"), ("int8", "int8"), ("uint8", "uint8"), ("int16", "int8"), ("int16", "int16")}
LARGEST_SPLIT_WEIGHT = 2.0**127  # rounding it up cannot overflow
SHORTEST_PART = 2048  # terms; a shorter one saves less than adding the parts costs
HALF_RANGE = (2.0**-10, 65504.0)  # for the largest weight of a layer


class Rounding(Enum):
    TWICE = auto()
    WIDE = auto()
    AS_DOUBLE = auto()


class Layer:
    """The sums of input * weight, plus a bias, rescaled and clamped into the output."""

    def __init__(self, lowering: Lowering, input: Tensor, weights: Tensor, bias: Tensor | None, output: Tensor) -> None:
        self._lowering, self._input, self._weights, self._bias, self._output = lowering, input, weights, bias, output
        require(
            (input.dtype.name, weights.dtype.name) in FORMATS
            and (output.dtype.kind == "f") == (input.dtype.kind == "f"),
            f"there is no kernel from {input.dtype} inputs and {weights.dtype} weights to {output.dtype}",
        )
        self.is_float = input.dtype == np.float32
        self._sums = temporary(
            output.shape, "float32" if self.is_float else "int64" if input.dtype == "int16" else "int32"
        )
        require(bias is None or np.can_cast(bias.dtype, self._sums.dtype), "the bias has the wrong type")
        self._input_zero = self._weight_zero = 0
        self._largest_weight = np.inf
        if not self.is_float:
            self._input_zero, self._weight_zero = grid(input).zero_point, grid(weights).zero_point
            require(np.all(grid(weights).zero_points == self._weight_zero), "the weights' zero points differ")
            require(input.dtype != np.int16 or not (self._input_zero or self._weight_zero), "int16 has a zero point")
        elif weights.data is not None:
            self._largest_weight = max(weights.data.max(), -weights.data.min())
            require(np.isfinite(self._largest_weight), "some weights are not finite")

    def contract(self, matrices: Callable[[Tensor], Tensor], addressing: Addressing) -> None:
        """`matrices` rearranges the weights to [batches, columns, taps, depth], and pads them with 0."""
        lowering, input, zero, factor = self._lowering, self._input, self._input_zero, 0
        if self.is_float:
            weights = matrices(self._weights)
            products = self._output.size * addressing.taps * weights.shape[3]
            if self._wants_half(products) and HALF_RANGE[0] <= self._largest_weight <= HALF_RANGE[1]:
                weights = Tensor.constant(weights.data, np.float16)
        elif input.dtype == np.int16 or not self._is_constant:
            input, zero = lowering.shifted(input, -zero, np.int16), 0
            weights = matrices(lowering.shifted(self._weights, -self._weight_zero, np.int16))
        else:
            # 8-bit instructions take signed weights and no zero points, so the sums are corrected afterwards.
            middle = 128 * (input.dtype == np.uint8)
            weights, factor = matrices(lowering.shifted(self._weights, -middle, np.int8)), middle - self._weight_zero
        is_cpu, pitch = lowering.target.is_cpu, weights.shape[3]
        if is_cpu and isinstance(addressing, Window) and addressing.has_unbroken_lines:  # each line is then one tap
            height, width = addressing.kernel
            weights = lowering.reshaped(weights, (*weights.shape[:2], height, width * pitch))
            addressing = dataclasses.replace(addressing, kernel=(height, 1))
        _, columns, taps, depth = weights.shape
        elements = weights.dtype if self.is_float else input.dtype
        splittable = elements != np.float32 or self._largest_weight <= LARGEST_SPLIT_WEIGHT
        engine = choose_engine(elements, register_type(self._sums), depth, taps, columns, lowering.target, splittable)
        padded_depth = ceil_div(depth, engine.piece) * engine.piece
        if padded_depth > depth and not is_cpu:  # a CPU reads on into the next vector, for weights of 0
            input = lowering.reshaped(input, (input.size // depth, depth))
            input, depth = lowering.extended(input, (input.shape[0], padded_depth), zero), padded_depth
        if elements == np.float16:
            input = self._narrowed(input)
        correction = None
        if seen_zero := zero + 128 * engine.flips_sign:
            assert weights.data is not None
            correction = -seen_zero * (weights.data.sum((2, 3), np.int64) + factor * taps * depth)
        scales = None
        if elements == np.float32 and is_bound_by_weights(self._weights, addressing, engine):
            weights, scales = compacted(self._weights, matrices, weights.shape, engine) or (weights, None)
        packed = self._packed(lowering.extended(weights, (*weights.shape[:3], padded_depth)), engine)
        if engine.is_matrix and elements == np.float32:
            packed = Tensor.constant(split_weights(np.asarray(packed.data)))
        operands = Operands(input, depth, packed, self._offsets(columns, correction), zero, factor, pitch, scales)
        lowering.add((CpuContraction if is_cpu else Contraction)(operands, self._sums, addressing, engine))

    def multiply(self, rows: int, columns: int) -> None:
        """By a matrix of weights, [columns, depth]. A few very long sums are cut into parts, for more work-groups."""
        lowering, depth = self._lowering, self._weights.shape[1]
        idle = lowering.target.compute_units // (ceil_div(rows, 16) * ceil_div(columns, 16))
        parts = max((n for n in range(4, min(idle, depth // SHORTEST_PART) + 1) if depth % (16 * n) == 0), default=1)
        if parts == 1:
            self.contract(lambda x: lowering.reshaped(x, (1, columns, 1, depth)), Product(rows, columns))
            return

        def matrices(weights: Tensor) -> Tensor:
            return lowering.transposed(lowering.reshaped(weights, (columns, parts, 1, depth // parts)), (1, 0, 2, 3))

        inner = Layer(lowering, self._input, self._weights, None, temporary((rows, parts, columns), self._output.dtype))
        inner.contract(matrices, Window.pointwise(rows, columns, parts))
        totals = Folding(inner._sums, [1], self._sums).fold(lowering, SUM, self._sums.dtype)
        if (bias := self._offsets(columns, None)) is None:
            lowering.alias(totals, self._sums)
        else:
            addends = [totals, lowering.reshaped(bias, (columns,))]
            lowering.pointwise(addends, self._sums, lambda scope, x, y: SUM.combined(scope, x, y), cost=1)

    def convolve_by_winograd(self, window: Window) -> bool:
        """Whether it did. Only a CPU gains by it, and only floats allow it."""
        lowering, source, weights = self._lowering, self._input, self._weights.data
        patches = worthwhile_patches(window, source.shape[3]) if lowering.target.is_cpu and self.is_float else None
        if patches is None or weights is None or self._largest_weight > LARGEST_SPLIT_WEIGHT:
            return False
        weights = weights.transpose(1, 2, 0, 3)
        at_points = np.tensordot(np.kron(*[patches.matrices[1]] * 2), weights.reshape(9, window.columns, 1, -1), 1)
        inputs = lowering.add(InputTransform(source, patches))
        outputs = temporary((patches.count, patches.points, window.columns), source.dtype)
        product = Layer(lowering, inputs, Tensor.constant(at_points, np.float32), None, outputs)
        product.contract(lambda x: x, Window.pointwise(patches.count, window.columns, patches.points))
        direct, bias = Tensor.constant(weights.swapaxes(2, 3)), self._offsets(window.columns, None)
        lowering.add(OutputTransform(product._sums, source, direct, bias, self._sums, patches))
        return True

    def convolve_depthwise(self, window: Window, channel_axis: int) -> None:
        lowering, input, zero = self._lowering, self._input, self._input_zero
        weights = self._weights if channel_axis == 3 else lowering.transposed(self._weights, (3, 1, 2, 0))
        weights, correction = lowering.reshaped(weights, weights.shape[1:]), None
        if self.is_float:
            input = self._narrowed(input) if self._wants_half(products=0) else input
        else:
            weights = lowering.shifted(weights, -self._weight_zero, np.int32)
            if weights.data is None or not self._is_constant:
                input, zero = lowering.shifted(input, -zero, np.int16), 0
            else:
                correction = -zero * weights.data.sum((0, 1), np.int64)[None]
        lowering.add(Depthwise(input, weights, self._offsets(window.columns, correction), self._sums, window, zero))

    def finish(self, activation: int | None, rounding: Rounding, product_type: type[np.floating] = np.float64) -> None:
        """The product of the input's and the weights' scales is rounded to `product_type` before it is used.

        An `activation` of None is for an operator that cannot have one, and so keeps its infinities.
        """
        lowering, output = self._lowering, self._output
        bounds = activation_bounds(activation or 0, output)
        if self.is_float and activation is None:
            lowering.alias(self._sums, output)
            return
        if self.is_float:
            lowering.pointwise([self._sums], output, lambda scope, total: clamped(scope, total, bounds))
            return
        product = product_type(grid(self._input).scale) * grid(self._weights).scales.astype(product_type)
        real = product.astype(np.float64) / grid(output).scale
        require(real.size in (1, output.shape[-1]), "the weights' scales are not for the output's channels")
        multiplier, exponent = fixed_point(real)
        has_negatives, cost, estimates = int(bounds[0] < grid(output).zero_point), 11, []
        if rounding is Rounding.AS_DOUBLE:
            fraction, exponent = np.frexp(real)
            require(np.all(exponent < 31), "the output's scale is too small")
            expression = "rescale_by_estimate$(convert_float$({0}) * {3}, convert_long$({0}), {1}, {2})"
            multiplier, exponent = (fraction * 2**53).astype(np.int64), np.minimum(53 - exponent, 127)
            estimates = [Tensor.constant(real, np.float32)]
        elif rounding is Rounding.WIDE:
            require(np.all(exponent < 8), "the output's scale is too small")
            expression = "rescale_wide$(convert_long$({0}), {1}, {2})"
        elif np.all(exponent <= -has_negatives) and self._largest_sum() < 2**29:
            expression, cost = f"rescale_small$(convert_int$({{0}}), {{1}}, {{2}}, {-2 * has_negatives})", 9
            exponent = np.minimum(-exponent, 30)
        elif np.all(exponent <= 0):
            expression, exponent = "rescale_down$(convert_int$({0}), {1}, {2})", -exponent
        else:
            require(np.all(exponent < 31), "the output's scale is too small")
            expression = "rescale$(convert_int$({0}), {1}, {2})"

        def requantized(scope: Scope, *operands: Value) -> Value:
            zero = scope.number(grid(output).zero_point, "int", output)
            steps = scope.compute("int", expression, *operands)
            return clamped(scope, scope.compute("int", "{0} + {1}", steps, zero), bounds)

        constants = [Tensor.constant(multiplier), Tensor.constant(exponent, np.int32), *estimates]
        lowering.pointwise([self._sums, *constants], output, requantized, cost)

    def _largest_sum(self) -> float:
        """A bound on the size of the sums, with the bias."""
        if self._input.dtype.itemsize > 1 or not self._is_constant:
            return np.inf
        bias = 0 if self._bias is None else int(np.abs(np.asarray(self._bias.data, np.int64)).max())
        return 255 * 255 * (self._weights.size // self._output.shape[-1]) + bias

    @property
    def _is_constant(self) -> bool:
        return self._weights.data is not None and (self._bias is None or self._bias.data is not None)

    def _wants_half(self, products: int) -> bool:
        """`products` are those that a matrix unit could take."""
        operands = self._input.size + self._weights.size
        return self._lowering.half and self._lowering.target.gains_from_half(operands, products)

    def _narrowed(self, source: Tensor) -> Tensor:
        half = temporary(source.shape, np.float16)
        return self._lowering.add(Narrowing((source,), half, lambda scope, index: scope.load(source, index), (source,)))

    def _offsets(self, columns: int, correction: np.ndarray | None) -> Tensor | None:
        """What is added to each column's sums, as [batches or 1, columns]."""
        bias, dtype = self._bias, self._sums.dtype
        if bias is None:
            return None if correction is None else Tensor.constant(correction.astype(dtype))
        if bias.data is not None:
            offsets = bias.data.reshape(-1, columns)
            return Tensor.constant((offsets if correction is None else offsets + correction).astype(dtype))
        bias = self._lowering.reshaped(bias, (bias.size // columns, columns))
        if bias.dtype == dtype:
            return bias
        return self._lowering.pointwise([bias], temporary(bias.shape, dtype), lambda scope, x: scope.convert(x, "long"))

    def _packed(self, weights: Tensor, engine: Engine) -> Tensor:
        lowering = self._lowering
        batches, columns, taps, depth = weights.shape
        step = engine.piece * engine.pieces_per_step
        steps = ceil_div(taps * depth, step)
        weights = lowering.reshaped(weights, (batches, columns, taps * depth))
        weights = lowering.taken(
            lowering.extended(weights, (batches, columns, steps * step)), 1, engine.packed_columns(columns)
        )
        shape, order = engine.packing(steps)
        weights = lowering.reshaped(weights, (batches * engine.blocks(columns), *shape))
        return lowering.transposed(weights, [0, *(axis + 1 for axis in order)])
