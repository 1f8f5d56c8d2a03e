"""Shortens TFLite_Detection_PostProcess, which on the CPU can take longer than the whole network on a GPU.

    device:  scores -> the best class of each box, and its score
    LiteRT:  the best few boxes -> the operator itself; again on all boxes if too few of those survive

Suppression is greedy, so a box never affects a better one, and the detections are those of the original.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from cldelegate.graph import Graph, Node, Shape, Tensor
from cldelegate.planner.nodes import like
from cldelegate.planner.rewrites.editor import Editor
from cldelegate.planner.rewrites.padding import slice_node
from cldelegate.schema import tflite

_CANDIDATES_PER_DETECTION = 12
_INT32 = tflite.TYPE_CODES["INT32"]


def rank_classes_first(editor: Editor) -> None:
    for node in editor.each("TFLite_Detection_PostProcess"):
        boxes, scores, anchors = node.operands
        options, (batch, count, classes) = node.options, scores.shape
        # With a zero point, LiteRT's two ways to dequantize may differ in the last bit.
        is_exact = scores.dtype == np.uint8 and scores.quantization and not scores.quantization.zero_point
        if (
            options.get("use_regular_nms")
            or (batch, options["max_classes_per_detection"]) != (1, 1)
            or not (is_exact or scores.dtype == np.float32)
            or not 4 * _CANDIDATES_PER_DETECTION * options["max_detections"] <= count < 2**24
        ):
            continue
        steps = _Steps(node.stands_for)
        if background := classes - options["num_classes"]:
            foreground = like(scores, (1, count, options["num_classes"]))
            steps.nodes.append(slice_node(scores, np.array([0, 0, background]), foreground, node.stands_for))
            scores = foreground
        best = steps.add("REDUCE_MAX", scores, np.int32(2), shape=(1, count))
        labels = steps.add("ARG_MAX", scores, np.int32(2), shape=(1, count), dtype=np.int32, output_type=_INT32)
        ranked = replace(node, inputs=[boxes, best, anchors, labels], options={**options, "classes_ranked": True})
        editor.replace(node, *steps.nodes, ranked)


def spelled_out(node: Node) -> list[Node]:
    """A node with `classes_ranked`, in LiteRT's operators."""
    boxes, best, anchors, labels = node.operands
    steps, wanted = _Steps(node.stands_for), node.options["max_detections"]
    threshold = np.float32(node.options.get("nms_score_threshold", 0))
    if best.quantization:
        best = steps.add("DEQUANTIZE", best, dtype=np.float32)
    else:  # a NaN cannot be sorted
        best = steps.add(
            "SELECT_V2", steps.add("EQUAL", best, best, dtype=bool), best, np.float32("-inf"), like_input=1
        )
    operands = [boxes, steps.reshape(best, (best.size,)), anchors, steps.reshape(labels, (best.size,))]
    few = _CANDIDATES_PER_DETECTION * wanted
    results, eligible = _detect(steps, node, operands, few, threshold)

    more_exist = steps.add("GATHER", eligible, np.array([few - 1], np.int32), shape=(1,))
    retry = steps.add("LOGICAL_AND", more_exist, steps.add("LESS", results[3], np.float32(wanted), dtype=bool))
    arguments = [*operands, *results]
    on_all, as_found = ([like(tensor, tensor.shape) for tensor in arguments] for _ in range(2))
    slow, fast = _Steps(node.stands_for), _Steps(node.stands_for)
    retried, _ = _detect(slow, node, on_all[:4], best.size, threshold)
    unchanged = [fast.reshape(tensor, tensor.shape) for tensor in as_found[4:]]
    branches = {
        "then_subgraph_index": (Graph(slow.nodes, on_all, retried),),
        "else_subgraph_index": (Graph(fast.nodes, as_found, unchanged),),
    }
    return [*steps.nodes, Node("IF", [retry, *arguments], node.outputs, subgraphs=branches)]


def _detect(
    steps: _Steps, node: Node, operands: list[Tensor], count: int, threshold: np.float32
) -> tuple[list[Tensor], Tensor]:
    """The four results from the `count` best boxes, and which of those boxes reach the threshold."""
    boxes, best, anchors, labels = operands
    scores, chosen = like(best, (count,)), like(labels, (count,))
    steps.nodes.append(Node("TOPK_V2", [best, Tensor.constant(count, np.int32)], [scores, chosen]))
    eligible = steps.add("GREATER_EQUAL", scores, threshold, dtype=bool)
    # The operator does not say which boxes it keeps, so each gets a score that tells its rank.
    codes = steps.add("SELECT_V2", eligible, np.arange(count, 0, -1, dtype=np.float32), np.float32(0), like_input=1)
    inputs: list[Tensor | None] = [
        steps.add("GATHER", boxes, chosen, shape=(1, count, boxes.shape[2]), axis=1),
        steps.reshape(codes, (1, count, 1)),
        steps.add("GATHER", anchors, chosen, shape=(count, 4)),
    ]
    options = {option: value for option, value in node.options.items() if option != "classes_ranked"}
    stored = bytes(flexbuffers.Dumps(options | {"num_classes": 1, "nms_score_threshold": 0.5}))
    corners, _, kept_codes, found = outputs = [like(tensor, tensor.shape) for tensor in node.outputs]
    steps.nodes.append(replace(node, inputs=inputs, outputs=outputs, custom_options=stored))

    # Slots past the number of detections hold leftovers; they become zeros.
    slots = kept_codes.shape
    is_used = steps.add("LESS", np.arange(slots[1], dtype=np.float32)[None], found, dtype=bool)

    def used(values: Tensor) -> Tensor:
        mask = steps.reshape(is_used, (*slots, 1)) if values is corners else is_used
        return steps.add("SELECT_V2", mask, values, np.float32(0), like_input=1)

    ranks = steps.add("CAST", used(steps.add("SUB", np.float32(count), kept_codes, like_input=1)), dtype=np.int32)
    classes = steps.add("GATHER", labels, steps.add("GATHER", chosen, ranks, shape=slots), shape=slots)
    real_scores = steps.add("GATHER", scores, ranks, shape=slots)
    return [used(corners), used(steps.add("CAST", classes, dtype=np.float32)), used(real_scores), found], eligible


class _Steps:
    def __init__(self, stands_for: tuple[str, ...]) -> None:
        self.nodes: list[Node] = []
        self._stands_for = stands_for

    def add(
        self, op: str, *inputs: Any, shape: Shape | None = None, dtype: Any = None, like_input: int = 0, **options: int
    ) -> Tensor:
        """The output is like one of the inputs, but for what is given."""
        tensors = [value if isinstance(value, Tensor) else Tensor.constant(value) for value in inputs]
        output = like(tensors[like_input], shape or tensors[like_input].shape)
        if dtype is not None:
            output = Tensor(output.shape, np.dtype(dtype))
        options = tflite.default_options(op) | options
        self.nodes.append(Node(op, list(tensors), [output], options, stands_for=self._stands_for))
        return output

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        return self.add("RESHAPE", tensor, np.array(shape, np.int32), shape=shape)
