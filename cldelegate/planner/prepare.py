"""From a file's subgraph to a graph for one set of input shapes: true shapes, folded constants, explicit state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cldelegate import litert
from cldelegate.graph import Graph, Model, Node, Shape, Tensor
from cldelegate.planner import prepare_loops, prepare_shapes
from cldelegate.planner.nodes import is_pure, reshape, without_dead_nodes
from cldelegate.planner.prepare_aborts import check_for_litert
from cldelegate.planner.prepare_state import VariableTracker, variable_plan
from cldelegate.planner.prepare_weights import ExpandedWeights, normalized
from cldelegate.reader import limits
from cldelegate.reader.packed import UNREADABLE

# A constant may outgrow what it is made from by this much. Beyond it, computing is cheaper than storing.
_FOLDED_GROWTH_BYTES = 2**24


def prepare(model: Model, subgraph: int, shapes: Sequence[Shape], preserve_all: bool = False) -> Graph:
    """Raises RuntimeError, naming the operator, where the shapes do not fit.

    With `preserve_all`, every computed tensor of the file follows the subgraph's own outputs.
    Resource operators remain only where their variables cannot become `Graph.variables`.
    """
    source = model.subgraphs[subgraph]
    for tensor in (*source.inputs, *source.outputs):
        if tensor.dtype.kind == "V":
            raise RuntimeError(f"tensor {tensor.index} is an input or output, but NumPy has no {tensor.type_name}")
    bound: dict[Tensor, Tensor] = {}
    for tensor, shape in zip(source.inputs, shapes, strict=True):
        if fault := limits.shape_fault(tuple(shape), tensor.dtype.itemsize):
            raise RuntimeError(f"input tensor {tensor.index} {fault}")
        bound[tensor] = replace(tensor, shape=tuple(shape), signature=None)
    inputs = [bound[tensor] for tensor in source.inputs]
    is_resized = any(bound[tensor].shape != tensor.shape for tensor in bound)

    for tracker in (VariableTracker(variable_plan(model, _folded)), VariableTracker(None)):
        preparation, tensors = _Preparation(tracker, is_resized), dict(bound)
        outputs = preparation.walk(source, tensors, keep_indices=True)
        if tracker.shapes_hold:
            break
    for tensor in dict.fromkeys(outputs):
        if tensor.data is not None and not tensor.is_numeric:  # only LiteRT decodes strings
            preparation.nodes.insert(0, reshape(replace(tensor, index=None), tensor, ("RESHAPE",)))
            tensor.data, tensor.dynamic = None, True
    if preserve_all:
        computed = (tensors[tensor] for node in source.nodes for tensor in node.outputs)
        outputs = list(dict.fromkeys([*outputs, *(tensor for tensor in computed if tensor.dtype.kind != "V")]))
    return without_dead_nodes(Graph(preparation.nodes, inputs, outputs, tracker.variables(), preparation.empty_nodes))


def _folded(graph: Graph) -> list[Node]:
    """What remains of a subgraph without inputs once its constants are folded."""
    preparation = _Preparation(VariableTracker(None))
    preparation.walk(graph, {})
    return preparation.nodes


class _Preparation:
    def __init__(self, variables: VariableTracker, is_resized: bool = False) -> None:
        self.nodes: list[Node] = []
        self.empty_nodes: list[Node] = []
        self._variables = variables
        self._is_resized = is_resized
        self._known_shapes: prepare_shapes.Memo = {}
        self._weights = ExpandedWeights()
        self._visits = 0
        self._folded_bytes = 0

    def walk(self, graph: Graph, tensors: dict[Tensor, Tensor], keep_indices: bool = False) -> list[Tensor]:
        """Adds copies of a subgraph's nodes. `tensors` maps the file's tensors to their copies, and is filled in."""

        def copy(tensor: Tensor) -> Tensor:
            if tensor not in tensors:
                tensors[tensor] = replace(tensor, index=tensor.index if keep_indices else None)
            return tensors[tensor]

        for node in graph.nodes:
            self._visits += 1
            if self._visits > limits.MAX_OPERATORS:
                raise RuntimeError(
                    f"with its subgraphs the model has over {limits.MAX_OPERATORS:,} operators, the limit"
                )
            inputs = [copy(tensor) if tensor else None for tensor in node.inputs]
            self._add(replace(node, inputs=inputs, outputs=[copy(tensor) for tensor in node.outputs]))
        return [copy(tensor) for tensor in graph.outputs]

    def _add(self, node: Node) -> None:
        if (lifted := self._variables.lift(node)) is not None:
            for source, destination in lifted:
                self._copy(source, destination, node)
        elif (callee := _certain_callee(node)) is not None:
            self._inline(node, *callee)
        else:
            node = normalized(node, self._weights)
            self._size_outputs(node)
            if not self._fold(node):
                self.nodes.append(node)

    def _inline(self, node: Node, callee: Graph, arguments: list[Tensor]) -> None:
        prepare_loops.check_call(node, callee, arguments, node.outputs)
        tensors = dict(zip(callee.inputs, arguments, strict=True))
        computed = {tensor for inner in callee.nodes for tensor in inner.outputs}
        for inner, outer in zip(callee.outputs, node.outputs, strict=True):
            if inner in computed:
                tensors.setdefault(inner, outer)
        for result, outer in zip(self.walk(callee, tensors), node.outputs, strict=True):
            if result is not outer:
                self._copy(result, outer, node)

    def _copy(self, source: Tensor, destination: Tensor, origin: Node) -> None:
        node = reshape(source, destination, origin.stands_for, source.shape)
        if source.dynamic:
            node.inputs = [source, Tensor((len(source.shape),), np.dtype(np.int32))]
            self._add(Node("SHAPE", [source], [node.input(1)], {"out_type": 2}, stands_for=origin.stands_for))
        self._add(node)

    def _size_outputs(self, node: Node) -> None:
        if node.op in ("WHILE", "IF", "STABLEHLO_CASE") and not any(tensor.dynamic for tensor in node.operands):
            shapes = prepare_loops.output_shapes(node, self._results_of)
        else:
            shapes = prepare_shapes.output_shapes(node, self._known_shapes, self._is_resized)
        for tensor, shape in zip(node.outputs, shapes, strict=True):
            tensor.dynamic, tensor.signature = shape is None, None
            if shape is not None:
                tensor.shape = shape
                if fault := limits.shape_fault(shape, tensor.dtype.itemsize):
                    raise RuntimeError(f"{node} failed to prepare: its output {fault}")

    def _results_of(self, callee: Graph, arguments: list[Tensor]) -> list[Tensor]:
        """Checks a subgraph that stays with LiteRT, and sizes its outputs."""
        outer, self.nodes, self.empty_nodes = (self.nodes, self.empty_nodes), [], []
        unknown = [replace(tensor, data=None) for tensor in arguments]
        results = self.walk(callee, dict(zip(callee.inputs, unknown, strict=True)))
        check_for_litert([*self.nodes, *self.empty_nodes])
        self.nodes, self.empty_nodes = outer
        return results

    def _fold(self, node: Node) -> bool:
        """Gives the outputs their data, if that is known without the model's inputs."""
        if not (is_pure(node) and node.operands and all(tensor.is_numeric for tensor in node.outputs)):
            return False
        if any(tensor.dtype == UNREADABLE for tensor in node.operands):
            return False
        source, made = node.operands[0], sum(tensor.nbytes for tensor in node.outputs)
        if node.op in ("SHAPE", "RANK") and not source.dynamic:
            values = [np.array(source.shape if node.op == "SHAPE" else len(source.shape), node.output.dtype)]
        elif not made and not any(tensor.dynamic for tensor in node.outputs):
            values = [np.zeros(tensor.shape, tensor.dtype) for tensor in node.outputs]
            self.empty_nodes.append(node)
        elif any(tensor.data is None for tensor in node.operands):
            return False
        elif node.op == "RESHAPE" and source.data is not None and not node.output.dynamic:
            values = [source.data.reshape(node.output.shape)]
        elif made > min(
            8 * sum(tensor.nbytes for tensor in node.operands) + _FOLDED_GROWTH_BYTES,
            limits.MAX_EXPANDED_BYTES - self._folded_bytes,
        ):
            return False
        elif node.op == "DEQUANTIZE" and source.data is not None and source.dtype == np.float16:
            values = [source.data.astype(node.output.dtype)]
        else:
            values = litert.evaluate(node, {})
        self._folded_bytes += made * (node.op != "RESHAPE")
        for tensor, value in zip(node.outputs, values, strict=True):
            tensor.shape, tensor.data, tensor.dynamic = value.shape, value, False
        return True


def _certain_callee(node: Node) -> tuple[Graph, list[Tensor]] | None:
    """The subgraph and its arguments, for a node that is sure to run just that subgraph, once."""
    if node.op == "STABLEHLO_COMPOSITE":
        return node.subgraphs["decomposition_subgraph_index"][0], node.operands
    if node.op == "IF" and (condition := node.input(0).data) is not None and condition.size == 1:
        return node.subgraphs["then_subgraph_index" if condition.item() else "else_subgraph_index"][0], node.operands[
            1:
        ]
    return None
