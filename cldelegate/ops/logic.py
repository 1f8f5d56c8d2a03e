"""Comparisons, truth values and choices."""

from __future__ import annotations

from collections.abc import Callable

from cldelegate.codegen.body import Value
from cldelegate.codegen.scope import Scope
from cldelegate.graph import Node
from cldelegate.ops.arithmetic import common_scale
from cldelegate.ops.lowering import Lowering
from cldelegate.ops.quantization import centered, grid, is_quantized, rescaling
from cldelegate.ops.registry import ANY, MOST, NUMBERS, operator, require

COMPARISONS = {"EQUAL": "==", "NOT_EQUAL": "!=", "LESS": "<", "LESS_EQUAL": "<=", "GREATER": ">", "GREATER_EQUAL": ">="}
CONNECTIVES = {"LOGICAL_AND": "{0} & {1}", "LOGICAL_OR": "{0} | {1}", "LOGICAL_NOT": "{0} ^ 1"}


def _comparable(node: Node) -> Callable[[Scope, Value, Value], list[Value]]:
    """Both operands in one scale. For 8 bits that is 1/256, however small theirs are."""
    if node.input(0).dtype.itemsize == 2:
        return common_scale(node, 14)[0]
    require(all(grid(tensor).scale < 1 for tensor in node.operands), "it has a scale of 1 or more")
    rescalings = [rescaling(grid(tensor).scale) for tensor in node.operands]

    def sides(scope: Scope, *values: Value) -> list[Value]:
        return [
            rescaled(scope, scope.compute("int", "{0} << 8", centered(scope, x, tensor)))
            for rescaled, x, tensor in zip(rescalings, values, node.operands, strict=True)
        ]

    return sides


@operator("EQUAL", "NOT_EQUAL", formats=MOST, operand=0)
@operator("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", formats=f"{NUMBERS} float16", operand=0)
def compare(node: Node, lowering: Lowering) -> None:
    sides = _comparable(node) if is_quantized(node.input(0)) else None
    expression = f"convert_int$({{0}} {COMPARISONS[node.op]} {{1}}) & 1"

    def value(scope: Scope, x: Value, y: Value) -> Value:
        return scope.compute("int", expression, *(sides(scope, x, y) if sides else (x, y)))

    lowering.pointwise(node.operands, node.output, value, cost=22 if sides else 2)


@operator(*CONNECTIVES, formats="bool")
def connect(node: Node, lowering: Lowering) -> None:
    lowering.pointwise(node.operands, node.output, lambda s, *values: s.compute("int", CONNECTIVES[node.op], *values))


@operator("SELECT", "SELECT_V2", formats=ANY)
def select(node: Node, lowering: Lowering) -> None:
    (condition, chosen, otherwise), output = node.operands, node.output
    if node.op == "SELECT" and len(condition.shape) == 1 and len(output.shape) > 1:  # it picks whole rows
        condition = lowering.reshaped(condition, condition.shape + (1,) * (len(output.shape) - 1))
    lowering.pointwise([condition, chosen, otherwise], output, Scope.select)
