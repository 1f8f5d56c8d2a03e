"""Operators that fold axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Sequence

import numpy as np
from numpy.typing import DTypeLike

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, ravel, unravel, variable
from cldelegate.codegen.operations import Formula
from cldelegate.codegen.scope import Scope, register_type
from cldelegate.codegen.target import Target
from cldelegate.graph import Node, Tensor
from cldelegate.ops.lowering import Lowering, temporary
from cldelegate.ops.quantization import (
    centered,
    fixed_point,
    fixed_rescaling,
    grid,
    is_quantized,
    requantized,
    type_range,
    wrapped,
)
from cldelegate.ops.registry import NUMBERS, axis_of, integers, operator, require
from cldelegate.workloads.reduction import Fold

SUM = Fold("{0} + {1}", 0)
PRODUCT = Fold("{0} * {1}", 1)
MANY_TERMS = 1024


def extreme(dtype: DTypeLike, largest: bool = True, start: float | None = None) -> Fold:
    """The maximum or the minimum. Like LiteRT's it passes over NaN, and starts from the type's finite limit."""
    name = ("larger$" if largest else "smaller$") if np.dtype(dtype).kind == "f" else "max" if largest else "min"
    return Fold(f"{name}({{0}}, {{1}})", type_range(np.dtype(dtype))[not largest] if start is None else start)


def fold_in_order(scope: Scope, first: Value, counts: Sequence[int], step: Callable[..., Value]) -> Value:
    """total = step(total, *positions) in nested loops, for terms that cannot be regrouped."""
    total = first.named(f"running{len(scope.lines)}")
    scope.line(f"{total.vector_type} {total} = {first};")
    loops = {f"{total}_{axis}": count for axis, count in enumerate(counts)}
    for name, count in loops.items():
        scope.line(f"for (int {name} = 0; {name} < {count}; ++{name}) {{")
    scope.line(f"{total} = {step(total, *itertools.starmap(variable, loops.items()))};")
    for _ in loops:
        scope.line("}")
    return total


class Folding:
    """A tensor's axes, split into those that are folded and those that are kept."""

    def __init__(self, source: Tensor, axes: Collection[int], output: Tensor) -> None:
        self.source, self.output = source, output
        sized = [(axis in axes, extent) for axis, extent in enumerate(source.shape) if extent > 1]
        runs = itertools.groupby(sized, key=lambda each: each[0])
        self._runs = [(is_folded, math.prod(extent for _, extent in run)) for is_folded, run in runs]
        self.count = math.prod(source.shape[axis] for axis in axes)
        self.columns = self._runs[-1][1] if self._runs and not self._runs[-1][0] else 1
        require(source.size and source.size == output.size * self.count, "its shapes do not match")

    def load(self, scope: Scope, index: Index, term: Index) -> Value:
        coordinates = {
            side: iter(unravel(position, [extent for is_folded, extent in self._runs if is_folded == side]))
            for side, position in ((False, index), (True, term))
        }
        at = [next(coordinates[is_folded]) for is_folded, _ in self._runs]
        return scope.load(self.source, ravel(at, [extent for _, extent in self._runs]))

    def _terms_abreast(self, target: Target) -> int:
        """How many adjacent terms a CPU should fold apart, where a few columns would not fill its vectors."""
        if not target.is_cpu or not 1 < self.columns < target.vector_width or self.count < MANY_TERMS:
            return 1
        length = self._runs[-2][1]
        return next((n for n in range(target.vector_width, 2 * target.vector_width) if length % n == 0), 1)

    def fold(self, lowering: Lowering, fold: Fold, dtype: DTypeLike, key: Callable[..., Value] | None = None) -> Tensor:
        """Of the elements, or of key(scope, element, its number among the terms)."""
        if key is None and (abreast := self._terms_abreast(lowering.target)) > 1:
            *outer, (_, length), _ = self._runs
            shape = [*(extent for _, extent in outer), length // abreast, abreast * self.columns]
            axes = [axis for axis, (is_folded, _) in enumerate(self._runs) if is_folded]
            parts = temporary((self.output.size // self.columns, abreast, self.columns), dtype)
            parts = Folding(lowering.reshaped(self.source, shape), axes, parts).fold(lowering, fold, dtype)
            return Folding(parts, [1], self.output).fold(lowering, fold, dtype)
        totals = temporary(self.output.shape, dtype)

        def term(scope: Scope, index: Index, k: Index) -> Value:
            x = self.load(scope, index, k)
            return key(scope, x, k) if key else scope.convert(x, register_type(totals))

        return lowering.reduce([self.source], totals, self.count, term, fold, self.columns)


def _axes(node: Node) -> set[int]:
    rank = len(node.input(0).shape)
    return {axis_of(axis, rank) for axis in integers(node.input(1), "axes") if rank}


def _folding(node: Node) -> Folding:
    return Folding(node.input(0), _axes(node), node.output)


@operator("MEAN", "SUM", formats=NUMBERS)
def add_up(node: Node, lowering: Lowering) -> None:
    folding, output, is_mean = _folding(node), node.output, node.op == "MEAN"
    if output.dtype.itemsize < 4:
        _quantized_sum(lowering, folding, is_mean)
    elif not is_mean:
        lowering.alias(folding.fold(lowering, SUM, output.dtype), output)
    else:

        def mean(scope: Scope, total: Value) -> Value:
            quotient = scope.compute(total.type, "{0} / {1}", total, literal(folding.count, total.type))
            return scope.convert(quotient, register_type(output))

        sums = folding.fold(lowering, SUM, np.float32 if output.dtype.kind == "f" else np.int64)
        lowering.pointwise([sums], output, mean, cost=8)


def _quantized_sum(lowering: Lowering, folding: Folding, is_mean: bool) -> None:
    source, output, count = folding.source, folding.output, folding.count
    multiplier, exponent = map(int, fixed_point(grid(source).scale / grid(output).scale))
    if is_mean:
        shift = min(count.bit_length() - 1, 31 + exponent)
        multiplier, exponent = (multiplier << shift) // count, exponent - shift
    rescaled = fixed_rescaling(multiplier, exponent)

    def value(scope: Scope, total: Value) -> Value:
        offset = scope.number(-grid(source).zero_point * count, "int", source)
        return requantized(scope, rescaled(scope, scope.compute("int", "{0} + {1}", total, offset)), output)

    lowering.pointwise([folding.fold(lowering, SUM, np.int32)], output, value, cost=12)


@operator("REDUCE_MAX", "REDUCE_MIN", formats=f"{NUMBERS} bool")
@operator("REDUCE_ANY", "REDUCE_ALL", formats="bool")
def find_extreme(node: Node, lowering: Lowering) -> None:
    folding, source, output = _folding(node), node.input(0), node.output
    require(not is_quantized(source) or grid(source).same_as(output.quantization), "its scales differ")
    largest, rank = node.op in ("REDUCE_MAX", "REDUCE_ANY"), len(source.shape)
    if output.dtype.kind != "f" or len(_axes(node)) < rank:
        lowering.alias(folding.fold(lowering, extreme(output.dtype, largest), output.dtype), output)
        return
    # Over all axes LiteRT starts from the first element, so a NaN there stays.
    found = folding.fold(lowering, extreme(output.dtype, largest, -math.inf if largest else math.inf), output.dtype)
    first = lowering.view(source, temporary((), source.dtype), lambda at: [0] * rank)
    lowering.pointwise([first, found], output, lambda s, x, y: s.compute("float", "isnan({0}) ? {0} : {1}", x, y))


@operator("REDUCE_PROD", formats="float32 int8 int16 int32 int64")
def multiply_up(node: Node, lowering: Lowering) -> None:
    folding, source, output = _folding(node), node.input(0), node.output
    if not is_quantized(source):
        products = folding.fold(
            lowering, PRODUCT, np.promote_types(output.dtype, "int32") if output.dtype.kind == "i" else output.dtype
        )
        lowering.pointwise([products], output, lambda scope, x: wrapped(scope, x, output.dtype))
        return
    multiplier, exponent = map(int, fixed_point(grid(source).scale / grid(output).scale ** (1 / folding.count)))
    require(exponent < 8, "its output's scale is too small")

    def value(scope: Scope, index: Index) -> Value:
        """Each product is rounded, so they cannot be regrouped."""
        numbers = [scope.number(number, "int", output) for number in (multiplier, exponent)]
        step = "rescale_wide$(convert_long$({0}) * convert_long$({1}), {2}, {3})"
        first = centered(scope, folding.load(scope, index, Index(0)), source).widened(index.width)

        def multiplied(product: Value, term: Index) -> Value:
            factor = centered(scope, folding.load(scope, index, term + 1), source)
            return scope.compute("int", step, product, factor, *numbers)

        product = fold_in_order(scope, first, [folding.count - 1], multiplied) if folding.count > 1 else first
        return requantized(scope, scope.compute("int", step, product, literal(1, "int"), *numbers), output)

    lowering.add(Formula((source,), output, value, loads=folding.count, cost=12 * folding.count))


def ranking(source: Tensor, count: int, largest: bool = True) -> tuple[Callable[..., Value], str, int]:
    """A key of (scope, element, position) that is greatest for the best element, and among equals for the first.

    Also the key's type, and the mask of its low bits, which hold the position's complement.
    """
    bits = (count - 1).bit_length()
    fits_int = 8 * source.dtype.itemsize + 1 + bits <= 32
    type, mask = "int" if fits_int else "long", 2**bits - 1

    def key(scope: Scope, x: Value, position: Index) -> Value:
        if x.type == "float":
            x = scope.compute("int", "order_of$({0})" if largest else "order_of$(-{0})", x)
        elif not largest:
            x = scope.compute("int", "~{0}", x)
        parts = scope.convert(x, type), scope.convert(scope.value_of(mask - position), type)
        return scope.compute(type, f"{{0}} << {bits} | {{1}}", *parts)

    return key, "int32" if fits_int else "int64", mask


@operator("ARG_MAX", "ARG_MIN", formats="float32 int8 uint8 int32 bool", operand=0)
def find_position(node: Node, lowering: Lowering) -> None:
    folding, output = _folding(node), node.output
    key, dtype, mask = ranking(node.input(0), folding.count, node.op == "ARG_MAX")
    best, type = folding.fold(lowering, extreme(dtype), dtype, key), register_type(output)
    lowering.pointwise([best], output, lambda scope, x: scope.compute(type, f"convert_{type}$(~{{0}} & {mask})", x))
