"""Well-formed files whose operands would crash LiteRT's kernels."""

import litert_cases
import numpy as np
import pytest
from builder import Builder, run_interpreter
from targets import plan_for

import cldelegate
from cldelegate.reader import read_model
from cldelegate.writer import write_model

ONE, STEPS = (0.1, 0), ([0.1, 0.2, 0.3], 0, 1)


def run(content):
    inputs = [np.ones(tensor.shape, tensor.dtype) for tensor in read_model(content).subgraphs[0].inputs]
    return run_interpreter(cldelegate.Interpreter(model_content=content, device="litert"), inputs)


@pytest.mark.parametrize(
    ("name", "position", "changes", "cause"),
    [
        ("RNN", 0, {"shape": (2, 3, 0)}, "must have rank 2"),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", -1, {"dtype": np.dtype("int8")}, "in number or in type"),
        ("SVDF", 2, {"shape": (4,)}, "weights rank 2"),
        ("LSTM", 0, {"dtype": np.dtype("uint8")}, "must all be float32"),
        ("LSTM", 12, None, "gate has no bias"),
        ("BIDIRECTIONAL_SEQUENCE_LSTM", 29, None, "gate has no bias"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", 0, {"shape": (2, 5, 3, 1)}, "rank 2 or 3"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM_int8", 13, {"data": None}, "must be constants"),
        ("SKIP_GRAM", 0, {"shape": (0,)}, "no elements to take"),
        ("RANDOM_UNIFORM", 0, {"shape": (127,)}, "rank is above"),
        ("REDUCE_WINDOW", 3, {"data": np.int64([0, 2])}, "positive window"),
        ("STABLEHLO_SHIFT_LEFT", 0, {"shape": (999,)}, "does not broadcast"),
        ("STABLEHLO_CASE", -1, {"dtype": np.dtype("int32")}, "differ from its subgraph's"),
    ],
)
def test_a_damaged_operand_of_an_operator_of_litert_is_named(name, position, changes, cause):
    graph = read_model(litert_cases.model(name)).subgraphs[0]
    node = graph.nodes[-1]
    if changes is None:
        node.inputs[position] = None
    else:
        vars(tensor := [*node.inputs, *node.outputs][position]).update(changes)
        graph.inputs += [tensor] * (tensor.data is None and "data" in changes)
    with pytest.raises((ValueError, RuntimeError), match=cause):
        run(write_model(graph))


REFUSED = {
    "does not broadcast": lambda b: b.op("ATAN2", [b.input((5, 9)), b.input((0, 9))], (5, 9)),
    "3] has no elements": lambda b: b.op("RESIZE_BILINEAR", [b.input((1, 0, 4, 3)), [2, 2]], (1, 2, 2, 3)),
    "4] has no elements": lambda b: b.op("STRIDED_SLICE", [b.input((0, 4)), [0], [1], [1]], (4,), shrink_axis_mask=1),
    "turn int16 into float32": lambda b: b.op("MUL", [b.input((4,), "int16")] * 2, (4,), "float32"),
    "at least one axis": lambda b: b.op("LOG_SOFTMAX", [b.input(())], ()),
    "rank is above": lambda b: b.op("RESHAPE", [b.input((4,)), [1] * 999], (4,)),
    "3 scales for axis 1": lambda b: b.op("QUANTIZE", [b.input(())], (2, 3), "int8", STEPS),
    "has no scale": lambda b: b.op("SUB", [b.input((4,), "int16")] * 2, (4,)),
    "tensors has no scale": lambda b: b.op("SQRT", [b.input((4,), "int16")], (4,)),
    "radius is": lambda b: b.op("LOCAL_RESPONSE_NORMALIZATION", [b.input((1, 1, 1, 4))], (1, 1, 1, 4), radius=2**30),
    "or in type": lambda b: b.op("FAKE_QUANT", [b.input((4,), "int8")], (4,)),
    "turn int16 into uint8": lambda b: b.op("SOFTMAX", [b.input((4,), "int16", ONE)], (4,), "uint8", ONE),
    "turn int64 into bool": lambda b: b.op("EMBEDDING_LOOKUP", [[0], b.input((2, 9), "int64")], (1, 9), "bool"),
    "into another type": lambda b: b.op("MUL", [b.input((n,), "int16", ONE) for n in (4, 1)], (4,), "int8", ONE),
    "differ in number": lambda b: b.op("STRIDED_SLICE", [b.input((4,)), [0], [2], np.int32([])], (2,)),
    "must be constants": lambda b: b.op(
        "STRIDED_SLICE", [b.input((4,)), [0], b.input((1,), "int32"), [1]], (1,), offset=True
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_operands_that_do_not_fit_are_named(cause):
    builder = Builder()
    with pytest.raises((ValueError, RuntimeError), match=cause):
        run(builder.model(REFUSED[cause](builder)))


@pytest.mark.parametrize(
    "build",
    [
        lambda b: b.op("SOFTMAX", [b.input((9, 0))], beta=1.0),
        lambda b: b.op("DEQUANTIZE", [b.input((0, 3), "int8", STEPS)], dtype="float32"),
        lambda b: b.op("EMBEDDING_LOOKUP", [b.input((3,), "int32"), b.random((5, 0))], dtype="float32"),
    ],
)
def test_without_a_device_an_empty_result_is_not_left_to_litert(build):
    builder = Builder()
    output = build(builder)
    assert run(builder.model(output))[0].shape == output.shape


def test_without_a_device_the_shape_of_a_scalar_leaves_the_file_whole():
    builder = Builder()
    x = builder.input(())
    model = builder.model([builder.op("SHAPE", [x], (0,), "int32", out_type=2), builder.op("ABS", [x])])
    assert [step.model for step in plan_for(model, None).steps] == [model]
    assert run(model)[0].shape == (0,)


def test_without_a_device_a_scale_of_zero_still_means_none():
    builder = Builder()
    output = builder.op("LESS", [builder.input((2,), "int16", (0.0, 0)), np.int16([0, 2])], (2,), "bool")
    assert run(builder.model(output))[0].tolist() == [False, True]


def test_an_empty_result_that_would_crash_litert_in_a_branch_is_named():
    branch, builder = Builder(), Builder()
    softmax = branch.graph(branch.op("SOFTMAX", [branch.input((9, 0))], beta=1.0))
    operands = [builder.input((1,), "bool"), builder.input((9, 0))]
    output = builder.op("IF", operands, (9, 0), "float32", then_subgraph_index=softmax, else_subgraph_index=softmax)
    with pytest.raises(RuntimeError, match="does not take this empty tensor"):
        run(builder.model(output))
