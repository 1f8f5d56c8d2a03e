"""Plans the operators that the device runs: lowering, fusion, tiling, scheduling, memory and source."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cldelegate.codegen.operations import Alias, Operation
from cldelegate.codegen.scope import Wiring
from cldelegate.codegen.target import Target
from cldelegate.graph import Graph, Node, Tensor
from cldelegate.ops import UnsupportedError, lower
from cldelegate.plan import Block, Launch, Place, Workload
from cldelegate.planner.calls import Call, Functions
from cldelegate.planner.curves import joined_curves
from cldelegate.planner.division import most_programs, program_numbers
from cldelegate.planner.fusion import Stage, copy, fuse
from cldelegate.planner.memory import Lifetime, lay_out, pack_constants
from cldelegate.planner.program import Program
from cldelegate.planner.schedule import launches_of, waves_of
from cldelegate.planner.tasks import Task, plan_tasks
from cldelegate.workloads.sweep import Map

type Schedule = list[list[list[Call]]]  # launches, of waves, of calls
MOST_DIRECT_VALUES = 2**14  # that kernels write to the host; where they are scattered, each crosses the bus alone


@dataclass
class DeviceProgram:
    launches: list[tuple[Launch, ...]]  # for each partition
    places: dict[Tensor, Place]  # of every input and output of a partition
    sources: tuple[str, ...]
    setup: tuple[Launch, ...]
    arenas: dict[str, int]
    direct: tuple[str, ...]
    blocks: dict[str, Block]
    fault: Place | None  # an int32
    faults: tuple[str, ...]


class DevicePlanner:
    def __init__(
        self,
        graph: Graph,
        target: Target,
        precision: str,
        resident: Mapping[str, Block],
        expect_programs: Callable[[int], None],
    ) -> None:
        self._expect_programs = expect_programs
        self._cycles = 0.0  # of the partitions so far
        self._graph, self._target, self._resident = graph, target, resident
        self._half = precision == "fp16" and not graph.variables  # a run that overflows must be repeatable
        self._lowered: dict[Node, list[Operation]] = {}
        self._wiring = Wiring()
        self._functions = Functions(target, self._wiring)
        self._origins: dict[Operation, Node] = {}
        self._setup: list[Call] = []
        self._results: set[Tensor] = set()  # that no kernel reads from memory
        self._variables = {each.before: Place(f"variable:{each.name}") for each in graph.variables}

    def refusal(self, node: Node) -> str | None:
        """Why the device cannot run this operator, or None if it can."""
        try:
            self._lowered[node] = lower(node, self._target, self._half)
        except UnsupportedError as reason:
            return str(reason)
        self._origins.update(dict.fromkeys(self._lowered[node], node))
        return None

    def program(self, partitions: Sequence[Graph]) -> DeviceProgram:
        """Each partition's inputs and outputs are the tensors that cross its boundary."""
        schedules = [self._schedule(partition) for partition in partitions]
        launches = [launch for schedule in schedules for launch in schedule]
        target = self._target
        count = 32 * (target.compute_units + 1) if target.is_cpu else 8 * (max(map(len, launches), default=0) + 2)
        counters, fewest_waves = Tensor((count,), np.dtype(np.int32)), 1 if target.is_cpu and target.persistent else 2
        all_waves = [wave for launch in launches for wave in launch]
        places, arenas, blocks = self._lay_out(partitions, all_waves, counters)
        numbers = program_numbers(all_waves, most_programs(self._cycles, target))
        programs = {number: Program(target, number) for number in numbers}
        owners = (programs[number] for number in numbers)

        def divided(launch: list[list[Call]]) -> Iterator[Launch]:
            for program, run in itertools.groupby(launch, lambda _: next(owners)):
                waves = list(run)
                yield program.launch(waves, places, counters if len(waves) >= fewest_waves else None)

        steps = [tuple(part for launch in schedule for part in divided(launch)) for schedule in schedules]
        setup = tuple(programs[0].launch([[call]], places, None) for call in self._setup)
        crossing = {x: places[self._wiring.canonical(x)] for part in partitions for x in (*part.inputs, *part.outputs)}
        fault = places.get(self._wiring.fault_flag)
        sources = tuple(program.source() for program in programs.values())
        direct = tuple(name for name in arenas if self._is_direct([x for x in places if places[x].buffer == name]))
        return DeviceProgram(steps, crossing, sources, setup, arenas, direct, blocks, fault, tuple(self._wiring.faults))

    def _is_direct(self, tensors: Sequence[Tensor]) -> bool:
        results = self._results | {self._wiring.fault_flag}
        return results.issuperset(tensors) and sum(tensor.size for tensor in tensors) <= MOST_DIRECT_VALUES

    def _schedule(self, partition: Graph) -> Schedule:
        lowered = {node: self._lowered[node] for node in partition.nodes}
        for node, joined, look_up in joined_curves(partition, self._lowered, self._target):
            lowered[node] = look_up
            self._origins.update(dict.fromkeys(look_up, joined))
        operations = [self._detached(operation) for each in lowered.values() for operation in each]
        updates = []
        for variable in partition.variables:
            if (after := variable.after) is not variable.before:
                if after in self._variables:
                    operations.append(copy(after, after := Tensor(after.shape, after.dtype)))
                updates.append(copy(after, Tensor(after.shape, after.dtype)))
                self._variables[updates[-1].output] = self._variables[variable.before]
        visible = [*partition.inputs, *partition.outputs, *(update.inputs[0] for update in updates)]
        stages = fuse(operations, visible, self._wiring, self._target)
        # Variables change last, when nothing reads them any more.
        final = fuse(updates, [update.output for update in updates], self._wiring, self._target)
        waves = [wave for group in (stages, final) for wave in waves_of(self._tasks(group), self._target)]
        self._cycles += sum(max(task.cycles for task in wave) for wave in waves)
        self._expect_programs(most_programs(self._cycles, self._target))
        tasks = [task for wave in waves for task in wave]
        read = {x for task in tasks for x in task.stages[0].reads}
        read.update(x for task in tasks for stage in task.stages for x in stage.side_reads)
        self._results.update(map(self._wiring.canonical, partition.outputs))
        self._results -= {*read, *map(self._wiring.canonical, partition.inputs)}
        stored = read | {self._wiring.canonical(x) for x in (*visible, *self._variables)}
        calls = {task: self._call(task, stored) for task in tasks}
        return [[[calls[task] for task in wave] for wave in launch] for launch in launches_of(waves, self._target)]

    def _detached(self, operation: Operation) -> Operation:
        """An alias of a variable would change with it."""
        if isinstance(operation, Alias) and operation.inputs[0] in self._variables:
            return copy(operation.inputs[0], operation.output)
        return operation

    def _tasks(self, stages: Sequence[Stage]) -> list[Task]:
        return plan_tasks(stages, self._wiring, self._target, dict(self._target.choices))

    def _call(self, task: Task, stored: set[Tensor]) -> Call:
        for stage, tiling in zip(task.stages, task.tilings, strict=True):
            table = stage.kernel.setup(tiling)
            if table is not None and not any(table.output in call.tensors for call in self._setup):
                (filling,) = self._tasks([Stage(Map(table, self._target), 0)])
                self._setup.append(self._functions.call(filling, {table.output}, self._workload(filling)))
        return self._functions.call(task, stored, self._workload(task))

    def _workload(self, task: Task) -> Workload:
        operations = [op for stage in task.stages for op in (stage.kernel, *stage.inlined, *stage.epilogue)]
        origins = (self._origins.get(each.formula if isinstance(each, Map) else each) for each in operations)
        nodes = [node for node in dict.fromkeys(origins) if node is not None]
        reads, output = task.stages[0].reads, task.stages[-1].outputs[-1]
        weights = [x for stage in task.stages for x in stage.kernel.inputs if x.data is not None]
        return Workload(
            kind="+".join(stage.kernel.kind for stage in task.stages),
            operators=tuple(name for node in nodes for name in node.stands_for or (node.op,)),
            input_shapes=tuple(tensor.shape for tensor in reads),
            output_shapes=(output.shape,),
            operations=sum(stage.kernel.operations for stage in task.stages),
            bytes_moved=sum(map(self._wiring.stored_bytes, (*reads, *weights, output))),
            signature=task.signature,
            choice=task.choice,
        )

    def _lay_out(
        self, partitions: Sequence[Graph], waves: Sequence[Sequence[Call]], counters: Tensor
    ) -> tuple[dict[Tensor, Place], dict[str, int], dict[str, Block]]:
        """Inputs, outputs and the rest each have buffers of their own, so that transfers can be joined."""
        wiring, limit = self._wiring, self._target.max_buffer_bytes - 4096
        produced = {wiring.canonical(x) for partition in partitions for x in partition.outputs}
        given = {wiring.canonical(x) for partition in partitions for x in partition.inputs}
        spans: dict[Tensor, Lifetime] = {}
        for time, wave in enumerate(waves):
            for tensor in (tensor for call in wave for tensor in call.tensors):
                spans.setdefault(tensor, Lifetime(wiring.stored_bytes(tensor), time)).last = time
        lasting = [counters, *(tensor for call in self._setup for tensor in call.tensors)]
        crossing = [wiring.canonical(x) for partition in partitions for x in (*partition.inputs, *partition.outputs)]
        spans.update({x: Lifetime(x.nbytes) for x in (*lasting, *crossing, *[wiring.fault_flag] * bool(wiring.faults))})
        places, blocks = pack_constants(((x, x.data) for x in spans if x.data is not None), self._resident, limit)
        places.update(self._variables)
        groups: dict[str, dict[Tensor, Lifetime]] = {"inputs": {}, "outputs": {}, "arena": {}}
        for tensor, lifetime in spans.items():
            if tensor not in places:
                is_output = tensor in produced or tensor is wiring.fault_flag
                groups["outputs" if is_output else "inputs" if tensor in given else "arena"][tensor] = lifetime
        arenas: dict[str, int] = {}
        for name, lifetimes in groups.items():
            found, sizes = lay_out(name, lifetimes, limit)
            places.update(found)
            arenas.update(sizes)
        return places, arenas, blocks
