"""How a model is to be run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ai_edge_litert.interpreter import Delegate, OpResolverType

if TYPE_CHECKING:
    from cldelegate.runtime.devices import DeviceSpec

type Precision = Literal["fp32", "fp16"]
type Registerer = str | Callable[[int], object]


@dataclass(frozen=True)
class Options:
    device: DeviceSpec = None
    precision: Precision = "fp32"
    allow_fallback: bool = True
    tune: bool = False
    preserve_all: bool = False
    compress_zero_points: bool = False
    num_threads: int | None = None
    resolver: OpResolverType = OpResolverType.AUTO
    delegates: tuple[Delegate, ...] = ()
    custom_op_registerers: tuple[Registerer, ...] = ()

    def __post_init__(self) -> None:
        if self.precision not in ("fp32", "fp16"):
            raise ValueError(f"precision must be 'fp32' or 'fp16', not {self.precision!r}")
        if not isinstance(self.resolver, OpResolverType):
            raise ValueError(f"experimental_op_resolver_type must be an OpResolverType, not {self.resolver!r}")
        if self.num_threads is not None and (not isinstance(self.num_threads, int) or self.num_threads < 1):
            raise ValueError(f"num_threads must be None or an int of at least 1, not {self.num_threads!r}")
