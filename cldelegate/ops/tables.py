"""Pointwise operators on narrow integers, learnt from LiteRT by evaluating them for every possible input.

The results become a clamped line, (a * x + b * y + c) >> shift, where one reproduces them all, and else a table.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cldelegate import litert
from cldelegate.codegen.body import Value
from cldelegate.codegen.index import lane
from cldelegate.codegen.scope import Scope
from cldelegate.codegen.target import X86
from cldelegate.graph import Node, Tensor
from cldelegate.ops.lowering import Lowering
from cldelegate.ops.quantization import clamped, type_range
from cldelegate.ops.registry import UnsupportedError

LOOK_UP_COST = 6
SEARCH = 4  # how far a line's factors may lie from the true slopes, in their last place
MAX_DECIDING = 1000  # entries that the search looks at; equal scales put all of them on the edge


@dataclass(frozen=True)
class Line:
    factors: tuple[int, ...]
    offset: int
    shift: int
    bounds: tuple[int, int]


def varying(node: Node) -> list[Tensor]:
    """The operands that a table needs an axis for."""
    return [tensor for tensor in dict.fromkeys(node.operands) if tensor.data is None or tensor.size > 1]


def every_value(tensor: Tensor) -> np.ndarray:
    low, high = type_range(tensor.dtype)
    return np.arange(low, high + 1, dtype=np.int32)


def results(node: Node, axes: Sequence[np.ndarray]) -> np.ndarray:
    """The output for each combination of these values of the varying operands."""
    try:
        (table,) = litert.evaluate(node, dict(zip(varying(node), np.ix_(*axes), strict=True)))
    except RuntimeError as error:
        raise UnsupportedError(str(error)) from None
    return table.reshape([len(axis) for axis in axes])


def look_up(scope: Scope, table: Tensor, position: Value) -> Value:
    """The caller has made sure that `position` lies inside the table."""
    return scope.load(table, scope.index_of(position, table.size))


def as_table(node: Node, lowering: Lowering, table: np.ndarray, check: Callable[..., object] | None = None) -> None:
    """`check(scope, *values)` may report faults."""
    operands, entries = varying(node), Tensor.constant(table.reshape(-1))
    words = Tensor.constant(table.reshape(-1).view(np.int32))
    strides = [math.prod(table.shape[axis + 1 :]) for axis in range(table.ndim)]
    start = -sum(type_range(tensor.dtype)[0] * stride for tensor, stride in zip(operands, strides, strict=True))
    position = " + ".join([*(f"{{{axis}}} * {stride}" for axis, stride in enumerate(strides)), str(start)])

    def value(scope: Scope, *values: Value) -> Value:
        if check:
            check(scope, *values)
        at = scope.compute("int", position, *values)
        if at.width < 16 or table.nbytes != 256 or not scope.target.dialect.startswith(X86):
            return look_up(scope, entries, at)
        quarters = (scope.load(words, lane(16) + 16 * quarter) for quarter in range(4))
        top_byte = scope.compute("int", "permuted_byte$({0}, {1}, {2}, {3}, {4})", at, *quarters)
        return scope.compute("int", "{0} >> 24" if table.dtype == np.int8 else "{0} >> 24 & 255", top_byte)

    lowering.pointwise(operands, node.output, value, LOOK_UP_COST)


def as_line(node: Node, lowering: Lowering, table: np.ndarray, slopes: Sequence[float]) -> bool:
    """Whether a line with about these slopes, one for each varying operand, gives the table."""
    operands, output = varying(node), node.output
    axes = np.ix_(*map(every_value, operands))
    if (operands[0].dtype, operands[0].size) == (output.dtype, output.size) and np.array_equal(table, axes[0]):
        lowering.alias(operands[0], output)
        return True
    line = fit_line(axes, table.astype(np.int64), slopes)
    if line is None:
        return False

    def value(scope: Scope, *values: Value) -> Value:
        total = scope.number(line.offset, "uint", (output, "offset"))
        for axis, (factor, x) in enumerate(zip(line.factors, values, strict=True)):
            term = "as_uint$({1}) * {2}" if line.shift else "as_uint$({1})"
            total = scope.compute("uint", "{0} + " + term, total, x, scope.number(factor, "uint", (output, axis)))
        shifted = "as_int$({0}) >> {1}" if line.shift else "as_int$({0})"
        return clamped(
            scope, scope.compute("int", shifted, total, scope.number(line.shift, "int", output)), line.bounds
        )

    lowering.pointwise(operands, output, value, cost=3 + len(operands))
    return True


def tabulate(node: Node, lowering: Lowering, slope: float | None = None) -> None:
    """For one varying operand. With a `slope`, the operator is expected to be a line."""
    table = results(node, [every_value(tensor) for tensor in varying(node)])
    if slope is None or not as_line(node, lowering, table, [slope]):
        as_table(node, lowering, table)


def fit_line(axes: Sequence[np.ndarray], table: np.ndarray, slopes: Sequence[float]) -> Line | None:
    """A line whose total fits in an int32, and that gives every entry exactly."""
    bounds = low, high = int(table.min()), int(table.max())
    if low == high or not all(abs(slope) < 2**12 for slope in slopes):
        return None
    # An entry above the lowest limits the offset from below, and one under the highest limits it from above.
    excess = table - sum(slope * axis for slope, axis in zip(slopes, axes, strict=True))
    floors, ceilings = np.where(table > low, excess, -np.inf), np.where(table < high, excess, np.inf)
    reach = np.abs(table - excess + floors.max()).max() + 2
    shift = 0 if all(slope == 1 for slope in slopes) else int(31 - math.log2(reach))
    steps = sorted(itertools.product(range(-SEARCH, SEARCH + 1), repeat=len(axes)), key=lambda x: math.hypot(*x))
    factors = np.round(np.multiply(slopes, 2**shift)).astype(np.int64) + (steps if shift else steps[:1])
    margin = (SEARCH + 1) * sum(axis.size for axis in axes) / 2**shift

    def offsets(close: np.ndarray) -> np.ndarray:
        """For each candidate, the offset at which it just reaches each of the entries that can decide."""
        found = np.flatnonzero(close)
        entries = np.unravel_index(found[:: found.size // MAX_DECIDING + 1], table.shape)
        return (table[entries] << shift) - factors @ [axis.flat[at] for axis, at in zip(axes, entries, strict=True)]

    least = offsets(floors >= floors.max() - margin).max(1)
    fits = least < offsets(ceilings <= ceilings.min() + margin).min(1) + (1 << shift)
    line = Line(tuple(factors[fits.argmax()].tolist()), int(least[fits.argmax()]), shift, bounds)
    total = line.offset + sum(factor * axis.astype(np.int64) for factor, axis in zip(line.factors, axes, strict=True))
    return line if np.array_equal(np.clip(np.array(total).astype(np.int32) >> shift, low, high), table) else None
