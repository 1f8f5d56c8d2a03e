"""The ways to tile a contraction, and what each is expected to cost."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cldelegate.codegen.operations import Tiling
from cldelegate.codegen.target import Target
from cldelegate.workloads.engines import Engine
from cldelegate.workloads.sweep import ceil_div, floor_power

MAX_TABLE_ENTRIES = 2**20
MATRIX_CYCLES = 6.1  # for one matrix instruction, on a quarter of a compute unit
EXCHANGE_BYTES = 24  # for each work-item, where the matrix primitives are their portable twins


@dataclass(frozen=True)
class Problem:
    engine: Engine
    batches: int
    rows: int
    columns: int
    taps: int
    pieces_per_tap: int
    is_windowed: bool
    sums_inputs: bool

    @property
    def pieces(self) -> int:
        return self.taps * self.pieces_per_tap

    @property
    def steps(self) -> int:
        return ceil_div(self.pieces, self.engine.pieces_per_step)


class TileChoice(NamedTuple):
    rows: int  # that a work-item has in registers
    blocks: int  # likewise
    row_lanes: int  # a team is row_lanes x engine.block work-items
    row_teams: int
    column_teams: int
    splits: int  # teams that share the reduction
    ahead: int = 0  # steps that are loaded before they are needed
    indirect: int = 0

    @property
    def tile_rows(self) -> int:
        return self.row_teams * self.row_lanes * self.rows

    @property
    def tile_blocks(self) -> int:
        return self.column_teams * self.blocks


def contraction_tilings(problem: Problem, target: Target, finish_cost: int, tile_rows: int | None) -> Iterator[Tiling]:
    has_table = problem.is_windowed and problem.batches * problem.rows * problem.taps <= MAX_TABLE_ENTRIES
    for choice in _gpu_choices(problem, target):
        if tile_rows in (None, min(choice.tile_rows, problem.rows)):
            for indirect in range(1 + has_table):
                yield _estimate(problem, target, finish_cost, choice._replace(indirect=indirect))


def _powers(limit: int) -> list[int]:
    return [1 << power for power in range(max(limit, 1).bit_length())]


def _gpu_choices(problem: Problem, target: Target) -> Iterator[TileChoice]:
    engine, blocks = problem.engine, problem.engine.blocks(problem.columns)
    row_lanes = 8 if engine.is_matrix else min(32 // engine.block, floor_power(2 * problem.rows - 1))
    teams = target.group_size // (row_lanes * engine.block)
    registers_per_vector = max(engine.width, 2) * (2 if engine.sum_type == "long" else 1)
    for rows, own_blocks in itertools.product((2, 4, 8) if engine.is_matrix else (1, 2, 4, 8), (1, 2, 3, 4, 5)):
        too_tall = rows > 1 + engine.is_matrix and rows * row_lanes >= 2 * problem.rows
        if rows * own_blocks * registers_per_vector > target.registers or own_blocks > blocks or too_tall:
            continue
        for splits in _powers(min(teams, problem.steps if engine.is_matrix else problem.pieces_per_tap)):
            for column_teams in _powers(min(teams // splits, 2 * ceil_div(blocks, own_blocks) - 1)):
                choice = TileChoice(rows, own_blocks, row_lanes, teams // splits // column_teams, column_teams, splits)
                if not engine.is_matrix:
                    yield choice
                    continue
                slot = (rows + own_blocks * engine.matrix_tiles) * engine.words
                deepest = max(1, min(4, target.registers // slot, ceil_div(problem.steps, splits)))
                yield from (choice._replace(ahead=ahead) for ahead in range(1, deepest + 1))


def _step_cost(problem: Problem, target: Target, choice: TileChoice) -> tuple[float, float, float]:
    """A work-item's instructions, loads and matrix instructions in one step."""
    engine = problem.engine
    if not engine.is_matrix:
        products = choice.rows * (choice.blocks * engine.width + problem.sums_inputs)
        unpacking = (engine.per_word > 1) * engine.per_word * (choice.rows + choice.blocks * engine.width)
        loads: float = choice.rows + choice.blocks * engine.words
        return engine.words * (products * engine.per_word + unpacking) + loads + 4, loads, 0
    tiles = choice.blocks * engine.matrix_tiles
    products = choice.rows // 2 * (tiles + problem.sums_inputs) * engine.words // 2
    addressing = choice.rows * (10 if problem.is_windowed else 3) + 2 * tiles + 10 + 10 * problem.is_windowed
    loads = (1.5 * choice.rows + tiles) * engine.words / 4 + choice.indirect * choice.rows / 2
    if engine.elements != "float32":
        return products + addressing + choice.rows * engine.words, loads, products
    joined = engine.joins_cross_terms
    splitting = ((5 + joined) * choice.rows + (2 + joined) * tiles) * engine.words + 2 * choice.rows * tiles
    return (3 - joined) * products + addressing + splitting, loads, (3 - joined) * products


def _estimate(problem: Problem, target: Target, finish_cost: int, choice: TileChoice) -> Tiling:
    engine = problem.engine
    instructions, loads, products = _step_cost(problem, target, choice)
    vectors = choice.rows * choice.blocks
    finishing = vectors * ((finish_cost + 1) * engine.width + 4)
    starting = 30 + choice.rows * (4 + 14 * problem.is_windowed) + vectors * engine.width
    step = max(target.cycles(instructions, loads), target.cycles(products * MATRIX_CYCLES, 0))
    if engine.is_matrix:
        rounds = ceil_div(problem.steps, choice.splits * choice.ahead)
        steps, per_tap = rounds * choice.ahead, 0
        waiting = target.load_latency * (1 + choice.indirect)
        latency = waiting + (rounds - 1) * max(0, waiting - choice.ahead * step)
        length = instructions * choice.ahead + 8 * loads * choice.ahead * (rounds > 1)
    else:
        steps = problem.taps * ceil_div(problem.pieces_per_tap, choice.splits)
        per_tap = choice.rows * (4 if choice.indirect else 9) * problem.is_windowed
        latency = (steps / 2 + choice.indirect * problem.taps / 2) * target.load_latency
        length = 2 * instructions + per_tap
    busy = steps * step + target.cycles(starting + problem.taps * per_tap, 0) + target.cycles(finishing, 2 * vectors)
    latency += target.load_latency
    scratch = EXCHANGE_BYTES * target.group_size * (engine.is_matrix and target.dialect == "portable")
    if choice.splits > 1:
        sums = choice.rows * (choice.blocks * max(engine.width, 2) + 2 * problem.sums_inputs)
        sharers = target.group_size - target.group_size // choice.splits
        scratch = max(scratch, sharers * sums * (8 if engine.sum_type == "long" else 4))
        busy += target.cycles(2 * sums, sums / 2) - target.cycles(finishing, 2 * vectors) / 2
        latency += 100 + choice.splits * sums * 2
    tile_rows = min(choice.tile_rows, problem.rows)
    tile_blocks = min(choice.tile_blocks, engine.blocks(problem.columns))
    weight_bytes = tile_blocks * problem.steps * engine.step_words * 4
    return Tiling(
        choice,
        tile_rows if problem.batches == 1 else None,
        row_tiles=problem.batches * ceil_div(problem.rows, choice.tile_rows),
        column_tiles=ceil_div(engine.blocks(problem.columns), choice.tile_blocks),
        busy=busy,
        latency=latency,
        input_bytes=tile_rows * problem.pieces_per_tap * engine.words * 4 * problem.taps**0.5,
        other_bytes=weight_bytes,
        output_bytes=tile_rows * tile_blocks * engine.block * engine.width * 4 / engine.per_word,
        scratch_bytes=scratch,
        residency=_residency(engine, target, choice),
        instructions=starting + length + finishing,
    )


def _residency(engine: Engine, target: Target, choice: TileChoice) -> int:
    operands = (choice.rows + choice.blocks * 2) * engine.words * (1 + choice.ahead)
    registers = 24 + choice.rows * choice.blocks * engine.width + operands
    return max(1, 4 * target.registers // registers)
