"""A graph that can be changed in constant time per node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from cldelegate.graph import Graph, Node, Tensor
from cldelegate.planner.nodes import is_pure

POINTWISE = {
    *("ADD", "SUB", "MUL", "DIV", "POW", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD", "PRELU"),
    *("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "LEAKY_RELU", "ELU", "GELU", "HARD_SWISH", "LOGISTIC", "TANH"),
    *("ABS", "NEG", "SIGN", "SQUARE", "SQRT", "RSQRT", "EXP", "LOG", "SIN", "COS", "FLOOR", "CEIL", "ROUND"),
    *("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "SELECT_V2", "ADD_N"),
    *("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "CAST", "QUANTIZE", "DEQUANTIZE"),
}
RESHAPES = {"RESHAPE", "EXPAND_DIMS", "SQUEEZE"}
CONVOLUTIONS = {"CONV_2D", "DEPTHWISE_CONV_2D"}


def is_plain(node: Node) -> bool:
    """Whether rules may touch it: shapes known and not empty, and one scale for each computed tensor."""
    return all(
        t.is_numeric
        and not (t.dynamic or t.is_state)
        and t.size > 0
        and (t.quantization is None or t.quantization.scales.size == 1 or node.op in CONVOLUTIONS)
        for t in (*node.operands, *node.outputs)
    )


def same_scale(tensor: Tensor, other: Tensor) -> bool:
    return tensor.quantization.same_as(other.quantization) if tensor.quantization else other.quantization is None


def varying_operands(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.operands if tensor.data is None]


class Editor:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.kept = {*graph.outputs, *(variable.after for variable in graph.variables)}  # read from outside
        self.writer: dict[Tensor, Node] = {}
        self.readers: defaultdict[Tensor, dict[Node, None]] = defaultdict(dict)
        self._positions: dict[Node, tuple[int, ...]] = {}
        for position, node in enumerate(graph.nodes):
            self._add(replace(node), (position,))

    def graph(self) -> Graph:
        return replace(self._graph, nodes=self.in_order(self._positions))

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self._positions.__getitem__)

    def each(self, *operators: str) -> Iterator[Node]:
        """The plain nodes of these kinds, in order, without those that go in the meantime."""
        for node in self.in_order(node for node in self._positions if node.op in operators):
            if node in self._positions and is_plain(node):
                yield node

    def is_private(self, tensor: Tensor) -> bool:
        """Whether just one node reads it."""
        return tensor not in self.kept and len(self.readers[tensor]) == 1

    def replace(self, old: Node, *new: Node, prune: bool = True) -> None:
        """The new nodes run where the old one did. With `prune`, whatever only the old one read goes with it."""
        position = self._remove(old)
        for rank, node in enumerate(new):
            self._add(node, (*position, rank) if len(new) > 1 else position)
        unread = old.operands if prune else []
        while unread:
            writer = self.writer.get(unread.pop())
            if writer and is_pure(writer) and not any(self.readers[t] or t in self.kept for t in writer.outputs):
                self._remove(writer)
                unread += writer.operands

    def bypass(self, identity: Node) -> None:
        """Has the readers of a node that changes nothing read its input."""
        source, output = identity.input(0), identity.output
        for reader in self.readers.pop(output, {}):
            reader.inputs = [source if tensor is output else tensor for tensor in reader.inputs]
            self.readers[source][reader] = None
        if output not in self.kept:
            self.replace(identity)

    def _add(self, node: Node, position: tuple[int, ...]) -> None:
        self._positions[node] = position
        self.writer.update(dict.fromkeys(node.outputs, node))
        for tensor in node.operands:
            self.readers[tensor][node] = None

    def _remove(self, node: Node) -> tuple[int, ...]:
        for tensor in node.outputs:
            if self.writer.get(tensor) is node:
                del self.writer[tensor]
        for tensor in node.operands:
            self.readers[tensor].pop(node, None)
        return self._positions.pop(node)
