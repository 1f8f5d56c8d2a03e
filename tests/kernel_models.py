"""Small models that between them reach every kernel template, with sizes that fit no tile."""

import numpy as np
import targets
from builder import VALID, run_interpreter, run_litert
from layers import Layers

from cldelegate import Interpreter

TOLERANCES = {"fp32": 1e-5, "fp16": 5e-3}  # of the largest value


def windows(dtype):
    """Padding, strides, dilation, groups, phases and a batch."""
    net = Layers()
    x = net.image((2, 7, 6, 6), dtype)
    return net, [
        net.convolution(x, 19, (3, 2), stride_h=2, dilation_w_factor=2, fused_activation_function=1),
        net.convolution(x, 6, (2, 2), groups=2, padding=VALID),
        net.transposed_convolution(x, 5, (3, 4), (2, 3), spare=(1, 0)),
        net.depthwise(x, (3, 3), 2, dilation_w_factor=2),
    ]


def block(dtype):
    """Expansion, depthwise, projection and a residual: rows that can stay in local memory."""
    net = Layers()
    x = net.convolution(net.image((1, 7, 9, 8), dtype), 16)
    y = net.depthwise(net.convolution(x, 32, fused_activation_function=3))
    y = net.add(net.convolution(y, 16), x)
    return net, [net.convolution(y, 21)]


def patches(dtype):
    """3x3 windows, which a CPU takes by Winograd's method in patches of both sizes."""
    net = Layers()
    large, small = net.image((2, 19, 22, 32), dtype), net.image((6, 2, 22, 32), dtype)
    return net, [net.add(net.convolution(large, 32, (3, 3)), large), net.convolution(small, 35, (3, 3))]


def deep_sums(dtype):
    """Few results of many terms each, so that work-items must share them."""
    net = Layers()
    x = net.image((1, 2, 1, 336), dtype)
    return net, [net.dense(x, 7), net.convolution(x, 3, (2, 1))]


def reductions(dtype):
    net = Layers()
    x = net.image((1, 9, 11, 12), dtype)
    long = net.image((2, 6001), dtype)
    return net, [
        net.rescaling("MEAN", [x, [1, 2]], x),
        net.op("REDUCE_MAX", [x, [3]]),
        net.op("REDUCE_MIN", [long, [1]]),
        net.op("AVERAGE_POOL_2D", [x], filter_height=4, filter_width=3, stride_w=2),
    ]


def moves(dtype):
    net = Layers()
    x = net.image((2, 5, 6, 3), dtype)
    padded = net.op("PAD", [x, [[0, 0], [1, 0], [0, 2], [0, 2]]])
    pooled = net.op("MAX_POOL_2D", [padded], filter_height=2, filter_width=3)
    return net, [
        net.op("CONCATENATION", [pooled, padded], axis=3),
        net.op("TRANSPOSE", [x, [0, 3, 1, 2]]),
        net.op("TRANSPOSE", [padded, [0, 3, 1, 2]]),
        net.op("TRANSPOSE", [net.image((21, 19), dtype), [1, 0]]),
        net.op("SPACE_TO_BATCH_ND", [x, [2, 3], [[1, 0], [0, 0]]]),
    ]


MODELS = [windows, block, deep_sums, reductions, moves, patches]


def assert_close(got, wanted, precision="fp32"):
    """Integers must be equal, and so must infinities and NaNs."""
    for ours, theirs in zip(got, wanted, strict=True):
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCES[precision] * largest, strict=True)


class Case:
    """One of the models in one of the formats, or in float32 with the precision "fp16"."""

    def __init__(self, model, format):
        self.precision = "fp16" if format == "fp16" else "fp32"
        self.net, outputs = model("float32" if format == "fp16" else format)
        self.model = self.net.model(outputs)

    def plan(self, target):
        return targets.plan_for(self.model, targets.all_half(target), precision=self.precision)

    def check(self, device, repeats=1):
        """Runs all on the device, and returns the plan. Each repeat runs other inputs and then the first again."""
        device = device.with_target(targets.all_half(device.target))
        interpreter = Interpreter(model_content=self.model, device=device, precision=self.precision)

        def checked_run(inputs):
            results = run_interpreter(interpreter, inputs)
            summary = interpreter.plan_summary()
            assert not summary["fallback_ops"] and summary["precision"] == self.precision, summary
            assert_close(results, run_litert(self.model, inputs), self.precision)
            return results

        first = checked_run(inputs := self.net.random_inputs())
        for _ in range(repeats):
            checked_run(self.net.random_inputs())
            assert all(map(np.array_equal, first, checked_run(inputs))), "the results differ from run to run"
        return interpreter.plan
