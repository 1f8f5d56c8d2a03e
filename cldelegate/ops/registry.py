"""The operators that the device runs. Lowering one is also the check that it is supported."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cldelegate.graph import Node, Tensor

if TYPE_CHECKING:
    from cldelegate.ops.lowering import Lowering

type Lower = Callable[[Node, Lowering], object]
COMMON = "float32 int8 uint8 int16"
NUMBERS = f"{COMMON} int32 int64"
MOST = f"{NUMBERS} float16 bool"
ANY = f"{MOST} uint16 uint32"


@dataclass(frozen=True)
class Entry:
    lower: Lower
    formats: tuple[str, ...]
    operand: int | None  # the input whose type is the operator's format; None for its first output

    @property
    def family(self) -> str:
        return self.lower.__module__.rpartition(".")[2]

    def format_of(self, node: Node) -> str:
        return (node.output if self.operand is None else node.input(self.operand)).dtype.name


REGISTRY: dict[str, Entry] = {}


class UnsupportedError(Exception):
    """The device cannot run this operator exactly. The message is the reason that users see."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def integers(tensor: Tensor, what: str) -> list[int]:
    """The elements of an operand that has to be constant."""
    if tensor.data is None:
        raise UnsupportedError(f"only a run tells its {what}")
    return [int(element) for element in tensor.data.flat]


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range")
    return axis % rank


def operator(*names: str, formats: str = COMMON, operand: int | None = None) -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        REGISTRY.update(dict.fromkeys(names, Entry(lower, tuple(formats.split()), operand)))
        return lower

    return register
