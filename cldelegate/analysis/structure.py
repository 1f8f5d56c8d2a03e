"""Facts about a model that only its operators tell."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cldelegate.graph import Graph, Tensor

DETECTOR = "TFLite_Detection_PostProcess"
KEEP_CLASS_NUMBERS = {"CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "STRIDED_SLICE"}


def class_counts(graph: Graph) -> dict[int | None, int]:
    """For each tensor that holds class numbers, by its index, how many classes there are."""
    counts: dict[int | None, int] = {}
    for node in graph.nodes:
        if node.op == "ARG_MAX" and (axis := node.input(1).data) is not None and node.input(0).shape:
            counts[node.output.index] = node.input(0).shape[axis.item()]
        elif node.op == DETECTOR and node.custom_options:
            from flatbuffers import flexbuffers

            counts[node.outputs[1].index] = flexbuffers.Loads(node.custom_options)["num_classes"]
        elif node.op in KEEP_CLASS_NUMBERS and node.input(0).index in counts:
            counts[node.output.index] = counts[node.input(0).index]
    return counts


def float_weights(graph: Graph) -> dict[int | None, np.ndarray]:
    """The real values of quantized weights that meet float activations, by their tensor's index."""
    from cldelegate.planner.prepare_weights import ExpandedWeights, normalized

    expanded = ExpandedWeights()
    for node in graph.nodes:
        if node.custom_options is None:
            normalized(replace(node, inputs=list(node.inputs)), expanded)
    real = [(old, new) for (old, to_float), new in expanded.forms.items() if to_float]
    real += [(tensor, tensor) for tensor in graph.tensors() if tensor.steps]  # the reader has expanded these
    return {old.index: new.data for old, new in real if new.data is not None}


def integer_contract(graph: Graph) -> str | None:
    """In a "mixed" model, float results are quantized again, so a rounding may tip either way."""
    if not any(_is_quantized(tensor) for node in graph.nodes for tensor in node.outputs):
        return None
    requantizes = any(
        node.op == "QUANTIZE" and node.input(0).dtype.kind == "f" and node.input(0) not in graph.inputs
        for node in graph.nodes
    )
    return "mixed" if requantizes else "quantized"


def _is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2
