"""Keeps float32 weights in fewer bytes where a layer only waits for memory. Its loads restore the very same values."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from cldelegate.graph import Shape, Tensor
from cldelegate.workloads.addressing import Addressing
from cldelegate.workloads.engines import Engine

MOST_ROWS, MOST_SCALED_ROWS = 16, 4  # that meet each weight; scales take registers, which more rows need
FEWEST_WEIGHTS = 2**15


def is_bound_by_weights(weights: Tensor, addressing: Addressing, engine: Engine) -> bool:
    most_rows = MOST_SCALED_ROWS if weights.steps else MOST_ROWS
    return not engine.is_matrix and addressing.rows <= most_rows and weights.size >= FEWEST_WEIGHTS


def compacted(
    weights: Tensor, matrices: Callable[[Tensor], Tensor], shape: Shape, engine: Engine
) -> tuple[Tensor, Tensor | None] | None:
    """`matrices(weights)` in `shape`, as float16 or as int8 with packed scales, if that is exact."""

    def arranged(values: np.ndarray) -> np.ndarray:
        return np.reshape(np.asarray(matrices(Tensor.constant(values.reshape(weights.shape))).data), shape)

    if (steps := weights.steps) is not None:
        (batches, columns, taps, depth), run = shape, math.gcd(steps.run, shape[2] * shape[3])
        scales = arranged(np.broadcast_to(steps.scales[:, None], (steps.scales.size, steps.run)))
        scales = scales.reshape(batches, columns, -1, run)
        if (run == taps * depth or math.gcd(run, depth) % engine.piece == 0) and np.all(scales == scales[..., :1]):
            packed = scales[..., 0].take(engine.packed_columns(columns).repeat(engine.stacked), axis=1)
            packed = packed.reshape(batches * engine.blocks(columns), -1, scales.shape[2])
            return Tensor.constant(arranged(steps.values)), Tensor.constant(packed.swapaxes(1, 2))
    elif weights.data is not None and _are_halves(weights.data.flat[:256]) and _are_halves(weights.data):
        return Tensor.constant(arranged(weights.data.astype(np.float16))), None
    return None


def _are_halves(values: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(values.astype(np.float16), values)
