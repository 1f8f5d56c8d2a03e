"""Turns partitions into the steps and slots of a Plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cldelegate.graph import Graph, Model, Node, Tensor
from cldelegate.plan import CpuStep, DeviceStep, Place, Plan, Slot
from cldelegate.planner.device import DevicePlanner, DeviceProgram
from cldelegate.planner.nodes import callees, nested_nodes
from cldelegate.planner.partition import alternate, with_boundaries
from cldelegate.planner.prepare_aborts import check_for_litert
from cldelegate.planner.rewrites import for_litert
from cldelegate.writer import write_model

_CONTRACTIONS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "FULLY_CONNECTED", "BATCH_MATMUL"}
_NO_PROGRAM = DeviceProgram([], {}, (), (), {}, (), {}, None, ())


class _Slots:
    def __init__(self, places: Mapping[Tensor, Place]) -> None:
        self.slots: dict[int, Slot] = {}
        self._places = places
        self._keys: dict[Tensor, int] = {}

    def of(self, tensors: Sequence[Tensor]) -> tuple[int, ...]:
        for tensor in tensors:
            if tensor not in self._keys:
                slot = Slot(tensor.shape, tensor.dtype.str, self._places.get(tensor), tensor.dynamic)
                self._keys[tensor] = self.add(slot, tensor.index)
        return tuple(self._keys[tensor] for tensor in tensors)

    def add(self, slot: Slot, index: int | None = None) -> int:
        key = -1 - len(self.slots) if index is None else index
        self.slots[key] = slot
        return key

    def plan(self, graph: Graph, steps: list[DeviceStep | CpuStep]) -> Plan:
        self.of(graph.inputs)
        values = zip(self.of(graph.outputs), graph.outputs, strict=True)
        return Plan(self.slots, steps, constants={key: _value(t) for key, t in values if t.data is not None})


def _value(constant: Tensor) -> np.ndarray:
    assert constant.data is not None
    return np.array(constant.data)  # a view would keep the whole file alive


def whole_model_plan(model: Model, subgraph: int, graph: Graph, reason: str, preserve_all: bool, exact: bool) -> Plan:
    """LiteRT runs the user's file. `graph`, the prepared subgraph, gives the shapes."""
    check_for_litert([*graph.nodes, *graph.empty_nodes])
    slots, stored = _Slots({}), model.subgraphs[subgraph]
    # LiteRT gives no data to the outputs of control flow that nothing reads.
    read = {*stored.outputs, *(tensor for node in stored.nodes for tensor in node.operands)}
    absent = {tensor.index for node in stored.nodes if node.subgraphs for tensor in node.outputs if tensor not in read}
    graph = replace(graph, outputs=[tensor for tensor in graph.outputs if tensor.index not in absent])
    step = CpuStep(
        model.content,
        slots.of(graph.inputs),
        slots.of([tensor for tensor in graph.outputs if tensor.data is None and tensor not in graph.inputs]),
        any(
            _lacks_bias(node) or (exact and _needs_reference(node)) for inner in model.subgraphs for node in inner.nodes
        ),
        tuple((node.stands_for[0], reason) for node in stored.nodes),
        subgraph,
        tuple(tensor.shape for tensor in graph.inputs),
        preserve_all,
    )
    return slots.plan(graph, [step])


def assemble(
    graph: Graph,
    partitions: list[list[Node]],
    reasons: Mapping[Node, str],
    together: Sequence[Node],
    device: DevicePlanner | None,
) -> Plan:
    """`reasons` has the nodes that the CPU runs, and `together` those among them that must share a partition."""
    separated = []
    for nodes in partitions:
        joined = together if together and together[0] in nodes else ()
        separated += alternate(nodes, _needs_reference, joined) if nodes[0] in reasons else [nodes]
    parts = with_boundaries(separated, [*graph.outputs, *(variable.after for variable in graph.variables)])
    on_cpu = {part for part in parts if part.nodes[0] in reasons}
    host_reads = {*graph.outputs, *(tensor for part in on_cpu for tensor in part.inputs)}
    _place_variables(graph, parts, on_cpu, host_reads)

    on_device = [part for part in parts if part not in on_cpu]
    program = device.program(on_device) if device and on_device else _NO_PROGRAM
    launches = dict(zip(on_device, program.launches, strict=True))
    state = {variable.before: Place(f"variable:{variable.name}") for variable in graph.variables}
    slots = _Slots({**program.places, **state})
    present = set(state)
    steps: list[DeviceStep | CpuStep] = []
    for part in parts:
        if part in on_cpu:
            steps.append(_cpu_step(part, reasons, slots))
            continue
        uploads = slots.of([tensor for tensor in part.inputs if tensor not in present])
        downloads = slots.of([tensor for tensor in part.outputs if tensor in host_reads])
        present.update(part.inputs, part.outputs)
        steps.append(DeviceStep(launches[part], uploads, downloads))
    return replace(
        slots.plan(graph, steps),
        sources=program.sources,
        setup=program.setup,
        arenas=program.arenas,
        direct=program.direct,
        blocks=program.blocks,
        variables={state[variable.before].buffer: np.array(variable.initial) for variable in graph.variables},
        fault=slots.add(Slot((1,), np.dtype(np.int32).str, program.fault)) if program.fault else None,
        faults=program.faults,
    )


def _place_variables(graph: Graph, parts: list[Graph], on_cpu: set[Graph], host_reads: set[Tensor]) -> None:
    """Adds device partitions that hand old values to the host at the start, and store new ones at the end."""
    if wanted := [variable.before for variable in graph.variables if variable.before in host_reads]:
        parts.insert(0, Graph([], wanted, list(wanted)))
    changed = [variable for variable in graph.variables if variable.after is not variable.before]
    if not changed:
        return
    if not parts or parts[-1] in on_cpu:
        parts.append(Graph([], [], []))
    last = parts[-1]
    crossing = {*last.inputs, *last.outputs}
    last.inputs += dict.fromkeys(v.after for v in changed if v.after not in crossing and v.after.data is None)
    last.variables = changed


def _cpu_step(part: Graph, reasons: Mapping[Node, str], slots: _Slots) -> CpuStep:
    return CpuStep(
        write_model(replace(part, nodes=[plain for node in part.nodes for plain in for_litert(node)])),
        slots.of(part.inputs),
        slots.of(part.outputs),
        any(map(_needs_reference, part.nodes)),
        tuple((name, reasons[node]) for node in part.nodes for name in node.stands_for),
        input_shapes=None if any(t.dynamic for t in part.inputs) else tuple(t.shape for t in part.inputs),
    )


def _lacks_bias(node: Node) -> bool:
    """LiteRT's fast kernels crash on this. It survives only in what LiteRT gets as the file has it."""
    return node.op == "DEPTHWISE_CONV_2D" and node.optional_input(2) is None


def _needs_reference(node: Node) -> bool | None:
    """True where only LiteRT's reference kernels are exact, False where they are too slow, None where either does."""
    if "classes_ranked" in node.options:
        return True  # its many tiny operators only lose time in XNNPACK
    if any(_lacks_bias(inner) or any(t.quantization for t in inner.outputs) for inner in nested_nodes([node])):
        return True
    return False if node.op in _CONTRACTIONS or callees(node) or node.custom_options is not None else None
