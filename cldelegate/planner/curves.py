"""Joins 8-bit pointwise operators that are together a function of one tensor into a single table.

MUL(x, LOGISTIC(x)) becomes one look-up of x, with every rounding on the way in its 256 entries.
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

MAY_RAISE = {"DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "SQRT", "RSQRT"}  # for some values, which a table would hide
MAX_OPERATORS = 16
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
    computed_anyway = {*graph.outputs, *(x for node in graph.nodes if not _maps_bytes(node) for x in node.operands)}
    for node in filter(_maps_bytes, graph.nodes):
        operands = {x: curves.get(x) or Curve(x, tables.every_value(x)) for x in tables.varying(node)}
        sources = {each.source for each in operands.values()}
        covered = (*dict.fromkeys(before for each in operands.values() for before in each.nodes), node)
        cost = sum(each.cost for member in covered for each in lowered[member] if isinstance(each, Formula))
        joins, goes_on = cost > LEAST_COST, len(covered) < MAX_OPERATORS and node.output not in computed_anyway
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


def _maps_bytes(node: Node) -> bool:
    if node.op not in POINTWISE or node.op in MAY_RAISE or not is_plain(node):
        return False
    operands = tables.varying(node)
    return bool(operands) and all(
        x.data is None and x.shape == node.output.shape and x.dtype in (np.int8, np.uint8)
        for x in (*operands, node.output)
    )
