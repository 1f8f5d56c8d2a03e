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
