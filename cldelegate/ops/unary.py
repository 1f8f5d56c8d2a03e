"""Functions of one element."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cldelegate.codegen.body import Value
from cldelegate.codegen.scope import Scope, register_type
from cldelegate.graph import Node
from cldelegate.ops import tables
from cldelegate.ops.lowering import Lowering
from cldelegate.ops.quantization import grid, wrapped, zero_of
from cldelegate.ops.registry import COMMON, operator


class Row(NamedTuple):
    formats: str
    real: str  # of the element {0}
    cost: int
    whole: str = ""  # for integers of 32 and 64 bits; narrower ones get a table
    is_linear: bool = False  # but for clamping


ROWS = {
    "ABS": Row("float32 int8 int16 int32", "fabs({0})", 1, "convert_int$(abs({0}))"),
    "NEG": Row("float32 float16 int8 int16 int32 int64", "-{0}", 1, "-{0}"),
    "SIGN": Row("float32 int32", "isnan({0}) ? {0} : sign({0})", 3, "clamp({0}, (int$)-1, (int$)1)"),
    "SQUARE": Row("float32", "{0} * {0}", 1),
    "SQRT": Row("float32 int8 int16", "sqrt({0})", 8),
    "RSQRT": Row("float32 int8 int16", "rsqrt({0})", 6),
    "EXP": Row("float32 int8 int16", "exp({0})", 10),
    "LOG": Row("float32 int8 int16", "log({0})", 20),
    "SIN": Row("float32 float16", "sin({0})", 40),
    "COS": Row("float32 float16", "cos({0})", 40),
    "FLOOR": Row("float32 float16", "floor({0})", 1),
    "CEIL": Row("float32", "ceil({0})", 1),
    "ROUND": Row("float32 float16", "rint({0})", 1),
    "RELU": Row(COMMON, "rectify$({0})", 1, is_linear=True),
    "RELU6": Row(COMMON, "limit$({0}, 0.0f, 6.0f)", 2, is_linear=True),
    "RELU_N1_TO_1": Row("float32 int8 uint8", "limit$({0}, -1.0f, 1.0f)", 2, is_linear=True),
    "RELU_0_TO_1": Row("float32 int8 uint8", "limit$({0}, 0.0f, 1.0f)", 2, is_linear=True),
    "LEAKY_RELU": Row(COMMON, "{0} > 0.0f ? {0} : {0} * {1}", 3),
    "ELU": Row("float32 int8", "{0} < 0.0f ? decay_minus_one$({0}) : {0}", 24),
    "GELU": Row(COMMON, "gaussian_unit$({0})", 28),
    "HARD_SWISH": Row("float32 int8 uint8", "{0} * clamp({0} + 3.0f, (float$)0, (float$)6) * (1.0f / 6)", 5),
    "LOGISTIC": Row(f"{COMMON} float16", "logistic$({0})", 10),
    "TANH": Row(f"{COMMON} float16", "hyperbolic_tangent$({0})", 20),
}
# 0.5 * (1 + tanh(u)) is the logistic function of 2 * u.
APPROXIMATE_GELU = Row("", "{0} * logistic$({0} * (1.5957691216f + 0.0713548163f * {0} * {0}))", 15)


def unary(node: Node, lowering: Lowering) -> None:
    source, output = node.input(0), node.output
    row = APPROXIMATE_GELU if node.options.get("approximate") else ROWS[node.op]
    if source.dtype.kind != "f" and source.dtype.itemsize <= 2:
        if node.op in ("SQRT", "RSQRT"):
            _root_table(node, lowering)
        else:
            tables.tabulate(node, lowering, grid(source).scale / grid(output).scale if row.is_linear else None)
        return

    def value(scope: Scope, x: Value) -> Value:
        alpha = [scope.number(node.options["alpha"], "float", output)] if "alpha" in node.options else []
        result = scope.compute(register_type(output), row.real if x.type == "float" else row.whole, x, *alpha)
        return wrapped(scope, result, output.dtype)

    lowering.pointwise([source], output, value, row.cost)


def _root_table(node: Node, lowering: Lowering) -> None:
    source, zero = node.input(0), zero_of(node.input(0))

    def check(scope: Scope, x: Value) -> None:
        is_negative = scope.compute("int", "{0} < {1}", x, scope.number(zero, "int", source))
        scope.fault(is_negative, f"{node.op} is only defined for positive values")

    tables.as_table(node, lowering, tables.results(node, [np.maximum(tables.every_value(source), zero)]), check)


for _name, _row in ROWS.items():
    operator(_name, formats=_row.formats)(unary)
