"""A good file is read in full, and a bad one ends in a ValueError that names the cause."""

import numpy as np
import pytest
import sample_graphs
from builder import VALID, Builder, run_litert
from sample_graphs import edited

from cldelegate import Interpreter
from cldelegate.graph import STRING, Node, Tensor
from cldelegate.ops import REGISTRY
from cldelegate.reader import limits, read_model
from cldelegate.reader.operands import operands_fault
from cldelegate.schema.tflite import bindings
from cldelegate.writer import write_model

FLOAT, QUANTIZED = sample_graphs.convolution(), sample_graphs.convolution("int8")


def test_a_model_is_read_in_full():
    model = read_model(QUANTIZED)
    (graph,) = model.subgraphs
    convolution, addition = graph.nodes
    image, weights, _ = convolution.inputs
    assert (convolution.op, addition.op, addition.inputs) == ("CONV_2D", "ADD", [convolution.output] * 2)
    assert (convolution.options["padding"], convolution.options["dilation_w_factor"]) == (VALID, 1)
    assert (image.shape, image.signature, image.dtype) == ((1, 6, 6, 3), (-1, -1, -1, 3), np.int8)
    assert (image.quantization.zero_point, weights.quantization.scales.size) == (3, 4)
    assert (model.signatures["main"].inputs, graph.outputs) == ({"input_0": 0}, [addition.output])
    assert np.shares_memory(weights.data, np.frombuffer(QUANTIZED, np.uint8))


@pytest.mark.parametrize("name", ["convolution_int8", "assorted", "packed_weights", "growing_loop", "recurrent"])
def test_what_is_read_and_written_again_runs_alike(name):
    content = sample_graphs.everything()[name]
    graph = read_model(content).subgraphs[0]
    inputs = [np.arange(tensor.size, dtype=tensor.dtype).reshape(tensor.shape) for tensor in graph.inputs]
    np.testing.assert_equal(run_litert(write_model(graph), inputs), run_litert(content, inputs))


def test_every_operator_of_the_device_has_its_operands_checked():
    numbers, text = Tensor((1,), np.dtype("float32")), Tensor((1,), STRING)
    assert [name for name in REGISTRY if not operands_fault(Node(name, [numbers] * 6, [text]))] == []


def test_an_old_file_has_its_operator_in_the_old_field():
    old = edited(FLOAT, lambda model: setattr(model.operatorCodes[0], "builtinCode", 0))
    assert read_model(old).subgraphs[0].nodes[0].op == "CONV_2D"


def test_a_buffer_may_follow_the_flatbuffer():
    bias = np.float32([1, 2, 3, 4])

    def move_out(model):
        model.buffers[model.subgraphs[0].tensors[2].buffer] = bindings.BufferT(offset=4096, size=bias.nbytes)

    content = edited(FLOAT, move_out).ljust(4096, b"\0") + bias.tobytes()
    np.testing.assert_array_equal(read_model(content).subgraphs[0].nodes[0].input(2).data, bias)
    with pytest.raises(ValueError, match="cut short"):
        read_model(content[:-1])


def test_sparse_weights_are_expanded():
    weights = read_model(sample_graphs.sparse_weights()).subgraphs[0].nodes[0].input(0)
    np.testing.assert_array_equal(weights.data, sample_graphs.SPARSE_WEIGHTS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"PK\x03\x04....", "zip"),
        (b"some notes", "TFL3"),
        (b"\xff\xff\xff\x7fTFL3", "corrupted"),
    ],
)
def test_other_files_are_named(content, cause):
    with pytest.raises(ValueError, match=cause):
        read_model(content)


def test_a_cut_file_is_refused_wherever_it_is_cut():
    for length in range(8, len(FLOAT) - 4, 7):
        with pytest.raises(ValueError, match="cut short"):
            read_model(FLOAT[:length])


def changing(path, value):
    """An edit that sets the attribute at a dotted path, which starts at the first subgraph or at "model"."""

    def edit(model):
        *steps, last = path.split(".")
        table = model.subgraphs[0]
        for step in steps:
            table = model if step == "model" else table[int(step)] if step.isdigit() else getattr(table, step)
        setattr(table, last, value)

    return edit


SPARSE, LOOP = sample_graphs.sparse_weights(), sample_graphs.loop()
DAMAGE = [
    (FLOAT, "model.version", 2, "schema version"),
    (FLOAT, "model.subgraphs", [], "no subgraph"),
    (FLOAT, "model.operatorCodes.0.builtinCode", 9999, "operator code 9999"),
    (FLOAT, "model.signatureDefs.0.subgraphIndex", 1, "subgraph index 1"),
    (FLOAT, "model.signatureDefs.0.inputs.0.tensorIndex", 99, "tensor index 99"),
    (FLOAT, "operators.0.opcodeIndex", 7, "operator code index 7"),
    (FLOAT, "operators.0.inputs", [0, 1, 99], "tensor index 99"),
    (FLOAT, "operators.0.inputs", [0, -2, 2], "tensor index -2"),
    (FLOAT, "operators.0.inputs", [0, -1, 2], "do not fit the operator"),
    (FLOAT, "operators.1.inputs", [3], "do not fit the operator"),
    (FLOAT, "operators.0.inputs", [4, 1, 2], "cycle"),
    (FLOAT, "operators.1.outputs", [3], "written twice"),
    (FLOAT, "operators.0.builtinOptions.strideH", 0, "stride_h is 0"),
    (FLOAT, "operators.0.builtinOptions.dilationWFactor", 2**20, "dilation_w_factor"),
    (FLOAT, "operators.0.builtinOptions.padding", 5, "padding 5"),
    (FLOAT, "operators.0.builtinOptionsType", 0, "stride_w is 0"),
    (FLOAT, "inputs", [], "nothing writes"),
    (FLOAT, "inputs", [0, 1], "both an input and a constant"),
    (FLOAT, "outputs", [5], "tensor index 5"),
    (FLOAT, "tensors.0.shape", [1, -6, 6, 3], "negative"),
    (FLOAT, "tensors.0.shape", [65536, 65536, 65536, 65536], "above the limit"),
    (FLOAT, "tensors.0.shape", [0, 65536, 65536], "above the limit"),
    (FLOAT, "tensors.0.shape", [1] * 17, "rank 17"),
    (FLOAT, "tensors.0.type", 99, "type 99"),
    (FLOAT, "tensors.4.type", bindings.TensorType.INT64, "do not fit the operator"),
    (FLOAT, "tensors.1.shape", [5, 3, 3, 3], "432 bytes"),
    (FLOAT, "tensors.1.buffer", 99, "buffer index 99"),
    (FLOAT, "tensors.1.externalBuffer", 1, "external buffer"),
    (FLOAT, "tensors.1.type", bindings.TensorType.STRING, "does not hold 108 strings"),
    (QUANTIZED, "tensors.0.quantization.scale", [float("nan")], "finite"),
    (QUANTIZED, "tensors.0.quantization.scale", [float("inf")], "finite"),
    (QUANTIZED, "tensors.3.quantization.scale", [0.0], "scales must be from"),
    (QUANTIZED, "tensors.4.quantization.scale", [1e-12], "fixed-point"),
    (QUANTIZED, "tensors.4.quantization", None, "no scale"),
    (QUANTIZED, "tensors.0.quantization.zeroPoint", [2**40], "zero points"),
    (QUANTIZED, "tensors.1.quantization.zeroPoint", [0, 0], "4 scales but 2 zero points"),
    (QUANTIZED, "tensors.1.quantization.quantizedDimension", 3, "4 scales along axis 3"),
    (SPARSE, "tensors.1.sparsity.dimMetadata.1.arrayIndices.values", [1, 0, 2], "out of range"),
    (SPARSE, "tensors.1.sparsity.dimMetadata.1.arraySegments.values", [0, 2, 1, 3], "out of range"),
    (SPARSE, "tensors.1.sparsity.dimMetadata.2.denseSize", 0, "blocks of 0"),
    (SPARSE, "tensors.1.sparsity.traversalOrder", [0, 0, 2], "traversal order"),
    (SPARSE, "tensors.1.shape", [2**15, 2**15], "expanded weights"),
    (LOOP, "operators.1.builtinOptions.bodySubgraphIndex", 0, "calls itself"),
    (LOOP, "operators.1.builtinOptions.bodySubgraphIndex", 3, "out of range"),
    (sample_graphs.accumulator(), "model.subgraphs.1.tensors.1.shape", [1], "reads 2 elements"),
    (sample_graphs.blockwise_weights(), "tensors.1.quantization.details.blockSize", 16, "one scale for each block"),
    (sample_graphs.detector(), "operators.0.customOptions", [255, 255, 255], "options are corrupted"),
    (sample_graphs.mediapipe(), "operators.0.customOptions", [1, 0, 0, 0], "need 24"),
    (sample_graphs.mediapipe(), "operators.2.inputs", [3, 1], "indices must come from"),
]


@pytest.mark.parametrize(("content", "path", "value", "cause"), DAMAGE, ids=[f"{row[1]}: {row[3]}" for row in DAMAGE])
def test_damage_is_named(content, path, value, cause):
    with pytest.raises(ValueError, match=cause):
        read_model(edited(content, changing(path, value)))


@pytest.mark.parametrize(("limit", "what"), [("MAX_OPERATORS", "operator"), ("MAX_TENSORS", "tensors")])
def test_counts_are_limited(monkeypatch, limit, what):
    builder = Builder()
    content = builder.model([builder.op("NEG", [builder.input((1,))]) for _ in range(5)])
    monkeypatch.setattr(limits, limit, 4)
    with pytest.raises(ValueError, match=f"{what}.* more than the limit of 4"):
        read_model(content)


def test_nesting_is_limited():
    graph = sample_graphs.unary_graph("NEG")
    for _ in range(limits.MAX_NESTING + 1):
        builder = Builder()
        inputs = [[True], builder.input((2, 3))]
        graph = builder.graph(builder.op("IF", inputs, (2, 3), then_subgraph_index=graph, else_subgraph_index=graph))
    with pytest.raises(ValueError, match="nested subgraphs"):
        read_model(write_model(graph))


def test_a_name_that_is_not_text_is_named_when_it_is_asked_for():
    def garble(model):
        graph = model.subgraphs[0]
        graph.tensors[graph.inputs[0]].name = b"input\xff"

    with pytest.raises(ValueError, match=r"name of tensor \d+ is not UTF-8"):
        Interpreter(model_content=edited(FLOAT, garble), device="litert").get_input_details()
