"""A model's input or output, with all that is known about the meaning of its numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cldelegate.graph import Shape
from cldelegate.schema.metadata import TensorMetadata

IMAGE_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Port:
    name: str
    shape: Shape
    dtype: np.dtype
    scale: float = 0.0  # 0 where it is not quantized
    zero_point: int = 0
    free_axes: tuple[int, ...] = ()  # those whose length a file may choose
    aliases: tuple[str, ...] = ()  # its names in signatures and metadata
    metadata: TensorMetadata = field(default_factory=TensorMetadata)
    index: int = 0  # of its tensor

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"'{self.name}' ({self.dtype.name} {list(self.shape)})"

    def real(self, stored: np.ndarray) -> np.ndarray:
        return (stored.astype(np.float32) - self.zero_point) * np.float32(self.scale) if self.scale else stored

    def stored(self, real: np.ndarray) -> np.ndarray:
        """Rounds and saturates as QUANTIZE does."""
        if self.dtype.kind not in "iu":
            return real.astype(self.dtype)
        steps = (real.astype(np.float32) / np.float32(self.scale or 1)).astype(np.float64)
        limits = np.iinfo(self.dtype)
        rounded = np.trunc(steps + np.copysign(0.5, steps)) + self.zero_point
        return np.clip(rounded, limits.min, limits.max).astype(self.dtype)


def find_port(ports: Sequence[Port], name: str) -> Port:
    """By its name, by one of its other names, or by its position."""
    matches = [port for port in ports if name == port.name] or [port for port in ports if name in port.aliases]
    matches = matches or [port for position, port in enumerate(ports) if name == str(position)]
    if not matches:
        raise ValueError(f"the model has no input '{name}'; it has {', '.join(map(str, ports))}")
    return matches[0]


@dataclass(frozen=True)
class ImageLayout:
    """Which axes of a tensor are an image's rows, columns and channels."""

    rows: int
    columns: int
    channels: int

    @property
    def channels_first(self) -> bool:
        return self.channels < self.rows


def image_layout(shape: Shape) -> ImageLayout | None:
    """Of [N,H,W,C], [N,C,H,W], or either without N."""
    last = len(shape) - 1
    if len(shape) not in (3, 4):
        return None
    if shape[last] in IMAGE_CHANNELS:
        return ImageLayout(last - 2, last - 1, last)
    return ImageLayout(last - 1, last, last - 2) if shape[last - 2] in IMAGE_CHANNELS else None
