"""Groups nodes into partitions that run one after another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from cldelegate.graph import Graph, Node, Tensor
from cldelegate.planner.nodes import has_effects


def inseparable_nodes(graph: Graph) -> list[Node]:
    """The run of nodes that must share one LiteRT interpreter, since what joins them is no array of numbers."""
    first_user: dict[Tensor, int] = {}
    positions = []
    for position, node in enumerate(graph.nodes):
        private = [t for t in (*node.operands, *node.outputs) if t.data is None and (t.is_state or not t.is_numeric)]
        for tensor in private:
            if first_user.setdefault(tensor, position) != position:
                positions += [first_user[tensor], position]
        if has_effects(node) and not any(tensor.is_state for tensor in private):
            positions.append(position)
    return graph.nodes[min(positions) : max(positions) + 1] if positions else []


def alternate(
    nodes: Sequence[Node], side: Callable[[Node], bool | None], together: Sequence[Node] = ()
) -> list[list[Node]]:
    """Splits nodes between two sides into the fewest partitions; a node whose side is None fits either.

    Each node joins the earliest partition of its side that follows all that it reads. So no partition can depend on
    a later one, and for a given first side no split has fewer. `together` is a run of nodes of one side to keep whole.
    """
    leader = together[0] if together else None
    followers = set(together[1:])
    units = [list(together) if node is leader else [node] for node in nodes if node not in followers]

    def split(first_side: bool) -> list[list[Node]]:
        levels: dict[Tensor, int] = {}
        partitions: dict[int, list[Node]] = {}
        for unit in units:
            level = max((levels.get(tensor, 0) for node in unit for tensor in node.operands), default=0)
            wanted = next((choice for choice in map(side, unit) if choice is not None), None)
            level += wanted is not None and (wanted != first_side) != level % 2
            partitions.setdefault(level, []).extend(unit)
            levels.update((tensor, level) for node in unit for tensor in node.outputs)
        return [partitions[level] for level in sorted(partitions)]

    return min(split(True), split(False), key=lambda partitions: (len(partitions), _crossing_bytes(partitions)))


def _crossing_bytes(partitions: list[list[Node]]) -> int:
    made = {tensor for nodes in partitions for node in nodes for tensor in node.outputs}
    return sum(tensor.nbytes for nodes in partitions for tensor in _inputs(nodes) if tensor in made)


def _inputs(nodes: list[Node]) -> list[Tensor]:
    made = {tensor for node in nodes for tensor in node.outputs}
    read = dict.fromkeys(tensor for node in nodes for tensor in node.operands)
    return [tensor for tensor in read if tensor not in made and tensor.data is None and not tensor.is_state]


def with_boundaries(partitions: list[list[Node]], results: Iterable[Tensor]) -> list[Graph]:
    """Each partition as a graph, whose inputs and outputs are the tensors that cross its boundary."""
    inputs = [_inputs(nodes) for nodes in partitions]
    wanted = set(results).union(*inputs)
    return [
        Graph(nodes, read, [tensor for node in nodes for tensor in node.outputs if tensor in wanted])
        for nodes, read in zip(partitions, inputs, strict=True)
    ]
