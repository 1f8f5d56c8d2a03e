"""Writes an OpenCL function for each distinct task."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cldelegate.codegen.index import Index, variable
from cldelegate.codegen.scope import LocalRows, Scope, Wiring
from cldelegate.codegen.target import Target
from cldelegate.graph import Tensor
from cldelegate.plan import Workload
from cldelegate.planner.tasks import Task


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    parameters: str  # after those that all have
    body: str


@dataclass(frozen=True)
class Call:
    """A task, as a call of a function that it may share with others."""

    function: Function
    arguments: Sequence[object]  # tensors and ints
    tiles: int
    local_bytes: int
    workload: Workload
    compute_units: int

    @property
    def tensors(self) -> list[Tensor]:
        return [argument for argument in self.arguments if isinstance(argument, Tensor)]


class Functions:
    def __init__(self, target: Target, wiring: Wiring) -> None:
        self._target, self._wiring = target, wiring
        self._written: dict[tuple[str, str], Function] = {}

    def call(self, task: Task, stored: Collection[Tensor], workload: Workload) -> Call:
        is_roomy = min(tiling.residency for tiling in task.tilings) > 1 and not task.wants_own_launch
        scope = Scope(self._target, self._wiring, self._target.spare_registers // (1 if is_roomy else 4))
        scope.stored = stored
        scope.written = {tensor for stage in task.stages for tensor in stage.outputs}
        row_tile, column_tile = divmod(variable("tile", task.tiles), task.tilings[-1].column_tiles)
        for stage, pitch, offset in zip(task.stages[1:], task.link_pitches, task.link_offsets, strict=False):
            link = stage.row_input
            assert link is not None
            first_row = row_tile * (task.tilings[0].tile_rows or 0)
            itemsize = self._wiring.stored_dtype(link).itemsize
            scope.local[link] = LocalRows(offset, first_row, link.size // stage.kernel.rows, pitch // itemsize)
        for stage, tiling in zip(task.stages, task.tilings, strict=True):
            scope.epilogue = stage.epilogue
            is_past_gate = self._target.has_gates and stage is task.stages[0]
            if len(task.stages) > 1 and not is_past_gate:
                # Rows are stored in their own type and loaded as words, so even one work-item needs them ordered.
                scope.line(f"{'mem_fence' if self._target.is_cpu else 'barrier'}(CLK_LOCAL_MEM_FENCE);")
            if stage is task.stages[-1] or tiling.column_tiles == 1:
                scope.line("{")
                stage.kernel.emit(scope, tiling, row_tile, column_tile if stage is task.stages[-1] else Index(0))
            else:
                scope.line("#pragma unroll 1")
                scope.line(f"for (int columns = 0; columns < {tiling.column_tiles}; ++columns) {{")
                stage.kernel.emit(scope, tiling, row_tile, variable("columns", tiling.column_tiles))
            scope.line("}")
        gate = ["    await_wave(gate, workers);"] if self._target.has_gates else []
        lines = [*(scope.head or ()), *gate, *scope.early_inputs, *scope.lines]
        text = ("".join(f", {parameter}" for parameter in scope.parameters), "\n".join(lines))
        name = f"{task.stages[-1].kernel.kind}_{len(self._written)}"
        function = self._written.setdefault(text, Function(name, *text))
        return Call(function, scope.arguments, task.tiles, task.link_offsets[-1], workload, task.compute_units)
