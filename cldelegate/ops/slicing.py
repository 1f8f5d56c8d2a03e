"""Operators that take evenly spaced parts of their input."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldelegate.codegen.body import Value
from cldelegate.codegen.index import Index
from cldelegate.codegen.scope import Scope
from cldelegate.graph import Node, Tensor
from cldelegate.ops.gather import checked_index
from cldelegate.ops.lowering import Coordinates, Lowering, temporary
from cldelegate.ops.registry import ANY, COMMON, MOST, NUMBERS, axis_of, integers, operator, require


def _take(lowering: Lowering, source: Tensor, ranges: Sequence[range], output: Tensor) -> None:
    """One range for each of the source's axes."""
    shape = [len(each) for each in ranges]
    require(len(shape) == len(source.shape) and math.prod(shape) == output.size, "its shapes do not match")
    if not output.size:
        return
    pairs = list(zip(ranges, source.shape, strict=True))
    require(all(0 <= each[0] < extent and 0 <= each[-1] < extent for each, extent in pairs), "it reaches outside")
    if any(each != range(extent) for each, extent in pairs):

        def origin(at: Coordinates) -> Coordinates:
            return [x * each.step + each.start for x, each in zip(at, ranges, strict=True)]

        source = lowering.view(source, temporary(shape, source.dtype), origin)
    lowering.alias(source, output)


@operator("SLICE", formats=ANY)
def plain_slice(node: Node, lowering: Lowering) -> None:
    (source, begin, size), output = node.operands, node.output
    require(begin.size == len(source.shape) == len(output.shape), "its shapes do not match")
    sizes = integers(size, "size")
    if begin.data is not None:
        starts = zip(integers(begin, "start"), sizes, source.shape, strict=True)
        _take(lowering, source, [range(start, end if n == -1 else start + n) for start, n, end in starts], output)
        return
    require(tuple(sizes) == output.shape, "only a run tells its size")
    room = [extent - n + 1 for extent, n in zip(source.shape, sizes, strict=True)]
    require(min(room) > 0, "it reaches outside")

    def element(scope: Scope, at: Coordinates) -> Value:
        starts = (checked_index(scope, node, scope.load(begin, Index(axis)), n) for axis, n in enumerate(room))
        return scope.load_at(source, [x + start for x, start in zip(at, starts, strict=True)])

    lowering.formula([source, begin], output, element)


@operator("STRIDED_SLICE", formats=ANY)
def strided_slice(node: Node, lowering: Lowering) -> None:
    source, options = node.input(0), node.options
    begins, ends, strides = (integers(tensor, "bounds") for tensor in node.operands[1:])
    require(len(begins) == len(ends) == len(strides) and all(strides), "its bounds or strides are malformed")

    def has(mask: str, position: int) -> bool:
        return bool(options[f"{mask}_mask"] >> position & 1)

    entries = [i for i in range(len(begins)) if has("ellipsis", i) or not has("new_axis", i)]
    ranges: list[range] = []
    for i in entries:
        if has("ellipsis", i):
            ranges += map(range, source.shape[len(ranges) :][: max(len(source.shape) - len(entries) + 1, 0)])
            continue
        require(len(ranges) < len(source.shape), "it has more bounds than axes")
        whole, begin = range(source.shape[len(ranges)]), None if has("begin", i) else begins[i]
        rest = whole[begin :: strides[i]]
        end = None if has("end", i) else ends[i] + rest.start * options["offset"]
        ranges.append(rest[:1] if has("shrink_axis", i) else whole[begin : end : strides[i]])
    _take(lowering, source, [*ranges, *map(range, source.shape[len(ranges) :])], node.output)


@operator("REVERSE_V2", formats=MOST)
def reverse(node: Node, lowering: Lowering) -> None:
    source = node.input(0)
    axes = {axis_of(axis, len(source.shape)) for axis in integers(node.input(1), "axes")}
    ranges = [range(extent)[:: -1 if axis in axes else 1] for axis, extent in enumerate(source.shape)]
    _take(lowering, source, ranges, node.output)


@operator("SPLIT", "SPLIT_V", formats=NUMBERS)
@operator("UNPACK", formats=f"{COMMON} int32 float16 bool")
def split(node: Node, lowering: Lowering) -> None:
    source = node.input(1 if node.op == "SPLIT" else 0)
    if node.op == "UNPACK":
        axis = node.options["axis"]
    else:
        axis = integers(node.input(0 if node.op == "SPLIT" else 2), "axis")[0]
    axis, start = axis_of(axis, len(source.shape)), 0
    for output in node.outputs:
        ranges = [range(extent) for extent in source.shape]
        ranges[axis] = range(start, start := start + output.size * source.shape[axis] // source.size)
        _take(lowering, source, ranges, output)
