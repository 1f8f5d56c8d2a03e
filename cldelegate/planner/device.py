"""Plans the operators that the device runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cldelegate.codegen.target import Target
from cldelegate.graph import Graph, Node, Tensor
from cldelegate.plan import Block, Launch, Place


@dataclass
class DeviceProgram:
    launches: list[tuple[Launch, ...]]  # for each partition
    places: dict[Tensor, Place]  # of every input and output of a partition
    source: str = ""
    setup: tuple[Launch, ...] = ()
    arenas: dict[str, int] = field(default_factory=dict)
    blocks: dict[str, Block] = field(default_factory=dict)
    fault: Place | None = None  # an int32
    faults: tuple[str, ...] = ()


class DevicePlanner:
    def __init__(self, graph: Graph, target: Target, precision: str, resident: Mapping[str, Block]) -> None:
        self.graph = graph

    def refusal(self, node: Node) -> str | None:
        """Why the device cannot run this operator, or None if it can."""
        return "no kernel for this operator"

    def program(self, partitions: Sequence[Graph]) -> DeviceProgram:
        """Each partition's inputs and outputs are the tensors that cross its boundary."""
        return DeviceProgram([() for _ in partitions], {})
