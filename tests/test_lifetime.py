"""Threads, long runs, forks and exits. `pytest --full` runs them at their full counts."""

import ctypes
import ctypes.util
import gc
import linecache
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import processes
import pytest
import small_models as models
from builder import Builder, run_interpreter
from small_models import assert_right, values

from cldelegate import Interpreter
from cldelegate.runtime import buffers, programs
from cldelegate.session.subgraph import RECENT_SHAPES

MODEL = models.convolutions()
SMALL, LARGE = (1, 8, 8, 3), (1, 128, 128, 3)
MEGABYTE = 2**20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, forks or sends signals")


def on_threads(count, function):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


def test_built_on_one_thread_and_run_on_another(any_device):
    [interpreter] = on_threads(1, lambda _: Interpreter(model_content=MODEL, device=any_device, allow_fallback=False))
    on_threads(1, lambda _: interpreter.allocate_tensors())
    assert_right(interpreter, MODEL, SMALL)


def test_eight_threads_with_an_interpreter_each(any_device, count):
    def work(thread):
        model = models.convolutions(seed=thread)
        interpreter = Interpreter(model_content=model, device=any_device, allow_fallback=False)
        for seed in range(count(10, 300)):
            assert_right(interpreter, model, SMALL, seed)

    on_threads(8, work)


def test_threads_take_turns_in_one_interpreter(any_device, count):
    runner = Interpreter(model_content=MODEL, device=any_device, allow_fallback=False).get_signature_runner()
    images = [values(shape, seed) for seed, shape in enumerate([SMALL, LARGE, LARGE])]
    wanted = [runner(image=image)["features"] for image in images]

    def work(thread):
        for _ in range(count(10, 500)):
            np.testing.assert_array_equal(runner(image=images[thread])["features"], wanted[thread])

    on_threads(len(images), work)


def test_twenty_interpreters_share_a_context_and_outlive_each_other(any_device):
    contents = [models.convolutions(seed=seed) for seed in range(20)]
    live = {model: Interpreter(model_content=model, device=any_device, allow_fallback=False) for model in contents}
    assert {each.device.context for each in live.values()} == {any_device.context}
    for doomed in contents[::2], contents[1:-1:2], []:
        for model in live:
            assert_right(live[model], model, SMALL)
        for model in doomed:
            del live[model]


def memory_in_use():
    """The process's resident bytes, and those of all device buffers and pinned arrays."""
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    on_device = sum(each.cl.size for each in gc.get_objects() if type(each) is buffers.Buffer)
    return np.array([resident, on_device + buffers.pinned_bytes()])


def assert_flat(step, warm_up, steps, host_margin=4 * MEGABYTE, device_margin=0):
    for number in range(warm_up):
        step(number)
    before = memory_in_use()
    for number in range(warm_up, warm_up + steps):
        step(number)
    on_host, on_device = memory_in_use() - before
    assert on_host <= host_margin and on_device <= device_margin


@on_linux
def test_memory_is_flat_over_invokes(any_device, count):
    interpreter, image = Interpreter(model_content=MODEL, device=any_device, allow_fallback=False), values(LARGE)
    assert_flat(lambda _: run_interpreter(interpreter, [image]), count(20, 1000), count(200, 20_000))


@on_linux
def test_memory_is_flat_over_interpreters(any_device, count):
    def step(_):
        run_interpreter(Interpreter(model_content=MODEL, device=any_device, allow_fallback=False), [values(LARGE)])

    assert_flat(step, 5, count(20, 100))


def test_kernels_leave_no_generated_python_behind(gpu_like_device):
    def generated():
        run_interpreter(Interpreter(model_content=MODEL, device=gpu_like_device, allow_fallback=False), [values(SMALL)])
        return {name for name in linecache.cache if "pyopencl invoker" in name}

    assert generated() == generated() != set()


def test_a_dropped_interpreter_frees_its_memory_without_the_collector(any_device):
    gc.collect()
    gc.disable()
    try:
        before = sum(type(each) is buffers.Buffer for each in gc.get_objects())
        Interpreter(model_content=MODEL, device=any_device).get_signature_runner()(image=values(SMALL))
        assert sum(type(each) is buffers.Buffer for each in gc.get_objects()) == before
    finally:
        gc.enable()


@on_linux
def test_memory_is_flat_over_resizes(device, count):
    graph = Builder()
    model = graph.model(graph.op("FULLY_CONNECTED", [graph.input((1, 4)), graph.random((4, 4)), None]))
    interpreter = Interpreter(model_content=model, device=device, allow_fallback=False)
    warm_up, steps = count(RECENT_SHAPES, 3 * programs.PROGRAMS_IN_MEMORY), count(12, 1000)
    first = 20_000  # shapes shrink, so that the recent ones never need more
    assert_flat(lambda number: assert_right(interpreter, model, (first - number, 4)), warm_up, steps, 32 * MEGABYTE)


def test_two_processes_share_a_device(device, model_path, count):
    work = f"""
        interpreter = load(allow_fallback=False)
        first = answer(interpreter)
        for _ in range({count(200, 20_000)}):
            assert np.array_equal(answer(interpreter), first)
        check()
    """
    for process in [processes.start(work, model_path) for _ in range(2)]:
        processes.finish(process)


FORK = """
    def in_child(function):
        sys.stdout.flush()
        if not (child := os.fork()):
            import signal
            signal.alarm(100)
            function()
            sys.exit()  # with all that Python does at exit
        assert os.waitpid(child, 0)[1] == 0
"""


def test_the_drivers_start_beside_a_bad_first_model_and_leave_the_environment_alone(device, model_path):
    work = """
    from cldelegate.interpreter import Interpreter
    assert "pyopencl" not in sys.modules
    try:
        Interpreter(model_content=b"no model")
    except ValueError:
        import threading
        print(threading.active_count(), end=" ")
    check()
    print(os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS"))
    """
    for given in None, "4":
        assert processes.run(work, model_path, CUDA_DEVICE_MAX_CONNECTIONS=given) == f"1 {given}"


@on_linux
@pytest.mark.parametrize("wanted", [None, "cpu"])
def test_a_context_that_is_made_while_the_drivers_start_is_the_one_used(model_path, wanted):
    if not ctypes.util.find_library("pocl"):
        pytest.skip("PoCL, which stands in for NVIDIA's driver, is not installed")
    work = """
    from cldelegate.runtime import drivers, nvidia
    nvidia.DRIVER, nvidia.DEVICE_TYPE = "libpocl.so.2", 2
    with drivers.starting_for(None):
        pass
    early = list(drivers.early_contexts)
    interpreter = load(device="pocl", allow_fallback=False)
    assert np.allclose(answer(interpreter), answer(load(device="litert")), atol=1e-4)
    print(interpreter.device.context.int_ptr in early)
    """
    assert processes.run(work, model_path, CLDELEGATE_DEVICE=wanted) == str(wanted is None)


def test_the_applications_exit_handler_can_still_use_its_threads(device, model_path):
    work = """
    import atexit, threading
    from cldelegate.interpreter import Interpreter
    leaving = threading.Event()
    worker = threading.Thread(target=lambda: leaving.wait() and print(answer(interpreter).size > 0), daemon=True)
    atexit.register(lambda: (leaving.set(), worker.join(60)))
    interpreter = load()
    worker.start()
    """
    assert processes.run(work, model_path) == "True"


@on_linux
def test_a_fork_after_the_import_is_safe(device, model_path):
    work = """
    from cldelegate.interpreter import Interpreter
    import cldelegate.cli
    in_child(check)
    check()
    """
    processes.run(FORK + work, model_path)


@on_linux
def test_a_child_forked_after_use_works_or_raises_at_once(device, model_path):
    work = """
    from cldelegate.codegen.target import FAMILIES
    interpreters = [load(), load(device=load().device.with_target(FAMILIES["generic"]))]
    results = list(map(answer, interpreters))

    def child():
        for use in interpreters[0].invoke, lambda: load(device=0):
            try:
                use()
            except RuntimeError as error:
                print("fork" in str(error))
        os.environ.pop("CLDELEGATE_DEVICE", None)
        print(np.allclose(answer(load()), results[1], atol=1e-3))
        interpreters.clear()
        results.clear()

    in_child(child)
    print(np.array_equal(answer(interpreters[1]), results[1]))
    """
    assert processes.run(FORK + work, model_path).split() == ["True"] * 4


@on_linux
def test_ctrl_c_ends_a_run_and_leaves_the_interpreter_usable(device, model_path, empty_cache):
    """The cache is empty because a driver's compiler may install signal handlers of its own."""
    work = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interpreter = load(allow_fallback=False)
        first = answer(interpreter)
        try:
            print(flush=True)
            while True:
                interpreter.invoke()
        except KeyboardInterrupt:
            print(np.array_equal(answer(interpreter), first))
    """
    process = processes.start(work, model_path)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert processes.finish(process) == "True"


def test_exit_is_clean_with_objects_alive(device, model_path):
    work = """
        import threading
        from cldelegate.codegen.target import FAMILIES
        plain = load()
        staged = load(device=plain.device.with_target(FAMILIES["generic"]))
        results = [answer(plain), answer(staged)]
        staged.cycle, view = staged, plain.tensor(0)()
        staged.set_tensor(0, view)

        def after_the_main_thread():
            threading.main_thread().join()
            print(np.array_equal(answer(staged), results[1]))

        def camera_loop(interpreter):
            while True:
                answer(interpreter)

        threading.Thread(target=after_the_main_thread).start()
        threading.Thread(target=camera_loop, args=[load()], daemon=True).start()
    """
    assert processes.run(work, model_path) == "True"
