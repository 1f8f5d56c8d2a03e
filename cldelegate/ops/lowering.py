"""The vocabulary in which operators are written."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, confined, inside, ravel, unravel
from cldelegate.codegen.operations import Alias, Formula, Operation, Scatter
from cldelegate.codegen.scope import Scope, register_type
from cldelegate.codegen.target import Target
from cldelegate.graph import Shape, Tensor
from cldelegate.ops.registry import require
from cldelegate.workloads.reduction import Fold, Reduction, Term
from cldelegate.workloads.sweep import ceil_div

type Coordinates = list[Index]
type Mapping = Callable[[Coordinates], Sequence[Index | int]]
type Element = Callable[[Scope, Coordinates], Value]
SHORT_REDUCTION = 9  # terms that a formula takes one after the other
LONG_REDUCTION = 4096  # terms beyond which a few outputs are worth two stages


def temporary(shape: Sequence[int], dtype: DTypeLike) -> Tensor:
    return Tensor(tuple(shape), np.dtype(dtype))


def load_broadcast(scope: Scope, tensor: Tensor, shape: Shape, index: Index) -> Value:
    """The element of `tensor` that broadcasting to `shape` puts at `index`."""
    if tensor.size == np.prod(shape):
        return scope.load(tensor, index)
    coordinates = unravel(index, shape)[len(shape) - len(tensor.shape) :]
    return scope.load_at(tensor, [0 if n == 1 else x for x, n in zip(coordinates, tensor.shape, strict=True)])


class Lowering:
    """Collects the operations of one operator. Each method returns the tensor that it computes."""

    def __init__(self, target: Target, half: bool) -> None:
        self.target = target
        self.half = half
        self.operations: list[Operation] = []

    def add(self, operation: Operation) -> Tensor:
        self.operations.append(operation)
        return operation.output

    def alias(self, source: Tensor, output: Tensor) -> Tensor:
        require((source.size, source.dtype) == (output.size, output.dtype), "its output differs in size or type")
        return self.add(Alias((source,), output))

    def pointwise(
        self, inputs: Sequence[Tensor], output: Tensor, function: Callable[..., Value], cost: int = 2
    ) -> Tensor:
        """output = function(scope, *values of the inputs), with broadcasting."""

        def value(scope: Scope, index: Index) -> Value:
            return function(scope, *(load_broadcast(scope, tensor, output.shape, index) for tensor in inputs))

        aligned = tuple(tensor for tensor in inputs if tensor.size == output.size)
        return self.add(Formula(tuple(inputs), output, value, aligned, cost=cost))

    def formula(
        self, inputs: Sequence[Tensor], output: Tensor, function: Element, loads: int = 1, cost: int = 2
    ) -> Tensor:
        """output[coordinates] = function(scope, coordinates)"""

        def value(scope: Scope, index: Index) -> Value:
            return function(scope, unravel(index, output.shape))

        return self.add(Formula(tuple(inputs), output, value, loads=loads, cost=cost))

    def view(self, source: Tensor, output: Tensor, origin: Mapping) -> Tensor:
        """output[coordinates] = source[origin(coordinates)]"""
        return self.formula([source], output, lambda scope, at: scope.load_at(source, origin(at)), cost=0)

    def scatter(self, source: Tensor, output: Tensor, destination: Mapping) -> Tensor:
        """output[destination(coordinates)] = source[coordinates], in the store of whatever computes `source`."""
        return self.add(
            Scatter((source,), output, lambda i: ravel(destination(unravel(i, source.shape)), output.shape))
        )

    def padded_into(self, source: Tensor, output: Tensor, before: Sequence[int], fill: float | Tensor) -> Tensor:
        def value(scope: Scope, index: Index) -> Value:
            coordinates = [x - n for x, n in zip(unravel(index, output.shape), before, strict=True)]
            is_tensor = isinstance(fill, Tensor)
            filler = scope.load(fill, Index(0)) if is_tensor else scope.number(fill, register_type(output), output)  # type: ignore[arg-type]
            return scope.load_padded(source, coordinates, filler, range(len(before)))

        return self.add(Formula((source, fill) if isinstance(fill, Tensor) else (source,), output, value, cost=1))

    def reduce(
        self, inputs: Sequence[Tensor], output: Tensor, count: int, term: Term, fold: Fold, columns: int
    ) -> Tensor:
        """output[index] = the fold of term(scope, index, k) for k in range(count). See `Reduction` for `columns`."""
        if count <= SHORT_REDUCTION:

            def unrolled(scope: Scope, index: Index) -> Value:
                total = literal(fold.neutral, register_type(output))
                for k in range(count):
                    total = fold.combined(scope, total, term(scope, index, Index(k)))
                return total

            return self.add(Formula(tuple(inputs), output, unrolled, loads=count, cost=2 * count))
        parts = min(count // 512, self.target.compute_units * 16 // output.size)
        if count <= LONG_REDUCTION or parts < 4:
            return self.add(Reduction(inputs, output, count, term, fold, columns))
        length = ceil_div(count, 16 * parts) * 16
        partial = temporary((ceil_div(count, length), output.size), output.dtype)

        def term_of_part(scope: Scope, index: Index, k: Index) -> Value:
            part, position = divmod(index, output.size)
            k = part * length + k
            value = term(scope, position, confined(k, count))
            return scope.select(scope.value_of(inside(k, count)), value, first_stage.neutral)

        first_stage = Reduction(inputs, partial, length, term_of_part, fold, columns)
        self.add(first_stage)
        return self.reduce(
            [partial], output, partial.shape[0], lambda s, i, k: s.load_at(partial, [k, i]), fold, columns
        )

    # These rearrange weights: with NumPy where they are constant, and on the device where they arrive at run time.

    def reshaped(self, source: Tensor, shape: Sequence[int]) -> Tensor:
        if source.data is not None:
            return Tensor.constant(source.data.reshape(shape))
        return self.alias(source, temporary(shape, source.dtype))

    def transposed(self, source: Tensor, order: Sequence[int]) -> Tensor:
        if source.data is not None:
            return Tensor.constant(source.data.transpose(order))
        output = temporary([source.shape[axis] for axis in order], source.dtype)

        def value(scope: Scope, index: Index) -> Value:
            at = unravel(index, output.shape)
            return scope.load_at(source, [at[list(order).index(axis)] for axis in range(len(order))])

        return self.add(Formula((source,), output, value, cost=0, transposes=len(order) - 1 in order[-2:-1]))

    def extended(self, source: Tensor, shape: Sequence[int], fill: int = 0) -> Tensor:
        """Padded at the end of each axis."""
        if tuple(shape) == source.shape:
            return source
        if source.data is not None:
            ends = [(0, new - old) for new, old in zip(shape, source.shape, strict=True)]
            return Tensor.constant(np.pad(source.data, ends, constant_values=fill))
        return self.padded_into(source, temporary(shape, source.dtype), [0] * len(shape), fill)

    def taken(self, source: Tensor, axis: int, positions: np.ndarray) -> Tensor:
        if np.array_equal(positions, np.arange(source.shape[axis])):
            return source
        if source.data is not None:
            return Tensor.constant(source.data.take(positions, axis))
        table = Tensor.constant(positions, np.int32)
        output = temporary((*source.shape[:axis], len(positions), *source.shape[axis + 1 :]), source.dtype)

        def value(scope: Scope, index: Index) -> Value:
            coordinates = unravel(index, output.shape)
            coordinates[axis] = scope.index_of(scope.load(table, coordinates[axis]), source.shape[axis])
            return scope.load_at(source, coordinates)

        return self.add(Formula((source,), output, value, cost=1))

    def shifted(self, source: Tensor, offset: int, dtype: DTypeLike) -> Tensor:
        """source + offset, in an integer type that holds the result."""
        if offset == 0 and source.dtype == dtype:
            return source
        if source.data is not None:
            return Tensor.constant(source.data.astype(np.int32) + offset, dtype)
        output = temporary(source.shape, dtype)
        return self.pointwise([source], output, lambda s, x: s.compute("int", "{0} + {1}", x, s.number(offset, "int")))
