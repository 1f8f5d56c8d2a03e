"""The two transforms of Winograd's convolution, between which a 3x3 window is a plain product at each of a few points.

A square patch of the output is a row: [patches, points, channels] on the side of the product.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cldelegate.codegen.body import Value, literal
from cldelegate.codegen.index import Index, every, inside, minimum, ravel, unravel
from cldelegate.codegen.scope import Scope
from cldelegate.graph import Tensor
from cldelegate.workloads.addressing import Window, filled, padded_address
from cldelegate.workloads.sweep import Effort, Sweep, ceil_div

# For each side of a patch. With infinity, these are where the polynomials are evaluated. Near 1 they round least.
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
FEWEST_CHANNELS = 8


@dataclass(frozen=True)
class Patches:
    window: Window
    side: int

    @property
    def counts(self) -> tuple[int, ...]:
        return self.window.images, *(ceil_div(size, self.side) for size in self.window.output_size)

    @property
    def count(self) -> int:
        return int(np.prod(self.counts))

    @property
    def points(self) -> int:
        return (self.side + 2) ** 2

    @functools.cached_property
    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Along one axis: from inputs to points, from weights to points, and from points to outputs."""
        points = np.array(POINTS[self.side], np.float64)
        others = [np.poly(np.delete(points, i)) for i in range(points.size)]
        inputs = np.array([*(np.append(each[::-1], 0) for each in others), np.poly(points)[::-1]])
        weights = np.vander(points, 3, True) / np.array(list(map(np.polyval, others, points)))[:, None]
        outputs = np.vander(points, self.side, True)
        return inputs, np.vstack([weights, np.eye(3)[-1]]), np.vstack([outputs, np.eye(self.side)[-1]]).T

    def corner(self, patch: Index) -> tuple[Index, list[Index], list[Index]]:
        """The image, the first output on each axis, and the outputs by which it overlaps the patch before it."""
        image, *cells = unravel(patch, self.counts)
        starts = [minimum(x * self.side, n - self.side) for x, n in zip(cells, self.window.output_size, strict=True)]
        return image, starts, [cell * self.side - start for cell, start in zip(cells, starts, strict=True)]


def worthwhile_patches(window: Window, depth: int) -> Patches | None:
    """The patches with which a CPU is fastest, if any beat the direct product."""
    is_plain = (window.kernel, window.strides, window.dilations, window.batches) == ((3, 3), (1, 1), (1, 1), 1)
    if not is_plain or min(depth, window.columns) < FEWEST_CHANNELS:
        return None

    def cycles(patches: Patches | None) -> float:
        """Transformed weights are more, and a small image spends longer fetching than using them."""
        rows, points = (patches.count, patches.points) if patches else (window.rows, window.taps)
        transforms = rows * (ceil_div(depth, 16) + ceil_div(window.columns, 16)) * 5 if patches else 0
        return points * ((rows / 32 + 1) * depth * window.columns + transforms)

    return min([None, *(Patches(window, side) for side in POINTS if side <= min(window.output_size))], key=cycles)


def _transformed(scope: Scope, matrix: np.ndarray, square: Sequence[Sequence[Value]]) -> list[Value]:
    """matrix x square x the matrix's transpose, row by row."""

    def combined(factors: np.ndarray, values: Sequence[Value]) -> Value:
        terms = sorted(((x, value) for x, value in zip(factors, values, strict=True) if x), key=lambda x: x[0] != 1)
        total = scope.compute("float", "{0} * {1}", terms[0][1], literal(terms[0][0], "float"))
        for factor, value in terms[1:]:
            total = scope.compute("float", "fma({0}, {1}, {2})", value, literal(factor, "float"), total)
        return total

    across = [[combined(factors, line) for factors in matrix] for line in square]
    columns = [[combined(factors, column) for factors in matrix] for column in zip(*across, strict=True)]
    return [value for line in zip(*columns, strict=True) for value in line]


class _Transform(Sweep):
    kind = "winograd"

    def __init__(self, inputs: tuple[Tensor, ...], output: Tensor, patches: Patches, columns: int) -> None:
        super().__init__(inputs, output)
        self.patches, self.rows, self.columns = patches, patches.count, columns
        self.operations = 10 * self.rows * patches.points * columns

    @property
    def signature(self) -> str:
        return f"{self.template.removesuffix('.cl')} {self.rows}x{self.patches.points}x{self.columns}"

    def effort(self, run: int, spread: int, width: int) -> Effort:
        return Effort(7 * self.patches.points, 2 * self.patches.points)


class InputTransform(_Transform):
    template = "winograd_input.cl"

    def __init__(self, source: Tensor, patches: Patches) -> None:
        output = Tensor((patches.count, patches.points, source.shape[3]), source.dtype)
        super().__init__((source,), output, patches, source.shape[3])
        self.inputs_per_output = patches.side**2 / patches.points

    @property
    def stored_itemsize(self) -> int:
        return 4 * self.patches.points

    def results(self, scope: Scope, patch: Index, column: Index) -> list[tuple[Index, Value]]:
        (source,), window, reach = self.inputs, self.patches.window, self.patches.side + 2
        image, corner, _ = self.patches.corner(patch)
        padding = filled(reach * self.columns, 0, source.dtype)

        def load(down: int, across: int) -> Value:
            y, x = window.input_position(0, corner[0], down), window.input_position(1, corner[1], across)
            index = ravel([image, y, x, column.at_lane(0)], source.shape)
            exists = every(inside(y, source.shape[1]), inside(x, source.shape[2]))
            address = padded_address(scope, source, index, exists, padding, across * self.columns)
            return scope.bind(address.read("float", column.width, 4), "float", column.width)

        square = [[load(down, across) for across in range(reach)] for down in range(reach)]
        values = _transformed(scope, self.patches.matrices[0], square)
        return [(ravel([patch, point, column], self.output.shape), value) for point, value in enumerate(values)]


class OutputTransform(_Transform):
    """`source` and `weights`, as [3, 3, depth, columns], serve the patches that must be computed directly."""

    template = "winograd_output.cl"
    keeps_rows = False

    def __init__(
        self, products: Tensor, source: Tensor, weights: Tensor, bias: Tensor | None, output: Tensor, patches: Patches
    ) -> None:
        inputs = tuple(x for x in (products, source, weights, bias) if x is not None)
        super().__init__(inputs, output, patches, output.shape[3])
        self.row_input, self.source, self.weights, self.bias = products, source, weights, bias
        self.inputs_per_output = patches.points / patches.side**2

    @property
    def stored_itemsize(self) -> int:
        return 4 * self.patches.side**2

    def sums(self, scope: Scope, patch: Index, column: Index) -> list[Value]:
        reach = self.patches.side + 2
        points = [scope.load_at(self.inputs[0], [patch, point, column]) for point in range(reach * reach)]
        square = [points[start : start + reach] for start in range(0, len(points), reach)]
        return _transformed(scope, self.patches.matrices[2], square)
