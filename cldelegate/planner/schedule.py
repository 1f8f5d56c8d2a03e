"""Orders tasks into waves of independent ones, and waves into launches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from cldelegate.codegen.target import Target
from cldelegate.graph import Tensor
from cldelegate.planner.tasks import Task

type Wave = list[Task]
MAX_TASKS_IN_WAVE = 32
MAX_TASKS_IN_LAUNCH = 256


def waves_of(tasks: Sequence[Task], target: Target) -> list[Wave]:
    """Each task runs as soon as its inputs are there."""
    waves: list[Wave] = []
    ready: dict[Tensor, int] = defaultdict(int)
    for task in tasks:
        level = max((ready[tensor] for stage in task.stages for tensor in stage.reads), default=0)
        if not target.merge_launches:
            level = len(waves)
        while level < len(waves) and len(waves[level]) >= MAX_TASKS_IN_WAVE:
            level += 1
        if level == len(waves):
            waves.append([])
        waves[level].append(task)
        for stage in task.stages:
            for tensor in stage.outputs:
                ready[tensor] = max(ready[tensor], level + 1)
    return waves


def launches_of(waves: Sequence[Wave], target: Target) -> list[list[Wave]]:
    """Short waves that follow each other share a persistent kernel."""
    launches: list[list[Wave]] = []
    room = 0
    for wave in waves:
        shares = target.persistent and target.merge_launches and not any(task.wants_own_launch for task in wave)
        if not shares or len(wave) > room:
            launches.append([])
            room = MAX_TASKS_IN_LAUNCH if shares else 0
        launches[-1].append(wave)
        room -= len(wave)
    return launches
