"""Kernels whose work-items each take a vector of a row, or of a few rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from cldelegate.codegen.index import Index, lane, minimum
from cldelegate.codegen.operations import Formula, Kernel, Tiling
from cldelegate.codegen.scope import Scope
from cldelegate.codegen.target import Target

TRANSPOSED_ROWS = 8  # more would evict each other from a CPU's first cache, where their pitch is a power of two


def ceil_div(count: int, divisor: int) -> int:
    return -(-count // divisor)


def floor_power(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def vector_width(columns: int, target: Target) -> int:
    """A GPU gains only from aligned vectors; a CPU takes any."""
    return min(target.vector_width, floor_power(columns) if target.is_cpu else columns & -columns)


def vector_columns(vector: Index | int, width: int, columns: int) -> Index:
    """The last vector of a row overlaps the one before it, so there is no tail: some elements are stored twice."""
    return minimum(vector * width, columns - width) + lane(width)


def tile_sizes(count: int, unit: int, target: Target) -> list[int]:
    """Multiples of `unit` that cut `count` into about equal tiles for a CPU: one, or some for each core."""
    parts = [1, 2, *(target.compute_units << power for power in range(count.bit_length()))]
    sizes = (min(count, ceil_div(ceil_div(count, part), unit) * unit) for part in parts)
    return list(dict.fromkeys(sizes))


class SweepChoice(NamedTuple):
    run: int  # rows that one work-item computes together
    spread: int  # work-items that share one result
    units: int  # in a tile; a unit is one vector of one run


class Effort(NamedTuple):
    """What one work-item spends on one unit."""

    instructions: float
    loads: float
    waits: float = 1  # loads, one after the other


class Sweep(Kernel):
    template: str
    columns: int
    inputs_per_output: float = 1

    @abstractmethod
    def effort(self, run: int, spread: int, width: int) -> Effort: ...

    def variants(self, target: Target) -> Iterator[tuple[int, int]]:
        """Each run and spread to consider."""
        yield 1, 1

    def runs(self, run: int) -> int:
        return self.rows

    def has_adjacent_runs(self, run: int) -> bool:
        return True

    def tilings(self, target: Target, finish_cost: int, tile_rows: int | None = None) -> Iterator[Tiling]:
        return (self._cpu_tilings if target.is_cpu else self._gpu_tilings)(target, finish_cost, tile_rows)

    def stretch(self, run: int) -> tuple[int, int]:
        """The fewest adjacent rows that whole runs cover, and those runs."""
        return run, 1

    def splits_rows(self, run: int) -> bool:
        """Whether a CPU's tile may be a part of one run."""
        return run == 1

    def _cpu_tilings(self, target: Target, finish_cost: int, tile_rows: int | None) -> Iterator[Tiling]:
        """A tile is some stretches, or a part of a long row."""
        width = vector_width(self.columns, target)
        vectors = ceil_div(self.columns, width)
        for run, spread in self.variants(target):
            (rows, runs), effort = self.stretch(run), self.effort(run, spread, 1)
            cycles = max(effort.instructions / 3, effort.loads / 2) + run * (finish_cost + 1) / 3
            sizes = tile_sizes(self.rows, rows, target) if tile_rows is None else [tile_rows] * (tile_rows % rows == 0)
            options: list[tuple[int | None, int]] = [(size, ceil_div(size, rows) * runs * vectors) for size in sizes]
            if tile_rows is None and self.splits_rows(run) and self.runs(run) < 16 * target.compute_units:
                options += [(None, units) for units in tile_sizes(vectors, 1, target) if units < vectors]
            for size, units in options:
                tiles = ceil_div(self.rows, size) if size else self.runs(run) * ceil_div(vectors, units)
                output_bytes = self.rows * self.columns * self.stored_itemsize / tiles
                yield Tiling(
                    SweepChoice(run, spread, units),
                    size,
                    row_tiles=tiles,
                    column_tiles=1,
                    busy=self.runs(run) * (vectors * cycles + 6) / tiles,
                    latency=0,
                    input_bytes=output_bytes * self.inputs_per_output,
                    other_bytes=0,
                    output_bytes=output_bytes,
                )

    def _gpu_tilings(self, target: Target, finish_cost: int, tile_rows: int | None) -> Iterator[Tiling]:
        width = vector_width(self.columns, target)
        vectors = ceil_div(self.columns, width)
        for run, spread in self.variants(target):
            total, workers = self.runs(run) * vectors, target.group_size // spread
            if tile_rows is not None:
                sizes = [tile_rows // run * vectors] if tile_rows % run == 0 and self.has_adjacent_runs(run) else []
            else:
                sizes = [workers * passes for passes in (1, 2, 4)]
            effort = self.effort(run, spread, width)
            instructions = effort.instructions + run * (finish_cost * width + 4)
            for units in dict.fromkeys(min(size, total) for size in sizes):
                passes = ceil_div(units, workers)
                output_bytes = units * run * width * self.stored_itemsize
                yield Tiling(
                    SweepChoice(run, spread, units),
                    tile_rows,
                    row_tiles=ceil_div(total, units),
                    column_tiles=1,
                    busy=passes * target.cycles(instructions, effort.loads + run),
                    latency=passes * (effort.waits + 0.5) * target.load_latency,
                    input_bytes=output_bytes * self.inputs_per_output,
                    other_bytes=0,
                    output_bytes=output_bytes,
                    scratch_bytes=0 if spread == 1 else target.group_size * width * 8,
                    residency=4 if effort.loads <= 18 else 2,
                    instructions=instructions / effort.waits,
                )

    @property
    def stored_itemsize(self) -> int:
        return self.output.dtype.itemsize

    def emit(self, scope: Scope, tiling: Tiling, row_tile: Index, column_tile: Index) -> None:
        width = vector_width(self.columns, scope.target)
        scope.render(
            self.template,
            kernel=self,
            tile=row_tile,
            width=width,
            vectors=ceil_div(self.columns, width),
            vector_columns=vector_columns,
            **tiling.choice._asdict(),
        )


class Map(Sweep):
    """A formula that no other kernel could take in."""

    kind = "map"
    template = "map.cl"
    inlines_inputs = True

    def __init__(self, formula: Formula, target: Target, needs_rows: bool = False) -> None:
        """`needs_rows` says that something fused into it has coordinates, so a vector should stay within a row."""
        super().__init__(formula.inputs, formula.output)
        self.formula = formula
        size, self.columns = self.output.size, next((n for n in reversed(self.output.shape) if n > 1), 1)
        is_flat = not needs_rows and all(x in formula.aligned or x.size == 1 for x in self.inputs)
        if self.columns % target.vector_width and is_flat:
            self.columns = size  # rows mean nothing to it, and would only shorten the vectors
        self.rows = size // self.columns
        self.operations = size
        self._transposes = formula.transposes and target.is_cpu

    @property
    def signature(self) -> str:
        return (
            f"map {self.output.dtype} {self.rows}x{self.columns} cost {self.formula.cost}{' across' * self._transposes}"
        )

    def variants(self, target: Target) -> Iterator[tuple[int, int]]:
        yield 1, 1
        if self._transposes and self.rows > 1:  # several rows together, while the cache lines that they share are near
            yield ceil_div(self.rows, ceil_div(self.rows, TRANSPOSED_ROWS)), 1

    def runs(self, run: int) -> int:
        return ceil_div(self.rows, run)

    def splits_rows(self, run: int) -> bool:
        return True

    def effort(self, run: int, spread: int, width: int) -> Effort:
        return Effort(10 + run * self.formula.cost * width, run * self.formula.loads * max(1, len(self.inputs)))
