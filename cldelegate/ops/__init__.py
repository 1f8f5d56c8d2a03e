"""TFLite's operators, one module for each family, lowered to formulas, scatters and kernels."""

from __future__ import annotations

from cldelegate.codegen.operations import Operation
from cldelegate.codegen.scope import C_TYPES
from cldelegate.codegen.target import Target
from cldelegate.graph import Node
from cldelegate.ops import (  # noqa: F401  (they fill the registry)
    arithmetic,
    conversion,
    convolution,
    gather,
    generate,
    logic,
    normalization,
    padding,
    pooling,
    reduce,
    remap,
    resize,
    scatter,
    sequence,
    slicing,
    unary,
    volume,
    windows,
)
from cldelegate.ops.lowering import Lowering
from cldelegate.ops.registry import REGISTRY, UnsupportedError, require

__all__ = ["REGISTRY", "UnsupportedError", "lower"]

MAX_ELEMENTS = 2**30  # indices are 32-bit, and those into padding reach past the tensor


def lower(node: Node, target: Target, half: bool = False) -> list[Operation]:
    """Raises UnsupportedError. With `half`, convolutions may take their float inputs in half precision."""
    require(node.op in REGISTRY, "there is no kernel for it")
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor is not None]
    for tensor in tensors:
        require(tensor.dtype.name in C_TYPES, f"the device has no {tensor.dtype.name} tensors")
        require(tensor.size or tensor.data is not None, "a tensor is empty")
    lowering = Lowering(target, half)
    entry = REGISTRY[node.op]
    require(entry.format_of(node) in entry.formats, f"it has no {entry.format_of(node)} kernel")
    entry.lower(node, lowering)
    for tensor in [*tensors, *(t for each in lowering.operations for t in (*each.inputs, each.output))]:
        fits = tensor.size <= MAX_ELEMENTS and tensor.nbytes <= target.max_buffer_bytes - 4096
        require(fits, f"a tensor of {tensor.nbytes} bytes is more than the device takes in one buffer")
    return lowering.operations
