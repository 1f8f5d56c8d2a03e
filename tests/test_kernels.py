"""Every shape of kernel gives LiteRT's answer, on the CPU's OpenCL as on a GPU. --full tries every number format.

No test relies on which tiling the cost model likes best: those that need a feature look for a rank that has it.
"""

import dataclasses
import re

import numpy as np
import pytest
from builder import run_interpreter, run_litert
from kernel_models import MODELS, Case, assert_close, block, deep_sums, patches, reductions, windows
from layers import FORMATS, Layers
from targets import TARGETS, all_half, launches, plan_for, ranked, runnable, tile_parameters, workloads

from cldelegate import Interpreter
from cldelegate.codegen.target import KIB, DeviceFacts, choose_target

ALL_FORMATS = [*FORMATS, "fp16"]
NAMES = ["own", *TARGETS]
FLOAT_MAX = np.finfo(np.float32).max


@pytest.fixture
def on(device, request):
    """The device with a target of that name, where "own" is the one that it would get anyway."""

    def find(name, **changes):
        target = dataclasses.replace(TARGETS.get(name, device.target), **changes)
        host = request.getfixturevalue("cpu_device") if target.is_cpu and name != "own" else device
        if target.group_size > host.facts.max_group_size:
            pytest.skip(f"{host.name} has no groups of {target.group_size}")
        target = dataclasses.replace(target, local_bytes=min(target.local_bytes, host.facts.local_bytes))
        return host.with_target(runnable(target, host))

    return find


def in_turn(options, *numbers):
    return [options[sum(numbers) % len(options)]]


def check_first_with(feature, case, device):
    """Checks the best-ranked plan that has the feature, and fails if none has it."""
    for rank in [*range(12), *range(12, 400, 11)]:
        if feature(case.plan(target := ranked(device.target, rank))):
            assert feature(case.check(device.with_target(target)))
            return
    pytest.fail("no candidate has the feature")


def run_on(device, model, inputs, **options):
    device = device.with_target(all_half(device.target))
    interpreter = Interpreter(model_content=model, device=device, allow_fallback=False, **options)
    return run_interpreter(interpreter, inputs), interpreter


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", NAMES)
def test_default_tilings(on, count, name, model):
    quick = ALL_FORMATS if name == "own" else in_turn(ALL_FORMATS, NAMES.index(name), MODELS.index(model))
    for format in count(quick, ALL_FORMATS):
        Case(model, format).check(on(name))


@pytest.mark.parametrize("rank", [1, 2, 3, 5, 8, 11, 29, -1])
@pytest.mark.parametrize("name", ["own", "generic", "matrix"])
def test_other_candidates(on, count, name, rank):
    for model in count(in_turn(MODELS[:4], rank), MODELS):
        for format in count(in_turn(ALL_FORMATS, rank, NAMES.index(name)), ALL_FORMATS):
            Case(model, format).check(on(name, choices=(("*", rank),)))


@pytest.mark.parametrize("indirect", [0, 1], ids=["computed", "indirect"])
@pytest.mark.parametrize(("name", "format"), [("own", "int8"), ("mali", "float32"), ("matrix", "uint8")])
def test_both_kinds_of_address(on, name, format, indirect):
    def convolution(dtype):
        net = Layers()
        return net, [net.convolution(net.image((2, 7, 6, 8), dtype), 9, (3, 3), stride_w=2, dilation_h_factor=2)]

    def phases(dtype):
        net = Layers()
        return net, [net.transposed_convolution(net.image((1, 4, 5, 8), dtype), 6, (4, 3), spare=(0, 1))]

    def has_that_kind(plan):
        return tile_parameters(plan, "indirect") == {indirect} and bool(plan.setup) == bool(indirect)

    device = on("adreno" if on(name).target.is_cpu else name)  # a CPU always computes its addresses
    for model in (convolution, phases):
        check_first_with(has_that_kind, Case(model, format), device)


@pytest.mark.parametrize(("name", "format"), [("mali", "float32"), ("amd", "int16"), ("matrix", "uint8")])
@pytest.mark.parametrize(("model", "parameter"), [(deep_sums, "splits"), (reductions, "spread")])
def test_work_items_share_a_sum(on, name, format, model, parameter):
    check_first_with(lambda plan: max(tile_parameters(plan, parameter)) > 1, Case(model, format), on(name))


@pytest.mark.parametrize(
    ("name", "format"), [("mali", "int8"), ("intel", "fp16"), ("matrix", "int8"), ("cpu8", "uint8")]
)
def test_chains_keep_rows_in_local_memory(on, name, format):
    plan = Case(block, format).check(on(name, launch_cycles=10**9))
    assert any(workload.kind.count("+") for workload in workloads(plan))


@pytest.mark.parametrize("format", ["int16", "float32"])
def test_a_chain_passes_on_rows_of_one_element(on, format):
    def narrow(dtype):
        net = Layers()
        return net, [net.convolution(net.convolution(net.image((1, 7, 1, 8), dtype), 1), 16)]

    plan = Case(narrow, format).check(on("cpu4"))
    assert [workload.kind for workload in workloads(plan)] == ["contraction+contraction"]


@pytest.mark.parametrize(("name", "format"), [("cpu4", "float32"), ("cpu8", "int8"), ("cpu16", "int16")])
def test_a_cpu_transposes_several_rows_together(on, name, format):
    def layouts(dtype):
        net = Layers()
        first = net.op("TRANSPOSE", [net.image((1, 41, 47, 19), dtype), [0, 3, 1, 2]])
        last = net.op("TRANSPOSE", [net.image((3, 10, 7, 13), dtype), [0, 2, 3, 1]])
        return net, [first, net.convolution(last, 16)]

    assert min(tile_parameters(Case(layouts, format).check(on(name)), "run")) > 1


@pytest.mark.parametrize(("name", "format"), [("cpu4", "uint8"), ("cpu8", "float32"), ("cpu16", "int8")])
def test_a_cpu_fills_its_vectors_to_fold_a_few_channels(on, name, format):
    def colours(dtype):
        net = Layers()
        x = net.image((4, 2, 20, 18, 3), dtype)
        return net, [net.rescaling("MEAN", [x, [0, 2, 3]], x), net.op("REDUCE_MAX", [x, [0, 1, 2, 3]])]

    plan = Case(colours, format).check(on(name))
    assert not any(re.search(r"x3 of \d{3}", workload.signature) for workload in workloads(plan))


@pytest.mark.parametrize(
    ("name", "format"), [("own", "int8"), ("matrix", "uint8"), ("mali", "int16"), ("amd", "float32")]
)
def test_work_groups_share_very_long_sums(on, name, format):
    def long_sums(dtype):
        net = Layers()
        return net, [net.dense(net.image((2, 10240), dtype), 5)]

    plan = Case(long_sums, format).check(on(name, compute_units=16))
    assert any("5x2x5 over 1x2048" in workload.signature for workload in workloads(plan))


@pytest.mark.parametrize("outlier", [np.nan, np.inf, 1e12, 5e36])
def test_winograd_keeps_an_outlier_inside_the_windows_that_hold_it(on, outlier):
    case = Case(patches, "float32")
    inputs = case.net.random_inputs()
    for image in inputs:
        image[1, 1, 5, 3] = outlier
    got, interpreter = run_on(on("cpu16"), case.model, inputs)
    assert {"x36x", "x16x"} <= set(re.findall(r"winograd_output \d+(x\d+x)", str(workloads(interpreter.plan))))
    for ours, theirs in zip(got, run_litert(case.model, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_matrix_tiles_and_persistence_are_only_used_where_asked_for():
    case, target = Case(block, "int8"), TARGETS["matrix_persistent"]
    for primitive in ("matrix_int8_tile", "join_crew"):
        assert primitive in case.plan(target).source and primitive not in case.plan(target.portable()).source


@pytest.mark.parametrize("vendor", ["ARM Mali", "NVIDIA", "Advanced Micro Devices", "Intel", "Qualcomm", "Other"])
def test_plans_keep_to_a_small_gpus_limits(vendor):
    def wide(dtype):
        net = Layers()
        x = net.depthwise(net.convolution(net.image((1, 8, 8, 96), dtype), 1024))
        return net, [net.dense(net.convolution(x, 64), 1000)]

    target = choose_target(DeviceFacts("GPU", vendor, "gpu", "any", 4, 64, 16 * KIB, 2**27, 2**30, 4))
    for model, format in [(wide, "float32"), (wide, "int16"), (deep_sums, "int16"), (reductions, "float32")]:
        for rank in (0, 7, -1):
            plan = Case(model, format).plan(ranked(target, rank))
            assert max(launch.group_size for launch in launches(plan)) <= 64
            lines = re.findall(r"local uint16 memory\[(\d+)\]", plan.source)
            assert max(map(int, lines)) * 64 <= 16 * KIB


@pytest.mark.parametrize("name", ["own", "persistent"])
def test_a_persistent_kernel_finishes_with_more_groups_than_can_run_together(on, name):
    def tall(dtype):
        net = Layers()
        x = net.image((1, 600, 600, 8), dtype)
        for _ in range(3):
            x = net.depthwise(x, (2, 1))
        return net, [x]

    target = on(name).target
    if not target.persistent:
        pytest.skip("this device takes plain launches")
    plan = Case(tall, "int8").check(on(name, compute_units=4096, launch_cycles=10**9))
    [launch] = launches(plan)
    assert len(launch.workloads) == 3 and launch.groups > 2000


def scaling(weight, depth=64):
    """Sums of `depth` inputs, times weights of about that size, through each kind of kernel that multiplies."""
    net = Layers()
    x = net.image((1, 3, 3, depth))
    dense = net.constant(net.generator.uniform(0.5, 1, (16, 2, 2, depth)) * weight, np.float32)
    sparse = net.constant(net.generator.uniform(0.5, 1, (1, 3, 3, depth)) * weight, np.float32)
    return net, [
        net.op("CONV_2D", [x, dense, np.zeros(16, np.float32)]),
        net.op("DEPTHWISE_CONV_2D", [x, sparse, np.zeros(depth, np.float32)], depth_multiplier=1),
    ]


@pytest.mark.parametrize("name", ["own", "generic", "matrix"])
class TestRange:
    def test_float32_from_tiny_to_huge(self, on, name):
        for weight, sizes in [(1, [1e-30, 1e-8, 1e8, 1e30, 1e36]), (1e-25, [1e-5, 3e38]), (1e25, [1e-30, 1e10])]:
            net, outputs = scaling(weight)
            model = net.model(outputs)
            for size in sizes:
                inputs = [np.float32(net.generator.uniform(-1, 1, (1, 3, 3, 64)) * size)]
                assert_close(run_on(on(name), model, inputs)[0], run_litert(model, inputs))

    def test_a_huge_input_does_not_blur_its_neighbours(self, on, name):
        net, outputs = scaling(1)
        model, [image] = net.model(outputs), net.random_inputs()
        image *= 1e-20
        image[0, 0, 0, 0] = 1e30
        got, wanted = run_on(on(name), model, [image])[0], run_litert(model, [image])
        assert_close([each[:, 2] for each in got], [each[:, 2] for each in wanted])

    @pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, FLOAT_MAX])
    def test_infinity_and_nan_go_where_litert_has_them(self, on, name, special):
        net, outputs = scaling(1)
        outputs.append(net.convolution(net.inputs[0], 16))
        weights = net.nodes[-1].inputs[1].data.reshape(16, 64)
        weights[:4, 5] = [0, 1, -0.5, 1e-30]  # none of these has a low part
        model, [image] = net.model(outputs), net.random_inputs()
        image[0, 1, 1, 5] = special
        for ours, theirs in zip(run_on(on(name), model, [image])[0], run_litert(model, [image]), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)

    def test_fp16_sums_beyond_its_range(self, on, name):
        net, outputs = scaling(1)
        model, inputs = net.model(outputs), [np.full((1, 3, 3, 64), 30000, np.float32)]
        got, interpreter = run_on(on(name), model, inputs, precision="fp16")
        assert_close(got, run_litert(model, inputs), "fp16")
        assert min(each.max() for each in got) > 65504 and interpreter.plan_summary()["precision"] == "fp16"

    @pytest.mark.parametrize("size", [3000, 1e6], ids=["inside", "at the input"])
    def test_fp16_activations_that_overflow_are_computed_in_float32(self, on, name, size):
        net, [sums, _] = scaling(1)
        model, inputs = net.model(net.convolution(sums, 4, (2, 2))), [np.full((1, 3, 3, 64), size, np.float32)]
        got, interpreter = run_on(on(name), model, inputs, precision="fp16")
        assert_close(got, run_litert(model, inputs))
        assert interpreter.plan_summary()["precision"] == "fp32" or on(name).target.is_cpu


@pytest.mark.parametrize(("units", "halves"), [(2, [True, False]), (200, [False, False])])
def test_fp16_is_only_for_layers_that_gain_by_it(units, halves):
    net = Layers()
    model = net.model([net.convolution(net.image((1, size, size, 16), "float32"), 16) for size in (64, 4)])
    plan = plan_for(model, dataclasses.replace(TARGETS["matrix"], compute_units=units), precision="fp16")
    products = sorted((each for each in workloads(plan) if "contraction" in each.kind), key=lambda x: -x.operations)
    assert ["matrix float16" in each.signature for each in products] == halves


@pytest.mark.parametrize("name", ["generic", "matrix"])
def test_layers_in_both_precisions_share_an_input(on, name):
    net = Layers()
    x = net.convolution(net.image((1, 6, 6, 16)), 16)
    faint = net.constant(net.generator.uniform(-1e-5, 1e-5, (16, 1, 1, 16)), np.float32)  # too small for fp16
    readers = [net.convolution(x, 16), net.depthwise(x), net.op("CONV_2D", [x, faint, np.zeros(16, np.float32)])]
    rows = net.reshape(x, (1, 36, 16))
    model, inputs = net.model([*readers, net.op("BATCH_MATMUL", [rows, rows], adj_y=True)]), net.random_inputs()
    assert_close(run_on(on(name), model, inputs, precision="fp16")[0], run_litert(model, inputs), "fp16")


@pytest.mark.parametrize("name", ["own", "generic", "matrix"])
def test_integers_at_their_extremes(on, name):
    for format in FORMATS[1:]:
        net, outputs = deep_sums(format)
        limits = np.iinfo(format)
        for node in net.nodes:
            weights = node.inputs[1].data
            weights[0], weights[1] = weights.max(), weights.min()
            node.output.quantization.scales[:] *= 60
        model = net.model(outputs)
        for value in (limits.min, limits.max):
            inputs = [np.full(net.inputs[0].shape, value, format)]
            assert_close(run_on(on(name), model, inputs)[0], run_litert(model, inputs))


def test_buffers_split_where_the_device_limits_their_size(on):
    limit = 4096 + 9 * KIB
    plan = Case(windows, "float32").check(on("generic", max_buffer_bytes=limit))
    assert len(plan.arenas) > 3 and max(plan.arenas.values()) <= limit
