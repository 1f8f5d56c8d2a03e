"""Joins pointwise operators that are together a function of one quantized tensor into a single table.

MUL(x, LOGISTIC(x)) becomes one look-up of an 8-bit x, with every rounding on the way in its 256 entries. A detour
through floats, as in QUANTIZE(ELU(DEQUANTIZE(x))), always does, since only then does it round exactly as LiteRT's.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from cldelegate import litert
from cldelegate.codegen.operations import Formula, Operation
from cldelegate.codegen.target import Target
from cldelegate.graph import Graph, Node, Tensor
from cldelegate.ops import tables
from cldelegate.ops.lowering import Lowering
from cldelegate.planner.rewrites.editor import POINTWISE, is_plain

MAY_RAISE = {"DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "SQRT", "RSQRT"}  # for some integers, which a table would hide
BYTES, DETOUR_TYPES = {"int8", "uint8"}, {"int8", "uint8", "int16", "float32"}
MAX_OPERATORS = MAX_DETOUR = 16
LEAST_COST = 2 * tables.LOOK_UP_COST  # where a look-up takes a load for each lane, it is dearer than it counts as


@dataclass(frozen=True)
class Curve:
    source: Tensor
    values: np.ndarray  # for each value of `source`
    nodes: tuple[Node, ...] = ()


def joined_curves(
    graph: Graph, lowered: Mapping[Node, list[Operation]], target: Target
) -> Iterator[tuple[Node, Node, list[Operation]]]:
    """Each node that a table does better, with a node that stands for all it covers, and the new operations."""
    curves: dict[Tensor, Curve] = {}
    members = dict.fromkeys(filter(_can_join, graph.nodes))
    computed_anyway = {*graph.outputs, *(x for node in graph.nodes if node not in members for x in node.operands)}
    continued = {x for node in members for x in node.operands if _is_float(x) or x not in computed_anyway}
    for node in members:
        if any(_is_float(x) and x not in curves for x in tables.varying(node)):
            continue
        operands = {x: curves.get(x) or Curve(x, tables.every_value(x)) for x in tables.varying(node)}
        sources = {each.source for each in operands.values()}
        covered = (*dict.fromkeys(before for each in operands.values() for before in each.nodes), node)
        cost = sum(each.cost for member in covered for each in lowered[member] if isinstance(each, Formula))
        joins = not _is_float(node.output) and (cost > LEAST_COST or any(map(_is_float, operands)))
        goes_on = len(covered) < MAX_OPERATORS + MAX_DETOUR * _is_float(node.output) and node.output in continued
        if len(sources) > 1 or not (joins or goes_on):
            continue
        try:
            (values,) = litert.evaluate(node, {x: each.values for x, each in operands.items()})
        except RuntimeError:
            continue
        curve = Curve(sources.pop(), values.reshape(-1), covered)
        if goes_on:
            curves[node.output] = curve
        if joins:
            names = tuple(name for member in covered for name in member.stands_for)
            joined, lowering = replace(node, inputs=[curve.source], stands_for=names), Lowering(target, False)
            tables.as_table(joined, lowering, curve.values)
            yield node, joined, lowering.operations


def _is_float(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "f"


def _can_join(node: Node) -> bool:
    if node.op not in POINTWISE or not is_plain(node) or not (operands := tables.varying(node)):
        return False
    types = {x.dtype.name for x in (*operands, node.output)}
    has_fitting_types = types <= DETOUR_TYPES if "float32" in types else types <= BYTES and node.op not in MAY_RAISE
    return has_fitting_types and all(x.data is None and x.shape == node.output.shape for x in operands)
