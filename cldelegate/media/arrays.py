"""Gives an array from a file the shape and type of an input, where that cannot change its meaning."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from cldelegate.graph import Shape
from cldelegate.media.ports import Port


def fit_shape(array: np.ndarray, port: Port) -> np.ndarray:
    """Axes of length 1 may come and go and a flat array is folded, but axes never change places."""
    if _long_axes(array.shape) in (_long_axes(port.shape), [port.size]):
        return array.reshape(port.shape)
    for shape in (array.shape, (1, *array.shape), (*array.shape, 1), (1, *array.shape, 1)):
        if len(shape) == len(port.shape) and all(
            length == port.shape[axis] or axis in port.free_axes for axis, length in enumerate(shape)
        ):
            return array.reshape(shape)
    raise ValueError(f"its shape is {list(array.shape)}, which does not fit input {port}; --shape resizes an input")


def fit_table(rows: Sequence[tuple[int, Sequence[str]]], port: Port) -> np.ndarray:
    """Numbers from text, by line. Lines may break anywhere, but a table is never read as its own transpose."""
    fields = [field for _, row in rows for field in row]
    whole = all(field.lstrip("+-").isdecimal() and len(field) < 19 for field in fields)
    numbers = np.array(fields, np.int64 if whole else np.float64)
    uneven = [(line, len(row)) for line, row in rows if len(row) != len(rows[0][1])]
    table = _long_axes((len(rows), len(rows[0][1]))) if rows and not uneven else [numbers.size]
    layout = f" ({table[0]} lines of {table[1]})" if len(table) == 2 else ""
    if numbers.size == port.size:
        if table != table[::-1] == _long_axes(port.shape):
            raise ValueError(f"its rows and columns{layout} are the other way round from those of input {port}")
        return numbers.reshape(port.shape)
    if numbers.size and not uneven:
        with contextlib.suppress(ValueError):
            return fit_shape(numbers.reshape(table), port)
    if uneven:
        layout = f" (line {rows[0][0]} has {len(rows[0][1])}, and line {uneven[0][0]} has {uneven[0][1]})"
    raise ValueError(f"it holds {numbers.size} numbers{layout}, but input {port} needs {port.size}")


def _long_axes(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1]


def fit_type(array: np.ndarray, port: Port, typed: bool = True) -> tuple[np.ndarray, str]:
    """The array in the input's type, and a note of how it was read. `typed` is False for numbers from text."""
    if array.dtype.newbyteorder("=") == port.dtype or array.dtype.kind == port.dtype.kind in "SU":
        return array.astype(array.dtype.newbyteorder("=")), "as it is"
    if array.dtype.kind not in "biuf" or port.dtype.kind not in "biufc":
        raise ValueError(f"it holds {array.dtype.name}, which does not fit input {port}")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(port.dtype)
    fits = np.array_equal(np.isinf(cast), np.isinf(array)) if port.dtype.kind in "fc" else np.array_equal(cast, array)
    if port.scale and _holds_real_values(array, port, fits, typed and array.dtype.kind == "f"):
        return port.stored(array), "real values, quantized"
    if not fits:
        raise ValueError(f"its values ({array.min():g} to {array.max():g}) do not fit input {port}")
    return cast, "stored values" if port.scale else f"as {port.dtype.name}"


def _holds_real_values(array: np.ndarray, port: Port, fits_as_stored: bool, declared_real: bool) -> bool:
    """Numbers for a quantized input are either its stored integers or the real values that those stand for."""
    limits = np.iinfo(port.dtype)
    low, high = port.real(np.array([limits.min - 1, limits.max + 1]))
    inside = (array >= low) & (array <= high)
    if not fits_as_stored:  # a few real values may saturate, as they do in the model itself
        if inside.mean() < 0.5 or np.isnan(array).any():
            raise ValueError(
                f"its values ({array.min():g} to {array.max():g}) do not fit input {port}, "
                f"which stands for {low + port.scale:.4g} to {high - port.scale:.4g}"
            )
        return True
    if inside.all() and not declared_real and not np.array_equal(port.stored(array), array):
        raise ValueError(
            f"its whole numbers may be stored or real values of input {port}; "
            f"give a .npy file of {port.dtype.name} for the first, or of float32 for the second"
        )
    return bool(inside.all())
