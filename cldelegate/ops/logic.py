"""Comparisons, truth values and choices."""

from __future__ import annotations

from cldelegate.codegen.body import Value
from cldelegate.codegen.scope import Scope
from cldelegate.graph import Node
from cldelegate.ops.lowering import Lowering
from cldelegate.ops.quantization import centered, grid, is_quantized, rescaling
from cldelegate.ops.registry import ANY, MOST, NUMBERS, operator, require

COMPARISONS = {"EQUAL": "==", "NOT_EQUAL": "!=", "LESS": "<", "LESS_EQUAL": "<=", "GREATER": ">", "GREATER_EQUAL": ">="}
CONNECTIVES = {"LOGICAL_AND": "{0} & {1}", "LOGICAL_OR": "{0} | {1}", "LOGICAL_NOT": "{0} ^ 1"}


@operator("EQUAL", "NOT_EQUAL", formats=MOST, operand=0)
@operator("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", formats=f"{NUMBERS} float16", operand=0)
def compare(node: Node, lowering: Lowering) -> None:
    scaled = {tensor: rescaling(grid(tensor).scale) for tensor in node.operands if is_quantized(tensor)}
    require(all(grid(tensor).scale < 1 for tensor in scaled), "it has a scale of 1 or more")

    def value(scope: Scope, *values: Value) -> Value:
        sides = (
            scaled[tensor](scope, scope.compute("int", "{0} << 8", centered(scope, x, tensor))) if scaled else x
            for tensor, x in zip(node.operands, values, strict=True)
        )
        return scope.compute("int", f"convert_int$({{0}} {COMPARISONS[node.op]} {{1}}) & 1", *sides)

    lowering.pointwise(node.operands, node.output, value, cost=22 if scaled else 2)


@operator(*CONNECTIVES, formats="bool")
def connect(node: Node, lowering: Lowering) -> None:
    lowering.pointwise(node.operands, node.output, lambda s, *values: s.compute("int", CONNECTIVES[node.op], *values))


@operator("SELECT", "SELECT_V2", formats=ANY)
def select(node: Node, lowering: Lowering) -> None:
    (condition, chosen, otherwise), output = node.operands, node.output
    if node.op == "SELECT" and len(condition.shape) == 1 and len(output.shape) > 1:  # it picks whole rows
        condition = lowering.reshaped(condition, condition.shape + (1,) * (len(output.shape) - 1))
    lowering.pointwise([condition, chosen, otherwise], output, Scope.select)
