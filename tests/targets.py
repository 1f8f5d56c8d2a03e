"""Targets that any OpenCL device can run, and ways to look into their plans."""

import dataclasses

from cldelegate.codegen.target import FAMILIES, DeviceFacts, choose_target
from cldelegate.plan import DeviceStep
from cldelegate.planner import make_plan
from cldelegate.reader import read_model


def _cpu(vector_width):
    return choose_target(DeviceFacts("any", "any", "cpu", "any", 2, 1024, 2**18, 2**31, 2**32, vector_width))


# Few compute units, so that small models have more tiles than units, as real models have on real devices.
GPUS = {name: dataclasses.replace(target, compute_units=2) for name, target in FAMILIES.items()}
MATRIX = dataclasses.replace(GPUS["nvidia"], group_size=64, matrix_tiles=True)
PERSISTENT = dataclasses.replace(GPUS["generic"], persistent=True, launch_cycles=10**9)
TARGETS = {
    **GPUS,
    "matrix": MATRIX,
    "persistent": PERSISTENT,
    "matrix_persistent": dataclasses.replace(MATRIX, persistent=True, launch_cycles=10**9),
    **{f"cpu{width}": _cpu(width) for width in (4, 8, 16)},
}


def runnable(target, device):
    """On NVIDIA's GPUs, OpenCL's fences order only one work-group, so a persistent kernel needs their own."""
    is_nvidia = target.persistent and choose_target(device.facts).dialect == "ptx"
    return dataclasses.replace(target, dialect="ptx") if is_nvidia else target


def ranked(target, rank):
    """Every workload takes its candidate of this rank; -1 is the least promising."""
    return dataclasses.replace(target, choices=(("*", rank),))


def all_half(target):
    """Under precision="fp16" even the smallest layer is in half precision."""
    return dataclasses.replace(target, least_half_gain=0)


def plan_for(model, target, **options):
    model = read_model(model)
    return make_plan(model, 0, [tensor.shape for tensor in model.subgraphs[0].inputs], target, **options)


def launches(plan):
    return [launch for step in plan.steps if isinstance(step, DeviceStep) for launch in step.launches]


def workloads(plan):
    return [workload for launch in launches(plan) for workload in launch.workloads]


def tile_parameters(plan, name):
    """The values that one parameter of the tilings has anywhere in the plan."""
    words = (word.partition("=") for workload in workloads(plan) for word in workload.choice.split())
    return {int(value) for key, _, value in words if key == name}
