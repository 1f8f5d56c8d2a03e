"""Resampling of images."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index
from cldelegate.codegen.scope import Scope
from cldelegate.graph import Node, Tensor
from cldelegate.ops.lowering import Coordinates, Lowering, temporary
from cldelegate.ops.quantization import round_away
from cldelegate.ops.registry import COMMON, operator, require

type Taps = list[tuple[Index, Value]]  # the two neighbours on one axis, with their weights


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

    @property
    def is_dyadic(self) -> bool:
        """Whether its weights are 64ths. LiteRT blends uint8 in floats, which are then as exact as integers."""
        return 32 * self.ratio[0] % self.ratio[1] == 0

    def taps(self, scope: Scope, at: Index, type: str) -> Taps:
        return self._real_taps(scope, at) if type == "float" else self._fixed_taps(scope, at)

    def _real_taps(self, scope: Scope, at: Index) -> Taps:
        centre = "(convert_float$({0}) + 0.5f) * {1} - 0.5f" if self.half_pixel else "convert_float$({0}) * {1}"
        position = scope.compute("float", centre, scope.value_of(at), literal(float(self.scale), "float"))
        lower, upper = (self._inside(scope, f"convert_int$({way}({{0}}))", position) for way in ("floor", "ceil"))
        fraction = scope.compute("float", "{0} - convert_float$({1})", position, lower)
        return self._taps(scope, lower, upper, scope.compute("float", "1.0f - {0}", fraction), fraction)

    def _fixed_taps(self, scope: Scope, at: Index) -> Taps:
        """With weights in 1024ths."""
        step = (1024 * self.ratio[0] + self.ratio[1] // 2) // self.ratio[1]
        position = scope.value_of(at * step + (step // 2 - 512) * self.half_pixel)
        lower, upper = (self._inside(scope, f"({{0}} + {up}) >> 10", position) for up in (0, 1023))
        fraction = scope.compute("int", "{0} - ({1} << 10)", position, lower)
        return self._taps(scope, lower, upper, scope.compute("int", "1024 - {0}", fraction), fraction)

    def _inside(self, scope: Scope, expression: str, position: Value) -> Value:
        return scope.compute("int", f"clamp({expression}, (int$)0, (int$){self.input_size - 1})", position)

    def _taps(self, scope: Scope, lower: Value, upper: Value, *weights: Value) -> Taps:
        return list(zip((scope.index_of(x, self.input_size) for x in (lower, upper)), weights, strict=True))

    def nearest(self) -> np.ndarray:
        exact = (np.arange(self.output_size, dtype=np.float32) + np.float32(self.half_pixel / 2)) * self.scale
        return np.minimum(round_away(exact) if self.aligns_corners else exact, self.input_size - 1).astype(np.int32)

    def nearest_by_division[Positions: (Index, np.ndarray)](self, at: Positions) -> Positions:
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
    is_real = output.dtype.kind == "f"
    type = "float" if is_real else "long" if output.dtype == np.int16 else "int"
    if source.shape == output.shape:
        if is_real:  # neighbours of weight 0 turn an infinity into NaN
            lowering.pointwise([source], output, lambda scope, x: scope.compute("float", "{0} * 0.0f + {0}", x))
        else:
            lowering.alias(source, output)
        return
    if source.shape[1:3] == (1, 1) and not is_real:
        lowering.view(source, output, lambda at: [at[0], 0, 0, at[3]])
        return
    is_ragged = output.shape[3] % lowering.target.vector_width and output.shape[1] >= 2 * source.shape[1]
    if output.dtype == np.uint8 and not all(axis.is_dyadic for axis in axes):
        _blend_corners(lowering, source, output, axes, "float", "{0} * {1} * {2}")
    elif lowering.target.is_cpu and is_ragged:
        _blend_by_axis(lowering, source, output, axes, type)
    else:
        _blend_corners(lowering, source, output, axes, type, "{0} * ({1} * {2})")


def _weighted_sum(scope: Scope, type: str, term: str, factors: Iterable[Sequence[Value]]) -> Value:
    terms = (scope.compute(type, term, *(scope.convert(x, type) for x in each)) for each in factors)
    return functools.reduce(lambda first, second: scope.compute(type, "{0} + {1}", first, second), terms)


def _rounded(scope: Scope, total: Value, output: Tensor) -> Value:
    if output.dtype.kind == "f":
        return total
    rounded = "{0} + 0.5f" if total.type == "float" else "({0} + (1 << 19) - (({0} < 0) & 1)) >> 20"
    return scope.compute("int", f"convert_int$({rounded})", total)


def _blend_corners(lowering: Lowering, source: Tensor, output: Tensor, axes: list[Axis], type: str, term: str) -> None:
    """`term` is of a corner, its row's weight and its column's."""

    def element(scope: Scope, at: Coordinates) -> Value:
        rows, columns = axes[0].taps(scope, at[1], type), axes[1].taps(scope, at[2], type)
        corners = [(scope.load_at(source, [at[0], y, x, at[3]]), up, side) for x, side in columns for y, up in rows]
        return _rounded(scope, _weighted_sum(scope, type, term, corners), output)

    lowering.formula([source], output, element, loads=4, cost=12 if output.dtype.kind == "f" else 18)


def _blend_by_axis(lowering: Lowering, source: Tensor, output: Tensor, axes: list[Axis], type: str) -> None:
    """Widens the few rows of the input first. Blending whole rows then fills vectors, whatever the channels."""
    (images, height, width, channels), partial = output.shape, "float" if type == "float" else "int"

    def across(scope: Scope, at: Coordinates) -> Value:
        taps = [(scope.load_at(source, [*at[:2], x, at[3]]), weight) for x, weight in axes[1].taps(scope, at[2], type)]
        return _weighted_sum(scope, partial, "{0} * {1}", taps)

    wide = temporary((images, source.shape[1], width, channels), f"{partial}32")
    rows = lowering.reshaped(lowering.formula([source], wide, across, 2, 10), (*wide.shape[:2], width * channels))

    def down(scope: Scope, at: Coordinates) -> Value:
        taps = [(scope.load_at(rows, [at[0], y, at[2]]), weight) for y, weight in axes[0].taps(scope, at[1], type)]
        return _rounded(scope, _weighted_sum(scope, type, "{0} * {1}", taps), output)

    tall = temporary((images, height, width * channels), output.dtype)
    lowering.alias(lowering.formula([rows], tall, down, loads=2, cost=8), output)
