"""How a contraction multiplies, for each number format and kind of device, and the order that it wants weights in.

Operands are 32-bit words of one to four elements. In one step a work-item loads `words` of them for each of its rows.
The output's columns are cut into vectors of `width`, and a team of work-items covers a `block` of vectors at once.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cldelegate.codegen.target import Target
from cldelegate.workloads.sweep import ceil_div, floor_power

LONG_SUM = 256  # terms


@dataclass(frozen=True)
class Engine:
    elements: str  # the dtype of the inputs; the weights of uint8 inputs are int8
    sum_type: str
    words: int
    width: int
    block: int
    is_matrix: bool
    stacked: int = 1  # words of one column that lie side by side in a vector, which few columns would not fill
    flips_sign: bool = False  # it adds 128 to int8 inputs, since its instruction takes unsigned ones
    joins_cross_terms: bool = False  # of a float32 product on matrix tiles; see kernels/functions/matrix.cl

    @property
    def per_word(self) -> int:
        return 4 // np.dtype(self.elements).itemsize

    @property
    def piece(self) -> int:
        """Elements in one load. Each input vector must be a whole number of pieces."""
        return self.words * self.per_word

    @property
    def pieces_per_step(self) -> int:
        return 4 if self.is_matrix else 1

    @property
    def matrix_tiles(self) -> int:
        """Tiles of 8 columns in a block."""
        return ceil_div(self.width, 2)

    @property
    def block_columns(self) -> int:
        return 8 * self.matrix_tiles if self.is_matrix else self.block * self.width

    @property
    def step_words(self) -> int:
        """Of weights, for one block and step."""
        return self.block_columns * self.pieces_per_step * self.words

    def blocks(self, columns: int) -> int:
        return ceil_div(columns, self.block * self.width)

    def packed_columns(self, columns: int) -> np.ndarray:
        """The column for each place in the blocks. See `vector_columns` for what happens at the end."""
        starts = np.minimum(np.arange(self.blocks(columns) * self.block) * self.width, columns - self.width)
        return (starts[:, None] + np.arange(self.block_columns // self.block) % self.width).reshape(-1)

    def packing(self, steps: int) -> tuple[list[int], list[int]]:
        """A shape for one block of weights, [columns, elements], and the order of its axes in memory."""
        if self.is_matrix:  # by the matrix instruction's fragments: step, tile, then a load for each of 32 lanes
            return [4, self.matrix_tiles, 2, steps, 4 * self.piece], [3, 1, 0, 2, 4]
        return [self.block_columns, steps * self.words // self.stacked, self.stacked * self.per_word], [1, 0, 2]


def split_weights(weights: np.ndarray) -> np.ndarray:
    """Float32 weights rounded to TF32, each with what it lost, plus 0x1000, in its last 13 bits."""
    bits = weights.view(np.uint32)
    split = bits + np.uint32(0x1000)
    coarser = (split ^ bits) >= 0x00800000  # rounded up to a power of two, where the last bit is worth twice as much
    split[coarser] += (0x1000 - (split[coarser] & 0x1FFF)) >> 1
    return split.view(np.float32)


def choose_engine(
    elements: np.dtype, sum_type: str, depth: int, taps: int, columns: int, target: Target, splittable: bool
) -> Engine:
    """`splittable` says that float weights may be cut into a high and a low part."""
    size = depth * elements.itemsize
    if target.is_cpu:
        return _cpu_engine(elements, sum_type, size, taps, columns, target)
    if target.matrix_tiles and elements != np.int16 and splittable:
        words = 4 if size % 16 == 0 and size * taps > 32 else 2
        width = 4 if columns > 64 or (columns >= 16 and -columns % 16 < 8) else min(2, columns)
        return Engine(elements.name, sum_type, words, width, 4, True, joins_cross_terms=depth * taps >= LONG_SUM)
    words = 4 if size % 16 == 0 or elements.itemsize == 4 else 2 if size % 8 == 0 else 1
    width = min(4, floor_power(columns))
    return Engine(elements.name, sum_type, words, width, min(4, floor_power(ceil_div(columns, width))), False)


def _cpu_engine(elements: np.dtype, sum_type: str, size: int, taps: int, columns: int, target: Target) -> Engine:
    """Narrower vectors waste fewer columns, but each has an epilogue of its own."""

    def stacked(width: int) -> int:
        return 1 if size % 4 or sum_type == "long" else min(target.vector_width // width, (size & -size) // 4)

    def cost(width: int) -> float:
        finishing = (4 if sum_type == "float" else 10) + 2 * stacked(width).bit_length()
        return ceil_div(columns, width) * (taps * size / 4 / stacked(width) + finishing)

    width = min((width for width in (16, 8, 4, 2, 1) if width <= min(columns, target.vector_width)), key=cost)
    return Engine(elements.name, sum_type, stacked(width), width, 1, False, stacked(width), elements == np.int8)
