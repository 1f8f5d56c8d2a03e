"""Operators that are together a function of one quantized tensor become one table, with the same results."""

import numpy as np
import pytest
from builder import run_interpreter, run_litert
from layers import Layers
from targets import TARGETS, plan_for, workloads

from cldelegate import Interpreter
from cldelegate.ops.tables import LOOK_UP_COST

SHAPE = (1, 4, 4, 16)


def gate(net, x):
    return net.op("LOGISTIC", [x], quantization=(1 / 256, np.iinfo(x.dtype).min))


def swish(net, x):
    return net.rescaling("MUL", [x, gate(net, x)], x)


def spelled_out_hard_swish(net, x):
    def scalar(value):
        return net.constant([100], x.dtype, (value / 100, 0))

    ramp = net.add(x, scalar(3), fused_activation_function=3)
    return net.rescaling("MUL", [net.rescaling("MUL", [ramp, scalar(1 / 6)], x), x], x)


def run_exactly(net, outputs, device):
    """On every value of each input. Gives the workloads."""
    model = net.model(outputs)
    inputs = [net.generator.permutation(x.size).astype(x.dtype).reshape(x.shape) for x in net.inputs]
    results = run_interpreter(Interpreter(model_content=model, device=device), inputs)
    for got, wanted in zip(results, run_litert(model, inputs), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    return workloads(plan_for(model, TARGETS["generic"]))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("curve", [swish, spelled_out_hard_swish])
def test_a_curve_is_one_look_up(curve, dtype, any_device):
    net = Layers()
    [workload] = run_exactly(net, curve(net, net.depthwise(net.image(SHAPE, dtype))), any_device)
    [alone] = workloads(plan_for(net.model(net.depthwise(net.inputs[0])), TARGETS["generic"]))[-1:]
    assert finish_cost(workload) == finish_cost(alone) + LOOK_UP_COST
    assert workload.operators == tuple(node.op for node in net.nodes[:-1])


def finish_cost(workload):
    return int(workload.signature.split()[-1])


def test_a_value_on_the_way_can_be_an_output(any_device):
    net = Layers()
    x = net.image(SHAPE, "int8")
    weight = gate(net, x)
    [workload] = run_exactly(net, [weight, swish(net, net.rescaling("MUL", [x, weight], x))], any_device)
    assert workload.operators == tuple(node.op for node in net.nodes)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("name", ["HARD_SWISH", "GELU", "ELU", "SIN", "RSQRT"])
def test_a_detour_through_floats_is_exact(name, dtype, any_device):
    net, count = Layers(), 256 ** np.dtype(dtype).itemsize
    x = net.input((count // 16, 16), dtype, (8 / count, 128 * (dtype == "uint8")))
    real = net.op(name, [net.op("MUL", [net.op("DEQUANTIZE", [x], dtype=np.float32), [1.5]])])
    [workload] = run_exactly(net, net.op("QUANTIZE", [real], dtype=dtype, quantization=x.quantization), any_device)
    assert workload.signature.endswith(f"cost {LOOK_UP_COST} finish 0")


def test_a_detour_can_have_other_readers(any_device):
    net = Layers()
    x = net.input((4096, 16), "int16", (2**-12, 0))
    real = net.op("DEQUANTIZE", [x], dtype=np.float32)
    back = net.op("QUANTIZE", [net.op("HARD_SWISH", [real])], dtype="int16", quantization=(1e-4, 0))
    run_exactly(net, [back, net.op("REDUCE_MAX", [real, [1]])], any_device)


def test_two_sources_are_not_one_curve(any_device):
    net = Layers()
    x, y = net.image(SHAPE, "int8"), net.image(SHAPE, "int8")
    run_exactly(net, net.rescaling("MUL", [swish(net, x), gate(net, y)], x), any_device)


def test_a_curve_ends_where_the_cpu_takes_over(any_device):
    net = Layers()
    x = net.image(SHAPE, "int8")
    run_exactly(net, swish(net, net.on_cpu(swish(net, x))), any_device)


def test_a_long_curve_is_cut_into_several_tables(any_device):
    net = Layers()
    x = net.image(SHAPE, "int8")
    for _ in range(20):
        x = net.add(swish(net, x), x)
    run_exactly(net, x, any_device)


def test_a_table_hides_no_error(device):
    net = Layers()
    x = net.image(SHAPE, "int8")
    interpreter = Interpreter(model_content=net.model(swish(net, net.rescaling("RSQRT", [x], x))), device=device)
    with pytest.raises(RuntimeError, match="RSQRT is only defined for positive values"):
        run_interpreter(interpreter, [np.full(SHAPE, -128, np.int8)])
