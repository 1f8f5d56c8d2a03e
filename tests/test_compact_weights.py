"""Layers of few rows keep their weights in as few bytes as the file, and give the answer of the float weights."""

import numpy as np
import pytest
from builder import run_interpreter, run_litert
from layers import Layers
from sample_graphs import with_block_scales
from targets import TARGETS, plan_for

from cldelegate import Interpreter
from cldelegate.graph import Quantization

LAYERS = {
    "dense": lambda net: net.dense(net.image((1, 512)), 131),
    "dense in parts": lambda net: net.dense(net.image((3, 8192)), 16),
    "window": lambda net: net.convolution(net.image((1, 2, 2, 51)), 88, (3, 3)),
    "groups": lambda net: net.convolution(net.image((1, 2, 2, 512)), 160, groups=2),
    "transposed": lambda net: net.transposed_convolution(net.image((1, 2, 2, 128)), 80, (2, 2)),
    "table": lambda net: net.op(
        "EMBEDDING_LOOKUP", [net.input((9,), "int32"), net.random((1000, 96))], dtype="float32"
    ),
}
CASES = [(layer, form) for layer in LAYERS for form in ("channels", "tensor", "halves")]
CASES = [*(case for case in CASES if case != ("table", "halves")), ("dense", "blocks"), ("table", "blocks")]


def models(layer, form):
    """The inputs, and the layer with its weights in float32 and in that form."""
    net = Layers()
    output = LAYERS[layer](net)
    weights = net.nodes[0].input(1)
    inputs = [np.abs(x) % 1000 if layer == "table" else x for x in net.random_inputs()]
    if form == "halves":
        weights.data = weights.data.astype(np.float16).astype(np.float32)
        return inputs, net.model(output), net.model(output)
    count = {"channels": weights.shape[0], "tensor": 1, "blocks": weights.size // 32}[form]
    steps = net.generator.integers(-127, 128, weights.shape, np.int8)
    scales = net.generator.uniform(1e-4, 1e-3, count).astype(np.float16).astype(np.float32)
    weights.data = (steps.reshape(count, -1) * scales[:, None]).reshape(weights.shape)
    plain = net.model(output)
    weights.data, weights.dtype = steps, steps.dtype
    if form == "blocks":
        return inputs, plain, with_block_scales(net.model(output), scales.reshape(weights.shape[0], -1))
    weights.quantization = Quantization(scales, np.zeros(count, np.int64))
    return inputs, plain, net.model(output)


@pytest.mark.parametrize(("layer", "form"), CASES)
def test_the_answer_is_that_of_the_float_weights(layer, form, any_device):
    inputs, plain, compact = models(layer, form)
    interpreter = Interpreter(model_content=compact, device=any_device, allow_fallback=False)
    np.testing.assert_allclose(run_interpreter(interpreter, inputs), run_litert(plain, inputs), rtol=0, atol=1e-4)


@pytest.mark.parametrize("target", ["cpu8", "cpu16", "mali"])
@pytest.mark.parametrize(("layer", "form"), CASES)
def test_the_weights_take_less_room(layer, form, target):
    _, plain, compact = models(layer, form)
    room = sum(block.nbytes for block in plan_for(compact, TARGETS[target]).blocks.values())
    assert room < len(plain) * (0.65 if form == "halves" else 0.4)
