"""Where a contraction finds its inputs and puts its results. This is all that its operators differ in.

The input is a list of vectors. A row of the product reads one vector for each tap, or none where that is padding.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, as_index, every, inside, minimum, ravel, unravel
from cldelegate.codegen.operations import Formula
from cldelegate.codegen.scope import Address, Scope
from cldelegate.graph import Shape, Tensor
from cldelegate.workloads.sweep import ceil_div

type Pair = tuple[int, int]
PADDING = -1  # in an address table


@dataclass(frozen=True)
class Product:
    """Matrices, side by side. The shapes of the two sides' batches broadcast against each other."""

    rows: int
    columns: int
    input_batches: Shape = ()
    weight_batches: Shape = ()
    taps = 1

    @property
    def batches(self) -> int:
        return math.prod(np.broadcast_shapes(self.input_batches, self.weight_batches))

    @property
    def line(self) -> int:
        """Adjacent rows whose inputs are evenly spaced."""
        return self.rows

    def _own_batch(self, batch: Index, shape: Shape) -> Index:
        coordinates = unravel(batch, np.broadcast_shapes(self.input_batches, self.weight_batches))
        own = coordinates[len(coordinates) - len(shape) :]
        return ravel([0 if n == 1 else x for x, n in zip(own, shape, strict=True)], shape)

    def weights(self, batch: Index) -> Index:
        return self._own_batch(batch, self.weight_batches)

    def source(self, batch: Index, row: Index, tap: Index) -> tuple[Index, Index]:
        """The number of an input vector, and whether there is one."""
        return self._own_batch(batch, self.input_batches) * self.rows + row, Index(1)

    def destination(self, batch: Index, row: Index, column: Index) -> Index:
        return (batch * self.rows + row) * self.columns + column


@dataclass(frozen=True)
class Window:
    """A convolution. Each group is a batch, and each pixel of the output a row."""

    images: int
    input_size: Pair
    output_size: Pair
    kernel: Pair
    strides: Pair
    dilations: Pair
    before: Pair
    columns: int
    batches: int = 1

    @classmethod
    def pointwise(cls, rows: int, columns: int, groups: int) -> Window:
        """[rows, groups, depth] to [rows, groups, columns], with a matrix for each group."""
        return cls(1, (1, rows), (1, rows), (1, 1), (1, 1), (1, 1), (0, 0), columns, groups)

    @property
    def rows(self) -> int:
        return self.images * math.prod(self.output_size)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def line(self) -> int:
        return self.rows if self.is_pointwise else self.output_size[1]

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel of the output reads the same pixel of the input, and no other."""
        return self.kernel == self.strides == (1, 1) and self.before == (0, 0) and self.input_size == self.output_size

    @property
    def has_unbroken_lines(self) -> bool:
        """Whether each line of each window is one stretch of the input."""
        end = (self.output_size[1] - 1) * self.strides[1] + self.kernel[1] - self.before[1]
        return self.batches == self.dilations[1] == 1 and self.before[1] <= 0 and end <= self.input_size[1]

    def input_position(self, axis: int, position: Index, tap: Index | int) -> Index:
        return position * self.strides[axis] + as_index(tap) * self.dilations[axis] - self.before[axis]

    def weights(self, batch: Index) -> Index:
        return batch

    def source(self, batch: Index, row: Index, tap: Index) -> tuple[Index, Index]:
        image, *positions = unravel(row, (self.images, *self.output_size))
        y, x = (self.input_position(axis, positions[axis], t) for axis, t in enumerate(unravel(tap, self.kernel)))
        height, width = self.input_size
        return ((image * height + y) * width + x) * self.batches + batch, every(inside(y, height), inside(x, width))

    def destination(self, batch: Index, row: Index, column: Index) -> Index:
        return (row * self.batches + batch) * self.columns + column


@dataclass(frozen=True)
class Phases:
    """A transposed convolution. The output pixels of one phase, position % stride, all use the same taps of the
    kernel: every stride-th. So each phase is a batch, with a small convolution of its own."""

    images: int
    input_size: Pair
    output_size: Pair
    kernel: Pair
    strides: Pair
    before: Pair
    columns: int

    @property
    def phase_counts(self) -> list[int]:
        return [min(stride, size) for stride, size in zip(self.strides, self.output_size, strict=True)]

    @property
    def tap_counts(self) -> list[int]:
        return [ceil_div(size, stride) for size, stride in zip(self.kernel, self.strides, strict=True)]

    @property
    def _cells(self) -> list[int]:
        return [ceil_div(size, stride) for size, stride in zip(self.output_size, self.strides, strict=True)]

    @property
    def batches(self) -> int:
        return math.prod(self.phase_counts)

    @property
    def rows(self) -> int:
        return self.images * math.prod(self._cells)

    @property
    def taps(self) -> int:
        return math.prod(self.tap_counts)

    @property
    def line(self) -> int:
        return self._cells[1]

    def has_tap(self, batch: Index, tap: Index) -> Index:
        axes = zip(unravel(batch, self.phase_counts), unravel(tap, self.tap_counts), strict=True)
        firsts = (
            (phase + self.before[a]) % self.strides[a] + step * self.strides[a] for a, (phase, step) in enumerate(axes)
        )
        return every(*map(inside, firsts, self.kernel))

    def kernel_positions(self, axis: int) -> np.ndarray:
        """For each phase and tap. Positions past the kernel's end read nothing."""
        first = (np.arange(self.phase_counts[axis]) + self.before[axis]) % self.strides[axis]
        return first[:, None] + np.arange(self.tap_counts[axis]) * self.strides[axis]

    def weights(self, batch: Index) -> Index:
        return batch

    def _pixel(self, batch: Index, row: Index) -> list[Index]:
        """A phase with a pixel fewer than the others repeats its last one."""
        image, *cells = unravel(row, (self.images, *self._cells))
        axes = zip(cells, unravel(batch, self.phase_counts), self.strides, self.output_size, strict=True)
        return [image, *(minimum(cell, (n - 1 - phase) // step) * step + phase for cell, phase, step, n in axes)]

    def source(self, batch: Index, row: Index, tap: Index) -> tuple[Index, Index]:
        vector, *positions = self._pixel(batch, row)
        conditions = []
        for axis, step in enumerate(unravel(tap, self.tap_counts)):
            nearest, first_tap = divmod(positions[axis] + self.before[axis], self.strides[axis])
            vector = vector * self.input_size[axis] + nearest - step
            conditions.append(inside(nearest - step, self.input_size[axis]))
            conditions.append(inside(first_tap + step * self.strides[axis], self.kernel[axis]))
        return vector, every(*conditions)

    def destination(self, batch: Index, row: Index, column: Index) -> Index:
        return ravel(self._pixel(batch, row), (self.images, *self.output_size)) * self.columns + column


type Addressing = Product | Window | Phases


@functools.lru_cache(64)
def address_table(addressing: Addressing) -> Formula:
    """For indirect convolution: `source` for each batch, tap and row. Layers of one geometry share a table."""
    table = Tensor((addressing.batches, addressing.taps, addressing.rows), np.dtype(np.int32))

    def entry(scope: Scope, index: Index) -> Value:
        batch, tap, row = unravel(index, table.shape)
        vector, exists = addressing.source(batch, row, tap)
        return scope.select(scope.value_of(exists), scope.value_of(vector), literal(PADDING, "int"))

    return Formula((), table, entry, cost=20)


def padded_address(
    scope: Scope, tensor: Tensor, index: Index, exists: Index, padding: Tensor, offset: int = 0
) -> Address:
    """The address of an element where it `exists`, and else one in `padding`, with no branch.

    The choice is made for `index - offset`, so that elements at fixed distances can share it and its register.
    """
    address = scope.address(tensor, index)
    if exists == 1:
        return address
    start, otherwise = scope.address(tensor, index - offset), scope.address(padding, Index(0))
    pointer = f"({scope.text(exists)} ? {start.pointer} : {otherwise.pointer}) + {offset}"
    return Address(address.space, pointer, math.gcd(address.alignment, offset * padding.dtype.itemsize))


@functools.lru_cache(64)
def filled(size: int, value: int, dtype: np.dtype) -> Tensor:
    return Tensor.constant(np.full(size, value), dtype)
