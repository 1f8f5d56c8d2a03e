"""Operators that compute each element from the same element of their inputs."""

from __future__ import annotations

from cldelegate.graph import Node
from cldelegate.ops.lowering import Lowering
from cldelegate.ops.quantization import activation_bounds, clamped
from cldelegate.ops.registry import operator, require


@operator("ADD")
def add(node: Node, lowering: Lowering) -> None:
    require(node.output.dtype == "float32", "only float32")
    bounds = activation_bounds(node.options["fused_activation_function"], node.output)
    inputs = [node.input(0), node.input(1)]
    lowering.pointwise(inputs, node.output, lambda s, a, b: clamped(s, s.compute("float", "{0} + {1}", a, b), bounds))
