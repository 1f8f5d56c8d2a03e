"""Writes an OpenCL program: a kernel for each distinct launch, and the functions that those call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from cldelegate.codegen.target import Target
from cldelegate.codegen.templates import called_functions, template
from cldelegate.graph import Tensor
from cldelegate.plan import Launch, Place
from cldelegate.planner.calls import Call, Function

MAX_NUMBERS = 96  # kernel arguments that every device has room for, beside the buffers


class Program:
    def __init__(self, target: Target, number: int) -> None:
        self._target, self._number = target, number
        self._functions: dict[Function, None] = {}
        self._kernels: dict[str, str] = {}
        self._shared_functions: set[Function] = set()
        self._persistent_kernels: set[str] = set()

    def launch(
        self, waves: Sequence[Sequence[Call]], places: Mapping[Tensor, Place], counters: Tensor | None
    ) -> Launch:
        """More than one wave makes a persistent kernel, which needs `counters`."""
        calls = [call for wave in waves for call in wave]
        self._functions.update(dict.fromkeys(call.function for call in calls))
        buffers: dict[str, str] = {}
        numbers: list[int] = []
        # With its numbers as arguments, one kernel serves all layers of a shape.
        by_argument = counters is None and sum(len(call.arguments) for call in calls) <= MAX_NUMBERS

        def number(value: int) -> str:
            if not by_argument:
                return str(value)
            numbers.append(value)
            return f"number{len(numbers) - 1}"

        def spelled(argument: object) -> str:
            if isinstance(argument, int):
                return number(argument)
            assert isinstance(argument, Tensor)
            place = places[argument]
            buffer = buffers.setdefault(place.buffer, f"buffer{len(buffers)}")
            return f"(global void*)({buffer} + {number(place.offset)})"

        spelled_waves = [[(call, [spelled(each) for each in call.arguments]) for call in wave] for wave in waves]
        groups = max(sum(call.tiles for call in wave) for wave in waves)
        if counters is not None:
            self._shared_functions.update(call.function for call in calls)
        if counters is not None or self._target.is_cpu:
            groups = min(groups, max(call.compute_units for call in calls))
        text = template("launch.cl").render(
            target=self._target,
            waves=spelled_waves,
            counters=counters and spelled(counters),
            buffers=list(buffers.values()),
            numbers=len(numbers),
            groups=groups,
            local_bytes=max(call.local_bytes for call in calls),
        )
        spelled_waves.clear()  # the template's macros are cycles, which would hold the calls' weights
        name = self._kernels.setdefault(text, f"launch_{len(self._kernels)}")
        if counters is not None:
            self._persistent_kernels.add(name)
        workloads = tuple(call.workload for call in calls)
        return Launch(name, tuple(buffers), groups, self._target.group_size, workloads, tuple(numbers), self._number)

    def source(self) -> str:
        text = template("program.cl").render(
            target=self._target,
            functions=self._functions,
            shared=self._shared_functions,
            kernels=self._kernels,
            persistent=self._persistent_kernels,
        )
        return template("preamble.cl").render() + called_functions(text, self._target.dialect) + text
