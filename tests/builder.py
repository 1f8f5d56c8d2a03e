"""Builds small models for tests, and runs them on LiteRT.

    builder = Builder()
    image = builder.input((1, 8, 8, 3))
    weights, bias = builder.random((4, 3, 3, 3)), builder.random((4,))
    model = builder.model(builder.op("CONV_2D", [image, weights, bias], stride_h=2))

A quantization is `(scale, zero_point)` or `(scales, zero_points, axis)`.
"""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from cldelegate import litert
from cldelegate.graph import Graph, Node, Quantization, Tensor
from cldelegate.schema import tflite
from cldelegate.writer import write_model

SAME, VALID = 0, 1
INHERIT = object()


def as_quantization(description):
    if description is None or isinstance(description, Quantization):
        return description
    scales, zero_points, *axis = description
    scales = np.atleast_1d(np.asarray(scales, np.float32))
    return Quantization(scales, np.broadcast_to(zero_points, scales.shape).astype(np.int64), *axis)


def random_array(generator, shape, dtype):
    """Standard normal floats, 8- and 16-bit integers over their whole range, wider integers within +-1000."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        low, high = (bounds.min, bounds.max) if dtype.itemsize < 4 else (max(bounds.min, -1000), 1000)
        return np.asarray(generator.integers(low, high, shape, dtype, endpoint=True))
    return np.asarray(generator.standard_normal(shape), dtype)


class Builder:
    def __init__(self, seed=0):
        self.generator = np.random.default_rng(seed)
        self.inputs = []
        self.nodes = []

    def input(self, shape, dtype=np.float32, quantization=None, *, name=None, signature=None):
        name = name or f"input_{len(self.inputs)}"
        tensor = Tensor(tuple(shape), np.dtype(dtype), as_quantization(quantization), name=name, signature=signature)
        self.inputs.append(tensor)
        return tensor

    def constant(self, data, dtype=None, quantization=None):
        """Python ints become int32 and Python floats float32."""
        if dtype is None and not isinstance(data, np.ndarray | np.generic):
            dtype = {"i": np.int32, "f": np.float32}.get(np.asarray(data).dtype.kind)
        tensor = Tensor.constant(data, dtype)
        tensor.quantization = as_quantization(quantization)
        return tensor

    def random(self, shape, dtype=np.float32, quantization=None):
        return self.constant(random_array(self.generator, shape, dtype), quantization=quantization)

    def op(
        self,
        name,
        inputs,
        shape=None,
        dtype=None,
        quantization=INHERIT,
        *,
        outputs=1,
        custom_options=None,
        version=1,
        **options,
    ):
        """Adds an operator and returns its output, or a list unless `outputs` is 1.

        Inputs are tensors, None, or anything that `constant` takes. Outputs have the shape that LiteRT gives them,
        and the type and quantization of the first input that is not constant, unless told otherwise. `outputs` is a
        count or a list of ready tensors. Strides default to 1. Subgraph options take a Graph.
        """
        inputs = [item if item is None or isinstance(item, Tensor) else self.constant(item) for item in inputs]
        node = Node(name, inputs, [], custom_options=custom_options, version=version)
        defaults = tflite.default_options(name) if custom_options is None else {}
        node.options = defaults | {option: 1 for option in defaults if option.startswith("stride_")} | options
        node.subgraphs = {option: (value,) for option, value in options.items() if isinstance(value, Graph)}
        self.nodes.append(node)
        if not isinstance(outputs, int):
            node.outputs = list(outputs)
            return node.outputs
        like = min(node.operands, key=lambda tensor: tensor.data is not None, default=Tensor((), np.dtype("float32")))
        dtype = like.dtype if dtype is None else np.dtype(dtype)
        if quantization is INHERIT:
            quantization = like.quantization if dtype == like.dtype else None
        for position in range(outputs):
            label = f"{name.lower()}_{len(self.nodes) - 1}_{position}"
            node.outputs.append(Tensor(tuple(shape or ()), dtype, as_quantization(quantization), name=label))
        if shape is None and outputs:
            for tensor, found in zip(node.outputs, litert.output_shapes(node), strict=True):
                tensor.shape = found or ()
        return node.output if outputs == 1 else node.outputs

    def reshape(self, x, shape):
        return self.op("RESHAPE", [x, np.int32(shape)])

    def window(self, x, body, start, sizes, **options):
        """STABLEHLO_REDUCE_WINDOW with the operator `body`. Strides and dilations default to 1, and padding to 0."""
        graph, ones = binary_graph(body), (1,) * len(sizes)
        plain = dict.fromkeys(("window_strides", "window_dilations", "base_dilations"), ones)
        options = plain | {"window_dimensions": sizes, "padding": (0, 0) * len(sizes)} | options
        return self.op("STABLEHLO_REDUCE_WINDOW", [x, np.float32(start)], body_subgraph_index=graph, **options)

    def graph(self, outputs):
        return Graph(list(self.nodes), list(self.inputs), [outputs] if isinstance(outputs, Tensor) else list(outputs))

    def model(self, outputs, signature=None):
        graph = self.graph(outputs)
        return write_model(graph, {signature: graph} if signature else None)

    def random_inputs(self):
        return [random_array(self.generator, tensor.shape, tensor.dtype) for tensor in self.inputs]


def binary_graph(name):
    builder = Builder()
    return builder.graph(builder.op(name, [builder.input(()), builder.input(())], ()))


def run_interpreter(interpreter, inputs):
    """One invoke of LiteRT's Interpreter or of ours, resized to the inputs."""
    indices = [details["index"] for details in interpreter.get_input_details()]
    for index, value in zip(indices, inputs, strict=True):
        interpreter.resize_tensor_input(index, np.shape(value))
    interpreter.allocate_tensors()
    for index, value in zip(indices, inputs, strict=True):
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def run_litert(model, inputs, resolver=OpResolverType.BUILTIN_REF):
    return run_interpreter(Interpreter(model_content=model, experimental_op_resolver_type=resolver), inputs)
