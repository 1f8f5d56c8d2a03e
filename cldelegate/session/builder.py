"""From a subgraph and its input shapes to something that runs, by another way when the device fails."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import ai_edge_litert
import numpy as np

from cldelegate.codegen.target import Target
from cldelegate.plan import CpuStep, Plan
from cldelegate.runtime import cache
from cldelegate.runtime.cpu_partition import CpuOptions
from cldelegate.runtime.devices import DEVICE_FAILURES, select_device
from cldelegate.runtime.executable import Executable, SharedBuffers
from cldelegate.runtime.programs import BuildError
from cldelegate.session import plan_format, tuner
from cldelegate.session.model_file import ModelFile
from cldelegate.session.options import Options

if TYPE_CHECKING:
    from cldelegate.graph import Shape
    from cldelegate.session.subgraph import Subgraph


class Builder:
    """Makes the executables of one interpreter, which share its weights and variables."""

    def __init__(self, file: ModelFile, options: Options) -> None:
        self.file = file
        self.options = options
        device = select_device(options.device)
        self.device = device.with_threads(options.num_threads) if device else None
        self.shared = SharedBuffers()
        # A run that overflows float16 is repeated in float32, which a model with state does not allow.
        self.precision = "fp32" if file.has_state else options.precision
        self.subgraphs: weakref.WeakSet[Subgraph] = weakref.WeakSet()  # those that it builds for
        self.litert_has_variables = False  # then no plan may keep a second set on the device
        self._cpu_options = CpuOptions(
            num_threads=options.num_threads,
            delegates=options.delegates,
            custom_op_registerers=options.custom_op_registerers,
            resolver=options.resolver,
        )

    def build(self, subgraph: int, shapes: Sequence[Shape], make_room: Callable[[], bool]) -> Executable:
        """Tries the device's best kernels, then its portable ones, then LiteRT.

        `make_room` frees what memory it can, and tells whether that was any.
        """
        if self.device is None:
            return self.build_on_litert(subgraph, shapes, None)
        self.shared.drop_unused_blocks()
        targets = list(dict.fromkeys([self.device.target, self.device.target.portable()]))
        trials = (lambda each, shared: self._plan(subgraph, shapes, each, None, shared)) if self.options.tune else None
        while targets:
            try:
                plan = self._plan(subgraph, shapes, tuner.with_winners(self.device, targets[0], trials))
                if plan.variables and self.litert_has_variables:
                    return self.build_on_litert(subgraph, shapes, "LiteRT holds the model's variables")
                return Executable(plan, self.device, self.shared, self._cpu_options)
            except DEVICE_FAILURES as error:
                reason = describe_failure(error)
                if isinstance(error, BuildError) or not make_room():
                    del targets[0]
        return self.build_on_litert(subgraph, shapes, reason)

    def build_on_litert(self, subgraph: int, shapes: Sequence[Shape], reason: str | None) -> Executable:
        self.shared.drop_unused_blocks()
        try:
            return Executable(self._plan(subgraph, shapes, None, reason), None, self.shared, self._cpu_options)
        except MemoryError as error:
            raise RuntimeError(f"out of memory for inputs of the shapes {[list(x) for x in shapes]}") from error

    def build_for_profiling(self, subgraph: int, shapes: Sequence[Shape]) -> Executable:
        """One launch for each workload, on buffers of its own so that no variable changes."""
        assert self.device is not None
        target = dataclasses.replace(tuner.with_winners(self.device, self.device.target), merge_launches=False)
        shared = SharedBuffers()
        return Executable(self._plan(subgraph, shapes, target, shared=shared), self.device, shared, self._cpu_options)

    def tensor_shapes(self, subgraph: int, shapes: Sequence[Shape]) -> dict[int, Shape]:
        """The shape of every computed tensor, even those that a plan fuses away."""
        from cldelegate.planner.prepare import prepare

        graph = prepare(self.file.model, subgraph, shapes, preserve_all=True)
        return {tensor.index: tensor.shape for tensor in graph.outputs if tensor.index is not None}

    def _plan(
        self,
        subgraph: int,
        shapes: Sequence[Shape],
        target: Target | None,
        refusal: str | None = None,
        shared: SharedBuffers | None = None,
    ) -> Plan:
        resident = (shared or self.shared).resident
        precision, preserve_all = self.precision, self.options.preserve_all
        request = (self.file.digest, subgraph, tuple(shapes), precision, preserve_all, refusal, sorted(resident))
        versions = (cache.package_digest(), ai_edge_litert.__version__, np.__version__)
        entry = cache.entry_name("plan", request, versions, target, self.device and self.device.driver)
        if stored := cache.load(entry):
            return self._allowed(plan_format.decode(stored, self.file.content))
        from cldelegate.planner import make_plan
        from cldelegate.runtime.compilers import Compilers

        with contextlib.closing(Compilers(self.device, self.options.num_threads)) as compilers:
            plan = make_plan(
                self.file.model,
                subgraph,
                shapes,
                target,
                precision=precision,
                preserve_all=preserve_all,
                resident=resident,
                refuse_all=refusal,
                expect_programs=compilers.expect,
            )
            with compilers.building(plan.sources):
                cache.store(entry, *plan_format.encode(plan, self.file.content))
                return self._allowed(plan)  # a refusal need not wait for the compilers

    def _allowed(self, plan: Plan) -> Plan:
        if not self.options.allow_fallback and (refused := fallbacks(plan)):
            reasons = "; ".join(f"{name} ({reason})" for name, reason in dict.fromkeys(refused))
            raise RuntimeError(f"fallback is not allowed, but the CPU would have to run {reasons}")
        return plan


def fallbacks(plan: Plan) -> list[tuple[str, str]]:
    """The name of each operator that is left to the CPU, with the reason."""
    return [operator for step in plan.steps if isinstance(step, CpuStep) for operator in step.operators]


def describe_failure(error: BaseException) -> str:
    cause = str(error).strip().partition("\n")[0] or "out of memory"
    return f"the device failed: {cause}"
