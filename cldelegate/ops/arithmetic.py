"""Functions of two elements, with broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.scope import Scope
from cldelegate.graph import Node, Tensor
from cldelegate.ops import tables
from cldelegate.ops.lowering import Lowering
from cldelegate.ops.quantization import (
    activation_bounds,
    centered,
    clamped,
    fixed_point,
    grid,
    is_quantized,
    requantized,
    rescaling,
    type_range,
    wrapped,
    zero_of,
)
from cldelegate.ops.registry import COMMON, NUMBERS, operator, require


def _scales(node: Node) -> list[float]:
    return [grid(tensor).scale for tensor in (*node.operands, node.output)]


def _activation(node: Node) -> int:
    return int(node.options.get("fused_activation_function", 0))


def common_scale(node: Node, headroom: int) -> tuple[Callable[[Scope, Value, Value], list[Value]], float]:
    """Brings both inputs to one scale, with `headroom` bits below the point, and tells that scale."""
    twice_largest = 2 * max(grid(tensor).scale for tensor in node.operands)
    ratios = [grid(tensor).scale / twice_largest for tensor in node.operands]
    rescalings = [None if ratio == 0.5 else rescaling(ratio) for ratio in ratios]

    def aligned(scope: Scope, *values: Value) -> list[Value]:
        results = []
        for tensor, value, rescaled in zip(node.operands, values, rescalings, strict=True):
            shifted = scope.compute("int", f"{{0}} << {headroom - (not rescaled)}", centered(scope, value, tensor))
            results.append(rescaled(scope, shifted) if rescaled else shifted)
        return results

    return aligned, twice_largest / 2**headroom


def only_shifts(node: Node) -> bool:
    """Whether LiteRT adds or subtracts in its old way for int16 scales that are powers of two."""
    if node.output.dtype != np.int16 or not node.output.quantization or not node.options["pot_scale_int16"]:
        return False
    return all(abs(power - round(power)) < 1e-3 for power in map(math.log2, _scales(node)))


def _quantized_sum(node: Node, lowering: Lowering) -> None:
    output, scales, sign = node.output, _scales(node), 1 if node.op == "ADD" else -1
    expression = ROWS[node.op].real
    if output.dtype.itemsize == 1:
        slopes = dict.fromkeys(node.operands, 0.0)
        for tensor, factor in zip(node.operands, (1, sign), strict=True):
            slopes[tensor] += factor * grid(tensor).scale / grid(output).scale
        operands = tables.varying(node)
        table = tables.results(node, [tables.every_value(tensor) for tensor in operands])
        if tables.as_line(node, lowering, table, [slopes[tensor] for tensor in operands]):
            return
    if only_shifts(node):
        powers = [math.log2(scale) for scale in scales]
        shifts = [round(powers[2]) - round(power) for power in powers[:2]]
        require(all(0 <= shift < 16 for shift in shifts), "its scales are too far apart")

        def value(scope: Scope, *values: Value) -> Value:
            terms = (
                scope.compute("int", f"rounding_shift$({{0}}, {shift})", x)
                for x, shift in zip(values, shifts, strict=True)
            )
            return requantized(scope, scope.compute("int", expression, *terms), output, _activation(node))
    else:
        aligned, scale = common_scale(node, 15 if output.dtype == np.int16 else 20)
        rescaled = rescaling(scale / grid(output).scale)

        def value(scope: Scope, *values: Value) -> Value:
            total = scope.compute("int", expression, *aligned(scope, *values))
            return requantized(scope, rescaled(scope, total), output, _activation(node))

    lowering.pointwise(node.operands, output, value, cost=26)


def _quantized_product(node: Node, lowering: Lowering) -> None:
    (first, second), output, scales = node.operands, node.output, _scales(node)
    require(first.dtype == output.dtype, "its input and output differ in type")
    rescaled = rescaling(scales[0] * scales[1] / scales[2])

    def value(scope: Scope, x: Value, y: Value) -> Value:
        product = scope.compute("int", "{0} * {1}", centered(scope, x, first), centered(scope, y, second))
        return requantized(scope, rescaled(scope, product), output, _activation(node))

    lowering.pointwise(node.operands, output, value, cost=14)


def _quantized_quotient(node: Node, lowering: Lowering) -> None:
    (dividend, divisor), output, scales = node.operands, node.output, _scales(node)
    multiplier, exponent = map(int, fixed_point(scales[0] / (scales[1] * scales[2])))

    def value(scope: Scope, x: Value, y: Value) -> Value:
        numbers = (scope.number(number, "int", output) for number in (multiplier, exponent))
        operands = centered(scope, x, dividend), _checked(node, scope, centered(scope, y, divisor)), *numbers
        quotient = scope.compute("int", "fixed_quotient$({0}, {1}, {2}, {3})", *operands)
        return requantized(scope, quotient, output, _activation(node))

    if tables.varying(node) == [dividend] and divisor.data is not None and divisor.data.item() != zero_of(divisor):
        tables.tabulate(node, lowering)
    else:
        lowering.pointwise(node.operands, output, value, cost=80)


def _quantized_squared_difference(node: Node, lowering: Lowering) -> None:
    aligned, scale = common_scale(node, 7)
    rescaled = rescaling(scale * scale / grid(node.output).scale)

    def value(scope: Scope, x: Value, y: Value) -> Value:
        square = scope.compute("int", ROWS[node.op].real, *aligned(scope, x, y))
        return requantized(scope, rescaled(scope, square), node.output)

    lowering.pointwise(node.operands, node.output, value, cost=27)


def _quantized_prelu(node: Node, lowering: Lowering) -> None:
    (source, alpha), scales = node.operands, _scales(node)
    positive, negative = rescaling(scales[0] / scales[2]), rescaling(scales[0] * scales[1] / scales[2])

    def value(scope: Scope, x: Value, slope: Value) -> Value:
        x = centered(scope, x, source)
        product = negative(scope, scope.compute("int", "{0} * {1}", x, centered(scope, slope, alpha)))
        chosen = scope.compute("int", "{0} >= 0 ? {1} : {2}", x, positive(scope, x), product)
        return requantized(scope, chosen, node.output)

    lowering.pointwise(node.operands, node.output, value, cost=24)


class Row(NamedTuple):
    formats: str
    real: str  # of the elements {0} and {1}
    cost: int
    whole: str = ""  # for integers, if it differs; BITS is their size
    quantized: Callable[[Node, Lowering], None] | None = None  # without one, scales mean nothing to the operator


_EVERY = f"{NUMBERS} float16"
_MAXIMUM, _MINIMUM = "{0} > {1} ? {0} : {1}", "{0} < {1} ? {0} : {1}"
# The divisor -1 is kept from the hardware, where the lowest integer divided by it traps.
_SAFE = "({1} == -1 ? 1 : {1})"
_QUOTIENT, _REMAINDER = f"({{1}} == -1 ? -{{0}} : {{0}} / {_SAFE})", f"({{0}} % {_SAFE})"
_ROUNDED_UP = f"({_REMAINDER} != 0 & ({{0}} ^ {{1}}) < 0)"
ROWS = {
    "ADD": Row(_EVERY, "{0} + {1}", 1, quantized=_quantized_sum),
    "SUB": Row(NUMBERS, "{0} - {1}", 1, quantized=_quantized_sum),
    "MUL": Row(f"{_EVERY} uint32", "{0} * {1}", 1, quantized=_quantized_product),
    "DIV": Row(f"{COMMON} int32", "{0} / {1}", 10, _QUOTIENT, _quantized_quotient),
    "SQUARED_DIFFERENCE": Row(
        "float32 int8 int32", "({0} - {1}) * ({0} - {1})", 2, quantized=_quantized_squared_difference
    ),
    "PRELU": Row(COMMON, "{0} >= 0.0f ? {0} : {0} * {1}", 3, quantized=_quantized_prelu),
    "MAXIMUM": Row(_EVERY, _MAXIMUM, 1),
    "MINIMUM": Row(_EVERY, _MINIMUM, 1),
    "POW": Row("float32 int32", "pow({0}, {1})", 60, "integer_power$({0}, {1})"),
    "ATAN2": Row("float32 float16", "atan2({0}, {1})", 40),
    "FLOOR_DIV": Row("float32 int8 int16 int32", "floor_divide$({0}, {1})", 25, f"{_QUOTIENT} - ({_ROUNDED_UP} & 1)"),
    "FLOOR_MOD": Row(
        "float32 int8 int16 int32 int64", "floor_modulo$({0}, {1})", 30, f"{_REMAINDER} + ({_ROUNDED_UP} ? {{1}} : 0)"
    ),
    "BITWISE_XOR": Row("int8 uint8 int16 uint16 int32 uint32", "{0} ^ {1}", 1),
    "RIGHT_SHIFT": Row(
        "int8 uint8 int16 uint16 int32 uint32", "{0} >> ({1} < 0 ? 0 : {1} >= BITS ? BITS - 1 : {1})", 3
    ),
    "STABLEHLO_AND": Row("int8 int16 int32 bool", "{0} & {1}", 1),
    "STABLEHLO_ADD": Row(_EVERY, "{0} + {1}", 1),
    "STABLEHLO_MULTIPLY": Row(_EVERY, "{0} * {1}", 1),
    "STABLEHLO_MAXIMUM": Row(_EVERY, "{0} < {1} ? {1} : {0}", 1),
    "STABLEHLO_MINIMUM": Row(_EVERY, "{1} < {0} ? {1} : {0}", 1),
}
# Powers that models use, for which pow is needlessly slow.
_POWERS = {1.0: "{0}", 2.0: "{0} * {0}", 3.0: "{0} * {0} * {0}"}


def _checked(node: Node, scope: Scope, second: Value) -> Value:
    """Reports a second operand that LiteRT raises for, and replaces it."""
    data, is_real = node.input(1).data, second.type == "float"
    if node.op == "POW" and not is_real:
        test, message = "{0} < 0", "an integer's exponent cannot be negative"
    elif node.op == "FLOOR_DIV" or (node.op in ("DIV", "FLOOR_MOD") and not is_real):
        if data is not None and data.all() and not is_quantized(node.input(1)):
            return second
        test, message = "{0} == 0", "division by 0"
    else:
        return second
    invalid = scope.compute("int", f"convert_int$({test})", second)
    scope.fault(invalid, f"{node.op}: {message}")
    return scope.select(invalid, literal(1, second.type), second)


def _one_power(node: Node, lowering: Lowering) -> None:
    """LiteRT raises to one exponent that is nearly a positive integer with MUL, which clamps."""
    known = node.input(1).data
    product = None if known is None else _POWERS.get(known.item())

    def value(scope: Scope, x: Value, y: Value) -> Value:
        if product:
            result = scope.compute("float", product, x)
            return result if known == 1 else clamped(scope, result, type_range(node.output.dtype))
        whole = scope.compute("float", "rint({0})", y)
        repeats = scope.compute("float", "fabs({0} - {1}) < 1e-5f & {1} > 0.0f & {1} < 0x1p31f ? {1} : 0.0f", y, whole)
        bound = scope.compute("float", "{0} > 1.0f ? (float$)FLT_MAX : (float$)INFINITY", repeats)
        return scope.compute("float", "limit$(pow({0}, {2} > 0.0f ? {2} : {1}), -{3}, {3})", x, y, repeats, bound)

    lowering.pointwise(node.operands, node.output, value, 4 if product else ROWS["POW"].cost)


def binary(node: Node, lowering: Lowering) -> None:
    row, output, second = ROWS[node.op], node.output, node.input(1)
    require(np.broadcast_shapes(*(tensor.shape for tensor in node.operands)) == output.shape, "its shapes differ")
    if row.quantized and (is_quantized(output) or output.dtype.itemsize == 1):
        row.quantized(node, lowering)
        return
    require(output.dtype == second.dtype, "its input and output differ in type")
    require(output.dtype != np.int16 or node.op in ("ADD", "MUL") or not row.quantized, "int16 has no scale")
    is_real = output.dtype.kind == "f"
    if node.op == "POW" and is_real and second.size == 1 and second.shape != node.input(0).shape:
        _one_power(node, lowering)
        return
    expression = (row.real if is_real else row.whole or row.real).replace("BITS", str(8 * output.dtype.itemsize))
    # Even with no activation, those that can have one clamp to the finite range.
    clamps = "fused_activation_function" in node.options and (_activation(node) or is_real)
    bounds = activation_bounds(_activation(node), Tensor((), output.dtype))

    def value(scope: Scope, x: Value, y: Value) -> Value:
        result = wrapped(scope, scope.compute(x.type, expression, x, _checked(node, scope, y)), output.dtype)
        return clamped(scope, result, bounds) if clamps else result

    lowering.pointwise(node.operands, output, value, row.cost + 2 * bool(clamps))


for _name, _row in ROWS.items():
    operator(_name, formats=_row.formats)(binary)


@operator("ADD_N", formats="float32 int32")
def add_all(node: Node, lowering: Lowering) -> None:
    def value(scope: Scope, total: Value, *others: Value) -> Value:
        for x in others:
            total = clamped(scope, scope.compute(x.type, "{0} + {1}", total, x), type_range(node.output.dtype))
        return total

    lowering.pointwise(node.operands, node.output, value, 3 * len(node.operands))
