"""Turns resource variables into plain tensors, so that state can stay on the device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cldelegate.graph import Graph, Model, Node, Tensor, Variable
from cldelegate.planner.nodes import RESOURCE, VARIABLE_OPERATORS, callees, like, nested_nodes
from cldelegate.reader.checks import variable_name


@dataclass(frozen=True)
class VariablePlan:
    initial: dict[str, Tensor]
    assigned: set[str]  # the others never change, and are constants


def variable_plan(model: Model, fold: Callable[[Graph], list[Node]]) -> VariablePlan | None:
    """Decides for the whole model, since signatures share variables.

    None unless every variable starts as a constant, keeps its shape and type, and is used outside control flow.
    """
    entries = {model.subgraphs[index] for index in (0, *(entry.subgraph for entry in model.signatures.values()))}
    nodes = [node for graph in model.subgraphs if graph in entries for node in graph.nodes]
    initializers = dict.fromkeys(graph for node in nodes if node.op == "CALL_ONCE" for graph in callees(node))
    others = nested_nodes([node for node in nodes if node.op not in (*VARIABLE_OPERATORS, "CALL_ONCE")])
    if any(tensor.dtype == RESOURCE for node in others for tensor in (*node.operands, *node.outputs)):
        return None
    if any(graph.inputs or graph.outputs for graph in initializers):
        return None

    names: dict[Tensor, str] = {}
    initial: dict[str, Tensor] = {}
    for node in (node for graph in initializers for node in fold(graph)):
        if node.op == "VAR_HANDLE":
            names[node.output] = variable_name(node)
        elif node.op == "ASSIGN_VARIABLE" and node.input(0) in names and node.input(1).data is not None:
            initial[names[node.input(0)]] = node.input(1)
        else:
            return None
    assigned = set()
    for node in nodes:
        if node.op == "VAR_HANDLE":
            names[node.output] = variable_name(node)
        elif node.op in VARIABLE_OPERATORS:
            start = initial.get(names.get(node.input(0), ""))
            value = node.output if node.op == "READ_VARIABLE" else node.input(1)
            if start is None or start.dtype != value.dtype or not start.is_numeric or not start.size:
                return None
            if value.shape not in (start.shape, ()):  # files give an unknown shape as that of a scalar
                return None
            if node.op == "ASSIGN_VARIABLE":
                assigned.add(names[node.input(0)])
    return VariablePlan(initial, assigned)


class VariableTracker:
    """Follows the value of each variable through one subgraph. Without a plan it leaves all to LiteRT."""

    def __init__(self, plan: VariablePlan | None) -> None:
        self.shapes_hold = True  # False where a resize changes the shape of a variable
        self._plan = plan
        self._names: dict[Tensor, str] = {}
        self._variables: dict[str, Variable] = {}

    def variables(self) -> list[Variable]:
        return list(self._variables.values())

    def lift(self, node: Node) -> list[tuple[Tensor, Tensor]] | None:
        """The copies, each a source and a destination, that replace a node. None for any other operator."""
        if self._plan is None or node.op not in (*VARIABLE_OPERATORS, "CALL_ONCE"):
            return None
        if node.op == "VAR_HANDLE":
            self._names[node.output] = variable_name(node)
        if node.op in ("VAR_HANDLE", "CALL_ONCE"):
            return []
        name = self._names[node.input(0)]
        start = self._plan.initial[name]
        assert start.data is not None
        if name not in self._plan.assigned:
            return [(start, node.output)]
        value = node.output if node.op == "READ_VARIABLE" else node.input(1)
        if name not in self._variables:
            before = like(value, start.shape)
            self._variables[name] = Variable(name, start.data, before, before)
        variable = self._variables[name]
        if node.op == "READ_VARIABLE":
            return [(variable.after, node.output)]
        self.shapes_hold &= value.shape == start.shape and not value.dynamic
        variable.after = value
        return []
