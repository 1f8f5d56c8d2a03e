"""Where fusion must fire and where it must not, read from plans alone. test_random_graphs.py checks the values."""

import numpy as np
import pytest
from layers import Layers
from targets import TARGETS, launches, plan_for, workloads

from cldelegate.plan import DeviceStep

SHAPE = (1, 8, 8, 8)


@pytest.fixture(params=["float32", "int8"])
def net(request):
    net = Layers()
    net.image(SHAPE, request.param)
    return net


@pytest.fixture(params=["generic", "cpu16"])
def fused(request, net):
    """The operators of each workload, for a model with these outputs."""

    def operators(*outputs):
        plan = plan_for(net.model(outputs), TARGETS[request.param])
        assert all(isinstance(step, DeviceStep) for step in plan.steps)
        return [" ".join(workload.operators) for workload in workloads(plan)]

    return operators


def test_a_pointwise_chain_and_a_residual_go_into_the_store(net, fused):
    [x] = net.inputs
    y = net.rescaling("MUL", [net.add(net.op("RELU", [net.depthwise(x)]), x), x], x)
    assert fused(y) == ["DEPTHWISE_CONV_2D RELU ADD MUL"]


def test_a_value_that_is_an_output_too_is_stored_on_the_way(net, fused):
    y = net.depthwise(net.inputs[0])
    assert fused(y, net.op("RELU", [y])) == ["DEPTHWISE_CONV_2D RELU"]


def test_two_branches_are_joined_in_the_store_of_one(net, fused):
    [x] = net.inputs
    assert fused(net.add(net.depthwise(x), net.depthwise(x))) == ["DEPTHWISE_CONV_2D", "DEPTHWISE_CONV_2D ADD"]


def test_reshapes_cost_no_kernel(net, fused):
    y = net.depthwise(net.reshape(net.inputs[0], (2, 4, 8, 8)))
    y = net.op("RELU", [net.op("EXPAND_DIMS", [net.reshape(y, (64, 8)), 0])])
    assert fused(net.reshape(y, (512,))) == ["DEPTHWISE_CONV_2D RELU"]


def test_a_model_of_reshapes_launches_nothing(net):
    assert not launches(plan_for(net.model(net.reshape(net.inputs[0], (64, 8))), TARGETS["generic"]))


@pytest.mark.parametrize("axis", [0, 1, 3])
def test_concatenation_is_written_in_place(net, fused, axis):
    parts = [net.depthwise(net.inputs[0]) for _ in range(3)]
    for part in parts:
        part.quantization = parts[0].quantization
    assert fused(net.op("CONCATENATION", parts, axis=axis)) == ["DEPTHWISE_CONV_2D CONCATENATION"] * 3


def test_views_are_computed_in_their_readers_loads(net, fused):
    [x] = net.inputs
    [operators] = fused(net.add(net.op("TRANSPOSE", [x, [0, 3, 1, 2]]), net.op("REVERSE_V2", [x, [1]])))
    assert sorted(operators.split()) == ["ADD", "REVERSE_V2", "TRANSPOSE"]


def test_nothing_is_computed_for_nobody(net, fused):
    net.convolution(net.inputs[0], 8)
    assert fused(net.depthwise(net.inputs[0])) == ["DEPTHWISE_CONV_2D"]


def test_a_store_never_reads_other_elements_of_its_own_result(net, fused):
    y = net.depthwise(net.inputs[0])
    first, *later = fused(net.add(y, net.op("REVERSE_V2", [y, [1]])))
    assert "ADD" not in first and "ADD" in later[-1]


def test_a_store_never_waits_for_its_own_reader(net, fused):
    y = net.depthwise(net.inputs[0])
    first, *later = fused(net.add(y, net.rescaling("MEAN", [y, [1, 2]], y, keep_dims=True)))
    assert first == "DEPTHWISE_CONV_2D" and "ADD" in later[-1]


def test_a_smaller_result_does_not_take_in_what_broadcasts_it(net, fused):
    [x] = net.inputs
    small = net.depthwise(x, (8, 8), padding=1)
    assert fused(net.add(x, small)) == ["DEPTHWISE_CONV_2D", "ADD"]


def test_real_work_is_not_repeated_for_each_tap(net, fused):
    [x] = net.inputs
    assert fused(net.depthwise(net.add(x, x))) == ["ADD", "DEPTHWISE_CONV_2D"]


def test_an_endless_chain_is_cut_into_kernels_that_a_compiler_can_take(net, fused):
    y = net.depthwise(x := net.inputs[0])
    for _ in range(200):
        y = net.add(y, x)
    lengths = [len(operators.split()) for operators in fused(y)]
    assert sum(lengths) == 201 and max(lengths) < 80 and np.mean(lengths) > 8


def test_nested_views_are_cut_before_their_indices_explode(net, fused):
    y = net.image((6, 8, 10), net.inputs[0].dtype)
    for shape in [(10, 6, 8), (16, 10, 3), (6, 8, 10)] * 4:
        y = net.op("REVERSE_V2", [net.reshape(y, shape), [1]])
    assert 1 < len(fused(y)) < 6
