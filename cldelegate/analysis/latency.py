"""Timing, from NumPy arrays in to NumPy arrays out."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from statistics import median

from cldelegate.analysis.report import Latency

QUICK_RUNS, QUICK_SECONDS = 20, 0.2

type Progress = Callable[[str, int, int | None], None]  # the activity, the steps done, and the steps in all if known


def silent(activity: str, done: int, total: int | None) -> None:
    """The progress callback of those who want none."""


def timed[T](action: Callable[[], T]) -> tuple[T, float]:
    """The action's result, and the seconds that it took."""
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def measure(
    call: Callable[[], object], startup: float, first_run: float, runs: int | None, progress: Progress = silent
) -> Latency:
    """With no number of runs, as many of QUICK_RUNS as fit into QUICK_SECONDS, and at least one."""
    seconds: list[float] = []
    while len(seconds) < (runs or QUICK_RUNS) and (runs or sum(seconds) < QUICK_SECONDS):
        progress("Timing", len(seconds), runs)
        seconds.append(timed(call)[1])
    ordered = sorted(1e3 * value for value in seconds)
    p90, p99 = (ordered[math.ceil(share * len(ordered) / 100) - 1] for share in (90, 99))
    return Latency(1e3 * startup, 1e3 * first_run, len(ordered), ordered[0], median(ordered), p90, p99, ordered[-1])
