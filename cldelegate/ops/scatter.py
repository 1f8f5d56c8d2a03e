"""Operators that write at indices that a tensor holds.

Each element of the output looks for the updates that are meant for it, so there are no races and no atomics.
"""

from __future__ import annotations

import math

import numpy as np

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index
from cldelegate.codegen.scope import Scope, register_type
from cldelegate.graph import Node, Shape, Tensor
from cldelegate.ops.gather import checked_row, require_indices
from cldelegate.ops.lowering import Coordinates, Lowering, temporary
from cldelegate.ops.quantization import wrapped
from cldelegate.ops.reduce import PRODUCT, SUM, extreme
from cldelegate.ops.registry import ANY, operator, require
from cldelegate.workloads.reduction import Fold

MAX_COMPARISONS = 2**27  # beyond them the CPU's direct writes are faster


def _collect(lowering: Lowering, rows: Tensor, updates: Tensor, shape: Shape, fold: Fold) -> Tensor:
    """Folds each slice of `updates` into the row of the result that `rows` names for it."""
    length, size = updates.size // rows.size, math.prod(shape)
    require(updates.size == rows.size * length and length and size % length == 0, "its shapes do not match")
    require(size * rows.size <= MAX_COMPARISONS, "with so many updates the CPU is faster")
    totals = temporary(shape, updates.dtype if updates.dtype.itemsize >= 4 else np.int32)

    def term(scope: Scope, index: Index, k: Index) -> Value:
        row, column = divmod(index, length)
        is_meant = scope.compute("int", "{0} == {1}", scope.load(rows, k), scope.value_of(row))
        neutral = literal(fold.neutral, register_type(totals))
        return scope.select(is_meant, scope.load(updates, k * length + column), neutral)

    return lowering.reduce([rows, updates], totals, rows.size, term, fold, length)


def _rows(node: Node, lowering: Lowering, indices: Tensor, depth: int) -> Tensor:
    """Each `depth` indices as one row number in the output."""
    require_indices(indices)
    require(depth <= len(node.output.shape), "it has more indices than axes")

    def element(scope: Scope, at: Coordinates) -> Value:
        return scope.value_of(checked_row(scope, node, indices, at[0], node.output.shape[:depth]))

    return lowering.formula([indices], temporary([indices.size // depth], np.int32), element, cost=4 * depth)


@operator("SCATTER_ND", formats="float32 int8 uint8 int32 int64 bool")
def scatter_slices(node: Node, lowering: Lowering) -> None:
    (indices, updates, _), output = node.operands, node.output
    require(indices.shape, "its indices have no axis")
    fold = extreme(bool) if output.dtype.kind == "b" else SUM
    totals = _collect(lowering, _rows(node, lowering, indices, indices.shape[-1]), updates, output.shape, fold)
    lowering.pointwise([totals], output, lambda scope, x: wrapped(scope, x, output.dtype))


@operator("SPARSE_TO_DENSE", formats="float32 int8 uint8 int32 int64")
def sparse_to_dense(node: Node, lowering: Lowering) -> None:
    (indices, _, values, default), output = node.operands, node.output
    rows = _rows(node, lowering, indices, len(output.shape) or 1)
    require(values.size in (1, rows.size) and default.size == 1, "its values do not match its indices")
    numbers = Tensor.constant(np.arange(rows.size), np.int32)
    last = _collect(lowering, rows, numbers, output.shape, extreme(np.int32))

    def value(scope: Scope, number: Value, otherwise: Value) -> Value:
        position = scope.compute("int", f"clamp({{0}}, (int$)0, (int$){values.size - 1})", number)
        given = scope.load(values, scope.index_of(position, values.size))
        return scope.select(scope.compute("int", "{0} >= 0", number), given, otherwise)

    def element(scope: Scope, at: Coordinates) -> Value:
        return value(scope, scope.load_at(last, at), scope.load(default, Index(0)))

    lowering.formula([last, values, default], output, element, cost=4)


@operator(
    "SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN")), formats="float32 int32"
)
def fold_segments(node: Node, lowering: Lowering) -> None:
    source, segments, output = node.input(0), node.input(1), node.output
    require(segments.dtype == np.int32 and source.size, "its segments are not int32, or its input is empty")
    require(segments.shape == source.shape[: len(segments.shape)], "its segments do not match its input")

    def checked(scope: Scope, segment: Value) -> Value:
        """A negative segment drops its slice."""
        scope.fault(
            scope.compute("int", f"{{0}} >= {output.shape[0]}", segment), f"{node.op}: a segment is out of bounds"
        )
        return segment

    kind = node.op.rpartition("_")[2]
    fold = {"SUM": SUM, "PROD": PRODUCT}.get(kind) or extreme(output.dtype, kind == "MAX")
    rows = lowering.pointwise([segments], temporary(segments.shape, np.int32), checked)
    lowering.alias(_collect(lowering, rows, source, output.shape, fold), output)


@operator("DYNAMIC_UPDATE_SLICE", formats=ANY)
def update_slice(node: Node, lowering: Lowering) -> None:
    source, update, starts = node.operands
    require(len(update.shape) == len(source.shape) == starts.size and update.size, "its shapes do not match")
    room = [extent - size for extent, size in zip(source.shape, update.shape, strict=True)]
    require(min(room, default=0) >= 0, "its update is larger than its input")

    def element(scope: Scope, at: Coordinates) -> Value:
        for_update = list(at)
        for axis, most in enumerate(room):
            clamp = f"clamp(convert_int_sat({{0}}), 0, {most})"
            for_update[axis] -= scope.index_of(scope.compute("int", clamp, scope.load(starts, Index(axis))), most + 1)
        return scope.load_padded(update, for_update, scope.load_at(source, at), range(len(at)))

    lowering.formula(node.operands, node.output, element, cost=3)
