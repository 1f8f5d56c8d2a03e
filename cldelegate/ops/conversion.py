"""From one number format to another."""

from __future__ import annotations

import numpy as np

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index
from cldelegate.codegen.operations import Formula
from cldelegate.codegen.scope import C_TYPES, Scope, register_type
from cldelegate.graph import Node, Tensor
from cldelegate.ops import tables
from cldelegate.ops.lowering import Lowering
from cldelegate.ops.quantization import centered, clamped, grid, requantized, rescaling, round_away, type_range, wrapped
from cldelegate.ops.reduce import SUM
from cldelegate.ops.registry import ANY, COMMON, NUMBERS, axis_of, operator, require


def _grid_tensors(tensor: Tensor) -> list[Tensor]:
    """The scales and the zero points, shaped to broadcast."""
    quantization, shape = grid(tensor), [1] * len(tensor.shape)
    if quantization.scales.size > 1:
        axis = axis_of(quantization.axis, len(shape))
        shape[axis] = tensor.shape[axis]
        require(quantization.scales.size == quantization.zero_points.size == shape[axis], "a channel has no scale")
    parts = (quantization.scales, np.float32), (quantization.zero_points, np.int32)
    return [Tensor.constant(values.reshape(shape).astype(dtype)) for values, dtype in parts]


@operator("QUANTIZE", formats=f"{COMMON} int32 float16", operand=0)
def quantize(node: Node, lowering: Lowering) -> None:
    source, output = node.input(0), node.output
    require(output.dtype.name in ("int8", "uint8", "int16", "int32"), f"it has no kernel to {output.dtype}")
    if source.dtype.kind == "f":

        def value(scope: Scope, *operands: Value) -> Value:
            return clamped(scope, scope.compute("int", "quantize$({0}, {1}, {2})", *operands), type_range(output.dtype))

        lowering.pointwise([source, *_grid_tensors(output)], output, value, cost=18)
        return
    require(grid(source).scales.size == grid(output).scales.size == 1, "it has a scale for each channel")
    ratio = grid(source).scale / grid(output).scale
    rescaled = rescaling(ratio)
    if source.dtype.itemsize == 1:
        tables.tabulate(node, lowering, ratio)
    else:
        lowering.pointwise(
            [source], output, lambda s, x: requantized(s, rescaled(s, centered(s, x, source)), output), 12
        )


@operator("DEQUANTIZE", formats="int8 uint8 int16 float16", operand=0)
def dequantize(node: Node, lowering: Lowering) -> None:
    source, output = node.input(0), node.output
    require(output.dtype == np.float32, f"it has no kernel to {output.dtype}")
    if source.dtype == np.float16:
        lowering.pointwise([source], output, lambda scope, x: x, cost=0)
        return

    def value(scope: Scope, *operands: Value) -> Value:
        return scope.compute("float", "convert_float$({0} - {2}) * {1}", *operands)

    lowering.pointwise([source, *_grid_tensors(source)], output, value, cost=3)


@operator("CAST", formats=ANY, operand=0)
def cast(node: Node, lowering: Lowering) -> None:
    source, output = node.input(0), node.output
    type = register_type(output)

    def value(scope: Scope, x: Value) -> Value:
        if output.dtype.kind == "b":
            return scope.compute("int", "convert_int$({0} != 0) & 1", x)
        if x.type == "float" and type != "float":  # it saturates, and takes NaN for the highest value
            whole = scope.convert(
                scope.compute(stored := C_TYPES[output.dtype.name][0], f"convert_{stored}$_sat({{0}})", x), type
            )
            return scope.select(
                scope.compute("int", "isnan({0})", x), literal(type_range(output.dtype)[1], type), whole
            )
        return wrapped(scope, scope.convert(x, type), output.dtype)

    if source.dtype == output.dtype:
        lowering.alias(source, output)
    else:
        lowering.pointwise([source], output, value)


@operator("BITCAST", formats=f"{NUMBERS} uint16 uint32", operand=0)
def reinterpret(node: Node, lowering: Lowering) -> None:
    source, output = node.input(0), node.output
    require(source.nbytes == output.nbytes and output.dtype.name not in ("float16", "bool"), "its types do not fit")
    given, wanted = 8 * source.dtype.itemsize, 8 * output.dtype.itemsize
    parts, pieces = max(wanted // given, 1), max(given // wanted, 1)

    def value(scope: Scope, index: Index) -> Value:
        position, piece = divmod(index, pieces)
        bits = literal(0, "long")
        for part in range(parts):
            x = scope.load(source, position * parts + part)
            x = scope.convert(scope.compute("int", "as_int$({0})", x) if x.type == "float" else x, "long")
            bits = scope.compute(
                "long", f"{{0}} | ({{1}} & {{2}}) << {part * given}", bits, x, literal(2**given - 1, "long")
            )
        bits = scope.compute("long", "{0} >> convert_long$({1})", bits, scope.value_of(piece * wanted))
        if output.dtype.kind == "f":
            return scope.compute("float", "as_float$(convert_int$({0}))", bits)
        return wrapped(scope, bits, output.dtype)

    lowering.add(Formula((source,), output, value, (source,) if given == wanted else (), parts, cost=2 * parts))


@operator("FAKE_QUANT", formats="float32")
def fake_quantize(node: Node, lowering: Lowering) -> None:
    low, high, bits = np.float32(node.options["min"]), np.float32(node.options["max"]), node.options["num_bits"]
    require(-1e30 < low < high < 1e30 and high - low > 1e-30 and 0 < bits <= 16, "its range is malformed")
    steps = np.float32(2**bits - 1)
    scale = (high - low) / steps
    zero = np.float32(round_away(np.clip(-low / scale, 0, steps)))
    numbers = [Tensor.constant(x, np.float32) for x in (-zero * scale, (steps - zero) * scale, 1 / scale, scale)]
    expression = "round((fmin(fmax({0}, {1}), {2}) - {1}) * {3}) * {4} + {1}"
    lowering.pointwise([node.input(0), *numbers], node.output, lambda s, *x: s.compute("float", expression, *x), 10)


@operator("BUCKETIZE", formats="float32 int32 int64", operand=0)
def find_bucket(node: Node, lowering: Lowering) -> None:
    source, given = node.input(0), node.options["boundaries"]
    require(given is not None and len(given) and node.output.dtype == np.int32, "it has no boundaries")
    boundaries = Tensor.constant(given, np.float32)

    def is_passed(scope: Scope, index: Index, k: Index) -> Value:
        x = scope.convert(scope.load(source, index), "float")
        return scope.compute("int", "!({0} < {1}) & 1", x, scope.load(boundaries, k))

    lowering.reduce([source], node.output, boundaries.size, is_passed, SUM, source.size)
