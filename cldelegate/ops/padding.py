"""Operators that surround or interleave their input with other values."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldelegate.codegen.body import Value
from cldelegate.codegen.index import Index, confined, every, inside, maximum, minimum, ravel, unravel
from cldelegate.codegen.scope import Scope, register_type
from cldelegate.graph import Node, Tensor
from cldelegate.ops.lowering import Coordinates, Lowering
from cldelegate.ops.quantization import zero_of
from cldelegate.ops.registry import ANY, MOST, integers, operator, require


def _leading(borders: Tensor, axes: int) -> list[int]:
    """The first of each pair of paddings or crops."""
    sizes = integers(borders, "borders")
    require(len(sizes) == 2 * axes and all(0 <= size < 2**30 for size in sizes), "its borders are malformed")
    return sizes[::2]


@operator("PAD", "PADV2", formats=MOST)
def pad(node: Node, lowering: Lowering) -> None:
    source, output, fill = node.input(0), node.output, node.optional_input(2)
    before = _leading(node.input(1), len(source.shape))
    require(source.size and (fill is None or fill.size == 1), "its input is empty, or its padding value no scalar")
    if source.shape == output.shape:
        lowering.alias(source, output)
    else:
        lowering.padded_into(source, output, before, zero_of(output) if fill is None else fill)


def _spread(node: Node, lowering: Lowering, fill: Tensor, steps: Sequence[int], before: Sequence[int]) -> None:
    """Element x of the input goes to x * step + before, on each axis."""
    source = node.input(0)
    require(
        len(steps) == len(before) == len(source.shape) and source.size and fill.size == 1, "its shapes do not match"
    )
    require(
        all(0 < step < 2**24 for step in steps) and all(abs(n) < 2**24 for n in before), "its paddings are malformed"
    )

    def element(scope: Scope, at: Coordinates) -> Value:
        parts = [divmod(x - border, step) for x, border, step in zip(at, before, steps, strict=True)]
        filler = scope.load(fill, Index(0))
        value = scope.load_padded(source, [x for x, _ in parts], filler, range(len(at)))
        return scope.select(scope.value_of(every(*(inside(phase, 1) for _, phase in parts))), value, filler)

    lowering.formula([source, fill], node.output, element)


@operator("DILATE", formats=ANY)
def dilate(node: Node, lowering: Lowering) -> None:
    _spread(node, lowering, node.input(2), integers(node.input(1), "dilations"), [0] * len(node.output.shape))


@operator("STABLEHLO_PAD", formats=ANY)
def pad_and_dilate(node: Node, lowering: Lowering) -> None:
    steps = [int(gap) + 1 for gap in node.options["interior_padding"]]
    _spread(node, lowering, node.input(1), steps, [int(border) for border in node.options["edge_padding_low"]])


@operator("MIRROR_PAD", formats=ANY)
def mirror_pad(node: Node, lowering: Lowering) -> None:
    source, repeats_edge = node.input(0), node.options["mode"]
    before = _leading(node.input(1), len(source.shape))

    def origin(at: Coordinates) -> Coordinates:
        mirrored = []
        for x, extent, padding in zip(at, source.shape, before, strict=True):
            x -= padding
            if x.low < 0 or x.high >= extent:
                x = confined(minimum(maximum(x, -x - repeats_edge), 2 * extent - 2 + repeats_edge - x), extent)
            mirrored.append(x)
        return mirrored

    lowering.view(source, node.output, origin)


def _blocks(node: Node, spatial: Tensor, batched: Tensor) -> tuple[list[int], list[int], list[int]]:
    """The block, the leading borders, and the shape that `batched` has in place of its first axis."""
    block = integers(node.input(1), "block")
    fits = len(spatial.shape) == len(batched.shape) == len(block) + 2 and min(block, default=0) > 0
    require(fits and batched.shape[0] == math.prod(block) * spatial.shape[0], "its block does not match its shapes")
    return block, _leading(node.input(2), len(block)), [*block, spatial.shape[0]]


@operator("SPACE_TO_BATCH_ND", formats=ANY)
def space_to_batch(node: Node, lowering: Lowering) -> None:
    source, output, zero = node.input(0), node.output, zero_of(node.output)
    block, before, batches = _blocks(node, source, output)

    def element(scope: Scope, at: Coordinates) -> Value:
        *phases, image = unravel(at[0], batches)
        position = (x * n + phase - border for x, n, phase, border in zip(at[1:-1], block, phases, before, strict=True))
        fill = scope.number(zero, register_type(output), output)
        return scope.load_padded(source, [image, *position, at[-1]], fill, range(1, len(block) + 1))

    lowering.formula([source], output, element, cost=1)


@operator("BATCH_TO_SPACE_ND", formats=ANY)
def batch_to_space(node: Node, lowering: Lowering) -> None:
    source, output = node.input(0), node.output
    block, before, batches = _blocks(node, output, source)
    sizes = zip(output.shape[1:-1], before, source.shape[1:-1], block, strict=True)
    require(all(kept + border <= extent * n for kept, border, extent, n in sizes), "it crops more than there is")

    def origin(at: Coordinates) -> Coordinates:
        parts = [divmod(x + border, n) for x, border, n in zip(at[1:-1], before, block, strict=True)]
        return [ravel([*(phase for _, phase in parts), at[0]], batches), *(x for x, _ in parts), at[-1]]

    lowering.view(source, output, origin)
