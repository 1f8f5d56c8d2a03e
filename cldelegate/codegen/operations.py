"""What operators are lowered to. Every index here is a row-major position in a tensor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cldelegate.codegen.body import Value
from cldelegate.codegen.index import Index
from cldelegate.codegen.target import Target
from cldelegate.graph import Tensor

if TYPE_CHECKING:
    from cldelegate.codegen.scope import Scope


@dataclass(eq=False)
class Operation:
    inputs: tuple[Tensor, ...]  # constants may be left out
    output: Tensor


class Alias(Operation):
    """The same elements of the same type, under another shape."""


@dataclass(eq=False)
class Formula(Operation):
    """Each element by itself, so that it can be computed in its producer's store or its consumer's load.

    `value` must give exactly what storing and loading it would give: already rounded and in the type's range.
    """

    value: Callable[[Scope, Index], Value]
    aligned: tuple[Tensor, ...] = ()  # the inputs that are read only at the output's own index
    loads: int = 1  # of each other input, for one element
    cost: int = 2  # roughly, instructions for one element
    transposes: bool = False  # what is adjacent in its input lies in adjacent rows of its output


class Narrowing(Formula):
    """A float16 copy. Where no reader needs the input in float32, that is stored in float16 instead."""


@dataclass(eq=False)
class Scatter(Operation):
    """Moves each element of its one input to a place in the output. Several may fill one output together."""

    destination: Callable[[Index], Index]


@dataclass(frozen=True)
class Tiling:
    """One way to split a kernel into tiles, each for one work-group, with what one tile is expected to cost."""

    choice: Any  # the kernel's own parameters: a named tuple of ints
    tile_rows: int | None  # None unless a tile is a run of adjacent rows
    row_tiles: int
    column_tiles: int
    busy: float  # cycles for which it occupies a compute unit
    latency: float  # cycles of waiting, which other work-groups can fill
    input_bytes: float  # of the row input, from device memory
    other_bytes: float
    output_bytes: float
    scratch_bytes: int = 0
    residency: int = 4  # work-groups that fit on a compute unit together
    instructions: float = 0  # the length of the code, which a short stage spends much of its time fetching


class Kernel(Operation, ABC):
    """An operation with loops of its own. It sees its output as a matrix of `rows` rows."""

    kind: str
    rows: int
    operations: int  # a multiply-add counts as two
    row_input: Tensor | None = None  # an input of which each output row needs the same row and no other
    keeps_rows = True  # each of its rows is a stretch of its output, in order
    inlines_inputs = False  # it reads each element about once, and only through `Scope.load`
    reads_words = False  # it takes its inputs as they lie in memory, so they must be stored in their own types

    @property
    @abstractmethod
    def signature(self) -> str:
        """All that decides which tiling is fastest."""

    @abstractmethod
    def tilings(self, target: Target, finish_cost: int, tile_rows: int | None = None) -> Iterator[Tiling]:
        """The candidates, or those with that many rows in a tile. `finish_cost` is the epilogue's, per element."""

    @abstractmethod
    def emit(self, scope: Scope, tiling: Tiling, row_tile: Index, column_tile: Index) -> None:
        """Writes the code for one tile, which hands its results to `scope.finish`."""

    def setup(self, tiling: Tiling) -> Formula | None:
        """A table that this tiling needs filled once, before the first run."""
        return None
