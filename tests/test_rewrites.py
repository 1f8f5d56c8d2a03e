"""Each rule must keep LiteRT's values, fire where it should, and stay away where it must not."""

from dataclasses import replace

import numpy as np
import pytest
from builder import SAME, VALID, Builder, run_litert

from cldelegate.planner.prepare import prepare
from cldelegate.planner.rewrites import for_litert, rewrite
from cldelegate.reader import read_model
from cldelegate.writer import write_model

FORMATS = {"float32": None, "int8": (0.05, -7), "uint8": (0.05, 121), "int16": (0.0002, 0)}
TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def rewritten(builder, outputs):
    """The nodes after rewriting, once their results have matched those of the original."""
    content = builder.model(outputs)
    graph = rewrite(prepare(read_model(content), 0, [tensor.shape for tensor in builder.inputs]))
    plain = write_model(replace(graph, nodes=[step for node in graph.nodes for step in for_litert(node)]))
    inputs = builder.random_inputs()
    for got, want in zip(run_litert(plain, inputs), run_litert(content, inputs), strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5 * np.abs(want).max(), strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)
    return graph.nodes


def operators(builder, outputs):
    return [node.op for node in rewritten(builder, outputs)]


def start(shape, dtype="float32", seed=0):
    builder = Builder(seed)
    return builder, builder.input(shape, dtype, FORMATS[dtype])


def convolve(builder, image, kernel=(3, 3), depthwise=False, padding=VALID, **options):
    channels = image.shape[3]
    shape = (1 if depthwise else channels, *kernel, channels)
    if image.quantization:
        is_unsigned = image.dtype == np.uint8
        weights = builder.random(shape, "uint8" if is_unsigned else "int8", (0.002, 128 * is_unsigned))
        bias_type = "int64" if image.dtype == np.int16 else "int32"
        bias = builder.random((channels,), bias_type, (0.002 * image.quantization.scale, 0))
    else:
        weights, bias = builder.random(shape), builder.random((channels,))
    if depthwise:
        options["depth_multiplier"] = 1
    return builder.op(
        "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D", [image, weights, bias], padding=padding, **options
    )


def add_bias(builder, tensor, shape=None):
    return builder.op("ADD", [tensor, builder.random(shape or tensor.shape[-1:], tensor.dtype, tensor.quantization)])


def to_batch(builder, image):
    return builder.op("SPACE_TO_BATCH_ND", [image, [2, 3], [[2, 3], [3, 5]]])


def to_space(builder, batched, block=(2, 3), crops=((1, 1), (0, 2))):
    return builder.op("BATCH_TO_SPACE_ND", [batched, block, crops])


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("padding", [VALID, SAME])
def test_batched_convolution_becomes_one_dilated_convolution(dtype, depthwise, padding):
    builder, image = start((2, 9, 10, 3), dtype)
    result = to_space(builder, convolve(builder, to_batch(builder, image), depthwise=depthwise, padding=padding))
    (node,) = rewritten(builder, result)
    assert (node.options["dilation_h_factor"], node.options["dilation_w_factor"]) == (2, 3)
    assert node.options["padding_before"] == ((1, 3) if padding == VALID else (3, 6))
    assert node.stands_for == ("SPACE_TO_BATCH_ND", node.op, "BATCH_TO_SPACE_ND")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_stack_with_bias_and_activation_is_dilated_whole(dtype):
    builder, image = start((2, 9, 10, 3), dtype)
    first = builder.op("RELU", [convolve(builder, to_batch(builder, image), depthwise=True)])
    result = to_space(builder, add_bias(builder, convolve(builder, first, (2, 2), dilation_h_factor=2)))
    assert operators(builder, result) == ["DEPTHWISE_CONV_2D", "RELU", "CONV_2D", "ADD"]


def test_a_residual_block_inside_the_batch_is_dilated():
    builder, image = start((1, 9, 10, 3))
    first = convolve(builder, to_batch(builder, image))
    result = to_space(builder, builder.op("ADD", [first, convolve(builder, first, padding=SAME)]))
    assert operators(builder, result) == ["CONV_2D", "CONV_2D", "ADD", "SLICE"]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("axis", "kernel"), [(1, (1, 3)), (2, (3, 1))])
def test_a_batched_sequence_is_dilated(dtype, axis, kernel):
    builder, sequence = start((2, 19, 3), dtype)
    batched = builder.op("SPACE_TO_BATCH_ND", [sequence, [4], [[8, 1]]])
    image = convolve(builder, builder.op("EXPAND_DIMS", [batched, axis]), kernel)
    result = to_space(builder, add_bias(builder, builder.op("RESHAPE", [image, [8, -1, 3]])), [4], [[0, 1]])
    assert operators(builder, result) == ["RESHAPE", "CONV_2D", "RESHAPE", "ADD"]


NOT_DILATED = {
    "other block": lambda b, x: to_space(b, convolve(b, x), (3, 2)),
    "stride": lambda b, x: to_space(b, convolve(b, x, stride_h=2)),
    "batched output": lambda b, x: [middle := convolve(b, x), to_space(b, middle)],
    "other reader": lambda b, x: [to_space(b, convolve(b, x)), b.op("SOFTMAX", [x], beta=1.0)],
    "constant per pixel": lambda b, x: to_space(b, add_bias(b, convolve(b, x), (5, 4, 3))),
    "other operand": lambda b, x: to_space(b, b.op("ADD", [convolve(b, x), b.input((12, 5, 4, 3))])),
    "reshape of pixels": lambda b, x: to_space(b, convolve(b, b.op("RESHAPE", [x, [12, 6, 7, 3]]))),
}


@pytest.mark.parametrize("case", NOT_DILATED)
def test_the_batch_stays(case):
    builder, image = start((2, 9, 10, 3))
    assert "SPACE_TO_BATCH_ND" in operators(builder, NOT_DILATED[case](builder, to_batch(builder, image)))


BORDERS = [[0, 0], [1, 2], [0, 3], [0, 0]]


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize(("padding", "before"), [(VALID, (1, 0)), (SAME, (2, 1))])
def test_pad_goes_into_the_convolution(dtype, padding, before):
    builder, image = start((2, 6, 7, 3), dtype)
    (node,) = rewritten(builder, convolve(builder, builder.op("PAD", [image, BORDERS]), padding=padding, stride_h=2))
    assert node.options["padding_before"] == before


def test_causal_padding_goes_into_a_sequence_convolution():
    builder, sequence = start((1, 9, 3))
    padded = builder.op("PADV2", [sequence, [[0, 0], [2, 0], [0, 0]], 0.0])
    result = convolve(builder, builder.op("EXPAND_DIMS", [padded, 1]), (1, 3))
    assert operators(builder, result) == ["RESHAPE", "CONV_2D"]


NOT_ZERO_BORDERS = {
    "channels": lambda b, x: b.op("PAD", [x, [[0, 0], [1, 1], [1, 1], [0, 1]]]),
    "batch": lambda b, x: b.op("PAD", [x, [[1, 0], [1, 1], [1, 1], [0, 0]]]),
    "other value": lambda b, x: b.op("PADV2", [x, BORDERS, 0.5]),
    "value from an input": lambda b, x: b.op("PADV2", [x, BORDERS, b.input(())]),
    "mirror": lambda b, x: b.op("MIRROR_PAD", [x, BORDERS]),
    "reshaped": lambda b, x: b.op("RESHAPE", [b.op("PAD", [x, BORDERS]), [2, 10, 9, 3]]),
}


@pytest.mark.parametrize("case", NOT_ZERO_BORDERS)
def test_the_pad_stays(case):
    builder, image = start((2, 6, 7, 3))
    nodes = rewritten(builder, convolve(builder, NOT_ZERO_BORDERS[case](builder, image)))
    assert "PAD" in nodes[0].op and "padding_before" not in nodes[-1].options


def test_a_pad_stays_for_its_other_readers():
    builder, image = start((1, 6, 7, 3))
    padded = builder.op("PAD", [image, BORDERS])
    pad, convolution = rewritten(builder, [convolve(builder, padded), padded])
    assert pad.op == "PAD" and convolution.input(0) is pad.input(0)


@pytest.mark.parametrize(("begin", "stays"), [([0, 1, 2, 0], False), ([0, 1, 2, 1], True), ([1, 0, 0, 0], True)])
def test_only_a_crop_of_pixels_goes_into_the_convolution(begin, stays):
    builder, image = start((2, 9, 10, 3), "int8")
    result = builder.op("SLICE", [convolve(builder, image, padding=SAME, stride_w=2), begin, [-1, 4, 2, -1]])
    assert ("SLICE" in operators(builder, result)) == stays


def transpose(builder, tensor, order):
    return builder.op("TRANSPOSE", [tensor, order])


def convolve_channels_first(builder, image):
    return transpose(builder, convolve(builder, transpose(builder, image, TO_LAST), padding=SAME), TO_FIRST)


def gate(builder, image):
    mean = builder.op("MEAN", [image, [2, 3]], keep_dims=True)
    return builder.op("MUL", [image, mean])


def centre_groups(builder, image):
    count, channels, *_ = image.shape
    groups = builder.reshape(image, (count, 3 if channels % 3 == 0 else 1, -1, image.size // count // channels))
    mean = builder.op("MEAN", [groups, [2, 3]], keep_dims=True)
    return builder.reshape(builder.op("SUB", [groups, mean]), image.shape)


CHANNELS_FIRST_STEPS = {
    "nothing": lambda b, x: x,
    "activation": lambda b, x: b.op("RELU6", [x]),
    "bias": lambda b, x: add_bias(b, x, (x.shape[1], 1, 1)),
    "constant per column": lambda b, x: add_bias(b, x),
    "residual": lambda b, x: b.op("ADD", [x, convolve_channels_first(b, x)]),
    "pad": lambda b, x: b.op("PAD", [x, [[0, 0], [0, 1], [1, 2], [0, 3]]]),
    "mirror": lambda b, x: b.op("MIRROR_PAD", [x, [[0, 0], [0, 0], [1, 1], [0, 1]]]),
    "concatenation": lambda b, x: b.op("CONCATENATION", [x, convolve_channels_first(b, x)], axis=-3),
    "split": lambda b, x: b.op(
        "SUB", b.op("SPLIT", [1, b.op("CONCATENATION", [x, gate(b, x)], axis=1)], outputs=2, num_splits=2)
    ),
    "slice": lambda b, x: b.op("SLICE", [x, [0, 0, 1, 0], [-1, -1, -1, x.shape[3]]]),
    "strided slice": lambda b, x: b.op("STRIDED_SLICE", [x, [0, 9, 0, 1], [0] * 4, [1] * 4], begin_mask=2, end_mask=15),
    "gate": gate,
    "selection": lambda b, x: b.op(
        "SELECT", [b.op("LESS", [x, gate(b, x)], dtype=bool), x, x], None, x.dtype, x.quantization
    ),
    "flat pixels": lambda b, x: b.reshape(b.op("RELU", [b.reshape(x, (*x.shape[:2], -1))]), x.shape),
    "group normalization": centre_groups,
}


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("step", CHANNELS_FIRST_STEPS)
def test_transposes_cancel_across(step, dtype):
    builder, image = start((2, 3, 6, 7), dtype)
    middle = CHANNELS_FIRST_STEPS[step](builder, convolve_channels_first(builder, image))
    found = operators(builder, convolve_channels_first(builder, middle))
    assert found[0] == found[-1] == "TRANSPOSE" and found.count("TRANSPOSE") == 2


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_global_mean_takes_the_last_transpose_away(dtype):
    builder, image = start((2, 3, 6, 7), dtype)
    result = builder.op("MEAN", [builder.op("RELU", [convolve_channels_first(builder, image)]), [-1, -2]])
    assert operators(builder, result) == ["TRANSPOSE", "CONV_2D", "RELU", "MEAN", "RESHAPE", "RESHAPE"]


@pytest.mark.parametrize("seed", range(30))
def test_random_channels_first_graphs_keep_their_values(seed):
    builder, image = start((1 + seed % 2, 3, 8, 9), ["float32", "int8", "uint8"][seed % 3], seed)
    steps = [convolve_channels_first, lambda b, x: transpose(b, x, [0, 1, 3, 2]), *CHANNELS_FIRST_STEPS.values()]
    tensors = [image]
    for choice in builder.generator.choice(len(steps), 5):
        tensors.append(
            steps[choice](builder, convolve_channels_first(builder, tensors[-1]) if choice % 2 else tensors[-1])
        )
    before = sum(node.op == "TRANSPOSE" for node in builder.nodes)
    assert operators(builder, [tensors[-1], tensors[1 + seed % 4]]).count("TRANSPOSE") <= before


def test_transposes_cancel_across_a_window():
    builder, image = start((2, 3, 6, 7))
    options = {"window_strides": (1, 1, 2, 1), "padding": (0, 0, 0, 0, 1, 0, 0, 2)}
    pooled = builder.window(convolve_channels_first(builder, image), "MAXIMUM", -np.inf, (1, 1, 2, 3), **options)
    assert operators(builder, convolve_channels_first(builder, pooled)).count("TRANSPOSE") == 2


@pytest.mark.parametrize("seed", range(60))
def test_random_reshapes_between_transposes_keep_their_values(seed):
    builder, x = start((2, 3, 4, 1, 6), "int8", seed)
    generator, tensors = builder.generator, []
    for choice in generator.integers(0, 5, 12):
        if choice < 2:
            x = transpose(builder, x, np.roll(range(len(x.shape)), generator.integers(1, 4)).tolist())
        elif choice < 4:
            factors = [part for size in x.shape for part in ((2, size // 2) if size % 2 == 0 else (size,))]
            cuts = np.sort(generator.integers(0, len(factors), generator.integers(1, 5)))
            x = builder.reshape(x, [int(part.prod()) for part in np.split(np.array(factors), cuts)])
        else:
            x = add_bias(builder, x, x.shape[1:])
        tensors.append(x)
    rewritten(builder, [x, tensors[seed % 11]][: 1 + seed % 2])


def test_transposes_stay_around_an_operator_that_needs_its_layout():
    builder, image = start((2, 3, 6, 7))
    middle = builder.op("SOFTMAX", [transpose(builder, image, TO_LAST)], beta=1.0)
    assert operators(builder, transpose(builder, middle, TO_FIRST)) == ["TRANSPOSE", "SOFTMAX", "TRANSPOSE"]


def test_transposes_that_are_not_inverses_become_one():
    builder, image = start((3, 3, 3, 3))
    assert operators(builder, transpose(builder, transpose(builder, image, TO_LAST), TO_LAST)) == ["TRANSPOSE"]


def test_a_layout_that_would_add_transposes_is_left():
    builder, image = start((2, 3, 6, 7))
    total = builder.op("ADD", [transpose(builder, image, TO_LAST), builder.input((2, 6, 7, 3))])
    assert operators(builder, total) == ["TRANSPOSE", "ADD"]


def test_a_cancelled_pair_still_gives_its_output():
    builder, image = start((2, 3, 6, 7))
    assert operators(builder, transpose(builder, transpose(builder, image, TO_LAST), TO_FIRST)) == ["RESHAPE"]
