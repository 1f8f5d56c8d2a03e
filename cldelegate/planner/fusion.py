"""Groups operations into stages: one kernel each, with formulas in its loads and in its store.

conv -> requantize -> add -> relu -> (part of a) concatenation        one stage, one store
                       ^
          max pool -> pad                                             computed in the add's load
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from cldelegate.codegen.operations import Alias, Formula, Kernel, Narrowing, Operation, Scatter
from cldelegate.codegen.scope import Wiring
from cldelegate.codegen.target import Target
from cldelegate.graph import Tensor
from cldelegate.workloads.sweep import Map

MAX_EPILOGUE = 24  # operations; longer ones only slow the compiler
MAX_INLINED_COST = 40
MAX_NESTED_VIEWS = 4  # each can multiply the size of an index expression
MAX_REPEATED_COST = 1  # a view may be computed once for each of its readers


@dataclass(eq=False)
class Stage:
    kernel: Kernel
    position: int  # stages run in this order
    epilogue: list[Formula | Scatter] = field(default_factory=list)
    inlined: list[Operation] = field(default_factory=list)
    side_reads: dict[Tensor, None] = field(default_factory=dict)  # from memory, besides the kernel's row input
    row_input: Tensor | None = None
    has_readers: bool = False

    @property
    def reads(self) -> list[Tensor]:
        return [*self.side_reads, *([self.row_input] if self.row_input else [])]

    @property
    def held(self) -> list[Tensor]:
        """The tensors whose elements pass through its registers, all at the same index."""
        return [self.kernel.output, *(each.output for each in self.epilogue if isinstance(each, Formula))]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.kernel.output, *(each.output for each in self.epilogue)]

    @property
    def finish_cost(self) -> int:
        return sum(each.cost for each in (*self.epilogue, *self.inlined) if isinstance(each, Formula))


def copy(source: Tensor, output: Tensor) -> Formula:
    return Formula((source,), output, lambda scope, index: scope.load(source, index), (source,), cost=0)


def fuse(operations: Sequence[Operation], visible: Collection[Tensor], wiring: Wiring, target: Target) -> list[Stage]:
    """`visible` are the tensors that are read or written from outside. Fills in `wiring`."""
    operations = _without_aliases(operations, visible, wiring)
    kept = {wiring.canonical(tensor) for tensor in visible}
    return _Fusion(_needed(operations, kept, wiring), kept, wiring, target).stages()


def _without_aliases(operations: Sequence[Operation], visible: Collection[Tensor], wiring: Wiring) -> list[Operation]:
    for operation in operations:
        if isinstance(operation, Alias):
            wiring.aliases[operation.output] = wiring.canonical(operation.inputs[0])
    read_as_words = (x for each in operations if isinstance(each, Kernel) and each.reads_words for x in each.inputs)
    exact = {wiring.canonical(tensor) for tensor in (*visible, *read_as_words)}
    for operation in operations:
        if isinstance(operation, Narrowing):
            source = wiring.canonical(operation.inputs[0])
            if source not in exact and source.data is None:
                wiring.halves.add(source)
                wiring.aliases[operation.output] = source
            else:
                wiring.halves.add(operation.output)
    for alias, source in wiring.aliases.items():
        wiring.aliases[alias] = wiring.canonical(source)
    return [operation for operation in operations if operation.output not in wiring.aliases]


def _needed(operations: Sequence[Operation], kept: set[Tensor], wiring: Wiring) -> list[Operation]:
    wanted, needed = set(kept), []
    for operation in reversed(operations):
        if operation.output in wanted:
            wanted.update(map(wiring.canonical, operation.inputs))
            needed.append(operation)
    return needed[::-1]


class _Fusion:
    def __init__(self, operations: Sequence[Operation], kept: set[Tensor], wiring: Wiring, target: Target) -> None:
        self._operations, self._kept, self._wiring, self._target = operations, kept, wiring, target
        self._stages: list[Stage] = []
        self._clock = 0
        self._writers: dict[Tensor, list[Stage]] = defaultdict(list)
        self._holder: dict[Tensor, Stage] = {}
        self._inlined_cost: dict[Tensor, int] = {}
        self._nested_views: dict[Tensor, int] = {}
        self._readers: dict[Tensor, list[Operation]] = defaultdict(list)
        for operation in operations:
            for tensor in self._canonical(operation.inputs):
                self._readers[tensor].append(operation)

    def stages(self) -> list[Stage]:
        for operation in self._operations:
            self._clock += 1
            if isinstance(operation, Kernel):
                self._start(operation)
            elif isinstance(operation, Scatter):
                if not self._attach(operation, operation.inputs):
                    self._start_scatter(operation)
            elif isinstance(operation, Formula):
                is_fused = self._attach(operation, operation.aligned) or self._inline(operation)
                if not is_fused:
                    has_views = any(map(self._nested_views.get, self._canonical(operation.inputs)))
                    self._start(Map(operation, self._target, needs_rows=has_views))
        return sorted(self._stages, key=lambda stage: stage.position)

    def _canonical(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        return [tensor for tensor in dict.fromkeys(map(self._wiring.canonical, tensors)) if tensor.data is None]

    def _leaves(self, tensors: Iterable[Tensor], passed: list[Operation]) -> list[Tensor]:
        """What loading these reads from memory. The formulas on the way are added to `passed`."""
        leaves = []
        for tensor in self._canonical(tensors):
            if formula := self._wiring.inlined.get(tensor):
                passed.append(formula)
                leaves += self._leaves(formula.inputs, passed)
            else:
                leaves.append(tensor)
        return leaves

    def _start(self, kernel: Kernel) -> Stage:
        stage = Stage(kernel, self._clock)
        if kernel.row_input is not None and kernel.row_input.data is None:
            stage.row_input = self._wiring.canonical(kernel.row_input)
        others = list(kernel.inputs)
        if stage.row_input:
            others.remove(kernel.row_input)  # type: ignore[arg-type]
        stage.side_reads = dict.fromkeys(self._leaves(others, stage.inlined))
        self._stages.append(stage)
        self._record(stage, kernel)
        return stage

    def _start_scatter(self, scatter: Scatter) -> None:
        source = scatter.inputs[0]
        moved = Tensor(source.shape, source.dtype)
        stage = self._start(Map(copy(source, moved), self._target, needs_rows=True))
        stage.inlined.append(scatter)
        stage.epilogue.append(Scatter((moved,), scatter.output, scatter.destination))
        self._record(stage, scatter)

    def _record(self, stage: Stage, operation: Operation) -> None:
        self._writers[operation.output].append(stage)
        if not isinstance(operation, Scatter):
            self._holder[operation.output] = stage
        for tensor in stage.reads:
            for writer in self._writers[tensor]:
                writer.has_readers = True

    def _attach(self, operation: Formula | Scatter, aligned: Iterable[Tensor]) -> bool:
        """Into the store of the last stage that holds an aligned input, if all other inputs can be ready before it."""
        aligned = self._canonical(aligned)
        holders = [self._holder[tensor] for tensor in aligned if tensor in self._holder]
        stage = max(holders, key=lambda holder: holder.position, default=None)
        if stage is None or len(stage.epilogue) >= MAX_EPILOGUE:
            return False
        in_registers = [x for x in operation.inputs if self._holder.get(self._wiring.canonical(x)) is stage]
        if isinstance(operation, Formula) and any(x not in operation.aligned for x in in_registers):
            return False
        passed: list[Operation] = []
        leaves = self._leaves((x for x in operation.inputs if x not in in_registers), passed)
        writers = [writer for leaf in leaves for writer in self._writers[leaf]]
        if stage in writers:
            return False
        if any(writer.position > stage.position for writer in writers):
            if stage.has_readers:
                return False
            stage.position = self._clock
        stage.epilogue.append(operation)
        stage.inlined += passed
        stage.side_reads.update(dict.fromkeys(leaves))
        self._record(stage, operation)
        return True

    def _inline(self, formula: Formula) -> bool:
        """Into the loads of its readers, if that repeats no real work."""
        readers = self._readers[formula.output]
        nested = sum(self._inlined_cost.get(tensor, 0) for tensor in self._canonical(formula.inputs))
        cost = formula.cost + formula.loads * nested + 1
        views = max((self._nested_views.get(tensor, 0) for tensor in self._canonical(formula.inputs)), default=0)
        views += any(tensor.data is None and tensor not in formula.aligned for tensor in formula.inputs)
        takers = all(not isinstance(reader, Kernel) or reader.inlines_inputs for reader in readers)
        if formula.output in self._kept or not takers or cost > MAX_INLINED_COST or views > MAX_NESTED_VIEWS:
            return False
        reads = sum(self._elements_read(reader, formula.output) for reader in readers)
        is_repeated = reads > 2 * formula.output.size or len(readers) > 1
        if is_repeated and cost - 1 > MAX_REPEATED_COST:
            return False
        self._wiring.inlined[formula.output] = formula
        self._inlined_cost[formula.output], self._nested_views[formula.output] = cost, views
        return True

    @staticmethod
    def _elements_read(reader: Operation, tensor: Tensor) -> int:
        if isinstance(reader, Formula):
            return reader.output.size * reader.loads
        return reader.operations if isinstance(reader, Kernel) else tensor.size
