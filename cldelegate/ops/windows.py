"""StableHLO's window over any axes, which is what PyTorch's 3-D and dilated pools become."""

from __future__ import annotations

import math

from cldelegate.codegen.body import Value
from cldelegate.codegen.index import Index, unravel
from cldelegate.codegen.operations import Formula
from cldelegate.codegen.scope import Scope
from cldelegate.graph import Node
from cldelegate.ops.lowering import Lowering
from cldelegate.ops.reduce import fold_in_order
from cldelegate.ops.registry import operator, require

# How many numbers each has for an axis.
WINDOW_OPTIONS = {"window_dimensions": 1, "window_strides": 1, "window_dilations": 1, "base_dilations": 1, "padding": 2}
# In LiteRT's comparisons a NaN displaces all before it, and then gives way, so the order of the taps counts.
BODIES = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), "{0} + {1}"),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), "{0} * {1}"),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM"), "{0} >= {1} ? {0} : {1}"),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM"), "{0} <= {1} ? {0} : {1}"),
}


def has_whole_window(node: Node) -> bool:
    rank = len(node.input(0).shape)
    return all(len(node.options[name] or ()) == count * rank for name, count in WINDOW_OPTIONS.items())


@operator("STABLEHLO_REDUCE_WINDOW", formats="float32")
def reduce_window(node: Node, lowering: Lowering) -> None:
    (source, start), output, body = node.operands, node.output, node.subgraphs["body_subgraph_index"][0].nodes
    require(len(body) == 1 and body[0].op in BODIES, "its body is not a sum, a product, a maximum or a minimum")
    require(has_whole_window(node), "its options leave out an axis")
    sizes, strides, dilations, spreads, padding = (node.options[name] for name in WINDOW_OPTIONS)
    require(set(spreads) == {1}, "it dilates its input")
    require(max(map(abs, (*strides, *dilations, *padding))) < 2**24, "its window is malformed")
    require(start.size and (taps := math.prod(sizes)) <= source.size * 64, "its window is mostly padding")

    def value(scope: Scope, index: Index) -> Value:
        first, at = scope.load(start, Index(0)), unravel(index, output.shape)

        def joined(total: Value, *tap: Index) -> Value:
            place = [at[axis] * strides[axis] + k * dilations[axis] - padding[2 * axis] for axis, k in enumerate(tap)]
            return scope.compute(
                "float", BODIES[body[0].op], total, scope.load_padded(source, place, first, range(len(at)))
            )

        return fold_in_order(scope, first.widened(index.width), sizes, joined)

    lowering.add(Formula((source, start), output, value, loads=taps, cost=2 * taps))
