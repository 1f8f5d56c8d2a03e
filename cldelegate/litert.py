"""Asks LiteRT about one operator: what it computes, and which shapes it gives."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from cldelegate.graph import Graph, Node, Shape, Tensor
from cldelegate.writer import write_model

# Larger constants do not decide shapes, so a question about shapes need not copy them.
_SHAPE_DECIDING_ELEMENTS = 64


def evaluate(node: Node, values: Mapping[Tensor, np.ndarray]) -> list[np.ndarray]:
    """Runs a node on the reference kernels. `values` replace its inputs, and may have any shape."""
    given = {
        tensor: replace(tensor, shape=np.shape(values[tensor]), data=None, signature=None, dynamic=False)
        for tensor in node.operands
        if tensor in values
    }
    interpreter = _allocate(node, given)
    try:
        for index, tensor in enumerate(given):
            interpreter.set_tensor(index, np.asarray(values[tensor], tensor.dtype))
        interpreter.invoke()
        return [np.asarray(interpreter.get_tensor(index)) for index in interpreter._interpreter.OutputIndices()]
    except (ValueError, RuntimeError) as error:
        raise RuntimeError(f"{node} failed: {describe(error)}") from None


def output_shapes(node: Node) -> list[Shape | None]:
    """Has LiteRT check a node and size its outputs. None stands for a shape that only a run tells."""
    if node.op == "RESHAPE" and any(tensor.data is None for tensor in node.operands[1:]):
        return [None]  # the one operator that gives such an output memory all the same
    given = {tensor: replace(tensor, data=None) for tensor in node.operands if not decides_shapes(tensor, node)}
    interpreter = _allocate(node, given)
    shapes: list[Shape | None] = []
    for tensor, index in zip(node.outputs, interpreter._interpreter.OutputIndices().tolist(), strict=True):
        if tensor.is_numeric and (dtype := np.dtype(interpreter._interpreter.TensorType(index, 0))) != tensor.dtype:
            raise RuntimeError(f"{node} failed to prepare: it gives {dtype}, but its output is {tensor.dtype}")
        shape = tuple(interpreter._interpreter.TensorSize(index, 0).tolist())
        shapes.append(shape if tensor.is_numeric and (0 in shape or _has_memory(interpreter, index)) else None)
    return shapes


def decides_shapes(tensor: Tensor, node: Node) -> bool:
    """Whether this is a constant whose values LiteRT may need when it prepares the node."""
    if tensor.data is None:
        return False
    is_index = tensor.dtype.kind == "i" and tensor.dtype.itemsize >= 4 and tensor.quantization is None
    return tensor.size <= _SHAPE_DECIDING_ELEMENTS or is_index or not tensor.is_numeric or bool(node.subgraphs)


def describe(error: Exception) -> str:
    """LiteRT's message in one line, without source positions and the node numbers of a model of our own making."""
    text = re.sub(r"Node number \d+ \(\w+\) failed to (prepare|invoke)\.|\S+\.(cc|h):\d+ ", " ", str(error))
    return " ".join(text.split()) or "the shapes or types do not fit the operator"


def _has_memory(interpreter: Interpreter, index: int) -> bool:
    try:
        interpreter.tensor(index)()
    except ValueError:
        return False
    return True


def _allocate(node: Node, given: dict[Tensor, Tensor]) -> Interpreter:
    """A model of this node alone, whose first tensors are the values of `given`."""
    inputs = [given.get(tensor, tensor) if tensor else None for tensor in node.inputs]
    # An output that LiteRT leaves unsized must not look empty.
    outputs = [replace(t, shape=tuple(size or 1 for size in t.shape), data=None, dynamic=True) for t in node.outputs]
    content = write_model(Graph([replace(node, inputs=inputs, outputs=outputs)], list(given.values()), outputs))
    # A few operators and types have no reference kernel, and some take float16 only in XNNPACK.
    resolvers = [OpResolverType.BUILTIN_REF, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES]
    for resolver in resolvers + [OpResolverType.AUTO] * any(tensor.dtype == np.float16 for tensor in outputs):
        try:
            interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
            interpreter.allocate_tensors()
            return interpreter
        except (ValueError, RuntimeError) as error:
            cause = describe(error)
    shapes = ", ".join(f"{tensor.type_name} {list(tensor.shape)}" for tensor in inputs[:8] if tensor)
    raise RuntimeError(f"{node} failed to prepare for inputs {shapes}: {cause}")
