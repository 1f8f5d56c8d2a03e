"""The largest models that are accepted. docs/limits.md lists them for users."""

from __future__ import annotations

import math

from cldelegate.graph import Shape

MAX_OPERATORS = 100_000
MAX_TENSORS = 400_000
MAX_SUBGRAPHS = 4096
MAX_NESTING = 16
MAX_OPERANDS = 16_384
MAX_RANK = 16
MAX_ELEMENTS = 2**31 - 1
MAX_TENSOR_BYTES = 2**32
MAX_EXPANDED_BYTES = 2**31  # constants that are made at load, beyond those in the file
MAX_LOOP_TURNS = 2**22  # of a WHILE whose count follows from constants
MAX_STEP = 2**15 - 1  # a convolution's stride or dilation, which LiteRT keeps in 16 bits
MAX_WINDOW = 2**24  # a pooling window or its stride


def check_count(what: str, count: int, limit: int) -> int:
    if count > limit:
        raise ValueError(f"{count:,} {what} are more than the limit of {limit:,}")
    return count


def shape_fault(shape: Shape, itemsize: int) -> str | None:
    """What is wrong with a shape, as the end of a sentence about its tensor."""
    if len(shape) > MAX_RANK:
        return f"has rank {len(shape)}, above the limit of {MAX_RANK}"
    if min(shape, default=0) < 0:
        return f"has a negative size in its shape {list(shape)}"
    # An empty tensor's other sizes are still multiplied, to get strides.
    elements = math.prod(filter(None, shape))
    if elements > MAX_ELEMENTS or elements * itemsize > MAX_TENSOR_BYTES:
        return f"has shape {list(shape)}, above the limit of {MAX_ELEMENTS:,} elements or {MAX_TENSOR_BYTES:,} bytes"
    return None
