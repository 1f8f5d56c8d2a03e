"""What the planner hands to the runtime: plain data, with no reference to a graph or a device."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cldelegate.graph import Shape


HALF_OVERFLOW = "a value is too large for float16"  # the fault after which a run is repeated in float32


@dataclass(frozen=True)
class Place:
    """A byte position in one of the plan's device buffers."""

    buffer: str
    offset: int = 0


@dataclass(frozen=True)
class Slot:
    """A tensor that the host reads or writes."""

    shape: Shape
    dtype: str
    place: Place | None = None  # None where it never is on the device
    dynamic: bool = False  # its shape depends on values, so only a run tells it


@dataclass(frozen=True)
class Workload:
    """A part of a launch, as reports show it."""

    kind: str  # the kernels that it runs, such as "depthwise+contraction"
    operators: tuple[str, ...]
    input_shapes: tuple[Shape, ...]
    output_shapes: tuple[Shape, ...]
    operations: int  # a multiply-add counts as two
    bytes_moved: int
    signature: str = ""  # equal for workloads that the tuner cannot tell apart
    choice: str = ""  # the tiling that it runs with


@dataclass(frozen=True)
class Launch:
    """One kernel of a plan's programs, with the buffers that are its arguments."""

    kernel: str
    buffers: tuple[str, ...]
    groups: int
    group_size: int
    workloads: tuple[Workload, ...]
    numbers: tuple[int, ...] = ()  # int32 arguments, after the buffers
    program: int = 0  # a position in the plan's sources


@dataclass(frozen=True)
class DeviceStep:
    """Launches that run back to back. Slots are uploaded before them and downloaded after them."""

    launches: tuple[Launch, ...]
    uploads: tuple[int, ...]
    downloads: tuple[int, ...]


@dataclass(frozen=True)
class CpuStep:
    """A partition that LiteRT runs: a model of its own, whose inputs and outputs are slots."""

    model: bytes
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    reference_kernels: bool
    operators: tuple[tuple[str, str], ...]  # each name, with the reason why it is not on the device
    subgraph: int | None = None  # set where `model` is the user's whole file, whose state all signatures share
    input_shapes: tuple[Shape, ...] | None = None  # what to allocate for; None where a run must tell
    keeps_all_tensors: bool = False


@dataclass(frozen=True)
class Block:
    """Packed weights that are uploaded as one buffer. `offsets` finds each array in it by its digest."""

    data: np.ndarray | None  # None once it is on the device, or where an earlier plan put it there
    offsets: dict[str, int]
    nbytes: int


@dataclass
class Plan:
    """Everything needed to run one subgraph at one set of input shapes.

    A slot's key is its tensor's index in the file's subgraph, or negative for a tensor that the planner made.
    """

    slots: dict[int, Slot]
    steps: list[DeviceStep | CpuStep]
    sources: tuple[str, ...] = ()  # of each OpenCL program
    setup: tuple[Launch, ...] = ()  # run once, before the first invoke
    arenas: dict[str, int] = field(default_factory=dict)  # bytes of each zeroed buffer that this plan alone uses
    direct: tuple[str, ...] = ()  # arenas that are better in host memory: a few results, which no kernel reads
    blocks: dict[str, Block] = field(default_factory=dict)  # named by content, so plans can share them
    variables: dict[str, np.ndarray] = field(default_factory=dict)  # buffers that signatures share, at their start
    constants: dict[int, np.ndarray] = field(default_factory=dict)  # slots whose value is known when planning
    fault: int | None = None  # the slot in which kernels report a bad index: 0, or 1 + a position in `faults`
    faults: tuple[str, ...] = ()

    @property
    def source(self) -> str:
        """The text of all programs."""
        return "\n".join(self.sources)
