"""Times the candidate tilings of each workload, and puts the winners into a target."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from cldelegate.codegen.target import Target
from cldelegate.plan import DeviceStep, Launch, Plan
from cldelegate.runtime import tuning_file
from cldelegate.runtime.cpu_partition import CpuOptions
from cldelegate.runtime.devices import DEVICE_FAILURES, Device
from cldelegate.runtime.executable import Executable, SharedBuffers
from cldelegate.runtime.tuning_file import Winners

RANKS = 12  # candidates for each workload, in the order of the cost model
MARGIN = 0.03  # a smaller gain may be noise
SECONDS_PER_TRIAL = 0.25
FEWEST_RUNS, MOST_RUNS = 3, 100

type Planner = Callable[[Target, SharedBuffers], Plan]


def with_winners(device: Device, target: Target, planner: Planner | None = None) -> Target:
    """The target with the stored winners. With a planner, its workloads that have none are tuned first."""
    if target.choices:
        return target
    winners = tuning_file.load(device, target)
    if planner is not None and (found := _Tuner(device, target, planner, winners).tune()):
        tuning_file.save(device, target, found)
        winners |= found
    return _choosing(target, winners)


def _choosing(target: Target, choices: Mapping[str, str | int | None]) -> Target:
    chosen = tuple((signature, choice) for signature, choice in sorted(choices.items()) if choice is not None)
    return dataclasses.replace(target, choices=chosen)


class _Tuner:
    """Trials run on zeros, in buffers of their own and with no CPU partition, so they change no state."""

    def __init__(self, device: Device, target: Target, planner: Planner, stored: Winners) -> None:
        self._device, self._target, self._planner, self._stored = device, target, planner, stored
        self._shared = SharedBuffers()

    def tune(self) -> Winners:
        present = _choices(self._plan(self._stored))
        # A stored choice that this release no longer offers is as good as none.
        untuned = [key for key, choice in present.items() if self._stored.get(key, "") not in (None, choice)]
        if not untuned:
            return {}
        seconds = self._time_candidates(untuned)
        winners: Winners = dict.fromkeys(untuned)
        for signature in untuned:
            times = seconds[signature]
            best = min(times, key=times.__getitem__)
            if times[best] < times[present[signature]] * (1 - MARGIN):
                winners[signature] = best
        return winners if any(winners.values()) and self._is_no_slower(winners) else dict.fromkeys(untuned)

    def _time_candidates(self, signatures: list[str]) -> dict[str, dict[str, float]]:
        """Each trial tries one rank for all workloads together. The default comes last again, on a warm device."""
        seconds: dict[str, dict[str, float]] = defaultdict(dict)
        tried: set[tuple[str, str]] = set()
        for rank in [*range(RANKS), 0]:
            plan = self._plan(self._stored | dict.fromkeys(signatures, rank), merge_launches=False)
            choices = _choices(plan)
            if rank and tried.issuperset(choices.items()):
                continue
            tried.update(choices.items())
            with contextlib.suppress(*DEVICE_FAILURES if rank else ()):  # a driver may refuse a large tile
                for signature, taken in time_workloads(self._executable(plan)).items():
                    times, choice = seconds[signature], choices[signature]
                    times[choice] = min(taken, times.get(choice, taken))
        return seconds

    def _is_no_slower(self, winners: Winners) -> bool:
        """What wins alone can lose among its neighbours, or in a launch that it shares."""
        try:
            plans = [self._executable(self._plan(choices)) for choices in (self._stored, self._stored | winners)]
            before, after = time_runs(plans)
        except DEVICE_FAILURES:
            return False
        return after <= before

    def _plan(self, choices: Mapping[str, str | int | None], merge_launches: bool = True) -> Plan:
        target = _choosing(self._target, choices)
        return self._planner(
            target if merge_launches else dataclasses.replace(target, merge_launches=False), self._shared
        )

    def _executable(self, plan: Plan) -> Executable:
        step = DeviceStep(_launches(plan), (), ())
        kernels_only = dataclasses.replace(plan, steps=[step], slots={}, constants={}, fault=None)
        return Executable(kernels_only, self._device, self._shared, CpuOptions())


def time_workloads(executable: Executable) -> dict[str, float]:
    """The seconds that the launches of each signature take together."""
    seconds: dict[str, float] = defaultdict(float)
    for launch, taken in executable.profile(_affordable_runs(executable)):
        seconds[launch.workloads[0].signature] += taken
    return seconds


def time_runs(executables: list[Executable]) -> list[float]:
    """The median seconds of each. They take turns, so that a change of clock speed hits all alike."""
    rounds = [list(map(_time_run, executables)) for _ in range(3 * _affordable_runs(executables[0]))]
    return [float(seconds) for seconds in np.median(rounds, axis=0)]


def _affordable_runs(executable: Executable) -> int:
    executable.run()  # some drivers finish compiling only now
    return max(FEWEST_RUNS, min(int(SECONDS_PER_TRIAL / _time_run(executable)), MOST_RUNS))


def _time_run(executable: Executable) -> float:
    start = time.perf_counter()
    executable.run()
    return time.perf_counter() - start


def _launches(plan: Plan) -> tuple[Launch, ...]:
    return tuple(launch for step in plan.steps if isinstance(step, DeviceStep) for launch in step.launches)


def _choices(plan: Plan) -> dict[str, str]:
    return {workload.signature: workload.choice for launch in _launches(plan) for workload in launch.workloads}
