"""Operators that scale each element by the others along the last axis."""

from __future__ import annotations

import math

import numpy as np

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index
from cldelegate.codegen.scope import Scope, register_type
from cldelegate.graph import Node, Tensor
from cldelegate.ops.exponentials import exponentials, interpolated
from cldelegate.ops.lowering import Lowering, temporary
from cldelegate.ops.quantization import centered, clamped, fixed_point, grid, rescaling, type_range, wrapped
from cldelegate.ops.reduce import SUM, extreme
from cldelegate.ops.registry import COMMON, operator, require
from cldelegate.ops.tables import look_up
from cldelegate.workloads.reduction import Fold
from cldelegate.workloads.rows import Pass, Rows

SATURATING_SUM = Fold("add_sat({0}, {1})", 0)


def _rows_of(node: Node) -> Tensor:
    source = node.input(0)
    require(source.shape and source.shape == node.output.shape, "it has no axis, or its shapes differ")
    return source


def _maximum(source: Tensor) -> Pass:
    return Pass(extreme(source.dtype), register_type(source), lambda scope, x: x)


@operator("SOFTMAX", formats=f"{COMMON} float16", operand=0)
@operator("LOG_SOFTMAX", formats="float32 int8 uint8", operand=0)
def softmax(node: Node, lowering: Lowering) -> None:
    source, output, beta = _rows_of(node), node.output, node.options.get("beta", 1.0)
    is_widened = source.dtype.itemsize == 1 and output.dtype == np.int16
    require(source.dtype == output.dtype or is_widened, f"it has no kernel from {source.dtype} to {output.dtype}")
    require(0 < beta < math.inf or source.dtype.kind == "f", "its beta is not positive")
    build = _real_softmax if source.dtype.kind == "f" else _softmax_of_16 if source.dtype == np.int16 else _softmax_of_8
    lowering.add(build(source, output, beta, node.op == "LOG_SOFTMAX"))


def _real_softmax(source: Tensor, output: Tensor, beta: float, is_log: bool) -> Rows:
    def power(scope: Scope, x: Value, largest: Value) -> Value:
        exponent = scope.compute("float", "({0} - {1}) * {2}", x, largest, scope.number(beta, "float", output))
        return scope.compute("float", "decay$({0})" if beta >= 0 else "exp({0})", exponent)

    def result(scope: Scope, x: Value, largest: Value, total: Value) -> Value:
        if is_log:
            return scope.compute("float", "{0} - {1} - {2}", x, largest, scope.compute("float", "log({0})", total))
        share = wrapped(scope, power(scope, x, largest), output.dtype), scope.compute("float", "1.0f / {0}", total)
        return wrapped(scope, scope.compute("float", "{0} * {1}", *share), output.dtype)

    return Rows(source, output, [_maximum(source), Pass(SUM, "float", power)], result, cost=28)


def _softmax_of_8(source: Tensor, output: Tensor, beta: float, is_log: bool) -> Rows:
    multiplier, exponent = map(int, fixed_point(min(beta * grid(source).scale * 2**26, 2**31 - 1)))
    require(exponent > 0, "its input's scale is too small")
    table, (low, high) = Tensor.constant(exponentials(multiplier, exponent)), type_range(output.dtype)

    def power(scope: Scope, x: Value, largest: Value) -> Value:
        return look_up(scope, table, scope.compute("int", "{0} - {1}", largest, x))

    def term(scope: Scope, x: Value, largest: Value) -> Value:
        return scope.compute("int", "(({0} >> 11) + 1) >> 1", power(scope, x, largest))

    def share(scope: Scope, x: Value, largest: Value, total: Value) -> Value:
        inverse = scope.compute("int", "normalized_reciprocal$({0})", total)
        shift = scope.compute("int", f"{43 - 8 * output.dtype.itemsize} - clz({{0}})", total)
        scaled = "{2} > 31 ? 0 : rescale_down$({0}, {1}, {2})"
        steps = scope.compute("int", scaled, power(scope, x, largest), inverse, shift)
        return scope.compute("int", f"min({{0}} + {low}, (int$){high})", steps)

    def logarithm(scope: Scope, x: Value, largest: Value, total: Value) -> Value:
        back, back_exponent = map(int, fixed_point(2 ** (31 - exponent) / multiplier))
        numbers = [scope.number(n, "int", output) for n in (multiplier, exponent, back, -back_exponent)]
        log_total = scope.compute("int", "fixed_logarithm$({0})", total)
        cutoff = "max(-((31 << 26) >> {1}) - 1, rescale_down$({0} + INT_MIN, {2}, {3}))"
        difference = scope.compute("int", "{0} - {1}", x, largest)
        steps = f"{{0}} > {{1}} ? rounding_shift$(rescale$({{0}}, {{2}}, {{3}}) - {{4}}, 22) + {high} : {low}"
        operands = difference, scope.compute("int", cutoff, log_total, *numbers[1:]), *numbers[:2], log_total
        return clamped(scope, scope.compute("int", steps, *operands), (low, high))

    passes = [_maximum(source), Pass(SATURATING_SUM, "int", term)]
    return Rows(source, output, passes, logarithm if is_log else share, cost=28)


def _softmax_of_16(source: Tensor, output: Tensor, beta: float, is_log: bool) -> Rows:
    rescaled = rescaling(grid(source).scale * beta / (10 / 65535))
    powers = Tensor.constant(interpolated(np.exp, -10, 0))
    reciprocals = Tensor.constant(interpolated(lambda x: 1 / (1 + x), 0, 1))

    def power(scope: Scope, x: Value, largest: Value) -> Value:
        difference = rescaled(scope, scope.compute("int", "{0} - {1}", x, largest))
        return look_up(scope, powers, scope.compute("int", "clamp({0}, (int$)-65535, (int$)0) + 65535", difference))

    def result(scope: Scope, x: Value, largest: Value, total: Value) -> Value:
        position = "clamp(((({0} << (clz({0}) - 1)) >> 13) + 1 >> 1) - 65536, (int$)0, (int$)65535)"
        inverse = look_up(scope, reciprocals, scope.compute("int", position, total))
        shift = scope.compute("int", "30 - clz({0})", total)
        share = scope.compute("int", "(({0} * {1} >> {2}) + 1) >> 1", power(scope, x, largest), inverse, shift)
        return scope.compute("int", "min({0}, (int$)32767)", share)

    return Rows(source, output, [_maximum(source), Pass(SATURATING_SUM, "int", power)], result, cost=40)


@operator("L2_NORMALIZATION", formats="float32 int8 uint8")
def normalize_length(node: Node, lowering: Lowering) -> None:
    source, output = _rows_of(node), node.output
    is_real = source.dtype.kind == "f"

    def square(scope: Scope, x: Value) -> Value:
        return scope.compute(x.type, "{0} * {0}", x if is_real else centered(scope, x, source))

    def result(scope: Scope, x: Value, total: Value) -> Value:
        if is_real:
            return scope.compute(
                "float", "{0} / {1}", x, scope.compute("float", "limit$(sqrt({0}), 1e-6f, INFINITY)", total)
            )
        inverse, shift = (
            scope.compute("int", f"inverse_root_{part}$({{0}})", total) for part in ("multiplier", "shift")
        )
        scaled = (
            "rescale_down$({0} * 128, {1}, {2}) + 128" if source.dtype == np.uint8 else "rescale$({0}, {1}, 7 - {2})"
        )
        steps = scope.compute("int", scaled, centered(scope, x, source), inverse, shift)
        return clamped(scope, steps, type_range(output.dtype))

    lowering.add(Rows(source, output, [Pass(SUM, "float" if is_real else "int", square)], result, cost=14))


@operator("LOCAL_RESPONSE_NORMALIZATION", formats="float32")
def normalize_response(node: Node, lowering: Lowering) -> None:
    """The window includes both of its ends, as in LiteRT's default kernel. Its reference kernel drops the last."""
    length, options = _rows_of(node).shape[-1], node.options
    source = lowering.reshaped(node.input(0), (node.output.size // length, length))
    radius = min(options["radius"], length - 1)
    require(radius >= 0, "its radius is negative")

    def square(scope: Scope, index: Index, k: Index) -> Value:
        row, column = divmod(index, length)
        return scope.compute(
            "float", "{0} * {0}", scope.load_padded(source, [row, column + k - radius], literal(0, "float"), [1])
        )

    sums = lowering.reduce([source], temporary(node.output.shape, np.float32), 2 * radius + 1, square, SUM, length)
    operands = [
        node.input(0),
        sums,
        *(Tensor.constant(options[name], np.float32) for name in ("bias", "alpha", "beta")),
    ]
    lowering.pointwise(
        operands, node.output, lambda s, *x: s.compute("float", "{0} * pow({2} + {3} * {1}, -{4})", *x), 60
    )
