"""The tables behind quantized softmax, in the fixed-point arithmetic of LiteRT's reference kernels."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from cldelegate.ops.quantization import round_away


def _fraction(real: float) -> int:
    return round(real * 2**31)


def _times(first: np.ndarray | int, second: np.ndarray | int) -> np.ndarray:
    """The product of two numbers with 31 bits after the point."""
    return (np.asarray(first, np.int64) * second + 2**30) >> 31


def _halved(x: np.ndarray, times: int) -> np.ndarray:
    return round_away(x / 2**times).astype(np.int64)


def exponentials(multiplier: int, exponent: int) -> np.ndarray:
    """exp(-distance * multiplier * 2^(exponent - 57)) * 2^31 for each distance below 256, and 0 from about -31 on."""
    radius = 31 * 2**26 >> exponent
    distances = np.arange(256)
    power = _times(-np.minimum(distances, radius) << exponent, multiplier)
    # A Taylor series around -1/8 covers the last quarter. Each bit of the whole quarters has a factor of its own.
    last_quarter = (power & (2**24 - 1)) - 2**24
    x = (last_quarter << 5) + 2**28
    square = _times(x, x)
    higher = _times(_halved(_times(square, square), 2) + _times(square, x), _fraction(1 / 3))
    centre = _fraction(math.exp(-1 / 8))
    result = centre + _times(centre, x + _halved(higher + square, 1))
    for bit in range(24, 31):
        factor = _fraction(math.exp(-(2.0 ** (bit - 26))))
        result = np.where((last_quarter - power) >> bit & 1, _times(result, factor), result)
    return np.where(distances > radius, 0, np.where(power == 0, 2**31 - 1, result)).astype(np.int32)


def interpolated(function: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> np.ndarray:
    """function * 2^15 at 65,536 even steps from `low` to `high`, on straight lines between 513 samples."""
    fine = function(np.linspace(low, high, 1025)) * 2**15
    samples = round_away(fine[::2])
    # Each sample moves by half the error at the midpoint that follows it.
    errors = round_away((fine[2::2] + samples[:-1]) / 2) - round_away(fine[1::2])
    samples[:-1] -= round_away(errors / 2)
    knots = np.clip(samples, -(2**15), 2**15 - 1).astype(np.int32)
    return (knots[:-1, None] + ((np.diff(knots)[:, None] * np.arange(128) + 64) >> 7)).astype(np.int16).reshape(-1)
