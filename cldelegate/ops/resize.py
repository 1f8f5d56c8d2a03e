"""Resampling of images."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index
from cldelegate.codegen.scope import Scope
from cldelegate.graph import Node
from cldelegate.ops.lowering import Coordinates, Lowering
from cldelegate.ops.quantization import round_away, wrapped
from cldelegate.ops.registry import COMMON, operator, require

Positions = TypeVar("Positions", Index, np.ndarray)
Taps = list[tuple[Index, Value]]  # the two neighbours on one axis, with their weights


@dataclass(frozen=True)
class Axis:
    input_size: int
    output_size: int
    aligns_corners: bool
    half_pixel: bool

    @property
    def ratio(self) -> tuple[int, int]:
        """So many steps in the input for so many in the output."""
        ends = self.aligns_corners and self.output_size > 1
        return self.input_size - ends, self.output_size - ends

    @property
    def scale(self) -> np.float32:
        return np.float32(self.ratio[0]) / np.float32(self.ratio[1])

    def real_taps(self, scope: Scope, at: Index) -> Taps:
        centre = "(convert_float$({0}) + 0.5f) * {1} - 0.5f" if self.half_pixel else "convert_float$({0}) * {1}"
        position = scope.compute("float", centre, scope.value_of(at), literal(float(self.scale), "float"))
        lower, upper = (self._inside(scope, f"convert_int$({way}({{0}}))", position) for way in ("floor", "ceil"))
        fraction = scope.compute("float", "{0} - convert_float$({1})", position, lower)
        return self._taps(scope, lower, upper, scope.compute("float", "1.0f - {0}", fraction), fraction)

    def fixed_taps(self, scope: Scope, at: Index) -> Taps:
        """With weights in 1024ths."""
        step = (1024 * self.ratio[0] + self.ratio[1] // 2) // self.ratio[1]
        position = scope.value_of(at * step + (step // 2 - 512) * self.half_pixel)
        lower, upper = (self._inside(scope, f"({{0}} + {up}) >> 10", position) for up in (0, 1023))
        fraction = scope.compute("int", "{0} - ({1} << 10)", position, lower)
        return self._taps(scope, lower, upper, scope.compute("int", "1024 - {0}", fraction), fraction)

    def _inside(self, scope: Scope, expression: str, position: Value) -> Value:
        return scope.compute("int", f"clamp({expression}, 0, {self.input_size - 1})", position)

    def _taps(self, scope: Scope, lower: Value, upper: Value, *weights: Value) -> Taps:
        return list(zip((scope.index_of(x, self.input_size) for x in (lower, upper)), weights, strict=True))

    def nearest(self) -> np.ndarray:
        exact = (np.arange(self.output_size, dtype=np.float32) + np.float32(self.half_pixel / 2)) * self.scale
        return np.minimum(round_away(exact) if self.aligns_corners else exact, self.input_size - 1).astype(np.int32)

    def nearest_by_division(self, at: Positions) -> Positions:
        """The same in exact arithmetic, from which float32 sometimes departs."""
        steps, per = self.ratio
        terms = 2 * steps, steps * self.half_pixel + per * self.aligns_corners, 2 * per
        common = math.gcd(terms[0], terms[2])
        return (at * (terms[0] // common) + terms[1] // common) // (terms[2] // common)


def _axes(node: Node) -> list[Axis]:
    source, output, options = node.input(0), node.output, node.options
    require(len(source.shape) == len(output.shape) == 4 and source.size, "its tensors are not images")
    require(max(*source.shape[1:3], *output.shape[1:3]) < 2**20, "its images are too large")
    flags = bool(options["align_corners"]), bool(options["half_pixel_centers"])
    return [Axis(source.shape[axis], output.shape[axis], *flags) for axis in (1, 2)]


@operator("RESIZE_NEAREST_NEIGHBOR", formats=f"{COMMON} int32 float16 bool")
def resize_nearest(node: Node, lowering: Lowering) -> None:
    source, (rows, columns) = node.input(0), _axes(node)
    if source.shape != node.output.shape and all(
        axis.input_size * axis.output_size < 2**30
        and np.array_equal(axis.nearest(), axis.nearest_by_division(np.arange(axis.output_size)))
        for axis in (rows, columns)
    ):
        lowering.view(
            source,
            node.output,
            lambda at: [at[0], rows.nearest_by_division(at[1]), columns.nearest_by_division(at[2]), at[3]],
        )
    else:
        lowering.alias(lowering.taken(lowering.taken(source, 1, rows.nearest()), 2, columns.nearest()), node.output)


@operator("RESIZE_BILINEAR")
def resize_bilinear(node: Node, lowering: Lowering) -> None:
    source, output, axes = node.input(0), node.output, _axes(node)
    is_real, is_fixed = output.dtype.kind == "f", output.dtype.kind == "i"
    if source.shape == output.shape:
        if is_real:  # neighbours of weight 0 turn an infinity into NaN
            lowering.pointwise([source], output, lambda scope, x: scope.compute("float", "{0} * 0.0f + {0}", x))
        else:
            lowering.alias(source, output)
        return
    if source.shape[1:3] == (1, 1) and not is_real:
        lowering.view(source, output, lambda at: [at[0], 0, 0, at[3]])
        return
    # Float32 may take the weights' product first. For uint8, which works in floats too, that would change results.
    term = "{0} * {1} * {2}" if output.dtype == np.uint8 else "{0} * ({1} * {2})"
    type = "long" if output.dtype == np.int16 else "int" if is_fixed else "float"

    def element(scope: Scope, at: Coordinates) -> Value:
        taps = Axis.fixed_taps if is_fixed else Axis.real_taps
        rows, columns = taps(axes[0], scope, at[1]), taps(axes[1], scope, at[2])
        corners = [(scope.load_at(source, [at[0], y, x, at[3]]), up, side) for x, side in columns for y, up in rows]
        terms = (scope.compute(type, term, *(scope.convert(each, type) for each in corner)) for corner in corners)
        total = functools.reduce(lambda first, second: scope.compute(type, "{0} + {1}", first, second), terms)
        if is_real:
            return total
        rounded = "({0} + (1 << 19) - (({0} < 0) & 1)) >> 20" if is_fixed else "{0} + 0.5f"
        return wrapped(scope, scope.compute("int", f"convert_int$({rounded})", total), output.dtype)

    lowering.formula([source], output, element, loads=4, cost=12 if is_real else 20)
