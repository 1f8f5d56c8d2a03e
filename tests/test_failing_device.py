"""A device that fails gives the right answer another way, with the reason in the plan, or else a clear error."""

import dataclasses

import numpy as np
import pyopencl as cl
import pytest
import small_models as models
from builder import run_interpreter
from small_models import assert_right, values

from cldelegate import Interpreter
from cldelegate.runtime import buffers, executable, programs, transfers

MODEL = models.convolutions()
SMALL, LARGE = (1, 8, 8, 3), (1, 128, 128, 3)


def reasons(interpreter):
    return " ".join(interpreter.plan_summary()["fallback_reasons"])


@pytest.fixture
def fail(device):
    """Raises a real error of the driver."""
    return lambda *_, **__: cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 0)


@pytest.fixture
def cap_buffers(monkeypatch, fail):
    def cap(limit):
        make = buffers.Buffer.__init__
        monkeypatch.setattr(buffers.Buffer, "__init__", lambda *given: (fail if given[2] > limit else make)(*given))

    return cap


def break_compiler(monkeypatch, builds):
    """The driver gets a source that it cannot build, this many times."""
    build, broken = programs.build, iter(range(builds))
    monkeypatch.setattr(
        programs, "build", lambda device, source: build(device, source if next(broken, None) is None else "nonsense")
    )


def test_a_driver_that_cannot_build(device, monkeypatch):
    break_compiler(monkeypatch, 100)
    interpreter = Interpreter(model_content=MODEL, device=device)
    assert_right(interpreter, MODEL, SMALL)
    assert "cannot build the kernels" in reasons(interpreter)
    with pytest.raises(RuntimeError, match="cannot build the kernels"):
        Interpreter(model_content=MODEL, device=device, allow_fallback=False).allocate_tensors()


def test_portable_kernels_replace_a_vendors_that_do_not_build(gpu_like_device, monkeypatch):
    break_compiler(monkeypatch, 1)
    special = gpu_like_device.with_target(dataclasses.replace(gpu_like_device.target, persistent=True))
    assert_right(Interpreter(model_content=MODEL, device=special, allow_fallback=False), MODEL, SMALL)


def test_out_of_memory_at_one_size_leaves_the_others_on_the_device(any_device, cap_buffers):
    cap_buffers(100_000)
    interpreter = Interpreter(model_content=MODEL, device=any_device)
    for shape in SMALL, LARGE, SMALL:
        assert_right(interpreter, MODEL, shape)
        assert ("the device failed" in reasons(interpreter)) == (shape == LARGE)


def test_other_shapes_make_room_before_the_device_is_given_up(device, monkeypatch, fail):
    interpreter = Interpreter(model_content=MODEL, device=device, allow_fallback=False)
    assert_right(interpreter, MODEL, SMALL)
    make, others = buffers.Buffer.__init__, interpreter._main
    monkeypatch.setattr(buffers.Buffer, "__init__", lambda *given: (fail if others._recent else make)(*given))
    assert_right(interpreter, MODEL, LARGE)


def test_a_tensor_above_the_largest_buffer(any_device):
    tight = any_device.with_target(dataclasses.replace(any_device.target, max_buffer_bytes=100_000))
    interpreter = Interpreter(model_content=MODEL, device=tight)
    assert_right(interpreter, MODEL, LARGE)
    assert max(interpreter.plan.arenas.values(), default=0) <= 100_000
    assert "buffer" in reasons(interpreter)


def test_a_failed_resize_leaves_the_interpreter_usable(any_device, cap_buffers):
    cap_buffers(100_000)
    interpreter = Interpreter(model_content=MODEL, device=any_device, allow_fallback=False)
    for shape in LARGE, (1, 8, 8, 4), (2**15, 2**15, 2**15, 3):
        interpreter.resize_tensor_input(0, shape)
        with pytest.raises(RuntimeError):
            interpreter.allocate_tensors()
        assert_right(interpreter, MODEL, SMALL)


@pytest.mark.parametrize(
    ("module", "call"),
    [
        (executable, "enqueue_nd_range_kernel"),
        (transfers, "_enqueue_write_buffer"),
        (transfers, "_enqueue_read_buffer"),
    ],
)
def test_a_failure_in_mid_run_is_repeated_on_the_cpu(gpu_like_device, monkeypatch, fail, module, call):
    monkeypatch.setattr(buffers.Queue, "host_buffer", lambda *_: None)  # so that there is a download to fail
    interpreter = Interpreter(model_content=MODEL, device=gpu_like_device)
    assert_right(interpreter, MODEL, LARGE)
    monkeypatch.setattr(module, call, fail)
    assert_right(interpreter, MODEL, LARGE, seed=1)
    assert "the device failed" in reasons(interpreter)


def test_a_run_that_cannot_be_repeated_leaves_no_stale_output(any_device, monkeypatch, fail):
    interpreter = Interpreter(model_content=MODEL, device=any_device, allow_fallback=False)
    assert_right(interpreter, MODEL, SMALL)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="the device failed"):
        patch.setattr(executable, "enqueue_nd_range_kernel", fail)
        run_interpreter(interpreter, [values(SMALL, 1)])
    with pytest.raises(ValueError, match="did not finish"):
        interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    assert_right(interpreter, MODEL, SMALL, seed=2)


def test_variables_in_use_are_never_silently_restarted(device, monkeypatch, fail, cap_buffers):
    add = Interpreter(model_content=models.accumulator(), device=device).get_signature_runner("add")
    total = add(x=values((2, 16)))["y"]
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="cannot be repeated"):
        patch.setattr(executable, "enqueue_nd_range_kernel", fail)
        add(x=values((2, 16)))
    cap_buffers(100_000)
    with pytest.raises(RuntimeError, match="cannot take over the model's variables"):
        add(x=values((5000, 16)))
    np.testing.assert_array_equal(add(x=np.zeros((2, 16), np.float32))["y"], total)


def test_unused_variables_move_to_the_cpu_for_all_signatures(device, cap_buffers):
    cap_buffers(100_000)
    interpreter = Interpreter(model_content=models.accumulator(), device=device)
    interpreter.allocate_tensors()
    add, peek = map(interpreter.get_signature_runner, ["add", "peek"])
    total, nothing = add(x=values((5000, 16)))["y"], np.zeros((2, 16), np.float32)
    np.testing.assert_array_equal(peek(x=nothing)["y"][0], total)
    np.testing.assert_array_equal(add(x=nothing)["y"], total)
