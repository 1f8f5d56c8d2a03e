"""Orders of axes, as TRANSPOSE takes them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cldelegate.graph import Shape

type Permutation = tuple[int, ...]  # empty where there is none


def permuted(values: Sequence[int], order: Permutation) -> Shape:
    return tuple(values[axis] for axis in order)


def inverse(order: Permutation) -> Permutation:
    return tuple(np.argsort(order).tolist())


def moved_elements(shape: Shape, order: Permutation) -> int:
    """Moving axes of size 1 moves no data."""
    axes = [axis for axis in order if shape[axis] > 1]
    return 0 if axes == sorted(axes) else math.prod(shape)


def across_reshape(order: Permutation, shape: Shape, reshaped: Shape) -> Permutation:
    """The order that moves the elements of `reshaped` as `order` moves those of `shape`."""
    if shape == reshaped or not order:
        return order
    blocks: list[tuple[int, int]] = []  # of axes that stay together: the elements from their first axis on, and after
    for axis in (axis for axis in order if shape[axis] > 1):
        outer, inner = math.prod(shape[axis:]), math.prod(shape[axis + 1 :])
        blocks.append((blocks.pop()[0] if blocks and blocks[-1][1] == outer else outer, inner))
    sizes = [math.prod(reshaped[axis:]) for axis in range(len(reshaped) + 1)]
    if not all(outer in sizes for outer, _ in blocks):
        return ()

    def block_of(axis: int) -> int:
        return next((n for n, (outer, inner) in enumerate(blocks) if outer > sizes[axis + 1] >= inner), -1)

    return tuple(sorted(range(len(reshaped)), key=block_of))
