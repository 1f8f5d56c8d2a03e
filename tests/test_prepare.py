"""True shapes, folded constants, expanded weights and explicit state."""

import numpy as np
import pytest
import sample_graphs
from builder import Builder, run_litert
from layers import Layers

from cldelegate import litert
from cldelegate.graph import Tensor
from cldelegate.planner import make_plan
from cldelegate.planner.prepare import prepare
from cldelegate.reader import limits, read_model
from cldelegate.writer import write_model


def prepared(content, *shapes, subgraph=0, **options):
    model = read_model(content)
    return prepare(model, subgraph, shapes or [tensor.shape for tensor in model.subgraphs[subgraph].inputs], **options)


def operators(graph):
    return [node.op for node in graph.nodes]


def test_shapes_follow_a_resize_and_the_model_stays_as_it_was():
    model = read_model(sample_graphs.convolution())
    assert prepare(model, 0, [(3, 10, 7, 3)]).outputs[0].shape == (3, 8, 5, 4)
    assert model.subgraphs[0].outputs[0].shape == (1, 4, 4, 4)


def test_a_transposed_convolution_follows_a_new_batch():
    net = Layers()
    content = net.model(net.transposed_convolution(net.image((2, 4, 5, 3)), 6))
    for batch in (1, 3):
        assert prepared(content, (batch, 4, 5, 3)).outputs[0].shape == (batch, 7, 9, 6)


@pytest.mark.parametrize("shape", [(1, 6, 6, 2), (6, 6, 3), (1, 1, 1, 3), (1, 6, 6, 0)])
def test_shapes_that_do_not_fit_name_the_operator(shape):
    with pytest.raises(RuntimeError, match=r"node number 0 \(CONV_2D\) failed to prepare"):
        prepared(sample_graphs.convolution(), shape)


@pytest.mark.parametrize("shape", [(2**20, 2**10, 2**10, 3), (1, 2**14, 2**14 + 8, 3)])
def test_inputs_and_results_beyond_the_limit_are_refused(shape):
    with pytest.raises(RuntimeError, match="above the limit"):
        prepared(sample_graphs.convolution(), shape)


@pytest.mark.parametrize(
    ("operator", "constants", "cause"),
    [
        ("MIRROR_PAD", [[[0, 0], [3, 0], [0, 0]]], "larger than the input"),
        ("TRANSPOSE", [[0, 1, 1]], "repeats an axis"),
        ("CUMSUM", [3], "out of range"),
        ("SPACE_TO_BATCH_ND", [[0], [[0, 0]]], "block must be positive"),
        ("FULLY_CONNECTED", [np.ones((2, 5), "float32")], "whole number of rows"),
        ("DILATE", [[1, 0, 1], np.float32(0)], "steps must be positive"),
    ],
)
def test_what_litert_leaves_unchecked_is_refused(operator, constants, cause):
    builder = Builder()
    content = builder.model(builder.op(operator, [builder.input((2, 3, 4)), *constants], (2, 3, 4)))
    with pytest.raises(RuntimeError, match=cause):
        prepared(content)


def with_options(content, **changes):
    model = read_model(content)
    for node in model.subgraphs[0].nodes:
        node.options = {option: changes.get(option, value) for option, value in node.options.items()}
    return write_model(model.subgraphs[0])


@pytest.mark.parametrize(
    ("sample", "changes", "cause"),
    [
        ("window", {"padding": (0, 0, 2**32, 0, 1, 1, 0, 1)}, "no entry may pass"),
        ("window", {"padding": (0, 0, -5, 9, 1, 1, 0, 1)}, "crops more than it has"),
        ("window", {"base_dilations": (1, 2**20, 2**20, 1)}, "padded input .* above the limit"),
        ("indexing", {"slice_sizes": (1, 5)}, "slices do not fit"),
        ("indexing", {"start_index_map": (2,)}, "axes do not fit"),
        ("indexing", {"index_vector_dim": 2}, "axes do not fit"),
        ("indexing", {"update_window_dims": (0,)}, "one update for each index"),
    ],
)
def test_stablehlo_options_that_do_not_fit_are_refused(sample, changes, cause):
    prepared(content := sample_graphs.everything()[sample])
    with pytest.raises((ValueError, RuntimeError), match=cause):
        prepared(with_options(content, **changes))


def test_a_slice_by_lengths_must_hold_what_its_mask_takes():
    builder = Builder()
    operands = [builder.input((9,)), [3], [2], [1]]
    with pytest.raises(RuntimeError, match="lengths disagree"):
        prepared(builder.model(builder.op("STRIDED_SLICE", operands, offset=True, end_mask=1)))


def test_a_slice_by_lengths_may_have_a_new_axis_and_an_ellipsis():
    builder = Builder()
    operands = [builder.input((4, 9)), [0, 0, 3], [4, 1, 2], [1, 1, 1]]
    content = builder.model(builder.op("STRIDED_SLICE", operands, offset=True, ellipsis_mask=1, new_axis_mask=2))
    assert prepared(content).outputs[0].shape == (4, 1, 2)


def test_a_sum_that_litert_aborts_on_is_not_handed_to_it():
    builder = Builder()
    operands = [builder.input(shape, "int16", (2**-9, 0)) for shape in ((5, 1), (5,))]
    with pytest.raises(RuntimeError, match="does not broadcast"):
        make_plan(read_model(builder.model(builder.op("ADD", operands, pot_scale_int16=True))), 0, [(5, 1), (5,)], None)


def test_a_shape_chain_is_folded():
    graph = prepared(sample_graphs.flatten_by_shape(), (5, 7, 3))
    assert operators(graph) == ["RESHAPE", "TANH"]
    assert (graph.outputs[0].shape, graph.outputs[1].data.tolist()) == ((5, 21), [5])


def test_random_numbers_and_huge_fills_are_not_folded():
    builder = Builder()
    outputs = [
        builder.op("RANDOM_UNIFORM", [[2]], (2,), "float32"),
        builder.op("FILL", [[4096, 4096], 1.0], (1,), "float32"),
    ]
    assert operators(prepared(builder.model(outputs))) == ["RANDOM_UNIFORM", "FILL"]


def test_half_weights_are_expanded_and_dead_operators_go():
    builder = Builder()
    values, halves = builder.input((3,)), np.float16([1, 0.5, -2])
    builder.op("EXP", [values])
    (node,) = prepared(
        builder.model(builder.op("ADD", [values, builder.op("DEQUANTIZE", [halves], dtype="float32")]))
    ).nodes
    np.testing.assert_array_equal(node.input(1).data, halves.astype("float32"), strict=True)


@pytest.mark.parametrize("bits", [2, 4])
def test_packed_weights_become_int8(bits):
    content = sample_graphs.packed_weights(bits, "int8")
    graph, inputs = prepared(content), [np.arange(-80, 80, 10, dtype="int8").reshape(2, 8)]
    assert graph.nodes[0].input(1).dtype == np.int8
    np.testing.assert_equal(run_litert(write_model(graph), inputs), run_litert(content, inputs))


def test_hybrid_weights_become_float():
    integers, floats = (
        prepared(sample_graphs.packed_weights(4, dtype)).nodes[0].input(1) for dtype in ("int8", "float32")
    )
    np.testing.assert_array_equal(floats.data, integers.data * integers.quantization.scales[:, None], strict=True)


def test_weights_past_the_limit_stay_packed(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPANDED_BYTES", 100)
    assert prepared(sample_graphs.packed_weights()).nodes[0].input(1).type_name == "int4"


def test_an_old_reshape_takes_its_shape_from_its_options():
    builder = Builder()
    result = builder.op("RESHAPE", [builder.input((6,)), Tensor((), np.dtype("int32"))], (2, 3), new_shape=(2, -1))
    (output,) = prepared(builder.model(result)).outputs
    assert (output.shape, output.dynamic) == ((2, 3), False)


def test_a_depthwise_convolution_gets_a_bias_and_its_true_multiplier():
    builder = Builder()
    result = builder.op("DEPTHWISE_CONV_2D", [builder.input((1, 4, 4, 2)), builder.random((1, 3, 3, 6))], (1, 4, 4, 6))
    (node,) = prepared(builder.model(result)).nodes
    assert (node.options["depth_multiplier"], node.input(2).data.tolist()) == (3, [0] * 6)


def test_mediapipe_operators_follow_a_resize():
    graph = prepared(sample_graphs.mediapipe(), (2, 8, 10, 2))
    assert operators(graph) == ["MaxPoolingWithArgmax2D", "NEG", "MaxUnpooling2D", "TRANSPOSE_CONV"]
    assert graph.outputs[0].shape == (2, 16, 20, 3)


def test_variables_become_tensors_that_signatures_share():
    adding, reading = (prepared(sample_graphs.accumulator(), subgraph=index) for index in (0, 2))
    (changed,), (unchanged,) = adding.variables, reading.variables
    assert operators(adding) == ["RESHAPE", "ADD"] and changed.after is adding.nodes[1].output
    assert changed.name == unchanged.name and unchanged.after is unchanged.before
    assert changed.initial.tolist() == [1, 2]


def test_a_variable_without_a_start_stays_with_litert():
    graph = prepared(sample_graphs.accumulator(initialized=False))
    assert not graph.variables and "ASSIGN_VARIABLE" in operators(graph)


@pytest.mark.parametrize(
    ("grows", "turns_from_input", "shape"),
    [(False, False, (5,)), (False, True, (5,)), (True, False, (40,)), (True, True, None)],
)
def test_shapes_after_a_loop_are_known_unless_data_decides_them(grows, turns_from_input, shape):
    (result,) = prepared(sample_graphs.loop(grows, turns_from_input), (5,), *[()] * turns_from_input).outputs
    assert (None if result.dynamic else result.shape) == shape


@pytest.mark.parametrize("flagged_as_state", [False, True])
def test_a_loop_that_cannot_end_is_refused(monkeypatch, flagged_as_state):
    def flag(model):
        model.subgraphs[1].tensors[-1].isVariable = flagged_as_state

    monkeypatch.setattr(limits, "MAX_LOOP_TURNS", 1000)
    with pytest.raises(RuntimeError, match=r"WHILE.* does not end"):
        prepared(sample_graphs.edited(sample_graphs.loop(step=0), flag))


@pytest.mark.parametrize(("condition", "first"), [(True, "ABS"), (False, "NEG"), (None, "IF")])
def test_a_branch_is_inlined_if_its_condition_is_constant(condition, first):
    graph = prepared(sample_graphs.branch(condition))
    assert operators(graph) == [first, "TANH"] and not graph.outputs[0].dynamic


def test_a_composite_is_inlined():
    assert operators(prepared(sample_graphs.composite())) == ["TANH", "NEG"]


def test_only_what_follows_a_data_dependent_shape_is_dynamic():
    assert [node.output.dynamic for node in prepared(sample_graphs.positives()).nodes] == [
        False,
        False,
        True,
        True,
        True,
    ]


def test_preserve_all_keeps_folded_and_computed_tensors():
    content = sample_graphs.flatten_by_shape()
    written = {node.output.index for node in read_model(content).subgraphs[0].nodes}
    assert {tensor.index for tensor in prepared(content, preserve_all=True).outputs} == written


def test_evaluate_takes_values_of_any_shape():
    builder = Builder()
    source = builder.input((1, 2), "int8", (0.5, 1))
    builder.op("DEQUANTIZE", [source], dtype="float32")
    (table,) = litert.evaluate(builder.nodes[0], {source: np.arange(-128, 128, dtype="int8")})
    np.testing.assert_array_equal(table, (np.arange(-128, 128) - 1) / 2)
