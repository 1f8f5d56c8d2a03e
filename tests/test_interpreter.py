"""What the Interpreter promises beyond LiteRT's behaviour: resizing, sharing, pickling, and its own options."""

import ctypes
import pickle

import numpy as np
import pytest
import small_models as models
import targets
from builder import Builder, run_interpreter, run_litert
from small_models import assert_right, values

import cldelegate
from cldelegate import Interpreter
from cldelegate.runtime import devices
from cldelegate.session import builder, subgraph

SIZES = [(1, 8, 8, 3), (3, 33, 21, 3), (1, 96, 96, 3)]


@pytest.fixture
def builds(monkeypatch):
    """The plans of all the executables that are made."""
    plans, make = [], builder.Executable
    monkeypatch.setattr(builder, "Executable", lambda plan, *rest: plans.append(plan) or make(plan, *rest))
    return plans


def test_resizing_uploads_no_weight_twice_and_going_back_builds_nothing(any_device, builds):
    model = models.convolutions(channels=32)
    interpreter = Interpreter(model_content=model, device=any_device, allow_fallback=False)
    for shape in SIZES * 2:
        assert_right(interpreter, model, shape)
    assert len(builds) == len(SIZES)
    blocks = {name: block for plan in builds for name, block in plan.blocks.items()}
    arrays = [digest for block in blocks.values() for digest in block.offsets]
    assert len(arrays) == len(set(arrays))
    assert interpreter.plan_summary()["uploaded_weight_bytes"] == sum(block.nbytes for block in blocks.values())
    assert builds[0].blocks.keys() <= builds[-1].blocks.keys()
    assert all(block.data is None for block in blocks.values())


def test_only_recent_shapes_are_kept(builds):
    interpreter = Interpreter(model_content=models.two_inputs(), device="litert")
    for rows in [*range(1, subgraph.RECENT_SHAPES + 2), 2, 1]:
        run_interpreter(interpreter, [values((rows, 3))] * 2)
    assert [plan.slots[0].shape[0] for plan in builds] == [*range(1, subgraph.RECENT_SHAPES + 2), 1]


def test_a_model_that_is_valid_only_after_a_resize(device):
    graph = Builder()
    x = graph.input((1, 2, 2, 3), signature=(1, -1, -1, 3))
    model = graph.model(graph.op("ADD", [x, graph.random((4, 5, 3))], x.shape))
    interpreter = Interpreter(model_content=model)
    with pytest.raises(RuntimeError, match=r"node number 0 \(ADD\)"):
        interpreter.allocate_tensors()
    assert_right(interpreter, model, (1, 4, 5, 3))


def test_signatures_share_weights_and_keep_their_variables_on_the_device(any_device):
    interpreter = Interpreter(model_content=models.accumulator(), device=any_device)
    add, peek = map(interpreter.get_signature_runner, ["add", "peek"])
    total = add(x=values((2, 16)))["y"]
    uploaded = add.plan_summary()["uploaded_weight_bytes"]
    np.testing.assert_array_equal(peek(x=np.zeros((2, 16), np.float32))["y"], [total, total])
    assert peek.plan_summary()["uploaded_weight_bytes"] == uploaded > 0
    assert add.plan.variables.keys() == peek.plan.variables.keys() != set()


def test_a_live_runner_does_not_block_invoke(device):
    model = models.convolutions()
    interpreter = Interpreter(model_content=model)
    runner = interpreter.get_signature_runner()
    result = assert_right(interpreter, model, SIZES[0])
    np.testing.assert_array_equal(runner(image=values(SIZES[0]))["features"], result)


def test_a_tensor_that_was_fused_away_is_a_clear_error(device):
    interpreter = Interpreter(model_content=models.convolutions(), allow_fallback=False)
    run_interpreter(interpreter, [values(SIZES[0])])
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        interpreter.get_tensor(3)
    with pytest.raises(ValueError, match="constant"):
        interpreter.set_tensor(2, np.zeros(8, np.float32))


def test_a_resource_has_no_value_to_get():
    interpreter = Interpreter(model_content=models.accumulator(), device="litert")
    with pytest.raises(ValueError, match="allocate_tensors"):
        interpreter.get_tensor(interpreter._get_ops_details()[1]["outputs"][0])


def test_an_empty_result_is_returned(device):
    [found] = run_interpreter(Interpreter(model_content=models.dynamic_output()), [np.zeros(6, np.float32)])
    assert (found.shape, found.dtype) == ((0, 1), np.int64)


def test_errors_name_the_operator(device):
    with pytest.raises(RuntimeError, match="Frobnicate"):
        Interpreter(model_content=models.unknown_operator()).allocate_tensors()
    with pytest.raises(RuntimeError, match=r"WHERE \(its shapes depend on values\)"):
        Interpreter(model_content=models.dynamic_output(), allow_fallback=False).allocate_tensors()


@pytest.mark.parametrize("kind", ["gpu_like_device", "direct_device"])
def test_a_float16_overflow_repeats_the_run_in_float32(request, kind, builds):
    model, device = models.convolutions(), request.getfixturevalue(kind)
    device = device.with_target(targets.all_half(device.target))
    interpreter = Interpreter(model_content=model, device=device, precision="fp16")
    for scale, precision, tolerance in (1, "fp16", 1e-2), (1e5, "fp32", 1e-5), (1, "fp32", 1e-5):
        inputs = [values(SIZES[0]) * np.float32(scale)]
        [got], [wanted] = run_interpreter(interpreter, inputs), run_litert(model, inputs)
        assert np.linalg.norm(got - wanted) < tolerance * np.linalg.norm(wanted)
        assert interpreter.plan_summary()["precision"] == precision
    assert len(builds) == 2


class CountingDelegate(ctypes.Structure):
    """A TfLiteDelegate that takes no operator, and counts the graphs that it is offered."""

    Prepare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("prepare", Prepare),
        ("unused", ctypes.c_void_p * 3),
        ("flags", ctypes.c_int64),
        ("builder", ctypes.c_void_p),
    )

    def __init__(self):
        offers = self.offers = []
        super().__init__(None, self.Prepare(lambda context, _: offers.append(context) or 0), flags=1)  # any shapes

    def _get_native_delegate_pointer(self):
        return ctypes.addressof(self)


def test_other_delegates_get_the_cpu_partitions(device):
    for model, partitions in (models.convolutions(), 0), (models.dynamic_output(), 1):
        delegate = CountingDelegate()
        interpreter = Interpreter(model_content=model, experimental_delegates=[delegate])
        assert interpreter.plan_summary()["cpu_partitions"] == len(delegate.offers) == partitions
    with pytest.raises(TypeError, match="experimental_delegates"):
        pickle.dumps(interpreter)


def test_an_interpreter_pickles_as_its_model_and_options(device):
    model = models.convolutions()
    original = Interpreter(model_content=model, device=device, num_threads=1, allow_fallback=False)
    assert_right(original, model, SIZES[1])
    stored = pickle.dumps(original)
    assert len(stored) < len(model) + 2000
    copy = pickle.loads(stored)
    assert copy.get_input_details()[0]["shape"].tolist() == list(SIZES[0])
    assert (copy.device.index, copy.device.target) == (device.index, original.device.target)
    assert_right(copy, model, SIZES[0])


def test_profile_covers_every_operator_and_leaves_the_state_alone(device):
    interpreter = Interpreter(model_content=models.accumulator())
    add, x = interpreter.get_signature_runner("add"), np.zeros((2, 16), np.float32)
    add(x=x + 1)
    before = add(x=x)["y"]
    add(x=x + 1)
    times = add.profile(runs=2)
    assert "FULLY_CONNECTED" in {name for workload, _ in times for name in workload.operators}
    np.testing.assert_allclose(add(x=x)["y"], 2 * before - [1, 2, 3, 4], atol=1e-4)


def test_choosing_a_device(device, monkeypatch):
    assert device.index in [each.index for each in cldelegate.list_devices()]
    assert devices.select_device(device.index).index == devices.select_device(str(device.index)).index == device.index
    assert devices.select_device(device.name.upper()).name == device.name
    assert devices.select_device(device.facts.kind).facts.kind == device.facts.kind
    monkeypatch.setenv("CLDELEGATE_DEVICE", "litert")
    assert Interpreter(model_content=models.quantized()).plan_summary()["device"] == "litert"
    with pytest.raises(ValueError, match=r"no OpenCL device matches 'abacus': the devices are 0 "):
        Interpreter(model_content=models.quantized(), device="abacus")


def test_without_opencl_litert_runs_the_model_after_one_notice(monkeypatch, capfd):
    monkeypatch.setattr(devices, "_discover", tuple)
    monkeypatch.delenv("CLDELEGATE_DEVICE", raising=False)
    devices.notice.cache_clear()
    model = models.convolutions()
    for _ in range(2):
        assert_right(Interpreter(model_content=model), model, SIZES[0])
    assert capfd.readouterr().err.count(devices.INSTALL_ADVICE) == 1
    with pytest.raises(ValueError, match="install"):
        Interpreter(model_content=model, device="gpu")


def test_a_missing_device_is_named_as_it_was_given():
    with pytest.raises(ValueError, match="'No Such GPU'"):
        devices.select_device("No Such GPU")
