"""Operators that rearrange, repeat or join their inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cldelegate.codegen.index import Index
from cldelegate.codegen.operations import Scatter
from cldelegate.graph import Node, Tensor
from cldelegate.ops import tables
from cldelegate.ops.lowering import Coordinates, Lowering, temporary
from cldelegate.ops.quantization import grid
from cldelegate.ops.registry import ANY, MOST, NUMBERS, axis_of, integers, operator, require


@operator("RESHAPE", "SQUEEZE", "EXPAND_DIMS", formats=ANY)
def reshape(node: Node, lowering: Lowering) -> None:
    lowering.alias(node.input(0), node.output)


def _permute(lowering: Lowering, source: Tensor, shape: Sequence[int], order: Sequence[int], output: Tensor) -> None:
    """Transposes `source`, seen as `shape`. Axes that stay together are joined, which makes vectors longer."""
    require(math.prod(shape) == source.size == output.size, "its shapes do not match")
    moving = [axis for axis in order if shape[axis] > 1]
    groups: list[list[int]] = []
    for axis in moving:
        if groups and sorted(moving).index(axis) == sorted(moving).index(groups[-1][-1]) + 1:
            groups[-1].append(axis)
        else:
            groups.append([axis])
    if len(groups) > 1:
        order = [sorted(groups).index(group) for group in groups]
        source = lowering.reshaped(source, [math.prod(shape[axis] for axis in group) for group in sorted(groups)])
        if order[-1] == len(order) - 1:  # whole rows move, which the producer's store does as fast as any other
            moved = temporary([source.shape[axis] for axis in order], source.dtype)
            source = lowering.scatter(source, moved, lambda at: [at[axis] for axis in order])
        else:
            source = lowering.transposed(source, order)
    lowering.alias(source, output)


@operator("TRANSPOSE", formats=ANY)
def transpose(node: Node, lowering: Lowering) -> None:
    source = node.input(0)
    order = [axis_of(axis, len(source.shape)) for axis in integers(node.input(1), "permutation")]
    require(sorted(order) == list(range(len(source.shape))), "its axes are no permutation")
    _permute(lowering, source, source.shape, order, node.output)


@operator("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", formats="float32 int8 uint8 int32 int64")
def move_blocks(node: Node, lowering: Lowering) -> None:
    source, block, to_space = node.input(0), node.options["block_size"], node.op == "DEPTH_TO_SPACE"
    images, height, width, depth = (source if to_space else node.output).shape
    require(block > 0, "its block is empty")
    middle = (width, block) if to_space else (block, width)
    _permute(lowering, source, (images * height, *middle, depth // block), (0, 2, 1, 3), node.output)


@operator("TILE", "BROADCAST_TO", formats=ANY)
def repeat(node: Node, lowering: Lowering) -> None:
    source, output = node.input(0), node.output

    def origin(at: Coordinates) -> Coordinates:
        return [x % extent for x, extent in zip(at[len(at) - len(source.shape) :], source.shape, strict=True)]

    if source.size == output.size:
        lowering.alias(source, output)
    else:
        lowering.view(source, output, origin)


@operator("CONCATENATION", formats=f"{MOST} uint32")
@operator("PACK", formats=f"{NUMBERS} uint32")
def join(node: Node, lowering: Lowering) -> None:
    output = node.output
    require(not node.options.get("fused_activation_function"), "it has a fused activation")
    rows = math.prod(output.shape[: axis_of(node.options["axis"], len(output.shape))])
    parts = [_in_scale_of(output, part, lowering) for part in node.operands if part.size]
    require(sum(part.size for part in parts) == output.size, "its shapes do not match")
    if len(parts) == 1:
        lowering.alias(parts[0], output)
        return
    start = 0
    for part in parts:
        require(part.size % rows == 0, "its shapes do not match")

        def destination(index: Index, start: int = start, length: int = part.size // rows) -> Index:
            row, column = divmod(index, length)
            return row * (output.size // rows) + column + start

        lowering.add(Scatter((lowering.reshaped(part, (rows, part.size // rows)),), output, destination))
        start += part.size // rows


def _in_scale_of(output: Tensor, part: Tensor, lowering: Lowering) -> Tensor:
    """Only a uint8 concatenation rescales its inputs."""
    if output.dtype != np.uint8 or not (part.quantization or output.quantization):
        return part
    if grid(part).same_as(grid(output)):
        return part
    rescaled = temporary(part.shape, part.dtype)
    rescaled.quantization = output.quantization
    alone = Node("CONCATENATION", [part], [rescaled], {"axis": 0, "fused_activation_function": 0})
    if part.data is not None:
        unknown = replace(alone, inputs=[replace(part, data=None)])
        return Tensor.constant(tables.results(unknown, [tables.every_value(part)])[part.data])
    tables.tabulate(alone, lowering, grid(part).scale / grid(output).scale)
    return rescaled
