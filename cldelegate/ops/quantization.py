"""Fixed-point multipliers and activation bounds, as LiteRT's reference kernels derive them."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.scope import Scope
from cldelegate.graph import Quantization, Tensor
from cldelegate.ops.registry import UnsupportedError

FLOAT_MAX = float(np.finfo(np.float32).max)
# By fused activation. Any other code, TANH among them, clamps like NONE.
_BOUNDS: dict[int, tuple[float | None, float | None]] = {1: (0, None), 2: (-1, 1), 3: (0, 6)}


def grid(tensor: Tensor) -> Quantization:
    if tensor.quantization is None or not np.all(tensor.quantization.scales > 0):
        raise UnsupportedError(f"an {tensor.dtype.name} tensor has no positive scale")
    return tensor.quantization


def round_away(x: ArrayLike) -> np.ndarray:
    wide = np.asarray(x, np.float64)
    return np.copysign(np.floor(np.abs(wide) + 0.5), wide)


def fixed_point(real: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """real = multiplier * 2^(exponent - 31), as int32 arrays."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    multiplier = round_away(fraction * 2**31)
    carried = multiplier == 2**31
    multiplier, exponent = np.where(carried, 2**30, multiplier), exponent + carried
    vanishes = exponent < -31
    return np.where(vanishes, 0, multiplier).astype(np.int32), np.where(vanishes, 0, exponent).astype(np.int32)


def activation_bounds(activation: int, output: Tensor) -> tuple[float, float]:
    """In the output's stored values."""
    bounds = _BOUNDS.get(activation, (None, None))
    is_float = output.dtype.kind == "f"
    lowest, highest = (-FLOAT_MAX, FLOAT_MAX) if is_float else (np.iinfo(output.dtype).min, np.iinfo(output.dtype).max)

    def stored(real: float | None, otherwise: float) -> float:
        if real is None:
            return otherwise
        if is_float or output.quantization is None:
            return real
        return grid(output).zero_point + int(round_away(np.float32(real) / np.float32(grid(output).scale)))

    return max(lowest, stored(bounds[0], lowest)), min(highest, stored(bounds[1], highest))


def clamped(scope: Scope, value: Value, bounds: tuple[float, float]) -> Value:
    if value.type == "float":
        return scope.compute("float", "limit$({0}, {1}, {2})", value, *(literal(bound, "float") for bound in bounds))
    low, high = scope.number(bounds[0], value.type, "low"), scope.number(bounds[1], value.type, "high")
    return scope.compute(value.type, "min(max({0}, {1}), {2})", value, low, high)
