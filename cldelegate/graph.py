"""A model as plain typed objects. Tensors and nodes compare by identity, so they can be dictionary keys."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point), for the whole tensor or for each slice along `axis`."""

    scales: np.ndarray
    zero_points: np.ndarray
    axis: int = 0

    @property
    def scale(self) -> float:
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0])

    def same_as(self, other: Quantization | None) -> bool:
        return (
            other is not None
            and np.array_equal(self.scales, other.scales)
            and np.array_equal(self.zero_points, other.zero_points)
        )


@dataclass(eq=False)
class Tensor:
    """A dense row-major array. Constants hold `data`."""

    shape: Shape
    dtype: np.dtype
    quantization: Quantization | None = None
    data: np.ndarray | None = None
    name: str = ""
    index: int | None = None  # its place in the file's subgraph; None for a tensor that the planner made

    @classmethod
    def constant(cls, data: Any, dtype: Any = None) -> Tensor:
        array = np.asarray(data, dtype)
        return cls(array.shape, array.dtype, data=array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(eq=False)
class Node:
    """One operator. `op` is TFLite's name for it, or a custom operator's own name.

    `options` has the fields of the schema's options table, in snake case and with defaults filled in.
    An optional input that is left out is None.
    """

    op: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: Mapping[str, Any] = field(default_factory=dict)
    custom_options: bytes | None = None  # not None exactly for custom operators
    index: int | None = None  # its place in the file's subgraph

    def input(self, position: int) -> Tensor:
        tensor = self.inputs[position]
        assert tensor is not None
        return tensor

    def optional_input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def output(self) -> Tensor:
        return self.outputs[0]


@dataclass(eq=False)
class Variable:
    """State that outlives an invoke: `before` holds its value at the start, and `after` replaces it at the end."""

    name: str
    initial: np.ndarray
    before: Tensor
    after: Tensor


@dataclass(eq=False)
class Graph:
    """One subgraph, with its nodes in an order that can be executed."""

    nodes: list[Node]
    inputs: list[Tensor]
    outputs: list[Tensor]
    variables: list[Variable] = field(default_factory=list)
