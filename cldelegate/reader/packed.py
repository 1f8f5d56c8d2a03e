"""Weights of fewer than eight bits, and weights with a scale for each block."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from cldelegate.graph import Node, Steps, Tensor, opaque_type
from cldelegate.reader import limits
from cldelegate.reader.source import Source, union_member
from cldelegate.schema import tflite

PACKED_TYPES = {opaque_type(name): name for name in ("INT4", "INT2", "UINT4")}
UNREADABLE = opaque_type("ENCODED")  # weights that only LiteRT decodes, from the file itself


def unpacked(tensor: Tensor) -> Tensor:
    """Widens to eight bits. Values are packed from the lowest bits up, with no padding between rows."""
    if tensor.dtype not in PACKED_TYPES or tensor.data is None:
        return tensor
    name = PACKED_TYPES[tensor.dtype]
    bits = tflite.OPAQUE_BITS[name]
    at_top = tensor.data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    values = at_top.view(np.uint8 if name == "UINT4" else np.int8) >> (8 - bits)
    data = values.reshape(-1)[: tensor.size].reshape(tensor.shape)
    return replace(tensor, dtype=data.dtype, data=data, index=None)


def expand_blocks(source: Source, quantizations: dict[Tensor, Any], tensors: list[Tensor], nodes: list[Node]) -> None:
    """Turns each tensor whose quantization is not of the plain kind into float32, or else leaves it to LiteRT."""
    needed_as_stored = {
        tensor
        for node in nodes
        for position, tensor in enumerate(node.inputs)
        if (position, node.op) not in ((1, "FULLY_CONNECTED"), (1, "EMBEDDING_LOOKUP"))
        or any(output.dtype != np.float32 for output in node.outputs)
    }
    fits_memory = 4 * sum(tensor.size for tensor in quantizations) <= limits.MAX_EXPANDED_BYTES
    for tensor, table in quantizations.items():
        if tensor.data is None or (details := table.Details()) is None:
            raise ValueError(f"tensor {tensor.index}: blockwise or multi-axis quantization needs constant data")
        scales = None
        if table.DetailsType() == tflite.bindings.QuantizationDetails.BlockwiseQuantization:
            scales = _block_scales(union_member(details, tflite.bindings.BlockwiseQuantization), tensor, tensors)
        values = unpacked(tensor).data if scales is not None and fits_memory else None
        if scales is None or values is None or values.dtype != np.int8 or tensor in needed_as_stored:
            tensor.dtype, source.litert_only = UNREADABLE, "blockwise or multi-axis quantization"
        else:
            source.spend("bytes of expanded weights", 4 * tensor.size, limits.MAX_EXPANDED_BYTES)
            tensor.data = (values.reshape(scales.size, -1) * scales[:, None]).reshape(tensor.shape)
            tensor.dtype, tensor.steps = tensor.data.dtype, Steps(values, scales)


def _block_scales(details: Any, tensor: Tensor, tensors: list[Tensor]) -> np.ndarray | None:
    """One scale for each run of values in a row. None for the forms with zero points or other blocks."""
    index, block = details.Scales(), details.BlockSize()
    if not (0 <= index < len(tensors) and -1 <= details.ZeroPoints() < len(tensors)):
        raise ValueError(f"tensor {tensor.index}: the index of its block scales or zero points is out of range")
    if details.ZeroPoints() > 0 or details.BlockShapeLength():
        return None
    scales = tensors[index].data
    if scales is None or scales.dtype.kind != "f" or block < 1 or scales.size * block != tensor.size or not scales.size:
        raise ValueError(f"tensor {tensor.index}: it does not have one scale for each block of {block}")
    if not np.isfinite(scales).all():
        raise ValueError(f"tensor {tensor.index}: its quantization scales must be finite")
    return scales.astype(np.float32).ravel()
