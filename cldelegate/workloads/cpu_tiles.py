"""The ways to tile a contraction on a CPU, and what each is expected to cost."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from cldelegate.codegen.operations import Tiling
from cldelegate.codegen.target import Target
from cldelegate.workloads.contraction_tiles import Problem, TileChoice
from cldelegate.workloads.sweep import ceil_div, floor_power


def cpu_tilings(problem: Problem, target: Target, finish_cost: int, tile_rows: int | None) -> Iterator[Tiling]:
    for choice in _choices(problem, target, tile_rows):
        if tile_rows in (None, min(choice.tile_rows, problem.rows)):
            yield _estimate(problem, finish_cost, choice)


def _choices(problem: Problem, target: Target, tile_rows: int | None) -> Iterator[TileChoice]:
    blocks = problem.engine.blocks(problem.columns)
    registers = target.registers // target.vector_width // (2 if problem.engine.sum_type == "long" else 1)
    for own_blocks in range(1, min(blocks, 4) + 1):
        most = min(registers // own_blocks, 8, problem.rows)
        for rows in {most, max(1, most - 1), floor_power(most)}:
            all_rows, all_columns = ceil_div(problem.rows, rows), ceil_div(blocks, own_blocks)
            passes = {1, 4, 16, all_rows} if tile_rows is None else {ceil_div(tile_rows, rows)}
            for row_passes, column_passes in itertools.product(sorted(passes), sorted({1, all_columns})):
                if row_passes <= all_rows:
                    yield TileChoice(rows, own_blocks, 1, 1, 1, 1, row_passes=row_passes, column_passes=column_passes)


def _estimate(problem: Problem, finish_cost: int, choice: TileChoice) -> Tiling:
    engine, vectors = problem.engine, choice.rows * choice.blocks
    busy = problem.steps * max(vectors / 2, 4) + vectors * (finish_cost + 5) / 2 + 15
    tile_rows = min(choice.tile_rows, problem.rows)
    tile_blocks = min(choice.tile_blocks, engine.blocks(problem.columns))
    return Tiling(
        choice,
        tile_rows if problem.batches == 1 else None,
        row_tiles=problem.batches * ceil_div(problem.rows, choice.tile_rows),
        column_tiles=ceil_div(engine.blocks(problem.columns), choice.tile_blocks),
        busy=choice.row_passes * choice.column_passes * busy,
        latency=0,
        input_bytes=tile_rows * problem.pieces_per_tap * 4 * problem.taps**0.5,
        other_bytes=tile_blocks * problem.steps * engine.step_words * 4,
        output_bytes=tile_rows * tile_blocks * engine.width * 4 / engine.per_word,
    )
