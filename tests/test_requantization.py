"""Accumulators on which two plausible ways to derive a multiplier give different results."""

import numpy as np
import pytest
from builder import Builder, run_interpreter, run_litert

from cldelegate import Interpreter


@pytest.mark.parametrize("operator", ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"])
def test_uint8_scales_are_multiplied_in_float64(operator, device):
    input_scale, weight_scale, output_scale = np.float32([0.021606648, 0.0039934805, 0.023439897])
    builder, shape = Builder(), (1, 1, 1, 1)
    image = builder.input(shape, np.uint8, (input_scale, 0))
    weights = builder.constant(np.ones(shape, np.uint8), quantization=(weight_scale, 0))
    bias = builder.constant([43600], quantization=(input_scale * weight_scale, 0))
    operands = [list(shape), weights, image, bias] if operator == "TRANSPOSE_CONV" else [image, weights, bias]
    model = builder.model(builder.op(operator, operands, quantization=(output_scale, 0)))
    inputs = [np.zeros(shape, np.uint8)]
    ours = Interpreter(model_content=model, device=device, allow_fallback=False)
    assert run_interpreter(ours, inputs)[0].item() == run_litert(model, inputs)[0].item() == 161  # 160 by float32


@pytest.mark.parametrize("scale", [0.5, 1 / 6, 0.1, 1 / 254, 1e-6])
def test_dense_layers_round_ties_and_near_ties_as_a_double_would(scale, any_device):
    builder, halves = Builder(), np.arange(-127, 127) + 0.5
    sums = np.int32(np.round(halves / np.float32(scale))[:, None] + [-1, 0, 1]).ravel()
    weights = builder.constant(np.ones((sums.size, 4), np.int8), quantization=(scale, 0))
    operands = [builder.input((1, 4), np.int8, (1, 0)), weights, builder.constant(sums, quantization=(scale, 0))]
    model = builder.model(builder.op("FULLY_CONNECTED", operands, quantization=(1, 0)))
    inputs = [np.zeros((1, 4), np.int8)]
    ours = Interpreter(model_content=model, device=any_device, allow_fallback=False)
    np.testing.assert_array_equal(run_interpreter(ours, inputs), run_litert(model, inputs))
