"""Divides a plan's kernels into programs that several cores can compile side by side.

A program is a run of waves. Where one ends inside a persistent kernel, that kernel becomes two launches.
"""

from __future__ import annotations

from collections.abc import Sequence

from cldelegate.codegen.target import Target
from cldelegate.planner.calls import Call, Function

type Waves = Sequence[Sequence[Call]]

# A compiler's work, as characters of source:
PROGRAM_SIZE = 8000  # what one more program has to save
CALL_SIZE = 800
LEAST_PROGRAM_CYCLES = 50000  # of a run, so that the further launch is lost in them


def most_programs(cycles: float, target: Target) -> int:
    """For a run of this length."""
    return max(1, min(target.most_programs, int(cycles // LEAST_PROGRAM_CYCLES)))


def program_numbers(waves: Waves, most: int) -> list[int]:
    """For each wave, the program that it belongs to."""
    best, limit = _filled(waves, float("inf"))
    least_cost = limit + PROGRAM_SIZE
    while most > 1 and limit > PROGRAM_SIZE:
        numbers, largest = _filled(waves, limit := limit * 0.95)
        if (count := numbers[-1] + 1) <= most and largest + count * PROGRAM_SIZE < least_cost:
            best, least_cost = numbers, largest + count * PROGRAM_SIZE
    return best


def _filled(waves: Waves, limit: float) -> tuple[list[int], float]:
    """Fills one program after the other up to a size. Returns the waves' numbers, and the size of the largest."""
    numbers: list[int] = []
    sizes = [0]
    present: set[Function] = set()
    for wave in waves:
        if present and sizes[-1] + _growth(wave, present) > limit:
            sizes.append(0)
            present = set()
        sizes[-1] += _growth(wave, present)
        present.update(call.function for call in wave)
        numbers.append(len(sizes) - 1)
    return numbers, max(sizes)


def _growth(wave: Sequence[Call], present: set[Function]) -> int:
    new = {call.function for call in wave} - present
    return sum(len(function.body) for function in new) + CALL_SIZE * len(wave)
