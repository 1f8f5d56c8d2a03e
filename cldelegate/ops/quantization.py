"""Fixed-point multipliers and activation bounds, as LiteRT's reference kernels derive them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.scope import C_TYPES, Scope
from cldelegate.graph import Quantization, Tensor
from cldelegate.ops.registry import UnsupportedError, require

# By fused activation. Any other code, TANH among them, clamps like NONE.
_BOUNDS: dict[int, tuple[float | None, float | None]] = {1: (0, None), 2: (-1, 1), 3: (0, 6)}


def grid(tensor: Tensor) -> Quantization:
    if tensor.quantization is None or not np.all(tensor.quantization.scales > 0):
        raise UnsupportedError(f"an {tensor.dtype.name} tensor has no positive scale")
    return tensor.quantization


def is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype.name in ("int8", "uint8", "int16")


def zero_of(tensor: Tensor) -> int:
    """The stored value that stands for 0."""
    zero = tensor.quantization.zero_point if tensor.quantization and is_quantized(tensor) else 0
    low, high = type_range(tensor.dtype)
    require(low <= zero <= high, "a zero point is out of its type's range")
    return zero


def type_range(dtype: np.dtype) -> tuple[float, float]:
    """The lowest and the highest finite value."""
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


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
    lowest, highest = type_range(output.dtype)

    def stored(real: float | None, otherwise: float) -> float:
        if real is None:
            return otherwise
        if is_float or output.quantization is None:
            return max(real, lowest)
        steps = int(round_away(np.float32(real) / np.float32(grid(output).scale)))
        return min(max(grid(output).zero_point + steps, lowest), highest)

    return stored(bounds[0], lowest), stored(bounds[1], highest)


def clamped(scope: Scope, value: Value, bounds: tuple[float, float]) -> Value:
    if value.type == "float":
        return scope.compute("float", "limit$({0}, {1}, {2})", value, *(literal(bound, "float") for bound in bounds))
    low, high = scope.number(bounds[0], value.type, "low"), scope.number(bounds[1], value.type, "high")
    return scope.compute(value.type, "min(max({0}, {1}), {2})", value, low, high)


def wrapped(scope: Scope, value: Value, dtype: np.dtype) -> Value:
    """What storing a value and loading it again gives: float16 rounds, and a narrow integer wraps around."""
    if dtype == np.float16:
        return scope.compute("float", "widen_half$(narrow_half$({0}))", value)
    stored, type = C_TYPES[dtype.name]
    return scope.convert(scope.convert(value, stored), type)


def centered(scope: Scope, value: Value, tensor: Tensor) -> Value:
    """A stored value less its zero point."""
    return scope.compute("int", "{0} - {1}", value, scope.number(grid(tensor).zero_point, "int", tensor))


def requantized(scope: Scope, value: Value, output: Tensor, activation: int = 0) -> Value:
    """A value that is already in the output's scale, as it is stored."""
    total = scope.compute("int", "wrapping_add$({0}, {1})", value, scope.number(grid(output).zero_point, "int", output))
    return clamped(scope, total, activation_bounds(activation, output))


def rescaling(real: float | np.floating) -> Callable[[Scope, Value], Value]:
    """Multiplies an int by a real number in fixed point, rounding twice."""
    require(np.isfinite(real), "its scales are too far apart")
    multiplier, exponent = map(int, fixed_point(real))
    return fixed_rescaling(multiplier, exponent)


def fixed_rescaling(multiplier: int, exponent: int) -> Callable[[Scope, Value], Value]:
    require(exponent < 31, "its output's scale is too small")
    expression = "rescale$({0}, {1}, {2})" if exponent > 0 else "rescale_down$({0}, {1}, {2})"

    def rescaled(scope: Scope, value: Value) -> Value:
        if (multiplier, exponent) == (2**30, 1):
            return value
        numbers = (scope.number(number, "int", rescaled) for number in (multiplier, abs(exponent)))
        return scope.compute("int", expression, value, *numbers)

    return rescaled
