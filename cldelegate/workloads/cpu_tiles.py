"""The ways to tile a contraction on a CPU, and what each is expected to cost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cldelegate.codegen.operations import Tiling
from cldelegate.codegen.target import FIRST_CACHE_BYTES, SECOND_CACHE_BYTES, THIRD_CACHE_BYTES, Target
from cldelegate.workloads.contraction_tiles import Problem
from cldelegate.workloads.sweep import ceil_div, tile_sizes

TILE_CYCLES = 100
LONGEST_SHARED_CYCLES = 10**7  # Ctrl-C is seen only between launches
MOST_BLOCKS = 5


class CpuChoice(NamedTuple):
    """A core walks its tile a block of registers at a time: down the rows, and then on to the next columns."""

    rows: int  # in registers
    blocks: int  # likewise
    tile_rows: int
    column_passes: int


def cpu_tilings(
    problem: Problem, line: int, most_rows: int, target: Target, finish_cost: int, tile_rows: int | None
) -> Iterator[Tiling]:
    """The rows in registers lie within one `line` of rows, and a tile has whole lines or is part of the only one."""
    blocks = problem.engine.blocks(problem.columns)
    for rows, own_blocks in _register_tiles(problem, min(line, tile_rows or line), most_rows, target):
        unit = line if line < problem.rows else rows
        passes = ceil_div(blocks, own_blocks)
        for size in tile_sizes(problem.rows, unit, target) if tile_rows is None else [tile_rows]:
            last_size = problem.rows % size or size
            if size % line == 0 or (line == problem.rows and last_size >= rows):
                shares = [1] if tile_rows and passes == 1 else [1, target.compute_units, 4 * target.compute_units]
                for column_passes in dict.fromkeys(ceil_div(passes, share) for share in shares):
                    yield _estimate(
                        problem, line, target, finish_cost, CpuChoice(rows, own_blocks, size, column_passes)
                    )


def _register_tiles(problem: Problem, line: int, most_rows: int, target: Target) -> Iterator[tuple[int, int]]:
    engine = problem.engine
    sums = target.registers // target.vector_width // (2 if engine.sum_type == "long" else 1)
    unpacked = 1 if engine.sum_type == "float" or target.has_byte_products else 2  # registers for a vector of weights
    for blocks in range(1, min(engine.blocks(problem.columns), MOST_BLOCKS) + 1):
        most = min((sums - unpacked * (blocks + 1)) // (blocks + problem.sums_inputs), most_rows, line)
        if most > 0:
            even = {ceil_div(line, ceil_div(line, most) + more) for more in (0, 1)}  # the last pass repeats few rows
            yield from ((rows, blocks) for rows in sorted(even))


def _estimate(problem: Problem, line: int, target: Target, finish_cost: int, choice: CpuChoice) -> Tiling:
    """A core starts two products and two loads in a cycle, and a sum is ready after four."""
    engine, vectors = problem.engine, choice.rows * choice.blocks
    blocks = engine.blocks(problem.columns)
    products = vectors + choice.rows * problem.sums_inputs
    if engine.sum_type != "float" and not (engine.per_word == 4 and target.has_byte_products):
        products = 3 * (products + choice.blocks)
    block_bytes = problem.steps * engine.step_words * 4
    panel = choice.blocks * block_bytes  # read again for each pass
    loads = choice.rows + choice.blocks * (
        1 if panel <= FIRST_CACHE_BYTES else 3 if panel <= SECOND_CACHE_BYTES else 10
    )
    step = max(products / 2, loads / 2, 4) + loads / 8
    per_tap = (6 + choice.rows * 3 * (line == problem.rows)) * (problem.taps > 1)
    finishing = vectors * (finish_cost + 3 * engine.stacked.bit_length()) / 3
    row_tiles = ceil_div(problem.rows, choice.tile_rows)
    piece = min(line, choice.tile_rows)
    whole_pieces, rest = divmod(problem.rows, piece)
    row_passes = (whole_pieces * ceil_div(piece, choice.rows) + ceil_div(rest, choice.rows)) / row_tiles
    column_tiles = ceil_div(blocks, choice.blocks * choice.column_passes)
    column_passes = ceil_div(blocks, choice.blocks) / column_tiles
    input_bytes = choice.tile_rows * problem.pieces_per_tap * engine.words * 4 * problem.taps**0.5
    rereading = (column_passes - 1) * _fetching(input_bytes, input_bytes + panel)
    return Tiling(
        choice,
        choice.tile_rows,
        row_tiles=row_tiles,
        column_tiles=problem.batches * column_tiles,
        busy=row_passes * column_passes * (problem.steps * step + problem.taps * per_tap + finishing + 12) + rereading,
        latency=0,
        input_bytes=input_bytes,
        other_bytes=blocks * block_bytes / column_tiles,
        output_bytes=choice.tile_rows * problem.columns * 4 / engine.per_word / column_tiles,
    )


def _fetching(own: float, among: float) -> float:
    """The cycles to bring bytes that are used again after `among` others."""
    if among <= FIRST_CACHE_BYTES:
        return 0
    return own / (64 if among <= SECOND_CACHE_BYTES else 16 if among <= THIRD_CACHE_BYTES else 5)


def cpu_estimate(tilings: Sequence[Tiling], link_row_bytes: int, target: Target) -> tuple[float, bool]:
    """The cycles of a chain of any kernels, and whether it is too long to share a launch."""
    last, repeats = tilings[-1], [*(tiling.column_tiles for tiling in tilings[:-1]), 1]
    tiles = last.row_tiles * last.column_tiles
    cores = min(tiles, target.compute_units)
    link_bytes = link_row_bytes * (last.tile_rows or 0)
    weight_bytes = sum(tiling.other_bytes * count for tiling, count in zip(tilings, repeats, strict=True))
    stream_bytes = tilings[0].input_bytes + last.output_bytes
    rounds = ceil_div(tiles, cores)

    working_set = weight_bytes * last.column_tiles + link_bytes + stream_bytes
    waiting = _fetching(weight_bytes, working_set) + _fetching(2 * link_bytes, link_bytes + stream_bytes)
    waiting += _fetching(tilings[0].input_bytes + 2 * last.output_bytes, stream_bytes * rounds) / 2
    tile = sum(tiling.busy * count for tiling, count in zip(tilings, repeats, strict=True)) + waiting + TILE_CYCLES
    first_touch = weight_bytes * min(rounds, last.column_tiles) / 12  # other layers have pushed the weights out
    sharing = (target.barrier_cycles + tile / 8) * (cores > 1)  # cores differ in speed, and one ends last
    cycles = rounds * tile + first_touch + sharing + (200 if target.persistent else target.launch_cycles)
    return cycles, cycles > LONGEST_SHARED_CYCLES
