"""Small models with state, signatures and resizable inputs, for the tests of the Interpreter."""

import numpy as np
from builder import Builder, run_interpreter, run_litert

from cldelegate.graph import Tensor
from cldelegate.planner.nodes import RESOURCE
from cldelegate.writer import write_model


def convolutions(size=8, channels=8, seed=0):
    """Any batch and image size. Its tensors: input 0, weights 1, bias 2, the first convolution's result 3."""
    builder = Builder(seed)
    x = builder.input((1, size, size, 3), name="image", signature=(-1, -1, -1, 3))
    x = builder.op(
        "CONV_2D", [x, builder.random((channels, 3, 3, 3)), builder.random((channels,))], fused_activation_function=1
    )
    x = builder.op("CONV_2D", [x, builder.random((4, 3, 3, channels)), builder.random((4,))])
    x.name, x.signature = "features", (-1, -1, -1, 4)
    return builder.model(x, signature="serving_default")


def quantized():
    builder = Builder()
    x = builder.input((1, 6, 6, 4), np.int8, (0.05, 3))
    scales = np.linspace(0.01, 0.02, 8)
    weights, bias = builder.random((8, 1, 1, 4), np.int8, (scales, 0, 0)), builder.random((8,), np.int32)
    bias.quantization = builder.constant(0, quantization=(scales * 0.05, 0, 0)).quantization
    return builder.model(builder.op("CONV_2D", [x, weights, bias], quantization=(0.2, -5), version=3))


def two_inputs():
    builder = Builder()
    first, second = builder.input((2, 3), name="z"), builder.input((2, 3), name="a")
    return builder.model([builder.op("ADD", [first, second]), builder.op("MUL", [first, second])], signature="both")


def dynamic_output():
    """The positions of the positive values: only a run tells how many there are."""
    builder = Builder()
    positive = builder.op("GREATER", [builder.input((6,)), np.float32(0)], dtype=bool)
    return builder.model(builder.op("WHERE", [positive], (1, 1), np.int64))


def recurrent():
    builder = Builder()
    state = Tensor((1, 4), np.dtype(np.float32), name="state", is_state=True)
    x = builder.op("ABS", [builder.input((1, 3))])
    weights = [builder.random(shape) for shape in ((4, 3), (4, 4), (4,))]
    return builder.model(builder.op("RNN", [x, *weights, state], (1, 4)))


def accumulator():
    """Two signatures with the same weights: "add" adds its mean row to a variable, which "peek" only reads."""
    start, add, peek = Builder(), Builder(), Builder()
    weights = start.random((4, 16))

    def handle(builder):
        return builder.op("VAR_HANDLE", [], (), RESOURCE, shared_name="total")

    def projected(builder):
        rows = builder.input((2, 16), name="x", signature=(-1, 16))
        return builder.op("FULLY_CONNECTED", [rows, weights, None])

    start.op("ASSIGN_VARIABLE", [handle(start), np.float32([1, 2, 3, 4])], outputs=0)
    graphs = {}
    for key, builder in {"add": add, "peek": peek}.items():
        builder.op("CALL_ONCE", [], outputs=0, init_subgraph_index=graphs.setdefault("start", start.graph([])))
        variable, rows = handle(builder), projected(builder)
        total = builder.op("READ_VARIABLE", [variable], (4,), np.float32)
        result = builder.op("ADD", [builder.op("MEAN", [rows, [0]]) if key == "add" else rows, total])
        if key == "add":
            builder.op("ASSIGN_VARIABLE", [variable, result], outputs=0)
        result.name = "y"
        graphs[key] = builder.graph(result)
    return write_model(graphs["add"], {key: graphs[key] for key in ("add", "peek")})


def unknown_operator():
    builder = Builder()
    return builder.model(builder.op("Frobnicate", [builder.input((2,))], (2,), custom_options=b""))


def values(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_right(interpreter, model, shape, seed=0):
    """Runs a model of one float input and one output at this shape, and returns the output."""
    inputs = [values(shape, seed)]
    [got], [wanted] = run_interpreter(interpreter, inputs), run_litert(model, inputs)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max(), strict=True)
    return got
