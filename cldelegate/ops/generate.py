"""Operators whose elements follow mostly from their own coordinates."""

from __future__ import annotations

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, confined, inside
from cldelegate.codegen.scope import Scope, register_type
from cldelegate.graph import Node
from cldelegate.ops.lowering import Coordinates, Lowering
from cldelegate.ops.registry import ANY, NUMBERS, axis_of, operator, require


@operator("FILL", formats=ANY)
def fill(node: Node, lowering: Lowering) -> None:
    require(node.input(1).size == 1, "its value is no scalar")
    lowering.pointwise([node.input(1)], node.output, lambda scope, x: x, cost=0)


@operator("ZEROS_LIKE", formats="float32 int32 int64")
def zeros(node: Node, lowering: Lowering) -> None:
    lowering.pointwise([], node.output, lambda scope: literal(0, register_type(node.output)), cost=0)


@operator("ONE_HOT", formats="float32 int8 uint8 int32 int64 bool")
def one_hot(node: Node, lowering: Lowering) -> None:
    (indices, _, on, off), output = node.operands, node.output
    axis = axis_of(node.options["axis"], len(output.shape))
    require(indices.shape == output.shape[:axis] + output.shape[axis + 1 :], "its shapes do not match")

    def element(scope: Scope, at: Coordinates) -> Value:
        chosen = scope.convert(scope.load_at(indices, at[:axis] + at[axis + 1 :]), "int")
        is_hot = scope.compute("int", "{0} == {1}", chosen, scope.value_of(at[axis]))
        return scope.select(is_hot, scope.load(on, Index(0)), scope.load(off, Index(0)))

    lowering.formula([indices, on, off], output, element)


@operator("MATRIX_DIAG", "MATRIX_SET_DIAG", formats=NUMBERS)
def set_diagonal(node: Node, lowering: Lowering) -> None:
    (*matrices, diagonal), output = node.operands, node.output
    require(len(output.shape) > 1, "its output is no matrix")
    require(diagonal.shape == (*output.shape[:-2], min(output.shape[-2:])), "its diagonal has the wrong shape")

    def element(scope: Scope, at: Coordinates) -> Value:
        rest = scope.load_at(matrices[0], at) if matrices else literal(0, register_type(output))
        given = scope.load_at(diagonal, [*at[:-2], confined(at[-2], diagonal.shape[-1])])
        return scope.select(scope.value_of(inside(at[-1] - at[-2], 1)), given, rest)

    lowering.formula(node.operands, output, element)
