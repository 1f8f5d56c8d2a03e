"""Expands sparse constants."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cldelegate.graph import Tensor
from cldelegate.reader import limits
from cldelegate.reader.source import Source, union_member
from cldelegate.schema.tflite import bindings

_INDEX_VECTORS = {
    bindings.SparseIndexVector.Int32Vector: bindings.Int32Vector,
    bindings.SparseIndexVector.Uint16Vector: bindings.Uint16Vector,
    bindings.SparseIndexVector.Uint8Vector: bindings.Uint8Vector,
}


def densify(source: Source, sparsity: Any, tensor: Tensor, stored: np.ndarray) -> np.ndarray:
    """Walks the levels, each dense or compressed, keeping the flat position of every entry reached so far."""
    source.spend("bytes of expanded weights", tensor.nbytes, limits.MAX_EXPANDED_BYTES)
    order = source.small_vector(sparsity, "TraversalOrder").tolist()
    blocked_axes = source.small_vector(sparsity, "BlockMap").tolist()
    rank = len(tensor.shape)
    if (
        sorted(order) != list(range(rank + len(blocked_axes)))
        or sparsity.DimMetadataLength() != len(order)
        or len(set(blocked_axes) & set(range(rank))) != len(blocked_axes)
    ):
        raise ValueError("its sparse traversal order or block map does not fit its shape")
    levels = [sparsity.DimMetadata(position) for position in range(len(order))]
    extents = list(tensor.shape)
    strides = [math.prod(tensor.shape[axis + 1 :]) for axis in range(rank)]
    for axis in blocked_axes:
        block = levels[order.index(len(extents))].DenseSize()
        if block < 1 or extents[axis] % block:
            raise ValueError(f"its sparse blocks of {block} do not divide axis {axis}")
        extents.append(block)
        strides.append(strides[axis])
        extents[axis] //= block
        strides[axis] *= block

    positions = np.zeros(1, np.int32)
    for level, axis in zip(levels, order, strict=True):
        if level.Format() == bindings.DimensionType.DENSE:
            if level.DenseSize() != extents[axis]:
                raise ValueError(
                    f"a dense level of its sparse format has {level.DenseSize()} of {extents[axis]} entries"
                )
            source.spend("sparse entries", positions.size * extents[axis], limits.MAX_EXPANDED_BYTES // 4)
            positions = np.add.outer(positions, np.arange(extents[axis], dtype=np.int32) * strides[axis]).ravel()
            continue
        segments = _index_vector(source, level.ArraySegmentsType(), level.ArraySegments())
        indices = _index_vector(source, level.ArrayIndicesType(), level.ArrayIndices())
        counts = np.subtract(segments[1:], segments[:-1], dtype=np.int64)
        if (
            segments.size != positions.size + 1
            or (segments[0], segments[-1]) != (0, indices.size)
            or np.any(counts < 0)
            or np.any((indices < 0) | (indices >= extents[axis]))
        ):
            raise ValueError("its sparse segments or indices are out of range")
        positions = np.repeat(positions, counts) + indices * strides[axis]

    needed = positions.size * tensor.dtype.itemsize
    if stored.size < needed:
        raise ValueError(f"its buffer has {stored.size} bytes, but its sparse entries need {needed}")
    dense = np.zeros(tensor.size, tensor.dtype)
    dense[positions] = stored[:needed].view(tensor.dtype)
    return dense.reshape(tensor.shape)


def _index_vector(source: Source, kind: int, table: Any) -> np.ndarray:
    if table is None or kind not in _INDEX_VECTORS:
        raise ValueError("a compressed level of its sparse format has no indices")
    return source.small_vector(union_member(table, _INDEX_VECTORS[kind]), "Values").astype(np.int32)
