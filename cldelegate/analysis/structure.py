"""Facts about a model that only its operators tell."""

from __future__ import annotations

from cldelegate.graph import Graph, Tensor

DETECTOR = "TFLite_Detection_PostProcess"
DATA_INPUT = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 0, "FULLY_CONNECTED": 0, "BATCH_MATMUL": 0, "TRANSPOSE_CONV": 2}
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


def hybrid_weights(graph: Graph) -> set[Tensor]:
    """Quantized weights that meet float activations."""
    return {
        node.input(1)
        for node in graph.nodes
        if node.op in DATA_INPUT
        and node.input(DATA_INPUT[node.op]).dtype.kind == "f"
        and _is_quantized(node.input(1))
        and node.input(1).data is not None
    }


def contract(graph: Graph) -> str:
    """Which promise holds. In a "mixed" model, float results are quantized again, so a rounding may tip either way."""
    requantizes = any(
        node.op == "QUANTIZE" and node.input(0).dtype.kind == "f" and node.input(0) not in graph.inputs
        for node in graph.nodes
    )
    if any(_is_quantized(tensor) for node in graph.nodes for tensor in node.outputs):
        return "mixed" if requantizes else "quantized"
    return "hybrid" if hybrid_weights(graph) else "float"


def _is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2
