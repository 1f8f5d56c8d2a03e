"""Device time by workload: as data, and as a trace for Perfetto."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from cldelegate.analysis.plan import operators_text, shapes_text
from cldelegate.analysis.report import Timing, Work
from cldelegate.plan import Workload


def describe_profile(profile: Iterable[tuple[Workload, float]]) -> list[Timing]:
    """Takes what `Interpreter.profile` returns, and puts the slowest first."""
    timings = []
    for position, (workload, seconds) in enumerate(profile):
        rates = [amount / seconds / 1e9 if seconds else 0.0 for amount in (workload.operations, workload.bytes_moved)]
        timings.append(Timing(position, Work.of(workload), seconds * 1e6, *rates))
    return sorted(timings, key=lambda timing: -timing.microseconds)


def trace(timings: Sequence[Timing], device: str) -> str:
    """The workloads end to end in their order of execution, in the Trace Event Format."""
    track = {"pid": 1, "tid": 1}
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "args": {"name": device}, **track}]
    start = 0.0
    for timing in sorted(timings, key=lambda timing: timing.position):
        workload = timing.workload
        facts = {
            "shapes": shapes_text(workload),
            "GOP/s": timing.gigaoperations_per_second,
            "GB/s": timing.gigabytes_per_second,
        }
        span = {"ts": round(start, 3), "dur": round(timing.microseconds, 3)}
        events.append({"ph": "X", "name": operators_text(workload), "cat": workload.kind, "args": facts} | span | track)
        start += span["dur"]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})
