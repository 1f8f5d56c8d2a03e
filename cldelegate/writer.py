"""From a Graph to a file that LiteRT runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np

from cldelegate.graph import Graph, Node, Tensor
from cldelegate.reader.tensors import DTYPES
from cldelegate.schema import tflite
from cldelegate.schema.tflite import bindings

_TYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
_ALIGNMENT = 16


def write_model(graph: Graph, signatures: Mapping[str, Graph] | None = None) -> bytes:
    """`graph` is the first subgraph. A signature's inputs and outputs are called by their tensors' names."""
    writer = _Writer()
    writer.subgraph(graph)
    for key, entry in (signatures or {}).items():
        writer.signature(key, entry)
    size = sum(buffer.content.size + 4 * _ALIGNMENT for buffer in writer.model.buffers)
    if size > flatbuffers.Builder.MAX_BUFFER_SIZE - 2**24:
        raise RuntimeError(f"the operators left to the CPU have {size:,} bytes of weights, above the limit of 2 GiB")
    builder = flatbuffers.Builder(size + 1024 + 256 * sum(len(table.tensors) for table in writer.model.subgraphs))
    builder.Finish(writer.model.Pack(builder), file_identifier=tflite.IDENTIFIER)
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


class _AlignedBuffer:
    """The generated class does not align its data, which LiteRT's kernels read in place."""

    def __init__(self, data: np.ndarray) -> None:
        self.content = np.ascontiguousarray(data).reshape(-1).view(np.uint8)

    def Pack(self, builder: Any) -> int:
        vector = None
        if self.content.size:
            builder.Prep(_ALIGNMENT, self.content.size)
            vector = builder.CreateNumpyVector(self.content)
        bindings.BufferStart(builder)
        if vector is not None:
            bindings.BufferAddData(builder, vector)
        return int(bindings.BufferEnd(builder))


class _Writer:
    def __init__(self) -> None:
        # LiteRT may read a few bytes past a constant. The first buffer is written last in the file, and is never used.
        slack = _AlignedBuffer(np.zeros(0, np.uint8)), _AlignedBuffer(np.zeros(4 * _ALIGNMENT, np.uint8))
        self.model = bindings.ModelT(tflite.VERSION, [], [], buffers=list(slack), signatureDefs=[])
        self._subgraphs: dict[Graph, int] = {}
        self._codes: dict[tuple[str, int], int] = {}
        self._buffers: dict[int, int] = {}

    def subgraph(self, graph: Graph) -> int:
        if graph not in self._subgraphs:
            self._subgraphs[graph] = len(self.model.subgraphs)
            table = bindings.SubGraphT()
            self.model.subgraphs.append(table)
            indices = {tensor: index for index, tensor in enumerate(graph.tensors())}
            table.tensors = [self._tensor(tensor) for tensor in indices]
            for node in graph.nodes:
                # LiteRT checks a slice's bounds only if it has to size the output.
                if node.op == "SLICE" and any(tensor.data is None for tensor in node.operands[1:]):
                    table.tensors[indices[node.output]].shapeSignature = [-1] * len(node.output.shape)
            table.inputs = [indices[tensor] for tensor in graph.inputs]
            table.outputs = [indices[tensor] for tensor in graph.outputs]
            table.operators = [self._operator(node, indices) for node in graph.nodes]
        return self._subgraphs[graph]

    def signature(self, key: str, graph: Graph) -> None:
        index = self.subgraph(graph)
        table = self.model.subgraphs[index]
        inputs, outputs = (
            [bindings.TensorMapT(table.tensors[tensor].name, tensor) for tensor in side]
            for side in (table.inputs, table.outputs)
        )
        self.model.signatureDefs.append(bindings.SignatureDefT(inputs, outputs, key, index))

    def _tensor(self, tensor: Tensor) -> Any:
        table = bindings.TensorT(list(tensor.shape), _TYPE_CODES[tensor.dtype], name=tensor.name or None)
        table.isVariable = tensor.is_state
        table.shapeSignature = [-1] * len(tensor.shape) if tensor.dynamic else tensor.signature
        if quantization := tensor.quantization:
            table.quantization = bindings.QuantizationParametersT(
                scale=np.asarray(quantization.scales, np.float32),
                zeroPoint=np.asarray(quantization.zero_points, np.int64),
                quantizedDimension=quantization.axis,
            )
        if tensor.data is not None:
            if id(tensor.data) not in self._buffers:
                self._buffers[id(tensor.data)] = len(self.model.buffers)
                # LiteRT takes a tensor for a constant only if its buffer has bytes.
                self.model.buffers.append(_AlignedBuffer(tensor.data if tensor.data.size else np.zeros(1, np.int64)))
            table.buffer = self._buffers[id(tensor.data)]
        return table

    def _operator(self, node: Node, indices: dict[Tensor, int]) -> Any:
        table = bindings.OperatorT(self._code(node))
        table.inputs = [-1 if tensor is None else indices[tensor] for tensor in node.inputs]
        table.outputs = [indices[tensor] for tensor in node.outputs]
        table.intermediates = [indices[tensor] for tensor in node.intermediates] or None
        if node.custom_options is not None:
            table.customOptions = np.frombuffer(node.custom_options, np.uint8)
        elif layout := tflite.options_table(node.op):
            options = dict(node.options)
            for option, graphs in node.subgraphs.items():
                callees = [self.subgraph(graph) for graph in graphs]
                options[option] = callees if option.endswith("indices") else callees[0]
            stored = layout.type(**{layout.attributes[option]: value for option, value in options.items()})
            setattr(table, f"builtinOptions{layout.union}Type", layout.code)
            setattr(table, f"builtinOptions{layout.union}", stored)
        return table

    def _code(self, node: Node) -> int:
        version = max(node.version, tflite.FIRST_VERSIONS.get(node.op, 1))
        if (node.op, version) not in self._codes:
            self._codes[node.op, version] = len(self.model.operatorCodes)
            is_custom = node.custom_options is not None
            code = tflite.OPERATOR_CODES["CUSTOM" if is_custom else node.op]
            old_code = min(code, tflite.OPERATOR_CODES["PLACEHOLDER_FOR_GREATER_OP_CODES"])
            name = node.op if is_custom else None
            self.model.operatorCodes.append(bindings.OperatorCodeT(old_code, name, version, code))
        return self._codes[node.op, version]
