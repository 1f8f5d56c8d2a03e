"""Operators that read at indices that a tensor holds."""

from __future__ import annotations

import math

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, ravel
from cldelegate.codegen.scope import Scope
from cldelegate.graph import Node, Shape, Tensor
from cldelegate.ops.lowering import Coordinates, Lowering, temporary
from cldelegate.ops.registry import ANY, MOST, axis_of, operator, require


def checked_index(scope: Scope, node: Node, value: Value, count: int) -> Index:
    """A value outside range(count) makes the run raise, and stands for 0 until then."""
    outside = scope.compute("int", f"convert_int$({{0}} < 0 | {{0}} >= {count})", value)
    scope.fault(outside, f"{node.op}: an index is out of bounds")
    return scope.index_of(scope.select(outside, literal(0, "int"), scope.convert(value, "int")), count)


def checked_row(scope: Scope, node: Node, indices: Tensor, position: Index, extents: Shape) -> Index:
    """The row-major number of the coordinates that row `position` of `indices` holds."""
    values = (scope.load(indices, position * len(extents) + axis) for axis in range(len(extents)))
    return ravel([checked_index(scope, node, x, extent) for x, extent in zip(values, extents, strict=True)], extents)


def require_indices(indices: Tensor) -> None:
    require(indices.dtype.kind == "i" and indices.size, "its indices are empty, or not integers")


def _gather(node: Node, lowering: Lowering, source: Tensor, indices: Tensor, axis: int, batch_axes: int) -> Tensor:
    require_indices(indices)
    require(source.size and source.shape[:batch_axes] == indices.shape[:batch_axes], "its shapes do not match")
    last = axis + len(indices.shape) - batch_axes

    def element(scope: Scope, at: Coordinates) -> Value:
        chosen = scope.load_at(indices, at[:batch_axes] + at[axis:last])
        return scope.load_at(source, [*at[:axis], checked_index(scope, node, chosen, source.shape[axis]), *at[last:]])

    shape = source.shape[:axis] + indices.shape[batch_axes:] + source.shape[axis + 1 :]
    return lowering.formula([source, indices], temporary(shape, source.dtype), element, cost=3)


@operator("GATHER", formats=MOST)
def gather(node: Node, lowering: Lowering) -> None:
    source, indices = node.operands
    axis, batch_axes = axis_of(node.options["axis"], len(source.shape)), node.options["batch_dims"]
    batch_axes += len(indices.shape) * (batch_axes < 0)
    require(0 <= batch_axes <= min(axis, len(indices.shape)), "its batch axes are out of range")
    lowering.alias(_gather(node, lowering, source, indices, axis, batch_axes), node.output)


@operator("EMBEDDING_LOOKUP", formats=ANY)
def look_up_rows(node: Node, lowering: Lowering) -> None:
    indices, source = node.operands
    require(source.shape, "its table has no rows")
    rows, steps = source.shape[0], source.steps
    if steps is None or not source.size:
        lowering.alias(_gather(node, lowering, source, indices, 0, 0), node.output)
        return
    runs = math.lcm(rows, steps.scales.size)
    parts = steps.values, steps.scales.repeat(runs // steps.scales.size)
    tables = (Tensor.constant(part.reshape(rows, runs // rows, -1)) for part in parts)
    values, scales = (_gather(node, lowering, table, indices, 0, 0) for table in tables)
    real = temporary(values.shape, "float32")
    lowering.pointwise([values, scales], real, lambda s, *x: s.compute("float", "convert_float$({0}) * {1}", *x))
    lowering.alias(real, node.output)


@operator("GATHER_ND", formats=MOST)
def gather_slices(node: Node, lowering: Lowering) -> None:
    source, indices = node.operands
    require_indices(indices)
    require(source.size and indices.shape and indices.shape[-1] <= len(source.shape), "its shapes do not match")
    depth = indices.shape[-1]
    extents, length = source.shape[:depth], math.prod(source.shape[depth:])

    def element(scope: Scope, at: Coordinates) -> Value:
        return scope.load(source, checked_row(scope, node, indices, at[0], extents) * length + at[1])

    slices = temporary((indices.size // depth, length), source.dtype)
    lowering.alias(lowering.formula([source, indices], slices, element, cost=3 * depth), node.output)
