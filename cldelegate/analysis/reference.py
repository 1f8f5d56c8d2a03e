"""LiteRT on the whole model, untouched by the planner: the yardstick of a comparison."""

from __future__ import annotations

from collections.abc import Mapping

import flatbuffers
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from cldelegate.analysis.model import Arrays, LoadedModel
from cldelegate.schema.tflite import IDENTIFIER, bindings


class Reference:
    """Called as `model` is. `content` is its file, or one with the same tensors."""

    def __init__(
        self, model: LoadedModel, content: bytes, kernels: OpResolverType, threads: int, preserve_all: bool = False
    ) -> None:
        self._model = model
        self._interpreter = Interpreter(
            model_content=content,
            num_threads=threads,
            experimental_op_resolver_type=kernels,
            experimental_preserve_all_tensors=preserve_all,
        )
        self._runner = self._interpreter.get_signature_runner(model.signature) if model.signature else None

    def allocate(self, inputs: Arrays) -> Reference:
        if self._runner is None:  # a signature's runner allocates in each call
            for port in self._model.inputs:
                self._interpreter.resize_tensor_input(port.index, inputs[port.name].shape)
            self._interpreter.allocate_tensors()
        return self

    def __call__(self, inputs: Arrays) -> Arrays:
        if self._runner is not None:
            return dict(self._runner(**inputs))
        for port in self._model.inputs:
            self._interpreter.set_tensor(port.index, inputs[port.name])
        self._interpreter.invoke()
        return {port.name: self.get_tensor(port.index) for port in self._model.outputs}

    def get_tensor(self, index: int) -> np.ndarray:
        return np.asarray(self._interpreter.get_tensor(index, self._model.subgraph.index))


def with_float_weights(content: bytes, subgraph: int, weights: Mapping[int | None, np.ndarray]) -> bytes:
    """The model with these constants dequantized, which is what the contract holds a dynamic-range model to."""
    model = bindings.ModelT.InitFromPackedBuf(content, 0)
    for index, values in weights.items():
        model.buffers.append(bindings.BufferT())
        model.buffers[-1].data = values.ravel().view(np.uint8)
        stored = model.subgraphs[subgraph].tensors[index]
        stored.sparsity = None
        stored.buffer, stored.type, stored.quantization = len(model.buffers) - 1, bindings.TensorType.FLOAT32, None
    for buffer in model.buffers:
        if buffer.data is None and buffer.offset > 1:  # kept past the flatbuffer's end, which is about to move
            buffer.data, buffer.offset = np.frombuffer(content, np.uint8, buffer.size, buffer.offset), 0
    builder = flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), file_identifier=IDENTIFIER)
    return bytes(builder.Output())
