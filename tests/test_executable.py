"""Hand-written plans, run in host memory as on a CPU, and as on a GPU: through staging, or with direct results."""

import dataclasses
import gc

import numpy as np
import pytest

from cldelegate.codegen.target import FAMILIES
from cldelegate.plan import Block, DeviceStep, Launch, Place, Plan, Slot, Workload
from cldelegate.runtime import executable as runtime
from cldelegate.runtime import transfers
from cldelegate.runtime.cpu_partition import CpuOptions
from cldelegate.runtime.executable import Executable, SharedBuffers

SOURCE = """
#define N %d
kernel void scale(global float* arena, global float* weights, global float* total) {
    for (int i = get_global_id(0); i < N; i += get_global_size(0)) arena[N + i] = arena[i] * weights[0];
    if (get_global_id(0) == 0) {
        arena[2 * N] = total[0] += arena[0];
        if (arena[0] < 0) ((global int*)arena)[2 * N + 1] = 1;
    }
}
"""
INPUT, SCALED, TOTAL, ALIAS, FAULT = 0, 1, 2, 3, -1
SMALL, LARGE = 10, transfers.CHUNKED_BYTES // 4 + 1001


def scaling_plan(size):
    shapes = {INPUT: (size, 0), SCALED: (size, size), TOTAL: (1, 2 * size), ALIAS: (size, 0)}
    slots = {key: Slot((count,), "float32", Place("arena", 4 * start)) for key, (count, start) in shapes.items()}
    launch = Launch("scale", ("arena", "weights", "variable:total"), 8, 1, ())
    return Plan(
        slots | {FAULT: Slot((1,), "int32", Place("arena", 8 * size + 4))},
        [DeviceStep((launch,), (INPUT,), (SCALED, TOTAL, ALIAS))],
        (SOURCE % size,),
        arenas={"arena": 8 * size + 8},
        blocks={"weights": Block(np.float32([3]), {}, 4)},
        variables={"variable:total": np.float32([100])},
        fault=FAULT,
        faults=("a negative input",),
    )


@pytest.fixture(params=["in host memory", "staged", "direct"])
def build(request, device):
    if request.param != "in host memory":
        device = request.getfixturevalue("direct_device" if request.param == "direct" else "gpu_like_device")
    elif not device.target.is_cpu:
        device = request.getfixturevalue("cpu_device")
    change = {"direct": ("arena",)} if request.param == "direct" else {}

    def built(plan, shared=None):
        return Executable(dataclasses.replace(plan, **change), device, shared or SharedBuffers(), CpuOptions())

    return built


def run(executable, value):
    executable.write(INPUT, np.full(executable.plan.slots[INPUT].shape, value, np.float32))
    executable.run()
    return executable.read(SCALED)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_the_last_write_counts_and_lasts(build, size):
    executable, values = build(scaling_plan(size)), np.arange(2 * size, dtype=np.float32)
    for value in values[:size], values[::2]:
        executable.write(INPUT, value + 1)
        executable.write(INPUT, value)
        for _ in range(2):
            executable.run()
            np.testing.assert_array_equal(executable.read(SCALED), value * 3)
    executable.write(INPUT, values[size:])
    np.testing.assert_array_equal(executable.read(ALIAS), values[::2])


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_writes_through_a_view_reach_the_run(build, size):
    executable = build(scaling_plan(size))
    view = executable.view(INPUT)
    executable.write(INPUT, np.ones(size, np.float32))
    view[-1] = 5
    executable.run()
    assert executable.view(SCALED)[[0, -1]].tolist() == [3, 15]
    executable.view(SCALED)[0] = 7
    kept = executable.read(SCALED)
    executable.view(SCALED)[0] = 8
    assert kept[0] == 7


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_results_never_change_or_alias_and_outlive_the_executable(build, size):
    executable = build(scaling_plan(size))
    slices = [run(executable, value)[1:][::2] for value in range(8)]
    first = run(executable, 9)
    first[:] = -1
    assert (executable.read(SCALED) == 27).all()
    del executable
    gc.collect()
    assert [np.unique(part).tolist() for part in slices] == [[3 * value] for value in range(8)]


def test_large_results_take_turns_in_a_few_pinned_arrays(device):
    staged = device.with_target(FAMILIES["generic"])
    executable = Executable(scaling_plan(LARGE), staged, SharedBuffers(), CpuOptions())
    assert len({run(executable, value).ctypes.data for value in range(6)}) == 2
    kept = [run(executable, value) for value in range(8)]
    assert sum(not result.flags.owndata for result in kept) == transfers.SPARES_PER_RESULT


def test_plans_share_weights_and_variables(build):
    shared = SharedBuffers()
    first = build(scaling_plan(SMALL), shared)
    second = build(dataclasses.replace(scaling_plan(SMALL + 1), blocks=dict(shared.resident)), shared)
    assert run(first, 1)[0] == 3 and run(second, 2)[0] == 6
    assert second.read(TOTAL) == 103
    assert shared.uploaded_bytes == 4 and first.plan.blocks["weights"].data is None


def test_a_fault_is_raised_once(build):
    executable = build(scaling_plan(SMALL))
    with pytest.raises(RuntimeError, match="a negative input"):
        run(executable, -1)
    assert run(executable, 2)[0] == 6


def test_ctrl_c_does_not_wait_for_the_rest_of_a_long_run(build, monkeypatch):
    plan = scaling_plan(SMALL)
    [step] = plan.steps
    heavy = dataclasses.replace(step.launches[0], workloads=(Workload("scale", (), (), (), 10**13, 0),))
    executable = build(dataclasses.replace(plan, steps=[dataclasses.replace(step, launches=(heavy,) * 3)]))
    events, finished, enqueue = [], [], runtime.enqueue_nd_range_kernel

    def enqueue_after_a_look(*launch):
        finished.extend(event.command_execution_status == 0 for event in events[-1:])
        events.append(enqueue(*launch))

    monkeypatch.setattr(runtime, "enqueue_nd_range_kernel", enqueue_after_a_look)
    run(executable, 1)
    assert finished == [True, True] and executable.read(TOTAL) == 103


def test_profile_times_each_launch(build):
    executable = build(scaling_plan(LARGE))
    [(launch, seconds)] = executable.profile(3)
    assert launch.kernel == "scale" and seconds > 0
