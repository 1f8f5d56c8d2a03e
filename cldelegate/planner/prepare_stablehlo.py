"""The rules of StableHLO that LiteRT's kernels rely on, and leave unchecked."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from cldelegate.graph import Node, Tensor
from cldelegate.reader import limits

_ZEROS = itertools.repeat(0)


def _option(node: Node, name: str, default: int) -> Iterable[int]:
    return itertools.chain(node.options[name] or (), itertools.repeat(default))


def spread_fault(
    source: Tensor, fill: Tensor, steps: Iterable[int], before: Iterable[int] = _ZEROS, after: Iterable[int] = _ZEROS
) -> str | None:
    """Of an input with its elements `steps` apart, and then padded or cropped."""
    shape = []
    for size, low, high, step in zip(source.shape, before, after, steps, strict=False):
        if step < 1:
            return "its steps must be positive, or else a gap is negative"
        spread = max((size - 1) * step + 1, 0)
        if spread + min(low, 0) + min(high, 0) < 0:
            return "it crops more than it has"
        shape.append(spread + max(low, 0) + max(high, 0))
    if fault := limits.shape_fault(tuple(shape), source.dtype.itemsize):
        return f"its padded input {fault}"
    return None if fill.size == 1 else "it needs one value to pad with"


def _window(node: Node) -> str | None:
    before, after = (itertools.islice(_option(node, "padding", 0), side, None, 2) for side in (0, 1))
    return spread_fault(node.input(0), node.input(1), _option(node, "base_dilations", 1), before, after)


def _pad(node: Node) -> str | None:
    before, after, gaps = (
        _option(node, name, 0) for name in ("edge_padding_low", "edge_padding_high", "interior_padding")
    )
    return spread_fault(node.input(0), node.input(1), (gap + 1 for gap in gaps), before, after)


def _are_axes(axes: Sequence[int], rank: int) -> bool:
    return len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)


def _slices_fault(node: Node, rank: int, names: Sequence[str]) -> str | None:
    """Of a tensor of this rank that holds a slice of the first input for each vector of indices."""
    window, dropped, indexed = (node.options[name] or () for name in names)
    whole, indices, vector_axis = len(node.input(0).shape), node.input(1).shape, node.options["index_vector_dim"]
    fits = (
        _are_axes(window, rank)
        and _are_axes(dropped, whole)
        and _are_axes(indexed, whole)
        and len(window) + len(dropped) == whole
        and 0 <= vector_axis < len(indices)  # LiteRT reads past the shape for StableHLO's implied last axis
        and len(indexed) == indices[vector_axis]
        and rank - len(window) == len(indices) - 1
    )
    return None if fits else "its axes do not fit its tensors"


def _gather(node: Node) -> str | None:
    names = "offset_dims", "collapsed_slice_dims", "start_index_map"
    sizes, shape = node.options["slice_sizes"] or (), node.input(0).shape
    if len(sizes) != len(shape) or not all(0 <= size <= extent for size, extent in zip(sizes, shape, strict=True)):
        return "its slices do not fit its input"
    if fault := _slices_fault(node, len(node.output.shape), names):
        return fault
    return None if all(sizes[axis] == 1 for axis in node.options[names[1]] or ()) else "it collapses a longer axis"


def _scatter(node: Node) -> str | None:
    names = "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"
    updates, window = node.input(2).shape, node.options[names[0]] or ()
    batches = [size for axis, size in enumerate(node.input(1).shape) if axis != node.options["index_vector_dim"]]
    if batches != [size for axis, size in enumerate(updates) if axis not in window]:
        return "it needs one update for each index"
    return _slices_fault(node, len(updates), names)


STABLEHLO_CHECKS = {
    "STABLEHLO_REDUCE_WINDOW": _window,
    "STABLEHLO_PAD": _pad,
    "STABLEHLO_GATHER": _gather,
    "STABLEHLO_SCATTER": _scatter,
}
