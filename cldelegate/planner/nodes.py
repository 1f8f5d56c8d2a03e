"""Small facts about nodes, and ways to make them, that several passes need."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cldelegate.graph import Graph, Node, Shape, Tensor, opaque_type

SAME, VALID = 0, 1
RESOURCE = opaque_type("RESOURCE")
HANDLES = (RESOURCE, opaque_type("VARIANT"))
VARIABLE_OPERATORS = {"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}
_RANDOM = {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}


def callees(node: Node) -> list[Graph]:
    return [graph for graphs in node.subgraphs.values() for graph in graphs]


def nested_nodes(nodes: list[Node]) -> list[Node]:
    """These nodes, and those of every subgraph that they reach."""
    found, seen = list(nodes), set()
    for node in found:
        for graph in callees(node):
            if graph not in seen:
                seen.add(graph)
                found.extend(graph.nodes)
    return found


def has_effects(node: Node) -> bool:
    """Whether it touches state that outlives it."""
    return any(
        not inner.outputs or any(t.is_state or t.dtype in HANDLES for t in (*inner.operands, *inner.outputs))
        for inner in nested_nodes([node])
    )


def is_pure(node: Node) -> bool:
    """Whether it is a built-in operator that always ends, with the same outputs for the same inputs."""
    return node.custom_options is None and not node.subgraphs and node.op not in _RANDOM and not has_effects(node)


def without_dead_nodes(graph: Graph) -> Graph:
    needed = {*graph.outputs, *(variable.after for variable in graph.variables)}
    alive = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or not is_pure(node):
            needed.update(node.operands)
            alive.append(node)
    return replace(graph, nodes=alive[::-1])


def like(tensor: Tensor, shape: Shape) -> Tensor:
    """A new intermediate tensor of the same type and quantization."""
    return Tensor(shape, tensor.dtype, tensor.quantization, name=tensor.name)


def reshape(source: Tensor, destination: Tensor, stands_for: tuple[str, ...], shape: Shape | None = None) -> Node:
    shape = destination.shape if shape is None else shape
    if not shape:
        return Node("RESHAPE", [source], [destination], {"new_shape": ()}, stands_for=stands_for)
    inputs: list[Tensor | None] = [source, Tensor.constant(shape, np.int32)]
    return Node("RESHAPE", inputs, [destination], {"new_shape": None}, stands_for=stands_for)
