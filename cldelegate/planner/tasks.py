"""Chooses each stage's tiling, and chains stages so that the rows between them stay in local memory.

    depthwise -> 1x1 convolution -> 1x1 convolution     one work-group takes a few rows through all three

Only the last stage of a chain splits its columns among work-groups; each of those repeats the stages before it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cldelegate.codegen.operations import Tiling
from cldelegate.codegen.scope import ALIGNMENT, Wiring
from cldelegate.codegen.target import Target
from cldelegate.graph import Tensor
from cldelegate.planner.fusion import Stage
from cldelegate.workloads.cpu_tiles import cpu_estimate
from cldelegate.workloads.sweep import ceil_div

MAX_CHAIN = 4
WAKING_CYCLES = 50000  # to start the other cores of a CPU, and to hear that they are done
type Choices = Mapping[str, str | int]  # by a task's signature: a tuned choice, or the rank of a candidate


@dataclass(frozen=True, eq=False)
class Task:
    """Stages that run as one function of a tile number."""

    stages: tuple[Stage, ...]
    tilings: tuple[Tiling, ...]
    link_pitches: tuple[int, ...]  # bytes from row to row, of each stage's row input but the first's
    cycles: float
    wants_own_launch: bool  # it gains more from a full device than a launch costs
    compute_units: int  # that it was planned for

    @property
    def tiles(self) -> int:
        return self.tilings[-1].row_tiles * self.tilings[-1].column_tiles

    @property
    def link_offsets(self) -> list[int]:
        """Where each link starts in local memory, and then where the last one ends."""
        return _link_offsets(self.tilings, self.link_pitches)

    @property
    def signature(self) -> str:
        return " > ".join(f"{stage.kernel.signature} finish {stage.finish_cost}" for stage in self.stages)

    @property
    def choice(self) -> str:
        return " > ".join(" ".join(f"{k}={v}" for k, v in each.choice._asdict().items()) for each in self.tilings)


def _link_offsets(tilings: Sequence[Tiling], pitches: Sequence[int]) -> list[int]:
    offsets = [ceil_div(max(tiling.scratch_bytes for tiling in tilings), ALIGNMENT) * ALIGNMENT]
    for pitch in pitches:
        offsets.append(offsets[-1] + ceil_div(pitch * (tilings[0].tile_rows or 0), ALIGNMENT) * ALIGNMENT)
    return offsets


def plan_tasks(stages: Sequence[Stage], wiring: Wiring, target: Target, choices: Choices) -> list[Task]:
    """In an order that can be executed. On a CPU, work that is over before other cores could help stays on one."""
    planner = _TaskPlanner(stages, wiring, target)
    if target.is_cpu and target.compute_units > 1 and planner.cycles < 2 * WAKING_CYCLES:
        alone = _TaskPlanner(stages, wiring, replace(target, compute_units=1))
        planner = alone if alone.cycles < planner.cycles + WAKING_CYCLES else planner
    return sorted((planner.chosen(task, choices) for task in planner.tasks), key=lambda task: task.stages[0].position)


class _TaskPlanner:
    def __init__(self, stages: Sequence[Stage], wiring: Wiring, target: Target) -> None:
        self._stages, self._wiring, self._target = stages, wiring, target
        self._written_at = {tensor: stage.position for stage in stages for tensor in stage.outputs}
        self._tilings: dict[tuple[str, int, int | None], list[Tiling]] = {}
        self.tasks = [task for path in self._paths() for task in self._cheapest_split(path)]
        self.cycles = sum(task.cycles for task in self.tasks)

    def _paths(self) -> list[list[Stage]]:
        """Each stage is in one path, where it reads the rows of the stage before it."""
        paths: list[list[Stage]] = []
        ends: dict[Tensor | None, tuple[Stage | None, list[Stage]]] = {}
        for stage in self._stages:
            last, path = ends.get(stage.row_input, (None, []))
            if last is None or path[-1] is not last or last.kernel.rows != stage.kernel.rows:
                paths.append(path := [])
            path.append(stage)
            ends.update(dict.fromkeys(stage.held if stage.kernel.keeps_rows else (), (stage, path)))
        return paths

    def _cheapest_split(self, path: list[Stage]) -> list[Task]:
        best: list[tuple[float, int, Task | None]] = [(0, 0, None)]
        for end in range(1, len(path) + 1):
            options = [
                (best[start][0] + candidates[0].cycles, start, candidates[0])
                for start in range(max(0, end - MAX_CHAIN), end)
                if (candidates := self._candidates(path[start:end]))
            ]
            best.append(min(options, key=lambda option: option[0]))
        tasks, (_, start, task) = [], best[-1]
        while task is not None:
            tasks.append(task)
            _, start, task = best[start]
        return tasks

    def chosen(self, task: Task, choices: Choices) -> Task:
        wanted = choices.get(task.signature, choices.get("*"))
        if wanted is None:
            return task
        candidates = self._candidates(task.stages)
        if isinstance(wanted, int):
            return candidates[wanted % len(candidates)]
        return next((candidate for candidate in candidates if candidate.choice == wanted), task)

    def _tilings_of(self, stage: Stage, tile_rows: int | None) -> list[Tiling]:
        key = (stage.kernel.signature, stage.finish_cost, tile_rows)
        if key not in self._tilings:
            self._tilings[key] = list(stage.kernel.tilings(self._target, stage.finish_cost, tile_rows))
        return self._tilings[key]

    def _candidates(self, chain: Sequence[Stage]) -> list[Task]:
        """Best first."""
        if any(self._written_at.get(x, -1) >= chain[0].position for stage in chain[1:] for x in stage.side_reads):
            return []
        pitches = tuple(self._pitch(stage) for stage in chain[1:])
        options, is_cpu = [], self._target.is_cpu
        leaders: dict[int | None, list[Tiling | None]] = {}
        for last in self._endings(chain, sum(pitches)):
            if len(chain) > 1 and (last.tile_rows is None or sum(pitches) * last.tile_rows > self._target.local_bytes):
                continue
            if last.tile_rows not in leaders:
                room = self._target.local_bytes - sum(pitches) * (last.tile_rows or 0) - ALIGNMENT * len(chain)
                leaders[last.tile_rows] = [self._best_for_rows(stage, last.tile_rows, room) for stage in chain[:-1]]
            tilings = [tiling for tiling in (*leaders[last.tile_rows], last) if tiling is not None]
            if len(tilings) == len(chain) and _link_offsets(tilings, pitches)[-1] <= self._target.local_bytes:
                estimate = cpu_estimate(tilings, sum(pitches), self._target) if is_cpu else self._estimate(tilings)
                options.append(Task(tuple(chain), tuple(tilings), pitches, *estimate, self._target.compute_units))
        return sorted(options, key=lambda task: task.cycles)

    def _endings(self, chain: Sequence[Stage], row_bytes: int) -> list[Tiling]:
        """The last stage's tilings. On a CPU every stage proposes the tiles' rows, since one may need whole lines."""
        if len(chain) == 1 or not self._target.is_cpu:
            return self._tilings_of(chain[-1], None)
        sizes = {tiling.tile_rows for stage in chain for tiling in self._tilings_of(stage, None) if tiling.tile_rows}
        fitting = sorted(size for size in sizes if size * row_bytes <= self._target.local_bytes)
        return [tiling for size in fitting for tiling in self._tilings_of(chain[-1], size)]

    def _best_for_rows(self, stage: Stage, tile_rows: int | None, room: int) -> Tiling | None:
        def cycles(tiling: Tiling) -> float:
            traffic = tiling.other_bytes / self._target.bytes_per_cycle
            return tiling.column_tiles * (tiling.busy + tiling.latency + traffic) + tiling.instructions

        return min((t for t in self._tilings_of(stage, tile_rows) if t.scratch_bytes <= room), key=cycles, default=None)

    def _pitch(self, stage: Stage) -> int:
        assert stage.row_input is not None
        length = self._wiring.stored_bytes(stage.row_input) // stage.kernel.rows
        # Two rows that a warp reads 64 bytes of must lie in different banks, and a CPU's in different cache sets.
        return length + 64 if length % (1024 if self._target.is_cpu else 128) == 0 else length

    def _estimate(self, tilings: Sequence[Tiling]) -> tuple[float, bool]:
        target, last = self._target, tilings[-1]
        repeats = [*(tiling.column_tiles for tiling in tilings[:-1]), 1]
        parts = list(zip(tilings, repeats, strict=True))
        traffic = tilings[0].input_bytes * repeats[0] + last.output_bytes + sum(t.other_bytes * n for t, n in parts)
        compute, transfer = sum(t.busy * n for t, n in parts), traffic / target.bytes_per_cycle
        busy = math.hypot(compute, transfer)  # they overlap, but not fully
        latency = sum(t.latency * n for t, n in parts)
        rounds = ceil_div(last.row_tiles * last.column_tiles, target.compute_units)
        turns = ceil_div(rounds, min(tiling.residency for tiling in tilings))
        fetch = target.fetch_cycles * sum(tiling.instructions for tiling in tilings)
        launched = target.launch_cycles + fetch + max(rounds * busy + latency, turns * (busy + latency))
        resident = target.barrier_cycles + fetch + rounds * (busy + latency)
        return (resident, False) if target.persistent and resident < launched else (launched, True)
