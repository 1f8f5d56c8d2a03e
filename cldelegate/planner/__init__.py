"""From a model and its input shapes to a Plan. It needs a description of the device, never the device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cldelegate.codegen.target import Target
from cldelegate.graph import Graph, Model, Node, Shape, Tensor
from cldelegate.ops import REGISTRY
from cldelegate.plan import Block, Plan
from cldelegate.planner.assemble import assemble, whole_model_plan
from cldelegate.planner.device import DevicePlanner
from cldelegate.planner.nodes import VARIABLE_OPERATORS, nested_nodes
from cldelegate.planner.partition import alternate, inseparable_nodes
from cldelegate.planner.prepare import prepare
from cldelegate.planner.prepare_aborts import check_for_litert
from cldelegate.planner.rewrites import rewrite

NO_DEVICE = "there is no OpenCL device"


def make_plan(
    model: Model,
    subgraph: int,
    shapes: Sequence[Shape],
    target: Target | None,
    *,
    precision: str = "fp32",
    preserve_all: bool = False,
    resident: Mapping[str, Block] | None = None,
    refuse_all: str | None = None,
    expect_programs: Callable[[int], None] = lambda _: None,
) -> Plan:
    """With no target, LiteRT runs the file as it is. `refuse_all` is the reason to keep off a device that failed.

    `expect_programs` hears how many programs there may be, before any source is written.
    """
    graph = prepare(model, subgraph, shapes, preserve_all)
    if refuse_all is not None:
        target = None
    if target is None and refuse_all is None:
        if not _may_crash_litert(model, subgraph, graph):
            return whole_model_plan(model, subgraph, graph, NO_DEVICE, preserve_all, exact=False)
        refuse_all = NO_DEVICE
    if reason := _why_whole(model, graph, refuse_all):
        return whole_model_plan(model, subgraph, graph, reason, preserve_all, exact=True)

    graph = rewrite(graph)
    device = DevicePlanner(graph, target, precision, resident or {}, expect_programs) if target else None
    together = inseparable_nodes(graph)
    reasons = dict.fromkeys(together, "it lies between operators that share state, strings or tables in LiteRT")
    for node in graph.nodes:
        reason = (_refusal(node) or device.refusal(node)) if device else refuse_all
        if reason is not None:
            reasons[node] = reason
    check_for_litert(reasons)
    partitions = alternate(graph.nodes, lambda node: node not in reasons, together)
    return assemble(graph, partitions, reasons, together, device)


def _may_crash_litert(model: Model, subgraph: int, graph: Graph) -> bool:
    """Whether the file as it is may, although partitions of the prepared graph do not."""
    return bool(graph.empty_nodes) or model.has_blank_int16_scales or _has_stale_slice(model.subgraphs[subgraph], graph)


def _has_stale_slice(stored: Graph, prepared: Graph) -> bool:
    """LiteRT does not resize the output of a SLICE whose stored shape is definite, and so may write past it."""
    slices = [node.output for node in stored.nodes if node.op == "SLICE" and -1 not in (node.output.signature or ())]
    shapes = {node.output.index: node.output.shape for node in prepared.nodes if node.op == "SLICE"}
    return any(tensor.shape and shapes.get(tensor.index, tensor.shape) != tensor.shape for tensor in slices)


def _why_whole(model: Model, graph: Graph, device_failure: str | None) -> str | None:
    """Why LiteRT must run the user's file itself, and not partitions of it."""
    if model.litert_only:
        return f"the model uses {model.litert_only}"
    if any(node.op in VARIABLE_OPERATORS for node in nested_nodes(graph.nodes)):
        return "the model's variables change shape, start unset or are used in control flow, so LiteRT holds them"
    if any(tensor.is_state for tensor in (*graph.inputs, *graph.outputs)):
        return "the model's recurrent state is also an input or output"
    return device_failure if graph.variables else None


def _refusal(node: Node) -> str | None:
    """What no kernel takes, whatever the operator."""
    tensors: list[Tensor] = [*node.operands, *node.outputs]
    if node.subgraphs and node.op not in REGISTRY:
        return "control flow runs on the CPU"
    if any(tensor.is_state for tensor in tensors):
        return "its recurrent state stays on the CPU"
    if odd := next((tensor for tensor in tensors if not tensor.is_numeric), None):
        return f"the device has no {odd.type_name} tensors"
    if any(tensor.dynamic for tensor in tensors):
        return "its shapes depend on values"
    if any(not tensor.size and (tensor.data is None or tensor.dtype != np.int32) for tensor in tensors):
        return "it has an empty tensor"
    return None
