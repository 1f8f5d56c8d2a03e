"""Operators in which each element depends on its place among the others along one axis."""

from __future__ import annotations

import math

import numpy as np

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, confined, inside, unravel
from cldelegate.codegen.scope import Scope, register_type
from cldelegate.graph import Node, Tensor
from cldelegate.ops.lowering import Coordinates, Lowering, temporary
from cldelegate.ops.quantization import wrapped
from cldelegate.ops.reduce import SUM, ranking
from cldelegate.ops.registry import NUMBERS, axis_of, integers, operator, require
from cldelegate.ops.scatter import MAX_COMPARISONS
from cldelegate.workloads.sweep import ceil_div

BLOCK = 32  # terms that one element of a running sum adds by itself


def _running_sums(lowering: Lowering, source: Tensor, is_exclusive: bool) -> Tensor:
    """Along the middle one of three axes: sums within blocks, plus the running sums of the blocks' totals."""
    outer, length, inner = source.shape
    zero = literal(0, register_type(source))

    def earlier(scope: Scope, index: Index, k: Index) -> Value:
        row, position, column = unravel(index, source.shape)
        block, place = divmod(position, BLOCK)
        term = scope.load_at(source, [row, confined(block * BLOCK + k, length), column])
        return scope.select(scope.value_of(inside(place - k - is_exclusive, BLOCK)), term, zero)

    within = lowering.reduce([source], temporary(source.shape, source.dtype), min(length, BLOCK), earlier, SUM, inner)
    if length <= BLOCK:
        return within
    totals = temporary((outer, ceil_div(length, BLOCK), inner), source.dtype)

    def member(scope: Scope, index: Index, k: Index) -> Value:
        row, block, column = unravel(index, totals.shape)
        return scope.load_padded(source, [row, block * BLOCK + k, column], zero, [1])

    before = _running_sums(lowering, lowering.reduce([source], totals, BLOCK, member, SUM, inner), True)
    carried = lowering.view(before, temporary(source.shape, source.dtype), lambda at: [at[0], at[1] // BLOCK, at[2]])
    return lowering.pointwise([within, carried], temporary(source.shape, source.dtype), SUM.combined)


@operator("CUMSUM", formats="float32 int32 int64")
def cumulative_sum(node: Node, lowering: Lowering) -> None:
    source = node.input(0)
    axis = axis_of(integers(node.input(1), "axis")[0], len(source.shape))
    shape = math.prod(source.shape[:axis]), source.shape[axis], math.prod(source.shape[axis + 1 :])

    def oriented(tensor: Tensor) -> Tensor:
        if not node.options["reverse"]:
            return tensor
        return lowering.view(tensor, temporary(shape, tensor.dtype), lambda at: [at[0], shape[1] - 1 - at[1], at[2]])

    sums = _running_sums(lowering, oriented(lowering.reshaped(source, shape)), bool(node.options["exclusive"]))
    lowering.alias(oriented(sums), node.output)


@operator("TOPK_V2", formats=NUMBERS)
def top_elements(node: Node, lowering: Lowering) -> None:
    """An element's rank is the number of better ones. Each place then finds the element of its rank."""
    source, (values, positions) = node.input(0), node.outputs
    length, wanted = source.shape[-1], values.shape[-1]
    require(wanted <= length and positions.dtype.kind == "i", "it asks for more elements than there are")
    require(source.size * length <= MAX_COMPARISONS, "with so long rows the CPU is faster")
    key = ranking(source, length)[0]

    def is_better(scope: Scope, index: Index, k: Index) -> Value:
        row, own = divmod(index, length)
        keys = (key(scope, scope.load(source, row * length + position), position) for position in (k, own))
        return scope.compute("int", "convert_int$({0} > {1}) & 1", *keys)

    ranks = lowering.reduce([source], temporary(source.shape, np.int32), length, is_better, SUM, 1)

    def if_ranked(scope: Scope, index: Index, k: Index) -> Value:
        row, place = divmod(index, wanted)
        operands = scope.load(ranks, row * length + k), scope.value_of(place), scope.value_of(k)
        return scope.compute("int", "{0} == {1} ? {2} : 0", *operands)

    found = lowering.reduce([ranks], temporary(values.shape, np.int32), length, if_ranked, SUM, 1)

    def element(scope: Scope, at: Coordinates) -> Value:
        return scope.load_at(source, [*at[:-1], scope.index_of(scope.load_at(found, at), length)])

    lowering.pointwise([found], positions, lambda scope, x: wrapped(scope, x, positions.dtype))
    lowering.formula([source, found], values, element)


@operator("REVERSE_SEQUENCE", formats="float32 uint8 int16 int32 int64")
def reverse_sequences(node: Node, lowering: Lowering) -> None:
    source, lengths = node.operands
    axis, batch_axis = node.options["seq_dim"], node.options["batch_dim"]
    rank = len(source.shape)
    require(0 <= axis < rank and 0 <= batch_axis < rank and axis != batch_axis, "its axes are out of range")
    require(lengths.shape == (source.shape[batch_axis],), "it has no length for each sequence")
    extent = source.shape[axis]

    def element(scope: Scope, at: Coordinates) -> Value:
        length = scope.compute("int", "convert_int$_sat({0})", scope.load(lengths, at[batch_axis]))
        scope.fault(scope.compute("int", f"{{0}} > {extent}", length), f"{node.op}: a length is out of bounds")
        mirrored = f"{{0}} < {{1}} ? min({{1}}, (int$){extent}) - 1 - {{0}} : {{0}}"
        position = scope.index_of(scope.compute("int", mirrored, scope.value_of(at[axis]), length), extent)
        return scope.load_at(source, [*at[:axis], position, *at[axis + 1 :]])

    lowering.formula([source, lengths], node.output, element, cost=4)
