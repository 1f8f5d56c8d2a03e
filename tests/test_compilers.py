"""A large model is several programs, which helper processes compile. They change nothing but the time."""

import contextlib
import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest
from builder import run_interpreter
from kernel_models import Case, windows
from layers import Layers
from targets import PERSISTENT, launches, plan_for, runnable, workloads

from cldelegate import Interpreter
from cldelegate.planner import division
from cldelegate.runtime import compilers, programs

DIVIDED = dataclasses.replace(PERSISTENT, most_programs=3)


def chain(dtype):
    net = Layers()
    x = net.image((1, 6, 5, 4), dtype)
    for channels in 8, 4, 12, 8, 16, 4:
        x = net.convolution(x, channels, (2, 2))
    return net, [x]


@pytest.fixture
def small_programs(monkeypatch):
    monkeypatch.setattr(division, "LEAST_PROGRAM_CYCLES", 1)
    monkeypatch.setattr(division, "PROGRAM_SIZE", 100)


@pytest.fixture
def divided(device, small_programs, empty_cache, monkeypatch):
    """A device with cores and memory to spare, in a process that has built nothing."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(compilers, "DEVICE_BYTES_PER_HELPER", 1)
    monkeypatch.setattr(programs, "_recent", {})
    return device.with_target(runnable(DIVIDED, device))


@pytest.fixture
def helpers(monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])
    yield started
    assert all(process.returncode is not None for process in started), "a helper outlived its plan"


@pytest.mark.parametrize("model", [chain, windows])
def test_a_division_keeps_the_order_of_the_work(small_programs, model):
    whole, parts = (Case(model, "int8").plan(target) for target in (PERSISTENT, DIVIDED))
    assert workloads(parts) == workloads(whole)
    assert {launch.program for launch in launches(parts)} == set(range(len(parts.sources)))
    assert all(source in parts.source for source in parts.sources)


def test_a_short_run_stays_one_launch(monkeypatch):
    monkeypatch.setattr(division, "PROGRAM_SIZE", 100)
    assert len(launches(Case(chain, "int8").plan(DIVIDED))) == 1


def test_layers_that_share_a_function_are_not_compiled_again_for_little_gain(monkeypatch):
    monkeypatch.setattr(division, "LEAST_PROGRAM_CYCLES", 1)
    net = Layers()
    x = net.image((1, 8, 8, 16), "float32")
    for _ in range(8):
        x = net.convolution(x, 16, (3, 3))
    assert len(plan_for(net.model([x]), DIVIDED).sources) == 1


@pytest.mark.parametrize("megabytes", ["0", "100"])
def test_helpers_compile_all_programs_but_one(divided, compiled_here, helpers, monkeypatch, megabytes):
    monkeypatch.setenv("CLDELEGATE_CACHE_MB", megabytes)
    plan = Case(chain, "int8").check(divided)
    assert (len(plan.sources), len(helpers), len(compiled_here)) == (3, 2, 1)


def test_a_second_start_needs_no_helper(divided, compiled_here, helpers):
    for _ in range(2):
        Case(chain, "int8").check(divided)
        programs._recent.clear()
    assert (len(helpers), len(compiled_here)) == (2, 1)


def test_the_results_are_those_of_one_program(divided):
    case = Case(chain, "float32")
    inputs = case.net.random_inputs()
    whole, parts = (
        Interpreter(model_content=case.model, device=on)
        for on in (divided.with_target(runnable(PERSISTENT, divided)), divided)
    )
    assert all(map(np.array_equal, run_interpreter(whole, inputs), run_interpreter(parts, inputs)))


@pytest.mark.parametrize("threads", [1, 2])
def test_num_threads_limits_the_helpers(divided, helpers, threads):
    Interpreter(model_content=Case(chain, "int8").model, device=divided, num_threads=threads).allocate_tensors()
    assert len(helpers) == threads - 1


@pytest.mark.parametrize(
    "trouble",
    [
        (sys, "executable", "/no/such/python"),
        (compilers, "_HELPER", "import os; os.kill(os.getpid(), 9)"),
        (compilers, "_HELPER", "import pickle, sys; sys.stdout.buffer.write(pickle.dumps([bytes(99)])[:50])"),
        (compilers, "_HELPER", "print('Invalid option')"),
        (compilers, "PATIENCE_SECONDS", 0),
    ],
    ids=["missing", "killed", "cut short", "not Python", "too slow"],
)
def test_a_helper_that_fails_costs_only_time(divided, compiled_here, helpers, monkeypatch, trouble):
    monkeypatch.setenv("CLDELEGATE_CACHE_MB", "0")
    monkeypatch.setattr(*trouble)
    plan = Case(chain, "int8").check(divided)
    assert sorted(compiled_here) == sorted(plan.sources)


def test_ctrl_c_leaves_no_helper_behind(divided, helpers, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(programs, "_compile", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Case(chain, "int8").check(divided)
    assert len(helpers) == 2


def test_a_helper_builds_only_for_the_same_driver(divided):
    for driver, count in (divided.driver, 1), ("another", 0):
        with contextlib.closing(compilers.Helper(dataclasses.replace(divided, driver=driver))) as helper:
            helper.begin(["kernel void one(global int* x) { x[0] = 1; }"])
            assert len(helper.binaries()) == count


def test_a_plan_that_is_refused_is_not_compiled_first(divided, compiled_here, helpers):
    net, [x] = chain("float32")
    model = net.model([net.op("WHERE", [net.op("GREATER", [x, np.float32(0)], dtype=bool)], (1, 4), np.int64)])
    with pytest.raises(RuntimeError, match="fallback is not allowed"):
        Interpreter(model_content=model, device=divided, allow_fallback=False).allocate_tensors()
    assert helpers and not compiled_here
