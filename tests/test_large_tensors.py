"""Kernels count in 32 bits. Tensors near that limit are planned here, and never allocated."""

import pytest
from layers import Layers
from targets import TARGETS, launches, plan_for, ranked

from cldelegate.codegen.body import Body
from cldelegate.plan import CpuStep

SIDE = 2**13  # with 16 channels, the 2^30 elements that the device takes
LAYERS = {
    "convolution": lambda net, x: net.convolution(x, 7, (3, 3), dilation_h_factor=1000),
    "pointwise convolution": lambda net, x: net.convolution(x, 7),
    "depthwise": lambda net, x: net.depthwise(x, (5, 3), dilation_h_factor=700, stride_w=3),
    "transposed convolution": lambda net, x: net.transposed_convolution(x, 1),
    "pool": lambda net, x: net.op("MAX_POOL_2D", [x], filter_height=5, filter_width=5),
    "addition": lambda net, x: net.add(x, net.random((SIDE, 1), x.dtype, x.quantization)),
    "reduction": lambda net, x: net.op("REDUCE_MAX", [x, [0, 1, 2, 3]]),
    "transpose": lambda net, x: net.op("TRANSPOSE", [x, [3, 2, 1, 0]]),
    "slice and pad": lambda net, x: net.op(
        "PAD", [net.op("SLICE", [x, [0, 0, 0, 0], [1, 1, -1, -1]]), [[0, 0], [SIDE - 1, 0], [0, 0], [0, 0]]]
    ),
    "resize": lambda net, x: net.op("RESIZE_NEAREST_NEIGHBOR", [x, [SIDE - 1, SIDE]]),
}


def model_of(layer, shape, dtype="int8"):
    net = Layers()
    return net.model(layer(net, net.image(shape, dtype)))


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("target", ["mali", "matrix_persistent", "cpu16"])
def test_no_index_wraps_in_the_largest_tensors(monkeypatch, target, layer):
    bounds, text = [], Body.text
    monkeypatch.setattr(Body, "text", lambda body, index: bounds.extend([index.low, index.high]) or text(body, index))
    for rank in (0, -1):
        plan = plan_for(model_of(LAYERS[layer], (1, SIDE, SIDE, 16)), ranked(TARGETS[target], rank))
        assert not any(isinstance(step, CpuStep) for step in plan.steps)
        bounds += [number for launch in launches(plan) for number in (launch.groups, *launch.numbers)]
        bounds += plan.arenas.values()
    assert min(bounds) >= -(2**31) and 2**29 < max(bounds) < 2**31


@pytest.mark.parametrize(("shape", "dtype"), [((1, SIDE + 1, SIDE, 16), "int8"), ((1, SIDE, SIDE, 8), "float32")])
def test_larger_tensors_go_to_the_cpu(shape, dtype):
    [step] = plan_for(model_of(Layers.depthwise, shape, dtype), TARGETS["generic"]).steps
    assert "more than the device takes" in step.operators[0][1]


def test_tensors_past_32_bits_are_refused():
    model = model_of(lambda net, x: net.op("ABS", [x], x.shape), (2, SIDE, SIDE, 16))
    with pytest.raises(ValueError, match="above the limit"):
        plan_for(model, TARGETS["generic"])
